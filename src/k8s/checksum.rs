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
    let is_implied_group =
        |key: &str, group: &Value| key == "apiGroup" && group.as_str().is_some_and(|group| api_version.contains(group));
    match kind {
        "Secret" | "ConfigMap" => {
            retain(object, "", |key, value| key != "type" || value != "Opaque");
            encode_string_data(object);
        }
        "Service" => {
            let is_internal = object["spec"]["type"] == "ClusterIP";
            retain(object, "/spec", |key, value| {
                !(key == "sessionAffinity" && value == "None" || key == "clusterIP" && is_internal)
            });
        }
        "Route" => {
            let is_empty = |value: &Value| value.is_null() || value == "";
            retain(object, "/spec", |key, value| {
                !(key == "wildcardPolicy" && value == "None" || key == "subdomain" && is_empty(value))
            });
            if object["metadata"]["annotations"].get("kubernetes.io/tls-acme").is_some() {
                retain(object, "/spec/tls", |key, _| !matches!(key, "key" | "certificate"));
                retain(object, "/metadata/annotations", |key, _| {
                    !matches!(
                        key.strip_prefix("kubernetes.io/tls-acme-awaiting-authorization-"),
                        Some("owner" | "at-url")
                    )
                });
            }
        }
        "ServiceAccount" => {
            if let Some(Value::Array(secrets)) = object.get_mut("imagePullSecrets") {
                secrets.retain(|secret| !secret["name"].as_str().is_some_and(|name| name.contains("-dockercfg-")));
            }
            let is_empty = |value: &Value| value.as_array().is_none_or(Vec::is_empty);
            retain(object, "", |key, value| !(key == "secrets" || key == "imagePullSecrets" && is_empty(value)));
        }
        "Role" => {
            for rule in items_mut(object, "/rules") {
                retain(rule, "", |key, value| {
                    key != "attributeRestrictions" || !(value.is_null() || *value == json!({}))
                });
                for list in ["resources", "verbs"] {
                    if let Some(Value::Array(names)) = rule.get_mut(list) {
                        names.sort_by(|one, other| one.as_str().cmp(&other.as_str()));
                    }
                }
            }
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            retain(object, "", |key, _| !matches!(key, "userNames" | "groupNames"));
            retain(object, "/roleRef", |key, value| key != "kind" && !is_implied_group(key, value));
            if kind == "RoleBinding" {
                retain(object, "/roleRef", |key, _| key != "namespace");
                for subject in items_mut(object, "/subjects") {
                    retain(subject, "", |key, value| key != "namespace" && !is_implied_group(key, value));
                }
            }
        }
        "Deployment" => retain(object, "/metadata/annotations", |key, _| key != REVISION),
        "OperatorGroup" => retain(object, "/metadata/annotations", |key, _| key != "olm.providedAPIs"),
        "ManagedCluster" => retain(object, "/metadata/labels", |key, _| {
            !matches!(key, "clusterID" | "managed-by" | "openshiftVersion")
                && !key.starts_with("feature.open-cluster-management.io/")
        }),
        _ => {}
    }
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
