//! The reconciler `deploy-validation`: renders, asks the cluster about each object, and tells what a deploy would do.

mod composition;
mod diff;
mod observe;
mod patch;
mod plan;
mod pool;
mod prune;
mod refusal;
mod trial;
mod uses;

use std::sync::Arc;

use observe::Observed;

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
    model::Finding,
    reconcile::{Context, Endpoint, Event, Halt, Objects, Plan, Reconciler, Watch},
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
    const NAME: &'static str = "deploy-validation";
    const DEFINED_BY: Schema = Schema::SAAS_FILE;
    const WRITES: bool = false;
    type Desired = Deploy;
    type Observed = Observed;
    type Change = ();

    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        saas::target_names(view, saas)
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Deploy, Halt> {
        Deploy::read(view, saas, name)
    }

    fn check(want: &Deploy) -> Vec<Finding> {
        want.faults.clone()
    }

    fn endpoints(want: &Deploy) -> Vec<Endpoint> {
        want.endpoints()
    }

    fn offered_endpoints(trusted: &View<'_>) -> Vec<Endpoint> {
        saas::repositories(trusted)
    }

    fn cluster(want: &Deploy) -> Option<&str> {
        Some(&want.namespace.access.cluster)
    }

    fn watches(want: &Deploy) -> Vec<Watch> {
        let (access, here) = (&want.namespace.access, Some(&want.namespace.name));
        let kinds = [(Kind::SECRET, here), (Kind::CONFIG_MAP, here), (Kind::DEFINITION, None)];
        kinds
            .map(|(kind, namespace)| Watch {
                access: access.clone(),
                kind,
                namespace: namespace.cloned(),
                objects: Objects::Missing,
            })
            .into()
    }

    fn hears(event: Event<'_>) -> bool {
        matches!(event, Event::Pushed(_))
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

    async fn apply(&self, _: &Deploy, _: &Observed, (): &()) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }
}
