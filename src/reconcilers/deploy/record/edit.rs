//! The changes that a plan can make to the record.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Config, Note, Pins, Record, Row};
use crate::model::Commit;

#[derive(Clone, Debug)]
pub enum Edit {
    Note(String, Option<Note>),
    /// Makes this the entry's newest release. If it is that already, only what the row lacks is filled in.
    Deployed(String, Row, Config),
    /// Like `Deployed`, for a release that the brake may hold.
    Held(String, Row),
    /// The newest release of this entry is healthy.
    Healthy(String, Timestamp),
    /// The newest release of this entry fails.
    Failing(String, Timestamp),
    /// An entry has a new key.
    Renamed {
        old: String,
        new: String,
    },
    /// Blames so many of the entry's newest releases.
    RolledBack(String, usize),
    Pins(Option<Pins>),
    Inherited(BTreeMap<String, Vec<Commit>>),
    Forget(String),
}

impl Record {
    pub fn edited(&self, edits: &[Edit]) -> Self {
        let mut next = self.clone();
        for edit in edits {
            next.edit(edit.clone());
        }
        next
    }

    /// Whether `row` is the entry's newest release, and still stands.
    pub fn runs(&self, entry: &str, row: &Row) -> bool {
        self.newest(entry).is_some_and(|newest| newest.is_same_release(row) && !newest.rolled_back)
    }

    fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Note(job, Some(note)) => self.jobs.extend([(job, note)]),
            Edit::Note(job, None) => self.jobs.retain(|key, _| *key != job),
            Edit::Deployed(entry, row, config) => self.deploy(entry, row, config),
            Edit::Held(entry, row) => {
                let is_known = self.held.get(&entry).is_some_and(|held| held.is_same_release(&row));
                if !is_known && !self.runs(&entry, &row) {
                    self.held.insert(entry, row);
                }
            }
            Edit::Healthy(entry, now) => {
                if let Some(row) = self.entries.get_mut(&entry).and_then(|rows| rows.first_mut()) {
                    row.healthy_at.get_or_insert(now);
                }
            }
            Edit::Failing(entry, now) => {
                let newest = self.entries.get_mut(&entry).and_then(|rows| rows.first_mut());
                if let Some(row) = newest.filter(|row| row.healthy_at.is_some() || row.failed_at.is_none()) {
                    row.was_healthy |= row.healthy_at.take().is_some();
                    row.failed_at = Some(now);
                }
            }
            Edit::Renamed { old, new } => {
                fn rename<V>(map: &mut BTreeMap<String, V>, old: &str, new: &str) {
                    let moved = map.remove(old);
                    map.extend(moved.map(|value| (new.to_owned(), value)));
                }

                rename(&mut self.entries, &old, &new);
                rename(&mut self.held, &old, &new);
                rename(&mut self.inherited, &old, &new);
                self.rollback.iter_mut().for_each(|pins| rename(&mut pins.entries, &old, &new));
            }
            Edit::RolledBack(entry, count) => {
                let held = self.held.remove(&entry);
                let rows = self.entries.entry(entry).or_default();
                rows.splice(..0, held);
                rows.iter_mut().take(count).for_each(|row| row.rolled_back = true);
            }
            Edit::Pins(pins) => self.rollback = pins,
            Edit::Inherited(commits) => self.inherited = commits,
            Edit::Forget(entry) => {
                self.entries.remove(&entry);
                self.held.remove(&entry);
                self.inherited.remove(&entry);
            }
        }
    }

    fn deploy(&mut self, entry: String, row: Row, config: Config) {
        self.held.remove(&entry);
        self.configs.entry(row.config_hash.clone()).or_insert(config);
        let is_running = self.runs(&entry, &row);
        let rows = self.entries.entry(entry).or_default();
        match rows.first_mut().filter(|_| is_running) {
            Some(newest) => newest.vault_versions.extend(row.vault_versions),
            None => rows.insert(0, row),
        }
    }
}
