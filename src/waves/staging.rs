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
pub struct WaveState {
    /// When the target's last run began.
    pub began: Timestamp,
    /// The state that the target has. While it waits for a wave, it is reconciled to this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// The head after which a push has brought something that is not deployed yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owed_since: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<Cause>,
    /// What the target went by when it began to be rejected.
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
    /// The commit of the data.
    pub commit: Commit,
    /// The version of the target's desired state at that commit.
    pub desired: Version,
    #[serde(flatten)]
    pub basis: Basis,
}

/// The last time that a change replaced a target's pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disrupted {
    pub at: Timestamp,
    pub basis: Basis,
    pub pods: Pods,
    /// The pods were failing before, for another reason than a change that is still going out.
    pub was_failing: bool,
}

/// The last time that a change was written to a target, whether or not that replaced pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastChange {
    pub at: Timestamp,
    /// The numbers of the heads before and after the change.
    pub heads: (u64, u64),
    pub undo: Undo,
}

impl LastChange {
    /// Returns the change from `before` to `after`. There is none if nothing is newer, as with a repair or a rollback.
    pub fn between(before: &Kept, after: &Kept, at: Timestamp) -> Option<Self> {
        let has_new_data = after.basis.head > before.basis.head && after.desired != before.desired;
        let data = has_new_data.then(|| UndoneData { good: before.commit.clone(), bad: after.commit.clone() });
        let mut undo = Undo { data, ..Undo::default() };
        for (path, &bad) in &after.basis.vault {
            // Version 0 stands for an entry that is absent or has no versions, so it cannot be restored.
            if let Some(&good) = before.basis.vault.get(path)
                && (1..bad).contains(&good)
            {
                undo.vault.insert(path.clone(), UndoneRotation { good, bad });
            }
        }
        let is_new = !undo.is_empty() || after.basis.commits != before.basis.commits;
        is_new.then_some(Self { at, heads: (before.basis.head, after.basis.head), undo })
    }

    /// Joins this change to an `earlier` one that has not been proved yet, so that a rollback undoes both.
    pub fn on_top_of(self, earlier: &Self) -> Self {
        Self { heads: (earlier.heads.0, self.heads.1), undo: self.undo.after(&earlier.undo), ..self }
    }

    /// Whether the two targets have got the same push to the data, or the same version of Vault.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        let heads_overlap = self.heads.0 < other.heads.1 && other.heads.0 < self.heads.1;
        let shares_push = heads_overlap && self.undo.data.is_some() && other.undo.data.is_some();
        let is_shared_rotation = |(path, own): (&String, &UndoneRotation)| {
            other.undo.vault.get(path).is_some_and(|theirs| theirs.bad == own.bad)
        };
        shares_push || self.undo.vault.iter().any(is_shared_rotation)
    }
}
