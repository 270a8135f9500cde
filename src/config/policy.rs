//! What trueup may do.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Pattern;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Brake {
    /// A commit that would delete more live things, over all targets, deletes none until it is approved.
    /// `TRUEUP_MAX_DELETIONS` overrides it.
    pub max_deletions: usize,
}

impl Default for Brake {
    fn default() -> Self {
        Self { max_deletions: 10 }
    }
}

/// A reconciler that is off by default.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Switch {
    /// `enabled` in the repository's `.trueup/adoption.toml` turns it on too, and so does `--only`.
    pub enabled: bool,
}

/// What the data may name. An absent list allows everything.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Restrict {
    /// The hosts of clusters, OCM, service repositories and chart repositories, such as `*.example.com`.
    pub hosts: Option<Vec<Pattern>>,
    /// The Vault folders that may be read and written.
    pub vault_prefixes: Option<Vec<String>>,
}

impl Restrict {
    pub fn allows_host(&self, host: &str) -> bool {
        self.hosts.as_ref().is_none_or(|allowed| allowed.iter().any(|pattern| pattern.matches(&host.to_lowercase())))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deploy {
    /// `enabled` in the repository's `.trueup/adoption.toml` turns it on too, and so does `--only`.
    pub enabled: bool,
    /// Whether deploy-validation asks the registries too.
    pub validate_images: bool,
    /// Where to ask in place of a registry's host. The images keep their names.
    #[schemars(with = "std::collections::BTreeMap<String, String>")]
    pub mirrors: std::collections::BTreeMap<String, url::Url>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// `enabled` in the repository's `.trueup/adoption.toml` turns it on too, and so does `--only`.
    pub enabled: bool,
    /// What the key `role` of a grant names. `Role` stands for qontract-reconcile's `--support-role-ref`.
    pub role_kind: RoleKind,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, serde::Serialize, JsonSchema,
)]
pub enum RoleKind {
    #[default]
    ClusterRole,
    Role,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TokenSync {
    /// `enabled` in the repository's `.trueup/adoption.toml` turns it on too, and so does `--only`.
    pub enabled: bool,
    /// The folder of Vault that also gets each token, as with qontract-reconcile's `--vault-output-path`.
    pub vault_path: Option<String>,
}
