//! Runs one target at the newest commit, and stores what came of it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tracing::{debug, info, warn};

use super::{Engine, Next, fight};
use crate::{
    bus::{Generation, Head, Job, Lane, Lease, Standing},
    model::{Commit, Report, Status, Target},
    reconcile::{Estate, Event, Fence, Mode, Run},
    retry::jittered,
};

const NOT_NOW: Duration = Duration::from_secs(1);

impl Fence for Lease {
    fn holds(&self) -> bool {
        self.is_valid()
    }
}

impl Engine {
    pub(super) async fn run_target(&self, target: &Target, lane: Lane, lease: &Lease) -> Result<Next> {
        if !self.await_confirmation().await? {
            return Ok(Next::NotNow(NOT_NOW));
        }
        // Read under the lease, so that no run can follow a newer one with an older commit.
        let (head, last) = tokio::try_join!(self.bus.head(), self.bus.standing(target))?;
        let head = head.value.context("there is no head to reconcile to yet")?;
        if head.dry_run != self.settings.dry_run {
            // During a rollout from one mode to the other, the task is for the other kind of worker.
            return Ok(Next::NotNow(NOT_NOW));
        }
        let estate = self.estates.at(&head.commit).await?;
        let last = last.filter(|last| last.generation.as_ref() == Some(&head.generation));
        let is_first_at_head = last.is_none();

        let next = match estate.desired(target) {
            Some(desired) => {
                if let Some(wait) =
                    last.as_ref().and_then(|last| fight::truce(last.repairs.as_ref()?, Timestamp::now()))
                {
                    return Ok(Next::NotNow(wait));
                }
                let _admission = match desired.cluster() {
                    Some(cluster) => match self.bulkheads.enter(lane, cluster).await {
                        None => return Ok(Next::NotNow(jittered(NOT_NOW))),
                        admission => admission,
                    },
                    None => None,
                };
                let report = self.run(target, &estate, &head, lease).await;
                self.wake_readers(&report, &estate, &head).await?;
                self.conclude(report, &head, last).await?
            }
            None => {
                if !(target.is_catalog() && self.record_mended(target, &head.commit, Some(&head.generation)).await?) {
                    self.bus.set_standing(target, &Standing::new(Some(&head.generation))).await?;
                }
                Next::Done
            }
        };
        if lane == Lane::Changes && is_first_at_head {
            self.bus.wake(&Job::Summary { commit: head.commit }).await?;
        }
        Ok(next)
    }

    async fn run(&self, target: &Target, estate: &Estate, head: &Head, lease: &Lease) -> Report {
        let mode = if self.settings.dry_run { Mode::Plan } else { Mode::Apply(Some(lease)) };
        let (run, started) = (
            Run { estate, commit: Some(&head.commit), mode, timeout: self.settings.config.worker.run_timeout.0 },
            Instant::now(),
        );
        let report = run.report(target).await;
        self.metrics.ran(&report, started.elapsed());
        report
    }

    async fn wake_readers(&self, report: &Report, estate: &Estate, head: &Head) -> Result<()> {
        let done = report.actions.iter().filter(|action| action.done);
        let readers = done.flat_map(|action| estate.woken_by(Event::Done(action), &head.reconcilers)).collect();
        self.bus.wake_all(Lane::Changes, readers).await
    }

    /// `last` is the target's standing, if it is of the same head.
    async fn conclude(&self, mut report: Report, head: &Head, last: Option<Standing>) -> Result<Next> {
        let was_applied = last.as_ref().is_some_and(|last| last.outcome() == Some(Status::Applied));
        let repairs = fight::count(last.and_then(|last| last.repairs), &report, Timestamp::now());
        let warning = repairs.as_ref().and_then(fight::warning);
        let next = match report.status {
            Status::Failed => Next::Retry,
            _ if report.waits() => Next::Again(jittered(self.settings.config.worker.recheck_interval.0)),
            // To take the warning back once the fight is over.
            _ if warning.is_some() => Next::Again(fight::WINDOW),
            _ => Next::Done,
        };
        report.findings.extend(warning);
        self.record(report, Standing { was_applied, repairs, ..Standing::new(Some(&head.generation)) }).await?;
        Ok(next)
    }

    /// Bots get the report first, so that a summary never comes before the reports that it counts.
    pub(super) async fn record(&self, report: Report, standing: Standing) -> Result<()> {
        log(&report);
        let report = report.shortened(self.bus.max_report_bytes());
        self.bus.publish_report(&report).await?;
        self.bus.set_standing(&report.target.clone(), &Standing { report: Some(report), ..standing }).await
    }

    /// For what is reported only while it is broken: says once that it no longer is. Returns whether it did.
    pub(super) async fn record_mended(
        &self,
        target: &Target,
        commit: &Commit,
        generation: Option<&Generation>,
    ) -> Result<bool> {
        let last = self.bus.standing(target).await?.and_then(|standing| standing.report);
        let was_broken = last.is_some_and(|report| report.status.is_error());
        if was_broken {
            let report =
                Report::new(target.clone(), Some(commit.clone()), self.settings.dry_run, Vec::new(), Vec::new());
            self.record(report, Standing::new(generation)).await?;
        }
        Ok(was_broken)
    }
}

fn log(report: &Report) {
    let (commit, status) = (report.commit.as_ref().map(Commit::short), report.status);
    for action in report.actions.iter().filter(|action| action.done) {
        info!(commit, "{}", action.to_string().escape_debug());
    }
    match report.findings.iter().find(|finding| finding.is_error()) {
        Some(error) => {
            warn!(
                commit,
                code = &*error.code,
                file = error.file.as_deref(),
                line = error.line,
                cause = error.message,
                "{status}"
            )
        }
        None if status == Status::InSync => debug!(commit, "{status}"),
        None => info!(commit, "{status}"),
    }
}
