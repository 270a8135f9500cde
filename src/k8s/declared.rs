//! What a manifest declares, which is less than it spells out: a null or a blank may leave a field to others. Pure.

use serde_json::Value;

use super::{
    object::{Identity, retain},
    pod::PodSpec,
};

/// The groups with a dot in their name whose kinds are Go types, and hold maps of strings.
const BUILT_IN: [&str; 5] = [
    "admissionregistration.k8s.io",
    "apps.openshift.io",
    "networking.k8s.io",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
];

const STRING_MAPS: [&str; 9] = [
    "annotations",
    "binaryData",
    "data",
    "labels",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "stringData",
    "volumeAttributes",
];

/// How a null in a map of strings is read.
#[derive(Clone, Copy, PartialEq)]
pub enum NullText {
    /// The null is an empty string, which is what the server stores on creation.
    Empty,
    /// The null declares nothing. `oc apply` creates such a key and later removes it, so either state is right.
    Undeclared,
}

/// Returns the fields of `body` that declare something.
pub fn fields(id: &Identity, mut body: Value, null_text: NullText) -> Value {
    drop_nulls(id, &mut Vec::new(), &mut body, null_text);
    if id.is_core("PersistentVolumeClaim") {
        retain(&mut body, "/spec", |key, value| key != "volumeName" || value != "");
    }
    if id.group == "route.openshift.io" {
        retain(&mut body, "/spec", |key, value| key != "host" || value != "");
    }
    if is_built_in(id)
        && let Some(pod) = PodSpec::pointer(&id.kind).and_then(|pointer| body.pointer_mut(pointer))
    {
        name_account_twice(pod);
    }
    body
}

fn is_built_in(id: &Identity) -> bool {
    !id.group.contains('.') || BUILT_IN.contains(&&*id.group)
}

fn is_string_map(id: &Identity, path: &[String]) -> bool {
    let has_plain_selector = ["Service", "ReplicationController", "DeploymentConfig"].contains(&&*id.kind);
    let Some(field) = path.last() else { return false };
    if path.len() == 2 && path[0] == "metadata" {
        return field == "labels" || field == "annotations";
    }
    if !is_built_in(id) {
        return false;
    }
    if field == "selector" { has_plain_selector } else { STRING_MAPS.contains(&&**field) }
}

fn drop_nulls(id: &Identity, path: &mut Vec<String>, value: &mut Value, null_text: NullText) {
    match value {
        Value::Object(fields) => {
            if null_text == NullText::Empty && is_string_map(id, path) {
                for null in fields.values_mut().filter(|value| value.is_null()) {
                    *null = "".into();
                }
            }
            fields.retain(|_, value| !value.is_null());
            for (key, value) in fields {
                path.push(key.clone());
                drop_nulls(id, path, value, null_text);
                path.pop();
            }
        }
        // `oc apply` sends such lists whole, so their nulls are always stored as on creation.
        Value::Array(list) => list.iter_mut().for_each(|item| drop_nulls(id, path, item, NullText::Empty)),
        _ => {}
    }
}

/// The server fills `serviceAccountName` and `serviceAccount` from each other, so neither can change or go alone.
fn name_account_twice(pod: &mut Value) {
    const FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];
    retain(pod, "", |key, value| !FIELDS.contains(&key) || value != "");
    let Some(account) = FIELDS.iter().find_map(|field| pod.get(field)).cloned() else { return };
    for field in FIELDS {
        pod[field] = account.clone();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nulls_and_blanks_declare_nothing_unless_the_server_would_store_them() {
        let labels = |value: Value| json!({"metadata": {"labels": {"a": value}}});
        let spec = |spec: Value| json!({"spec": spec});
        for (group, kind, written, expected) in [
            ("", "ConfigMap", json!({"data": {"a": null}, "immutable": null}), json!({"data": {"a": ""}})),
            ("", "Service", spec(json!({"selector": {"a": null}})), spec(json!({"selector": {"a": ""}}))),
            ("apps", "Deployment", spec(json!({"selector": {"matchLabels": null}})), spec(json!({"selector": {}}))),
            ("example.com", "Widget", json!({"data": {"a": null}}), json!({"data": {}})),
            ("example.com", "Widget", labels(Value::Null), labels(json!(""))),
            ("route.openshift.io", "Route", spec(json!({"host": "", "path": ""})), spec(json!({"path": ""}))),
            (
                "",
                "PersistentVolumeClaim",
                spec(json!({"volumeName": "", "storageClassName": ""})),
                spec(json!({"storageClassName": ""})),
            ),
            (
                "",
                "Pod",
                spec(json!({"serviceAccountName": "", "serviceAccount": "robot"})),
                spec(json!({"serviceAccountName": "robot", "serviceAccount": "robot"})),
            ),
            ("", "Pod", spec(json!("no map")), spec(json!("no map"))),
        ] {
            let id = Identity { group: group.into(), kind: kind.into(), name: "a".into() };
            assert_eq!(fields(&id, written, NullText::Empty), expected, "{kind}");
        }
    }
}
