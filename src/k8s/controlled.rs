//! The fields that a controller or the server owns although a manifest may spell them out. Writing them back would
//! start a fight with no end. Pure.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{
    object::{Identity, items_mut, retain},
    pod::{PodSpec, items},
};

const IMAGE_TRIGGERS: &str = "image.openshift.io/triggers";
const INJECT_SERVICE_CA: [&str; 2] =
    ["service.beta.openshift.io/inject-cabundle", "service.alpha.openshift.io/inject-cabundle"];
const INJECT_TRUSTED_CA: &str = "config.openshift.io/inject-trusted-cabundle";
const INJECT_BY_CERT_MANAGER: [&str; 3] =
    ["cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret", "cert-manager.io/inject-apiserver-ca"];

/// Gives `next` the live value of each field that it hands to a controller.
pub fn keep(id: &Identity, next: &mut Value, live: &Value) {
    keep_triggered_images(id, next, live);
    match (&*id.group, &*id.kind) {
        ("apps.openshift.io", "DeploymentConfig") => keep_last_triggered(next, live),
        ("", "ConfigMap") => keep_injected_data(next, live),
        ("", "ServiceAccount") => keep_pull_secrets(next, live),
        ("admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io", _) => {
            keep_ca_bundles(next, live);
        }
        _ => {}
    }
}

/// OpenShift adds a pull secret to every service account.
pub fn keep_pull_secrets(next: &mut Value, live: &Value) {
    let is_injected = |item: &Value| item["name"].as_str().is_some_and(|name| name.contains("-dockercfg-"));
    for key in ["secrets", "imagePullSecrets"] {
        for (position, item) in items(&live[key]).enumerate().filter(|(_, item)| is_injected(item)) {
            match &mut next[key] {
                Value::Array(list) if !list.contains(item) => list.insert(position.min(list.len()), item.clone()),
                absent @ Value::Null => *absent = vec![item.clone()].into(),
                _ => {}
            }
        }
    }
}

/// OpenShift's own API serves a binding's subjects in two spellings, and prefers the lists of names when it reads a
/// binding back. So when one spelling changes, the undeclared spellings must go.
pub fn drop_stale_subjects(id: &Identity, next: &mut Value, declared: &Value, live: &Value) {
    const SPELLINGS: [&str; 3] = ["subjects", "userNames", "groupNames"];
    let is_legacy_binding = id.group == "authorization.openshift.io" && id.kind.ends_with("RoleBinding");
    if is_legacy_binding && SPELLINGS.iter().any(|key| next[key] != live[key]) {
        retain(next, "", |key, _| !SPELLINGS.contains(&key) || !declared[key].is_null());
    }
}

fn has_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.trim().is_empty())
}

/// Copies the text at `pointer`, if `live` has one and `next` has a place for it.
fn copy_text(pointer: &str, next: &mut Value, live: &Value) {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return };
    if let Some(text) = live.pointer(pointer).filter(|value| has_text(value))
        && let Some(Value::Object(fields)) = next.pointer_mut(parent)
    {
        fields.insert(key.into(), text.clone());
    }
}

fn keep_triggered_images(id: &Identity, next: &mut Value, live: &Value) {
    let Some(pod) = PodSpec::pointer(&id.kind) else { return };
    for list in ["containers", "initContainers"] {
        let pointer = format!("{pod}/{list}");
        let triggered = triggered_containers(next, list, &pointer);
        let live_containers = live.pointer(&pointer).unwrap_or(&Value::Null);
        for container in items_mut(next, &pointer).filter(|container| triggered.contains(&container["name"])) {
            if let Some(found) = items(live_containers).find(|found| found["name"] == container["name"]) {
                copy_text("/image", container, found);
            }
        }
    }
}

/// The names of the containers in `list`, which is at `pointer`, that a trigger gives their image.
fn triggered_containers(workload: &Value, list: &str, pointer: &str) -> Vec<Value> {
    static FIELD_PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\.(?<list>\w+)\[(?:\?\(@\.name=="(?<name>[^"]+)"\)|(?<index>[0-9]+))\]\.image$"#)
            .expect("the pattern is a constant")
    });
    let container = |trigger: &Value| {
        let path = FIELD_PATH.captures(trigger["fieldPath"].as_str()?).filter(|path| &path["list"] == list)?;
        match path.name("index") {
            Some(index) => workload.pointer(&format!("{pointer}/{}/name", index.as_str())).cloned(),
            None => Some(path.name("name")?.as_str().into()),
        }
    };
    let annotation = workload["metadata"]["annotations"][IMAGE_TRIGGERS].as_str().unwrap_or_default();
    let annotated: Value = annotation.parse().unwrap_or_default();
    let by_annotation = items(&annotated).filter(|trigger| trigger["paused"] != true).filter_map(container);
    let by_spec =
        items(&workload["spec"]["triggers"]).flat_map(|trigger| items(&trigger["imageChangeParams"]["containerNames"]));
    by_annotation.chain(by_spec.cloned()).collect()
}

