//! Takes messages from one queue as slots come free.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::Engine;
use crate::{
    bus::{Lane, Queue},
    retry::Schedule,
};

pub async fn run(engine: Arc<Engine>, queue: Queue, tasks: TaskTracker) {
    let worker = &engine.settings.config.worker;
    let slots = Arc::new(Semaphore::new(match &queue {
        Queue::Targets(_, name) if let Some(pace) = engine.estates.registry.pace(name) => pace.slots,
        Queue::Targets(Lane::Changes, _) | Queue::Events => worker.slots.get().into(),
        Queue::Targets(Lane::Resync, _) => worker.resync_slots.get().into(),
        Queue::Plans => engine.settings.config.plans.slots.get().into(),
        // With one slot, the wake-ups that come during a run merge into one.
        _ => 1,
    }));
    let mut subscription = engine.bus.subscribe(queue.clone());
    let mut failures = 0;

    // An open pull is always read to its end, even while draining, or its tasks would wait for their time-out.
    while let Some(free_slot) = engine.draining.run_until_cancelled(slots.acquire()).await {
        drop(free_slot);
        let pulled: Result<()> = async {
            subscription.pull(slots.available_permits()).await?;
            while let Some(delivery) = subscription.next().await? {
                let (engine, queue, slot) = (engine.clone(), queue.clone(), slots.clone().acquire_owned().await?);
                tasks.spawn(async move {
                    engine.handle(&queue, delivery).await;
                    drop(slot);
                });
            }
            Ok(())
        }
        .await;
        failures = pulled.as_ref().map_or(failures + 1, |()| 0);
        if let Err(error) = pulled {
            debug!("cannot pull from {}: {error:#}", queue.consumer());
            engine.draining.run_until_cancelled(tokio::time::sleep(Schedule::BUSY.delay(failures))).await;
        }
    }
}
