//! The reconciler `rollout-status`: whether what a saas file has deployed is healthy.

mod health;
mod live;
mod pods;
#[cfg(test)]
mod tests;
mod verdict;
mod workloads;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use futures::future::try_join_all;
use jiff::Timestamp;
use live::{Live, World};
use serde::de::DeserializeOwned;

use super::{
    ownership,
    saas::{self, Destination},
};
use crate::{
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        kube::{Kind, Kube, KubeError, Resource, stamp},
    },
    model::Finding,
    reconcile::{Context, Endpoint, Halt, Objects, Origin, Plan, Reconciler, Watch},
};

const POD: Kind = Kind::v1("", "Pod", "pods");
/// Any other kind is left to rechecks and the resync.
const WATCHED: [Kind; 9] = [
    Kind::DEPLOYMENT,
    Kind::STATEFUL_SET,
    Kind::DAEMON_SET,
    Kind::DEPLOYMENT_CONFIG,
    Kind::v1("batch", "Job", "jobs"),
    Kind::v1("", "PersistentVolumeClaim", "persistentvolumeclaims"),
    Kind::v1("", "Service", "services"),
    Kind { version: "v2", ..Kind::v1("autoscaling", "HorizontalPodAutoscaler", "horizontalpodautoscalers") },
    Kind::DEFINITION,
];
/// They are healthy by existing, so they are not even read.
const INERT: [&str; 9] =
    ["ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding", "NetworkPolicy", "CronJob", "Ingress", "Route"];

pub struct RolloutStatus {
    kube: Arc<Kube>,
}

impl RolloutStatus {
    pub fn new(clients: &Clients) -> Self {
        Self { kube: clients.kube.clone() }
    }

    async fn read_world(&self, want: &Destination) -> Result<World, KubeError> {
        let discovery = self.kube.discovery(&want.namespace.access, |_| true).await?;
        let mut kinds = want.managed.kinds(&discovery).0;
        kinds.retain(|resource| !INERT.contains(&&*resource.kind) && (resource.is_namespaced || want.is_cluster_admin));
        let lists =
            try_join_all(kinds.iter().map(|resource| self.list::<serde_json::Value>(want, Some(resource)))).await?;
        let all = kinds
            .iter()
            .zip(lists)
            .flat_map(|(resource, list)| list.into_iter().map(|object| Live::new(resource, object)));
        let deployed: Vec<Live> = all
            .filter(|live| {
                ownership::deployer(&live.metadata) == Some(&want.name) && !ownership::has_owner(&live.metadata)
            })
            .collect();

        let if_any = |kinds: &[&str], api_version, kind| {
            discovery
                .find(api_version, kind)
                .filter(|_| deployed.iter().any(|live| kinds.contains(&live.builtin_kind())))
        };
        let with_pods = ["Deployment", "DeploymentConfig", "StatefulSet", "DaemonSet", "Job", "Pod", "Service"];
        // After their owners, so that a new generation never meets an older list of its children.
        let (replica_sets, pods) = tokio::try_join!(
            self.list(want, if_any(&["Deployment"], "apps/v1", "ReplicaSet")),
            self.list(want, if_any(&with_pods, "v1", "Pod"))
        )?;
        let storage_classes =
            match self.list(want, if_any(&["PersistentVolumeClaim"], "storage.k8s.io/v1", "StorageClass")).await {
                Err(error) if error.code() == Some(403) => None,
                listed => Some(listed?),
            };
        Ok(World { now: Timestamp::now(), deployed, replica_sets, pods, storage_classes })
    }

    async fn list<T: DeserializeOwned>(
        &self,
        want: &Destination,
        resource: Option<&Resource>,
    ) -> Result<Vec<T>, KubeError> {
        let Some(resource) = resource else { return Ok(Vec::new()) };
        self.kube.objects(&want.namespace.access, resource, &want.namespace.name, &BTreeMap::new()).await
    }
}

impl Reconciler for RolloutStatus {
    const NAME: &'static str = "rollout-status";
    const DEFINED_BY: Schema = Schema::SAAS_FILE;
    const WRITES: bool = false;
    const IS_MONITOR: bool = true;
    type Desired = Destination;
    type Observed = World;
    type Change = Infallible;

    /// The entries that land nowhere are deploy validation's to report.
    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(saas::target_names(view, saas)?.into_iter().filter(|name| saas.place().file != name).collect())
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Destination, Halt> {
        Destination::read(view, saas, name)
    }

    fn check(_: &Destination) -> Vec<Finding> {
        Vec::new()
    }

    fn endpoints(want: &Destination) -> Vec<Endpoint> {
        vec![Endpoint::Cluster(want.namespace.access.clone())]
    }

    fn cluster(want: &Destination) -> Option<&str> {
        Some(&want.namespace.access.cluster)
    }

    fn watches(want: &Destination) -> Vec<Watch> {
        let watch = |kind: Kind, objects| {
            let namespace = Some(want.namespace.name.clone()).filter(|_| kind != Kind::DEFINITION);
            Watch { access: want.namespace.access.clone(), kind, namespace, objects }
        };
        let deployed =
            || Objects::Chosen { names: Vec::new(), mark: Some((stamp::INTEGRATION, ownership::INTEGRATION)) };
        let managed = WATCHED.into_iter().filter(|kind| want.managed.has_type(kind.group, kind.name));
        managed.map(|kind| watch(kind, deployed())).chain([watch(POD, Objects::All)]).collect()
    }

    async fn observe(&self, want: &Destination, context: Context<'_, Destination>) -> Result<World, Finding> {
        // What is live is not a branch's doing, and must not fail its plan.
        if matches!(context.origin, Origin::Unmerged(_)) {
            return Ok(World::default());
        }
        self.read_world(want).await.map_err(|error| error.finding("read what is deployed", &want.namespace.access))
    }

    fn plan(want: &Destination, world: &World) -> Plan<Infallible> {
        Plan {
            findings: verdict::findings(world).into_iter().map(|finding| finding.at(&want.place)).collect(),
            ..Plan::default()
        }
    }

    async fn apply(&self, _: &Destination, _: &World, change: &Infallible) -> Result<Vec<Finding>, Finding> {
        match *change {}
    }
}
