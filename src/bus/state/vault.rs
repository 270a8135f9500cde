//! What the poll of Vault needs and reports: the versions that runs have read, and its own outage.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    bus::{Bus, names},
    model::{Target, VaultVersions},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct PollOutage {
    pub since: Timestamp,
    pub why: String,
}

impl std::fmt::Display for PollOutage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Rotations in Vault have not been seen since {:.0}: {}", self.since, self.why)
    }
}

/// The versions at which a target's last run read the Vault entries that it follows.
#[derive(Serialize, Deserialize)]
pub struct VaultReads {
    pub target: Target,
    pub versions: BTreeMap<String, u32>,
    /// When each of those versions was written.
    #[serde(default)]
    pub created: BTreeMap<String, String>,
}

impl VaultReads {
    /// `known` has the times for a report that was stored, and has only been confirmed since.
    pub fn new(target: &Target, read: &VaultVersions, known: &BTreeMap<String, String>) -> Self {
        let created = read.iter().filter(|(_, version)| version.number > 0).filter_map(|(path, version)| {
            let time = if version.created.is_empty() { known.get(path)? } else { &version.created };
            Some((path.clone(), time.clone()))
        });
        Self {
            target: target.clone(),
            versions: read.iter().map(|(path, version)| (path.clone(), version.number)).collect(),
            created: created.collect(),
        }
    }
}

impl Bus {
    /// Returns the outage for as long as the poll for new versions cannot reach Vault.
    pub async fn poll_outage(&self) -> Result<Option<PollOutage>> {
        Ok(self.state().get_or_skip("poll-outage").await?.value.flatten())
    }

    pub async fn set_poll_outage(&self, outage: Option<&PollOutage>) -> Result<()> {
        self.state().put("poll-outage", &outage).await
    }

    pub async fn store_vault_reads(&self, reads: &VaultReads) -> Result<()> {
        self.state().put(&format!("vault.{}", names::tokens(&reads.target)), reads).await
    }
}
