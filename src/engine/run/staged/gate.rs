//! The fence that keeps a plan back until its wave has come.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use super::{
    causes::FoundCause,
    stage::{Pass, Stage},
};
use crate::{
    framework::{Fence, PodHealth, PodReplacement, Proposal},
    model::{Code, Finding, Release, Target},
    waves::{Cause, Disruption, NewChange, Pods, Rollout, WaveState, Waves},
};

/// Many targets may open the same rollout at once. All but one then find it open.
const MAX_TRIES: usize = 20;

pub struct Gate<'a> {
    pub stage: &'a Stage<'a>,
    pub pass: &'a Pass,
    /// The fence of the pauses and the lease. Its objection goes before that of the waves.
    pub inner: &'a dyn Fence,
    pub ruling: OnceLock<Ruling>,
}

/// What the gate has decided about one plan.
#[derive(Default)]
pub struct Ruling {
    /// The changes that the plan brings.
    pub causes: Vec<Cause>,
    /// The changes whose wave has not reached the target.
    pub blocked: Vec<Cause>,
    /// The pods that the plan is allowed to replace.
    pub admitted: Option<Pods>,
    /// The pods were failing before the change.
    pub was_failing: bool,
    /// The target's last change is still going out.
    pub is_last_change_going_out: bool,
    /// Some rollout has to hear of this run.
    pub is_in_waves: bool,
}

impl Fence for Gate<'_> {
    fn objection<'a>(&'a self, proposal: Proposal<'a>) -> BoxFuture<'a, Option<Finding>> {
        let objection = async move {
            let (paused, ruled) = tokio::join!(self.inner.objection(proposal), self.rule(proposal));
            if paused.is_some() {
                return paused;
            }
            match ruled {
                Ok((ruling, finding)) => {
                    self.ruling.get_or_init(|| ruling);
                    finding
                }
                Err(error) => Some(Code::UNREACHABLE.finding(format!("cannot read the waves: {error:#}"))),
            }
        };
        objection.boxed()
    }

    fn has_lease(&self) -> bool {
        self.inner.has_lease()
    }
}

