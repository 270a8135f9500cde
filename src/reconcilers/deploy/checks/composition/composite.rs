//! A composite resource, or an Operation, as Crossplane would see it after the deploy.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::k8s::{
    dry_run::{DryRunContext, DryRunResult},
    marks::LAST_APPLIED,
    object::{Object, retain},
    pod::items,
};

pub const LABEL: &str = "crossplane.io/composite";
/// The annotation of a composed object that holds its key.
pub const KEY: &str = "crossplane.io/composition-resource-name";
/// A composite that the server has not stored gets this uid, since an owner reference without a uid is refused.
const MADE_UP_UID: &str = "00000000-0000-4000-8000-000000000000";

pub struct Composite<'a> {
    pub object: &'a Object,
    /// The body has the server's defaults, the live status and a uid.
    pub body: Value,
    /// The references are those of the live object, since a deploy could name anything here.
    pub resource_refs: &'a Value,
}

impl<'a> Composite<'a> {
    pub fn new(object: &'a Object, result: &'a DryRunResult, cluster: &DryRunContext<'_>) -> Self {
        let mut body = result.stored.clone().unwrap_or_else(|| {
            let mut body = object.body.clone();
            body["metadata"]["uid"] = MADE_UP_UID.into();
            if cluster.is_namespaced(object) {
                body["metadata"]["namespace"] = cluster.namespace.name.as_str().into();
            }
            body
        });
        // The copy of the last deploy may hold the secrets that it had.
        retain(&mut body, "/metadata/annotations", |key, _| key != LAST_APPLIED);
        retain(&mut body, "/metadata", |key, _| key != "managedFields");
        if body["metadata"]["labels"][LABEL].is_null() {
            json_patch::merge(&mut body, &json!({"metadata": {"labels": {LABEL: object.id.name}}}));
        }
        let resource_refs = result.live.as_ref().map_or(&Value::Null, |live| &machinery(live)["resourceRefs"]);
        Self { object, body, resource_refs }
    }

    pub fn is_operation(&self) -> bool {
        self.object.id.group == "ops.crossplane.io" && self.object.id.kind == "Operation"
    }

    pub fn machinery(&self) -> &Value {
        machinery(&self.body)
    }

    pub fn uid(&self) -> &str {
        self.body["metadata"]["uid"].as_str().unwrap_or(MADE_UP_UID)
    }

    pub fn namespace(&self) -> Option<&str> {
        if self.is_operation() { None } else { self.body["metadata"]["namespace"].as_str() }
    }

    /// Only under Crossplane's own field manager does a dry run show the fields that the pipeline has dropped.
    pub fn field_manager(&self) -> String {
        let id = &self.object.id;
        let hash = hex::encode(Sha256::digest(format!("{}{}.{}", id.name, id.kind, id.group)));
        format!("apiextensions.crossplane.io/composed/{hash}")
    }
}

/// Crossplane 2 keeps its own fields apart. Version 1 has them among the others.
fn machinery(composite: &Value) -> &Value {
    composite["spec"].get("crossplane").unwrap_or(&composite["spec"])
}

/// The uid of an object's controller.
pub fn controller(live: &Value) -> Option<&str> {
    items(&live["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)?["uid"].as_str()
}
