//! What has come of the pods that a target has replaced, for a reconciler that does not judge them.

use super::DesiredState;
use crate::{
    clients::kube::Kube,
    k8s::health::{self, Disclosure},
    model::{Code, Finding, Target},
    waves::Pods,
};

pub enum PodHealth {
    /// Nothing runs that the change concerns.
    NoPods,
    RollingOut,
    Healthy,
    Failing(Finding),
    Unreadable(Finding),
}

impl DesiredState {
    pub async fn pod_health(&self, kube: &Kube, target: &Target, pods: &Pods) -> PodHealth {
        let Some(namespace) = self.namespace_of(target) else { return PodHealth::NoPods };
        let world = match health::read_replaced(kube, &namespace, pods).await {
            Ok(world) if world.deployed.is_empty() => return PodHealth::NoPods,
            Ok(world) => world,
            Err(error) => return PodHealth::Unreadable(error.finding("read the workloads", &namespace.access)),
        };
        // A workload may be named after a secret parameter, so only words that the data show are repeated.
        let app = self.owner(target).map(|owner| owner.app);
        let names = self.staged_in(target.namespace_path()).map(|target| &*target.name).chain(app.as_deref());
        let words = Disclosure::OnlyWords(names.flat_map(|name| name.split(['/', '-'])).map(Into::into).collect());
        let findings = health::findings_within(&world, &words);
        match findings.iter().find(|finding| finding.is_error()) {
            Some(failure) => PodHealth::Failing(failure.clone()),
            None if findings.iter().any(|finding| Code::ROLLOUT_UNDER_WAY.is_of(finding)) => PodHealth::RollingOut,
            None => PodHealth::Healthy,
        }
    }
}
