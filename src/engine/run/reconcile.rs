//! The three ways to a target's report: a run, the last report confirmed, and a report derived from another target's.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::{
    TargetRunner,
    attempt::Attempt,
    brake::PushBrake,
    fetches,
    pause::{self, PauseFence},
    staged,
    watermark::Sequences,
};
use crate::{
    bus::{Fetched, Inputs, Lane, TargetState, Trigger, since},
    framework::{Brake, Deletions, Mode, PodReplacement, Run, RunOptions},
    model::{Report, Status, Target},
    reads::{self, Reads},
};

/// If it takes longer to find out that a run is needless, the run is made.
const PATIENCE: Duration = Duration::from_secs(30);

/// A report, with what is stored and who is woken beside it.
pub struct Reconciled {
    pub report: Report,
    /// This report follows at once, if the run's writes have left the target in sync.
    pub settled: Option<Report>,
    /// The last of the two reports rests on these.
    pub inputs: Option<Inputs>,
    /// The waves of this app have to hear of the run.
    pub app_to_wake: Option<String>,
    /// The reports of these targets follow from this one, and are out of date.
    pub stale_followers: Vec<Target>,
    /// The report is published only if it says something new.
    pub is_routine: bool,
    /// See [`crate::bus::LastRun::covers_tasks_before`].
    pub covers_tasks_before: u64,
}

impl Reconciled {
    fn new(report: Report, attempt: &Attempt<'_>) -> Self {
        Self {
            report,
            settled: None,
            inputs: None,
            app_to_wake: None,
            stale_followers: Vec::new(),
            is_routine: attempt.repeats_last_run(),
            covers_tasks_before: 0,
        }
    }
}

impl TargetRunner {
    /// Returns the target's report, if that follows from the last report of its writer.
    pub(super) async fn derive(&self, attempt: &Attempt<'_>) -> Result<Option<Reconciled>> {
        let Some(report) = self.derived_report(attempt).await? else { return Ok(None) };
        self.metrics.left_out(attempt.task.target);
        let mut derived = Reconciled::new(report, attempt);
        derived.is_routine |= !attempt.is_first_at_head;
        Ok(Some(derived))
    }

    /// Returns the last report as of this head, if the task comes with no news and finds none.
    pub(super) async fn confirm(
        &self,
        attempt: &Attempt<'_>,
        last: &mut TargetState,
        brake: &PushBrake<'_>,
    ) -> Option<Reconciled> {
        let Attempt { task, head, desired_state, .. } = attempt;
        if !attempt.is_routine_check() || attempt.is_held() || last.inputs.is_none() {
            return None;
        }
        let desired = attempt.desired.as_ref()?;
        let stored = Sequences { task: task.sequence, ..Sequences::default() };
        let since = self.watermarks.after(&self.bus, &head.generation.epoch, stored).await.ok()?;
        let unchanged = timeout(PATIENCE, self.verifier.report_if_unchanged(since, desired, last)).await.ok()??;
        let report = Report {
            commit: Some(head.commit.clone()),
            owner: desired_state.owner(task.target),
            written_by: desired_state.writer_of(task.target).map(String::from),
            ..unchanged.clone()
        };
        // As after a run, the brake learns that this head deletes nothing here.
        brake.count(Deletions::default()).await.ok()?;
        self.metrics.left_out(task.target);
        if let Some(kept) = last.staging.as_mut().and_then(|staging| staging.kept.as_mut()) {
            kept.basis.head = head.generation.number;
            kept.commit = head.commit.clone();
        }
        Some(Reconciled { inputs: last.inputs.take(), ..Reconciled::new(report, attempt) })
    }

    /// Runs the target, and notes in `last` what its next run has to know of this one.
    pub(super) async fn reconcile(
        &self,
        attempt: &Attempt<'_>,
        last: &mut TargetState,
        brake: &PushBrake<'_>,
    ) -> Result<Reconciled> {
        let (fetched, reuse) = self.reusable(attempt, last).await?;
        let covers_tasks_before = self.covered_tasks(attempt, last, &reuse).await?;
        let started = Instant::now();
        let (outcome, reads) = reads::noting(Box::pin(self.run_passes(attempt, last, brake, reuse))).await;
        let (report, staged) = outcome?;
        let mut report = pause::explained(report, attempt.pause.as_ref());
        report.shadowed = !attempt.writes && self.cache.registry.writes(&report.target.reconciler);
        self.measure(attempt, &report, started);

        let stale_followers = self.stale_followers(attempt, last, &report);
        let mut reconciled = Reconciled { stale_followers, covers_tasks_before, ..Reconciled::new(report, attempt) };
        last.fetched = if attempt.is_held() { None } else { fetched };
        last.staging = None;
        if let Some(staged) = staged {
            last.staging = Some(staged.state.into());
            reconciled.app_to_wake = staged.app_to_wake;
        }
        if let Some(reads) = reads
            && !attempt.is_held()
        {
            self.add_inputs(&mut reconciled, reads, attempt, last);
        }
        Ok(reconciled)
    }

