//! What each process does by the clock, for the broker and for its own mirror.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Engine;
use crate::{
    bus::Job,
    retry::{Schedule, jittered},
};

/// Many queues doubt at once after a restart, and one look answers them all.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

impl Engine {
    /// At the start, on doubt and every poll interval: puts back what the broker lacks, and has the remote head compared.
    /// That is all it takes to recover from a lost webhook, or from a broker that has lost its data.
    pub(super) async fn keep_broker_prepared(&self) {
        let mut failures = 0;
        loop {
            let outcome = if self.bus.is_connected() { Some(self.prepare_broker().await) } else { None };
            self.is_prepared.store(matches!(outcome, Some(Ok(()))), Ordering::Relaxed);
            if let Some(Err(error)) = outcome {
                failures += 1;
                warn!("{error:#}");
                sleep(Schedule::REQUEST.delay(failures)).await;
                continue;
            }
            failures = 0;
            sleep(LEAST_PAUSE).await;
            let rest = jittered(self.settings.config.git.poll_interval.0).saturating_sub(LEAST_PAUSE);
            timeout(rest, self.bus.doubted()).await.ok();
        }
    }

    async fn prepare_broker(&self) -> Result<()> {
        self.bus.prepare(&self.queues()).await?;
        self.bus.wake(&Job::Dispatch).await?;
        self.bus.wake(&Job::Resync).await
    }

    /// Loads the head ahead of the first task, and keeps a worker that gets few tasks from falling far behind.
    pub(super) async fn keep_mirror_warm(&self) {
        let mut failures = 0;
        loop {
            // Trouble with the broker, and with a first fetch, is reported where it is met.
            let Some(head) = self.bus.head().await.ok().and_then(|stored| stored.value) else {
                sleep(Schedule::REQUEST.delay(1)).await;
                continue;
            };
            match self.estates.at(&head.commit).await {
                Ok(_) => failures = 0,
                Err(error) => {
                    failures += 1;
                    warn!("{error:#}");
                    sleep(Schedule::FAILURE.delay(failures)).await;
                    continue;
                }
            }
            sleep(jittered(self.settings.config.git.poll_interval.0)).await;
            if let Err(error) = self.estates.mirror.tidy().await {
                warn!("cannot pack the mirror: {error:#}");
            }
        }
    }
}
