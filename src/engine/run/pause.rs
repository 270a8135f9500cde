//! How a pause meets a run: one that is there first makes the run dry, and a later one keeps its plan back.

use futures::{FutureExt, future::BoxFuture};

use crate::{
    bus::{Bus, Lease, Pause},
    framework::{Fence, Proposal},
    model::{Code, Finding, Order, Report, Status, Target},
};

/// The fence of a run that began with no pause in force.
pub struct PauseFence<'a> {
    pub bus: &'a Bus,
    pub target: &'a Target,
    pub lease: &'a Lease,
    /// The orders that the run goes by.
    pub orders: &'a [Order],
}

impl Fence for PauseFence<'_> {
    fn objection<'a>(&'a self, _: Proposal<'a>) -> BoxFuture<'a, Option<Finding>> {
        let objection = |all: anyhow::Result<Vec<Pause>>| match all {
            Ok(all) if Pause::orders_for(&all, self.target) != self.orders => {
                Some(Code::PAUSED.finding("an operator has given or ended an order during the run"))
            }
            Ok(all) => Pause::holding(&all, self.target).map(|pause| finding(pause, self.target)),
            Err(error) => Some(Code::UNREACHABLE.finding(format!("cannot read the pauses: {error:#}"))),
        };
        self.bus.pauses().map(objection).boxed()
    }

    fn has_lease(&self) -> bool {
        self.lease.is_valid()
    }
}

/// The report of a run that `pause` has made dry says what is kept back, and why.
pub fn explained(mut report: Report, pause: Option<&Pause>) -> Report {
    let Some(pause) = pause else { return report };
    report.dry_run = false;
    if !report.actions.is_empty() {
        report.findings.push(finding(pause, &report.target));
    }
    if report.status == Status::Planned {
        report.status = Status::Held;
    }
    report
}

fn finding(pause: &Pause, target: &Target) -> Finding {
    Code::PAUSED.finding(pause.to_string()).help(pause.cure_for(target))
}
