//! Creates namespaces, keeps their labels, and deletes those that the data says to.

mod desired;
mod plan;

use std::sync::Arc;

use serde_json::{Value, json};

use self::{
    desired::Desired,
    plan::{Change, Observed},
};
use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    clients::{
        Clients,
        kube::{Kind, Kube, KubeError, Resource},
    },
    framework::{Context, Endpoint, Info, Layer, NotRunnable, Plan, Reconciler, TargetInfo, Watch},
    k8s::{
        change::delete,
        wanted::metadata,
        write::{Permit, Propagation, Write, Writer},
    },
    model::Finding,
};

const PROJECTS: &str = "project.openshift.io/v1";

pub struct Namespaces {
    kube: Arc<Kube>,
}

impl Namespaces {
    pub fn new(clients: &Clients) -> Self {
        Self { kube: clients.kube.clone() }
    }

    async fn read_world(&self, want: &Desired) -> Result<Observed, KubeError> {
        let access = &want.namespace.access;
        let name = &want.namespace.name;
        let discovery = self.kube.discovery(access, |known| known.broken.is_empty()).await?;
        // A plain Namespace would lack what the project template gives.
        if discovery.broken.iter().any(|version| version == PROJECTS) {
            return Err(KubeError::Unreachable(format!("`{PROJECTS}` does not answer")));
        }
        let served = |kind| if is_reserved(name) { None } else { discovery.find(PROJECTS, kind).cloned() };
        let resource = served("Project").unwrap_or(Kind::NAMESPACE.into());
        let request = served("ProjectRequest");
        let live = self.kube.object(access, &resource, name, name).await?;
        Ok(Observed { live: live.as_ref().map(metadata), resource, request })
    }

    async fn make(&self, want: &Desired, have: &Observed, change: &Change, permit: Permit) -> Result<(), Finding> {
        let writer = Writer::real(&self.kube, &want.namespace, &permit);
        let name = want.namespace.name.as_str();
        let namespaces: &Resource = &Kind::NAMESPACE.into();
        let patch = |metadata: &Value| Write::Patch { name: name.into(), patch: json!({"metadata": metadata}) };
        let write = async |resource, write: Write| {
            let made = writer.make(resource, &write).await;
            made.map(drop).map_err(|error| error.finding(&format!("write Namespace/{name}"), writer.access))
        };
        match (change, &have.request) {
            (Change::Create(labelled), Some(requests)) => {
                let request = json!({"apiVersion": PROJECTS, "kind": "ProjectRequest", "metadata": {"name": name}});
                write(requests, Write::Create(request)).await?;
                if let Some(metadata) = labelled {
                    write(namespaces, patch(metadata)).await?;
                }
            }
            (Change::Create(labelled), None) => {
                let mut namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": labelled});
                namespace["metadata"]["name"] = name.into();
                write(namespaces, Write::Create(namespace)).await?;
            }
            (Change::Label(metadata), _) => write(namespaces, patch(metadata)).await?,
            (Change::Delete(live), _) => return delete(writer, &have.resource, live, Propagation::Background).await,
        }
        Ok(())
    }
}

/// OpenShift refuses a ProjectRequest for such a name.
fn is_reserved(name: &str) -> bool {
    matches!(name.split('-').next(), Some("openshift" | "kube" | "kubernetes"))
}

impl Reconciler for Namespaces {
    type Desired = Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        Info {
            is_on_cluster: true,
            has_noted_reads: true,
            layer: Layer::Namespace,
            to_delete: "set `delete: true` in its file",
            ..Info::new("namespaces", Schema::NAMESPACE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(vec![namespace::target_name(view, file)?])
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<Desired, NotRunnable> {
        Desired::read(view, file)
    }

    fn describe(want: &Desired) -> TargetInfo {
        let mut owns = Vec::new();
        if want.existence == desired::Existence::Present {
            owns.push(format!("Namespace/{}", want.namespace.name));
        }
        TargetInfo {
            findings: want.faults.clone(),
            owns,
            watches: vec![Watch::of_namespace(&want.namespace)],
            ..TargetInfo::with_endpoints(vec![Endpoint::Cluster(want.namespace.access.clone())])
        }
    }

    async fn observe(&self, want: &Desired, _: Context<'_, Desired>) -> Result<Observed, Finding> {
        self.read_world(want).await.map_err(|error| error.finding("read the namespace", &want.namespace.access))
    }

    fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
        plan::plan(want, have.live.as_ref()).settles()
    }

    async fn apply(
        &self,
        want: &Desired,
        have: &Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        self.make(want, have, change, permit).await?;
        Ok(Vec::new())
    }
}
