//! The deploy record: what `deploy` remembers about a target, stored in the target's namespace. Pure.
//!
//! Later versions of trueup read the record, so fields are only ever added.
//!
//! Each [`Row`] is one release of one entry. A release goes through these states, each reached by the [`Edit`] that
//! the arrow names:
//!
//! ```text
//! (new) ── Held ──▶ held
//!   │                │
//!   └── Deployed ────┴──▶ rolling out ── Healthy ──▶ healthy
//!                              │                      │   ▲
//!                              │              Failing │   │ Healthy
//!                              │                      ▼   │
//!                              └──────── Failing ──▶ failing
//!
//! rolling out, healthy or failing ── Deployed, of another release ──▶ replaced
//! any state ── RolledBack ──▶ rolled back
//! ```
//!
//! Only the newest row of an entry changes its health. A replaced row keeps the health that it had last.

mod config;
mod edit;
mod pins;
#[cfg(test)]
mod tests;
mod trim;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    config::Config,
    edit::Edit,
    pins::{Pin, PinDetails, Pins},
};
use crate::model::Commit;

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Each entry's releases, the newest first.
    #[serde(default)]
    pub entries: BTreeMap<String, Vec<Row>>,
    /// The Jobs that have run. The key is `Kind/name`, or its digest if the name holds a secret.
    #[serde(default)]
    pub jobs: BTreeMap<String, JobRun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Pins>,
    /// For each entry, a release of which the brake has let only a harmless part be written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<String, Row>,
    /// What each `config_hash` stands for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub configs: BTreeMap<String, Config>,
    /// For each entry, the commits that qontract-reconcile has deployed before the take-over.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inherited: BTreeMap<String, Vec<Commit>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub commit: Commit,
    pub config_hash: String,
    /// The versions of the secret parameters that follow Vault's newest, by path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vault_versions: BTreeMap<String, u32>,
    /// The time just before the release's first write.
    pub deployed_at: Timestamp,
    /// When the release last became healthy. A failure clears it.
    pub healthy_at: Option<Timestamp>,
    /// When the release last began to fail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Timestamp>,
    /// The release was healthy before one of its failures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_healthy: bool,
    /// When the release was replaced. This is set only once the row that replaced it has been trimmed away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_at: Option<Timestamp>,
    /// The digests of the release's images, by image and tag.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// Somebody has rolled the release back, so it opens no gate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rolled_back: bool,
    /// A rollback has brought the release back, so its Jobs do not run again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
}

impl Row {
    pub fn new(commit: Commit, config_hash: String, deployed_at: Timestamp) -> Self {
        Self {
            commit,
            config_hash,
            vault_versions: BTreeMap::new(),
            deployed_at,
            healthy_at: None,
            failed_at: None,
            was_healthy: false,
            replaced_at: None,
            digests: BTreeMap::new(),
            rolled_back: false,
            restored: false,
        }
    }

    /// Whether the release is healthy, or was until it was replaced, and nobody has rolled it back.
    pub fn is_good(&self) -> bool {
        self.healthy_at.is_some() && !self.rolled_back
    }

    pub fn is_failing(&self) -> bool {
        self.healthy_at.is_none() && self.failed_at.is_some()
    }

    pub fn has_ever_been_healthy(&self) -> bool {
        self.healthy_at.is_some() || self.was_healthy
    }

    /// Compares the commit, the configuration, and the Vault versions that both rows have recorded.
    pub fn is_same_release(&self, other: &Self) -> bool {
        let agrees = |(path, version)| other.vault_versions.get(path).is_none_or(|theirs| theirs == version);
        self.commit == other.commit && self.config_hash == other.config_hash && self.vault_versions.iter().all(agrees)
    }
}

/// A note records the run of a Job, or of a Pod that does not restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRun {
    pub checksum: String,
    pub outcome: Outcome,
    /// This is set from just before the Job is created until the server has confirmed the creation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creating_since: Option<Timestamp>,
    /// The id of the last rerun order that was carried out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Started,
    Succeeded,
    Failed,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            version: VERSION,
            entries: BTreeMap::new(),
            jobs: BTreeMap::new(),
            rollback: None,
            held: BTreeMap::new(),
            configs: BTreeMap::new(),
            inherited: BTreeMap::new(),
        }
    }
}

impl Record {
    pub fn rows(&self, entry: &str) -> &[Row] {
        self.entries.get(entry).map_or(&[], Vec::as_slice)
    }

    pub fn newest(&self, entry: &str) -> Option<&Row> {
        self.rows(entry).first()
    }

    /// Every release of which something was written, the newest first.
    pub fn history(&self, entry: &str) -> impl Iterator<Item = &Row> + Clone {
        self.held.get(entry).into_iter().chain(self.rows(entry))
    }

    /// The newest row, if it is of this commit and configuration.
    pub fn current(&self, entry: &str, commit: &Commit, config_hash: &str) -> Option<&Row> {
        self.newest(entry).filter(|row| row.commit == *commit && row.config_hash == config_hash)
    }

    /// Whether a rollback has brought the newest release of some entry.
    pub fn has_restored_release(&self) -> bool {
        self.entries.values().filter_map(|rows| rows.first()).any(|row| row.restored)
    }

    pub fn pin(&self, entry: &str) -> Option<&Pin> {
        self.rollback.as_ref()?.entries.get(entry)
    }
}

/// The values of generated parameters, by entry and name.
pub type Generated = BTreeMap<String, BTreeMap<String, GeneratedValue>>;

/// The value is a secret, so this type has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GeneratedValue {
    pub value: String,
    /// The commit and configuration of the release that the value was generated for.
    pub commit: Commit,
    pub config_hash: String,
}
