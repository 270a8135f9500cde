//! What each process does by the clock, for the broker and for its own mirror.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{confirmation::Confirmation, settings::Settings};
use crate::{
    bus::{AgreedPolicy, Bus, Job},
    repo::Mirror,
    retry::{Schedule, jittered},
};

/// Many queues doubt at once after a restart, and one look answers them all.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

const TOLERATED_SKEW: Duration = Duration::from_secs(2);

pub struct Maintenance {
    bus: Bus,
    settings: Arc<Settings>,
    confirmation: Arc<Confirmation>,
    started: Timestamp,
    is_prepared: AtomicBool,
    disagrees: AtomicBool,
}

impl Maintenance {
    pub fn new(bus: Bus, settings: Arc<Settings>, confirmation: Arc<Confirmation>) -> Self {
        Self {
            bus,
            settings,
            confirmation,
            started: Timestamp::now(),
            is_prepared: false.into(),
            disagrees: false.into(),
        }
    }

    /// Whether the broker had all streams and consumers when it was last looked at.
    pub fn is_prepared(&self) -> bool {
        self.is_prepared.load(Ordering::Relaxed)
    }

    pub fn disagrees(&self) -> bool {
        self.disagrees.load(Ordering::Relaxed)
    }

    /// At the start, on doubt and every poll interval: puts back what the broker lacks, and has the remote head compared.
    /// That is all it takes to recover from a lost webhook, or from a broker that has lost its data.
    pub async fn keep_broker_prepared(&self) {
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

    pub async fn keep_showing_presence(&self) {
        let presence = crate::bus::Presence {
            name: crate::config::variable("HOSTNAME").unwrap_or_else(|| format!("process {}", std::process::id())),
            version: env!("CARGO_PKG_VERSION").into(),
            reconcilers: self.settings.reconcilers.clone(),
            started: self.started,
        };
        loop {
            let is_shown = self.is_prepared() && self.bus.show_presence(&presence).await.is_ok();
            sleep(if is_shown { Duration::from_secs(10) } else { LEAST_PAUSE }).await;
        }
    }

    pub async fn keep_mirror_tidy(&self, mirror: &Mirror) {
        loop {
            sleep(jittered(self.settings.config.worker.resync_interval.0)).await;
            if let Err(error) = mirror.tidy().await {
                warn!("cannot pack the mirror: {error:#}");
            }
            let cache = self.settings.config.git.cache_dir();
            tokio::task::spawn_blocking(move || crate::repo::remove_unused_mirrors(&cache)).await.ok();
        }
    }

    async fn prepare_broker(&self) -> Result<()> {
        self.bus.prepare(&self.settings.queues()).await?;
        self.bus.pauses().await?;
        self.bus.measure_clock().await?;
        if self.bus.clock_skew().unsigned_abs() > TOLERATED_SKEW {
            warn!(seconds_ahead = self.bus.clock_skew().as_secs(), "this machine's clock differs from the broker's");
        }
        self.renew_policy().await?;
        self.confirmation.is_given().await?;
        self.bus.wake(&Job::Dispatch).await?;
        self.bus.wake(&Job::Resync).await
    }

    /// Workers differ in their policy during a rollout. The newest worker's policy wins while any worker with that
    /// policy renews it.
    async fn renew_policy(&self) -> Result<()> {
        let stored = self.bus.agreed_policy().await?;
        let is_current = self.bus.age(stored.written) < 3 * self.settings.config.git.poll_interval.0;
        let mut mine = AgreedPolicy { policy: self.settings.policy.clone(), since: self.started };
        if let Some(other) = stored.value {
            match other.policy.difference(&mine.policy) {
                None => mine.since = mine.since.max(other.since),
                Some(part) if is_current && other.since > mine.since => {
                    warn!("a newer worker differs in {part}, so this one runs no targets");
                    self.disagrees.store(true, Ordering::Relaxed);
                    return Ok(());
                }
                Some(_) => {}
            }
        }
        self.disagrees.store(false, Ordering::Relaxed);
        self.bus.set_agreed_policy(&mine).await
    }
}
