//! Keeps one cluster's targets from taking all of a worker's slots.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use smol_str::SmolStr;
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::bus::Lane;

/// The runs of a healthy cluster make room sooner than this.
const PATIENCE: Duration = Duration::from_millis(250);

struct Compartment {
    room: Arc<Semaphore>,
    /// Someone has waited in vain, and no run has ended since.
    is_stalled: AtomicBool,
}

pub struct Bulkheads {
    slots: usize,
    compartments: Mutex<HashMap<(Lane, SmolStr, SmolStr), Arc<Compartment>>>,
}

pub struct Admission {
    compartment: Arc<Compartment>,
    _permit: OwnedSemaphorePermit,
}

impl Bulkheads {
    pub fn new(slots: usize) -> Self {
        Self { slots, compartments: Mutex::default() }
    }

    /// `None` means that the task should give up its slot, and come again. Each reconciler has its own room, since one may
    /// hang on another service than the cluster.
    pub async fn enter(&self, lane: Lane, reconciler: &str, cluster: &str) -> Option<Admission> {
        let new = || Arc::new(Compartment { room: Arc::new(Semaphore::new(self.slots)), is_stalled: false.into() });
        let compartment =
            self.compartments.lock().await.entry((lane, reconciler.into(), cluster.into())).or_insert_with(new).clone();
        let patience = if compartment.is_stalled.load(Ordering::Relaxed) { Duration::ZERO } else { PATIENCE };
        let permit = timeout(patience, compartment.room.clone().acquire_owned()).await.ok().and_then(Result::ok);
        compartment.is_stalled.store(permit.is_none(), Ordering::Relaxed);
        Some(Admission { _permit: permit?, compartment })
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.compartment.is_stalled.store(false, Ordering::Relaxed);
    }
}
