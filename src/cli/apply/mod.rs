//! What `apply` obeys: the age of its data, the deletion brake, and with a broker the workers' leases, pauses and orders.

mod brake;
mod freshness;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

pub use self::{brake::Counted, freshness::Freshness};
use crate::{
    bus::{Bus, Job, Lane, Lease, Pause, Trigger},
    engine::Unpaused,
    framework::{Brake, Fence, Mode, Occasion, Run},
    model::{Code, DataVersion, Finding, Report, Target},
};

const LEASE_POLL: Duration = Duration::from_millis(200);

pub struct Applier<'a> {
    /// Its mode is replaced for each target.
    pub run: Run<'a>,
    pub freshness: Freshness,
    pub bus: Option<Bus>,
}

impl Applier<'_> {
    pub async fn report(&self, target: &Target, brake: Option<&dyn Brake>) -> Report {
        let run = Run { brake, ..self.run };
        let writes = self.run.desired_state.desired(target).is_some_and(|desired| desired.is_applied);
        let Some(bus) = self.bus.as_ref().filter(|_| writes && !target.is_catalog()) else {
            let fence = Guards { freshness: &self.freshness, workers: None };
            return Run { mode: Mode::Apply(&fence), ..run }.report(target).await;
        };
        Box::pin(self.beside_workers(bus, run, target)).await.unwrap_or_else(|error| {
            let findings = vec![Code::UNREACHABLE.finding(format!("{error:#}"))];
            Report::new(target.clone(), run.commit.cloned(), false, Vec::new(), findings)
        })
    }

    async fn beside_workers(&self, bus: &Bus, run: Run<'_>, target: &Target) -> Result<Report> {
        let lease = lease(bus, target, run.timeout).await?;
        let orders = Pause::orders_for(&bus.pauses().await?, target);
        let workers = Unpaused { bus, target, lease: &lease, orders: &orders };
        let fence = Guards { freshness: &self.freshness, workers: Some(workers) };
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
    workers: Option<Unpaused<'a>>,
}

impl Fence for Guards<'_> {
    fn objection<'a>(&'a self, written_from: &'a BTreeSet<DataVersion>) -> BoxFuture<'a, Option<Finding>> {
        let objection = async move {
            let stale = written_from.iter().rev().find_map(|version| self.freshness.against_live(version));
            let Some(workers) = &self.workers else { return stale };
            let behind = match workers.bus.head().await {
                Ok(head) => head.value.and_then(|head| self.freshness.against_workers(&head.commit)),
                Err(error) => Some(Code::UNREACHABLE.finding(format!("{error:#}"))),
            };
            workers.objection(written_from).await.or(stale).or(behind)
        };
        objection.boxed()
    }

    fn holds(&self) -> bool {
        self.workers.as_ref().is_none_or(Fence::holds)
    }
}
