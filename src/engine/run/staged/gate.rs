//! The fence that keeps a plan back until its wave has come.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use super::{
    causes::Found,
    stage::{Pass, Stage},
};
use crate::{
    framework::{Fence, PodHealth, PodReplacement, Proposal},
    model::{Code, Finding, Release},
    waves::{Cause, Disruption, NewChange, Pods, Rollout, Waves},
};

/// Many targets may open the same rollout at once. All but one then find it open.
const MAX_TRIES: usize = 20;

pub struct Gate<'a> {
    pub stage: &'a Stage<'a>,
    pub pass: &'a Pass,
    /// Pauses and the lease come first.
    pub inner: &'a dyn Fence,
    pub ruling: OnceLock<Ruling>,
}

#[derive(Default)]
pub struct Ruling {
    /// The changes that the plan brings.
    pub causes: Vec<Cause>,
    /// Those that have not reached the target.
    pub blocked: Vec<Cause>,
    /// Set if the plan may replace these pods.
    pub admitted: Option<Pods>,
    pub was_failing: bool,
    /// The target's last change is still going out.
    pub continues: bool,
    /// Some rollout has to hear of this run.
    pub is_in_waves: bool,
}

impl Fence for Gate<'_> {
    fn objection<'a>(&'a self, proposal: Proposal<'a>) -> BoxFuture<'a, Option<Finding>> {
        let objection = async move {
            let (paused, ruled) = tokio::join!(self.inner.objection(proposal), self.rule(proposal));
            match ruled {
                _ if paused.is_some() => paused,
                Ok((ruling, finding)) => self.ruling.set(ruling).ok().and(finding),
                Err(error) => Some(Code::UNREACHABLE.finding(format!("cannot read the waves: {error:#}"))),
            }
        };
        objection.boxed()
    }

    fn holds(&self) -> bool {
        self.inner.holds()
    }
}

