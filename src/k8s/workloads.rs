//! The live objects of a namespace that run pods, or will.

use serde_json::Value;

use super::pod::{PodSpec, Use, items};
use crate::{
    clients::kube::{Access, Kind, Kube, KubeError, Namespace},
    model::Finding,
};

/// The kinds that a change to their pod template restarts.
pub const RESTARTABLE: [Kind; 4] = [Kind::DEPLOYMENT, Kind::STATEFUL_SET, Kind::DAEMON_SET, Kind::DEPLOYMENT_CONFIG];
const DERIVED_FROM: [&str; 6] = ["ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"];

pub struct Workload {
    pub kind: &'static str,
    pub name: String,
    pub body: Value,
}

impl Workload {
    pub fn uses(&self) -> Vec<Use<'_>> {
        PodSpec::of(self.kind, &self.body).map(|pod| pod.uses()).unwrap_or_default()
    }

    /// Why a change to its pod template replaces no pod.
    pub fn keeps_its_pods(&self) -> Option<&'static str> {
        let spec = &self.body["spec"];
        let rolls_on_change =
            !spec["triggers"].is_array() || items(&spec["triggers"]).any(|trigger| trigger["type"] == "ConfigChange");
        let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
        if spec["paused"] == true {
            Some("it is paused")
        } else if spec["updateStrategy"]["type"] == "OnDelete" {
            Some("its update strategy is `OnDelete`")
        } else if partition > 0 {
            Some("a `partition` holds some back")
        } else if !rolls_on_change {
            Some("it has no `ConfigChange` trigger")
        } else {
            None
        }
    }

    fn is_live(&self) -> bool {
        let metadata = &self.body["metadata"];
        let is_derived =
            items(&metadata["ownerReferences"]).any(|owner| DERIVED_FROM.iter().any(|kind| owner["kind"] == *kind));
        metadata["deletionTimestamp"].is_null() && outcome(&self.body).is_none() && !is_derived
    }
}

/// Whether a Job or Pod has succeeded. Returns `None` until it has ended.
pub fn outcome(live: &Value) -> Option<bool> {
    let status = &live["status"];
    let is_true = |name| items(&status["conditions"]).any(|one| one["type"] == name && one["status"] == "True");
    if is_true("Complete") || status["phase"] == "Succeeded" {
        Some(true)
    } else if is_true("Failed") || status["phase"] == "Failed" {
        Some(false)
    } else {
        None
    }
}

/// Lists the workloads of a namespace, except those that have ended and those that another workload has made.
pub async fn live(kube: &Kube, namespace: &Namespace) -> Result<Vec<Workload>, Finding> {
    let mut found = Vec::new();
    for kind in RESTARTABLE.into_iter().chain([Kind::CRON_JOB, Kind::JOB, Kind::POD]) {
        let listed = of_kind(kube, &namespace.access, &namespace.name, kind).await.map_err(|error| {
            error.finding(&format!("list the {}, to see which keys they need,", kind.plural), &namespace.access)
        })?;
        found.extend(listed.into_iter().filter(Workload::is_live));
    }
    Ok(found)
}

pub async fn of_kind(kube: &Kube, access: &Access, namespace: &str, kind: Kind) -> Result<Vec<Workload>, KubeError> {
    // The group is looked up first, because a narrow role gets 403, not 404, for a kind that the cluster lacks.
    if kind == Kind::DEPLOYMENT_CONFIG && !kube.serves_group(access, kind.group).await? {
        return Ok(Vec::new());
    }
    let workload = |body: Value| Workload {
        kind: kind.name,
        name: body["metadata"]["name"].as_str().unwrap_or_default().into(),
        body,
    };
    Ok(kube.objects(access, &kind.into(), namespace, &Default::default()).await?.into_iter().map(workload).collect())
}
