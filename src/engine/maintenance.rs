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
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::warn;

use super::{confirmation::Confirmation, settings::Settings};
use crate::{
    bus::{AgreedPolicy, Bus, Job},
    repo::Mirror,
    retry::{Schedule, jittered},
};

/// Many queues doubt at once after a restart, and one look answers them all.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

/// How soon a worker that stands by notices that it is needed.
const STANDBY_CHECK: Duration = Duration::from_secs(5);

const TOLERATED_SKEW: Duration = Duration::from_secs(2);

pub struct Maintenance {
    bus: Bus,
    settings: Arc<Settings>,
    confirmation: Arc<Confirmation>,
    started: Timestamp,
    is_prepared: AtomicBool,
    disagrees: watch::Sender<bool>,
}

impl Maintenance {
    pub fn new(bus: Bus, settings: Arc<Settings>, confirmation: Arc<Confirmation>) -> Self {
        Self {
            bus,
            settings,
            confirmation,
            started: Timestamp::now(),
            is_prepared: false.into(),
            disagrees: watch::Sender::new(false),
        }
    }

    /// Whether the broker had all streams and consumers when it was last looked at.
    pub fn is_prepared(&self) -> bool {
        self.is_prepared.load(Ordering::Relaxed)
    }

    pub fn disagrees(&self) -> bool {
        *self.disagrees.borrow()
    }

    /// Waits for as long as this worker has to leave the tasks to others.
    pub async fn agreement(&self) {
        self.disagrees.subscribe().wait_for(|disagrees| !disagrees).await.ok();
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
            let rest = if self.disagrees() { rest.min(STANDBY_CHECK) } else { rest };
            timeout(rest, self.bus.doubted()).await.ok();
        }
    }

    pub async fn keep_showing_presence(&self) {
        let presence = crate::bus::Presence {
            name: crate::config::variable("HOSTNAME").unwrap_or_else(|| format!("process {}", std::process::id())),
            version: env!("CARGO_PKG_VERSION").into(),
            reconcilers: self.settings.reconcilers.clone(),
            started: self.started,
            dry_run: self.settings.policy.dry_run,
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
        if self.disagrees() {
            return Ok(());
        }
        self.bus.wake(&Job::Dispatch).await?;
        self.bus.wake(&Job::Resync).await
    }

    /// Workers differ in their policy during a rollout, and while somebody rehearses.
    async fn renew_policy(&self) -> Result<()> {
        let stored = self.bus.agreed_policy().await?;
        let mut mine = AgreedPolicy { policy: self.settings.policy.clone(), since: self.started };
        let others = OtherWorkers {
            agreed: stored.value.as_ref(),
            is_renewed: self.bus.age(stored.written) < 3 * self.settings.config.git.poll_interval.0,
            has_writer: mine.policy.dry_run && self.bus.presences().await?.iter().any(|worker| !worker.dry_run),
        };
        let reason = others.reason_to_stand_by(&mine);
        let has_stood_by = self.disagrees.send_replace(reason.is_some());
        if let Some(reason) = reason {
            if !has_stood_by {
                warn!("{reason}, so this one runs no targets");
            }
            return Ok(());
        }
        if let Some(same) = stored.value.filter(|other| other.policy.agrees_with(&mine.policy)) {
            mine.since = mine.since.max(same.since);
        }
        self.bus.set_agreed_policy(&mine).await
    }
}

/// What the broker knows of the other workers.
struct OtherWorkers<'a> {
    agreed: Option<&'a AgreedPolicy>,
    /// Some worker has renewed that policy of late.
    is_renewed: bool,
    /// A worker without `--dry-run` is alive.
    has_writer: bool,
}

impl OtherWorkers<'_> {
    /// A worker that writes goes before one that rehearses. Among equals, the newest goes first.
    fn reason_to_stand_by(&self, mine: &AgreedPolicy) -> Option<String> {
        let writer_is_agreed = self.is_renewed && self.agreed.is_some_and(|agreed| !agreed.policy.dry_run);
        if mine.policy.dry_run && (self.has_writer || writer_is_agreed) {
            return Some("workers without --dry-run use this broker and prefix".into());
        }
        let other = self.agreed?;
        let is_newer_equal = other.policy.dry_run == mine.policy.dry_run && other.since > mine.since;
        if !self.is_renewed || !is_newer_equal {
            return None;
        }
        let part = other.policy.difference(&mine.policy)?;
        Some(format!("a newer worker differs in {part}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bus::Policy;

    #[test]
    fn a_rehearsal_never_displaces_a_writer_and_the_newest_of_equals_wins() {
        let worker = |dry_run, adoption: &str, second| AgreedPolicy {
            policy: Policy { dry_run, adoption: adoption.into(), source: None, settings: None },
            since: Timestamp::from_second(second).unwrap(),
        };
        let writes = false;
        let rehearses = true;
        for (mine, agreed, is_renewed, has_writer, stands_by) in [
            (worker(rehearses, "a", 2), worker(writes, "a", 1), true, false, true),
            (worker(rehearses, "a", 2), worker(writes, "a", 1), false, true, true),
            (worker(rehearses, "a", 2), worker(writes, "a", 1), false, false, false),
            (worker(writes, "a", 1), worker(rehearses, "a", 2), true, true, false),
            (worker(writes, "a", 1), worker(writes, "b", 2), true, true, true),
            (worker(writes, "a", 1), worker(writes, "b", 2), false, true, false),
            (worker(writes, "a", 2), worker(writes, "b", 1), true, true, false),
            (worker(writes, "a", 1), worker(writes, "a", 2), true, true, false),
        ] {
            let reason = OtherWorkers { agreed: Some(&agreed), is_renewed, has_writer }.reason_to_stand_by(&mine);
            assert_eq!(reason.is_some(), stands_by, "{:?} beside {:?}", mine.policy, agreed.policy);
        }
    }
}
