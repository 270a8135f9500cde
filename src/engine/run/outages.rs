//! Tells an outage of a service from the failures of a few targets, by what this worker has seen.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    bus::{Bus, Job, Lane, TargetState, since},
    engine::next::Next,
    model::{Status, Target},
};

/// Up to this many targets retry by themselves.
const FEW: usize = 8;
const MEMORY: Duration = Duration::from_secs(60);

/// When each target has last failed, by the service that has failed it.
#[derive(Default)]
pub struct Outages(Mutex<HashMap<String, HashMap<Target, Instant>>>);

impl Outages {
    /// Parks the target if the service is down for many, and returns whether it has.
    pub async fn park(&self, bus: &Bus, service: &str, lane: Lane, target: &Target) -> Result<bool> {
        let is_outage =
            self.is_widespread(service, target) || bus.is_queued(&Job::Probe { service: service.into() }).await?;
        if is_outage {
            bus.park(service, lane, target).await?;
        }
        Ok(is_outage)
    }

    /// Notes a failure, and returns whether more than a few targets have lately failed on that service.
    fn is_widespread(&self, service: &str, target: &Target) -> bool {
        let mut services = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let failed = services.entry(service.into()).or_default();
        failed.retain(|_, at| at.elapsed() < MEMORY);
        if failed.len() <= FEW {
            failed.insert(target.clone(), Instant::now());
        }
        failed.len() > FEW
    }
}

/// A parked target gets one more run when the grace is over, since only a run can announce an incident.
pub fn next_when_parked(last: &TargetState, grace: Duration) -> Next {
    let failing = last.history.incident.as_ref().filter(|incident| incident.status == Status::Failed);
    let lasted = failing.map_or(Duration::ZERO, |incident| since(incident.status_since));
    match grace.checked_sub(lasted) {
        Some(rest) => Next::RetryIn(rest + Duration::from_secs(1)),
        None => Next::Parked,
    }
}
