//! Takes messages from one queue as slots come free.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::{maintenance::Maintenance, worker::Worker};
use crate::{
    bus::{Lane, Queue},
    config::Config,
    framework::Registry,
    retry::Schedule,
};

/// How many of a queue's messages are worked on at once.
pub fn slots(queue: &Queue, config: &Config, registry: &Registry) -> usize {
    match queue {
        Queue::Targets(_, name) if let Some(limits) = registry.limits(name) => limits.slots,
        Queue::Targets(Lane::Changes, _) | Queue::Events | Queue::Probes => config.worker.slots.get().into(),
        Queue::Targets(Lane::Resync, _) => config.worker.resync_slots.get().into(),
        Queue::Plans => config.plans.slots.get().into(),
        // With one slot, the wake-ups that come during a run merge into one.
        _ => 1,
    }
}

pub async fn run(worker: Arc<Worker>, maintenance: Arc<Maintenance>, queue: Queue, slots: usize, tasks: TaskTracker) {
    let slots = Arc::new(Semaphore::new(slots));
    let mut subscription = worker.bus.subscribe(queue.clone());
    let mut failures = 0;

    // A worker that stands by would only delay the tasks that it takes.
    let ready = async || {
        maintenance.agreement().await;
        slots.acquire().await
    };
    // An open pull is always read to its end, even while draining, or its tasks would wait for their time-out.
    while let Some(free_slot) = worker.draining.run_until_cancelled(ready()).await {
        drop(free_slot);
        let pulled: Result<()> = async {
            subscription.pull(slots.available_permits()).await?;
            while let Some(delivery) = subscription.next().await? {
                let (worker, queue, slot) = (worker.clone(), queue.clone(), slots.clone().acquire_owned().await?);
                tasks.spawn(async move {
                    worker.handle(&queue, delivery).await;
                    drop(slot);
                });
            }
            Ok(())
        }
        .await;
        failures = pulled.as_ref().map_or(failures + 1, |()| 0);
        if let Err(error) = pulled {
            debug!("cannot pull from {}: {error:#}", queue.consumer());
            worker.draining.run_until_cancelled(tokio::time::sleep(Schedule::BUSY.delay(failures))).await;
        }
    }
}
