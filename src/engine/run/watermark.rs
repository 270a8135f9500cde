//! Turns "after the broker had stored this" into a moment on this worker's clock, so that no clocks need to agree.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use tokio::{sync::Mutex, time::Instant};

use crate::bus::Bus;

const LIFETIME: Duration = Duration::from_secs(60);

/// A sequence number in each of three streams.
#[derive(Clone, Copy, Default)]
pub struct Sequences {
    pub task: u64,
    pub target_state: u64,
    pub service_push: u64,
}

impl Sequences {
    fn has_reached(self, other: Self) -> bool {
        self.task >= other.task && self.target_state >= other.target_state && self.service_push >= other.service_push
    }
}

/// What the broker had stored by some moment.
struct Watermark {
    at: Instant,
    /// Sequence numbers start again when the broker loses its data.
    epoch: String,
    stored: Sequences,
}

/// The watermarks of the last minute, the oldest first.
#[derive(Default)]
pub struct Watermarks(Mutex<VecDeque<Watermark>>);

impl Watermarks {
    /// Returns the earliest moment that is known to follow all of `wanted`.
    pub async fn after(&self, bus: &Bus, epoch: &str, wanted: Sequences) -> Result<Instant> {
        let mut known = self.0.lock().await;
        known.retain(|watermark| watermark.epoch == epoch && watermark.at.elapsed() < LIFETIME);
        if let Some(watermark) = known.iter().find(|watermark| watermark.stored.has_reached(wanted)) {
            return Ok(watermark.at);
        }
        let (task, target_state, service_push) =
            tokio::try_join!(bus.last_task_sequence(), bus.last_state_revision(), bus.service_push_bound())?;
        let at = Instant::now();
        known.push_back(Watermark { at, epoch: epoch.into(), stored: Sequences { task, target_state, service_push } });
        Ok(at)
    }
}
