//! What a change is, and whether a run has met it.

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Commit, Facts, HeldVersions, Release};

/// How far the clocks of two workers may differ.
pub(super) const SKEW: SignedDuration = SignedDuration::from_secs(5);

/// One change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "of", rename_all = "lowercase")]
pub enum Cause {
    /// A push to the data. `head` counts the pushes.
    Data { head: u64, commit: Commit },
    /// A push to a service.
    Service { url: String, branch: String, commit: Commit },
    /// A new version in Vault. It is 0 in KV version 1, which has none.
    Vault { path: String, version: u32 },
    /// No push or rotation accounts for it, as after the end of a rollback.
    Other,
    /// The broker has no record of what came before.
    #[serde(other)]
    Unknown,
}

impl Cause {
    /// Whether a namespace that gets this change gets `other` with it.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Data { head, .. }, Self::Data { head: theirs, .. }) => head >= theirs,
            _ => self == other,
        }
    }

    /// Whether both are changes of the same thing.
    pub fn has_source_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Data { .. }, Self::Data { .. }) => true,
            (Self::Service { url, branch, .. }, Self::Service { url: their_url, branch: their_branch, .. }) => {
                url == their_url && branch == their_branch
            }
            (Self::Vault { path, .. }, Self::Vault { path: theirs, .. }) => path == theirs,
            _ => self == other,
        }
    }

    /// Whether it can be told from the next change of the same thing.
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Data { .. } | Self::Service { .. } | Self::Vault { version: 1.., .. })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data { commit, .. } => write!(f, "commit {} of the data", commit.short()),
            Self::Service { url, commit, .. } => write!(f, "commit {} of {url}", commit.short()),
            Self::Vault { path, version: 0 } => write!(f, "the new value of {path}"),
            Self::Vault { path, version } => write!(f, "version {version} of {path}"),
            Self::Other | Self::Unknown => write!(f, "a change"),
        }
    }
}

/// What one run of a target has gone by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Basis {
    /// When the run began.
    pub at: Timestamp,
    pub head: u64,
    /// The version of each Vault entry, by its path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vault: BTreeMap<String, u32>,
    /// The commit of each entry of the saas file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub commits: BTreeMap<String, Commit>,
}

impl Basis {
    /// Returns the newest of everything that a run has seen, whether or not it has written that.
    pub fn seen(at: Timestamp, head: u64, facts: &Facts) -> Self {
        let wanted = |release: &Release| Some((release.entry.clone(), release.wanted.as_ref()?.commit.clone()));
        Self {
            at,
            head,
            vault: facts.vault_versions.iter().map(|(path, version)| (path.clone(), version.number)).collect(),
            commits: facts.releases.iter().filter_map(wanted).collect(),
        }
    }

    /// Returns what a run has left its target at, which a wave or a rollback may have kept back.
    pub fn written(at: Timestamp, head: u64, facts: &Facts, held_versions: &HeldVersions) -> Self {
        let mut basis = Self::seen(at, head, facts);
        for (path, version) in &mut basis.vault {
            if let Some(undone) = held_versions.vault.get(path) {
                *version = undone.in_place_of(*version);
            }
        }
        let deployed = |release: &Release| Some((release.entry.clone(), release.deployed.clone()?));
        Self { commits: facts.releases.iter().filter_map(deployed).collect(), ..basis }
    }

    pub fn shows(&self, cause: &Cause) -> bool {
        match cause {
            Cause::Data { head, .. } => self.head >= *head,
            Cause::Service { commit, .. } => self.commits.values().any(|own| own == commit),
            Cause::Vault { path, version } => *version > 0 && self.vault.get(path) == Some(version),
            Cause::Other | Cause::Unknown => false,
        }
    }

    /// Whether the run has met the change, or has come late enough to prove that the change is not for its target.
    pub fn has_met(&self, cause: &Cause, opened: Timestamp) -> bool {
        let lags = match cause {
            Cause::Data { head, .. } => self.head < *head,
            Cause::Vault { path, version } => self.vault.get(path).is_some_and(|own| (1..*version).contains(own)),
            _ => false,
        };
        let began_later = self.at.duration_since(opened) > SKEW;
        self.shows(cause) || (began_later && !lags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_has_met_a_change_that_it_shows_or_that_it_came_after_without_lagging() {
        let push = |head| Cause::Data { head, commit: "a".repeat(40).parse().unwrap() };
        let rotation = |path: &str, version| Cause::Vault { path: path.into(), version };
        for (cause, seconds_later, expected) in [
            (push(2), 0, true),
            (push(3), 60, false),
            (rotation("secret/read", 2), 0, true),
            (rotation("secret/read", 3), 60, false),
            (rotation("secret/other", 3), 5, false),
            (rotation("secret/other", 3), 6, true),
        ] {
            let at = Timestamp::from_second(seconds_later).unwrap();
            let basis = Basis { at, head: 2, vault: [("secret/read".into(), 2)].into(), commits: BTreeMap::new() };
            assert_eq!(basis.has_met(&cause, Timestamp::UNIX_EPOCH), expected, "{cause} after {seconds_later} s");
        }
    }
}
