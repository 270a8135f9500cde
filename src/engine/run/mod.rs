//! Runs one target at the newest commit: admit, run, record.

mod brake;
mod fetches;
mod horizon;
mod leftovers;
mod origin;
mod outages;
mod pause;
mod pushes;
mod repair_loop;
mod shared_read;
mod staged;
mod survey;
mod unchanged;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use brake::PushBrake;
use horizon::Sequences;
use jiff::Timestamp;
pub use pause::Unpaused;
use tokio::time::{Instant, timeout};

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
    framework::{Brake, Deletions, DesiredState, Event, Mode, Occasion, PodReplacement, Run},
    model::{Activity, Code, Deed, Ending, Order, Report, Status, Target},
    reads,
    telemetry::Metrics,
    waves::Staging,
};

const NOT_NOW: Duration = Duration::from_secs(1);
/// For finding out that a run is needless. After that, the run is made.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub target: &'a Target,
    pub lane: Lane,
    pub trigger: Trigger,
    /// It was put off before, and nothing has woken the target since.
    pub is_repeated: bool,
    /// Its place in the task stream.
    pub sequence: u64,
}

pub struct TargetRunner {
    kube: Arc<crate::clients::kube::Kube>,
    bus: Bus,
    settings: Arc<Settings>,
    cache: Arc<DesiredStateCache>,
    recorder: Recorder,
    confirmation: Arc<Confirmation>,
    metrics: Arc<Metrics>,
    verifier: unchanged::Verifier,
    horizons: horizon::Horizons,
    head_and_holds: shared_read::SharedRead<(Option<Head>, Vec<Pause>)>,
    outages: outages::Outages,
    pushes: pushes::LargePushes,
}

/// One attempt at a task, with what was read for it under its lease.
struct Attempt<'a> {
    task: Task<'a>,
    lease: &'a Lease,
    head: Head,
    desired_state: DesiredState,
    /// Whether the target is applied, pauses aside.
    writes: bool,
    pause: Option<Pause>,
    orders: Vec<Order>,
    is_first_at_head: bool,
}

struct Reconciled {
    report: Report,
    inputs: Option<Inputs>,
    staging: Option<Box<Staging>>,
    /// The app whose waves have to hear of the run.
    waves: Option<String>,
}

