//! The only code that speaks NATS: streams, the task queue, leases, stored state and outgoing events.

mod activity;
mod bucket;
mod connect;
mod deletions;
mod gauges;
mod health;
mod last_message;
mod lease;
mod names;
mod notifier;
mod outbox;
mod parking;
mod pauses;
mod queue;
mod replica;
mod state;
mod target_state;
#[cfg(test)]
mod tests;
mod topology;
mod waves;
mod workers;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use async_nats::{
    connection::State,
    jetstream::{self, message::PublishMessage},
};
pub use bucket::Stored;
pub use connect::{BrokerUrl, Patience, is_outage};
pub use deletions::{Approval, SHARED_DELETION};
use jiff::Timestamp;
pub use lease::Lease;
use names::Names;
pub use notifier::{Cause, Route, Said, Told};
pub use outbox::DeadLetter;
pub use pauses::{Apps, Hold, Pause, Selection};
pub use queue::{Delivery, Job, Lane, Queue, Subscription, Trigger};
pub use state::{AgreedPolicy, Generation, Head, Ledger, ListedPlan, Policy, PollOutage, StoredPlan, VaultReads};
pub use target_state::{
    Basis, Fetched, History, HistoryEntry, Incident, Inputs, LastRun, Leftovers, PendingDeletions, Repairs, TargetState,
};
use tokio::sync::Notify;

use crate::{config, telemetry::trace};

pub use workers::Presence;

/// A connection to one installation's streams. Cheap to clone.
#[derive(Clone)]
pub struct Bus {
    jetstream: jetstream::Context,
    names: Names,
    settings: Arc<config::Nats>,
    account: Option<Arc<str>>,
    doubt: Arc<Notify>,
    created: Arc<last_message::CreatedStreams>,
    seen_pauses: Arc<tokio::sync::Mutex<Vec<Pause>>>,
    /// How many stored values this process has passed over, because they could not be decoded.
    undecodable: Arc<AtomicU64>,
    health: Arc<std::sync::Mutex<health::Health>>,
}

impl Bus {
    pub fn is_connected(&self) -> bool {
        self.jetstream.client().connection_state() == State::Connected
    }

    /// The user that has logged in, or else the name of its file of credentials.
    pub fn account(&self) -> Option<&str> {
        self.account.as_deref()
    }

    pub fn connections_made(&self) -> u64 {
        self.jetstream.client().statistics().connects.load(Ordering::Relaxed)
    }

    pub fn undecodable_values(&self) -> u64 {
        self.undecodable.load(Ordering::Relaxed)
    }

    /// Waits for a reason to think that streams or consumers may be gone: a new connection, or a failed pull.
    pub async fn doubted(&self) {
        self.doubt.notified().await;
    }

    /// Publishes with the current trace, and waits until a stream has stored the message.
    async fn store(&self, subject: String, mut message: PublishMessage) -> Result<()> {
        if let Some(parent) = trace::current() {
            message = message.header(trace::HEADER, parent);
        }
        let stored = async { self.jetstream.send_publish(subject.clone(), message).await?.await }.await;
        self.note_write(&subject, stored.as_ref().err());
        stored.map(drop).with_context(|| format!("the broker did not store a message on {subject}"))
    }
}

fn json(value: &impl serde::Serialize) -> Result<PublishMessage> {
    Ok(PublishMessage::build().payload(serde_json::to_vec(value)?.into()))
}

fn timestamp(time: async_nats::datetime::DateTime) -> Timestamp {
    Timestamp::from_nanosecond(time.unix_timestamp_nanos()).unwrap_or_default()
}

/// How long ago `time` was; zero if another machine's clock puts it in the future.
pub fn since(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}
