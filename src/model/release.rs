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
    pub wanted: Option<super::commit::CommitInfo>,
    /// The newest commit in the deploy record. Only `deploy` keeps one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed: Option<Commit>,
    /// Whether that release is healthy now.
    pub healthy: bool,
    /// Whether its rollout has failed. A release that is neither is still rolling out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failing: bool,
    pub images: Vec<String>,
    /// What keeps the wanted commit out, or the next one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<String>,
    /// A digest of the parameters that the data give it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<String>,
    /// Whether the deployed release was rendered from other parameters, or from another source, than the data give it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reconfigured: bool,
    /// What `trueup rollback` would restore now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<PreviousRelease>,
    /// Set while a rollback holds it, to when that was ordered.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub rolled_back_at: Option<Timestamp>,
}

impl Release {
    pub fn has_commit_ref(&self) -> bool {
        self.reference.parse::<Commit>().is_ok()
    }

    /// The wanted commit, if another one is deployed or none is.
    pub fn coming(&self) -> Option<&Commit> {
        let wanted = self.wanted.as_ref().map(|wanted| &wanted.commit);
        wanted.filter(|wanted| self.deployed.as_ref() != Some(wanted))
    }
}

/// An earlier release of an entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreviousRelease {
    pub commit: Commit,
    /// What else differs from the newest release, such as `the parameter MODE`. It holds no values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
}

impl std::fmt::Display for PreviousRelease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.differences[..] {
            [] => write!(f, "{}", self.commit.short()),
            some => write!(f, "{}, with {} as before", self.commit.short(), some.join(", ")),
        }
    }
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

/// What a run has learnt beside its actions and findings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<Release>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub promotions: Vec<Promotion>,
    /// A new release is refused or held, and the pods of the one that runs are not all healthy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_pods: bool,
    /// When the newest `trueup rerun` that has started its Job was ordered.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub rerun_at: Option<Timestamp>,
    /// The images of the live workloads, from `rollout-status`.
    #[serde(skip_serializing_if = "std::collections::BTreeSet::is_empty")]
    pub images: std::collections::BTreeSet<String>,
    /// The version that was read of each Vault entry that is followed at its newest. It is 0 for one that is absent,
    /// and in KV version 1.
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    #[schemars(with = "std::collections::BTreeMap<String, u32>")]
    pub vault_versions: VaultVersions,
}

/// The versions of Vault entries, by their paths.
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

/// A message of its own for the bots, which is published once for as long as reports repeat it.
#[derive(PartialEq)]
pub enum Announcement<'a> {
    Promotion(&'a Promotion),
}

impl Facts {
    pub fn announcements(&self) -> impl Iterator<Item = Announcement<'_>> {
        self.promotions.iter().map(Announcement::Promotion)
    }

    /// Whether a run may come to another result by the clock alone.
    pub fn may_change_with_time(&self) -> bool {
        self.releases.iter().any(|release| release.gate.is_some())
    }

    /// Whether something was written that a later run has yet to find healthy.
    pub fn awaits_verdict(&self) -> bool {
        self.releases.iter().any(|release| release.deployed.is_some() && !release.healthy)
    }
}
