//! The end of a run: its report is stored, other targets are woken, and its task is told when to come again.

use anyhow::Result;
use jiff::Timestamp;

use super::{
    NOT_NOW, TargetRunner,
    attempt::{Attempt, Task},
    outages,
    reconcile::Reconciled,
    repair_loop,
};
use crate::{
    bus::{Inputs, Lane, LastRun, Selection, TargetState, Trigger},
    engine::{next::Next, record::last_run},
    framework::Topic,
    model::{Activity, ActivityKind, Code, Ending, Report, Status},
};

impl TargetRunner {
    pub(super) async fn conclude(
        &self,
        reconciled: Reconciled,
        attempt: &Attempt<'_>,
        last: TargetState,
    ) -> Result<Next> {
        let Reconciled { report, settled, inputs, app_to_wake, stale_followers, is_routine, covers_tasks_before } =
            reconciled;
        self.wake_readers(&report, attempt).await?;
        self.end_finished_orders(&report, attempt).await?;

        let run = LastRun { is_routine, covers_tasks_before, ..LastRun::default() };
        let next = match settled {
            None => Box::pin(self.record(report, attempt, TargetState { inputs, ..last }, run)).await?,
            Some(settled) => {
                let next =
                    Box::pin(self.record(report, attempt, TargetState { inputs: None, ..last }, run.clone())).await?;
                Box::pin(self.record_settled(settled, inputs, attempt, run)).await?;
                next
            }
        };
        self.bus.wake_all(attempt.task.lane, Trigger::Input, stale_followers).await?;
        if let Some(app) = app_to_wake {
            self.bus.wake_waves(&app).await?;
        }
        Ok(next)
    }

    pub(super) async fn give_up(&self, attempt: &Attempt<'_>, last: TargetState) -> Result<Next> {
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

    /// Of `run`, only what the recorder cannot work out is set.
    async fn record(&self, mut report: Report, attempt: &Attempt<'_>, last: TargetState, run: LastRun) -> Result<Next> {
        let Attempt { task, lease, head, .. } = attempt;
        report.written_by.take_if(|writer| head.policy.dry_run || !head.reconcilers.contains(writer.as_str()));
        let repairs = repair_loop::count(last.repairs.clone(), &report, Timestamp::now());
        let warning = repairs.as_ref().and_then(repair_loop::warning);
        let next = self.next(&report, warning.is_some(), attempt, &last).await?;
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

    async fn next(
        &self,
        report: &Report,
        warns_of_fight: bool,
        attempt: &Attempt<'_>,
        last: &TargetState,
    ) -> Result<Next> {
        let Attempt { task, lease, pause, .. } = attempt;
        if let Some(service) = report.failed_service()
            && self.outages.park(&self.bus, service, task.lane, task.target).await?
        {
            return Ok(outages::next_when_parked(last, self.settings.config.worker.failure_grace.0));
        }
        let next = self.recorder.next_after(report, lease);
        if !matches!(next, Next::Done) {
            return Ok(next);
        }
        if report.has(Code::PAUSED) {
            // A pause that began during the run is known only to the next one.
            let Some(pause) = pause else { return Ok(Next::Again(NOT_NOW)) };
            if let Some(until) = pause.until {
                return Ok(Next::Again(Timestamp::now().duration_until(until).try_into().unwrap_or(NOT_NOW)));
            }
        }
        // One more run takes the warning back once the repairs have stopped.
        Ok(if warns_of_fight { Next::Again(repair_loop::WINDOW) } else { Next::Done })
    }
}
