//! qontract-reconcile's checksum of a wanted object. It is kept to the byte, so that a team can switch tools in either
//! direction with no write. Pure.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    marks,
    object::{SET_BY_SERVER, encode_string_data, items_mut, retain},
};
use crate::python;

pub const REVISION: &str = "deployment.kubernetes.io/revision";

pub fn of(wanted: &Value) -> String {
    let mut summed = wanted.clone();
    if summed["metadata"].is_object() && !summed["metadata"]["annotations"].is_object() {
        summed["metadata"]["annotations"] = json!({});
    }
    retain(&mut summed, "", |key, _| key != "status");
    retain(&mut summed, "/metadata", |key, _| key != "namespace" && !SET_BY_SERVER.contains(&key));
    retain(&mut summed, "/metadata/annotations", |key, _| !marks::is_bookkeeping(key) && key != marks::STAMP);
    trim(&mut summed, wanted["kind"].as_str().unwrap_or_default(), wanted["apiVersion"].as_str().unwrap_or_default());
    summed.sort_all_objects();
    hex::encode(Sha256::digest(python::json(&summed)))
}

/// Takes out what the server or a controller would change in an object of this kind.
fn trim(object: &mut Value, kind: &str, api_version: &str) {
    match kind {
        "Secret" | "ConfigMap" => {
            retain(object, "", |key, value| key != "type" || value != "Opaque");
            encode_string_data(object);
        }
        "Service" => trim_service(object),
        "Route" => trim_route(object),
        "ServiceAccount" => trim_service_account(object),
        "Role" => trim_role(object),
        "RoleBinding" | "ClusterRoleBinding" => trim_binding(object, kind, api_version),
        "Deployment" => retain(object, "/metadata/annotations", |key, _| key != REVISION),
        "OperatorGroup" => retain(object, "/metadata/annotations", |key, _| key != "olm.providedAPIs"),
        "ManagedCluster" => retain(object, "/metadata/labels", |key, _| {
            !matches!(key, "clusterID" | "managed-by" | "openshiftVersion")
                && !key.starts_with("feature.open-cluster-management.io/")
        }),
        _ => {}
    }
}

fn trim_service(service: &mut Value) {
    remove_if(service, "/spec", "sessionAffinity", |affinity| affinity == "None");
    if service["spec"]["type"] == "ClusterIP" {
        retain(service, "/spec", |key, _| key != "clusterIP");
    }
}

fn trim_route(route: &mut Value) {
    remove_if(route, "/spec", "wildcardPolicy", |policy| policy == "None");
    remove_if(route, "/spec", "subdomain", |subdomain| subdomain.is_null() || subdomain == "");
    if route["metadata"]["annotations"].get("kubernetes.io/tls-acme").is_some() {
        retain(route, "/spec/tls", |key, _| !matches!(key, "key" | "certificate"));
        retain(route, "/metadata/annotations", |key, _| {
            let challenge_field = key.strip_prefix("kubernetes.io/tls-acme-awaiting-authorization-");
            !matches!(challenge_field, Some("owner" | "at-url"))
        });
    }
}

fn trim_service_account(account: &mut Value) {
    if let Some(Value::Array(secrets)) = account.get_mut("imagePullSecrets") {
        secrets.retain(|secret| !secret["name"].as_str().is_some_and(|name| name.contains("-dockercfg-")));
    }
    remove_if(account, "", "imagePullSecrets", |secrets| secrets.as_array().is_none_or(Vec::is_empty));
    retain(account, "", |key, _| key != "secrets");
}

fn trim_role(role: &mut Value) {
    for rule in items_mut(role, "/rules") {
        remove_if(rule, "", "attributeRestrictions", |value| value.is_null() || *value == json!({}));
        for list in ["resources", "verbs"] {
            if let Some(Value::Array(names)) = rule.get_mut(list) {
                names.sort_by(|one, other| one.as_str().cmp(&other.as_str()));
            }
        }
    }
}

fn trim_binding(binding: &mut Value, kind: &str, api_version: &str) {
    let is_implied = |group: &Value| group.as_str().is_some_and(|group| api_version.contains(group));
    retain(binding, "", |key, _| !matches!(key, "userNames" | "groupNames"));
    retain(binding, "/roleRef", |key, _| key != "kind");
    remove_if(binding, "/roleRef", "apiGroup", is_implied);
    if kind == "RoleBinding" {
        retain(binding, "/roleRef", |key, _| key != "namespace");
        for subject in items_mut(binding, "/subjects") {
            retain(subject, "", |key, _| key != "namespace");
            remove_if(subject, "", "apiGroup", is_implied);
        }
    }
}

/// Removes `field` from the map at `pointer`, if its value meets the condition.
fn remove_if(object: &mut Value, pointer: &str, field: &str, condition: impl Fn(&Value) -> bool) {
    retain(object, pointer, |key, value| key != field || !condition(value));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_server_or_controller_changes_is_not_summed() {
        let acme = json!({"annotations": {"kubernetes.io/tls-acme": "true"}});
        for (kind, plain, noise) in [
            (
                "Secret",
                json!({"data": {"a": "eA=="}}),
                json!({"type": "Opaque", "data": {"a": "old"}, "stringData": {"a": "x"}}),
            ),
            (
                "Service",
                json!({"spec": {"type": "ClusterIP"}}),
                json!({"spec": {"clusterIP": "10.0.0.1", "sessionAffinity": "None"}}),
            ),
            (
                "Route",
                json!({"metadata": acme, "spec": {"tls": {}}}),
                json!({"spec": {"subdomain": "", "tls": {"key": "k"}}}),
            ),
            ("ServiceAccount", json!({}), json!({"secrets": [], "imagePullSecrets": [{"name": "a-dockercfg-b"}]})),
            (
                "Role",
                json!({"rules": [{"verbs": ["get", "list"]}]}),
                json!({"rules": [{"verbs": ["list", "get"], "attributeRestrictions": {}}]}),
            ),
            (
                "ClusterRoleBinding",
                json!({"roleRef": {}}),
                json!({"userNames": [], "roleRef": {"kind": "Role", "apiGroup": "rbac"}}),
            ),
            ("Deployment", json!({}), json!({"status": {}, "metadata": {"uid": "1", "annotations": {REVISION: "2"}}})),
            (
                "ManagedCluster",
                json!({"metadata": {"labels": {}}}),
                json!({"metadata": {"labels": {"clusterID": "1"}}}),
            ),
        ] {
            let mut object = json!({"apiVersion": "rbac/v1", "kind": kind, "metadata": {"name": "a"}});
            json_patch::merge(&mut object, &plain);
            let sum = of(&object);
            json_patch::merge(&mut object, &noise);
            assert_eq!(of(&object), sum, "{kind}");
            object["metadata"]["labels"]["tier"] = "web".into();
            assert_ne!(of(&object), sum, "{kind}");
        }
    }
}
