//! Takes messages from one queue as slots come free.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::{cache::DesiredStateCache, line::Lines, maintenance::Maintenance, worker::Worker};
use crate::{
    bus::{Delivery, Job, Lane, Queue, Subscription},
    config::Config,
    framework::Registry,
    retry::Schedule,
    slots::Slot,
};

/// How long a pull waits for half of the slots, so that under load one request brings many tasks.
const BATCHING: Duration = Duration::from_millis(5);

pub struct Puller {
    worker: Arc<Worker>,
    maintenance: Arc<Maintenance>,
    cache: Arc<DesiredStateCache>,
    queue: Queue,
    size: usize,
    slots: Arc<Semaphore>,
    lines: Lines,
}

impl Puller {
    pub fn new(
        worker: Arc<Worker>,
        maintenance: Arc<Maintenance>,
        cache: Arc<DesiredStateCache>,
        queue: Queue,
        config: &Config,
    ) -> Arc<Self> {
        let size = slots(&queue, config, &cache.registry);
        let lines = Lines::new(config.worker.cluster_slots.get().into());
        Arc::new(Self { worker, maintenance, cache, queue, size, slots: Arc::new(Semaphore::new(size)), lines })
    }

    pub async fn run(self: Arc<Self>, tasks: TaskTracker) {
        let draining = &self.worker.draining;
        let mut subscription = self.worker.bus.subscribe(self.queue.clone());
        let mut failures = 0;
        // An open pull is always read to its end, even while draining, or its tasks would wait for their time-out.
        while let Some(free) = draining.run_until_cancelled(self.free_slots()).await {
            if let Err(error) = self.pull(&mut subscription, free, &tasks).await {
                failures += 1;
                debug!("cannot pull from {}: {error:#}", self.queue.consumer());
                draining.run_until_cancelled(sleep(Schedule::BUSY.delay(failures))).await;
            } else {
                failures = 0;
            }
        }
    }

    /// Asks for up to `most` messages, and starts work on each in a slot of its own.
    async fn pull(self: &Arc<Self>, subscription: &mut Subscription, most: usize, tasks: &TaskTracker) -> Result<()> {
        subscription.pull(most).await?;
        while let Some(delivery) = subscription.next().await? {
            let slot = self.slots.clone().acquire_owned().await?;
            tasks.spawn(self.clone().work(delivery, slot));
        }
        Ok(())
    }

    /// A worker that stands by, or that is stuck in fetching the head, would only delay the tasks that it takes.
    async fn free_slots(&self) -> usize {
        self.maintenance.agreement().await;
        if matches!(self.queue, Queue::Targets(..)) {
            self.cache.until_unstuck().await;
        }
        let half = self.size.div_ceil(2).try_into().unwrap_or(u32::MAX);
        if timeout(BATCHING, self.slots.acquire_many(half)).await.is_err() {
            self.slots.acquire().await.map(drop).ok();
        }
        self.slots.available_permits().max(1)
    }

    async fn work(self: Arc<Self>, delivery: Delivery, own: OwnedSemaphorePermit) {
        let job = match self.queue {
            Queue::Targets(..) => serde_json::from_slice(delivery.payload()).ok(),
            _ => None,
        };
        let cluster = match &job {
            Some(Job::Reconcile { target, .. }) => self.cache.registry.cluster_of(target),
            _ => None,
        };
        let turn = match cluster {
            Some(cluster) => self.lines.turn(cluster, delivery, own, &self.worker.draining).await,
            None => Some((delivery, Slot::new(vec![own]))),
        };
        let Some((delivery, slot)) = turn else { return };
        let work = Box::pin(self.worker.handle(&self.queue, delivery));
        // Heavy runs keep their slot, and so do the engine's own jobs, whose wake-ups merge meanwhile.
        let may_lend = matches!(&self.queue, Queue::Targets(_, name) if self.cache.registry.limits(name).is_none());
        if may_lend { slot.run(work).await } else { work.await }
    }
}

/// How many of a queue's messages are worked on at once.
fn slots(queue: &Queue, config: &Config, registry: &Registry) -> usize {
    match queue {
        Queue::Targets(_, name) if let Some(limits) = registry.limits(name) => limits.slots,
        Queue::Targets(Lane::Changes, _) | Queue::Events | Queue::Probes | Queue::Waves => {
            config.worker.slots.get().into()
        }
        Queue::Targets(Lane::Resync, _) => config.worker.resync_slots.get().into(),
        Queue::Plans => config.plans.slots.get().into(),
        _ => 1,
    }
}
