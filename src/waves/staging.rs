//! What is stored with each target for the sake of waves. Later releases read it, so fields are only ever added.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    cause::{Basis, Cause},
    pods::Pods,
};
use crate::{
    model::{Commit, Undo, UndoneData, UndoneRotation},
    reads::Version,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Staging {
    /// When its last run began.
    pub began: Timestamp,
    /// What it has. While it waits, it is kept in order at this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// The head after which a push has brought something that a gate still keeps out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owed_since: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<Cause>,
    /// What it went by when it began to be rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Basis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disrupted: Option<Disrupted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_change: Option<LastChange>,
    /// When the newest rollback that its last run has obeyed was ordered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// Of the data.
    pub commit: Commit,
    /// Of the target's desired state at that commit.
    pub desired: Version,
    #[serde(flatten)]
    pub basis: Basis,
}

/// The last time that a change replaced its pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disrupted {
    pub at: Timestamp,
    pub basis: Basis,
    pub pods: Pods,
    /// They were failing before, for another reason than a change that is still going out.
    pub was_failing: bool,
}

/// The last time that a change was written to it, whether or not that replaced pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastChange {
    pub at: Timestamp,
    /// The heads before and after.
    pub heads: (u64, u64),
    pub undo: Undo,
}

impl LastChange {
    /// `None` if nothing is newer in `after`, as with a repair or a rollback.
    pub fn between(before: &Kept, after: &Kept, at: Timestamp) -> Option<Self> {
        let has_new_data = after.basis.head > before.basis.head && after.desired != before.desired;
        let data = has_new_data.then(|| UndoneData { good: before.commit.clone(), bad: after.commit.clone() });
        let rotation = |(path, bad): (&String, &u32)| {
            let good = *before.basis.vault.get(path).filter(|good| (1..*bad).contains(*good))?;
            Some((path.clone(), UndoneRotation { good, bad: *bad }))
        };
        let undo = Undo { data, vault: after.basis.vault.iter().filter_map(rotation).collect() };
        let is_new = !undo.is_empty() || after.basis.commits != before.basis.commits;
        is_new.then_some(Self { at, heads: (before.basis.head, after.basis.head), undo })
    }

    /// For a change that follows one which has not been proved yet, so that a rollback undoes both.
    pub fn on_top_of(self, earlier: &Self) -> Self {
        Self { heads: (earlier.heads.0, self.heads.1), undo: self.undo.after(&earlier.undo), ..self }
    }

    /// Whether the two targets have got the same push to the data, or the same version of Vault.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        let overlap = self.heads.0 < other.heads.1 && other.heads.0 < self.heads.1;
        let has_too = |(path, own): (&String, &UndoneRotation)| {
            other.undo.vault.get(path).is_some_and(|theirs| theirs.bad == own.bad)
        };
        overlap && self.undo.data.is_some() && other.undo.data.is_some() || self.undo.vault.iter().any(has_too)
    }
}
