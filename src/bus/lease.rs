//! One run of a job at a time, across all processes.
//!
//! A holder stops writing [`VALIDITY`] after it last sent a renewal that succeeded. Others wait [`LIFETIME`] from the
//! moment the broker stored that renewal. The difference is the margin for what is left of the clocks' skew.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};
use uuid::Uuid;

use super::{Bus, Delivery, Job, bucket::Bucket, names};
use crate::{model::Target, retry::Schedule};

pub const LIFETIME: Duration = Duration::from_secs(12);
/// A task can be caught in the crash of a worker by chance, but not so often in a row.
const MAX_DEATHS: u32 = 5;
const VALIDITY: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Unique to one run; none when the lease is free.
    holder: Option<String>,
    failures: u32,
    /// How many runs in a row have ended without giving the lease back.
    #[serde(default, skip_serializing_if = "is_zero")]
    deaths: u32,
    /// The place in the task stream of the last run's task.
    #[serde(default, skip_serializing_if = "is_zero")]
    task: u64,
}

impl Record {
    /// Returns the free lease that a run leaves if it loses its lease. Such a run has failed too.
    fn after_death(&self) -> Self {
        let failures = self.failures.saturating_add(1);
        Self { holder: None, failures, deaths: self.deaths.saturating_add(1), task: self.task }
    }
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

#[derive(Clone, Copy)]
struct Term {
    revision: u64,
    ends: Instant,
}

/// Clones share one term.
#[derive(Clone)]
pub struct Lease {
    bus: Bus,
    bucket: &'static str,
    key: String,
    record: Record,
    /// The task of the run before.
    last_task: u64,
    term: watch::Sender<Term>,
}

impl Bus {
    /// `None` while another run has the job. A run that no task has asked for has no `task`.
    pub async fn lease(&self, job: &Job, task: Option<&Delivery>) -> Result<Option<Lease>> {
        self.acquire_for(self.leases(), job.key(), task.map_or(0, Delivery::sequence)).await
    }

    /// `None` while another worker watches the cluster.
    pub async fn watch_lease(&self, cluster: &str) -> Result<Option<Lease>> {
        self.acquire(self.leases(), names::tokens(&Target::new("watch", cluster))).await
    }

    /// `None` while another worker that runs the same reconcilers polls Vault.
    pub async fn poll_lease(&self, reconcilers: &str) -> Result<Option<Lease>> {
        self.acquire(self.leases(), format!("poll.{}", crate::model::digest(reconcilers))).await
    }

    pub async fn is_running(&self, target: &Target) -> Result<bool> {
        Ok(self.leases().get::<Record>(&names::tokens(target)).await?.value.is_some_and(|lease| lease.holder.is_some()))
    }

    /// `None` while another notifier is at work.
    pub async fn notifier_lease(&self) -> Result<Option<Lease>> {
        self.acquire(self.notes(), "lease".into()).await
    }

    async fn acquire(&self, bucket: Bucket<'_>, key: String) -> Result<Option<Lease>> {
        self.acquire_for(bucket, key, 0).await
    }

    async fn acquire_for(&self, bucket: Bucket<'_>, key: String, task: u64) -> Result<Option<Lease>> {
        let stored = bucket.get::<Record>(&key).await?;
        let found = stored.value.unwrap_or_default();
        if found.holder.is_some() && self.age(stored.written) < LIFETIME {
            return Ok(None);
        }
        let last_task = found.task;
        let free = if found.holder.is_some() { found.after_death() } else { found };
        let record = Record { holder: Some(Uuid::new_v4().to_string()), task, ..free };
        let ends = Instant::now() + VALIDITY;
        let won = bucket.swap(&key, stored.revision, &record).await;
        let lease = |revision| Lease {
            bus: self.clone(),
            bucket: bucket.name,
            key,
            record,
            last_task,
            term: watch::Sender::new(Term { revision, ends }),
        };
        match won {
            Ok(won) => Ok(won.map(lease)),
            Err(error) => {
                // Only the answer may have been lost, and then everybody would wait for a lease that nobody uses.
                tokio::spawn(lease(stored.revision).release_unused());
                Err(error)
            }
        }
    }
}

impl Lease {
    /// How many runs in a row have failed before this one.
    pub fn failures(&self) -> u32 {
        self.record.failures
    }

