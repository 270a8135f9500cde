//! Tasks that wait for a service to come back. They lie in the task stream, on subjects that no consumer reads.

use anyhow::Result;
use async_nats::jetstream::stream::RawMessageErrorKind;
use serde::{Deserialize, Serialize};

use super::{Bus, Job, Lane, Trigger, json, names};
use crate::model::{Target, digest};

#[derive(Serialize, Deserialize)]
pub struct Parked {
    pub lane: Lane,
    #[serde(flatten)]
    pub target: Target,
    #[serde(skip)]
    pub sequence: u64,
}

impl Bus {
    /// Parks the target's task, and makes sure that there is a probe.
    pub async fn park(&self, service: &str, lane: Lane, target: &Target) -> Result<()> {
        let parked = Parked { lane, target: target.clone(), sequence: 0 };
        self.store(self.parked_subject(service, &names::tokens(target)), json(&parked)?).await?;
        self.wake(&Job::Probe { service: service.into() }).await
    }

    /// Returns the task that has waited longest, among those that follow the sequence number `after`.
    pub async fn first_parked(&self, service: &str, after: u64) -> Result<Option<Parked>> {
        let tasks = self.jetstream.get_stream_no_info(self.names.store(names::TASKS)).await?;
        match tasks.get_first_raw_message_by_subject(self.parked_subject(service, ">"), after + 1).await {
            Ok(message) => Ok(Some(Parked { sequence: message.sequence, ..serde_json::from_slice(&message.payload)? })),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn last_task_sequence(&self) -> Result<u64> {
        Ok(self.jetstream.get_stream(self.names.store(names::TASKS)).await?.cached_info().state.last_sequence)
    }

    pub async fn unpark(&self, Parked { lane, target, sequence }: &Parked) -> Result<()> {
        self.wake(&Job::Reconcile { lane: *lane, trigger: Trigger::Probe, target: target.clone() }).await?;
        // It has gone already if the target has been parked again.
        self.jetstream.get_stream_no_info(self.names.store(names::TASKS)).await?.delete_message(*sequence).await.ok();
        Ok(())
    }

    fn parked_subject(&self, service: &str, tokens: &str) -> String {
        self.names.subject(format_args!("tasks.parked.{}.{tokens}", digest(service)))
    }
}
