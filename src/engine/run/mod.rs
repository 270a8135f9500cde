//! Runs one target at the newest commit: admit, run, record.

mod attempt;
mod brake;
mod fetches;
mod leftovers;
mod live_versions;
mod order;
mod origin;
mod outages;
mod pause;
mod pushes;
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
use tokio::time::{Instant, timeout};
use watermark::Sequences;

use super::{
    cache::DesiredStateCache,
    confirmation::Confirmation,
    next::Next,
    record::{Recorder, last_run},
    settings::Settings,
};
use crate::{
    bus::{Bus, Fetched, Head, Inputs, Job, Lane, LastRun, Lease, Pause, Selection, TargetState, Trigger, since},
    clients::Clients,
    framework::{Brake, Deletions, Mode, PodReplacement, Run, RunOptions, Topic},
    model::{Activity, ActivityKind, Code, Ending, Report, Status},
    reads,
    telemetry::Metrics,
};

const NOT_NOW: Duration = Duration::from_secs(1);
/// For finding out that a run is needless. After that, the run is made.
const PATIENCE: Duration = Duration::from_secs(30);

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

/// A report, with what is stored beside it.
struct Reconciled {
    report: Report,
    /// The report that follows at once, if the run's writes have left the target in sync.
    settled: Option<Report>,
    /// What the last of the two reports rests on.
    inputs: Option<Inputs>,
    /// The app whose waves have to hear of the run.
    waves: Option<String>,
    /// See [`LastRun::covers_tasks_before`].
    covers_tasks_before: u64,
}

impl Reconciled {
    fn without_run(report: Report, inputs: Option<Inputs>) -> Self {
        Self { report, settled: None, inputs, waves: None, covers_tasks_before: 0 }
    }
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

    /// Never ends.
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
        let mut stale_followers = Vec::new();
        let mut is_routine = attempt.repeats_last_run();
        let reconciled = if let Some(report) = self.derived_report(attempt).await? {
            is_routine |= !attempt.is_first_at_head;
            self.metrics.left_out(task.target);
            Reconciled::without_run(report, None)
        } else if let Some(report) = self.confirm(attempt, &last, &brake).await {
            if let Some(kept) = last.staging.as_mut().and_then(|staging| staging.kept.as_mut()) {
                kept.basis.head = head.generation.number;
                kept.commit = head.commit.clone();
            }
            Reconciled::without_run(report, last.inputs.take())
        } else {
            let reconciled = self.reconcile(attempt, &mut last, &brake).await?;
            stale_followers = self.stale_followers(attempt, &last, &reconciled.report);
            reconciled
        };
        let Reconciled { report, settled, mut inputs, waves, covers_tasks_before } = reconciled;
        self.wake_readers(&report, attempt).await?;
        self.end_finished_orders(&report, attempt).await?;

