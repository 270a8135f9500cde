//! What an operator asks of one target. The target's reconciler gives it its meaning.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{commit::Commit, release::VaultVersions};

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// When the order was given, which tells one order from the next.
    pub id: Timestamp,
    pub by: String,
    pub reason: String,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Rollback(Rollback),
    /// Ends the rollbacks that were ordered before it.
    Release,
    /// Runs the Job of this name again.
    Rerun(String),
    /// A rollback of a target that keeps no record of its own. The engine carries it out.
    Undo(Undo),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollback {
    /// The start of a commit's id. Without it, the last healthy release is meant.
    pub to: Option<String>,
    /// The `ref` of each entry when it was ordered, as far as that was known.
    pub refs: BTreeMap<String, String>,
    /// The digest of each entry's parameters at that time.
    pub parameters: BTreeMap<String, String>,
}

/// An order that a run has found to be over.
#[derive(Clone, Debug, PartialEq)]
pub struct FinishedOrder {
    pub id: Timestamp,
    pub reason: String,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// The newest push has ended the order.
    ByPush,
    /// The order could not be carried out.
    Refused,
}

/// What takes a change of the data or of Vault back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Undo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<UndoneData>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vault: UndoneRotations,
}

/// While the data want the same of the target as at `bad`, it is kept at `good`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UndoneData {
    pub good: Commit,
    pub bad: Commit,
}

/// The rotations that are undone, by Vault path.
pub type UndoneRotations = BTreeMap<String, UndoneRotation>;

/// While Vault's newest version of an entry is no newer than `bad`, `good` is read in its place.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct UndoneRotation {
    pub bad: u32,
    pub good: u32,
}

impl UndoneRotation {
    /// Returns the version to read when `newest` is the newest.
    pub fn in_place_of(self, newest: u32) -> u32 {
        if (self.good..=self.bad).contains(&newest) { self.good } else { newest }
    }
}

impl Undo {
    pub fn is_empty(&self) -> bool {
        self.data.is_none() && self.vault.is_empty()
    }

    /// Returns the undo that also keeps out the commit and the versions that were refused since. They would otherwise
    /// count as a newer change, and end the rollback at once.
    pub fn beyond(mut self, refused_commit: Option<&Commit>, refused_versions: &VaultVersions) -> Self {
        if let Some(data) = &mut self.data
            && let Some(commit) = refused_commit
        {
            data.bad = commit.clone();
        }
        for (path, rotation) in &mut self.vault {
            if let Some(newest) = refused_versions.get(path) {
                rotation.bad = rotation.bad.max(newest.number);
            }
        }
        self
    }

    /// Returns the undo that takes back both this change and the `earlier` one.
    pub fn after(mut self, earlier: &Self) -> Self {
        self.data = match (self.data, &earlier.data) {
            (Some(own), Some(earlier)) => Some(UndoneData { good: earlier.good.clone(), ..own }),
            (own, earlier) => own.or(earlier.clone()),
        };
        for (path, earlier) in &earlier.vault {
            let rotation = self.vault.entry(path.clone()).or_insert(*earlier);
            rotation.good = earlier.good;
        }
        self
    }
}

impl std::fmt::Display for Undo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let data = self.data.iter().map(|data| format!("commit {} of the data", data.good.short()));
        let vault = self.vault.iter().map(|(path, undone)| format!("version {} of {path}", undone.good));
        f.write_str(&Vec::from_iter(data.chain(vault)).join(", "))
    }
}

/// What a run goes by in place of the newest, since a change has not reached its target or was undone there.
#[derive(Clone, Debug, Default)]
pub struct HeldVersions {
    pub vault: UndoneRotations,
    /// The commit that each entry stays at.
    pub commits: BTreeMap<String, Commit>,
}

impl HeldVersions {
    pub const NONE: &Self = &Self { vault: BTreeMap::new(), commits: BTreeMap::new() };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::VaultVersion;

    #[test]
    fn an_undo_keeps_out_the_commit_and_the_versions_that_were_refused_after_its_change() {
        let commit = |digit: &str| digit.repeat(40).parse::<Commit>().unwrap();
        let undo = |bad_commit, bad_version| Undo {
            data: Some(UndoneData { good: commit("1"), bad: commit(bad_commit) }),
            vault: [("secret/db".into(), UndoneRotation { good: 1, bad: bad_version })].into(),
        };
        // Version 0 stands for an entry that is absent.
        for (read, expected) in [(3, 3), (2, 2), (0, 2)] {
            let version = VaultVersion { number: read, ..VaultVersion::default() };
            let versions = [("secret/db".into(), version)].into();
            assert_eq!(undo("2", 2).beyond(Some(&commit("3")), &versions), undo("3", expected), "{read}");
        }
    }
}
