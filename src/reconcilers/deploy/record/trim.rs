//! Keeps the record within its ConfigMap, by dropping what a rollback and a gate need least.

use std::collections::BTreeSet;

use super::{Record, Row};

/// Each step down is taken only if the record is still larger than `COMFORTABLE_BYTES`.
const ROWS_PER_ENTRY: [usize; 5] = [50, 20, 8, 3, 1];
const MIN_INHERITED_COMMITS: usize = 8;
const COMFORTABLE_BYTES: usize = 256 << 10;
/// A ConfigMap holds 1 MiB.
pub const MAX_BYTES: usize = 1000 << 10;

impl Record {
    /// Returns `None` if not even the newest and the last good release of each entry fit.
    pub fn trimmed(mut self) -> Option<Self> {
        for most in ROWS_PER_ENTRY {
            for rows in self.entries.values_mut() {
                trim_rows(rows, most);
            }
            for commits in self.inherited.values_mut() {
                commits.truncate(most.max(MIN_INHERITED_COMMITS));
            }
            self.drop_unused_configs();
            if self.size() <= COMFORTABLE_BYTES {
                return Some(self);
            }
        }
        // Without its configuration, a rollback still restores a release's commit.
        if self.size() > MAX_BYTES {
            self.configs.clear();
        }
        (self.size() <= MAX_BYTES).then_some(self)
    }

    fn drop_unused_configs(&mut self) {
        let rows = self.entries.values().flatten().chain(self.held.values());
        let mut used: BTreeSet<_> = rows.map(|row| &row.config_hash).collect();
        let pins = self.rollback.iter().flat_map(|pins| pins.entries.values());
        used.extend(pins.filter_map(|pin| pin.details.as_ref()).map(|details| &details.config_hash));
        self.configs.retain(|hash, _| used.contains(hash));
    }

    fn size(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }
}

/// Keeps the newest rows, and the one that a rollback would restore.
fn trim_rows(rows: &mut Vec<Row>, most: usize) {
    let Some(newest) = rows.first() else { return };
    let restorable = rows.iter().position(|row| row.is_good() && !row.is_same_release(newest));
    match restorable {
        Some(position) if position >= most => {
            let mut saved = rows[position].clone();
            saved.replaced_at.get_or_insert(rows[position - 1].deployed_at);
            rows.truncate(most);
            rows.push(saved);
        }
        _ => rows.truncate(most),
    }
}
