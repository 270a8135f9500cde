//! Lets the targets of one push share a fetch of the service's repository.
//!
//! A fetch is recent enough for a run if it began after the run's task was stored, and after the target's last run had
//! ended. The first keeps a push from being missed, and the second a deploy from going back to an older commit. Both are
//! told by the broker's sequence numbers, so no clocks need to agree.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use tokio::{sync::Mutex, time::Instant};

use crate::bus::Bus;

const LIFETIME: Duration = Duration::from_secs(60);

/// What the broker had stored by some moment.
struct Horizon {
    at: Instant,
    /// Sequence numbers start again when the broker loses its data.
    epoch: String,
    task: u64,
    target_state: u64,
}

/// The oldest first.
#[derive(Default)]
pub struct Horizons(Mutex<VecDeque<Horizon>>);

impl Horizons {
    /// The earliest moment that is known to follow both the task and the target's state with these sequence numbers.
    pub async fn after(&self, bus: &Bus, epoch: &str, task: u64, target_state: u64) -> Result<Instant> {
        let mut known = self.0.lock().await;
        known.retain(|horizon| horizon.epoch == epoch && horizon.at.elapsed() < LIFETIME);
        if let Some(horizon) = known.iter().find(|horizon| horizon.task >= task && horizon.target_state >= target_state)
        {
            return Ok(horizon.at);
        }
        let (task, target_state) = tokio::try_join!(bus.last_task_sequence(), bus.last_state_revision())?;
        let at = Instant::now();
        known.push_back(Horizon { at, epoch: epoch.into(), task, target_state });
        Ok(at)
    }
}
