//! The metrics of the whole installation. Each worker reads them from the broker when it is scraped.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::Engine;
use crate::{
    bus::since,
    model::{Status, Target},
};

/// Counting the failing targets reads every standing, so it is not done more often.
const CENSUS_INTERVAL: Duration = Duration::from_secs(30);

impl Engine {
    pub(super) async fn measure(self: Arc<Self>) -> Result<()> {
        let (head, fetched, pauses) = tokio::try_join!(self.bus.head(), self.bus.fetch_mark(), self.bus.pauses())?;
        let Some(head) = head.value else { return Ok(()) };
        let backlog = self.bus.backlog(head.reconcilers.iter()).await?;
        let lag = since(if fetched.value.is_some() { fetched.written } else { self.started });
        self.metrics.installation(backlog.tasks, backlog.longest_wait, lag, pauses.len());

        let Ok(mut census) = self.census.try_lock() else { return Ok(()) };
        if census.is_none_or(|taken| taken.elapsed() > CENSUS_INTERVAL) {
            let reports = self.bus.last_reports().await?;
            for reconciler in self.estates.reconcilers().chain([Target::GIT]) {
                for status in [Status::Rejected, Status::Failed, Status::Held] {
                    let troubled = reports.iter().filter(|(report, _)| {
                        report.target.reconciler == reconciler && report.status == status && report.needs_attention()
                    });
                    self.metrics.failing(reconciler, status, troubled.count());
                }
            }
            *census = Some(Instant::now());
        }
        Ok(())
    }
}
