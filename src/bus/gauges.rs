//! How far the workers are behind.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::RawMessageErrorKind;
use smol_str::SmolStr;

use super::{Bus, Job, Lane, Queue, names, since, timestamp};

pub struct Backlog {
    /// The number of tasks that wait, run, or are put off.
    pub tasks: u64,
    /// The age of the oldest task for a change that no worker has taken yet.
    pub longest_wait: Duration,
}

impl Bus {
    /// The backlog is read from the stream, since server 2.9 miscounts a consumer's pending messages once tasks are
    /// replaced.
    pub async fn backlog(&self, reconcilers: impl Iterator<Item = &SmolStr>) -> Result<Backlog> {
        let stream = self.jetstream.get_stream(self.names.store(names::TASKS)).await?;
        let mut longest_wait = Duration::ZERO;
        for queue in reconcilers.map(|name| Queue::Targets(Lane::Changes, name.clone())).collect::<Vec<_>>() {
            let taken = stream.consumer_info(queue.consumer()).await?.delivered.stream_sequence;
            match stream.get_first_raw_message_by_subject(self.names.subject(queue.filter()), taken + 1).await {
                Ok(task) => longest_wait = longest_wait.max(since(timestamp(task.time))),
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        // The task of the periodic resync is always there.
        let resync_tasks = u64::from(self.is_queued(&Job::Resync).await?);
        Ok(Backlog { tasks: stream.cached_info().state.messages.saturating_sub(resync_tasks), longest_wait })
    }
}