impl Attempt<'_> {
    fn is_held(&self) -> bool {
        self.pause.is_some() || !self.orders.is_empty()
    }

    /// Whether somebody may have mended the target since its last run.
    fn brings_news(&self) -> bool {
        let Task { trigger, lane, .. } = self.task;
        let is_deliberate = matches!(trigger, Trigger::Push | Trigger::ServicePush | Trigger::Vault | Trigger::Command);
        self.lease.has_new_task() && (is_deliberate || self.is_first_at_head && lane == Lane::Changes)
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
            horizons: Default::default(),
            head_and_holds: shared_read::SharedRead::new(),
            outages: Default::default(),
            pushes: Default::default(),
        }
    }

    /// Never ends.
    pub async fn keep_tidy(&self) {
        self.verifier.survey.keep_forgetting().await;
    }

    pub async fn run(&self, task: Task<'_>, lease: &Lease) -> Result<Next> {
        if !self.confirmation.wait().await? {
            return Ok(Next::NotNow(NOT_NOW));
        }
        let Some((attempt, mut last)) = self.begin(task, lease).await? else { return Ok(Next::for_another_worker()) };
        let Attempt { head, desired_state, .. } = &attempt;
        let wakes_summary = task.lane == Lane::Changes && attempt.is_first_at_head || last.is_counting();

        let next = if desired_state.desired(task.target).is_none() {
            let left =
                leftovers::remaining(&self.bus, &self.kube, &self.cache, desired_state, task.target, &last).await?;
            let run = Box::pin(self.run_of_absent(&attempt, &last)).await?;
            Box::pin(self.recorder.record_absent(task.target, run, head, desired_state, last, left)).await?;
            Next::Done
        } else if lease.is_deadly() && !attempt.brings_news() {
            Box::pin(self.give_up(&attempt, last)).await?
        } else {
            last.file = desired_state.file_of(task.target).filter(|file| **file != task.target.name).cloned();
            let brake =
                PushBrake::new(&self.bus, &self.cache, &self.pushes, &self.settings.config, task.target, head, &last);
            if let Some(wait) = self.delay(&attempt, &last, &brake).await? {
                return Ok(Next::NotNow(wait));
            }
            let (report, inputs, waves) = match self.confirm(&attempt, &last, &brake).await {
                Some(report) => {
                    if let Some(kept) = last.staging.as_mut().and_then(|staging| staging.kept.as_mut()) {
                        (kept.basis.head, kept.commit) = (head.generation.number, head.commit.clone());
                    }
                    (report, last.inputs.take(), None)
                }
                None => {
                    let (fetched, reuse) = self.reusable(&attempt, &last).await?;
                    let Reconciled { report, inputs, staging, waves } =
                        self.reconcile(&attempt, &last, &brake, reuse).await?;
                    (last.fetched, last.staging) = (fetched.filter(|_| !attempt.is_held()), staging);
                    (report, inputs, waves)
                }
            };
            self.wake_readers(&report, &attempt).await?;
            self.end_finished_orders(&report, &attempt).await?;
            let last = TargetState { inputs, ..brake.settle(&report, last) };
            let next = Box::pin(self.record(report, &attempt, last)).await?;
            if let Some(app) = waves {
                self.bus.wake_waves(&app).await?;
            }
            next
        };
        if wakes_summary {
            self.bus.wake(&Job::Summary { commit: attempt.head.commit }).await?;
        }
        Ok(next)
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
        let writes =
            desired_state.desired(task.target).is_some_and(|desired| desired.is_applied) && !head.policy.dry_run;
        let pause = Pause::holding(&holds, task.target).filter(|_| writes).cloned();
        let orders = Pause::orders_for(&holds, task.target);
        Ok(Some((Attempt { task, lease, head, desired_state, writes, pause, orders, is_first_at_head }, last)))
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
        let has_counted = attempt.task.is_repeated && !attempt.is_first_at_head && last.is_counting();
        Ok((has_counted && brake.is_still_counting().await?).then_some(NOT_NOW))
    }

    /// The last report as of this head, if the task comes with no news and finds none.
    async fn confirm(&self, attempt: &Attempt<'_>, last: &TargetState, brake: &PushBrake<'_>) -> Option<Report> {
        let Attempt { task, head, desired_state, .. } = attempt;
        let is_routine = task.lane == Lane::Resync && task.trigger != Trigger::Command;
        let desired = desired_state.desired(task.target).filter(|_| is_routine && !attempt.is_held())?;
        last.inputs.as_ref()?;
        let stored = Sequences { task: task.sequence, ..Sequences::default() };
        let since = self.horizons.after(&self.bus, &head.generation.epoch, stored).await.ok()?;
        let report = timeout(PATIENCE, self.verifier.lasting(since, desired, last)).await.ok()??;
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
    ) -> Result<(Option<Fetched>, Occasion<'a>)> {
        let Attempt { task, lease, head, desired_state, .. } = attempt;
        let purpose = match desired_state.desired(task.target) {
            Some(desired) => fetches::purpose(&self.bus, desired, &self.settings.policy).await?,
            None => None,
        };
        // A recheck looks for what is newer than its task, and a run that died may have written more than it has stored.
        let reuse = match purpose.filter(|_| last.run.next.is_none() && lease.failures() == 0) {
            Some(now) => fetches::reuse(&self.bus, &self.horizons, &head.generation.epoch, *task, now, last).await,
            None => Occasion::default(),
        };
        Ok((purpose, reuse))
    }

    async fn reconcile(
        &self,
        attempt: &Attempt<'_>,
        last: &TargetState,
        brake: &PushBrake<'_>,
        reuse: Occasion<'_>,
    ) -> Result<Reconciled> {
        let Attempt { task, lease, head, desired_state, pause, orders, .. } = attempt;
        let fence = Unpaused { bus: &self.bus, target: task.target, lease, orders };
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
            occasion: Occasion { orders, history: Some((&history, &head.commit)), ..reuse },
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
        let known = desired_state.desired(task.target).zip(reads).filter(|_| !attempt.is_held());
        let inputs = known.and_then(|(desired, reads)| self.verifier.inputs(&report, desired, reads));
        Ok(Reconciled { report, inputs, staging, waves })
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
        let readers = done.flat_map(|action| desired_state.woken_by(Event::Done(action), &head.reconcilers)).collect();
        self.bus.wake_all(Lane::Changes, Trigger::Input, readers).await
    }

    async fn end_finished_orders(&self, report: &Report, Attempt { task, head, .. }: &Attempt<'_>) -> Result<()> {
        for finished in &report.finished_orders {
            let (deed, by) = match finished.ending {
                Ending::ByPush => (Deed::Release, self.cache.mirror.history().authored(&head.commit).author),
                Ending::Done => (Deed::Release, "trueup".into()),
                Ending::Refused => (Deed::Refusal, "trueup".into()),
            };
            let ended = self.bus.end_pauses(|hold| hold.is_order(finished.id, task.target)).await?;
            for activity in ended.iter().filter_map(|hold| hold.ending(deed, &by, &finished.reason)) {
                let activity = Activity { owner: report.owner.clone(), cluster: report.cluster.clone(), ..activity };
                self.bus.record_activity(&activity).await?;
            }
        }
        Ok(())
    }

    async fn record(&self, mut report: Report, attempt: &Attempt<'_>, last: TargetState) -> Result<Next> {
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
        let is_routine =
            matches!(task.trigger, Trigger::Resync | Trigger::Probe) || task.is_repeated && !attempt.is_first_at_head;
        let run = LastRun {
            is_routine,
            pushed: self.pushed(&report, attempt, &last).await?,
            earlier_head: last.generation.as_ref().map_or(0, |seen| seen.number),
            ..last_run(task.trigger, &next, lease)
        };
        self.recorder.record(report, TargetState { generation, counted, repairs, run, ..last }).await?;
        Ok(next)
    }
}
