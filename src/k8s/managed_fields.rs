//! Takes out of a live object what its `managedFields` show to be ours, and is no longer declared. Pure.
//!
//! The server counts a default as a field of the writer that left it out. So the defaults of an earlier manifest go
//! too, and the server sets those of the new one. What it allots, and what a webhook adds, has no manager, and stays.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{
    marks::{self, INTEGRATION},
    object::Identity,
    pod::items,
    restart::RESTART_TIMES,
};

const KUBECTL_APPLY: &str = "kubectl-client-side-apply";
const OUR_MANAGERS: [&str; 2] = ["trueup", KUBECTL_APPLY];
/// qontract-reconcile writes as these when an object is too large to apply.
const MANAGERS_OF_LARGE_OBJECTS: [&str; 2] = ["kubectl-create", "kubectl-replace"];
/// Each part of these fields has a manager of its own. Managing such a field with none of its parts looks the same as
/// managing all of it.
const MANAGED_IN_PARTS: [&str; 11] = [
    "annotations",
    "env",
    "finalizers",
    "initContainers",
    "labels",
    "metadata",
    "ownerReferences",
    "resources",
    "securityContext",
    "volumeMounts",
    "volumes",
];

pub struct ManagedFields {
    ours: Value,
    theirs: Value,
    /// The object is too large for last-applied, so nothing else says what was written.
    is_only_record: bool,
}

impl ManagedFields {
    pub fn of(id: &Identity, live: &Value, is_only_record: bool) -> Self {
        let mut ours = Value::Null;
        let mut theirs = Value::Null;
        for entry in items(&live["metadata"]["managedFields"]).filter(|entry| entry["fieldsV1"].is_object()) {
            let side = if is_ours(entry, is_only_record) { &mut ours } else { &mut theirs };
            let mut fields = entry["fieldsV1"].clone();
            if entry["manager"] == KUBECTL_APPLY && !is_only_record {
                keep_only_possible_defaults(&mut fields);
            }
            json_patch::merge(side, &fields);
        }
        disown_what_stays(id, &mut ours);
        Self { ours, theirs, is_only_record }
    }

    pub fn shows_our_writes(&self) -> bool {
        !self.ours.is_null()
    }

    /// The result may also lack some of what is `declared`, which the caller is about to set.
    pub fn strip(&self, live: &Value, declared: &Value) -> Value {
        let root = Node { live, declared, ours: &self.ours, theirs: &self.theirs };
        self.remainder("", root).unwrap_or_else(|| live.clone())
    }

    /// Returns what stays of the value under the key `field`, or `None` if nothing does.
    fn remainder(&self, field: &str, node: Node<'_>) -> Option<Value> {
        let Some(parts) = node.ours.as_object() else { return Some(node.live.clone()) };
        let rest = match node.live {
            Value::Object(fields) if !parts.is_empty() => self.remainder_of_map(fields, node).into(),
            Value::Array(list) if !parts.is_empty() => self.remainder_of_list(list, node).into(),
            live => return if self.goes_whole(field, node) { None } else { Some(live.clone()) },
        };
        if is_empty(&rest) && !node.is_wanted() { None } else { Some(rest) }
    }

    /// Whether a value that has one manager for all of it is taken out.
    fn goes_whole(&self, field: &str, node: Node<'_>) -> bool {
        let has_parts = (node.live.is_object() || node.live.is_array()) && !is_empty(node.live);
        // An undeclared selector is a default, made of the labels that the pods had then.
        let is_default_selector = field == "selector" && node.declared.is_null();
        if !has_parts || is_default_selector {
            return !node.is_wanted();
        }
        // The manager of such a value is whoever changed it last, so last-applied knows better which parts are ours.
        self.is_only_record && node.theirs.is_null() && !MANAGED_IN_PARTS.contains(&field)
    }

