//! Which commit of the data a run answers.

use anyhow::Result;

use super::{Attempt, TargetRunner};
use crate::{
    bus::{Generation, Lane, LastRun, TargetState, Trigger},
    model::{Commit, CommitInfo, Report},
};

impl TargetRunner {
    /// Returns the commit that has changed the target since its last run. A routine run looks it up only if it has
    /// news.
    pub(super) async fn pushed(
        &self,
        report: &Report,
        attempt: &Attempt<'_>,
        last: &TargetState,
    ) -> Result<Option<CommitInfo>> {
        let Attempt { task, head, .. } = attempt;
        let repeats_last = |last: &Report| last.status == report.status && last.findings == report.findings;
        let is_news = !last.report.as_ref().is_some_and(repeats_last) || !report.actions.is_empty();
        let is_pushed = task.trigger == Trigger::Push && task.lane == Lane::Changes;
        if !is_news && !is_pushed {
            return Ok(None);
        }
        let is_next_head = last.generation.as_ref().is_some_and(|seen| seen.next() == head.generation);
        let push = if is_pushed && is_next_head {
            Some(head.commit.clone())
        } else {
            let first = Generation { number: 1, ..head.generation.clone() };
            let seen = last.generation.as_ref().unwrap_or(&first);
            self.pushes.last_affecting(&self.bus, task.target, seen, &head.generation).await?
        };
        let Some(push) = push else { return Ok(None) };
        let commit = if is_news { self.commit_within(&push, attempt).await? } else { None };
        Ok(Some(self.cache.mirror.history().authored(&commit.unwrap_or(push))))
    }

    /// A push that breaks a file takes its targets out of sight, and is to blame for that.
    pub(super) async fn run_of_absent(&self, attempt: &Attempt<'_>, last: &TargetState) -> Result<LastRun> {
        let Attempt { task, head, is_first_at_head, .. } = attempt;
        let mut run = LastRun { trigger: task.trigger, ..LastRun::default() };
        if *is_first_at_head && task.trigger == Trigger::Push && task.lane == Lane::Changes {
            let commit = self.commit_within(&head.commit, attempt).await?;
            run.pushed = Some(self.cache.mirror.history().authored(commit.as_ref().unwrap_or(&head.commit)));
            run.earlier_head = last.generation.as_ref().map_or(0, |seen| seen.number);
        }
        Ok(run)
    }

    /// Returns the last commit that has changed the target, among the few that one push has brought.
    async fn commit_within(&self, push: &Commit, attempt: &Attempt<'_>) -> Result<Option<Commit>> {
        const MAX_COMMITS: usize = 6;
        let Attempt { task, desired_state, .. } = attempt;
        let base = self.cache.head_before(push);
        let steps = base.and_then(|base| self.cache.mirror.history().steps_since(push, &base, MAX_COMMITS));
        let steps = steps.unwrap_or_default();
        for (commit, parent) in steps.iter().zip(steps.iter().skip(1)) {
            let Some(before) = self.cache.earlier(parent).await? else { return Ok(None) };
            if before.digest(task.target) != desired_state.digest(task.target) {
                return Ok(Some(commit.clone()));
            }
        }
        Ok(steps.last().cloned())
    }
}
