//! The three-way merge of a client-side `oc apply`, and JSON merge patches. Pure.

use serde_json::{Map, Value, json};

use super::{
    controlled,
    managed_fields::ManagedFields,
    marks::{self, CHECKSUM, LAST_APPLIED},
    object::{Object, retain},
    pod::items,
};

/// The server's limit, less room for the annotations that controllers add.
const MAX_ANNOTATION_BYTES: usize = (256 << 10) - 1024;

/// The patch that does to a live object what qontract-reconcile would.
pub fn for_apply(object: &Object, live: &Value) -> Value {
    let wanted = comparable(object.body.clone(), object);
    let mut base = live.clone();
    let mut last = last_applied(live);
    // qontract-reconcile replaces such an object whole, so a key goes although no last-applied copy has it.
    if last.is_none() && is_too_large(&wanted) && is_too_large_to_record(object, live) {
        base = ManagedFields::of(&object.id, live, true).strip(live, &wanted);
        last = written_whole(live);
    }
    let merge = ThreeWay { merges_lists: merges_lists(object) && last.is_some(), keeps_added_items: false };
    let mut next = merge.apply(object, &wanted, &comparable(last.unwrap_or_default(), object), base);
    if object.id.is_core("ServiceAccount") {
        controlled::keep_pull_secrets(&mut next, live);
    }
    between(live, &next)
}

/// Whether a copy of the object would not fit beside its other annotations.
pub(super) fn is_too_large(object: &Value) -> bool {
    object.to_string().len() + object["metadata"]["annotations"].to_string().len() >= MAX_ANNOTATION_BYTES
}

/// Whether an earlier deploy has written the live object, and had no room for last-applied.
pub(super) fn is_too_large_to_record(object: &Object, live: &Value) -> bool {
    let annotations = &live["metadata"]["annotations"];
    let lacks_copy = annotations[CHECKSUM].is_string() && annotations[LAST_APPLIED].is_null();
    lacks_copy && !object.id.is_core("Secret") && is_too_large(live)
}

/// Stands in for last-applied when an object is so large that the server keeps no `managedFields` either.
pub(super) fn written_whole(live: &Value) -> Option<Value> {
    if items(&live["metadata"]["managedFields"]).next().is_some() {
        return None;
    }
    let mut last = live.clone();
    retain(&mut last, "/metadata", |key, _| matches!(key, "labels" | "annotations"));
    retain(&mut last, "/metadata/annotations", |key, _| !marks::is_bookkeeping(key));
    retain(&mut last, "/spec", |key, _| key != "replicas");
    Some(last)
}

/// The server knows how to merge the lists of its own kinds. Those of a custom resource are replaced.
pub(super) fn merges_lists(object: &Object) -> bool {
    let group = &*object.id.group;
    !group.contains('.') || ["apps.openshift.io", "admissionregistration.k8s.io"].contains(&group)
}

pub fn last_applied(live: &Value) -> Option<Value> {
    live["metadata"]["annotations"][LAST_APPLIED].as_str()?.parse().ok().filter(Value::is_object)
}

