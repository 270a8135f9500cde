//! What each process does by the clock, for the broker and for its own mirror.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Engine, Followed};
use crate::{
    bus::{Job, Stance, since},
    retry::{Schedule, jittered},
};

/// Many queues doubt at once after a restart, and one look answers them all.
const LEAST_PAUSE: Duration = Duration::from_millis(500);
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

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
        self.bus.pauses().await?;
        self.assert_stance().await?;
        self.head_is_confirmed().await?;
        self.bus.wake(&Job::Dispatch).await?;
        self.bus.wake(&Job::Resync).await
    }

    /// While workers differ in their policy, as they do during a rollout, the youngest one's word stands for as long as
    /// it, or another of its mind, keeps repeating it.
    async fn assert_stance(&self) -> Result<()> {
        let stored = self.bus.stance().await?;
        let is_current = since(stored.written) < 3 * self.settings.config.git.poll_interval.0;
        let mine = Stance { policy: self.settings.policy.clone(), since: self.started };
        match stored.value {
            Some(other) if other.policy == mine.policy => {
                self.bus.set_stance(&Stance { since: other.since.max(mine.since), ..mine }).await
            }
            Some(other) if is_current && other.since > mine.since => {
                warn!("a younger worker differs in --dry-run or the adoption rules, so this one runs no targets");
                Ok(())
            }
            _ => self.bus.set_stance(&mine).await,
        }
    }

    /// Loads each head, for the watches, and so that the first task need not wait for it.
    pub(super) async fn follow_head(&self) {
        let (mut last, mut epoch, mut failures) = (None, None, 0);
        loop {
            // Trouble with the broker, and with a first fetch, is reported where it is met.
            let head = self.bus.head().await.ok().and_then(|stored| stored.value);
            // A pause can only be put back by a worker that has seen it.
            self.bus.pauses().await.ok();
            if let Some(head) = head.as_ref().filter(|head| epoch.as_ref() != Some(&head.generation.epoch))
                && (epoch.is_none() || self.tell_of_lost_state(head).await.is_ok())
            {
                epoch = Some(head.generation.epoch.clone());
            }
            let head = head.map(|head| (head.commit, head.reconcilers));
            if let Some((commit, reconcilers)) = head.filter(|head| last.as_ref() != Some(head)) {
                match self.estates.at(&commit).await {
                    Ok(estate) => {
                        self.followed.send_replace(Some(Followed { estate, reconcilers: reconcilers.clone() }));
                        (last, failures) = (Some((commit, reconcilers)), 0);
                    }
                    Err(error) => {
                        failures += 1;
                        warn!("{error:#}");
                        sleep(Schedule::FAILURE.delay(failures)).await;
                    }
                }
            }
            sleep(if last.is_some() { FOLLOW_INTERVAL } else { Schedule::REQUEST.delay(1) }).await;
        }
    }

    pub(super) async fn keep_mirror_tidy(&self) {
        loop {
            sleep(jittered(self.settings.config.worker.resync_interval.0)).await;
            if let Err(error) = self.estates.mirror.tidy().await {
                warn!("cannot pack the mirror: {error:#}");
            }
        }
    }
}
