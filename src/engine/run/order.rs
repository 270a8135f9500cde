//! Targets that go by another target: one that waits for what it builds on, and one whose report follows from its writer's.

use std::time::Duration;

use anyhow::Result;

use super::{Attempt, TargetRunner};
use crate::{
    bus::{Job, Lane, TargetState, Trigger, since},
    model::{Report, Target},
};

/// A task that has waited this long for another target is run all the same.
const PATIENCE: Duration = Duration::from_secs(30);

impl TargetRunner {
    /// Returns how long the task is to wait, if a run now would only be repeated once another target has run.
    pub(super) async fn wait_for_others(&self, attempt: &Attempt<'_>, last: &TargetState) -> Result<Option<Duration>> {
        let waited = since(attempt.task.published);
        if waited >= PATIENCE || !attempt.is_first_at_head {
            return Ok(None);
        }
        let has_to_wait = self.lacks_prerequisite(attempt, last).await? || self.is_ahead_of_writer(attempt).await?;
        // The delay grows with the wait, so that thousands of waiting tasks do not crowd out those that they wait for.
        Ok(has_to_wait.then(|| (waited / 2).clamp(Duration::from_millis(20), Duration::from_secs(3))))
    }

    /// Tells whether neither this target nor one that it builds on, such as its namespace, has ever reported.
    async fn lacks_prerequisite(&self, attempt: &Attempt<'_>, last: &TargetState) -> Result<bool> {
        if last.report.is_some() {
            return Ok(false);
        }
        for other in attempt.desired_state.prerequisites(attempt.task.target) {
            if attempt.head.reconcilers.contains(&other.reconciler)
                && self.bus.target_state(other).await?.is_none_or(|state| state.report.is_none())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn is_ahead_of_writer(&self, attempt: &Attempt<'_>) -> Result<bool> {
        let Some(writer) = followed_writer(attempt) else { return Ok(false) };
        Ok(self.current_report_of(writer, attempt).await?.is_none())
    }

    /// Returns the last report of `writer`, unless a push has affected it since.
    async fn current_report_of(&self, writer: Target, attempt: &Attempt<'_>) -> Result<Option<Report>> {
        let Attempt { task, head, .. } = attempt;
        // The queue is read first, since a run stores its report before its task is removed.
        let job = |lane| Job::Reconcile { lane, trigger: Trigger::Push, target: writer.clone() };
        let may_have_task = !head.dispatched
            || self.bus.is_queued(&job(Lane::Changes)).await?
            || task.trigger == Trigger::Push && self.bus.is_queued(&job(task.lane)).await?;
        let Some(state) = self.bus.target_state(&writer).await? else { return Ok(None) };
        let is_behind = state.generation.as_ref() != Some(&head.generation);
        Ok(if is_behind && may_have_task { None } else { state.report })
    }

    /// Returns the target's report, if that follows from the last report of its writer.
    pub(super) async fn derived_report(&self, attempt: &Attempt<'_>) -> Result<Option<Report>> {
        let Attempt { task, head, .. } = attempt;
        let Some(writer) = followed_writer(attempt) else { return Ok(None) };
        let written = self.current_report_of(writer, attempt).await?;
        let derived = written.and_then(|report| self.cache.registry.derive(task.target, &report));
        Ok(derived.map(|report| Report { commit: Some(head.commit.clone()), ..report }))
    }

    /// Returns the targets whose reports follow from this one's, and would now be different.
    pub(super) fn stale_followers(&self, attempt: &Attempt<'_>, last: &TargetState, report: &Report) -> Vec<Target> {
        let registry = &self.cache.registry;
        let mut followers = registry.derived_from(&report.target);
        followers.retain(|follower| {
            let before = last.report.as_ref().and_then(|last| registry.derive(follower, last));
            // A run that has failed may have stored its report, and woken nobody.
            let is_stale =
                attempt.is_first_at_head || attempt.lease.failures() > 0 || before != registry.derive(follower, report);
            is_stale && attempt.writes && attempt.head.reconcilers.contains(&follower.reconciler)
        });
        followers
    }
}

/// Returns the target whose reports this one's follow from. An operator's command always gets a run of its own.
fn followed_writer(Attempt { task, head, desired_state, .. }: &Attempt<'_>) -> Option<Target> {
    if task.trigger == Trigger::Command || head.policy.dry_run || !desired_state.is_derived(task.target) {
        return None;
    }
    let writer = desired_state.writer_of(task.target).filter(|writer| head.reconcilers.contains(*writer))?;
    Some(Target::new(writer, &task.target.name))
}
