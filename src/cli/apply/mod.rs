//! What `apply` obeys: the age of its data, the deletion brake, and with a broker the workers' leases, pauses and orders.

mod admission;
mod brake;
mod freshness;
mod waves;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

pub use self::{admission::Admission, brake::Counted, freshness::Freshness};
use crate::{
    bus::{Bus, Job, Lane, Lease, Pause, Trigger},
    clients::kube::Kube,
    engine::Unpaused,
    framework::{Brake, Fence, Mode, Occasion, Proposal, Run},
    model::{Code, Finding, Report, Request, Target},
};

const LEASE_POLL: Duration = Duration::from_millis(200);

pub struct Applier<'a> {
    /// Its mode is replaced for each target.
    pub run: Run<'a>,
    pub freshness: Freshness,
    pub bus: Option<Bus>,
    pub kube: &'a Kube,
}

impl Applier<'_> {
    pub async fn report(&self, target: &Target, brake: Option<&dyn Brake>, admission: &Admission) -> Report {
        let run = Run { brake, ..self.run };
        let writes = self.run.desired_state.desired(target).is_some_and(|desired| desired.is_applied);
        let Some(bus) = self.bus.as_ref().filter(|_| writes && !target.is_catalog()) else {
            let fence = Guards { freshness: &self.freshness, admission, workers: None };
            return Run { mode: Mode::Apply(&fence), ..run }.report(target).await;
        };
        Box::pin(self.beside_workers(bus, run, target, admission)).await.unwrap_or_else(|error| {
            let findings = vec![Code::UNREACHABLE.finding(format!("{error:#}"))];
            Report::new(target.clone(), run.commit.cloned(), false, Vec::new(), findings)
        })
    }

    async fn beside_workers(&self, bus: &Bus, run: Run<'_>, target: &Target, admission: &Admission) -> Result<Report> {
        let lease = lease(bus, target, run.timeout).await?;
        let orders = Pause::orders_for(&bus.pauses().await?, target);
        let workers = Unpaused { bus, target, lease: &lease, orders: &orders };
        let fence = Guards { freshness: &self.freshness, admission, workers: Some(workers) };
        let run = Run { mode: Mode::Apply(&fence), occasion: Occasion { orders: &orders, ..run.occasion }, ..run };
        let report =
            lease.guard(None, Box::pin(run.report(target))).await.context("the lease on this target ran out")?;
        // The lease runs out by itself, and the report must still tell what was written.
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

struct Guards<'a> {
    freshness: &'a Freshness,
    admission: &'a Admission,
    workers: Option<Unpaused<'a>>,
}

impl Guards<'_> {
    /// What the workers keep from a target, because of a wave or a rollback, `apply` does not bring either.
    async fn kept_back(workers: &Unpaused<'_>) -> Option<Finding> {
        if workers.orders.iter().any(|order| matches!(order.request, Request::Undo(_))) {
            return Some(
                Code::PAUSED.finding("a rollback holds this target").help("end it with `trueup rollback --release`"),
            );
        }
        match workers.bus.target_state(workers.target).await {
            Ok(state) => state?.staging?.waits_for.first().map(|cause| {
                let words = format!("the workers keep {cause} from this target until its wave has come");
                Code::WAVE_HALTED.finding(words).help("to let it through, run `trueup proceed`")
            }),
            Err(error) => Some(Code::UNREACHABLE.finding(format!("{error:#}"))),
        }
    }
}

impl Fence for Guards<'_> {
    fn objection<'a>(&'a self, proposal: Proposal<'a>) -> BoxFuture<'a, Option<Finding>> {
        let objection = async move {
            let stale = proposal.written_from.iter().rev().find_map(|version| self.freshness.against_live(version));
            let Some(workers) = &self.workers else { return stale.or_else(|| self.admission.objection(proposal)) };
            let behind = match workers.bus.head().await {
                Ok(head) => head.value.and_then(|head| self.freshness.against_workers(&head.commit)),
                Err(error) => Some(Code::UNREACHABLE.finding(format!("{error:#}"))),
            };
            let objection = workers.objection(proposal).await.or(stale).or(behind);
            match objection {
                None => Self::kept_back(workers).await.or_else(|| self.admission.objection(proposal)),
                some => some,
            }
        };
        objection.boxed()
    }

    fn holds(&self) -> bool {
        self.workers.as_ref().is_none_or(Fence::holds)
    }
}