    fn remainder_of_map(&self, fields: &Map<String, Value>, node: Node<'_>) -> Map<String, Value> {
        let rest = |(key, live): (&String, &Value)| {
            let step = format!("f:{key}");
            let child =
                Node { live, declared: &node.declared[key], ours: &node.ours[&step], theirs: &node.theirs[&step] };
            Some((key.clone(), self.remainder(key, child)?))
        };
        fields.iter().filter_map(rest).collect()
    }

    fn remainder_of_list(&self, list: &[Value], node: Node<'_>) -> Vec<Value> {
        let key = ItemKey::of(node.ours);
        let ours = key.index(item_entries(node.ours));
        let theirs = key.index(item_entries(node.theirs));
        let declared = key.index(items(node.declared).map(|item| (item.clone(), item)));
        let rest = |live: &Value| {
            let name = key.name(live);
            let [declared, ours, theirs] =
                [&declared, &ours, &theirs].map(|index| index.get(&name).copied().unwrap_or(&Value::Null));
            let item = Node { live, declared, ours, theirs };
            if !declared.is_null() {
                return self.remainder("", item).or_else(|| Some(declared.clone()));
            }
            // What others have set inside an item of ours goes with it.
            let is_only_ours = has_added(ours) && !has_added(theirs);
            if is_only_ours { None } else { Some(live.clone()) }
        };
        list.iter().filter_map(rest).collect()
    }
}

/// One place in the object, in each of its views. A view that lacks the place has null.
#[derive(Clone, Copy)]
struct Node<'a> {
    live: &'a Value,
    declared: &'a Value,
    ours: &'a Value,
    theirs: &'a Value,
}

impl Node<'_> {
    fn is_wanted(self) -> bool {
        !self.declared.is_null() || !self.theirs.is_null()
    }
}

/// The fields that tell a list's items apart. A set of scalars has none.
struct ItemKey(Vec<String>);

impl ItemKey {
    fn of(list_fields: &Value) -> Self {
        let first = item_entries(list_fields).next().map(|(key, _)| key).unwrap_or_default();
        Self(first.as_object().into_iter().flat_map(Map::keys).cloned().collect())
    }

    fn name(&self, item: &Value) -> String {
        if self.0.is_empty() {
            return item.to_string();
        }
        let is_default = |field: &str| item[field] == "" || (field == "protocol" && item[field] == "TCP");
        let parts = self.0.iter().map(|field| if is_default(field) { Value::Null } else { item[field].clone() });
        Value::from_iter(parts).to_string()
    }

    fn index<'a>(&self, entries: impl Iterator<Item = (Value, &'a Value)>) -> HashMap<String, &'a Value> {
        entries.map(|(item, found)| (self.name(&item), found)).collect()
    }
}

/// The key or value of each item that a manager has a part in, with its fields in that item.
fn item_entries(list_fields: &Value) -> impl Iterator<Item = (Value, &Value)> {
    list_fields.as_object().into_iter().flatten().filter_map(|(step, fields)| {
        let json = step.strip_prefix("k:").or_else(|| step.strip_prefix("v:"))?;
        Some((json.parse().ok()?, fields))
    })
}

/// Whether the manager has the item itself, and not only fields in it.
fn has_added(item_fields: &Value) -> bool {
    item_fields.as_object().is_some_and(|parts| parts.is_empty() || parts.contains_key("."))
}

fn is_empty(value: &Value) -> bool {
    *value == json!({}) || *value == json!([])
}

fn is_ours(entry: &Value, is_only_record: bool) -> bool {
    let manager = entry["manager"].as_str().unwrap_or_default();
    let has_marked = entry["fieldsV1"]["f:metadata"]["f:annotations"][format!("f:{INTEGRATION}")].is_object();
    let has_written_whole = is_only_record && (has_marked || MANAGERS_OF_LARGE_OBJECTS.contains(&manager));
    entry["subresource"].is_null() && (OUR_MANAGERS.contains(&manager) || has_written_whole)
}

