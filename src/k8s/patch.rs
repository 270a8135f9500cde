//! The JSON merge patch that does to a live object what a client-side `oc apply` would. Pure.

use serde_json::{Value, json};

use super::{object::Object, pod::items};
use crate::clients::kube::LAST_APPLIED;

pub fn for_apply(object: &Object, live: &Value) -> Value {
    three_way(object, object.body.clone(), last_applied(live).unwrap_or_default(), live)
}

/// Sets what is `wanted`, and removes what only the `last` write has set.
pub fn three_way(object: &Object, wanted: Value, last: Value, live: &Value) -> Value {
    let [wanted, last] = [wanted, last].map(|side| comparable(side, object));
    // The server knows how to merge the lists of its own kinds. Those of a custom resource are replaced.
    let group = &object.id.group;
    let merges_lists =
        !group.contains('.') || ["apps.openshift.io", "admissionregistration.k8s.io"].contains(&&**group);
    let mut patch = ThreeWay { merges_lists }.patch("", &wanted, &last, live);

    if patch["spec"]["strategy"]["type"] == "Recreate"
        && patch["spec"]["strategy"].get("rollingUpdate").is_none()
        && object.id.kind == "Deployment"
    {
        patch["spec"]["strategy"]["rollingUpdate"] = Value::Null;
    }
    if object.id.is_core("ServiceAccount") {
        keep_injected_secrets(&mut patch, live);
    }
    patch
}

pub fn last_applied(live: &Value) -> Option<Value> {
    live["metadata"]["annotations"][LAST_APPLIED].as_str()?.parse().ok().filter(Value::is_object)
}

/// Without what an apply cannot change, and with a Secret's `stringData` as the `data` that it becomes.
fn comparable(mut side: Value, object: &Object) -> Value {
    let Value::Object(fields) = &mut side else { return side };
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|key, _| {
            !matches!(&**key, "namespace" | "resourceVersion" | "uid" | "generation" | "creationTimestamp")
        });
        // The deploy adds its own, so it never sends the null that would remove those of others.
        if let Some(annotations @ Value::Null) = metadata.get_mut("annotations") {
            *annotations = json!({});
        }
    }
    if object.id.is_core("Secret") {
        super::object::encode_string_data(&mut side);
    }
    side
}

/// OpenShift adds a pull secret to every service account, and the deploy leaves it there.
fn keep_injected_secrets(patch: &mut Value, live: &Value) {
    for key in ["secrets", "imagePullSecrets"] {
        let Some(list) = patch.get_mut(key) else { continue };
        let mut kept: Vec<Value> = items(list).cloned().collect();
        for (position, item) in items(&live[key]).enumerate() {
            if item["name"].as_str().is_some_and(|name| name.contains("-dockercfg-")) && !kept.contains(item) {
                kept.insert(position.min(kept.len()), item.clone());
            }
        }
        *list = kept.into();
    }
}

struct ThreeWay {
    merges_lists: bool,
}

impl ThreeWay {
    /// `field` is the key under which the three values stand.
    fn patch(&self, field: &str, wanted: &Value, last: &Value, live: &Value) -> Value {
        match wanted {
            Value::Object(fields) => {
                let removed = last.as_object().into_iter().flatten().filter(|(key, _)| !fields.contains_key(*key)).map(
                    |(key, last)| {
                        // Others write to these too, so only our own keys go.
                        let is_shared =
                            matches!(&**key, "metadata" | "annotations" | "labels" | "data") && live[key].is_object();
                        let nothing =
                            if is_shared { Some(json!({})) } else { (key == "finalizers").then(|| json!([])) };
                        (
                            key.clone(),
                            nothing.map_or(Value::Null, |nothing| self.patch(key, &nothing, last, &live[key])),
                        )
                    },
                );
                fields
                    .iter()
                    .map(|(key, value)| (key.clone(), self.patch(key, value, &last[key], &live[key])))
                    .chain(removed)
                    .collect()
            }
            // Controllers add theirs, whatever the kind.
            Value::Array(list) if field == "finalizers" => {
                let kept = items(live).filter(|name| list.contains(name) || !items(last).any(|ours| ours == *name));
                kept.chain(list.iter().filter(|name| !items(live).any(|known| known == *name))).cloned().collect()
            }
            // Without a record of the last apply, there is no telling what others have added.
            Value::Array(list) if self.merges_lists && last.is_array() => {
                self.list(field, list, last, live).unwrap_or_else(|| wanted.clone())
            }
            _ => wanted.clone(),
        }
    }

