//! The queue of tasks. A task says only "look at this", so any task may be replaced by a later one for the same job.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::{
    self, AckKind,
    consumer::{PullConsumer, pull::Batch},
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Bus, json, names, timestamp};
use crate::{
    model::{Commit, Target},
    telemetry::trace,
};

const PULL_EXPIRY: Duration = Duration::from_secs(1);
/// A pull that the broker has not even ended by now went to a consumer, or over a connection, that is gone.
const PULL_TIMEOUT: Duration = Duration::from_secs(3);

/// Each lane has its own consumers and slots, so that a resync never stands in front of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Changes,
    Resync,
}

impl Lane {
    fn name(self) -> &'static str {
        match self {
            Self::Changes => "changes",
            Self::Resync => "resync",
        }
    }
}

/// Why a target is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Push,
    ServicePush,
    Watch,
    Resync,
    /// Another run has changed one of its inputs.
    Input,
    /// `retry`, `resume` or `approve`.
    Command,
    /// It was parked during an outage of a service.
    Probe,
    /// An entry of Vault has changed.
    Vault,
    /// A change that goes out in waves has moved on.
    Wave,
    /// A later release may know more.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What a task asks of a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "job", rename_all = "lowercase")]
pub enum Job {
    /// Fetch, and wake the targets that the new head affects.
    Dispatch,
    /// Wake every target, if it is time.
    Resync,
    /// Publish the summary of a push, if it is complete.
    Summary { commit: Commit },
    /// Plan what an unmerged branch or merge request changes.
    Plan { reference: String },
    /// Find out whether a service is back, for the targets that are parked.
    Probe { service: String },
    /// Let the next wave of an app's changes in, if it is time.
    Waves { app: String },
    /// Run one target at the newest commit.
    Reconcile {
        lane: Lane,
        #[serde(default)]
        trigger: Trigger,
        #[serde(flatten)]
        target: Target,
    },
}

impl Job {
    /// Returns the key of the job's lease, which is the same in every lane.
    pub(super) fn key(&self) -> String {
        match self {
            Self::Dispatch => "dispatch".into(),
            Self::Resync => "resync".into(),
            Self::Summary { commit } => format!("summary.{commit}"),
            Self::Plan { reference } => names::tokens(&Target::new("plan", reference)),
            Self::Probe { service } => format!("probe.{}", crate::model::digest(service)),
            Self::Waves { app } => names::of_waves(app),
            Self::Reconcile { target, .. } => names::tokens(target),
        }
    }

    fn subject(&self) -> String {
        match self {
            Self::Reconcile { lane, .. } => format!("tasks.{}.{}", lane.name(), self.key()),
            _ => format!("tasks.engine.{}", self.key()),
        }
    }
}

/// A durable consumer that all workers share.
#[derive(Clone, Debug, PartialEq)]
pub enum Queue {
    /// Hints of a push, as anyone may publish them.
    Events,
    Dispatch,
    Resync,
    Summaries,
    Plans,
    Probes,
    Waves,
    Targets(Lane, SmolStr),
    /// The starts, changes and ends of incidents, for the notifier.
    Transitions,
    /// The summaries of pushes, for the notifier.
    FinishedSummaries,
    /// The activities, for the notifier.
    Activities,
}

impl Queue {
    pub(super) fn stream(&self) -> &'static str {
        match self {
            Self::Events => names::EVENTS,
            Self::Transitions | Self::FinishedSummaries | Self::Activities => names::RESULTS,
            _ => names::TASKS,
        }
    }

    pub fn consumer(&self) -> String {
        match self {
            Self::Events => "events".into(),
            Self::Dispatch => "engine-dispatch".into(),
            Self::Resync => "engine-resync".into(),
            Self::Summaries => "engine-summary".into(),
            Self::Plans => "engine-plan".into(),
            Self::Probes => "engine-probe".into(),
            Self::Waves => "engine-waves".into(),
            Self::Transitions => "notify-transitions".into(),
            Self::FinishedSummaries => "notify-summaries".into(),
            Self::Activities => "notify-activity".into(),
            Self::Targets(lane, reconciler) => format!("{}-{reconciler}", lane.name()),
        }
    }

    pub(super) fn filter(&self) -> String {
        match self {
            Self::Events => "events.>".into(),
            Self::Dispatch => Job::Dispatch.subject(),
            Self::Resync => Job::Resync.subject(),
            Self::Summaries => "tasks.engine.summary.*".into(),
            Self::Plans => "tasks.engine.plan.>".into(),
            Self::Probes => "tasks.engine.probe.*".into(),
            Self::Waves => "tasks.engine.waves.>".into(),
            Self::Transitions => "transitions.>".into(),
            Self::FinishedSummaries => "summaries.*".into(),
            Self::Activities => "activity.*".into(),
            Self::Targets(lane, reconciler) => format!("tasks.{}.{reconciler}.>", lane.name()),
        }
    }
}

impl Bus {
    /// Stores a task. It has no message id, which would make the broker swallow a real second wake-up.
    pub async fn wake(&self, job: &Job) -> Result<()> {
        self.store(self.names.subject(job.subject()), json(job)?).await
    }

    pub async fn wake_all(&self, lane: Lane, trigger: Trigger, targets: Vec<Target>) -> Result<()> {
        let wake = async |target| self.wake(&Job::Reconcile { lane, trigger, target }).await;
        stream::iter(targets).map(wake).buffer_unordered(64).try_collect().await
    }

