//! A copy of a bucket's keys in memory, kept up at the cost of what changes. It needs only the right to read.

use std::marker::PhantomData;

use anyhow::Result;
use async_nats::jetstream::stream::RawMessageErrorKind;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::{Bus, state::VaultReads, target_state::TargetState};

/// Reading changes one by one is slower than reading all keys at once, beyond this many.
const MAX_CHANGES: u64 = 20_000;

pub struct Replica<T> {
    bus: Bus,
    bucket: &'static str,
    pattern: &'static str,
    /// When the stream was created, and the last sequence that was read.
    position: Option<(i128, u64)>,
    values: PhantomData<fn() -> T>,
}

/// Values by the subject of their key. `None` stands for one that cannot be decoded.
pub struct Changes<T> {
    /// The values are the whole bucket, and replace all that was known before.
    pub is_whole: bool,
    pub values: Vec<(String, Option<T>)>,
}

impl Bus {
    pub fn replica_of_targets(&self) -> Replica<TargetState> {
        self.replica(self.target_states().name, ">")
    }

    pub fn replica_of_waves(&self) -> Replica<crate::waves::Waves> {
        self.replica(self.state().name, super::waves::PATTERN)
    }

    pub fn replica_of_vault_reads(&self) -> Replica<VaultReads> {
        self.replica(self.state().name, "vault.>")
    }

    fn replica<T>(&self, bucket: &'static str, pattern: &'static str) -> Replica<T> {
        Replica { bus: self.clone(), bucket, pattern, position: None, values: PhantomData }
    }
}

impl<T: DeserializeOwned> Replica<T> {
    /// Returns what has changed since the last call that succeeded.
    pub async fn changes(&mut self) -> Result<Changes<T>> {
        let bucket = self.bus.bucket(self.bucket);
        let stream = self.bus.jetstream.get_stream(bucket.stream_name()).await?;
        let created = stream.cached_info().created.unix_timestamp_nanos();
        let last = stream.cached_info().state.last_sequence;
        let known =
            self.position.filter(|(then, read)| *then == created && (*read..read + MAX_CHANGES).contains(&last));
        let mut values = Vec::new();
        if let Some((_, mut read)) = known {
            while read < last {
                match stream.get_first_raw_message_by_subject(bucket.subject(self.pattern), read + 1).await {
                    Ok(message) => {
                        values.push((message.subject.to_string(), serde_json::from_slice(&message.payload).ok()));
                        read = message.sequence;
                    }
                    Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => break,
                    Err(error) => return Err(error.into()),
                }
            }
        } else {
            let read = async |subject: String| anyhow::Ok((subject.clone(), bucket.read_or_skip(subject).await?.value));
            values =
                stream::iter(bucket.subjects(self.pattern).await?).map(read).buffer_unordered(32).try_collect().await?;
        }
        self.position = Some((created, last));
        Ok(Changes { is_whole: known.is_none(), values })
    }
}
