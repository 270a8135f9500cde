//! The task protocol: decode, lease, work, release, and only then acknowledge.

use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info_span, warn};

use super::{
    Bus, Dispatcher, Previewer, Resyncer, Summariser, TargetRunner,
    ingest::{self, Hint, Ingest},
    next::Next,
    probe::Prober,
    run::Task,
    waves::WaveDriver,
};
use crate::{
    bus::{Delivery, Job, Lease, Queue},
    retry::Schedule,
    telemetry::{Metrics, trace},
};

/// Hands each message to the part that does its job.
pub struct Worker {
    pub bus: Bus,
    pub metrics: Arc<Metrics>,
    pub draining: CancellationToken,
    pub ingest: Ingest,
    pub dispatcher: Dispatcher,
    pub runner: TargetRunner,
    pub summariser: Summariser,
    pub previewer: Previewer,
    pub resyncer: Resyncer,
    pub prober: Prober,
    pub driver: WaveDriver,
}

impl Worker {
    pub async fn handle(&self, queue: &Queue, delivery: Delivery) {
        let span = trace::continued(info_span!("task", topic = delivery.topic()), delivery.traceparent());
        let handled = async {
            let outcome = match queue {
                _ if self.draining.is_cancelled() => delivery.again_in(Schedule::BUSY.delay(1)).await,
                Queue::Events => self.accept(&delivery).await,
                _ => self.perform(&delivery).await,
            };
            if let Err(error) = outcome {
                warn!("{error:#}; the task will come again");
                delivery.again_in(Schedule::REQUEST.delay(delivery.attempt())).await.ok();
            }
        };
        handled.instrument(span).await;
    }

    async fn accept(&self, event: &Delivery) -> Result<()> {
        let hint = match ingest::decode(event) {
            Ok(ingest::Incoming::Push(push)) => self.ingest.accept_push(&push).await?,
            Ok(ingest::Incoming::Rotation(change)) => self.ingest.accept_rotation(&change).await?,
            Err(reason) => return self.set_aside(event, reason).await,
        };
        if let Hint::Ignored(why) = hint {
            debug!("ignoring a hint: {why}");
        }
        event.done().await
    }

    async fn set_aside(&self, delivery: &Delivery, reason: String) -> Result<()> {
        warn!("setting aside a message that cannot be decoded; `trueup status` says where");
        self.metrics.dead_letter();
        self.bus.set_aside(delivery, reason).await
    }

    async fn perform(&self, delivery: &Delivery) -> Result<()> {
        let job = match serde_json::from_slice(delivery.payload()) {
            Ok(job) => job,
            Err(error) => return self.set_aside(delivery, format!("not a task: {error}")).await,
        };
        match &job {
            Job::Dispatch => {
                self.with_lease(&job, delivery, async |lease| self.dispatcher.run(lease, delivery.published()).await)
                    .await
            }
            Job::Resync => self.with_lease(&job, delivery, async |_| self.resyncer.run().await).await,
            Job::Probe { service } => self.with_lease(&job, delivery, async |_| self.prober.run(service).await).await,
            Job::Waves { app } => self.with_lease(&job, delivery, async |_| self.driver.run(app).await).await,
            Job::Plan { reference } => {
                self.with_lease(&job, delivery, async |lease| self.previewer.run(reference, delivery, lease).await)
                    .await
            }
            Job::Reconcile { lane, trigger, target } => {
                let is_repeated = delivery.attempt() > 1;
                let sequence = delivery.sequence();
                let task = Task {
                    target,
                    lane: *lane,
                    trigger: *trigger,
                    is_repeated,
                    sequence,
                    published: delivery.published(),
                };
                self.with_lease(&job, delivery, async |lease| self.runner.run(task, lease).await).await
            }
            // It is safe to run twice at once, and a lease would leave a key behind for every push.
            Job::Summary { commit } => {
                settle(delivery, self.summariser.run(commit, delivery).await?, delivery.attempt()).await
            }
        }
    }

    async fn with_lease(
        &self,
        job: &Job,
        delivery: &Delivery,
        work: impl AsyncFnOnce(&Lease) -> Result<Next>,
    ) -> Result<()> {
        let Some(lease) = self.bus.lease(job, Some(delivery)).await? else {
            // Never an ack: the run under way may have read its desired state before this task was published.
            return delivery.again_in(Schedule::BUSY.delay(delivery.attempt())).await;
        };
        let Some(outcome) = lease.guard(Some(delivery), Box::pin(work(&lease))).await else {
            // Even a late ack would remove the task, which may be another worker's by now.
            warn!("lost the lease, and stopped the run");
            lease.abandon();
            return Ok(());
        };
        let next = outcome.unwrap_or_else(|error| {
            warn!("{error:#}; the task will come again");
            Next::Retry
        });
        let failures = match next {
            Next::Done | Next::Again(_) => 0,
            Next::NotNow(_) | Next::GivenUp => lease.failures(),
            Next::Retry | Next::RetryIn(_) | Next::Parked => lease.failures().saturating_add(1),
        };
        let was_ours = match next {
            Next::GivenUp | Next::NotNow(_) => lease.release_unused().await?,
            _ => lease.release(failures).await?,
        };
        if was_ours { settle(delivery, next, failures).await } else { Ok(()) }
    }
}

async fn settle(delivery: &Delivery, next: Next, failures: u32) -> Result<()> {
    match next {
        Next::Done | Next::Parked | Next::GivenUp => delivery.done().await,
        Next::Again(delay) | Next::NotNow(delay) | Next::RetryIn(delay) => delivery.again_in(delay).await,
        Next::Retry => delivery.again_in(Schedule::FAILURE.delay(failures)).await,
    }
}
