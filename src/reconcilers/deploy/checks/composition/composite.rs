//! A composite resource, or an Operation, as Crossplane would see it after the deploy.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::k8s::{
    dry_run::{DryRunContext, DryRunResult},
    object::Object,
    pod::items,
};

pub const LABEL: &str = "crossplane.io/composite";
/// The annotation of a composed object that holds its key.
pub const KEY: &str = "crossplane.io/composition-resource-name";
/// For a kind that is not served yet. An owner reference without one is refused.
const MADE_UP_UID: &str = "00000000-0000-4000-8000-000000000000";

pub struct Composite<'a> {
    pub object: &'a Object,
    /// With the server's defaults, the live status and a uid.
    pub body: Value,
    /// Those of the live object, since a deploy could name anything here.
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
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            // That copy of the last deploy may hold the secrets that it had.
            metadata
                .get_mut("annotations")
                .and_then(Value::as_object_mut)
                .map(|annotations| annotations.remove(crate::clients::kube::LAST_APPLIED));
            metadata.remove("managedFields");
        }
        if body["metadata"]["labels"][LABEL].is_null() {
            json_patch::merge(&mut body, &serde_json::json!({"metadata": {"labels": {LABEL: object.id.name}}}));
        }
        Self {
            object,
            body,
            resource_refs: result.live.as_ref().map_or(&Value::Null, |live| &machinery(live)["resourceRefs"]),
        }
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
        self.body["metadata"]["namespace"].as_str().filter(|_| !self.is_operation())
    }

    /// Under another name, a dry run would not show the fields that the pipeline has dropped.
    pub fn field_manager(&self) -> String {
        let id = &self.object.id;
        format!(
            "apiextensions.crossplane.io/composed/{}",
            hex::encode(Sha256::digest(format!("{}{}.{}", id.name, id.kind, id.group)))
        )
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
