//! What trueup may do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// An absent key matches everything.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub reconciler: Option<Pattern>,
    pub target: Option<Pattern>,
    pub mode: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Report, and change nothing.
    Shadow,
    Apply,
    /// Apply where `disable.integrations` has switched qontract-reconcile off, and shadow elsewhere.
    TakeOver,
}

impl Role {
    pub fn of(rules: &[Adoption], reconciler: &str, target: &str) -> Self {
        let matches = |rule: &&Adoption| {
            Pattern::admits(rule.reconciler.as_ref(), Some(reconciler))
                && Pattern::admits(rule.target.as_ref(), Some(target))
        };
        rules.iter().find(matches).map_or(Self::Apply, |rule| rule.mode)
    }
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
