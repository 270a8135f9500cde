//! How a push went, over all the targets that it affected.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Commit, Status, Target};

/// How a push went, over all the targets that it affected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub commit: Commit,
    /// How many targets the push affected.
    pub targets: usize,
    /// The targets that have reported, by status.
    pub counts: BTreeMap<Status, usize>,
    /// How many no readable file defines any more, and so give no report.
    pub removed: usize,
    /// How many had not reported by the deadline.
    pub pending_count: usize,
    /// The first 200 of those.
    pub pending: Vec<Target>,
    /// Set if the commit was announced but never was the head: the commit that was reconciled in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<Commit>,
    /// Set for the dry run of an unmerged branch or merge request: its ref, such as `refs/heads/topic`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_of: Option<String>,
    /// Set for a push to the tracked branch: that branch's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// For a plan: what the first 50 targets that it removes would leave behind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<super::finding::Finding>,
}

impl Summary {
    pub const MAX_NAMED: usize = 200;

    /// The summary of a push of which no target has reported yet.
    pub fn new(commit: Commit, targets: usize) -> Self {
        Self {
            commit,
            targets,
            counts: BTreeMap::new(),
            removed: 0,
            pending_count: 0,
            pending: Vec::new(),
            superseded_by: None,
            plan_of: None,
            branch: None,
            left_behind: Vec::new(),
        }
    }

    /// How many targets are accounted for.
    pub fn tallied(&self) -> usize {
        self.counts.values().sum::<usize>() + self.removed + self.pending_count
    }

    pub fn add_pending(&mut self, target: Target) {
        self.pending_count += 1;
        if self.pending.len() < Self::MAX_NAMED {
            self.pending.push(target);
        }
    }
}

/// Such as `3 targets: 2 applied, 1 pending`.
impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let others = [("removed".into(), self.removed), ("pending".into(), self.pending_count)];
        let counts = self.counts.iter().map(|(status, count)| (status.to_string(), *count)).chain(others);
        let parts: Vec<String> =
            counts.filter(|(_, count)| *count > 0).map(|(word, count)| format!("{count} {word}")).collect();
        match self.targets {
            0 if !self.left_behind.is_empty() => f.write_str("it removes targets, and leaves their objects behind"),
            0 => f.write_str("no target is affected"),
            1 => write!(f, "1 target: {}", parts.join(", ")),
            total => write!(f, "{total} targets: {}", parts.join(", ")),
        }
    }
}
