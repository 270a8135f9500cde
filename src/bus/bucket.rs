//! JSON values in a key-value bucket, read from its leader.

use std::{collections::BTreeSet, sync::atomic::Ordering};

use anyhow::{Context, Result};
use async_nats::jetstream::{
    ErrorCode,
    context::{PublishError, PublishErrorKind},
};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use tracing::warn;

use super::{Bus, json, timestamp};

/// What a key holds. One that was never written has revision 0.
pub struct Stored<T> {
    pub value: Option<T>,
    pub revision: u64,
    /// By the broker's clock.
    pub written: Timestamp,
}

pub(super) struct Bucket<'a> {
    bus: &'a Bus,
    pub name: &'static str,
}

impl Bus {
    pub(super) fn leases(&self) -> Bucket<'_> {
        Bucket { bus: self, name: "LEASES" }
    }

    pub(super) fn state(&self) -> Bucket<'_> {
        Bucket { bus: self, name: "STATE" }
    }

    pub(super) fn target_states(&self) -> Bucket<'_> {
        Bucket { bus: self, name: "STATUS" }
    }

    pub(super) fn ledgers(&self) -> Bucket<'_> {
        Bucket { bus: self, name: "LEDGERS" }
    }

    pub(super) fn notes(&self) -> Bucket<'_> {
        Bucket { bus: self, name: "NOTIFIER" }
    }

    pub(super) fn bucket(&self, name: &'static str) -> Bucket<'_> {
        Bucket { bus: self, name }
    }

    pub(super) fn heartbeats(&self) -> Bucket<'_> {
        Bucket { bus: self, name: "WORKERS" }
    }
}

impl Bucket<'_> {
    pub fn stream_name(&self) -> String {
        format!("KV_{}", self.bus.names.store(self.name))
    }

    pub async fn last_revision(&self) -> Result<u64> {
        Ok(self.bus.jetstream.get_stream(self.stream_name()).await?.cached_info().state.last_sequence)
    }

    pub fn subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.bus.names.store(self.name))
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Stored<T>> {
        self.read(self.subject(key)).await
    }

    /// For values of which there are many, so that one that cannot be decoded stops nothing else. It reads as absent.
    pub async fn get_or_skip<T: DeserializeOwned>(&self, key: &str) -> Result<Stored<T>> {
        self.read_or_skip(self.subject(key)).await
    }

    /// The whole subjects of the keys that `pattern` matches. A set, since the broker pages by offset: a key that is
    /// added between two pages makes another come twice.
    pub async fn subjects(&self, pattern: &str) -> Result<BTreeSet<String>> {
        let stream = self.bus.jetstream.get_stream_no_info(self.stream_name()).await?;
        let listed = async {
            stream.info_with_subjects(self.subject(pattern)).await?.map_ok(|(subject, _)| subject).try_collect().await
        };
        listed.await.with_context(|| format!("cannot list {}", self.stream_name()))
    }

    /// What the keys that `pattern` matches hold, in no order.
    pub async fn entries<T: DeserializeOwned>(&self, pattern: &str) -> Result<Vec<Stored<T>>> {
        futures::stream::iter(self.subjects(pattern).await?)
            .map(|subject| self.read_or_skip(subject))
            .buffer_unordered(32)
            .try_collect()
            .await
    }

    pub async fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.bus.store(self.subject(key), json(value)?).await
    }

    /// Writes only if the key is still at `revision`. Returns the new revision, or `None` if another writer came first.
    pub async fn swap(&self, key: &str, revision: u64, value: &impl Serialize) -> Result<Option<u64>> {
        let mut message = json(value)?.expected_last_subject_sequence(revision);
        if revision > 0 {
            // On a 2.9 cluster the revision check alone lets several writers win. The duplicate check does not.
            message = message.message_id(format!("{key}@{revision}"));
        }
        let outcome = async { self.bus.jetstream.send_publish(self.subject(key), message).await?.await }.await;
        self.bus.note_write(&self.subject(key), outcome.as_ref().err().filter(|error| !lost_the_race(error)));
        match outcome {
            Ok(ack) => Ok((!ack.duplicate).then_some(ack.sequence)),
            Err(error) if lost_the_race(&error) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot write {}", self.subject(key))),
        }
    }

    /// `change` is called again if someone else writes the key at the same time.
    pub async fn change<V: Serialize + DeserializeOwned + Default, T>(
        &self,
        key: &str,
        change: impl Fn(&mut V) -> T,
    ) -> Result<T> {
        for _ in 0..20 {
            let stored = self.get::<V>(key).await?;
            let mut value = stored.value.unwrap_or_default();
            let outcome = change(&mut value);
            if self.swap(key, stored.revision, &value).await?.is_some() {
                return Ok(outcome);
            }
        }
        anyhow::bail!("{} keeps changing; try again", self.subject(key))
    }

    async fn read<T: DeserializeOwned>(&self, subject: String) -> Result<Stored<T>> {
        match self.decode(&subject).await? {
            (stored, None) => Ok(stored),
            (_, Some(error)) => Err(error).with_context(|| format!("the value of {subject} cannot be decoded")),
        }
    }

    pub async fn read_or_skip<T: DeserializeOwned>(&self, subject: String) -> Result<Stored<T>> {
        let (stored, error) = self.decode(&subject).await?;
        if let Some(error) = error {
            self.bus.undecodable.fetch_add(1, Ordering::Relaxed);
            warn!("passing over the value of {subject}, which cannot be decoded: {:?}", error.classify());
        }
        Ok(stored)
    }

    async fn decode<T: DeserializeOwned>(&self, subject: &str) -> Result<(Stored<T>, Option<serde_json::Error>)> {
        let Some(message) = self.bus.last_message(&self.stream_name(), subject).await? else {
            return Ok((Stored { value: None, revision: 0, written: Timestamp::UNIX_EPOCH }, None));
        };
        let stored = |value| Stored { value, revision: message.sequence, written: timestamp(message.time) };
        // An empty message is the mark that `nats kv del` leaves.
        Ok(match (!message.payload.is_empty()).then(|| serde_json::from_slice(&message.payload)).transpose() {
            Ok(value) => (stored(value), None),
            Err(error) => (stored(None), Some(error)),
        })
    }
}

fn lost_the_race(error: &PublishError) -> bool {
    /// Newer clusters answer so while the rival write is still in flight.
    const RIVAL_IN_FLIGHT: ErrorCode = ErrorCode(10164);
    let refusal =
        std::error::Error::source(error).and_then(|source| source.downcast_ref::<async_nats::jetstream::Error>());
    error.kind() == PublishErrorKind::WrongLastSequence
        || refusal.is_some_and(|refusal| refusal.error_code() == RIVAL_IN_FLIGHT)
}
