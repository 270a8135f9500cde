//! The last message of a subject, read from its stream's leader.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use async_nats::jetstream::{
    message::StreamMessage,
    stream::{LastRawMessageErrorKind, Stream},
};
use tokio::time::timeout;

use super::Bus;

const FIRST_PATIENCE: Duration = Duration::from_millis(1500);

/// The streams that are known to be wholly created, each with the connection on which that was seen.
#[derive(Default)]
pub(super) struct CreatedStreams(Mutex<HashMap<String, u64>>);

impl CreatedStreams {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Bus {
    pub(super) async fn last_message(&self, name: &str, subject: &str) -> Result<Option<StreamMessage>> {
        let read = async || {
            let stream = self.jetstream.get_stream_no_info(name).await?;
            if self.is_unwritten(name, &stream).await? {
                return Ok(None);
            }
            match stream.get_last_raw_message_by_subject(subject).await {
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
                found => anyhow::Ok(Some(found?)),
            }
        };
        // A request that was on its way to a leader when that died is never answered.
        let patiently = async {
            for tries in 1..=2 {
                if let Ok(outcome) = timeout(tries * FIRST_PATIENCE, read()).await {
                    return outcome;
                }
            }
            read().await
        };
        Box::pin(patiently).await.with_context(|| format!("cannot read {subject} from the broker"))
    }

    /// A lone server 2.9.10 crashes when it is asked for a message of a stream that it is still creating, and such a
    /// stream looks like one that was never written to. In a cluster only the leader answers, so there it is safe to ask.
    async fn is_unwritten(&self, name: &str, stream: &Stream<()>) -> Result<bool> {
        let connection = self.connections_made();
        if self.is_connected() && self.created.lock().get(name) == Some(&connection) {
            return Ok(false);
        }
        let info = stream.get_info().await?;
        let is_clustered = info.cluster.and_then(|cluster| cluster.name).is_some_and(|name| !name.is_empty());
        let is_unwritten = !is_clustered && info.state.last_sequence == 0;
        if !is_unwritten {
            self.created.lock().insert(name.into(), connection);
        }
        Ok(is_unwritten)
    }
}
