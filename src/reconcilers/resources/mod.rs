//! Keeps a namespace's objects equal to the files and templates under `resources/` that its entries name.
//!
//! ```text
//! entry ─▶ render (Jinja, Vault) ─▶ rules ─▶ dry run ─▶ write in order ─▶ restart ─▶ prune
//! ```

mod certificate;
mod claim;
mod desired;
mod entry;
mod observe;
mod render;
mod rules;
mod secrets;

pub use self::desired::object_names;
use self::{
    desired::Desired,
    observe::{Observed, Observer},
};

use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    clients::Clients,
    framework::{
        Context, Endpoint, Halt, Info, Objects, Plan, Reconciler, TargetInfo, Watch,
        objects::{Named, Steps},
    },
    k8s::{
        change::Change,
        write::{Permit, Writer},
    },
    model::Finding,
};

pub struct Resources {
    observer: Observer,
    /// The Secrets of secret-sync.
    synced: Named,
}

impl Resources {
    pub fn new(clients: &Clients, synced: Named) -> Self {
        Self { observer: Observer { kube: clients.kube.clone(), vault: clients.vault.clone() }, synced }
    }
}

impl Reconciler for Resources {
    type Desired = Desired;
    type Observed = Observed;
    type Change = Option<Change>;

    fn info(&self) -> Info {
        Info {
            hears: |event| event.vault_path().is_some(),
            to_delete: "remove its entries but one, or set `delete: true` on the namespace",
            is_on_cluster: true,
            has_noted_reads: true,
            reads_resources: true,
            ..Info::new("resources", Schema::NAMESPACE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        if entry::items(view, file).is_ok_and(|items| items.is_empty()) {
            return Ok(Vec::new());
        }
        Ok(vec![namespace::target_name(view, file)?])
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<Desired, Halt> {
        Desired::read(view, file, &self.synced)
    }

    fn describe(want: &Desired) -> TargetInfo {
        let managed =
            want.managed.iter().flat_map(|(provider, managed)| managed.types.iter().map(move |kind| (provider, kind)));
        let watches = managed.map(|(provider, kind)| {
            let names =
                want.named.iter().filter(|id| kind.covers(&id.group, &id.kind)).map(|id| id.name.clone()).collect();
            Watch::within(
                &want.namespace,
                kind.clone(),
                Objects::Chosen { names, integrations: vec![provider.integration().name] },
            )
        });
        TargetInfo {
            findings: want.faults.clone(),
            owns: want.named.iter().map(ToString::to_string).collect(),
            offline_findings: want.offline_findings.clone(),
            watches: watches.chain([Watch::of(&want.namespace)]).collect(),
            ..TargetInfo::dialling(vec![Endpoint::Cluster(want.namespace.access.clone())])
        }
    }

    fn is_woken_by(want: &Desired, event: crate::framework::Event<'_>) -> bool {
        event.vault_path().is_some_and(|path| want.vault_names.contains(path))
    }

    async fn observe(&self, want: &Desired, context: Context<'_, Desired>) -> Result<Observed, Finding> {
        self.observer.read_world(want, &context.origin).await
    }

    fn plan(_: &Desired, Observed { results, leftovers, findings, mask, facts }: &Observed) -> Plan<Option<Change>> {
        let steps = Steps::new(
            results.iter().map(|(object, result)| (&**object, result)).collect(),
            &Vec::from_iter(leftovers),
        );
        let findings = findings.iter().chain(results.iter().flat_map(|(_, result)| &result.findings));
        Plan {
            findings: findings.map(|finding| mask.finding(finding.clone())).collect(),
            facts: facts.clone(),
            ..steps.into_plan()
        }
    }

    async fn apply(
        &self,
        want: &Desired,
        have: &Observed,
        change: &Option<Change>,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let Some(change) = change else { return Ok(Vec::new()) };
        change
            .make(Writer::real(&self.observer.kube, &want.namespace, permit).reporting_as("resources"), &have.mask)
            .await
    }
}
