//! Runs one target at the newest commit, unless something says that it has to wait.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Engine, Next,
    brake::Ledgered,
    fight,
    pause::{self, Unpaused},
    record::last_run,
};
use crate::{
    bus::{Head, Job, Lane, Lease, Pause, Standing, Trigger, since},
    model::{Code, Report, Status, Target},
    reconcile::{Estate, Event, Mode, Run},
    retry::jittered,
};

const NOT_NOW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub target: &'a Target,
    pub lane: Lane,
    pub trigger: Trigger,
    /// It was put off before, and nothing has woken the target since.
    pub is_repeated: bool,
}

impl Engine {
    pub(super) async fn run_target(&self, task: Task<'_>, lease: &Lease) -> Result<Next> {
        if !self.await_confirmation().await? {
            return Ok(Next::NotNow(NOT_NOW));
        }
        // Read under the lease, so that no run can follow a newer one with an older commit.
        let (head, mut last, pause) = tokio::try_join!(
            self.bus.head(),
            self.standing_as_heard(task.target, lease),
            self.bus.pause_of(task.target)
        )?;
        let head = head.value.context("there is no head to reconcile to yet")?;
        if head.policy != self.settings.policy {
            // During a rollout from one policy to another, the task is for the other kind of worker.
            // A steady delay would keep in step with the pulls, and bring it back to this worker every time.
            return Ok(Next::NotNow(NOT_NOW.mul_f64(0.1 + fastrand::f64())));
        }
        let estate = self.estates.at(&head.commit).await?;
        let is_first_at_head = last.generation.as_ref() != Some(&head.generation);
        let wakes_summary = task.lane == Lane::Changes && is_first_at_head || last.is_counting();
        if is_first_at_head {
            (last.was_applied, last.repairs) = (false, None);
        } else {
            last.was_applied = last.outcome() == Some(Status::Applied);
        }

        let next = match estate.desired(task.target) {
            None => self.record_absent(task, &head, &estate, last).await.map(|()| Next::Done)?,
            Some(desired) => {
                last.file = estate.file_of(task.target).filter(|file| **file != task.target.name).cloned();
                let brake = Ledgered::new(self, task.target, &head, &last);
                if let Some(wait) = last.repairs.as_ref().and_then(|repairs| fight::truce(repairs, Timestamp::now())) {
                    return Ok(Next::NotNow(wait));
                } else if task.is_repeated
                    && !is_first_at_head
                    && last.is_counting()
                    && brake.is_still_counting().await?
                {
                    return Ok(Next::NotNow(NOT_NOW));
                }
                let _admission = match desired.cluster() {
                    Some(cluster) => match self.bulkheads.enter(task.lane, cluster).await {
                        None => return Ok(Next::NotNow(jittered(NOT_NOW))),
                        admission => admission,
                    },
                    None => None,
                };
                let writes = desired.is_applied && !head.policy.dry_run;
                let pause = pause.as_ref().filter(|_| writes);
                let fence = Unpaused { bus: &self.bus, target: task.target, lease };
                let mode = if writes && pause.is_none() { Mode::Apply(Some(&fence)) } else { Mode::Plan };
                let run = Run {
                    estate: &estate,
                    commit: Some(&head.commit),
                    mode,
                    brake: Some(&brake),
                    timeout: self.settings.config.worker.run_timeout.0,
                };
                let started = Instant::now();
                let report = pause::explained(run.report(task.target).await, pause);
                self.metrics.ran(&report, started.elapsed());
                if let Some(announced) = head
                    .announced
                    .filter(|_| is_first_at_head && task.lane == Lane::Changes && task.trigger == Trigger::Push)
                {
                    self.metrics.answered_push(since(announced));
                }
                self.wake_readers(&report, &estate, &head).await?;
                let last = brake.settle(&report, last);
                self.conclude(report, task, pause, &head, last, lease).await?
            }
        };
        if wakes_summary {
            self.bus.wake(&Job::Summary { commit: head.commit }).await?;
        }
        Ok(next)
    }

    async fn wake_readers(&self, report: &Report, estate: &Estate, head: &Head) -> Result<()> {
        let done = report.actions.iter().filter(|action| action.done);
        let readers = done.flat_map(|action| estate.woken_by(Event::Done(action), &head.reconcilers)).collect();
        self.bus.wake_all(Lane::Changes, Trigger::Input, readers).await
    }

    async fn conclude(
        &self,
        mut report: Report,
        task: Task<'_>,
        pause: Option<&Pause>,
        head: &Head,
        last: Standing,
        lease: &Lease,
    ) -> Result<Next> {
        let repairs = fight::count(last.repairs.clone(), &report, Timestamp::now());
        let warning = repairs.as_ref().and_then(fight::warning);
        let expiry = pause.and_then(|pause| pause.until).filter(|_| report.has(Code::PAUSED));
        let next = match (self.next_after(&report, lease), expiry) {
            (Next::Done, Some(until)) => {
                Next::Again(Timestamp::now().duration_until(until).try_into().unwrap_or(NOT_NOW))
            }
            // It was paused during the run. The next one knows until when.
            (Next::Done, None) if pause.is_none() && report.has(Code::PAUSED) => Next::Again(NOT_NOW),
            // To take the warning back once the fight is over.
            (Next::Done, None) if warning.is_some() => Next::Again(fight::WINDOW),
            (next, _) => next,
        };
        report.findings.extend(warning);
        let generation = Some(head.generation.clone());
        let counted = if report.status == Status::Failed { last.counted.clone() } else { generation.clone() };
        self.record(
            report,
            Standing { generation, counted, repairs, run: last_run(task.trigger, &next, lease), ..last },
        )
        .await?;
        Ok(next)
    }
}
