//! A change, and what came of it in one target.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Commit, CommitInfo, Report, Status};

/// A commit of the data, a commit of a service, or a version in Vault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "of", rename_all = "lowercase")]
#[schemars(rename = "BlamedChange")]
pub enum Change {
    Data {
        #[serde(flatten)]
        commit: CommitInfo,
    },
    Service {
        /// The entry of the saas file that has come to want it.
        entry: String,
        url: String,
        #[serde(rename = "ref")]
        reference: String,
        #[serde(flatten)]
        commit: CommitInfo,
    },
    Vault {
        path: String,
        version: u32,
    },
}

impl Change {
    pub fn commit(&self) -> Option<&CommitInfo> {
        match self {
            Self::Data { commit } | Self::Service { commit, .. } => Some(commit),
            Self::Vault { .. } => None,
        }
    }

    pub fn data_commit(&self) -> Option<&Commit> {
        match self {
            Self::Data { commit } => Some(&commit.commit),
            _ => None,
        }
    }

    pub fn entry(&self) -> Option<&str> {
        match self {
            Self::Service { entry, .. } => Some(entry),
            _ => None,
        }
    }

    /// Returns an id that is the same in every target that the change reaches.
    pub fn id(&self) -> String {
        match self {
            Self::Data { commit } | Self::Service { commit, .. } => commit.commit.to_string(),
            Self::Vault { path, version } => format!("{path}@{version}"),
        }
    }

    /// Whether both are changes of the same thing, so that the later one replaces the other.
    pub fn has_source_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Data { .. }, Self::Data { .. }) => true,
            (Self::Service { entry, .. }, Self::Service { entry: theirs, .. }) => entry == theirs,
            (Self::Vault { path, .. }, Self::Vault { path: theirs, .. }) => path == theirs,
            _ => false,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data { commit } => write!(f, "commit {commit}"),
            Self::Service { commit, .. } => write!(f, "service commit {commit}"),
            Self::Vault { path, version } => write!(f, "version {version} of {path} in Vault"),
        }
    }
}

/// What began a trouble, and what takes that back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Blame {
    /// The changes that came with the trouble, the likeliest cause first. It is absent if no change did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The command that undoes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
}

/// How far a change has come in one target. The worst is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Rejected,
    Failed,
    RolledBack,
    Held,
    Waiting,
    /// It is written, and not known to be healthy yet.
    RollingOut,
    /// Another tool has to write it.
    Planned,
    /// It is in place, and what it runs is healthy.
    Done,
    Skipped,
}

impl Verdict {
    /// Returns the verdict on the newest change that a run has met.
    pub fn of(report: &Report) -> Self {
        let has_just_deployed = report.status == Status::Applied && report.facts.awaits_verdict();
        let is_rolling_out = !report.dry_run && (has_just_deployed || report.has(Code::ROLLOUT_UNDER_WAY));
        match report.status {
            Status::Rejected => Self::Rejected,
            Status::Failed => Self::Failed,
            Status::Skipped => Self::Skipped,
            Status::Held => Self::Held,
            Status::Planned | Status::Waiting | Status::Applied | Status::InSync if is_rolling_out => Self::RollingOut,
            Status::Planned => Self::Planned,
            Status::Waiting => Self::Waiting,
            Status::Applied if report.waits() => Self::Waiting,
            Status::Applied | Status::InSync => Self::Done,
        }
    }

    /// Whether more will happen without anybody's doing.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Waiting | Self::RollingOut)
    }

    /// Whether the change has had its turn. One that has not goes out together with the next.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Rejected | Self::RolledBack | Self::Done | Self::Skipped)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RolledBack => f.write_str("rolled back"),
            Self::RollingOut => f.write_str("rolling out"),
            _ => self.serialize(f),
        }
    }
}

/// What came of one change in one target. Later releases read it, so fields are only ever added, with a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub change: Change,
    pub verdict: Verdict,
    /// For a commit of the data, the numbers of the heads that the target had seen before it and with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heads: Option<(u64, u64)>,
    /// For a commit of a service, the earlier ones that the target never saw by themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub includes: Vec<Commit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_at: Option<Timestamp>,
    /// When the verdict first was `Done`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub done_at: Option<Timestamp>,
    /// The first cause of a verdict other than done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The newer change that came before this one had had its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub included_in: Option<Change>,
    /// The change that came next. From then on only a rollback alters the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed_by: Option<Change>,
}

impl Outcome {
    pub fn new(change: Change) -> Self {
        Self {
            change,
            verdict: Verdict::Waiting,
            heads: None,
            includes: Vec::new(),
            written_at: None,
            done_at: None,
            why: None,
            included_in: None,
            followed_by: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.followed_by.is_none()
    }

    pub fn is_of_head(&self, number: u64) -> bool {
        self.heads.is_some_and(|(before, with)| before < number && number <= with)
    }

    pub fn is_of_release(&self, commit: &Commit) -> bool {
        matches!(&self.change, Change::Service { commit: own, .. } if own.commit == *commit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Target;

    #[test]
    fn a_change_is_done_only_once_nothing_rolls_out_or_waits() {
        for (status, code, dry_run, expected) in [
            (Status::InSync, None, false, Verdict::Done),
            (Status::Applied, None, false, Verdict::Done),
            (Status::Applied, Some(Code::NAMESPACE_MISSING), false, Verdict::Waiting),
            (Status::Waiting, Some(Code::ROLLOUT_UNDER_WAY), false, Verdict::RollingOut),
            (Status::Waiting, Some(Code::ROLLOUT_UNDER_WAY), true, Verdict::Waiting),
            (Status::Rejected, Some(Code::ROLLOUT_UNDER_WAY), false, Verdict::Rejected),
            (Status::Planned, None, true, Verdict::Planned),
        ] {
            let findings = Vec::from_iter(code.map(|code| code.finding("why")));
            let report = Report { status, ..Report::new(Target::new("r", "t"), None, dry_run, Vec::new(), findings) };
            assert_eq!(Verdict::of(&report), expected, "{status}, {code:?}");
        }
    }
}
