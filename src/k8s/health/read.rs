//! Reads all that health depends on.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    live::{Live, World},
    nodes, workloads,
};
use crate::{
    clients::kube::{Discovery, Kind, Kube, KubeError, Namespace, Resource},
    k8s::workloads::{RESTARTABLE, Workload},
    waves::Pods,
};

/// A change to these kinds is watched for. A change to any other kind is left to rechecks and the resync.
pub const WATCHED: [Kind; 9] = [
    Kind::DEPLOYMENT,
    Kind::STATEFUL_SET,
    Kind::DAEMON_SET,
    Kind::DEPLOYMENT_CONFIG,
    Kind::JOB,
    Kind::CLAIM,
    Kind::v1("", "Service", "services"),
    Kind::AUTOSCALER,
    Kind::DEFINITION,
];
/// Objects of these kinds are healthy by existing, so they are not even read.
pub const INERT: [&str; 9] =
    ["ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding", "NetworkPolicy", "CronJob", "Ingress", "Route"];

/// The objects of `kinds` that `is_judged` picks, with their pods and whatever else they wait for.
pub async fn read(
    kube: &Kube,
    namespace: &Namespace,
    discovery: &Discovery,
    kinds: Vec<&Resource>,
    is_judged: impl Fn(&Resource, &ObjectMeta) -> bool,
) -> Result<World, KubeError> {
    read_as_allowed(kube, namespace, discovery, kinds, is_judged, false).await
}

/// Reads the workloads among `pods`, and those that use a Secret or ConfigMap among them.
///
/// A workload that runs no pods, or keeps its old ones, says nothing of a change, and is left out.
pub async fn read_replaced(kube: &Kube, namespace: &Namespace, pods: &Pods) -> Result<World, KubeError> {
    let discovery = kube.discovery(&namespace.access, |_| true).await?;
    let served = |kind: &Kind| discovery.find(&Resource::from(*kind).api_version, kind.name);
    let kinds = RESTARTABLE.iter().filter_map(served).collect();
    let mut world = read_as_allowed(kube, namespace, &discovery, kinds, |_, _| true, true).await?;
    world.deployed.retain(|live| {
        let Some(kind) = RESTARTABLE.iter().find(|kind| kind.name == live.id.kind) else { return false };
        let workload = Workload { kind: kind.name, name: live.id.name.to_string(), body: json!({"spec": live.spec}) };
        let is_replaced = pods.includes(kind.name, &workload.name)
            || workload.uses().iter().any(|used| pods.includes(used.store.kind(), used.name));
        is_replaced && live.spec["replicas"] != 0 && workload.keeps_its_pods().is_none()
    });
    Ok(world)
}

/// With `may_lack_pods`, the token needs no right to list pods. A crash then shows only when the rollout times out.
async fn read_as_allowed(
    kube: &Kube,
    namespace: &Namespace,
    discovery: &Discovery,
    mut kinds: Vec<&Resource>,
    is_judged: impl Fn(&Resource, &ObjectMeta) -> bool,
    may_lack_pods: bool,
) -> Result<World, KubeError> {
    kinds.retain(|resource| !INERT.contains(&&*resource.kind));
    let lists = try_join_all(kinds.iter().map(|resource| list::<Value>(kube, namespace, Some(resource)))).await?;
    let mut deployed = Vec::new();
    let mut definitions = HashMap::new();
    for (resource, objects) in kinds.iter().zip(lists) {
        let all = objects.into_iter().map(|object| Live::new(resource, object));
        let before = deployed.len();
        deployed.extend(all.filter(|live| is_judged(resource, &live.metadata)));
        let has_judged_objects = deployed.len() > before;
        if has_judged_objects
            && resource.group.contains('.')
            && let Some(metadata) = definition_metadata(kube, namespace, resource).await?
        {
            definitions.insert((resource.group.clone(), resource.kind.clone()), metadata);
        }
    }

    // A kind is listed only if some deployed object depends on it.
    let if_any = |dependents: &[&str], api_version, kind| {
        let is_needed = deployed.iter().any(|live| dependents.contains(&live.builtin_kind()));
        if is_needed { discovery.find(api_version, kind) } else { None }
    };
    let with_pods = ["Deployment", "DeploymentConfig", "StatefulSet", "DaemonSet", "Job", "Pod", "Service"];
    // Children are listed after their owners, so that a new generation never meets an older list of its children.
    let children = tokio::try_join!(
        list(kube, namespace, if_any(&["Deployment"], "apps/v1", "ReplicaSet")),
        list(kube, namespace, if_any(&with_pods, "v1", "Pod"))
    );
    let (replica_sets, pods) = match children {
        Err(error) if may_lack_pods && error.code() == Some(403) => Default::default(),
        listed => listed?,
    };
    let class_kind = if_any(&["PersistentVolumeClaim"], "storage.k8s.io/v1", "StorageClass");
    let storage_classes = unless_forbidden(list(kube, namespace, class_kind).await)?;
    let awaits_nodes = |live: &Live| live.builtin_kind() == "DaemonSet" && !workloads::is_on_every_node(live);
    let nodes_in_service = match discovery.find("v1", "Node") {
        Some(resource) if deployed.iter().any(awaits_nodes) => nodes_in_service(kube, namespace, resource).await?,
        _ => None,
    };
    Ok(World { now: Timestamp::now(), deployed, replica_sets, pods, definitions, storage_classes, nodes_in_service })
}

fn unless_forbidden<T>(outcome: Result<T, KubeError>) -> Result<Option<T>, KubeError> {
    match outcome {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns `None` if the resource has no definition, or the token may not read it.
async fn definition_metadata(
    kube: &Kube,
    namespace: &Namespace,
    resource: &Resource,
) -> Result<Option<ObjectMeta>, KubeError> {
    let read = kube.object(&namespace.access, &Kind::DEFINITION.into(), &namespace.name, &resource.definition()).await;
    let Some(mut definition) = unless_forbidden(read)?.flatten() else { return Ok(None) };
    Ok(serde_json::from_value(definition["metadata"].take()).ok())
}

/// Returns `None` if the token may not list the nodes.
async fn nodes_in_service(
    kube: &Kube,
    namespace: &Namespace,
    resource: &Resource,
) -> Result<Option<HashSet<String>>, KubeError> {
    let Some(all) = unless_forbidden(list::<Node>(kube, namespace, Some(resource)).await)? else { return Ok(None) };
    Ok(Some(all.into_iter().filter(nodes::is_in_service).filter_map(|node| node.metadata.name).collect()))
}

async fn list<T: DeserializeOwned>(
    kube: &Kube,
    namespace: &Namespace,
    resource: Option<&Resource>,
) -> Result<Vec<T>, KubeError> {
    let Some(resource) = resource else { return Ok(Vec::new()) };
    kube.objects(&namespace.access, resource, &namespace.name, &BTreeMap::new()).await
}
