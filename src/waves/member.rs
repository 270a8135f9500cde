//! One target of a rollout, and how it has fared. Later releases read it, so fields are only ever added.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::order::Rank;
use crate::model::Target;

/// A namespace is skipped once it has been unreachable for this long. One failed request is not enough.
const OUTAGE: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub target: Target,
    pub rank: Rank,
    /// The wave in which it was let in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<u32>,
    pub standing: MemberState,
    /// Since when it has been healthy with the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) healthy_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unreachable_since: Option<Timestamp>,
}

/// The last [`Observation`] of a member, as people see it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    /// The target has not run since the change.
    Unseen,
    Waiting,
    RollingOut,
    Healthy,
    Failing,
    RolledBack,
    /// The target proves nothing, and holds up no wave.
    Skipped,
}

/// What is seen of one member.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    Unseen,
    Waiting,
    /// The change replaces none of its pods, or it was failing before, or it is paused or shadowed.
    Skipped,
    Unreachable {
        /// The whole cluster gives no answer. A refusal may concern one namespace alone.
        is_cluster_down: bool,
    },
    RollingOut {
        changed_at: Timestamp,
    },
    Healthy {
        changed_at: Timestamp,
    },
    Failing(String),
    RolledBack,
}

impl Member {
    pub(super) fn new(target: Target, rank: Rank) -> Self {
        Self { target, rank, wave: None, standing: MemberState::Unseen, healthy_since: None, unreachable_since: None }
    }

    pub(super) fn observe(&mut self, seen: &Observation, now: Timestamp) {
        self.unreachable_since = match seen {
            Observation::Unreachable { .. } => self.unreachable_since.or(Some(now)),
            _ => None,
        };
        let has_outage = self.unreachable_since.is_some_and(|since| now.duration_since(since) >= OUTAGE);
        self.standing = match seen {
            Observation::Unreachable { .. } if has_outage => MemberState::Skipped,
            Observation::Unseen | Observation::Unreachable { .. } => MemberState::Unseen,
            Observation::Waiting => MemberState::Waiting,
            Observation::Skipped => MemberState::Skipped,
            Observation::RollingOut { .. } => MemberState::RollingOut,
            Observation::Healthy { .. } => MemberState::Healthy,
            Observation::Failing(_) => MemberState::Failing,
            Observation::RolledBack => MemberState::RolledBack,
        };
        self.healthy_since = match seen {
            Observation::Unreachable { .. } if has_outage => None,
            Observation::Unseen | Observation::Unreachable { .. } => self.healthy_since,
            // A scale-up after it was healthy is no failure, and does not start the bake again.
            Observation::RollingOut { changed_at } => self.healthy_since_change(*changed_at),
            Observation::Healthy { changed_at } => self.healthy_since_change(*changed_at).or(Some(now)),
            Observation::Waiting | Observation::Skipped | Observation::Failing(_) | Observation::RolledBack => None,
        };
    }

    /// Health from before the last change does not count.
    fn healthy_since_change(&self, changed_at: Timestamp) -> Option<Timestamp> {
        self.healthy_since.filter(|since| *since >= changed_at)
    }

    /// Whether its wave has come.
    pub(super) fn is_let_in(&self) -> bool {
        self.wave.is_some()
    }

    /// Whether the change has been written to it.
    pub fn is_reached(&self) -> bool {
        matches!(
            self.standing,
            MemberState::RollingOut | MemberState::Healthy | MemberState::Failing | MemberState::RolledBack
        )
    }

    /// Whether it is out of reach, but not yet for long enough to be skipped.
    pub(super) fn is_briefly_unreachable(&self) -> bool {
        self.unreachable_since.is_some() && self.standing != MemberState::Skipped
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(self.standing, MemberState::Unseen | MemberState::Waiting)
    }
}
