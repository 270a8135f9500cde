//! Keeps a cluster's pools in OpenShift Cluster Manager as its file lists them.

mod desired;
mod plan;

use std::sync::Arc;

use desired::Desired;
use plan::{Change, Observed};

use crate::{
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        ocm::{Ocm, OcmError},
        vault::{self, VaultError},
    },
    framework::{Context, Info, NotRunnable, Plan, Reconciler, TargetInfo},
    k8s::write::Permit,
    model::{Code, Finding},
};

pub struct MachinePools {
    ocm: Arc<Ocm>,
}

impl MachinePools {
    pub fn new(clients: &Clients) -> Self {
        Self { ocm: clients.ocm.clone() }
    }
}

impl Reconciler for MachinePools {
    type Desired = Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        let offered_endpoints = |trusted: &View<'_>| {
            desired::Organization::all(trusted).iter().map(desired::Organization::endpoint).collect()
        };
        Info { offered_endpoints, is_on_cluster: true, ..Info::new("machine-pools", Schema::CLUSTER) }
    }

    fn targets<'a>(&self, _: &View<'a>, cluster: Field<'a>) -> Result<Vec<String>, Finding> {
        match cluster.optional::<Field<'_>>("machinePools")? {
            Some(_) => Ok(vec![cluster.name("name")?.into()]),
            None => Ok(Vec::new()),
        }
    }

    fn desired<'a>(&self, view: &View<'a>, cluster: Field<'a>, _: &str) -> Result<Desired, NotRunnable> {
        Desired::read(view, cluster)
    }

    fn describe(want: &Desired) -> TargetInfo {
        TargetInfo {
            findings: plan::ignored_subnets(want),
            ..TargetInfo::with_endpoints(vec![want.organization.endpoint()])
        }
    }

    async fn observe(&self, want: &Desired, _: Context<'_, Desired>) -> Result<Observed, Finding> {
        let access = &want.organization.access;
        let found = self.ocm.cluster(access, &want.organization.id, &want.name).await;
        let cluster = plan::usable(want, found.map_err(|error| finding("find the cluster", error))?)?;
        let pools = self
            .ocm
            .pools(access, &cluster.id, want.flavor())
            .await
            .map_err(|error| finding("list the pools", error))?;
        Ok(Observed { cluster_id: cluster.id, is_multi_az: cluster.multi_az, pools })
    }

    fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
        plan::plan(want, &have.pools, have.is_multi_az)
    }

    async fn apply(
        &self,
        want: &Desired,
        have: &Observed,
        change: &Change,
        _: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let access = &want.organization.access;
        let cluster = &have.cluster_id;
        let flavor = want.flavor();
        let (verb, id, outcome) = match change {
            Change::Create(pool) => ("create", &pool.id, self.ocm.create_pool(access, cluster, flavor, pool).await),
            Change::Update(patch) => ("update", &patch.id, self.ocm.update_pool(access, cluster, flavor, patch).await),
            Change::Delete(id) => ("delete", id, self.ocm.delete_pool(access, cluster, flavor, id).await),
        };
        outcome
            .map(|()| Vec::new())
            .map_err(|error| finding(&format!("{verb} pool `{id}`"), error).at(want.place_of(id)))
    }
}

fn finding(attempt: &str, error: OcmError) -> Finding {
    let (code, service) = match &error {
        OcmError::NoSecret(VaultError::NotAllowed(_)) => (Code::NOT_ALLOWED, vault::SERVICE),
        OcmError::NoSecret(_) => (Code::UNAUTHORIZED, vault::SERVICE),
        OcmError::Unauthorized(_) => (Code::UNAUTHORIZED, "OCM"),
        OcmError::Refused(_) => (Code::OCM_REFUSED, "OCM"),
        OcmError::Unreachable(_) => (Code::UNREACHABLE, "OCM"),
    };
    code.finding(format!("cannot {attempt} in OCM: {error}")).of_service(service)
}