    /// Whether the job seems to kill each worker that runs it.
    pub fn is_deadly(&self) -> bool {
        self.record.deaths >= MAX_DEATHS
    }

    /// Whether the job has been woken again since its last run began.
    pub fn has_new_task(&self) -> bool {
        self.record.task != self.last_task
    }

    pub fn is_valid(&self) -> bool {
        Instant::now() < self.term.borrow().ends
    }

    /// Runs `work` while keeping the lease and the task alive. If the lease is lost, `work` is dropped on the spot.
    pub async fn guard<T>(&self, task: Option<&Delivery>, work: impl Future<Output = T>) -> Option<T> {
        let ran_out = async {
            while self.is_valid() {
                let ends = self.term.borrow().ends;
                sleep_until(ends).await;
            }
        };
        // In a task of its own, so that work that blocks its thread does not cost the lease.
        let taken = AbortOnDropHandle::new(tokio::spawn(self.clone().renew(task.cloned()).in_current_span()));
        let mut work = pin!(work);
        // After the process was frozen, an answer may wake the work before the timer has fired.
        let while_valid =
            poll_fn(|cx| if self.is_valid() { work.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) });
        tokio::select! {
            biased;
            () = ran_out => None,
            _ = taken => None,
            outcome = while_valid => outcome,
        }
    }

    /// Ends once someone else has the lease.
    async fn renew(self, task: Option<Delivery>) {
        loop {
            sleep(RENEWAL_INTERVAL).await;
            if let Some(task) = &task {
                task.still_working().await;
            }
            match self.write(&self.record).await {
                Ok(true) => {}
                Ok(false) => return self.term.send_modify(|term| term.ends = Instant::now()),
                Err(error) => warn!("cannot renew the lease: {error:#}"),
            }
        }
    }

    /// Returns whether the lease was still ours. The key is kept, since creating one anew is a race on a 2.9 cluster.
    pub async fn release(self, failures: u32) -> Result<bool> {
        self.give_back(&Record { failures, ..Record::default() }).await
    }

    /// Like [`Self::release`], if the job was not run. Its counts stand.
    pub async fn release_unused(self) -> Result<bool> {
        self.give_back(&Record { holder: None, task: self.last_task, ..self.record.clone() }).await
    }

    /// Gives back a lease that has run out, in the background. The client may still deliver a renewal that it had queued,
    /// and everybody would then wait a whole lifetime more for a run that has stopped.
    pub fn abandon(self) {
        tokio::spawn(async move {
            // The margin is also for the requests that the run had under way.
            sleep(LIFETIME - VALIDITY).await;
            let free = self.record.after_death();
            let deadline = Instant::now() + 2 * LIFETIME;
            while self.write(&free).await.is_err() && Instant::now() < deadline {
                sleep(Schedule::REQUEST.delay(1)).await;
            }
        });
    }

    /// It keeps trying for as long as that would save the next run some waiting.
    async fn give_back(&self, free: &Record) -> Result<bool> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.write(free).await {
                Err(_) if self.is_valid() => sleep(Schedule::BUSY.delay(tries)).await,
                Err(error) => {
                    self.clone().abandon();
                    return Err(error);
                }
                outcome => return outcome,
            }
        }
    }

    /// Returns whether the lease was still ours.
    async fn write(&self, record: &Record) -> Result<bool> {
        let mut revision = self.term.borrow().revision;
        for _ in 0..3 {
            let ends = Instant::now() + VALIDITY;
            if let Some(revision) = self.bus.bucket(self.bucket).swap(&self.key, revision, record).await? {
                self.term.send_replace(Term { revision, ends });
                return Ok(true);
            }
            // The rival may be an earlier write of our own, whose answer never came.
            let stored = self.bus.bucket(self.bucket).get::<Record>(&self.key).await?;
            if stored.value.is_none_or(|found| found.holder != self.record.holder) {
                return Ok(false);
            }
            revision = stored.revision;
        }
        anyhow::bail!("the broker keeps refusing to write the lease {}", self.key)
    }
}