impl Gate<'_> {
    /// Returns the ruling, with the finding that keeps the plan back if it has to wait.
    async fn rule(&self, proposal: Proposal<'_>) -> Result<(Ruling, Option<Finding>)> {
        if self.pass.is_replay && self.would_go_back(proposal).await {
            return Ok((Ruling::default(), Some(Code::WAVE_WAITING.finding("it has newer objects"))));
        }
        match proposal.disruption {
            Some(disruption) => self.rule_on_disruption(proposal, disruption).await,
            None => self.rule_without_disruption(proposal).await,
        }
    }

    async fn rule_without_disruption(&self, proposal: Proposal<'_>) -> Result<(Ruling, Option<Finding>)> {
        let Stage { bus, owner, staging, .. } = self.stage;
        if let Some((ruling, finding)) = self.still_waits(proposal).await? {
            return Ok((ruling, Some(finding)));
        }
        let mut ruling = Ruling::default();
        if staging.last_change.is_some() {
            let waves = bus.waves(&owner.app).await?.value.unwrap_or_default();
            ruling.is_last_change_going_out = self.is_last_change_going_out(&waves);
        }
        Ok((ruling, None))
    }

    /// Decides by the stored waves, and stores what that changes in them. It starts again if another writer came first.
    async fn rule_on_disruption(
        &self,
        proposal: Proposal<'_>,
        disruption: &Disruption,
    ) -> Result<(Ruling, Option<Finding>)> {
        let Stage { bus, owner, .. } = self.stage;
        let (found, mut stored) =
            tokio::try_join!(self.stage.causes(self.pass, proposal, disruption), bus.waves(&owner.app))?;
        let mut health_before = None;
        for _ in 0..MAX_TRIES {
            let known = Waves { app: owner.app.clone(), ..stored.value.unwrap_or_default() };
            let mut waves = known.clone();
            let (ruling, finding) = self.join_rollouts(&mut waves, &found, disruption, &mut health_before).await;
            if waves == known || bus.swap_waves(stored.revision, &waves).await? {
                return Ok((ruling, finding));
            }
            stored = bus.waves(&owner.app).await?;
        }
        bail!("they keep changing")
    }

    /// Neither a hotfix nor the repair of a deleted object waits, but they must not bring along a change that does.
    async fn still_waits(&self, proposal: Proposal<'_>) -> Result<Option<(Ruling, Finding)>> {
        let Stage { bus, owner, target, staging, .. } = self.stage;
        if self.pass.is_replay || staging.waits_for.is_empty() {
            return Ok(None);
        }
        let releases = &proposal.facts.releases;
        let is_hotfix = is_hotfix(staging, releases, proposal.creates);
        if !proposal.creates && !is_hotfix {
            return Ok(None);
        }
        let comes_along = |rollout: &&Rollout| {
            let is_awaited = staging.waits_for.iter().any(|own| own.has_source_of(&rollout.cause));
            is_awaited && (!is_hotfix || comes_with_hotfix(rollout, releases))
        };
        let waves = bus.waves(&owner.app).await?.value.unwrap_or_default();
        let causes = Vec::from_iter(waves.rollouts.iter().filter(comes_along).map(|rollout| rollout.cause.clone()));
        let (blocked, finding) = blocked_causes(&waves, &causes, target);
        let Some(finding) = finding else { return Ok(None) };
        Ok(Some((Ruling { causes, blocked, is_in_waves: true, ..Ruling::default() }, finding)))
    }

    /// Opens a rollout in `waves` for each new change that needs one, and decides whether the target's turn has come.
    /// `health_before` keeps how the pods were found, so that the next try need not ask the cluster again.
    async fn join_rollouts(
        &self,
        waves: &mut Waves,
        found: &[FoundCause],
        disruption: &Disruption,
        health_before: &mut Option<PodHealth>,
    ) -> (Ruling, Option<Finding>) {
        let Stage { target, owner, desired_state, settings, staging, .. } = self.stage;
        let causes = Vec::from_iter(found.iter().map(|found| found.cause.clone()));
        let is_last_change_going_out = self.is_last_change_going_out(waves);
        let mut ruling =
            Ruling { admitted: Some(disruption.pods.clone()), is_last_change_going_out, ..Ruling::default() };
        let Some(order) = desired_state.wave_order(&owner.app, settings) else { return (ruling, None) };

        let new = self.changes_needing_rollout(waves, found);
        if new.is_empty() && causes.iter().all(|cause| waves.of(cause, target).is_none()) {
            return (ruling, None);
        }
        if self.pass.is_replay && !new.is_empty() {
            return (Ruling::default(), Some(Code::WAVE_WAITING.finding("it would bring another change")));
        }
        if health_before.is_none() {
            *health_before = Some(self.health_before(disruption).await);
        }
        if matches!(health_before, Some(PodHealth::NoPods)) && staging.waits_for.is_empty() {
            return (Ruling { admitted: None, is_in_waves: true, ..ruling }, None);
        }
        for (cause, audience) in new {
            // The desired state of each target is worked out for this, which for a large app takes a while.
            let audience = tokio::task::block_in_place(|| order.ranked(audience));
            let change = NewChange { cause, audience, owner: owner.clone(), bake: order.bake };
            waves.open(change, Timestamp::now());
        }
        if matches!(health_before, Some(PodHealth::Failing(_))) {
            // Failing pods wait for no wave, unless the rollout is halted.
            waves.let_failing_in(&causes, target);
            // The waves ignore a target that `was_failing`. So it is not set if a change that is going out may be at fault.
            let last_change_may_be_at_fault =
                is_last_change_going_out && staging.disrupted.as_ref().is_some_and(|last| !last.was_failing);
            ruling.was_failing = !last_change_may_be_at_fault && !causes.contains(&Cause::Unknown);
        }
        let (blocked, finding) = blocked_causes(waves, &causes, target);
        if finding.is_some() {
            ruling.admitted = None;
        }
        (Ruling { causes, blocked, is_in_waves: true, ..ruling }, finding)
    }

    /// Returns each change that needs a rollout and has none yet, with the targets that it may affect.
    fn changes_needing_rollout(&self, waves: &Waves, found: &[FoundCause]) -> Vec<(Cause, Vec<Target>)> {
        let mut changes = Vec::new();
        for found in found.iter().filter(|found| self.is_new(waves, &found.cause)) {
            let audience = self.stage.audience(found);
            if waves.are_needed(&found.cause, &audience) {
                changes.push((found.cause.clone(), audience));
            }
        }
        changes
    }

    /// Tells whether no open rollout covers the change. Two changes without a version, as in Vault's KV version 1, look
    /// alike. Such a change is new if the target's pods have been replaced since its rollout opened.
    fn is_new(&self, waves: &Waves, cause: &Cause) -> bool {
        let Some(rollout) = waves.of(cause, self.stage.target) else { return true };
        let has_written = self.stage.last_report.is_some_and(|last| last.actions.iter().all(|action| action.done));
        let disrupted = self.stage.staging.disrupted.as_ref();
        !cause.is_exact() && has_written && disrupted.is_some_and(|disrupted| disrupted.at >= rollout.opened)
    }

    fn is_last_change_going_out(&self, waves: &Waves) -> bool {
        let Some(disrupted) = &self.stage.staging.disrupted else { return false };
        waves
            .rollouts
            .iter()
            .any(|rollout| rollout.member(self.stage.target).is_some() && rollout.has_caused(disrupted))
    }

    async fn health_before(&self, disruption: &Disruption) -> PodHealth {
        let Stage { kube, cache, target, desired_state, last_report, .. } = self.stage;
        let reports_health = cache.registry.replaces_pods(&target.reconciler) == PodReplacement::Judged;
        let was_well = last_report.is_some_and(|last| last.facts.releases.iter().all(|release| !release.failing));
        if reports_health && was_well && disruption.rewrites_workload {
            return PodHealth::Healthy;
        }
        // A report that tells of a failure may be out of date, and a failure takes the namespace out of the waves.
        match desired_state.pod_health(kube, target, &disruption.pods).await {
            PodHealth::NoPods if disruption.rewrites_workload => PodHealth::Healthy,
            health => health,
        }
    }

    /// Whether some object was written from newer data than the replay has, as by a run that failed half way.
    async fn would_go_back(&self, proposal: Proposal<'_>) -> bool {
        let cache = self.stage.cache;
        let commit = &self.pass.data.commit;
        let Ok(own) = cache.mirror.history().version(commit) else { return true };
        for version in proposal.written_from.iter().filter(|version| version.committed_at >= own.committed_at) {
            if version.commit != *commit && !cache.is_ancestor(&version.commit, commit).await {
                return true;
            }
        }
        false
    }
}

