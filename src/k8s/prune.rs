//! What is live of a managed type, and what of it may never be deleted.

use kube::api::ObjectMeta;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{marks, object::Identity};
use crate::{
    clients::kube::{Kind, Kube, KubeError, Namespace, Resource, unless_absent},
    model::Finding,
};

const NEVER_PRUNED: [&str; 4] = ["Namespace", "Node", "ControllerRevision", "Event"];

/// A live object that may be a leftover.
pub struct Candidate {
    pub id: Identity,
    pub resource: Resource,
    pub metadata: ObjectMeta,
    /// A Job that has ended. Deleting one stops nothing.
    pub is_finished: bool,
}

impl Candidate {
    /// Whether deleting it can lose data for good.
    pub fn holds_data(&self) -> bool {
        ["CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim", "StatefulSet"]
            .contains(&&*self.id.kind)
    }

    /// Why it stays although nothing wants it. `is_named` says that the data lists names for its type.
    pub fn reason_to_stay(&self, is_named: bool) -> Option<&'static str> {
        if NEVER_PRUNED.contains(&&*self.id.kind) {
            Some("its kind is never pruned")
        } else if marks::has_owner(&self.metadata) {
            Some("it has an owner")
        } else {
            (!self.resource.is_namespaced && !is_named).then_some("it may be another namespace's")
        }
    }
}

/// Which objects of a kind the token is known to be able to read.
pub enum Reach<'a> {
    All,
    Named(Vec<&'a SmolStr>),
    /// None of them is ever pruned, so a token that may not list them only goes without a warning.
    Unknown,
}

pub async fn candidates(
    kube: &Kube,
    namespace: &Namespace,
    resource: &Resource,
    reach: Reach<'_>,
) -> Result<Vec<Candidate>, Finding> {
    let Namespace { access, name: namespace } = namespace;
    let failure = |error: KubeError| error.finding(&format!("list the objects of kind {}", resource.kind), access);
    let mut finished = Vec::new();
    let found = match reach {
        Reach::All if resource.group == Kind::JOB.group && resource.kind == Kind::JOB.name => {
            let jobs = kube
                .objects::<serde_json::Value>(access, resource, namespace, &Default::default())
                .await
                .map_err(failure)?;
            finished.extend(
                jobs.iter()
                    .filter(|job| super::workloads::outcome(job).is_some())
                    .map(|job| super::wanted::metadata(job).uid),
            );
            jobs.iter().map(super::wanted::metadata).collect()
        }
        Reach::All => {
            unless_absent(kube.metadata(access, resource, namespace).await).map_err(failure)?.unwrap_or_default()
        }
        Reach::Unknown => kube.metadata(access, resource, namespace).await.unwrap_or_default(),
        Reach::Named(names) => {
            let mut found = Vec::new();
            for name in names {
                let object = kube.object(access, resource, namespace, name).await.map_err(failure)?;
                found.extend(object.and_then(|object| ObjectMeta::deserialize(&object["metadata"]).ok()));
            }
            found
        }
    };
    let candidate = |metadata: ObjectMeta| {
        let name = metadata.name.as_deref().unwrap_or_default().into();
        let id = Identity { group: resource.group.clone(), kind: resource.kind.clone(), name };
        Candidate { id, resource: resource.clone(), is_finished: finished.contains(&metadata.uid), metadata }
    };
    Ok(found.into_iter().map(candidate).collect())
}
