//! Whether a target's last report still holds, so that it need not be run. No write ever rests on this.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::live_versions::LiveVersions;
use crate::{
    bus::{Inputs, Policy, TargetState, since},
    clients::{Clients, vault::Vault},
    engine::{cache::DesiredStateCache, settings::Settings},
    framework::{DesiredTarget, Endpoint},
    model::{Report, Status},
    reads::{Reads, Source, Version},
    repo::Reference,
};

pub struct Verifier {
    pub live_versions: LiveVersions,
    vault: Arc<Vault>,
    cache: Arc<DesiredStateCache>,
    settings: Arc<Settings>,
}

impl Verifier {
    pub fn new(clients: &Clients, cache: Arc<DesiredStateCache>, settings: Arc<Settings>) -> Self {
        Self { live_versions: LiveVersions::new(clients.kube.clone()), vault: clients.vault.clone(), cache, settings }
    }

    /// Returns what to store with the report of a run. Only `in-sync` is trusted to last.
    pub fn inputs(&self, report: &Report, desired: &DesiredTarget, reads: Reads) -> Option<Inputs> {
        let lasts = self.cache.registry.has_noted_reads(&report.target.reconciler)
            && report.status == Status::InSync
            && !report.facts.may_change_with_time();
        lasts.then(|| Inputs {
            read_at: Timestamp::now(),
            desired: version(desired, &self.settings.policy),
            reads: reads.sources,
            seen: reads.objects,
        })
    }

    /// Returns the last report, if all that it rests on was still the same at some moment after `moment`.
    pub async fn report_if_unchanged<'a>(
        &self,
        moment: Instant,
        desired: &DesiredTarget,
        last: &'a TargetState,
    ) -> Option<&'a Report> {
        let (report, inputs) = last.report.as_ref().zip(last.inputs.as_ref())?;
        // The interval is spread out, so that not all the full checks fall into one resync.
        let longest = self.settings.config.worker.full_check_interval.0.mul_f64(1.0 - fastrand::f64() / 2.0);
        let is_due = last.run.next.is_some() || since(inputs.read_at) >= longest;
        if is_due || inputs.desired != version(desired, &self.settings.policy) {
            return None;
        }
        let endpoints = desired.describe().endpoints;
        let is_polling = self.settings.config.vault.polls_per_second > 0;
        let mut is_unchanged = true;
        for (source, version) in &inputs.reads {
            let is_followed =
                matches!(source, Source::Vault(path) if report.facts.vault_versions.contains_key(&**path));
            // The poll of Vault wakes the target if such an entry changes.
            if is_polling && is_followed {
                continue;
            }
            match self.version_now(moment, source, &endpoints).await {
                Some(now) if now == *version => {}
                Some(_) => return None,
                // The loop goes on, so that the other lists still get their next page.
                None => is_unchanged = false,
            }
        }
        is_unchanged.then_some(report)
    }

    /// Addresses and credentials come from the desired state, never from what the broker has stored.
    async fn version_now(&self, since: Instant, source: &Source, endpoints: &[Endpoint]) -> Option<Version> {
        let access = |cluster: &str| {
            endpoints.iter().find_map(|endpoint| match endpoint {
                Endpoint::Cluster(access) if access.cluster == cluster => Some(access),
                _ => None,
            })
        };
        match source {
            Source::List(of) => self.live_versions.objects(since, access(&of.0)?, of, None).await,
            Source::Kinds(cluster) => self.live_versions.kinds(access(cluster)?).await,
            Source::Object(of, name) => self.live_versions.objects(since, access(&of.0)?, of, Some(name)).await,
            Source::Branch(repository, branch) => {
                let remote = endpoints.iter().find_map(|endpoint| match endpoint {
                    Endpoint::Repository(remote) if remote.identity() == repository => Some(remote),
                    _ => None,
                })?;
                self.live_versions.branch(since, &self.cache.mirror, remote, &Reference::branch(branch).ok()?).await
            }
            Source::Vault(path) => self.vault.newest_version(path).await.ok()?.map(|newest| newest.version()),
        }
    }
}

/// Returns a hash of the desired state's `Debug` text, which has the line numbers that findings quote and a digest
/// leaves out. A needless difference only costs a run.
pub fn version(desired: &DesiredTarget, policy: &Policy) -> Version {
    Version::of(format_args!("{} {policy:?} {desired:?}", env!("CARGO_PKG_VERSION")))
}
