//! All that a run has read about a target.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{composition::Forecast, gates::Records, jobs::Runs, pool::Member, uses::Stores};
use crate::{
    framework::objects::Leftovers,
    k8s::{dry_run::DryRunResult, object::Identity, prune::Candidate},
    model::Finding,
    reconcilers::deploy::{
        record::{Generated, Record},
        render::Rendered,
        rollback::Hold,
        store::Stored,
    },
    redact::Mask,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Validation,
    Deploy,
}

pub struct Observed {
    pub purpose: Purpose,
    /// In whole seconds.
    pub now: Timestamp,
    pub record: Stored<Record>,
    /// Set if some template generates a value.
    pub generated: Option<Stored<Generated>>,
    pub publishers: Records,
    pub hold: Hold,
    pub entries: Vec<Rendered>,
    pub members: Vec<Member>,
    /// Rendered, and neither written nor pruned.
    pub left_alone: Vec<Identity>,
    /// The positions of the entries whose Jobs a rollback does not run.
    pub with_skipped_jobs: BTreeSet<usize>,
    /// Those that are about no one member.
    pub findings: Vec<Finding>,
    pub mask: Mask,
    pub cluster: Answers,
    pub leftovers: Leftovers,
    pub runs: Runs,
    pub vault_versions: crate::model::VaultVersions,
    /// The absent Secrets and ConfigMaps that the namespace's own entries will bring.
    pub promised: BTreeSet<Identity>,
}

impl Observed {
    /// Whether trueup deploys the target. Otherwise, what qontract-reconcile would do is predicted.
    pub fn is_writer(&self) -> bool {
        self.purpose == Purpose::Deploy || self.record.content.is_some()
    }
}

/// Empty if the cluster could not be asked.
#[derive(Default)]
pub struct Answers {
    /// One for each member, in order.
    pub results: Vec<DryRunResult>,
    /// What Crossplane would make of the members that are composites.
    pub composed: Forecast,
    pub live: Vec<Candidate>,
    /// The live Secrets and ConfigMaps that workloads need, and the deploy does not bring.
    pub stores: Stores,
    /// The members that belong to no namespace, whichever they name.
    pub cluster_scoped: BTreeSet<Identity>,
}
