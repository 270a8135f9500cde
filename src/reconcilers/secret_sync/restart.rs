//! Restarts the workloads that use a Secret whose data have changed.

use kube::api::{Api, DynamicObject, ListParams, Patch, PatchParams};
use serde_json::json;

use super::{
    SecretSync,
    desired::Namespace,
    marks::RESTART_PENDING,
    needs::{Workload, Workloads},
};
use crate::{
    clients::kube::{
        Kind, KubeError,
        pod::{PodSpec, Store, items},
        unless_absent,
    },
    model::{Code, Finding},
};

const RESTARTED: Code = Code::info("restarted");
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const WORKLOADS: [Kind; 4] = [Kind::DEPLOYMENT, Kind::STATEFUL_SET, Kind::DAEMON_SET, Kind::DEPLOYMENT_CONFIG];

const DERIVED_FROM: [&str; 6] = ["ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"];

impl SecretSync {
    /// The Secret is read anew, since only its mark proves that the write happened. The mark goes last, and its time
    /// is the restart's, so a repeat restarts nothing twice. One workload that fails does not keep the others waiting.
    pub(super) async fn restart_users(&self, namespace: &Namespace, name: &str) -> Result<Vec<Finding>, Finding> {
        let Some(mut secret) = self.secret(namespace, name).await? else { return Ok(Vec::new()) };
        let Some(time) = secret.metadata.annotations.as_mut().and_then(|marks| marks.remove(RESTART_PENDING)) else {
            return Ok(Vec::new());
        };

        let mut findings = Vec::new();
        for kind in WORKLOADS {
            let failure = |what: &str, error: KubeError| {
                error.finding(&format!("restart {what} for Secret `{name}`"), &namespace.access)
            };
            let workloads = self.workloads(namespace, kind).await.unwrap_or_else(|error| {
                findings.push(failure(kind.plural, error));
                Vec::new()
            });
            for workload in workloads.iter().filter(|workload| awaits_restart(kind, workload, name, &time)) {
                let workload = workload.metadata.name.as_deref().unwrap_or_default();
                findings.push(match self.restart(namespace, kind, workload, &time).await {
                    Ok(()) => {
                        RESTARTED.finding(format!("restarted {}/{workload}, which uses Secret `{name}`", kind.name))
                    }
                    Err(error) => failure(&format!("{}/{workload}", kind.name), error),
                });
            }
        }
        if !findings.iter().any(Finding::is_error) {
            findings.extend(self.update(namespace, &secret).await.err());
        }
        Ok(findings)
    }

    /// Whatever runs pods or will, except what has ended, and what is made by another of these.
    pub(super) async fn live_workloads(&self, namespace: &Namespace) -> Workloads {
        let mut found = Vec::new();
        for kind in WORKLOADS.into_iter().chain([Kind::CRON_JOB, Kind::JOB, Kind::POD]) {
            let listed = self.workloads(namespace, kind).await.map_err(|error| {
                error.finding(&format!("list the {}, to see which keys they need,", kind.plural), &namespace.access)
            })?;
            let is_live = |DynamicObject { metadata, data, .. }: &DynamicObject| {
                let is_true = |name| {
                    items(&data["status"]["conditions"]).any(|one| one["type"] == name && one["status"] == "True")
                };
                let has_ended = is_true("Complete")
                    || is_true("Failed")
                    || matches!(data["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
                let is_derived =
                    metadata.owner_references.iter().flatten().any(|owner| DERIVED_FROM.contains(&&*owner.kind));
                metadata.deletion_timestamp.is_none() && !has_ended && !is_derived
            };
            found.extend(listed.into_iter().filter(is_live).map(|object| Workload {
                kind: kind.name,
                name: object.metadata.name.unwrap_or_default(),
                body: object.data,
            }));
        }
        Ok(found)
    }

    async fn workloads(&self, namespace: &Namespace, kind: Kind) -> Result<Vec<DynamicObject>, KubeError> {
        // Asked first, because a narrow role gets 403, not 404, for a kind that the cluster does not have.
        if kind.group == Kind::DEPLOYMENT_CONFIG.group {
            let groups =
                self.kube.call(&namespace.access, |client| async move { client.list_api_groups().await }).await?;
            if groups.groups.iter().all(|group| group.name != kind.group) {
                return Ok(Vec::new());
            }
        }
        let list = |client| async move { api(client, namespace, kind).list(&ListParams::default()).await };
        Ok(self.kube.call(&namespace.access, list).await?.items)
    }

    async fn restart(&self, namespace: &Namespace, kind: Kind, name: &str, time: &str) -> Result<(), KubeError> {
        let patch = &Patch::Merge(json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: time}}}}}));
        let options = &PatchParams { field_manager: Some("trueup".into()), ..PatchParams::default() };
        let request = |client| async move { api(client, namespace, kind).patch_metadata(name, options, patch).await };
        unless_absent(self.kube.call(&namespace.access, request).await).map(drop)
    }
}

fn api(client: kube::Client, namespace: &Namespace, kind: Kind) -> Api<DynamicObject> {
    Api::namespaced_with(client, &namespace.name, &kind.resource())
}

fn awaits_restart(kind: Kind, workload: &DynamicObject, secret: &str, time: &str) -> bool {
    let uses = PodSpec::of(kind.name, &workload.data).map(|pod| pod.uses()).unwrap_or_default();
    workload.data["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] != time
        && uses.iter().any(|used| used.store == Store::Secret && used.name == secret)
}