/// Drops what an apply cannot change, and turns a Secret's `stringData` into the `data` that it becomes.
pub(super) fn comparable(mut side: Value, object: &Object) -> Value {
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

pub(super) struct ThreeWay {
    /// Without a record of the last write there is no telling what others have added, and lists are replaced.
    pub merges_lists: bool,
    /// Others' items stay even when their list is no longer declared. `oc apply` removes them with it.
    pub keeps_added_items: bool,
}

impl ThreeWay {
    /// Sets what is `wanted`, and removes what only the `last` write has set.
    pub fn apply(&self, object: &Object, wanted: &Value, last: &Value, live: Value) -> Value {
        let patch = self.patch("", wanted, last, &live);
        let mut next = applied(live, &patch);
        let strategy = &wanted["spec"]["strategy"];
        if object.id.kind == "Deployment" && strategy["type"] == "Recreate" && strategy["rollingUpdate"].is_null() {
            retain(&mut next, "/spec/strategy", |key, _| key != "rollingUpdate");
        }
        next
    }

    /// `field` is the key under which the three values stand.
    fn patch(&self, field: &str, wanted: &Value, last: &Value, live: &Value) -> Value {
        match wanted {
            Value::Object(fields) => self.map(fields, last, live).into(),
            // Controllers add their own finalizers to objects of any kind.
            Value::Array(list) if field == "finalizers" => merged_finalizers(list, last, live),
            Value::Array(list) => self.list(field, list, last, live).map_or_else(|| wanted.clone(), Value::from),
            _ => wanted.clone(),
        }
    }

    fn map(&self, wanted: &Map<String, Value>, last: &Value, live: &Value) -> Map<String, Value> {
        let mut patch = Map::new();
        for (key, value) in wanted {
            patch.insert(key.clone(), self.patch(key, value, &last[key], &live[key]));
        }
        for (key, last_value) in last.as_object().into_iter().flatten() {
            if !wanted.contains_key(key) {
                patch.insert(key.clone(), self.removal(key, last_value, &live[key]));
            }
        }
        patch
    }

    /// The patch for a field that is no longer declared.
    fn removal(&self, field: &str, last: &Value, live: &Value) -> Value {
        // Others write to these maps too, so only our own keys go.
        let is_shared = matches!(field, "metadata" | "annotations" | "labels" | "data" | "binaryData");
        match live {
            Value::Object(_) if is_shared => self.patch(field, &json!({}), last, live),
            Value::Array(_) if field == "finalizers" => self.patch(field, &json!([]), last, live),
            Value::Array(_) if self.keeps_added_items => match self.list(field, &[], last, live) {
                Some(added) if !added.is_empty() => added.into(),
                _ => Value::Null,
            },
            _ => Value::Null,
        }
    }

    /// Merges a list item by item. Returns `None` for a list that is replaced whole.
    fn list(&self, field: &str, wanted: &[Value], last: &Value, live: &Value) -> Option<Vec<Value>> {
        /// The time that a merge takes grows with the square of the length.
        const MAX_ITEMS: usize = 1000;
        if !self.merges_lists || wanted.len() > MAX_ITEMS {
            return None;
        }
        let live = live.as_array()?;
        let last = last.as_array().map_or(&[][..], Vec::as_slice);
        let key = merge_key(field, live)?;
        let mut merged = Vec::new();
        for item in wanted {
            merged.push(match (&namesakes(wanted, item, key)[..], &namesakes(live, item, key)[..]) {
                // A variable or a volume has one source, so an old one must not stay beside the new.
                ([_], [found]) if !matches!(field, "env" | "volumes") => {
                    let before = namesakes(last, item, key).first().copied().unwrap_or(&Value::Null);
                    applied((*found).clone(), &self.patch(field, item, before, found))
                }
                _ => item.clone(),
            });
        }
        let is_added = |item| namesakes(wanted, item, key).is_empty() && namesakes(last, item, key).is_empty();
        for (position, item) in live.iter().enumerate().filter(|(_, item)| is_added(item)) {
            merged.insert(position.min(merged.len()), item.clone());
        }
        Some(merged)
    }
}

/// Keeps the live finalizers, except those that only the last write has set, and appends the missing ones.
fn merged_finalizers(wanted: &[Value], last: &Value, live: &Value) -> Value {
    let contains = |list: &Value, name: &Value| items(list).any(|other| other == name);
    let kept = items(live).filter(|name| wanted.contains(name) || !contains(last, name));
    let missing = wanted.iter().filter(|name| !contains(live, name));
    kept.chain(missing).cloned().collect()
}

/// The field that tells the items of a list apart, if the server merges that list.
fn merge_key(field: &str, live: &[Value]) -> Option<&'static str> {
    Some(match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "secrets" | "webhooks" => "name",
        "volumeMounts" => "mountPath",
        "hostAliases" => "ip",
        "volumeDevices" => "devicePath",
        "ownerReferences" => "uid",
        "topologySpreadConstraints" => "topologyKey",
        "resourceClaims" | "schedulingGates" | "matchConditions" => "name",
        "ports" if live.iter().any(|port| port.get("containerPort").is_some()) => "containerPort",
        "ports" => "port",
        _ => return None,
    })
}

/// The items of `list` that have the same `key` as `item`. The server stores an empty key as an absent one.
fn namesakes<'a>(list: &'a [Value], item: &Value, key: &str) -> Vec<&'a Value> {
    let is_blank = |item: &Value| item[key].is_null() || item[key] == "";
    list.iter().filter(|other| other[key] == item[key] || (is_blank(other) && is_blank(item))).collect()
}

/// The smallest patch that turns `old` into `new`.
pub(super) fn between(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else { return new.clone() };
    let changed = new_fields.iter().filter(|(key, value)| old[key] != **value);
    let mut patch: Map<_, _> = changed.map(|(key, value)| (key.clone(), between(&old[key], value))).collect();
    patch.extend(old_fields.keys().filter(|key| !new_fields.contains_key(*key)).map(|key| (key.clone(), Value::Null)));
    patch.into()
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
        wanted["apiVersion"] = json!("v1");
        wanted["kind"] = json!(kind);
        wanted["metadata"] = json!({"name": "n"});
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
        let last = json!({"stringData": {"a": "1", "b": "2"}});
        let live = json!({"data": {"a": "MQ==", "b": "Mg==", "c": ""}});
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