/// Whether a plan that disrupts nothing brings a new commit of a service, and is more than a repair.
fn is_hotfix(staging: &WaveState, releases: &[Release], creates_objects: bool) -> bool {
    let Some(kept) = &staging.kept else { return false };
    let has_new_commit = |release: &&Release| {
        kept.basis.commits.get(&release.entry).is_some_and(|commit| release.deployed.as_ref() != Some(commit))
    };
    let moved = Vec::from_iter(releases.iter().filter(has_new_commit));
    let is_repair =
        creates_objects && moved.iter().all(|release| release.has_commit_ref() || was_awaited(staging, release));
    !moved.is_empty() && !is_repair
}

/// Whether the target has been waiting for the wave of the release's commit.
fn was_awaited(staging: &WaveState, release: &Release) -> bool {
    staging.waits_for.iter().any(|cause| match cause {
        Cause::Service { commit, .. } => release.deployed.as_ref() == Some(commit),
        _ => false,
    })
}

/// Whether a hotfix has to wait for this rollout, because it would bring the rollout's change along.
fn comes_with_hotfix(rollout: &Rollout, releases: &[Release]) -> bool {
    match rollout.cause {
        Cause::Vault { .. } => true,
        // If an entry's `ref` is a commit, that push may be the promotion that the hotfix replaces.
        Cause::Data { .. } => rollout.halt.is_some() && !releases.iter().any(Release::has_commit_ref),
        Cause::Service { .. } | Cause::Other | Cause::Unknown => false,
    }
}

/// Returns the causes whose wave has not reached `target`, and the finding that says so. A halt is told before a wait.
fn blocked_causes(waves: &Waves, causes: &[Cause], target: &Target) -> (Vec<Cause>, Option<Finding>) {
    let holding = waves.holding_back(causes, target);
    let worst = holding.iter().map(|(_, rollout)| rollout).max_by_key(|rollout| rollout.halt.is_some());
    let finding = worst.map(|rollout| rollout.finding());
    let blocked = holding.into_iter().map(|(cause, _)| cause.clone()).collect();
    (blocked, finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Commit,
        reads::Version,
        waves::{Basis, Kept},
    };

    fn commit(digit: char) -> Commit {
        digit.to_string().repeat(40).parse().unwrap()
    }

    #[test]
    fn a_new_commit_is_a_hotfix_unless_a_repair_brings_the_awaited_one() {
        let basis = Basis { commits: [("web".into(), commit('1'))].into(), ..Basis::default() };
        let staging = WaveState {
            kept: Some(Kept { commit: commit('a'), desired: Version::default(), basis }),
            waits_for: vec![Cause::Service { url: "url".into(), branch: "main".into(), commit: commit('2') }],
            ..WaveState::default()
        };
        for (deployed, creates_objects, expected) in
            [('1', false, false), ('1', true, false), ('2', false, true), ('2', true, false), ('3', true, true)]
        {
            let release = Release {
                entry: "web".into(),
                reference: "main".into(),
                deployed: Some(commit(deployed)),
                ..Release::default()
            };
            assert_eq!(is_hotfix(&staging, &[release], creates_objects), expected, "{deployed}, {creates_objects}");
        }
    }
}
