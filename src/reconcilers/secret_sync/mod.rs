//! Keeps a namespace's Secrets equal to entries of Vault, and to the outputs of external resources.
//!
//! ```text
//! Vault entry ───────────────────────────────▶ Secret ─▶ restart of its users
//! outputs that Terraform has stored in Vault ▶ Secret
//! module's output Secret ─▶ stored in Vault ─▶ Secret ─▶ output Secret deleted
//! ```

mod apply;
mod compare;
mod desired;
mod entry;
mod external;
mod marks;
mod needs;
mod observe;
mod outputs;
mod plan;
mod wanted;

use std::sync::Arc;

use desired::Desired;
pub use desired::claim;
use entry::Source;
use plan::{Change, Observed};

use crate::{
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        kube::{Kind, Kube},
        vault::Vault,
    },
    config::{self, Config},
    framework::{
        Context, Endpoint, Info, NotRunnable, Objects, Plan, PodReplacement, Reconciler, TargetInfo, Topic, Watch,
        objects::Neighbours,
    },
    k8s::write::Permit,
    model::{Code, Finding},
};

pub struct SecretSync {
    kube: Arc<Kube>,
    vault: Arc<Vault>,
    reference_prefixes: Vec<String>,
    terraform: config::Terraform,
    neighbours: Arc<Neighbours>,
}

impl SecretSync {
    pub fn new(clients: &Clients, config: &Config, neighbours: Arc<Neighbours>) -> Self {
        let reference_prefixes = config.secret_sync.reference_prefixes.clone();
        Self {
            kube: clients.kube.clone(),
            vault: clients.vault.clone(),
            reference_prefixes,
            terraform: config.terraform.clone(),
            neighbours,
        }
    }
}

impl Reconciler for SecretSync {
    type Desired = Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        let to_delete = "remove its entries but one, or set `delete: true` on the namespace";
        Info {
            follows_vault: true,
            to_delete,
            is_on_cluster: true,
            has_noted_reads: true,
            replaces_pods: PodReplacement::Unjudged,
            ..Info::new("secret-sync", Schema::NAMESPACE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, namespace: Field<'a>) -> Result<Vec<String>, Finding> {
        desired::target_name(view, namespace, &self.terraform).map(Vec::from_iter)
    }

    fn desired<'a>(&self, view: &View<'a>, namespace: Field<'a>, _: &str) -> Result<Desired, NotRunnable> {
        Desired::read(view, namespace, &self.terraform)
    }

    fn describe(want: &Desired) -> TargetInfo {
        let names = want.entries.iter().map(|entry| entry.name.clone()).collect();
        let own = Objects::Chosen { names, integrations: vec![marks::VAULT_SECRETS.name] };
        let mut watches = vec![Watch::within(&want.namespace, Kind::SECRET, own), Watch::of_namespace(&want.namespace)];
        for entry in &want.entries {
            if let Source::External(resource) = &entry.source
                && let Some(run) = &resource.module_run
            {
                watches.push(Watch::within(&run.workers, Kind::SECRET, Objects::named(&run.output_secret)));
            }
        }
        let endpoints = watches.iter().map(|watch| Endpoint::Cluster(watch.access.clone())).collect();
        let owns = want.entries.iter().map(|entry| format!("Secret/{}", entry.name)).collect();
        TargetInfo { findings: want.faults.clone(), owns, watches, ..TargetInfo::with_endpoints(endpoints) }
    }

    fn topics(want: &Desired) -> Vec<Topic> {
        let topic = |entry: &entry::Entry| match &entry.source {
            Source::Vault(source) => Some(Topic::vault(&source.path)),
            // This target stores the outputs of its module runs itself.
            Source::External(resource) if resource.module_run.is_some() => None,
            Source::External(resource) => Some(Topic::vault(&resource.stored_path)),
        };
        want.entries.iter().filter_map(topic).collect()
    }

    async fn observe(&self, want: &Desired, context: Context<'_, Desired>) -> Result<Observed, Finding> {
        self.read_world(want, &context).await
    }

    fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
        let plan = plan::plan(want, have);
        // Outputs are handed over in several runs.
        let has_outputs = want.entries.iter().any(|entry| matches!(entry.source, Source::External(_)));
        if has_outputs { plan } else { plan.settles() }
    }

    async fn apply(
        &self,
        want: &Desired,
        _: &Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        self.make(&want.namespace, change, permit).await
    }
}
