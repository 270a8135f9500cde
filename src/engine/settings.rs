//! What `serve` was started with.

use std::sync::Arc;

use secrecy::SecretString;
use smol_str::SmolStr;

use crate::{
    bus::{Lane, Policy, Queue},
    config::Config,
    model::Target,
    repo::{Reference, Remote},
    schema::Schemas,
};

pub struct Settings {
    pub config: Config,
    pub remote: Remote,
    pub branch: Reference,
    /// The reconcilers that this process runs.
    pub reconcilers: Vec<SmolStr>,
    pub policy: Policy,
    /// A webhook may prove itself with any one of these secrets.
    pub webhook_secrets: Vec<SecretString>,
    /// What unmerged branches are judged by.
    pub schemas: Option<Arc<Schemas>>,
}

impl Settings {
    /// Dispatch comes last, so that by the time it can run, it sees all of this worker's reconcilers as served.
    pub(super) fn queues(&self) -> Vec<Queue> {
        let reconcilers = self.reconcilers.iter().cloned().chain([Target::CATALOG.into()]);
        let targets =
            reconcilers.flat_map(|name| [Lane::Resync, Lane::Changes].map(|lane| Queue::Targets(lane, name.clone())));
        let plans = self.config.plans.enabled.then_some(Queue::Plans);
        targets
            .chain(plans)
            .chain([Queue::Events, Queue::Probes, Queue::Waves, Queue::Summaries, Queue::Resync, Queue::Dispatch])
            .collect()
    }
}
