//! `apply` obeys the age of its data and the deletion brake. With a broker, it also obeys the workers' leases, pauses
//! and orders.

mod admission;
mod brake;
mod freshness;
pub mod passes;
mod waves;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

pub use self::{admission::Admission, brake::Counted, freshness::Freshness};
use crate::{
    bus::{Bus, Job, Lane, Lease, Pause, Trigger},
    clients::kube::Kube,
    engine::PauseFence,
    framework::{Brake, Fence, Mode, Proposal, Run, RunOptions},
    model::{Code, Finding, Report, Request, Target},
};

const LEASE_POLL: Duration = Duration::from_millis(200);

pub struct Applier<'a> {
    /// The template of each target's run. Its mode and brake are replaced.
    pub run: Run<'a>,
    pub freshness: Freshness,
    pub bus: Option<Bus>,
    pub kube: &'a Kube,
}

impl Applier<'_> {
    pub async fn report(&self, target: &Target, brake: Option<&dyn Brake>, admission: &Admission) -> Report {
        let run = Run { brake, ..self.run };
        let writes = self.run.desired_state.is_applied(target);
        if writes
            && !target.is_catalog()
            && let Some(bus) = &self.bus
        {
            return Box::pin(self.beside_workers(bus, run, target, admission)).await.unwrap_or_else(|error| {
                Report::new(target.clone(), run.commit.cloned(), false, Vec::new(), vec![broker_failure(&error)])
            });
        }
        let fence = ApplyFence { freshness: &self.freshness, admission, workers: None };
        Run { mode: Mode::Apply(&fence), ..run }.report(target).await
    }

    async fn beside_workers(&self, bus: &Bus, run: Run<'_>, target: &Target, admission: &Admission) -> Result<Report> {
        let lease = lease(bus, target, run.timeout).await?;
        let orders = Pause::orders_for(&bus.pauses().await?, target);
        let workers = PauseFence { bus, target, lease: &lease, orders: &orders };
        let fence = ApplyFence { freshness: &self.freshness, admission, workers: Some(workers) };
        let run = Run { mode: Mode::Apply(&fence), options: RunOptions { orders: &orders, ..run.options }, ..run };
        let report =
            lease.guard(None, Box::pin(run.report(target))).await.context("the lease on this target ran out")?;
        // An error is ignored, since the lease runs out by itself, and the report must still tell what was written.
        lease.release_unused().await.ok();
        Ok(report)
    }
}

async fn lease(bus: &Bus, target: &Target, patience: Duration) -> Result<Lease> {
    let job = Job::Reconcile { lane: Lane::Changes, trigger: Trigger::Command, target: target.clone() };
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        if let Some(lease) = bus.lease(&job, None).await? {
            return Ok(lease);
        }
        sleep(LEASE_POLL).await;
    }
    bail!("a worker is still running this target")
}

fn broker_failure(error: &anyhow::Error) -> Finding {
    Code::UNREACHABLE.finding(format!("{error:#}"))
}

struct ApplyFence<'a> {
    freshness: &'a Freshness,
    admission: &'a Admission,
    workers: Option<PauseFence<'a>>,
}

impl ApplyFence<'_> {
    /// `apply` must not bring what the workers keep from a target, because of a wave or a rollback.
    async fn kept_back(workers: &PauseFence<'_>) -> Option<Finding> {
        if workers.orders.iter().any(|order| matches!(order.request, Request::Undo(_))) {
            return Some(
                Code::PAUSED.finding("a rollback holds this target").help("end it with `trueup rollback --release`"),
            );
        }
        let state = match workers.bus.target_state(workers.target).await {
            Ok(state) => state?,
            Err(error) => return Some(broker_failure(&error)),
        };
        let staging = state.staging?;
        let cause = staging.waits_for.first()?;
        let words = format!("the workers keep {cause} from this target until its wave has come");
        Some(Code::WAVE_HALTED.finding(words).help("to let it through, run `trueup proceed`"))
    }
}

impl Fence for ApplyFence<'_> {
    fn objection<'a>(&'a self, proposal: Proposal<'a>) -> BoxFuture<'a, Option<Finding>> {
        let objection = async move {
            let stale = proposal.written_from.iter().rev().find_map(|version| self.freshness.against_live(version));
            let Some(workers) = &self.workers else { return stale.or_else(|| self.admission.objection(proposal)) };
            let behind = match workers.bus.head().await {
                Ok(head) => head.value.and_then(|head| self.freshness.against_workers(&head.commit)),
                Err(error) => Some(broker_failure(&error)),
            };
            if let Some(objection) = workers.objection(proposal).await.or(stale).or(behind) {
                return Some(objection);
            }
            Self::kept_back(workers).await.or_else(|| self.admission.objection(proposal))
        };
        objection.boxed()
    }

    fn has_lease(&self) -> bool {
        self.workers.as_ref().is_none_or(Fence::has_lease)
    }
}
