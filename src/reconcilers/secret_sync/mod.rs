//! Keeps a namespace's Secrets equal to entries of Vault, and to the outputs of external resources.
//!
//! ```text
//! Vault entry ───────────────────────────────▶ Secret ─▶ restart of its users
//! outputs that Terraform has stored in Vault ▶ Secret
//! module's output Secret ─▶ stored in Vault ─▶ Secret ─▶ output Secret deleted
//! ```

mod apply;
mod desired;
mod external;
mod marks;
mod needs;
mod observe;
mod outputs;
mod plan;
mod restart;
mod template;
mod wanted;

use std::sync::Arc;

use desired::{Desired, Namespace, Source};
use k8s_openapi::api::core::v1::Secret;
use observe::Observed;
use plan::Change;

use crate::{
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        kube::{Kind, Kube, KubeError},
        vault::{self, Vault},
    },
    config::{self, Config},
    model::{Code, Finding},
    reconcile::{Context, Endpoint, Event, Halt, Objects, Plan, Reconciler, Watch},
};

const INVALID_SECRET: Code = Code::rejection("invalid-secret");
const NAMESPACE_MISSING: Code = Code::wait("namespace-missing");

pub struct SecretSync {
    kube: Arc<Kube>,
    vault: Arc<Vault>,
    reference_prefixes: Vec<String>,
    terraform: config::Terraform,
}

impl SecretSync {
    pub fn new(clients: &Clients, config: &Config) -> Self {
        let reference_prefixes = config.secret_sync.reference_prefixes.clone();
        Self {
            kube: clients.kube.clone(),
            vault: clients.vault.clone(),
            reference_prefixes,
            terraform: config.terraform.clone(),
        }
    }

    /// Makes one request about the Secrets of a namespace.
    async fn secrets<T, F>(
        &self,
        namespace: &Namespace,
        request: impl Fn(kube::Api<Secret>) -> F,
    ) -> Result<T, KubeError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        self.kube.call(&namespace.access, |client| request(kube::Api::namespaced(client, &namespace.name))).await
    }

    async fn secret(&self, namespace: &Namespace, name: &str) -> Result<Option<Secret>, Finding> {
        let found = self.secrets(namespace, |api| async move { api.get(name).await }).await;
        crate::clients::kube::unless_absent(found)
            .map_err(|error| error.finding(&format!("read Secret `{name}`"), &namespace.access))
    }
}

impl Reconciler for SecretSync {
    const NAME: &'static str = "secret-sync";
    const DEFINED_BY: Schema = Schema::NAMESPACE;
    type Desired = Desired;
    type Observed = Observed;
    type Change = Change;

    fn targets<'a>(&self, view: &View<'a>, namespace: Field<'a>) -> Result<Vec<String>, Finding> {
        desired::target_name(view, namespace, &self.terraform).map(Vec::from_iter)
    }

    fn desired<'a>(&self, view: &View<'a>, namespace: Field<'a>, _: &str) -> Result<Desired, Halt> {
        Desired::read(view, namespace, &self.terraform)
    }

    fn check(want: &Desired) -> Vec<Finding> {
        want.faults.clone()
    }

    fn endpoints(want: &Desired) -> Vec<Endpoint> {
        Self::watches(want).into_iter().map(|watch| Endpoint::Cluster(watch.access)).collect()
    }

    fn cluster(want: &Desired) -> Option<&str> {
        Some(&want.namespace.access.cluster)
    }

    fn watches(want: &Desired) -> Vec<Watch> {
        let secrets = |namespace: &Namespace, names, mark| Watch {
            access: namespace.access.clone(),
            kind: Kind::SECRET,
            namespace: Some(namespace.name.clone()),
            objects: Objects::Chosen { names, mark },
        };
        let own = secrets(
            &want.namespace,
            want.entries.iter().map(|entry| entry.name.clone()).collect(),
            Some(marks::PRUNABLE),
        );
        let namespace = Watch {
            kind: Kind::NAMESPACE,
            namespace: None,
            ..secrets(&want.namespace, vec![want.namespace.name.clone()], None)
        };
        let outputs = want.entries.iter().filter_map(|entry| match &entry.source {
            Source::External(resource) => {
                resource.module_run.as_ref().map(|run| secrets(&run.workers, vec![run.output_secret.clone()], None))
            }
            Source::Vault(_) => None,
        });
        [own, namespace].into_iter().chain(outputs).collect()
    }

    fn hears(event: Event<'_>) -> bool {
        matches!(event, Event::Done(action) if action.kind == vault::ENTRY)
    }

    fn is_woken_by(want: &Desired, event: Event<'_>) -> bool {
        let Event::Done(action) = event else { return false };
        let reads = |path: &str| path.trim_start_matches('/') == action.name;
        want.entries.iter().any(|entry| match &entry.source {
            Source::Vault(source) => reads(&source.path),
            Source::External(resource) => resource.module_run.is_none() && reads(&resource.stored_path),
        })
    }

    async fn observe(&self, want: &Desired, context: Context<'_, Desired>) -> Result<Observed, Finding> {
        self.read_world(want, &context.origin).await
    }

    fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
        plan::plan(want, have)
    }

    async fn apply(&self, want: &Desired, _: &Observed, change: &Change) -> Result<Vec<Finding>, Finding> {
        self.make(&want.namespace, change).await
    }
}
