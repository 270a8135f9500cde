//! The reconciler `rollout-status`: whether what a saas file has deployed is healthy.

use std::{convert::Infallible, sync::Arc};

use super::{
    ownership,
    saas::{self, Destination},
};
use crate::{
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        kube::{Kind, Kube, KubeError},
    },
    framework::{Context, Endpoint, Halt, Info, Mandate, Objects, Origin, Plan, Reconciler, TargetInfo, Watch},
    k8s::{
        health::{self, World},
        marks,
        write::Permit,
    },
    model::Finding,
};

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
        kinds.retain(|resource| resource.is_namespaced || want.is_cluster_admin);
        health::read(&self.kube, &want.namespace, &discovery, kinds, |_, live| {
            ownership::deployer(live) == Some(&want.name) && !marks::has_owner(live)
        })
        .await
    }
}

impl Reconciler for RolloutStatus {
    type Desired = Destination;
    type Observed = World;
    type Change = Infallible;

    fn info(&self) -> Info {
        Info {
            mandate: Mandate::Monitor,
            follows: Some(ownership::DEPLOY),
            is_on_cluster: true,
            ..Info::new("rollout-status", Schema::SAAS_FILE)
        }
    }

    /// The entries that land nowhere are deploy validation's to report.
    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(saas::target_names(view, saas)?.into_iter().filter(|name| saas.place().file != name).collect())
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Destination, Halt> {
        Destination::read(view, saas, name)
    }

    fn describe(want: &Destination) -> TargetInfo {
        let watch = |kind: Kind, objects| {
            let namespace = Some(want.namespace.name.clone()).filter(|_| kind != Kind::DEFINITION);
            Watch { access: want.namespace.access.clone(), kind: kind.into(), namespace, objects }
        };
        let deployed = || Objects::Chosen { names: Vec::new(), integrations: vec![ownership::INTEGRATION.name] };
        let managed = health::WATCHED.into_iter().filter(|kind| want.managed.has_type(kind.group, kind.name));
        let watches = managed.map(|kind| watch(kind, deployed())).chain([watch(Kind::POD, Objects::All)]).collect();
        TargetInfo { watches, ..TargetInfo::dialling(vec![Endpoint::Cluster(want.namespace.access.clone())]) }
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
            findings: health::findings(world).into_iter().map(|finding| finding.at(&want.place)).collect(),
            ..Plan::default()
        }
    }

    async fn apply(&self, _: &Destination, _: &World, change: &Infallible, _: Permit) -> Result<Vec<Finding>, Finding> {
        match *change {}
    }
}
