//! How a pause meets a run: one that is there first makes the run dry, and a later one keeps its plan back.

use futures::{FutureExt, future::BoxFuture};

use crate::{
    bus::{Bus, Lease, Pause},
    framework::Fence,
    model::{Code, Finding, Report, Status, Target},
};

/// The fence of a run that began with no pause in force.
pub struct Unpaused<'a> {
    pub bus: &'a Bus,
    pub target: &'a Target,
    pub lease: &'a Lease,
    /// That of the rollback which the run goes by.
    pub rollback: Option<jiff::Timestamp>,
}

impl Fence for Unpaused<'_> {
    fn objection(&self) -> BoxFuture<'_, Option<Finding>> {
        let objection = |all: anyhow::Result<Vec<Pause>>| match all {
            Ok(all) if Pause::rollback_of(&all, self.target).map(|hold| hold.since) != self.rollback => {
                Some(Code::PAUSED.finding("a rollback has begun or ended during the run"))
            }
            Ok(all) => Pause::holding(&all, self.target).map(finding),
            Err(error) => Some(Code::UNREACHABLE.finding(format!("cannot read the pauses: {error:#}"))),
        };
        self.bus.pauses().map(objection).boxed()
    }

    fn holds(&self) -> bool {
        self.lease.is_valid()
    }
}

/// The report of a run that `pause` has made dry says what is kept back, and why.
pub fn explained(mut report: Report, pause: Option<&Pause>) -> Report {
    let Some(pause) = pause else { return report };
    report.dry_run = false;
    if !report.actions.is_empty() {
        report.findings.push(finding(pause));
    }
    if report.status == Status::Planned {
        report.status = Status::Held;
    }
    report
}

/// Says who has rolled the target back, and why.
pub fn attributed(mut report: Report, rollback: Option<&Pause>) -> Report {
    for (finding, hold) in report.findings.iter_mut().filter(|finding| Code::ROLLED_BACK.is_of(finding)).zip(rollback) {
        *finding = Code::ROLLED_BACK.finding(format!("{}; {hold}", finding.message)).help(hold.resume_command());
    }
    report
}

fn finding(pause: &Pause) -> Finding {
    Code::PAUSED.finding(pause.to_string()).help(pause.resume_command())
}
