//! Makes of a function's desired resource the object that Crossplane would apply. Pure.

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
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let mut findings = Vec::new();
    let wished = body["metadata"].clone();
    let metadata = live.map_or(&wished, |live| &live["metadata"]);
    let prefix = text(&wished["generateName"])
        .or_else(|| text(&composite.body["metadata"]["labels"][LABEL]).map(|root| root + "-"))
        .unwrap_or_default();
    let generated = || {
        (
            format!("{prefix:.51}{:.12}", hex::encode(Sha256::digest(format!("{}{key}", composite.uid())))),
            format!("{prefix:.51}*"),
        )
    };
    let (name, shown_name) = text(&metadata["name"]).map_or_else(generated, |name| (name.clone(), name));

    let resource = body["apiVersion"]
        .as_str()
        .zip(body["kind"].as_str())
        .and_then(|(api_version, kind)| discovery.find(api_version, kind));
    let namespace = match (composite.namespace(), resource.map(|resource| resource.is_namespaced)) {
        (Some(_), Some(false)) => {
            return Err(Code::INVALID_OBJECT
                .finding("it belongs to no namespace, and a composite in a namespace may compose nothing such"));
        }
        (Some(own), _) => Some(own.to_owned()),
        (None, Some(false)) => None,
        (None, Some(true)) => Some(
            text(&metadata["namespace"])
                .filter(|name| names::is_dns_label(name))
                .ok_or_else(|| Code::INVALID_OBJECT.finding("it has no valid namespace"))?,
        ),
        (None, None) => text(&metadata["namespace"]),
    };
    if let Some((wish, own)) = text(&wished["namespace"]).zip(composite.namespace()).filter(|(wish, own)| wish != own) {
        findings.push(
            Code::COMPOSED_NAMESPACE_OVERRIDDEN
                .finding(format!("it asks for the namespace `{wish}`, and gets `{own}`")),
        );
    }

    json_patch::merge(&mut body, &json!({"metadata": {"name": name, "namespace": namespace}, "status": null}));
    if !composite.is_operation() {
        let id = &composite.object.id;
        let own = &composite.body["metadata"]["labels"];
        let labels: Value =
            INHERITED_LABELS.into_iter().filter_map(|label| Some((label, own.get(label)?.clone()))).collect();
        let controller = json!({"apiVersion": composite.object.api_version, "kind": id.kind, "name": id.name, "uid": composite.uid(), "controller": true, "blockOwnerDeletion": true});
        let owners: Value = items(&wished["ownerReferences"])
            .filter(|owner| owner["uid"] != composite.uid())
            .cloned()
            .chain([controller])
            .collect();
        json_patch::merge(
            &mut body,
            &json!({"metadata": {"labels": labels, "annotations": {KEY: key}, "ownerReferences": owners}}),
        );
    }
    let object = Object::new(body, &composite.object.place)
        .map_err(|fault| Code::INVALID_OBJECT.finding(format!("it {fault}")))?;
    findings.extend(usage(&object));
    Ok(Finished { object, shown_name, findings })
}

fn usage(Object { id, body, .. }: &Object) -> Option<Finding> {
    let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let end = |side: &Value| format!("{}/{}", text(&side["kind"]), text(&side["resourceRef"]["name"]));
    let spec = &body["spec"];
    let is_usage = matches!(&*id.kind, "Usage" | "ClusterUsage") && id.group.ends_with(".crossplane.io");
    let user = if spec["by"].is_null() { "something".into() } else { end(&spec["by"]) };
    is_usage
        .then(|| Code::COMPOSED_USAGE.finding(format!("{user} uses {}: {}", end(&spec["of"]), text(&spec["reason"]))))
}
