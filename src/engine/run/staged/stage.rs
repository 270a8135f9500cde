//! What one run of a target that may replace pods goes by.

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    bus::{Bus, Head},
    clients::kube::Kube,
    config,
    engine::{cache::DesiredStateCache, run::pushes::LargePushes},
    framework::DesiredState,
    model::{Commit, HeldVersions, Order, Owner, Report, Request, Target, Undo, UndoneRotation},
    reads::Version,
    waves::{Cause, Kept, WaveState},
};

pub struct Stage<'a> {
    pub bus: &'a Bus,
    pub kube: &'a Kube,
    pub cache: &'a DesiredStateCache,
    pub large_pushes: &'a LargePushes,
    pub settings: &'a config::Waves,
    pub target: &'a Target,
    pub owner: Owner,
    pub head: &'a Head,
    /// That of the head.
    pub desired_state: &'a DesiredState,
    pub began: Timestamp,
    pub staging: WaveState,
    pub last_report: Option<&'a Report>,
    /// An earlier run has ended without storing what it did.
    pub follows_crash: bool,
}

/// The data that a pass goes by.
#[derive(Clone)]
pub struct Data {
    pub head: u64,
    pub commit: Commit,
    pub desired: Version,
    pub state: DesiredState,
}

/// One run of the reconciler. A target that has to wait gets a second, which keeps it in order at what it had.
#[derive(Clone)]
pub struct Pass {
    pub data: Data,
    pub held_versions: HeldVersions,
    /// The parts of the rollbacks that still hold.
    pub undo: Undo,
    pub is_replay: bool,
}

impl Stage<'_> {
    /// At the head, but for what is rolled back.
    pub(super) async fn first_pass(&self, orders: &[Order]) -> Result<Pass> {
        let mut undo = Undo::default();
        for (_, own) in undos(orders) {
            undo.vault.extend(own.vault.clone());
            if let Some(data) = &own.data
                && let Some(bad) = self.cache.earlier(&data.bad).await?
                && bad.digest(self.target) == self.desired_state.digest(self.target)
            {
                undo.data = Some(data.clone());
            }
        }
        let head = self.staging.kept.as_ref().map_or(self.head.generation.number, |kept| kept.basis.head);
        let undone = match &undo.data {
            Some(data) => self.earlier_data(head, &data.good).await?,
            None => None,
        };
        undo.data.take_if(|_| undone.is_none());
        let data =
            undone.unwrap_or_else(|| self.data(self.head.generation.number, &self.head.commit, self.desired_state));
        let held_versions = HeldVersions { vault: undo.vault.clone(), ..HeldVersions::default() };
        Ok(Pass { data, held_versions, undo, is_replay: false })
    }

    /// The first pass without the changes that have not reached the target. `None` if what it had is not known.
    pub(super) async fn replay(&self, first: &Pass, blocked: &[Cause]) -> Result<Option<Pass>> {
        let Some(Kept { commit, basis, .. }) = &self.staging.kept else { return Ok(None) };
        let mut pass = Pass { is_replay: true, ..first.clone() };
        let is_untraced = blocked.contains(&Cause::Other);
        for (path, version) in basis.vault.iter().filter(|(_, version)| **version > 0) {
            let is_its = |cause: &Cause| matches!(cause, Cause::Vault { path: blocked, .. } if blocked == path);
            if is_untraced || blocked.iter().any(is_its) {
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

    async fn earlier_data(&self, head: u64, commit: &Commit) -> Result<Option<Data>> {
        let state = self.cache.earlier(commit).await?;
        let has_target = |state: &DesiredState| state.desired(self.target).is_some_and(|desired| desired.is_applied);
        Ok(state.filter(has_target).map(|state| self.data(head, commit, &state)))
    }

    fn data(&self, head: u64, commit: &Commit, state: &DesiredState) -> Data {
        let known = self.staging.kept.as_ref().filter(|kept| kept.commit == *commit).map(|kept| kept.desired);
        let desired = known.unwrap_or_else(|| Version::of(format_args!("{:?}", state.desired(self.target))));
        Data { head, commit: commit.clone(), desired, state: state.clone() }
    }
}

/// The rollbacks that the engine carries out, the oldest first.
pub fn undos(orders: &[Order]) -> impl Iterator<Item = (&Order, &Undo)> {
    orders.iter().filter_map(|order| match &order.request {
        Request::Undo(undo) => Some((order, undo)),
        _ => None,
    })
}
