//! What the deletion brake stores: the tallies of deletions, and approvals.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bus, Generation};
use crate::model::{Commit, Target, digest};

const WHOLE: &str = ".whole";
/// This prefix marks the digest of a deletion that counts once, however many targets have it.
pub const SHARED_DELETION: &str = "shared-";

#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub by: String,
    pub at: Timestamp,
}

impl Bus {
    pub async fn approval(&self, commit: &Commit) -> Result<Option<Approval>> {
        Ok(self.ledgers().get(&format!("approvals.{commit}")).await?.value)
    }

    pub async fn approve(&self, commit: &Commit, approval: &Approval) -> Result<()> {
        self.ledgers().put(&format!("approvals.{commit}"), approval).await
    }

    /// Each deletion is a key of its own, so that no two writers contend and none is counted twice. One more key
    /// then says that the target's count is whole.
    pub async fn count_deletions(
        &self,
        generation: &Generation,
        target: &Target,
        digests: impl Iterator<Item = &String>,
    ) -> Result<()> {
        let start = format!("{}.{}", tally_key(generation), digest(target.to_string()));
        let key = |object: &String| {
            if object.starts_with(SHARED_DELETION) {
                format!("{}.{object}", tally_key(generation))
            } else {
                format!("{start}.{object}")
            }
        };
        let keys: Vec<String> = digests.map(key).collect();
        let ledgers = self.ledgers();
        try_join_all(keys.iter().map(|key| ledgers.put(key, &1))).await?;
        ledgers.put(&format!("{start}{WHOLE}"), &1).await
    }

    pub async fn tally(&self, generation: &Generation) -> Result<Tally> {
        Ok(Tally::of(&self.ledgers().subjects(&format!("{}.>", tally_key(generation))).await?))
    }
}

/// What has been counted against a head. Counting stops soon after the limit is passed.
pub struct Tally {
    pub deletions: usize,
    targets: BTreeSet<String>,
}

impl Tally {
    fn of(keys: &BTreeSet<String>) -> Self {
        let targets: BTreeSet<String> =
            keys.iter().filter_map(|key| key.strip_suffix(WHOLE)?.rsplit('.').next()).map(String::from).collect();
        Self { deletions: keys.len() - targets.len(), targets }
    }

    /// Whether all of the target's deletions have been counted.
    pub fn has(&self, target: &Target) -> bool {
        self.targets.contains(&digest(target.to_string()))
    }
}

fn tally_key(Generation { epoch, number }: &Generation) -> String {
    format!("deletions.{epoch}.{number}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_died_while_it_counted_adds_to_the_tally_and_is_still_waited_for() {
        let [whole, partial] = ["a", "b"].map(|name| Target::new("machine-pools", name));
        let key = |target: &Target, end: &str| format!("deletions.epoch.2.{}{end}", digest(target.to_string()));
        let keys = [key(&whole, ".01"), key(&whole, ".02"), key(&whole, WHOLE), key(&partial, ".03")];
        let tally = Tally::of(&keys.into());
        assert_eq!((tally.deletions, tally.has(&whole), tally.has(&partial)), (3, true, false));
    }
}
