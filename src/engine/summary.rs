//! Publishes one summary for each push.
//!
//! Runs do not write to a push's ledger, which thousands of them would fight over. Each stores its own state, and
//! this job reads those in the ledger's order, as far as they have reported.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tracing::info;

use super::{Bus, DesiredStateCache, Settings, next::Next};
use crate::{
    bus::{Delivery, Head, Job, Lane, Ledger, TargetState, since},
    model::{Commit, Summary, Target},
};

/// Runs wake only the head's summary, so an earlier push has to look for itself.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a forge gets to serve a commit that it has announced.
const FORGE_LAG: Duration = Duration::from_secs(10);

pub struct Summariser {
    pub bus: Bus,
    pub settings: Arc<Settings>,
    pub cache: Arc<DesiredStateCache>,
}

impl Summariser {
    pub async fn run(&self, commit: &Commit, task: &Delivery) -> Result<Next> {
        // A ledger is stored before its head. Read in the other order, a head's ledger cannot be missed.
        let is_dispatching = self.bus.is_queued(&Job::Dispatch).await?;
        let stored_head = self.bus.head().await?;
        let Some(head) = stored_head.value else { return Ok(Next::Retry) };
        let stored = self.bus.ledger(commit).await?;

        let mut ledger = match stored.value {
            Some(ledger) => {
                if ledger.published || ledger.generation.epoch != head.generation.epoch {
                    return Ok(Next::Done);
                }
                if !head.generation.has_reached(&ledger.generation) {
                    return Ok(Next::Retry);
                }
                if self.was_never_head(commit, &ledger, &head).await? { superseded(commit, head) } else { ledger }
            }
            None => {
                if head.commit == *commit {
                    return Ok(Next::Done);
                }
                if is_dispatching && !self.has_seen_git_since(task.published(), stored_head.written).await? {
                    return Ok(Next::Retry);
                }
                if self.wait_for_dispatch(commit, &head, task, is_dispatching).await? {
                    return Ok(Next::Retry);
                }
                let is_off_branch = !self.cache.is_ancestor(commit, &head.commit).await;
                Ledger { is_off_branch, ..superseded(commit, head) }
            }
        };

        let tallied_before = ledger.summary.tallied();
        if self.tally(&mut ledger).await? {
            ledger.summary.branch = Some(self.settings.branch.name().into());
            self.bus.publish_summary(&ledger.generation, &ledger.summary).await?;
            info!(commit = commit.short(), counts = ?ledger.summary.counts, pending = ledger.summary.pending_count, "summary");
            ledger.published = true;
        }
        let has_news = ledger.published || ledger.summary.tallied() > tallied_before;
        if has_news {
            let is_stored = self.bus.swap_ledger(stored.revision, &ledger).await?;
            if is_stored && ledger.published {
                return Ok(Next::Done);
            }
        }
        Ok(Next::Again(POLL_INTERVAL))
    }

    /// Whether the commit's dispatch died before it stored the head, and the next one found a later commit.
    async fn was_never_head(&self, commit: &Commit, ledger: &Ledger, head: &Head) -> Result<bool> {
        if head.commit == *commit {
            return Ok(false);
        }
        Ok(self.bus.commit_of(&ledger.generation).await?.is_some_and(|was_head| was_head != *commit))
    }

    /// Returns whether a commit that has no ledger may still become the head. It wakes a dispatch if that takes one.
    async fn wait_for_dispatch(
        &self,
        commit: &Commit,
        head: &Head,
        task: &Delivery,
        is_dispatching: bool,
    ) -> Result<bool> {
        if self.cache.is_ancestor(commit, &head.commit).await {
            return Ok(false);
        }
        let age = since(task.published());
        if is_dispatching && age < self.settings.config.worker.summary_deadline.0 {
            return Ok(true);
        }
        if age > FORGE_LAG {
            return Ok(false);
        }
        self.bus.wake(&Job::Dispatch).await?;
        Ok(true)
    }

    /// Where one fetch follows another, a dispatch is always queued, so its end cannot be waited for.
    async fn has_seen_git_since(&self, announced: Timestamp, head_written: Timestamp) -> Result<bool> {
        Ok(head_written >= announced || self.bus.fetch_mark().await?.written > announced + FORGE_LAG)
    }

    /// Counts on from where the last tally stopped. Returns whether the summary is complete.
    async fn tally(&self, ledger: &mut Ledger) -> Result<bool> {
        let is_overdue = since(ledger.opened) > self.settings.config.worker.summary_deadline.0;
        while let page = self.bus.ledger_targets(ledger, ledger.summary.tallied()).await?
            && !page.is_empty()
        {
            let read = async |target: Target| self.bus.target_state(&target).await.map(|state| (target, state));
            let mut target_states = pin!(stream::iter(page).map(read).buffered(8));
            while let Some((target, state)) = target_states.try_next().await? {
                // A report at a later commit counts for earlier pushes too.
                let is_current = |state: &TargetState| {
                    state.generation.as_ref().is_some_and(|seen| seen.has_reached(&ledger.generation))
                        && (is_overdue || !state.is_counting())
                };
                match state.filter(is_current).map(|state| state.outcome()) {
                    Some(Some(status)) => *ledger.summary.counts.entry(status).or_default() += 1,
                    Some(None) => ledger.summary.removed += 1,
                    None if is_overdue => ledger.summary.add_pending(target),
                    None => return Ok(false),
                }
            }
        }
        Ok(true)
    }
}

/// Returns the ledger of a commit that was announced, and never was the head.
fn superseded(commit: &Commit, head: Head) -> Ledger {
    let summary = Summary { superseded_by: Some(head.commit), ..Summary::new(commit.clone(), 0) };
    Ledger {
        generation: head.generation,
        lane: Lane::Changes,
        opened: Timestamp::now(),
        summary,
        published: false,
        is_off_branch: false,
    }
}
