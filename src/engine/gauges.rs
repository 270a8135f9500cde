//! The metrics of the whole installation. Each worker reads them from the broker when it is scraped.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{Bus, DesiredStateCache};
use crate::{
    bus::since,
    model::{Status, Target},
    telemetry::Metrics,
};

/// Counting the failing targets reads every stored state, so it is not done more often.
const CENSUS_INTERVAL: Duration = Duration::from_secs(30);

pub struct Gauges {
    bus: Bus,
    cache: Arc<DesiredStateCache>,
    pub metrics: Arc<Metrics>,
    started: jiff::Timestamp,
    /// When the failing targets were last counted.
    census: tokio::sync::Mutex<Option<Instant>>,
}

impl Gauges {
    pub fn new(bus: Bus, cache: Arc<DesiredStateCache>, metrics: Arc<Metrics>) -> Self {
        Self { bus, cache, metrics, started: jiff::Timestamp::now(), census: Default::default() }
    }

    pub async fn measure(self: Arc<Self>) -> Result<()> {
        let (head, fetched, pauses) = tokio::try_join!(self.bus.head(), self.bus.fetch_mark(), self.bus.pauses())?;
        let Some(head) = head.value else { return Ok(()) };
        let backlog = self.bus.backlog(head.reconcilers.iter()).await?;
        let lag = since(if fetched.value.is_some() { fetched.written } else { self.started });
        let in_force = pauses.iter().filter(|hold| hold.holds_back()).count();
        self.metrics.installation(backlog.tasks, backlog.longest_wait, lag, in_force);

        let Ok(mut census) = self.census.try_lock() else { return Ok(()) };
        if census.is_none_or(|taken| taken.elapsed() > CENSUS_INTERVAL) {
            self.count_targets().await?;
            *census = Some(Instant::now());
        }
        Ok(())
    }

    /// Sets the metrics that take every target's stored state to work out.
    async fn count_targets(&self) -> Result<()> {
        let reports = self.bus.last_reports().await?;
        for reconciler in self.cache.reconcilers().chain([Target::GIT]) {
            for status in [Status::Rejected, Status::Failed, Status::Held] {
                let troubled = reports.iter().filter(|(report, _)| {
                    report.target.reconciler == reconciler && report.status == status && report.needs_attention()
                });
                self.metrics.failing(reconciler, status, troubled.count());
            }
        }
        self.metrics.troubled(
            reports.iter().map(|(report, _)| report).filter(|report| report.needs_attention() && !report.shadowed),
        );
        self.metrics.lingering(reports.iter().filter(|(report, _)| report.has_lingering_access()).count());
        let checked =
            reports.iter().filter(|(report, _)| report.target.reconciler != Target::GIT && !report.target.is_catalog());
        self.metrics.oldest_check(checked.map(|(_, state)| since(state.at)).max().unwrap_or_default());
        self.metrics.undecodable(self.bus.undecodable_values());
        Ok(())
    }
}
