//! The unit of work.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// One thing that one reconciler keeps in order, such as the machine pools of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    #[schemars(with = "String")]
    pub reconciler: SmolStr,
    /// The target's name, with `/` between its parts.
    #[serde(rename = "target")]
    #[schemars(with = "String")]
    pub name: SmolStr,
}

impl Target {
    /// Names are limited, so that a page of targets always fits in a message.
    pub const MAX_NAME_BYTES: usize = 1024;
    /// This reconciler name is for the reports on data files that cannot be read. Its targets are their paths.
    pub const CATALOG: &str = "catalog";
    /// This reconciler name is for the report on a remote that cannot be fetched. Its target is the tracked branch.
    pub const GIT: &str = "git";
    /// This reconciler name is for the notice that the broker has lost what the workers had stored.
    pub const BROKER: &str = "broker";

    pub fn new(reconciler: &str, name: &str) -> Self {
        Self { reconciler: reconciler.into(), name: name.into() }
    }

    /// Returns `CLUSTER/NAMESPACE` for a target that is within a namespace, and else its whole name.
    pub fn namespace_path(&self) -> &str {
        let is_data_file = self.name.starts_with("data/");
        match self.name.match_indices('/').nth(1) {
            Some((second_slash, _)) if !is_data_file => &self.name[..second_slash],
            _ => &self.name,
        }
    }

    pub fn is_catalog(&self) -> bool {
        self.reconciler == Self::CATALOG
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.reconciler, self.name)
    }
}
