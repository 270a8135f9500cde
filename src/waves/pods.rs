//! Which pods a plan replaces.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::digest;

/// What a reconciler says of a plan that brings something new, and replaces pods for it. A repair has none.
#[derive(Clone, Debug, Default)]
pub struct Disruption {
    pub pods: Pods,
    /// A workload gets a new pod template. Otherwise it is not known whether anything uses what changes.
    pub rewrites_workload: bool,
    /// The entries that get a new release.
    pub entries: Vec<String>,
}

/// Workloads, and the Secrets and ConfigMaps whose users are restarted. With none of them, it stands for every
/// workload of a namespace. A name may hold a secret, so only digests are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pods(BTreeSet<String>);

impl Pods {
    /// A set that names nothing stands for every workload.
    pub fn all() -> Self {
        Self::default()
    }

    pub fn add(&mut self, kind: &str, name: &str) {
        self.0.insert(digest(format!("{kind}/{name}")));
    }

    pub fn includes(&self, kind: &str, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(&digest(format!("{kind}/{name}")))
    }

    pub fn join(&mut self, other: &Self) {
        let is_every_workload = self.0.is_empty() || other.0.is_empty();
        if is_every_workload {
            self.0.clear();
        } else {
            self.0.extend(other.0.iter().cloned());
        }
    }
}
