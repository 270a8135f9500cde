//! Tells an outage of a service from the failures of a few targets, by what this worker has seen.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::model::Target;

/// Up to this many targets retry by themselves.
const FEW: usize = 8;
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Outages(Mutex<HashMap<String, HashMap<Target, Instant>>>);

impl Outages {
    /// Notes a failure, and returns whether more than a few targets have lately failed on that service.
    pub fn is_widespread(&self, service: &str, target: &Target) -> bool {
        let mut services = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let failed = services.entry(service.into()).or_default();
        failed.retain(|_, at| at.elapsed() < MEMORY);
        if failed.len() <= FEW {
            failed.insert(target.clone(), Instant::now());
        }
        failed.len() > FEW
    }
}
