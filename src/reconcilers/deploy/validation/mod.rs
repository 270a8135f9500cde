//! The reconciler `deploy-validation`: renders, asks the cluster about each object, and tells what a deploy would do.

mod claim;
mod composition;
mod observe;
mod oc_apply;
mod plan;
mod pool;
mod prune;
mod uses;

use std::sync::Arc;

use observe::Observed;
use smol_str::SmolStr;

use super::{
    render::Renderer,
    saas::{self, Deploy},
};
use crate::{
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        function::Functions,
        kube::{Kind, Kube},
    },
    config::Config,
    framework::{Context, Event, Halt, Info, Mandate, Objects, Plan, Reconciler, TargetInfo, Watch},
    k8s::write::Permit,
    model::Finding,
};

pub struct DeployValidation {
    kube: Arc<Kube>,
    functions: Arc<Functions>,
    renderer: Renderer,
}

impl DeployValidation {
    pub fn new(clients: &Clients, config: &Config) -> Self {
        Self {
            kube: clients.kube.clone(),
            functions: clients.functions.clone(),
            renderer: Renderer::new(clients, config),
        }
    }
}

impl Reconciler for DeployValidation {
    type Desired = Deploy;
    type Observed = Observed;
    type Change = ();

    fn info(&self) -> Info {
        Info {
            mandate: Mandate::Validator,
            is_on_cluster: true,
            hears: |event| matches!(event, Event::Pushed(_)),
            offered_endpoints: saas::repositories,
            ..Info::new("deploy-validation", Schema::SAAS_FILE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        saas::target_names(view, saas)
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Deploy, Halt> {
        Deploy::read(view, saas, name)
    }

    fn describe(want: &Deploy) -> TargetInfo {
        let (access, here) = (&want.namespace.access, Some(&want.namespace.name));
        let kinds = [(Kind::SECRET, here), (Kind::CONFIG_MAP, here), (Kind::DEFINITION, None)];
        let watch = |(kind, namespace): (Kind, Option<&SmolStr>)| Watch {
            access: access.clone(),
            kind: kind.into(),
            namespace: namespace.cloned(),
            objects: Objects::Missing,
        };
        TargetInfo {
            findings: want.faults.clone(),
            watches: kinds.map(watch).into(),
            ..TargetInfo::dialling(want.endpoints())
        }
    }

    fn is_woken_by(want: &Deploy, event: Event<'_>) -> bool {
        matches!(event, Event::Pushed(push) if want.follows(push))
    }

    async fn observe(&self, want: &Deploy, context: Context<'_, Deploy>) -> Result<Observed, Finding> {
        Ok(self.read_world(want, &context).await)
    }

    fn plan(want: &Deploy, have: &Observed) -> Plan<()> {
        plan::plan(want, have)
    }

    async fn apply(&self, _: &Deploy, _: &Observed, (): &(), _: Permit) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }
}
