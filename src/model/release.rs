//! What a report says about the commits of a service.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::commit::Commit;

/// What one entry of a saas file runs, or is about to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Release {
    /// `RESOURCE-TEMPLATE/NAME`, where the name is `default` unless the entry has one.
    pub entry: String,
    /// The service's repository.
    pub url: String,
    /// The `name` of the namespace's environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// A branch or a commit.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The commit that its `ref`, or a rollback, stands for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted: Option<super::commit::Authored>,
    /// The newest commit in the deploy record. Only `deploy` keeps one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed: Option<Commit>,
    /// Whether that commit has come out healthy.
    pub healthy: bool,
    pub images: Vec<String>,
    /// What keeps the wanted commit out, or the next one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<String>,
}

/// A commit has passed every stage that an entry subscribes to, so its `ref` can be moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Promotion {
    /// The subscriber, as `CLUSTER/NAMESPACE/SAAS`.
    pub target: String,
    pub entry: String,
    /// Where its `ref` is written.
    pub file: String,
    pub line: u32,
    pub from: Commit,
    pub to: Commit,
    /// The entry's `promotion.auto`.
    pub auto: bool,
    /// What the entry's `promotion_data` should become.
    pub promotion_data: Vec<ChannelData>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelData {
    pub channel: String,
    pub data: Vec<ParentConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "parent_saas_config")]
pub struct ParentConfig {
    pub parent_saas: String,
    pub target_config_hash: String,
}

/// Somebody's order to hold a deploy at an earlier commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    /// It tells one order from the next.
    pub since: Timestamp,
    /// The start of a commit's id. Without it, the last healthy one is meant.
    pub to: Option<String>,
    /// The `ref` of each entry when it was ordered, as far as that was known.
    pub refs: std::collections::BTreeMap<String, String>,
}

/// What a run has learnt beside its actions and findings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<Release>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub promotions: Vec<Promotion>,
    /// The images of the live workloads, from `rollout-status`.
    #[serde(skip_serializing_if = "std::collections::BTreeSet::is_empty")]
    pub images: std::collections::BTreeSet<String>,
    /// The version that was read of each Vault entry that is followed at its newest. It is 0 for one that is absent,
    /// and in KV version 1.
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    #[schemars(with = "std::collections::BTreeMap<String, u32>")]
    pub vault_versions: VaultVersions,
}

/// By path.
pub type VaultVersions = std::collections::BTreeMap<String, VaultVersion>;

/// A version of a Vault entry. A report gives only its number, and so two are equal if their numbers are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VaultVersion {
    pub number: u32,
    /// When it was written. The numbers start again when an entry is deleted with its metadata.
    #[serde(skip)]
    pub created: String,
}

impl PartialEq for VaultVersion {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}
