//! The task protocol: decode, lease, work, release, and only then acknowledge.

use anyhow::Result;
use tracing::{Instrument, info_span, warn};

use super::{Engine, Next, target::Task};
use crate::{
    bus::{Delivery, Job, Lease, Queue},
    retry::Schedule,
    telemetry::trace,
};

impl Engine {
    pub(super) async fn handle(&self, queue: &Queue, delivery: Delivery) {
        let span = trace::continued(info_span!("task", topic = delivery.topic()), delivery.traceparent());
        let handled = async {
            let outcome = match queue {
                _ if self.draining.is_cancelled() => delivery.again_in(Schedule::BUSY.delay(1)).await,
                Queue::Events => self.ingest(&delivery).await,
                _ => self.perform(&delivery).await,
            };
            if let Err(error) = outcome {
                warn!("{error:#}; the task will come again");
                delivery.again_in(Schedule::FAILURE.delay(delivery.attempt())).await.ok();
            }
        };
        handled.instrument(span).await;
    }

    pub(super) async fn set_aside(&self, delivery: &Delivery, reason: String) -> Result<()> {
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
                self.alone(&job, delivery, async |lease| self.dispatch(lease, delivery.published()).await).await
            }
            Job::Resync => self.alone(&job, delivery, async |_| self.resync().await).await,
            Job::Plan { reference } => {
                self.alone(&job, delivery, async |lease| self.plan(reference, delivery, lease).await).await
            }
            Job::Reconcile { lane, trigger, target } => {
                let task = Task { target, lane: *lane, trigger: *trigger, is_repeated: delivery.attempt() > 1 };
                self.alone(&job, delivery, async |lease| self.run_target(task, lease).await).await
            }
            // It is safe to run twice at once, and a lease would leave a key behind for every push.
            Job::Summary { commit } => {
                settle(delivery, self.summarise(commit, delivery).await?, delivery.attempt()).await
            }
        }
    }

    /// Does `work` under the job's lease.
    async fn alone(
        &self,
        job: &Job,
        delivery: &Delivery,
        work: impl AsyncFnOnce(&Lease) -> Result<Next>,
    ) -> Result<()> {
        let Some(lease) = self.bus.lease(job).await? else {
            // Never an ack: the run under way may have read its desired state before this task was published.
            return delivery.again_in(Schedule::BUSY.delay(delivery.attempt())).await;
        };
        let Some(outcome) = lease.guard(Some(delivery), work(&lease)).await else {
            // Even a late ack would remove the task, which may be another worker's by now.
            warn!("lost the lease, and stopped the run");
            return Ok(());
        };
        let next = outcome.unwrap_or_else(|error| {
            warn!("{error:#}; the task will come again");
            Next::Retry
        });
        let failures = match next {
            Next::Done | Next::Again(_) => 0,
            Next::NotNow(_) => lease.failures(),
            Next::Retry | Next::RetryIn(_) => lease.failures().saturating_add(1),
        };
        if lease.release(failures).await? { settle(delivery, next, failures).await } else { Ok(()) }
    }
}

async fn settle(delivery: &Delivery, next: Next, failures: u32) -> Result<()> {
    match next {
        Next::Done => delivery.done().await,
        Next::Again(delay) | Next::NotNow(delay) | Next::RetryIn(delay) => delivery.again_in(delay).await,
        Next::Retry => delivery.again_in(Schedule::FAILURE.delay(failures)).await,
    }
}
