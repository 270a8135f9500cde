//! What is live of a managed type, and what of it may never be deleted.

use kube::api::ObjectMeta;
use smol_str::SmolStr;

use super::{live::LiveObjects, marks, object::Identity, wanted, workloads};
use crate::{
    clients::kube::{Kind, KubeError, Resource, unless_absent},
    model::Finding,
};

const NEVER_PRUNED: [&str; 4] = ["Namespace", "Node", "ControllerRevision", "Event"];

/// The groups whose objects are only configuration, but for [`KINDS_WITH_DATA`].
const GROUPS_WITHOUT_DATA: [&str; 17] = [
    "",
    "admissionregistration.k8s.io",
    "apps",
    "apps.openshift.io",
    "authorization.openshift.io",
    "autoscaling",
    "autoscaling.k8s.io",
    "batch",
    "build.openshift.io",
    "discovery.k8s.io",
    "keda.sh",
    "networking.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "route.openshift.io",
    "scheduling.k8s.io",
    "template.openshift.io",
];
const KINDS_WITH_DATA: [&str; 4] = ["Namespace", "PersistentVolume", "PersistentVolumeClaim", "StatefulSet"];
/// Any other custom resource may stand for a database, or for something in a cloud.
const CUSTOM_KINDS_WITHOUT_DATA: [(&str, &[&str]); 4] = [
    ("cloud.redhat.com", &["ClowdJobInvocation"]),
    ("gateway.networking.k8s.io", &["GRPCRoute", "HTTPRoute"]),
    ("monitoring.coreos.com", MONITORS),
    ("monitoring.rhobs", MONITORS),
];
const MONITORS: &[&str] = &["PodMonitor", "Probe", "PrometheusRule", "ServiceMonitor"];

/// Whether deleting an object of this kind can lose data for good.
pub fn may_hold_data(id: &Identity) -> bool {
    let is_listed = |(group, kinds): &(&str, &[&str])| id.group == *group && kinds.contains(&&*id.kind);
    if GROUPS_WITHOUT_DATA.contains(&&*id.group) {
        KINDS_WITH_DATA.contains(&&*id.kind)
    } else {
        !CUSTOM_KINDS_WITHOUT_DATA.iter().any(is_listed)
    }
}

pub fn is_kept(live: &ObjectMeta) -> bool {
    marks::annotation(live, "helm.sh/resource-policy").is_some_and(|policy| policy.trim() == "keep")
}

/// A live object that may be a leftover.
#[derive(Clone)]
pub struct Candidate {
    pub id: Identity,
    pub resource: Resource,
    pub metadata: ObjectMeta,
    /// The object is a Job that has ended, so deleting it stops nothing.
    pub is_finished: bool,
}

impl Candidate {
    pub fn new(resource: &Resource, metadata: ObjectMeta) -> Self {
        let name = metadata.name.as_deref().unwrap_or_default().into();
        let id = Identity { group: resource.group.clone(), kind: resource.kind.clone(), name };
        Self { id, resource: resource.clone(), metadata, is_finished: false }
    }

    /// Says why the object stays although nothing wants it. `is_named` says that the data list names for its type.
    pub fn reason_to_stay(&self, is_named: bool) -> Option<&'static str> {
        if NEVER_PRUNED.contains(&&*self.id.kind) {
            Some("its kind is never pruned")
        } else if marks::has_owner(&self.metadata) {
            Some("it has an owner")
        } else if is_kept(&self.metadata) {
            Some("it has `helm.sh/resource-policy: keep`")
        } else if !self.resource.is_namespaced && !is_named {
            Some("it may be another namespace's")
        } else {
            None
        }
    }
}

/// Which objects of a kind the token is known to be able to read.
pub enum ListAccess<'a> {
    All,
    Named(Vec<&'a SmolStr>),
    /// The token may lack the right, in which case it has not written any either.
    Unknown,
}

impl ListAccess<'_> {
    pub fn lists(&self) -> bool {
        !matches!(self, Self::Named(_))
    }
}

pub async fn candidates(
    live: &LiveObjects<'_>,
    resource: &Resource,
    reach: &ListAccess<'_>,
) -> Result<Vec<Candidate>, Finding> {
    let attempt = || format!("list the objects of kind {}", resource.kind);
    let failure = |error: KubeError| error.finding(&attempt(), &live.namespace.access);
    if let ListAccess::Named(names) = reach {
        let mut found = Vec::new();
        for name in names {
            let object = live.object(resource, name).await.map_err(failure)?;
            found.extend(object.map(|object| Candidate::new(resource, wanted::metadata(&object))));
        }
        return Ok(found);
    }
    let listed = match live.list(resource).await {
        Err(error) if matches!(reach, ListAccess::Unknown) && error.code() == Some(403) => None,
        listed => unless_absent(listed).map_err(failure)?,
    };
    let Some(listed) = listed else { return Ok(Vec::new()) };
    let is_job = resource.is(Kind::JOB);
    let candidate = |metadata: &ObjectMeta| {
        let candidate = Candidate::new(resource, metadata.clone());
        let is_finished = is_job && listed.body(&candidate.id.name).and_then(workloads::outcome).is_some();
        Candidate { is_finished, ..candidate }
    };
    Ok(listed.metadata.iter().map(candidate).collect())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn some_objects_stay_although_nothing_wants_them() {
        let kept = serde_json::json!({"annotations": {"helm.sh/resource-policy": " keep "}});
        let plain = serde_json::json!({});
        for (kind, metadata, is_named, expected) in [
            (Kind::SECRET, &plain, false, None),
            (Kind::SECRET, &kept, false, Some("it has `helm.sh/resource-policy: keep`")),
            (Kind::NAMESPACE, &plain, true, Some("its kind is never pruned")),
            (Kind::DEFINITION, &plain, false, Some("it may be another namespace's")),
            (Kind::DEFINITION, &plain, true, None),
        ] {
            let live = Candidate::new(&kind.into(), ObjectMeta::deserialize(metadata).unwrap());
            assert_eq!(live.reason_to_stay(is_named), expected, "{} with {metadata}", kind.name);
        }
    }

    #[test]
    fn a_kind_holds_data_unless_it_is_known_not_to() {
        for (group, kind, expected) in [
            ("", "ConfigMap", false),
            ("", "PersistentVolumeClaim", true),
            ("apps", "StatefulSet", true),
            ("apiextensions.k8s.io", "CustomResourceDefinition", true),
            ("snapshot.storage.k8s.io", "VolumeSnapshot", true),
            ("project.openshift.io", "Project", true),
            ("image.openshift.io", "ImageStream", true),
            ("route.openshift.io", "Route", false),
            ("monitoring.coreos.com", "PrometheusRule", false),
            ("monitoring.coreos.com", "Prometheus", true),
            ("example.com", "Deployment", true),
        ] {
            let id = Identity { group: group.into(), kind: kind.into(), name: "a".into() };
            assert_eq!(may_hold_data(&id), expected, "{kind}.{group}");
        }
    }
}