    /// Runs the reconciler once, or as often as the target's waves need.
    async fn run_passes(
        &self,
        attempt: &Attempt<'_>,
        last: &TargetState,
        brake: &PushBrake<'_>,
        reuse: RunOptions<'_>,
    ) -> Result<(Report, Option<Staged>)> {
        let Attempt { task, lease, head, desired_state, orders, .. } = attempt;
        let fence = PauseFence { bus: &self.bus, target: task.target, lease, orders };
        let mode = if !attempt.writes {
            Mode::Plan
        } else if attempt.pause.is_some() {
            Mode::Paused
        } else {
            Mode::Apply(&fence)
        };
        let history = self.cache.mirror.history();
        let options = RunOptions {
            orders,
            history: Some((&history, &head.commit)),
            is_first_run: last.report.is_none(),
            is_followed_up: true,
            ..reuse
        };
        let timeout = self.settings.config.worker.run_timeout.0;
        let run = Run { desired_state, commit: Some(&head.commit), mode, brake: Some(brake), options, timeout };
        let Some(stage) = self.stage(attempt, last) else { return Ok((run.report(task.target).await, None)) };
        let staged::Outcome { report, staging, wakes } = Box::pin(stage.run(run)).await?;
        Ok((report, Some(Staged { state: staging, app_to_wake: wakes })))
    }

    fn measure(&self, attempt: &Attempt<'_>, report: &Report, started: Instant) {
        let Attempt { task, head, .. } = attempt;
        self.metrics.ran(report, started.elapsed());
        let answers_push = attempt.is_first_at_head && task.lane == Lane::Changes && task.trigger == Trigger::Push;
        if answers_push && let Some(announced) = head.announced {
            self.metrics.answered_push(since(announced));
        }
    }

    /// Adds what spares the target later runs: the report that its writes have led to, and what that rests on.
    fn add_inputs(&self, reconciled: &mut Reconciled, mut reads: Reads, attempt: &Attempt<'_>, last: &TargetState) {
        let Some(desired) = &attempt.desired else { return };
        if reconciled.app_to_wake.is_none() && last.repairs.is_none() {
            reconciled.settled = in_sync_after(&reconciled.report);
        }
        if reconciled.settled.is_none() {
            reads.objects.clear();
        }
        let last_word = reconciled.settled.as_ref().unwrap_or(&reconciled.report);
        reconciled.inputs = self.verifier.inputs(last_word, desired, reads);
    }

    /// Returns what the run looks up its services' branches for, and which earlier fetches it may go by.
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
        let must_fetch = last.run.next.is_some() || lease.failures() > 0;
        let reuse = match purpose {
            Some(now) if !must_fetch => {
                fetches::reuse(&self.bus, &self.watermarks, &head.generation.epoch, *task, now, last).await
            }
            _ => RunOptions::default(),
        };
        Ok((purpose, reuse))
    }

    /// Returns the place in the task stream before which the coming run makes a look at the target needless.
    async fn covered_tasks(&self, attempt: &Attempt<'_>, last: &TargetState, reuse: &RunOptions<'_>) -> Result<u64> {
        let task = attempt.task;
        let may_skip_a_fetch = reuse.last_facts.is_some() || task.trigger == Trigger::ServicePush;
        if may_skip_a_fetch || attempt.is_held() {
            return Ok(0);
        }
        // While a first run waits for its namespace, the creation of that brings a second task.
        if last.report.is_none() && self.cache.registry.cluster_of(task.target).is_some() {
            return Ok(self.bus.last_task_sequence().await? + 1);
        }
        Ok(task.sequence)
    }

    /// Returns `None` for a target that replaces no pods, or belongs to no app.
    fn stage<'a>(&'a self, attempt: &'a Attempt<'_>, last: &'a TargetState) -> Option<staged::Stage<'a>> {
        let Attempt { task, lease, head, desired_state, .. } = attempt;
        if self.cache.registry.replaces_pods(&task.target.reconciler) == PodReplacement::Never {
            return None;
        }
        let has_same_epoch = last.generation.as_ref().is_some_and(|seen| seen.epoch == head.generation.epoch);
        let stored = if has_same_epoch { last.staging.as_deref() } else { None };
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
            staging: stored.cloned().unwrap_or_default(),
            last_report: last.report.as_ref(),
            follows_crash: lease.failures() > last.run.failures,
        })
    }
}

/// What a run in waves leaves beside its report.
struct Staged {
    state: crate::waves::WaveState,
    app_to_wake: Option<String>,
}

/// Returns the report of a target whose writes the server has stored as they were sent, if that is all there is to say.
fn in_sync_after(applied: &Report) -> Option<Report> {
    let is_all_said = applied.findings.is_empty() && applied.due.is_none() && !applied.replaces_pods;
    if applied.status != Status::Applied || !applied.is_settled || !is_all_said {
        return None;
    }
    Some(Report { status: Status::InSync, actions: Vec::new(), ..applied.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Code, Verb};

    #[test]
    fn only_a_settled_write_with_nothing_more_to_say_is_in_sync_at_once() {
        let created = |done, findings| {
            let action = Action { done, ..Action::new(Verb::Create, "Secret", "api", Vec::new()) };
            Report { is_settled: true, ..Report::new(Target::new("r", "t"), None, false, vec![action], findings) }
        };
        let applied = created(true, Vec::new());
        for (case, report, expected) in [
            ("settled", applied.clone(), Some(Status::InSync)),
            ("not settled", Report { is_settled: false, ..applied.clone() }, None),
            ("replaces pods", Report { replaces_pods: true, ..applied.clone() }, None),
            ("due again", Report { due: Some(Timestamp::now()), ..applied }, None),
            ("not done", created(false, Vec::new()), None),
            ("with a warning", created(true, vec![Code::ADOPTED.finding("")]), None),
        ] {
            assert_eq!(in_sync_after(&report).map(|report| report.status), expected, "{case}");
        }
    }
}
