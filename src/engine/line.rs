//! The tasks of one queue that wait for a slot on their cluster. Whichever has waited longest goes next, and a newer task
//! for the same target takes over its place.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use smol_str::SmolStr;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    bus::Delivery,
    retry::{Schedule, jittered},
    slots::Slot,
};

/// Further tasks go back to the broker, where other workers can take them.
const MAX_WAITING_PER_CLUSTER: usize = 1000;
const WHEN_FULL: Duration = Duration::from_secs(5);
/// This is well within the time after which the broker would hand a task to another worker.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

pub struct Lines {
    cluster_slots: usize,
    by_cluster: Mutex<HashMap<SmolStr, Arc<Line>>>,
}

struct Line {
    slots: Arc<Semaphore>,
    /// The tasks that wait, by subject.
    waiting: Mutex<HashMap<String, Delivery>>,
}

impl Lines {
    pub fn new(cluster_slots: usize) -> Self {
        Self { cluster_slots, by_cluster: Mutex::default() }
    }

    /// Waits for a slot on the cluster. `own` is the task's slot in its queue, which it gives up while it waits.
    /// Returns `None` if the task has been passed on.
    pub async fn turn(
        &self,
        cluster: &str,
        task: Delivery,
        own: OwnedSemaphorePermit,
        draining: &CancellationToken,
    ) -> Option<(Delivery, Slot)> {
        let new = || Arc::new(Line { slots: Arc::new(Semaphore::new(self.cluster_slots)), waiting: Mutex::default() });
        let line = lock(&self.by_cluster).entry(cluster.into()).or_insert_with(new).clone();
        if let Ok(on_cluster) = line.slots.clone().try_acquire_owned() {
            return Some((task, Slot::new(vec![on_cluster, own])));
        }
        let subject = task.topic().to_owned();
        if !line.has_room_for(&subject) {
            task.again_in(jittered(WHEN_FULL)).await.ok();
            return None;
        }
        // The call that waits for the older task goes on with this one.
        let has_replaced_older = lock(&line.waiting).insert(subject.clone(), task).is_some();
        if has_replaced_older {
            return None;
        }
        let queue_slots = own.semaphore().clone();
        drop(own);
        let slot = draining.run_until_cancelled(line.wait(&subject, queue_slots)).await.flatten();
        let task = lock(&line.waiting).remove(&subject)?;
        let Some(slot) = slot else {
            task.again_in(Schedule::BUSY.delay(1)).await.ok();
            return None;
        };
        Some((task, slot))
    }
}

impl Line {
    fn has_room_for(&self, subject: &str) -> bool {
        let waiting = lock(&self.waiting);
        waiting.len() < MAX_WAITING_PER_CLUSTER || waiting.contains_key(subject)
    }

    async fn wait(&self, subject: &str, queue_slots: Arc<Semaphore>) -> Option<Slot> {
        let mut slot = pin!(async {
            let on_cluster = self.slots.clone().acquire_owned().await.ok()?;
            Some(Slot::new(vec![on_cluster, queue_slots.acquire_owned().await.ok()?]))
        });
        loop {
            if let Ok(slot) = timeout(KEEP_ALIVE, &mut slot).await {
                return slot;
            }
            let task = lock(&self.waiting).get(subject).cloned()?;
            task.still_working().await;
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
