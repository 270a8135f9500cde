//! All that a run has read about a target.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    choose::{Chosen, ReleaseInputs},
    composition::Forecast,
    jobs::Runs,
    pool::Member,
    uses::Stores,
};
use crate::{
    framework::objects::Leftovers,
    k8s::{
        dry_run::DryRunResult,
        jobs::runs_once,
        marks,
        object::{Identity, Object},
        prune::Candidate,
        wanted::metadata,
    },
    model::Finding,
    reconcilers::deploy::{
        ownership,
        record::{Generated, Record, Row},
        render::Rendered,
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
    /// The run judges a proposed change, which a closed gate rejects.
    pub is_review: bool,
    pub is_dry_run: bool,
    /// The record as it was read.
    pub record: Stored<Record>,
    /// The generated values are read only if some template generates one.
    pub generated: Option<Stored<Generated>>,
    pub release_inputs: Arc<ReleaseInputs>,
    pub chosen: Arc<Chosen>,
    /// There is one rendering for each entry of `chosen.deploy`. An entry's position is its index in both.
    pub entries: Vec<Rendered>,
    pub members: Vec<Member>,
    /// These objects are rendered, but are neither written nor pruned.
    pub left_alone: Vec<Identity>,
    /// The positions of the entries whose Jobs a rollback does not run.
    pub with_skipped_jobs: BTreeSet<usize>,
    /// These findings concern the target as a whole, and no single member.
    pub findings: Vec<Finding>,
    pub mask: Mask,
    pub cluster: ClusterAnswers,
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

    /// Pairs each member with its dry run. There are no pairs if the cluster could not be asked.
    pub fn results(&self) -> impl Iterator<Item = (&Object, &DryRunResult)> {
        self.members.iter().map(|member| &*member.object).zip(&self.cluster.results)
    }

    /// The entry's newest row, if that is of the commit and configuration that were rendered.
    pub fn current_row(&self, position: usize) -> Option<&Row> {
        let entry = self.chosen.deploy.entries.get(position)?;
        let commit = self.entries.get(position)?.commit.as_ref()?;
        self.release_inputs.record.current(&entry.key, commit, &entry.config_hash).filter(|row| !row.rolled_back)
    }

    pub fn is_new_release(&self, position: usize) -> bool {
        self.chosen.deploy.entries[position].recorded.is_none() && self.current_row(position).is_none()
    }

    /// Whether a rollback brings, or has brought, the release that the entry is rendered at.
    pub fn is_restored(&self, position: usize) -> bool {
        let entry = &self.chosen.deploy.entries[position];
        let versions = self.entries.get(position).map(|rendered| &rendered.vault_versions);
        let used = |path: &String| versions.and_then(|versions| versions.get(path));
        if entry.recorded.is_some()
            && let Some(pin) = self.release_inputs.record.pin(&entry.key)
        {
            return !pin.is_outgrown_by(used);
        }
        let Some(row) = self.current_row(position) else { return false };
        row.restored && row.vault_versions.iter().all(|(path, own)| used(path).is_none_or(|used| used == own))
    }

    pub fn has_restored_entry(&self) -> bool {
        (0..self.entries.len()).any(|position| self.is_restored(position))
    }

    pub fn has_deployed_objects(&self) -> bool {
        self.cluster.live.iter().any(|live| ownership::deployer(&live.metadata) == Some(&self.chosen.deploy.name))
    }

    /// Whether qontract-reconcile has deployed the target since the record was last written.
    pub fn has_later_deploy_of_peer(&self) -> bool {
        let Some(recorded) = self.record.written_at() else { return false };
        let own = self.cluster.results.iter().filter_map(|result| result.live.as_ref()).map(metadata);
        own.filter(|live| ownership::deployer(live) == Some(&self.chosen.deploy.name))
            .any(|live| marks::written_by_peer_at(&live).is_some_and(|written| written > recorded))
    }

    /// Whether the entry's objects were last written from this very rendering. Its Jobs may have been collected.
    pub fn is_in_place(&self, position: usize) -> bool {
        let own = self.members.iter().zip(&self.cluster.results).filter(|(member, _)| member.entry == position);
        let mut lasting = own.filter(|(member, result)| !runs_once(&member.object) || result.live.is_some()).peekable();
        lasting.peek().is_some() && lasting.all(|(_, result)| result.is_current)
    }

    /// Whether another tool has deployed all that is rendered, before there was a record.
    pub fn is_all_in_place(&self) -> bool {
        self.has_only_old_objects(|result| result.is_current)
    }

    fn has_only_old_objects(&self, is_old: impl Fn(&DryRunResult) -> bool) -> bool {
        let mut lasting = self.results().filter(|(object, _)| !runs_once(object)).peekable();
        self.record.content.is_none()
            && self.entries.iter().all(|entry| entry.is_whole)
            && lasting.peek().is_some()
            && lasting.all(|(_, result)| is_old(result))
    }

    /// Whether the Jobs that are absent have run under another tool, or another saas file.
    ///
    /// The target's other objects show that. If it has only Jobs, the history of the data must show it.
    pub fn is_handed_over(&self) -> bool {
        let has_only_jobs = self.members.iter().all(|member| runs_once(&member.object));
        self.has_only_old_objects(|result| result.is_current || result.has_same_checksum)
            || (self.release_inputs.is_taken_over && has_only_jobs)
    }
}

/// What the cluster has answered. Every field is empty if the cluster could not be asked.
#[derive(Default)]
pub struct ClusterAnswers {
    /// There is one result for each member, in the same order.
    pub results: Vec<DryRunResult>,
    /// What Crossplane would make of the members that are composites.
    pub composed: Forecast,
    pub live: Vec<Candidate>,
    /// The live Secrets and ConfigMaps that workloads need, and the deploy does not bring.
    pub stores: Stores,
    /// The members that belong to no namespace, whichever they name.
    pub cluster_scoped: BTreeSet<Identity>,
}
