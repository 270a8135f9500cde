//! The inputs of a run that may replace pods, and of each of its passes.

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    bus::{Bus, Head},
    clients::kube::Kube,
    config,
    engine::{cache::DesiredStateCache, run::pushes::AffectedTargetsCache},
    framework::DesiredState,
    model::{Commit, HeldVersions, Order, Owner, Report, Request, Target, Undo, UndoneRotation},
    reads::Version,
    waves::{Cause, Kept, WaveState},
};

pub struct Stage<'a> {
    pub bus: &'a Bus,
    pub kube: &'a Kube,
    pub cache: &'a DesiredStateCache,
    pub large_pushes: &'a AffectedTargetsCache,
    pub settings: &'a config::Waves,
    pub target: &'a Target,
    pub owner: Owner,
    pub head: &'a Head,
    /// The desired state at the head.
    pub desired_state: &'a DesiredState,
    pub began: Timestamp,
    pub staging: WaveState,
    pub last_report: Option<&'a Report>,
    /// An earlier run has ended without storing what it did.
    pub follows_crash: bool,
}

/// The data that a pass goes by.
#[derive(Clone)]
pub struct DataAtCommit {
    pub head: u64,
    pub commit: Commit,
    pub desired: Version,
    pub state: DesiredState,
}

/// One run of the reconciler. A target that has to wait gets a second, which keeps it in order at what it had.
#[derive(Clone)]
pub struct Pass {
    pub data: DataAtCommit,
    pub held_versions: HeldVersions,
    /// The parts of the rollbacks that still hold.
    pub undo: Undo,
    pub is_replay: bool,
}

impl Stage<'_> {
    /// Returns the pass at the head, except for what is rolled back.
    pub(super) async fn first_pass(&self, orders: &[Order]) -> Result<Pass> {
        let mut undo = self.undo_in_force(orders).await?;
        let mut rolled_back_data = None;
        if let Some(undone) = &undo.data {
            let head = self.staging.kept.as_ref().map_or(self.head.generation.number, |kept| kept.basis.head);
            rolled_back_data = self.earlier_data(head, &undone.good).await?;
        }
        let data = match rolled_back_data {
            Some(data) => data,
            None => {
                undo.data = None;
                self.data(self.head.generation.number, &self.head.commit, self.desired_state)
            }
        };
        let held_versions = HeldVersions { vault: undo.vault.clone(), ..HeldVersions::default() };
        Ok(Pass { data, held_versions, undo, is_replay: false })
    }

    /// Joins the rollbacks. One of the data counts only while the head wants the same of the target as the bad commit.
    async fn undo_in_force(&self, orders: &[Order]) -> Result<Undo> {
        let mut joined = Undo::default();
        for (_, undo) in undos(orders) {
            joined.vault.extend(undo.vault.clone());
            if let Some(data) = &undo.data
                && let Some(bad) = self.cache.earlier(&data.bad).await?
                && bad.digest(self.target) == self.desired_state.digest(self.target)
            {
                joined.data = Some(data.clone());
            }
        }
        Ok(joined)
    }

    /// Returns the first pass without the changes that have not reached the target, or `None` if it is not known what
    /// the target had.
    pub(super) async fn replay(&self, first: &Pass, blocked: &[Cause]) -> Result<Option<Pass>> {
        let Some(Kept { commit, basis, .. }) = &self.staging.kept else { return Ok(None) };
        let mut pass = Pass { is_replay: true, ..first.clone() };
        let is_untraced = blocked.contains(&Cause::Other);
        for (path, version) in basis.vault.iter().filter(|(_, version)| **version > 0) {
            let is_its_rotation =
                |cause: &Cause| matches!(cause, Cause::Vault { path: blocked, .. } if blocked == path);
            if is_untraced || blocked.iter().any(is_its_rotation) {
                pass.held_versions.vault.insert(path.clone(), UndoneRotation { good: *version, bad: u32::MAX });
            }
        }
        // A release is its commit with its parameters, so the two stay together.
        if blocked.iter().any(|cause| !matches!(cause, Cause::Vault { .. })) {
            let Some(data) = self.earlier_data(basis.head, commit).await? else { return Ok(None) };
            pass.data = data;
            pass.held_versions.commits.clone_from(&basis.commits);
        }
        Ok(Some(pass))
    }

    async fn earlier_data(&self, head: u64, commit: &Commit) -> Result<Option<DataAtCommit>> {
        let Some(state) = self.cache.earlier(commit).await? else { return Ok(None) };
        if !state.is_applied(self.target) {
            return Ok(None);
        }
        Ok(Some(self.data(head, commit, &state)))
    }

    fn data(&self, head: u64, commit: &Commit, state: &DesiredState) -> DataAtCommit {
        let known = self.staging.kept.as_ref().filter(|kept| kept.commit == *commit).map(|kept| kept.desired);
        let desired = known.unwrap_or_else(|| Version::of(format_args!("{:?}", state.desired(self.target))));
        DataAtCommit { head, commit: commit.clone(), desired, state: state.clone() }
    }
}

/// Returns the rollbacks that the engine carries out, the oldest first.
pub fn undos(orders: &[Order]) -> impl Iterator<Item = (&Order, &Undo)> {
    orders.iter().filter_map(|order| match &order.request {
        Request::Undo(undo) => Some((order, undo)),
        _ => None,
    })
}