impl Gate<'_> {
    async fn rule(&self, proposal: Proposal<'_>) -> Result<(Ruling, Option<Finding>)> {
        let Stage { bus, owner, .. } = self.stage;
        if self.pass.is_replay && self.would_go_back(proposal).await {
            return Ok((Ruling::default(), Some(Code::WAVE_WAITING.finding("it has newer objects"))));
        }
        let Some(disruption) = proposal.disruption else {
            if let Some((ruling, finding)) = self.still_waits(proposal).await? {
                return Ok((ruling, Some(finding)));
            }
            let has_changed = self.stage.staging.last_change.is_some();
            let waves = if has_changed { bus.waves(&owner.app).await?.value } else { None };
            return Ok((Ruling { continues: self.continues(&waves.unwrap_or_default()), ..Ruling::default() }, None));
        };
        let (found, mut stored) =
            tokio::try_join!(self.stage.causes(self.pass, proposal, disruption), bus.waves(&owner.app))?;
        let mut before = None;
        for _ in 0..MAX_TRIES {
            let known = Waves { app: owner.app.clone(), ..stored.value.unwrap_or_default() };
            let mut waves = known.clone();
            let (ruling, finding) = self.ask(&mut waves, &found, disruption, &mut before).await;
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
        let releases = &proposal.facts.releases;
        let has_new_commit = |release: &Release| {
            let kept = staging.kept.as_ref().and_then(|kept| kept.basis.commits.get(&release.entry));
            kept.is_some_and(|kept| release.deployed.as_ref() != Some(kept))
        };
        let has_waited_for_it = |release: &Release| {
            let is_its = |cause: &Cause| matches!(cause, Cause::Service { commit, .. } if release.deployed.as_ref() == Some(commit));
            staging.waits_for.iter().any(is_its)
        };
        let is_repair = proposal.creates
            && releases.iter().filter(|it| has_new_commit(it)).all(|it| it.is_pinned() || has_waited_for_it(it));
        let is_hotfix = !is_repair && releases.iter().any(has_new_commit);
        if self.pass.is_replay || staging.waits_for.is_empty() || !proposal.creates && !is_hotfix {
            return Ok(None);
        }
        let comes_along = |rollout: &&Rollout| match &rollout.cause {
            _ if !staging.waits_for.iter().any(|own| own.has_source_of(&rollout.cause)) => false,
            _ if !is_hotfix => true,
            Cause::Vault { .. } => true,
            // For a pinned entry, that push may be the very promotion which the hotfix replaces.
            Cause::Data { .. } => rollout.halt.is_some() && !releases.iter().any(Release::is_pinned),
            _ => false,
        };
        let waves = bus.waves(&owner.app).await?.value.unwrap_or_default();
        let awaited = waves.rollouts.iter().filter(comes_along).map(|rollout| &rollout.cause);
        let causes = Vec::from_iter(awaited.cloned());
        let holding = waves.holding_back(&causes, target);
        let Some((_, rollout)) = holding.iter().max_by_key(|(_, rollout)| rollout.halt.is_some()) else {
            return Ok(None);
        };
        let finding = rollout.finding();
        let blocked = holding.iter().map(|(cause, _)| (*cause).clone()).collect();
        Ok(Some((Ruling { causes, blocked, is_in_waves: true, ..Ruling::default() }, finding)))
    }

    /// `before` keeps how the pods were found, for the next try.
    async fn ask(
        &self,
        waves: &mut Waves,
        found: &[Found],
        disruption: &Disruption,
        before: &mut Option<PodHealth>,
    ) -> (Ruling, Option<Finding>) {
        let Stage { target, owner, desired_state, settings, .. } = self.stage;
        let causes = Vec::from_iter(found.iter().map(|found| found.cause.clone()));
        let continues = self.continues(waves);
        let mut ruling = Ruling { admitted: Some(disruption.pods.clone()), continues, ..Ruling::default() };
        let Some(order) = desired_state.wave_order(&owner.app, settings) else { return (ruling, None) };

        let new = found.iter().filter(|found| self.is_new(waves, &found.cause));
        let mut new = Vec::from_iter(new.map(|found| (found.cause.clone(), self.stage.audience(found))));
        new.retain(|(cause, audience)| waves.are_needed(cause, audience));
        if new.is_empty() && causes.iter().all(|cause| waves.of(cause, target).is_none()) {
            return (ruling, None);
        } else if self.pass.is_replay && !new.is_empty() {
            return (Ruling::default(), Some(Code::WAVE_WAITING.finding("it would bring another change")));
        }
        if before.is_none() {
            *before = Some(self.health_before(disruption).await);
        }
        if matches!(before, Some(PodHealth::NoPods)) && self.stage.staging.waits_for.is_empty() {
            return (Ruling { admitted: None, is_in_waves: true, ..ruling }, None);
        }
        for (cause, audience) in new {
            let change = NewChange { cause, audience: order.ranked(audience), owner: owner.clone(), bake: order.bake };
            waves.open(change, Timestamp::now());
        }
        if matches!(before, Some(PodHealth::Failing(_))) {
            waves.let_failing_in(&causes, target);
            let earlier = self.stage.staging.disrupted.as_ref().filter(|_| continues);
            ruling.was_failing = earlier.is_none_or(|earlier| earlier.was_failing) && !causes.contains(&Cause::Unknown);
        }
        let holding = waves.holding_back(&causes, target);
        let finding = holding.iter().max_by_key(|(_, rollout)| rollout.halt.is_some()).map(|(_, it)| it.finding());
        ruling.blocked = holding.into_iter().map(|(cause, _)| cause.clone()).collect();
        ruling.admitted.take_if(|_| finding.is_some());
        (Ruling { causes, is_in_waves: true, ..ruling }, finding)
    }

    /// A change that has no version is a new one if the target has taken one from the same rollout already.
    fn is_new(&self, waves: &Waves, cause: &Cause) -> bool {
        let Some(rollout) = waves.of(cause, self.stage.target) else { return true };
        let has_written = self.stage.last_report.is_some_and(|last| last.actions.iter().all(|action| action.done));
        let disrupted = self.stage.staging.disrupted.as_ref();
        !cause.is_exact() && has_written && disrupted.is_some_and(|disrupted| disrupted.at >= rollout.opened)
    }

    fn continues(&self, waves: &Waves) -> bool {
        let Some(disrupted) = &self.stage.staging.disrupted else { return false };
        waves
            .rollouts
            .iter()
            .any(|rollout| rollout.member(self.stage.target).is_some() && rollout.has_caused(disrupted))
    }

    async fn health_before(&self, disruption: &Disruption) -> PodHealth {
        let Stage { kube, cache, target, desired_state, last_report, .. } = self.stage;
        let is_judged = cache.registry.replaces_pods(&target.reconciler) == PodReplacement::Judged;
        let was_well = last_report.is_some_and(|last| last.facts.releases.iter().all(|release| !release.failing));
        if is_judged && was_well && disruption.rewrites_workload {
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
