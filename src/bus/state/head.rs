//! The head, and the policy that workers must share to work on it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{
    bus::{Bus, Stored},
    model::Commit,
};

/// A generation orders the heads, which commits cannot do: a force push may go back to an older one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// The epoch is random, and is drawn anew whenever there is no stored head.
    pub epoch: String,
    pub number: u64,
}

impl Generation {
    pub fn first() -> Self {
        Self { epoch: uuid::Uuid::new_v4().simple().to_string(), number: 1 }
    }

    pub fn next(&self) -> Self {
        Self { epoch: self.epoch.clone(), number: self.number + 1 }
    }

    pub fn has_reached(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.number >= other.number
    }
}

/// The commit that every run reconciles to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub commit: Commit,
    pub generation: Generation,
    /// The reconcilers that were served when it was dispatched. Any other has missed changes.
    pub reconcilers: BTreeSet<SmolStr>,
    #[serde(flatten)]
    pub policy: Policy,
    /// When the push was announced, or found.
    #[serde(default)]
    pub announced: Option<Timestamp>,
    /// Whether the tasks of its ledger are all stored.
    pub dispatched: bool,
}

/// What workers must agree on, since any of them may take any task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub dry_run: bool,
    /// A digest of the adoption rules; empty if there are none.
    #[serde(default)]
    pub adoption: String,
    /// A digest of the repository and the branch. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// A digest of the other settings that decide what a run does. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

impl Policy {
    /// Returns what the two differ in, if anything. What one of them has not recorded does not count.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        if !self.has_source_of(other) {
            Some("--repo or --branch")
        } else if self.dry_run != other.dry_run {
            Some("--dry-run")
        } else if self.adoption != other.adoption {
            Some("the adoption rules")
        } else if !may_be_equal(&self.settings, &other.settings) {
            Some("the settings, or the reconcilers that are turned on")
        } else {
            None
        }
    }

    pub fn has_source_of(&self, other: &Self) -> bool {
        may_be_equal(&self.source, &other.source)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.difference(other).is_none()
    }
}

/// The policy that the workers have agreed on.
#[derive(Serialize, Deserialize)]
pub struct AgreedPolicy {
    #[serde(flatten)]
    pub policy: Policy,
    /// When the newest worker with this policy started.
    pub since: Timestamp,
}

impl Bus {
    pub async fn head(&self) -> Result<Stored<Head>> {
        self.state().get("head").await
    }

    /// Returns the new revision.
    pub async fn swap_head(&self, revision: u64, head: &Head) -> Result<u64> {
        self.state().swap("head", revision, head).await?.context("another dispatch has moved the head")
    }

    /// Says that the stored head has just been found to be git's.
    pub async fn mark_fetched(&self, tip: &Commit) -> Result<()> {
        self.state().put("fetched", tip).await
    }

    /// Returns the mark of the last fetch. Its revision changes with every [`Self::mark_fetched`].
    pub async fn fetch_mark(&self) -> Result<Stored<Commit>> {
        self.state().get("fetched").await
    }

    pub async fn agreed_policy(&self) -> Result<Stored<AgreedPolicy>> {
        self.state().get("stance").await
    }

    pub async fn set_agreed_policy(&self, policy: &AgreedPolicy) -> Result<()> {
        self.state().put("stance", policy).await
    }
}

fn may_be_equal(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_none() || other.is_none() || one == other
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn policies_differ_only_in_what_both_have_recorded() {
        let own = Policy { dry_run: false, adoption: String::new(), source: Some("a".into()), settings: None };
        for (other, expected) in [
            (own.clone(), None),
            (Policy { source: None, ..own.clone() }, None),
            (Policy { settings: Some("b".into()), ..own.clone() }, None),
            (Policy { dry_run: true, ..own.clone() }, Some("--dry-run")),
            (Policy { adoption: "b".into(), ..own.clone() }, Some("the adoption rules")),
            (Policy { source: Some("b".into()), dry_run: true, ..own.clone() }, Some("--repo or --branch")),
        ] {
            assert_eq!(own.difference(&other), expected, "{other:?}");
        }
    }
}