/// People apply under the same manager as qontract-reconcile. So its labels, keys and list items are ours only if
/// last-applied says so.
fn keep_only_possible_defaults(fields: &mut Value) {
    let Some(parts) = fields.as_object_mut() else { return };
    parts.retain(|step, _| !["f:labels", "f:annotations", "f:data", "f:binaryData"].contains(&&**step));
    for (step, part) in parts {
        if step.starts_with("k:")
            && let Some(item) = part.as_object_mut()
        {
            item.remove(".");
        }
        keep_only_possible_defaults(part);
    }
}

/// Takes out of `ours` what trueup writes although no manifest declares it: marks, restarts, a successor's replicas,
/// and other reconcilers' fields.
fn disown_what_stays(id: &Identity, ours: &mut Value) {
    let mut disown = |pointer: &str, stays: &dyn Fn(&str) -> bool| {
        for (step, fields) in ours.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten() {
            if step.strip_prefix("f:").is_some_and(stays) {
                *fields = Value::Null;
            }
        }
    };
    disown("", &|key| key == "status" || id.is_core("Namespace") || (id.is_core("Secret") && key == "data"));
    disown("/f:metadata/f:annotations", &marks::is_bookkeeping);
    disown("/f:spec", &|key| key == "replicas");
    disown("/f:spec/f:template/f:metadata/f:annotations", &|key| RESTART_TIMES.contains(&key));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripped(is_only_record: bool, managers: Value, spec: Value, declared: Value) -> Value {
        let entry = |(manager, fields): (&String, &Value)| json!({"manager": manager, "fieldsV1": {"f:spec": fields}});
        let entries = Value::from_iter(managers.as_object().unwrap().iter().map(entry));
        let live = json!({"metadata": {"managedFields": entries}, "spec": spec});
        let fields = ManagedFields::of(&Identity::core("Pod", "a"), &live, is_only_record);
        fields.strip(&live, &json!({"spec": declared}))["spec"].take()
    }

    #[test]
    fn only_what_is_ours_alone_and_undeclared_goes() {
        let managers = json!({
            "trueup": {"f:declared": {}, "f:default": {}, "f:shared": {}, "f:replicas": {}, "f:resources": {}, "f:finalizers": {}},
            "operator": {"f:shared": {}, "f:theirs": {}},
        });
        let rest = json!({"declared": 1, "shared": 1, "theirs": 1, "allotted": 1, "replicas": 7, "resources": {"by": "webhook"}, "finalizers": ["by-admission"]});
        let mut live = rest.clone();
        live["default"] = 1.into();
        for is_only_record in [false, true] {
            assert_eq!(stripped(is_only_record, managers.clone(), live.clone(), json!({"declared": 2})), rest);
        }
    }

    #[test]
    fn an_item_is_found_by_its_key_although_that_has_a_default() {
        let port = |number: u16| format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#);
        let fields = json!({".": {}, "f:port": {}, "f:protocol": {}, "f:targetPort": {}});
        let managers = json!({"trueup": {"f:ports": {port(1): fields, port(2): fields}}, "operator": {"f:ports": {port(3): fields}}});
        let [first, second, third] =
            [1, 2, 3].map(|port| json!({"port": port, "protocol": "TCP", "targetPort": port, "nodePort": 9}));
        assert_eq!(
            stripped(false, managers, json!({"ports": [first, second, third]}), json!({"ports": [{"port": 1}]})),
            json!({"ports": [{"port": 1, "nodePort": 9}, third]})
        );
    }

    #[test]
    fn a_replace_counts_as_ours_only_for_an_object_too_large_to_apply() {
        let rest = |is_only_record| {
            stripped(is_only_record, json!({"kubectl-replace": {"f:old": {}}}), json!({"old": 1}), json!({}))
        };
        assert_eq!([rest(false), rest(true)], [json!({"old": 1}), json!({})]);
    }
}