        let run = LastRun { is_routine, covers_tasks_before, ..LastRun::default() };
        let last = TargetState { inputs: inputs.take_if(|_| settled.is_none()), ..brake.settle(&report, last) };
        let next = Box::pin(self.record(report, attempt, last, run.clone())).await?;
        if let Some(settled) = settled {
            Box::pin(self.record_settled(settled, inputs, attempt, run)).await?;
        }
        self.bus.wake_all(task.lane, Trigger::Input, stale_followers).await?;
        if let Some(app) = waves {
            self.bus.wake_waves(&app).await?;
        }
        Ok(next)
    }

    /// Records what a second run would have found, had the watch event of the writes started one.
    async fn record_settled(
        &self,
        report: Report,
        inputs: Option<Inputs>,
        first: &Attempt<'_>,
        run: LastRun,
    ) -> Result<()> {
        let task = Task { trigger: Trigger::Watch, ..first.task };
        let second = Attempt { task, is_first_at_head: false, ..first.clone() };
        let last = TargetState { inputs, was_applied: true, ..self.bus.target_state_to_replace(task.target).await? };
        self.record(report, &second, last, run).await.map(drop)
    }

    /// Reads under the lease, so that no run can follow a newer one with an older commit. `None` if the head belongs
    /// to workers with another policy, or if this one is stuck in fetching it.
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
            (last.was_applied, last.repairs) = (false, None);
        } else {
            last.was_applied = last.outcome() == Some(Status::Applied);
        }
        let desired = desired_state.desired(task.target);
        let writes = desired.as_ref().is_some_and(|desired| desired.is_applied) && !head.policy.dry_run;
        let pause = Pause::holding(&holds, task.target).filter(|_| writes).cloned();
        let orders = Pause::orders_for(&holds, task.target);
        Ok(Some((Attempt { task, lease, head, desired_state, desired, writes, pause, orders, is_first_at_head }, last)))
    }

    async fn give_up(&self, attempt: &Attempt<'_>, last: TargetState) -> Result<Next> {
        let Attempt { task, lease, head, desired_state, writes, .. } = attempt;
        let finding = Code::WORKER_DIED
            .finding(
                "the last runs of this target have all ended with the death of their worker, so it is not run again",
            )
            .help(format!("push a fix, or run: trueup retry{}", Selection::exactly(task.target)));
        let report = Report {
            owner: desired_state.owner(task.target),
            cluster: self.cache.registry.cluster_of(task.target).map(String::from),
            ..Report::new(task.target.clone(), Some(head.commit.clone()), !writes, Vec::new(), vec![finding])
        };
        let run = LastRun { is_routine: true, ..last_run(task.trigger, &Next::GivenUp, lease) };
        let generation = Some(head.generation.clone());
        let state = TargetState { counted: generation.clone(), generation, run, inputs: None, ..last };
        self.recorder.record(report, state).await.map(|()| Next::GivenUp)
    }

    /// How long the task has to wait, if it is not to run now.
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
        Ok((has_counted && brake.is_still_counting().await?).then_some(NOT_NOW))
    }

    /// The last report as of this head, if the task comes with no news and finds none.
    async fn confirm(&self, attempt: &Attempt<'_>, last: &TargetState, brake: &PushBrake<'_>) -> Option<Report> {
        let Attempt { task, head, desired_state, .. } = attempt;
        if !attempt.is_routine_check() || attempt.is_held() || last.inputs.is_none() {
            return None;
        }
        let desired = attempt.desired.as_ref()?;
        let stored = Sequences { task: task.sequence, ..Sequences::default() };
        let since = self.watermarks.after(&self.bus, &head.generation.epoch, stored).await.ok()?;
        let report = timeout(PATIENCE, self.verifier.report_if_unchanged(since, desired, last)).await.ok()??;
        // As after a run, the brake learns that this head deletes nothing here.
        brake.count(Deletions::default()).await.ok()?;
        self.metrics.left_out(task.target);
        Some(Report {
            commit: Some(head.commit.clone()),
            owner: desired_state.owner(task.target),
            written_by: desired_state.writer_of(task.target).map(String::from),
            ..report.clone()
        })
    }

    async fn reusable<'a>(
        &self,
        attempt: &Attempt<'_>,
        last: &'a TargetState,
    ) -> Result<(Option<Fetched>, RunOptions<'a>)> {
        let Attempt { task, lease, head, desired, .. } = attempt;
        let purpose = match desired {
            Some(desired) => fetches::purpose(&self.bus, desired, &self.settings.policy).await?,
            None => None,
        };
        // A recheck looks for what is newer than its task, and a run that died may have written more than it has stored.
        let reuse = match purpose.filter(|_| last.run.next.is_none() && lease.failures() == 0) {
            Some(now) => fetches::reuse(&self.bus, &self.watermarks, &head.generation.epoch, *task, now, last).await,
            None => RunOptions::default(),
        };
        Ok((purpose, reuse))
    }

    /// Returns the place in the task stream before which the coming run makes a look at the target needless.
    async fn covered_tasks(&self, task: Task<'_>, last: &TargetState, reuse: &RunOptions<'_>) -> Result<u64> {
        let may_skip_a_fetch = reuse.last_facts.is_some() || task.trigger == Trigger::ServicePush;
        if may_skip_a_fetch {
            return Ok(0);
        }
        // While a first run waits for its namespace, the creation of that brings a second task.
        if last.report.is_none() && self.cache.registry.cluster_of(task.target).is_some() {
            return Ok(self.bus.last_task_sequence().await? + 1);
        }
        Ok(task.sequence)
    }

    /// Runs the target, and notes in `last` what its next run has to know of this one.
    async fn reconcile(
        &self,
        attempt: &Attempt<'_>,
        last: &mut TargetState,
        brake: &PushBrake<'_>,
    ) -> Result<Reconciled> {
        let (fetched, reuse) = self.reusable(attempt, last).await?;
        let covers_tasks_before = self.covered_tasks(attempt.task, last, &reuse).await?;
        let Attempt { task, lease, head, desired_state, pause, orders, .. } = attempt;
        let fence = PauseFence { bus: &self.bus, target: task.target, lease, orders };
        let history = self.cache.mirror.history();
        let run = Run {
            desired_state,
            commit: Some(&head.commit),
            mode: match pause {
                _ if !attempt.writes => Mode::Plan,
                Some(_) => Mode::Paused,
                None => Mode::Apply(&fence),
            },
            brake: Some(brake),
            options: RunOptions {
                orders,
                history: Some((&history, &head.commit)),
                is_first_run: last.report.is_none(),
                is_followed_up: true,
                ..reuse
            },
            timeout: self.settings.config.worker.run_timeout.0,
        };
        let started = Instant::now();
        let passes = async {
            let Some(stage) = self.stage(attempt, last) else {
                return anyhow::Ok((run.report(task.target).await, None, None));
            };
            let staged::Outcome { report, staging, wakes } = Box::pin(stage.run(run)).await?;
            Ok((report, Some(staging.into()), wakes))
        };
        let (outcome, reads) = reads::noting(passes).await;
        let (report, staging, waves) = outcome?;
        let mut report = pause::explained(report, pause.as_ref());
        report.shadowed = !attempt.writes && self.cache.registry.writes(&task.target.reconciler);
        self.metrics.ran(&report, started.elapsed());
        let answers_push = attempt.is_first_at_head && task.lane == Lane::Changes && task.trigger == Trigger::Push;
        if let Some(announced) = head.announced.filter(|_| answers_push) {
            self.metrics.answered_push(since(announced));
        }
        last.fetched = if attempt.is_held() { None } else { fetched };
        last.staging = staging;

        let (Some(desired), Some(mut reads), false) = (&attempt.desired, reads, attempt.is_held()) else {
            return Ok(Reconciled { report, settled: None, inputs: None, waves, covers_tasks_before });
        };
        let settled = if waves.is_none() && last.repairs.is_none() { in_sync_after(&report) } else { None };
        if settled.is_none() {
            reads.objects.clear();
        }
        let inputs = self.verifier.inputs(settled.as_ref().unwrap_or(&report), desired, reads);
        Ok(Reconciled { report, settled, inputs, waves, covers_tasks_before })
    }

    /// `None` for a target that replaces no pods, or belongs to no app.
    fn stage<'a>(&'a self, attempt: &'a Attempt<'_>, last: &'a TargetState) -> Option<staged::Stage<'a>> {
        let Attempt { task, lease, head, desired_state, .. } = attempt;
        if self.cache.registry.replaces_pods(&task.target.reconciler) == PodReplacement::Never {
            return None;
        }
        let has_same_epoch = last.generation.as_ref().is_some_and(|seen| seen.epoch == head.generation.epoch);
        Some(staged::Stage {
            bus: &self.bus,
            kube: &self.kube,
            cache: &self.cache,
            large_pushes: &self.pushes,
            settings: &self.settings.config.waves,
            target: task.target,
            owner: desired_state.owner(task.target)?,
            head,
            desired_state,
            began: Timestamp::now(),
            staging: last.staging.as_deref().filter(|_| has_same_epoch).cloned().unwrap_or_default(),
            last_report: last.report.as_ref(),
            follows_crash: lease.failures() > last.run.failures,
        })
    }

    async fn wake_readers(&self, report: &Report, Attempt { desired_state, head, .. }: &Attempt<'_>) -> Result<()> {
        let done = report.actions.iter().filter(|action| action.done);
        let readers = desired_state.woken_by(&Vec::from_iter(done.filter_map(Topic::of_action)), &head.reconcilers);
        self.bus.wake_all(Lane::Changes, Trigger::Input, readers).await
    }

    async fn end_finished_orders(&self, report: &Report, Attempt { task, head, .. }: &Attempt<'_>) -> Result<()> {
        for finished in &report.finished_orders {
            let (kind, by) = match finished.ending {
                Ending::ByPush => (ActivityKind::Release, self.cache.mirror.history().authored(&head.commit).author),
                Ending::Done => (ActivityKind::Release, "trueup".into()),
                Ending::Refused => (ActivityKind::Refusal, "trueup".into()),
            };
            let ended = self.bus.end_pauses(|hold| hold.is_order(finished.id, task.target)).await?;
            for activity in ended.iter().filter_map(|hold| hold.ending(kind, &by, &finished.reason)) {
                let activity = Activity { owner: report.owner.clone(), cluster: report.cluster.clone(), ..activity };
                self.bus.record_activity(&activity).await?;
            }
        }
        Ok(())
    }

    async fn record(&self, mut report: Report, attempt: &Attempt<'_>, last: TargetState, run: LastRun) -> Result<Next> {
        let Attempt { task, lease, head, pause, .. } = attempt;
        report.written_by.take_if(|writer| head.policy.dry_run || !head.reconcilers.contains(writer.as_str()));
        let repairs = repair_loop::count(last.repairs.clone(), &report, Timestamp::now());
        let warning = repairs.as_ref().and_then(repair_loop::warning);
        let expiry = pause.as_ref().and_then(|pause| pause.until).filter(|_| report.has(Code::PAUSED));
        let next = match (self.recorder.next_after(&report, lease), expiry) {
            (Next::Done, Some(until)) => {
                Next::Again(Timestamp::now().duration_until(until).try_into().unwrap_or(NOT_NOW))
            }
            // It was paused during the run. The next one knows until when.
            (Next::Done, None) if pause.is_none() && report.has(Code::PAUSED) => Next::Again(NOT_NOW),
            // To take the warning back once the repairs have stopped.
            (Next::Done, None) if warning.is_some() => Next::Again(repair_loop::WINDOW),
            (next, _) => next,
        };
        let next = match report.failed_service() {
            Some(service) if self.outages.park(&self.bus, service, task.lane, task.target).await? => {
                outages::next_when_parked(&last, self.settings.config.worker.failure_grace.0)
            }
            _ => next,
        };
        report.findings.extend(warning);
        let generation = Some(head.generation.clone());
        let counted = if report.status == Status::Failed { last.counted.clone() } else { generation.clone() };
        let run = LastRun {
            is_routine: run.is_routine,
            covers_tasks_before: run.covers_tasks_before,
            pushed: self.pushed(&report, attempt, &last).await?,
            earlier_head: last.generation.as_ref().map_or(0, |seen| seen.number),
            ..last_run(task.trigger, &next, lease)
        };
        self.recorder.record(report, TargetState { generation, counted, repairs, run, ..last }).await?;
        Ok(next)
    }
}

/// Returns the report of a target whose writes the server has stored as they were sent, if that is all there is to say.
fn in_sync_after(applied: &Report) -> Option<Report> {
    let is_all_said = applied.findings.is_empty() && applied.due.is_none() && !applied.replaces_pods;
    if applied.status != Status::Applied || !applied.is_settled || !is_all_said {
        return None;
    }
    Some(Report { status: Status::InSync, actions: Vec::new(), ..applied.clone() })
}
