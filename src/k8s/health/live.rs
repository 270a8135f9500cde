//! The live objects from which health is judged.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod, storage::v1::StorageClass};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use crate::{
    clients::kube::Resource,
    k8s::{marks, object::Identity, pod::items},
};

#[derive(Default)]
pub struct World {
    pub now: Timestamp,
    /// What the saas file has deployed.
    pub deployed: Vec<Live>,
    pub replica_sets: Vec<ReplicaSet>,
    pub pods: Vec<Pod>,
    /// The metadata of the custom resources' definitions that the token may read, by group and kind.
    pub definitions: HashMap<(SmolStr, SmolStr), ObjectMeta>,
    /// The storage classes are `None` if the token may not read them.
    pub storage_classes: Option<Vec<StorageClass>>,
    /// The names of the nodes that are ready and schedulable. They are `None` if no DaemonSet waits, or if the token
    /// may not list nodes.
    pub nodes_in_service: Option<HashSet<String>>,
}

/// An object of any kind.
pub struct Live {
    pub id: Identity,
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
    conditions: Vec<Condition>,
}

pub struct Condition {
    r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    last_transition_time: Option<Timestamp>,
}

impl Condition {
    /// Each field is read by itself, since an operator may write anything. An unreadable status is neither true nor
    /// false.
    fn read(condition: &Value) -> Self {
        let text = |key: &str| condition[key].as_str().unwrap_or_default().to_owned();
        Self {
            r#type: text("type"),
            status: text("status"),
            reason: text("reason"),
            message: text("message"),
            observed_generation: condition["observedGeneration"].as_i64(),
            last_transition_time: text("lastTransitionTime").parse().ok(),
        }
    }

    pub fn is(&self, truth: bool) -> bool {
        self.status == if truth { "True" } else { "False" }
    }
}

impl Live {
    pub fn new(Resource { group, kind, .. }: &Resource, object: Value) -> Self {
        Self::of(group, kind, object)
    }

    pub(super) fn of(group: &str, kind: &str, mut object: Value) -> Self {
        let mut take = |key: &str| object.get_mut(key).map(Value::take).unwrap_or_default();
        let metadata = ObjectMeta::deserialize(take("metadata")).unwrap_or_default();
        let spec = take("spec");
        let status = take("status");
        let id = Identity {
            group: group.into(),
            kind: kind.into(),
            name: metadata.name.as_deref().unwrap_or_default().into(),
        };
        Self { id, metadata, spec, conditions: items(&status["conditions"]).map(Condition::read).collect(), status }
    }

    /// The kind is empty for a custom resource, which may have the name of a built-in kind.
    pub fn builtin_kind(&self) -> &str {
        let is_builtin = ["", "apps", "batch", "autoscaling", "apps.openshift.io", "apiextensions.k8s.io"]
            .contains(&&*self.id.group);
        if is_builtin { &self.id.kind } else { "" }
    }

    /// Whether the status is of this generation.
    pub fn is_current(&self) -> bool {
        self.status["observedGeneration"].as_i64() >= self.metadata.generation
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// Returns the condition only if its status is `True`.
    pub fn true_condition(&self, name: &str) -> Option<&Condition> {
        self.condition(name).filter(|condition| condition.is(true))
    }

    /// Reads a number of the status. The server leaves out a zero.
    pub fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0)
    }

    pub fn replicas(&self) -> i64 {
        self.spec["replicas"].as_i64().unwrap_or(1)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        marks::annotation(&self.metadata, key)
    }

    /// One of krane's annotations.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.annotation(&format!("krane.shopify.io/{name}"))
    }

    /// The last time that somebody changed the object, or that one of its conditions turned.
    ///
    /// This time stands for the start of a rollout, which no object records.
    pub fn changed(&self) -> Timestamp {
        let all_writes = self.metadata.managed_fields.iter().flatten();
        let writes = all_writes.filter(|write| write.subresource.as_deref() != Some("status"));
        let written = writes.filter_map(|write| write.time.as_ref()).chain(&self.metadata.creation_timestamp).map(time);
        let turned = self.conditions.iter().filter_map(|condition| condition.last_transition_time);
        written.chain(turned).max().unwrap_or_default()
    }
}

pub fn time(time: &k8s_openapi::apimachinery::pkg::apis::meta::v1::Time) -> Timestamp {
    Timestamp::from_second(time.0.as_second()).unwrap_or_default()
}

pub fn is_owned_by(child: &ObjectMeta, owner: &ObjectMeta) -> bool {
    child.owner_references.iter().flatten().any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}