    /// `None` for a list that is replaced whole.
    fn list(&self, field: &str, wanted: &[Value], last: &Value, live: &Value) -> Option<Value> {
        /// Merging takes time by the square of the length.
        const MAX_ITEMS: usize = 1000;
        let key = match field {
            _ if wanted.len() > MAX_ITEMS => return None,
            "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "webhooks" => "name",
            "volumeMounts" => "mountPath",
            "hostAliases" => "ip",
            "volumeDevices" => "devicePath",
            "ownerReferences" => "uid",
            "topologySpreadConstraints" => "topologyKey",
            "resourceClaims" | "schedulingGates" | "matchConditions" => "name",
            "ports" if wanted.iter().any(|port| port.get("containerPort").is_some()) => "containerPort",
            "ports" => "port",
            _ => return None,
        };
        let namesakes = |list: &[Value], item: &Value| -> Vec<Value> {
            list.iter().filter(|other| other[key] == item[key]).cloned().collect()
        };
        let (last, live) = (last.as_array()?, live.as_array()?);
        let mut merged = Vec::new();
        for item in wanted {
            merged.push(match (&namesakes(wanted, item)[..], &namesakes(live, item)[..]) {
                // A variable or a volume has one source, so an old one must not stay beside the new.
                ([_], [] | [_]) if matches!(field, "env" | "volumes") => item.clone(),
                ([_], []) => item.clone(),
                ([_], [found]) => applied(
                    found.clone(),
                    &self.patch(field, item, namesakes(last, item).first().unwrap_or(&Value::Null), found),
                ),
                _ => return None,
            });
        }
        for (position, item) in live
            .iter()
            .enumerate()
            .filter(|(_, item)| namesakes(wanted, item).is_empty() && namesakes(last, item).is_empty())
        {
            merged.insert(position.min(merged.len()), item.clone());
        }
        Some(merged.into())
    }
}

pub fn applied(mut target: Value, patch: &Value) -> Value {
    json_patch::merge(&mut target, patch);
    target
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{k8s::object::Object, model::Place};

    fn after_apply(kind: &str, last: Value, mut live: Value, mut wanted: Value) -> Value {
        live["metadata"] = json!({"annotations": {LAST_APPLIED: last.to_string()}});
        (wanted["apiVersion"], wanted["kind"], wanted["metadata"]) = (json!("v1"), json!(kind), json!({"name": "n"}));
        let patch = for_apply(&Object::new(wanted, &Place { file: "f".into(), line: 1 }).unwrap(), &live);
        let mut result = applied(live, &patch);
        result.as_object_mut().unwrap().retain(|key, _| !["apiVersion", "kind", "metadata"].contains(&&**key));
        result
    }

    #[test]
    fn what_was_applied_before_goes_and_what_others_added_stays() {
        let last = json!({"containers": [{"name": "web", "args": ["a"], "env": [{"name": "A", "value": "1"}, {"name": "OLD"}]}]});
        let live = json!({"containers": [{"name": "proxy"}, {"name": "web", "args": ["a"], "tty": true, "env": [{"name": "A", "value": "1"}, {"name": "OLD"}, {"name": "THEIRS"}]}]});
        let wanted = json!({"containers": [{"name": "web", "env": [{"name": "A", "valueFrom": {}}]}]});
        let expected = json!({"containers": [{"name": "proxy"}, {"name": "web", "tty": true, "env": [{"name": "A", "valueFrom": {}}, {"name": "THEIRS"}]}]});
        assert_eq!(after_apply("Pod", last, live, wanted), expected);
    }

    #[test]
    fn string_data_counts_as_data_and_an_injected_pull_secret_stays() {
        let (last, live) =
            (json!({"stringData": {"a": "1", "b": "2"}}), json!({"data": {"a": "MQ==", "b": "Mg==", "c": ""}}));
        assert_eq!(
            after_apply("Secret", last, live, json!({"data": {"a": "MQ=="}})),
            json!({"data": {"a": "MQ==", "c": ""}})
        );

        let live = json!({"imagePullSecrets": [{"name": "web-dockercfg-x"}, {"name": "pull"}]});
        assert_eq!(
            after_apply("ServiceAccount", json!({}), live.clone(), json!({"imagePullSecrets": [{"name": "pull"}]})),
            live
        );
    }
}