    /// Leaves out the targets that have a task in the lane already, since a new one would go to the back of the queue.
    pub async fn wake_unqueued(&self, lane: Lane, trigger: Trigger, mut targets: Vec<Target>) -> Result<()> {
        let tasks = self.jetstream.get_stream_no_info(self.names.store(names::TASKS)).await?;
        let listed = tasks.info_with_subjects(self.names.subject(format!("tasks.{}.>", lane.name()))).await?;
        let queued: HashSet<String> = listed.map_ok(|(subject, _)| subject).try_collect().await?;
        targets.retain(|target| {
            !queued.contains(&self.names.subject(Job::Reconcile { lane, trigger, target: target.clone() }.subject()))
        });
        self.wake_all(lane, trigger, targets).await
    }

    /// As [`Self::wake`], but a full check that an operator has asked for, and that is still queued, stays one.
    pub async fn wake_keeping_command(&self, lane: Lane, trigger: Trigger, target: &Target) -> Result<()> {
        let job = |trigger| Job::Reconcile { lane, trigger, target: target.clone() };
        if lane == Lane::Resync
            && let Some(queued) = self.last_task(&job(trigger)).await?
            && serde_json::from_slice(&queued.payload).is_ok_and(|queued: Job| queued == job(Trigger::Command))
        {
            return self.wake(&job(Trigger::Command)).await;
        }
        self.wake(&job(trigger)).await
    }

    /// Whether the job has a task that waits or runs.
    pub async fn is_queued(&self, job: &Job) -> Result<bool> {
        Ok(self.last_task(job).await?.is_some())
    }

    pub(super) async fn last_task(&self, job: &Job) -> Result<Option<jetstream::message::StreamMessage>> {
        self.last_message(&self.names.store(names::TASKS), &self.names.subject(job.subject())).await
    }

    /// Whether a later task has taken this one's place.
    pub async fn is_replaced(&self, task: &Delivery) -> Result<bool> {
        let last = self.last_message(&self.names.store(names::TASKS), &task.0.subject).await?;
        Ok(last.is_some_and(|last| task.sequence() < last.sequence))
    }

    pub fn subscribe(&self, queue: Queue) -> Subscription {
        Subscription { bus: self.clone(), queue, consumer: None, open: None }
    }
}

/// Takes from a queue no more than its caller can start at once, since a task's timer runs from its delivery.
pub struct Subscription {
    bus: Bus,
    queue: Queue,
    consumer: Option<PullConsumer>,
    open: Option<(Batch, Instant)>,
}

impl Subscription {
    /// Asks for up to `most` messages, which [`Self::next`] then gives.
    pub async fn pull(&mut self, most: usize) -> Result<()> {
        let request = async {
            let consumer = match self.consumer.take() {
                Some(consumer) => consumer,
                None => {
                    self.bus
                        .jetstream
                        .get_consumer_from_stream(self.queue.consumer(), self.bus.names.store(self.queue.stream()))
                        .await?
                }
            };
            let batch = consumer.batch().max_messages(most).expires(PULL_EXPIRY).messages().await?;
            self.consumer = Some(consumer);
            self.open = Some((batch, Instant::now() + PULL_TIMEOUT));
            Ok(())
        };
        let outcome =
            timeout(PULL_TIMEOUT, request).await.unwrap_or_else(|_| Err(anyhow!("the broker does not answer")));
        outcome.inspect_err(|_| self.bus.doubt.notify_one())
    }

    /// Returns the next message, or `None` once the pull is used up or has expired.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        let Some((batch, deadline)) = &mut self.open else { return Ok(None) };
        let error = match timeout_at(*deadline, batch.next()).await {
            Ok(Some(Ok(message))) => return Ok(Some(Delivery(message))),
            Ok(None) => return Ok(None),
            Ok(Some(Err(error))) => anyhow!(error),
            Err(_) => anyhow!("the broker does not answer"),
        };
        self.consumer = None;
        self.open = None;
        self.bus.doubt.notify_one();
        Err(error)
    }
}

/// A message that is ours until it is settled. Left alone, it comes again after some seconds.
#[derive(Clone)]
pub struct Delivery(pub(super) jetstream::Message);

impl Delivery {
    pub fn payload(&self) -> &[u8] {
        &self.0.payload
    }

    /// The subject without the installation's prefix.
    pub fn topic(&self) -> &str {
        self.0.subject.split_once('.').map_or("", |(_, topic)| topic)
    }

    pub fn traceparent(&self) -> Option<&str> {
        self.0.headers.as_ref()?.get(trace::HEADER).map(|value| value.as_str())
    }

    /// Returns the message's place in its stream.
    pub fn sequence(&self) -> u64 {
        self.0.info().map_or(0, |info| info.stream_sequence)
    }

    /// Returns the number of this delivery. It counts from 1, and starts again when the task is replaced.
    pub fn attempt(&self) -> u32 {
        self.0.info().map_or(1, |info| info.delivered.try_into().unwrap_or(u32::MAX))
    }

    /// Returns when the message was published, by the broker's clock.
    pub fn published(&self) -> Timestamp {
        self.0.info().map_or_else(|_| Timestamp::now(), |info| timestamp(info.published))
    }

    pub async fn done(&self) -> Result<()> {
        let confirmed =
            timeout(PULL_TIMEOUT, self.0.double_ack()).await.context("the broker did not confirm an ack")?;
        confirmed.map_err(|error| anyhow!(error))
    }

    pub async fn again_in(&self, delay: Duration) -> Result<()> {
        self.0.ack_with(AckKind::Nak(Some(delay))).await.map_err(|error| anyhow!(error))
    }

    /// Keeps the task from timing out. If the message is lost, the task goes to another worker, which finds the lease
    /// taken.
    pub async fn still_working(&self) {
        self.0.ack_with(AckKind::Progress).await.ok();
    }
}