fn keep_last_triggered(next: &mut Value, live: &Value) {
    // The server fills in the namespace.
    let source = |trigger: &Value| {
        let from = &trigger["imageChangeParams"]["from"];
        let namespace = if has_text(&from["namespace"]) { &from["namespace"] } else { &live["metadata"]["namespace"] };
        (namespace.clone(), from["name"].clone())
    };
    for trigger in items_mut(next, "/spec/triggers") {
        if let Some(found) = items(&live["spec"]["triggers"]).find(|found| source(found) == source(trigger)) {
            copy_text("/imageChangeParams/lastTriggeredImage", trigger, found);
        }
    }
}

fn asks_for_service_ca(object: &Value) -> bool {
    INJECT_SERVICE_CA.iter().any(|key| object["metadata"]["annotations"][key] == "true")
}

/// An injector replaces all of the data. Until that has happened the manifest counts, since the cluster may have no
/// injector.
fn keep_injected_data(next: &mut Value, live: &Value) {
    let has_service_ca = asks_for_service_ca(next) && has_text(&live["data"]["service-ca.crt"]);
    let has_trusted_ca =
        next["metadata"]["labels"][INJECT_TRUSTED_CA] == "true" && has_text(&live["data"]["ca-bundle.crt"]);
    if has_service_ca || has_trusted_ca {
        next["data"] = live["data"].clone();
    }
}

fn keep_ca_bundles(next: &mut Value, live: &Value) {
    let asks_cert_manager = INJECT_BY_CERT_MANAGER.iter().any(|key| has_text(&next["metadata"]["annotations"][key]));
    if !asks_for_service_ca(next) && !asks_cert_manager {
        return;
    }
    copy_text("/spec/caBundle", next, live);
    copy_text("/spec/conversion/webhook/clientConfig/caBundle", next, live);
    for webhook in items_mut(next, "/webhooks") {
        if let Some(found) = items(&live["webhooks"]).find(|found| found["name"] == webhook["name"]) {
            copy_text("/clientConfig/caBundle", webhook, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(group: &str, kind: &str, mut next: Value, live: &Value) -> Value {
        keep(&Identity { group: group.into(), kind: kind.into(), name: "a".into() }, &mut next, live);
        next
    }

    #[test]
    fn an_annotation_hands_over_only_the_image_that_it_names() {
        let pod = |triggers: &str, [first, second]: [&str; 2]| {
            let containers = json!([{"name": "a", "image": first}, {"name": "b", "image": second}]);
            json!({"metadata": {"annotations": {IMAGE_TRIGGERS: triggers}}, "spec": {"containers": containers}})
        };
        for (triggers, expected) in [
            (json!([{"fieldPath": "spec.containers[?(@.name==\"b\")].image"}]), ["declared", "live"]),
            (json!([{"fieldPath": "spec.containers[0].image"}]), ["live", "declared"]),
            (json!([{"fieldPath": "spec.containers[0].image", "paused": true}]), ["declared"; 2]),
            (json!([{"fieldPath": "spec.initContainers[0].image"}]), ["declared"; 2]),
            (json!([{"fieldPath": "spec.containers[7].image"}, 1]), ["declared"; 2]),
        ] {
            let triggers = triggers.to_string();
            let next = kept("", "Pod", pod(&triggers, ["declared"; 2]), &pod(&triggers, ["live"; 2]));
            assert_eq!(next, pod(&triggers, expected), "{triggers}");
        }
    }

    #[test]
    fn a_bundle_is_kept_only_where_one_is_asked_for() {
        let hooks = |bundle: &str| json!({"webhooks": [{"name": "a", "clientConfig": {"caBundle": bundle}}]});
        let conversion =
            |bundle: &str| json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}});
        let service = |bundle: &str| json!({"spec": {"caBundle": bundle}});
        let data = |bundle: &str| json!({"data": {"service-ca.crt": bundle}});
        let trusted = |bundle: &str| json!({"data": {"ca-bundle.crt": bundle}});
        let by_openshift = json!({"annotations": {INJECT_SERVICE_CA[0]: "true"}});
        let by_cert_manager = json!({"annotations": {INJECT_BY_CERT_MANAGER[0]: "shop/web"}});
        let by_label = json!({"labels": {INJECT_TRUSTED_CA: "true"}});
        for (group, kind, holding, request) in [
            ("admissionregistration.k8s.io", "MutatingWebhookConfiguration", hooks as fn(&str) -> Value, &by_openshift),
            ("apiextensions.k8s.io", "CustomResourceDefinition", conversion, &by_cert_manager),
            ("apiregistration.k8s.io", "APIService", service, &by_openshift),
            ("", "ConfigMap", data, &by_openshift),
            ("", "ConfigMap", trusted, &by_label),
        ] {
            let asking = |bundle: &str| crate::k8s::patch::applied(holding(bundle), &json!({"metadata": request}));
            assert_eq!(kept(group, kind, asking(""), &asking("injected")), asking("injected"), "{kind}");
            assert_eq!(kept(group, kind, asking("new"), &asking("")), asking("new"), "{kind}");
            assert_eq!(kept(group, kind, holding("new"), &asking("injected")), holding("new"), "{kind}");
        }
    }
}
