//! Runs one target at the newest commit, and stores what came of it.

use std::time::Instant;

use anyhow::{Context, Result};
use tracing::{debug, info, warn};

use super::{Engine, Next};
use crate::{
    bus::{Generation, Job, Lane, Lease},
    model::{Commit, Report, Status, Target},
    reconcile::{Fence, Mode, Run},
};

impl Fence for Lease {
    fn holds(&self) -> bool {
        self.is_valid()
    }
}

impl Engine {
    pub(super) async fn run_target(&self, target: &Target, lane: Lane, lease: &Lease) -> Result<Next> {
        // Read under the lease, so that no run can follow a newer one with an older commit.
        let head = self.bus.head().await?.value.context("there is no head to reconcile to yet")?;
        let estate = self.estates.at(&head.commit).await?;
        let worker = &self.settings.config.worker;
        let mut next = Next::Done;

        if let Some(desired) = estate.desired(target) {
            let mode = if self.settings.dry_run { Mode::Plan } else { Mode::Apply(Some(lease)) };
            let started = Instant::now();
            let report =
                Run { commit: Some(&head.commit), mode, timeout: worker.run_timeout.0 }.report(target, desired).await;
            self.metrics.ran(&report, started.elapsed());
            if report.status == Status::Failed {
                next = Next::Retry;
            } else if report.waits() {
                next = Next::Again(crate::retry::jittered(worker.recheck_interval.0));
            }
            self.record(report, Some(&head.generation)).await?;
        } else if !(target.is_catalog() && self.record_mended(target, &head.commit, Some(&head.generation)).await?) {
            self.bus.set_standing(target, Some(&head.generation), None).await?;
        }

        if lane == Lane::Changes {
            self.bus.wake(&Job::Summary { commit: head.commit }).await?;
        }
        Ok(next)
    }

    /// Bots get the report first, so that a summary never comes before the reports that it counts.
    pub(super) async fn record(&self, report: Report, generation: Option<&Generation>) -> Result<()> {
        log(&report);
        let report = report.shortened(self.bus.max_report_bytes());
        self.bus.publish_report(&report).await?;
        self.bus.set_standing(&report.target.clone(), generation, Some(report)).await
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
            self.record(report, generation).await?;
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
            warn!(commit, code = &*error.code, file = error.file, line = error.line, cause = error.message, "{status}")
        }
        None if status == Status::InSync => debug!(commit, "{status}"),
        None => info!(commit, "{status}"),
    }
}
