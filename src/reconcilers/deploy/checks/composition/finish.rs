//! Turns a function's desired resource into the object that Crossplane would apply. Pure.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::composite::{Composite, KEY, LABEL};
use crate::{
    clients::kube::{Discovery, names},
    k8s::{object::Object, pod::items},
    model::{Code, Finding},
};

const INHERITED_LABELS: [&str; 3] = [LABEL, "crossplane.io/claim-name", "crossplane.io/claim-namespace"];

pub struct Finished {
    pub object: Object,
    /// A generated name ends in `*`, since it depends on a uid that may not exist yet.
    pub shown_name: String,
    pub findings: Vec<Finding>,
}

pub fn finish(
    composite: &Composite<'_>,
    key: &str,
    mut body: Value,
    live: Option<&Value>,
    discovery: &Discovery,
) -> Result<Finished, Finding> {
    let mut findings = Vec::new();
    let wished = body["metadata"].clone();
    let metadata = live.map_or(&wished, |live| &live["metadata"]);
    let (name, shown_name) = match non_empty_text(&metadata["name"]) {
        Some(name) => (name.clone(), name),
        None => generated_name(composite, key, &wished),
    };
    let namespace = namespace_of(composite, is_namespaced(&body, discovery), metadata)?;
    if let Some(wish) = non_empty_text(&wished["namespace"])
        && let Some(own) = composite.namespace()
        && wish != own
    {
        let message = format!("it asks for the namespace `{wish}`, and gets `{own}`");
        findings.push(Code::COMPOSED_NAMESPACE_OVERRIDDEN.finding(message));
    }

    json_patch::merge(&mut body, &json!({"metadata": {"name": name, "namespace": namespace}, "status": null}));
    if !composite.is_operation() {
        json_patch::merge(&mut body, &json!({"metadata": composed_metadata(composite, key, &wished)}));
    }
    let object = Object::new(body, &composite.object.place)
        .map_err(|fault| Code::INVALID_OBJECT.finding(format!("it {fault}")))?;
    findings.extend(usage(&object));
    Ok(Finished { object, shown_name, findings })
}

fn non_empty_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

/// Returns the name that Crossplane would generate, and the form of it that is shown.
fn generated_name(composite: &Composite<'_>, key: &str, wished: &Value) -> (String, String) {
    let root = non_empty_text(&composite.body["metadata"]["labels"][LABEL]);
    let prefix = non_empty_text(&wished["generateName"]).or(root.map(|root| root + "-")).unwrap_or_default();
    let hash = hex::encode(Sha256::digest(format!("{}{key}", composite.uid())));
    (format!("{prefix:.51}{hash:.12}"), format!("{prefix:.51}*"))
}

/// Returns `None` if the cluster does not serve the object's kind.
fn is_namespaced(body: &Value, discovery: &Discovery) -> Option<bool> {
    let resource = discovery.find(body["apiVersion"].as_str()?, body["kind"].as_str()?)?;
    Some(resource.is_namespaced)
}

fn namespace_of(
    composite: &Composite<'_>,
    is_namespaced: Option<bool>,
    metadata: &Value,
) -> Result<Option<String>, Finding> {
    if let Some(own) = composite.namespace() {
        if is_namespaced == Some(false) {
            return Err(Code::INVALID_OBJECT
                .finding("it belongs to no namespace, and a composite in a namespace may compose nothing such"));
        }
        return Ok(Some(own.to_owned()));
    }
    let named = non_empty_text(&metadata["namespace"]);
    let is_valid = named.as_ref().is_some_and(|name| names::is_dns_label(name));
    match is_namespaced {
        Some(false) => Ok(None),
        Some(true) if !is_valid => Err(Code::INVALID_OBJECT.finding("it has no valid namespace")),
        Some(true) | None => Ok(named),
    }
}

/// The labels, annotation and owners by which Crossplane ties a composed object to its composite.
fn composed_metadata(composite: &Composite<'_>, key: &str, wished: &Value) -> Value {
    let id = &composite.object.id;
    let own = &composite.body["metadata"]["labels"];
    let labels: Value =
        INHERITED_LABELS.into_iter().filter_map(|label| Some((label, own.get(label)?.clone()))).collect();
    let controller = json!({
        "apiVersion": composite.object.api_version,
        "kind": id.kind,
        "name": id.name,
        "uid": composite.uid(),
        "controller": true,
        "blockOwnerDeletion": true,
    });
    let other_owners = items(&wished["ownerReferences"]).filter(|owner| owner["uid"] != composite.uid());
    let owners: Value = other_owners.cloned().chain([controller]).collect();
    json!({"labels": labels, "annotations": {KEY: key}, "ownerReferences": owners})
}

/// Describes a Usage, with which Crossplane keeps one object from being deleted while another uses it.
fn usage(Object { id, body, .. }: &Object) -> Option<Finding> {
    let is_usage = matches!(&*id.kind, "Usage" | "ClusterUsage") && id.group.ends_with(".crossplane.io");
    if !is_usage {
        return None;
    }
    let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let end = |side: &Value| format!("{}/{}", text(&side["kind"]), text(&side["resourceRef"]["name"]));
    let spec = &body["spec"];
    let user = if spec["by"].is_null() { "something".into() } else { end(&spec["by"]) };
    Some(Code::COMPOSED_USAGE.finding(format!("{user} uses {}: {}", end(&spec["of"]), text(&spec["reason"]))))
}
