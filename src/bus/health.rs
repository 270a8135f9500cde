//! What one process has noticed about the broker: refused writes, and the difference of their clocks.

use std::{
    collections::HashMap,
    error::Error,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use async_nats::jetstream::{self, context::PublishError};
use jiff::{SignedDuration, Timestamp};

use super::{Bus, since};

/// This is longer than the longest delay between retries, so that a refusal that lasts is seen again in time.
const REFUSAL_MEMORY: Duration = Duration::from_secs(35);

#[derive(Default)]
pub(super) struct Health {
    /// Refusals are kept by the first two tokens of the subject, since a small write may fit where a report does not.
    refusals: HashMap<String, (Instant, String)>,
    clock_skew: SignedDuration,
}

impl Bus {
    /// The broker's reason, if it has refused a write lately and has taken none of that kind since.
    pub fn refusal(&self) -> Option<String> {
        self.health().refusals.values().find(|(at, _)| at.elapsed() < REFUSAL_MEMORY).map(|(_, why)| why.clone())
    }

    /// How far our clock is ahead of the broker's.
    pub fn clock_skew(&self) -> SignedDuration {
        self.health().clock_skew
    }

    /// How long ago a time of the broker's clock was.
    pub fn age(&self, written: Timestamp) -> Duration {
        since(written.checked_add(self.clock_skew()).unwrap_or(written))
    }

    pub(super) fn note_clock_skew(&self, skew: SignedDuration) {
        self.health().clock_skew = skew;
    }

    pub(super) fn note_write(&self, subject: &str, error: Option<&PublishError>) {
        let kind = subject.match_indices('.').nth(1).map_or(subject, |(end, _)| &subject[..end]);
        let Some(error) = error else {
            self.health().refusals.remove(kind);
            return;
        };
        // Any other error means that no answer came, which the connection's state shows.
        if let Some(refusal) = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>()) {
            self.health().refusals.insert(kind.into(), (Instant::now(), refusal.to_string()));
        }
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        Mutex::lock(&self.health).unwrap_or_else(PoisonError::into_inner)
    }
}
