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
    /// So that a page of them always fits in a message.
    pub const MAX_NAME_BYTES: usize = 1024;
    /// Reports on data files that cannot be read. Its targets are their paths.
    pub const CATALOG: &str = "catalog";
    /// Reports on a remote that cannot be fetched. Its target is the tracked branch.
    pub const GIT: &str = "git";
    /// Tells once that the broker has lost what the workers had stored.
    pub const BROKER: &str = "broker";

    pub fn new(reconciler: &str, name: &str) -> Self {
        Self { reconciler: reconciler.into(), name: name.into() }
    }

    /// `CLUSTER/NAMESPACE` for a target that is within one, and else its whole name.
    pub fn home(&self) -> &str {
        let end = self.name.match_indices('/').nth(1).filter(|_| !self.name.starts_with("data/"));
        end.map_or(&self.name, |(end, _)| &self.name[..end])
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
