//! Runs one target at the newest commit.
//!
//! ```text
//! begin ─▶ wait? ─┬▶ derive the report from another target's ─┬▶ conclude
//!                 ├▶ confirm that the last report still holds ┤
//!                 └▶ reconcile ───────────────────────────────┘
//! ```

mod attempt;
mod brake;
mod conclude;
mod fetches;
mod leftovers;
mod live_versions;
mod order;
mod origin;
mod outages;
mod pause;
mod pushes;
mod reconcile;
mod repair_loop;
mod shared_read;
mod staged;
mod unchanged;
mod watermark;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use attempt::Attempt;
pub use attempt::Task;
use brake::PushBrake;
use jiff::Timestamp;
pub use pause::PauseFence;

use super::{cache::DesiredStateCache, confirmation::Confirmation, next::Next, record::Recorder, settings::Settings};
use crate::{
    bus::{Bus, Head, Job, Lane, Lease, Pause, TargetState},
    clients::Clients,
    model::Status,
    telemetry::Metrics,
};

const NOT_NOW: Duration = Duration::from_secs(1);

pub struct TargetRunner {
    kube: Arc<crate::clients::kube::Kube>,
    bus: Bus,
    settings: Arc<Settings>,
    cache: Arc<DesiredStateCache>,
    recorder: Recorder,
    confirmation: Arc<Confirmation>,
    metrics: Arc<Metrics>,
    verifier: unchanged::Verifier,
    watermarks: watermark::Watermarks,
    head_and_holds: shared_read::SharedRead<(Option<Head>, Vec<Pause>)>,
    outages: outages::Outages,
    pushes: pushes::AffectedTargetsCache,
}

impl TargetRunner {
    pub fn new(
        cache: Arc<DesiredStateCache>,
        recorder: Recorder,
        confirmation: Arc<Confirmation>,
        metrics: Arc<Metrics>,
        clients: &Clients,
    ) -> Self {
        let bus = recorder.bus.clone();
        let settings = recorder.settings.clone();
        Self {
            verifier: unchanged::Verifier::new(clients, cache.clone(), settings.clone()),
            bus,
            settings,
            cache,
            recorder,
            confirmation,
            metrics,
            kube: clients.kube.clone(),
            watermarks: Default::default(),
            head_and_holds: shared_read::SharedRead::new(),
            outages: Default::default(),
            pushes: Default::default(),
        }
    }

    /// Forgets unused versions from time to time, and never returns.
    pub async fn keep_tidy(&self) {
        self.verifier.live_versions.keep_forgetting().await;
    }

    pub async fn run(&self, task: Task<'_>, lease: &Lease) -> Result<Next> {
        if !self.confirmation.wait().await? {
            return Ok(Next::NotNow(NOT_NOW));
        }
        let Some((attempt, last)) = self.begin(task, lease).await? else { return Ok(Next::for_another_worker()) };
        let wakes_summary = task.lane == Lane::Changes && attempt.is_first_at_head || last.is_counting();
        let next = if attempt.desired.is_none() {
            Box::pin(self.record_absent(&attempt, last)).await?
        } else if lease.is_deadly() && !attempt.brings_news() {
            Box::pin(self.give_up(&attempt, last)).await?
        } else if attempt.is_overtaken(&last) {
            Next::Done
        } else {
            Box::pin(self.run_present(&attempt, last)).await?
        };
        if wakes_summary && !matches!(next, Next::NotNow(_)) {
            self.bus.wake(&Job::Summary { commit: attempt.head.commit }).await?;
        }
        Ok(next)
    }

    async fn record_absent(&self, attempt: &Attempt<'_>, last: TargetState) -> Result<Next> {
        let Attempt { task, head, desired_state, .. } = attempt;
        let left = leftovers::remaining(&self.bus, &self.kube, &self.cache, desired_state, task.target, &last).await?;
        let run = self.run_of_absent(attempt, &last).await?;
        Box::pin(self.recorder.record_absent(task.target, run, head, desired_state, last, left)).await?;
        Ok(Next::Done)
    }

    async fn run_present(&self, attempt: &Attempt<'_>, mut last: TargetState) -> Result<Next> {
        let Attempt { task, head, desired_state, .. } = attempt;
        last.file = desired_state.file_of(task.target).filter(|file| **file != task.target.name).cloned();
        let brake =
            PushBrake::new(&self.bus, &self.cache, &self.pushes, &self.settings.config, task.target, head, &last);
        if let Some(wait) = self.delay(attempt, &last, &brake).await? {
            return Ok(Next::NotNow(wait));
        }
        let reconciled = if let Some(derived) = self.derive(attempt).await? {
            derived
        } else if let Some(confirmed) = self.confirm(attempt, &mut last, &brake).await {
            confirmed
        } else {
            self.reconcile(attempt, &mut last, &brake).await?
        };
        let last = brake.settle(&reconciled.report, last);
        Box::pin(self.conclude(reconciled, attempt, last)).await
    }

    /// Reads under the lease, so that no run can follow a newer one with an older commit. Returns `None` if the head
    /// belongs to workers with another policy, or if this one is stuck in fetching it.
    async fn begin<'a>(&self, task: Task<'a>, lease: &'a Lease) -> Result<Option<(Attempt<'a>, TargetState)>> {
        let both =
            async { tokio::try_join!(self.bus.head(), self.bus.pauses()).map(|(head, holds)| (head.value, holds)) };
        let ((head, holds), mut last) =
            tokio::try_join!(self.head_and_holds.get(Box::pin(both)), self.recorder.last_state(task.target, lease))?;
        let head = head.context("there is no head to reconcile to yet")?;
        if !head.policy.agrees_with(&self.settings.policy) {
            return Ok(None);
        }
        let Some(desired_state) = self.cache.unless_stuck(&head.commit).await? else { return Ok(None) };
        let is_first_at_head = last.generation.as_ref() != Some(&head.generation);
        if is_first_at_head {
            last.was_applied = false;
            last.repairs = None;
        } else {
            last.was_applied = last.outcome() == Some(Status::Applied);
        }
        let desired = desired_state.desired(task.target);
        let writes = desired.as_ref().is_some_and(|desired| desired.is_applied) && !head.policy.dry_run;
        let pause = Pause::holding(&holds, task.target).filter(|_| writes).cloned();
        let orders = Pause::orders_for(&holds, task.target);
        Ok(Some((Attempt { task, lease, head, desired_state, desired, writes, pause, orders, is_first_at_head }, last)))
    }

    /// Returns how long the task has to wait, if it is not to run now.
    async fn delay(
        &self,
        attempt: &Attempt<'_>,
        last: &TargetState,
        brake: &PushBrake<'_>,
    ) -> Result<Option<Duration>> {
        if let Some(wait) = last.repairs.as_ref().and_then(|repairs| repair_loop::backoff(repairs, Timestamp::now())) {
            return Ok(Some(wait));
        }
        if let Some(wait) = self.wait_for_others(attempt, last).await? {
            return Ok(Some(wait));
        }
        let has_counted = attempt.task.is_repeated && !attempt.is_first_at_head && last.is_counting();
        if has_counted && brake.is_still_counting().await? {
            return Ok(Some(NOT_NOW));
        }
        Ok(None)
    }
}
