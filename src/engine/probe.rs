//! While a service is down, its targets are parked. One probe at a time runs one of them, in turn, and wakes all the
//! others once that gets past the service.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::next::Next;
use crate::{bus::Bus, model::Target};

const INTERVAL: Duration = Duration::from_secs(2);
/// A run that takes longer counts as one that has failed.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Prober {
    pub bus: Bus,
    pub draining: CancellationToken,
}

impl Prober {
    pub async fn run(&self, service: &str) -> Result<Next> {
        let Some(first) = self.bus.first_parked(service, 0).await? else { return Ok(Next::Done) };
        let before = self.bus.target_state(&first.target).await?.map(|state| state.at);
        self.bus.unpark(&first).await?;
        let outcome = self.draining.run_until_cancelled(self.gets_past(service, &first.target, before)).await;
        if !outcome.transpose()?.unwrap_or(false) {
            // The wait is no delay of the task, since each newly parked target replaces the task.
            self.draining.run_until_cancelled(sleep(INTERVAL)).await;
            return Ok(Next::Again(Duration::from_millis(1)));
        }
        info!(service, "it answers again, so the targets that wait for it are woken");
        self.unpark_all(service, first.sequence).await?;
        // Some may have been parked again meanwhile.
        Ok(Next::Again(INTERVAL))
    }

    /// Wakes the targets that follow the sequence number `after`, and that are parked by now.
    async fn unpark_all(&self, service: &str, mut after: u64) -> Result<()> {
        let end = self.bus.last_task_sequence().await?;
        while let Some(parked) = self.bus.first_parked(service, after).await?
            && parked.sequence <= end
        {
            self.bus.unpark(&parked).await?;
            after = parked.sequence;
        }
        Ok(())
    }

    /// Waits for the target's next run after the one at `before`, and returns whether the service did not fail it.
    async fn gets_past(&self, service: &str, target: &Target, before: Option<jiff::Timestamp>) -> Result<bool> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            sleep(Duration::from_millis(500)).await;
            if let Some(state) = self.bus.target_state(target).await?.filter(|state| Some(state.at) != before) {
                return Ok(state.report.is_none_or(|report| report.failed_service() != Some(service)));
            }
        }
        Ok(false)
    }
}
