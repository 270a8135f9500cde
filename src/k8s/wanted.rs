//! What trueup itself sends to make an object as it is wanted: marked, and with a record for the next write. Pure.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    checksum::{self, REVISION},
    controlled,
    declared::{self, NullText},
    managed_fields::ManagedFields,
    marks::{self, Author, CALLER, CHECKSUM, INTEGRATION, LAST_APPLIED, MANAGED, Written},
    object::{Object, SET_BY_SERVER, encode_string_data, retain},
    patch::{self, ThreeWay, applied, last_applied},
    restart::RESTART_TIMES,
    workloads::RESTARTABLE,
    write::Write,
};

fn checksum_of(object: &Object, body: &Value) -> String {
    object.checksum.clone().unwrap_or_else(|| checksum::of(body))
}

pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

pub struct Wanted<'a> {
    object: &'a Object,
    author: Author<'a>,
    /// The live object is null if it is absent.
    live: &'a Value,
    /// The object as it was rendered, which is what the checksum and last-applied are made from.
    body: Value,
    pub has_same_checksum: bool,
    /// The live object as an update would leave it, before the marks and the server's defaults.
    merged: Value,
    /// An autoscaler decides `spec.replicas`.
    pub is_autoscaled: bool,
}

impl<'a> Wanted<'a> {
    pub fn new(object: &'a Object, author: Author<'a>, live: &'a Value) -> Self {
        let body = with_restarts_of(live, object);
        let live_sum = live["metadata"]["annotations"][CHECKSUM].as_str();
        let is_sum_of = |body: &Value| live_sum.is_some_and(|sum| sum == checksum_of(object, body));
        let has_same_checksum =
            is_sum_of(&body) || is_sum_of(&with_restarts_of(&last_applied(live).unwrap_or_default(), object));
        let merged = if live.is_null() { Value::Null } else { merged(object, &body, live, has_same_checksum) };
        Self { object, author, live, body, has_same_checksum, merged, is_autoscaled: false }
    }

    /// Whether the live object was last written from this one.
    pub fn is_marked(&self) -> bool {
        let marks = &self.live["metadata"]["annotations"];
        self.has_same_checksum
            && marks[INTEGRATION] == self.author.integration.name
            && marks[CALLER].as_str() == self.author.caller
    }

    /// Whether the live object has every declared field to the letter, so that no server need be asked.
    pub fn is_met(&self) -> bool {
        self.patch() == json!({})
    }

    pub fn changes_replicas(&self) -> bool {
        let live = &self.live["spec"]["replicas"];
        !self.is_autoscaled && !live.is_null() && self.merged["spec"]["replicas"] != *live
    }

    /// The body with which the object is created.
    pub fn whole(&self, now: Timestamp) -> Value {
        let mut whole = declared::fields(&self.object.id, self.body.clone(), NullText::Empty);
        controlled::keep(&self.object.id, &mut whole, self.live);
        annotate(&mut whole, self.bookkeeping(now).into_iter().filter(|(_, value)| !value.is_null()));
        let is_left_to_others = self.is_autoscaled || whole["spec"]["replicas"].is_null();
        if is_left_to_others && whole["spec"].is_object() && !self.live["spec"]["replicas"].is_null() {
            whole["spec"]["replicas"] = self.live["spec"]["replicas"].clone();
        }
        whole
    }

    /// The patch that updates the live object. The caller adds the precondition on its version.
    pub fn update(&self, now: Timestamp) -> Write {
        let mut patch = self.patch();
        annotate(&mut patch, self.bookkeeping(now));
        Write::Patch { name: self.object.id.name.to_string(), patch }
    }

    fn patch(&self) -> Value {
        let mut patch = patch::between(self.live, &self.merged);
        if self.is_autoscaled {
            retain(&mut patch, "/spec", |key, _| key != "replicas");
        }
        // A controller writes the rules of an aggregated ClusterRole.
        if self.object.id.kind == "ClusterRole" && self.body["aggregationRule"].is_object() {
            retain(&mut patch, "", |key, _| key != "rules");
        }
        // The server stores no empty map, so one would count as a change for ever.
        retain(&mut patch, "/metadata", |_, value| *value != json!({}));
        let is_no_change =
            |key: &str, value: &Value| *value == json!({}) && (key == "data" || self.live[key].is_object());
        retain(&mut patch, "", |key, value| !is_no_change(key, value));
        patch
    }

    /// The marks, and the record of this write. A null removes an annotation.
    fn bookkeeping(&self, now: Timestamp) -> Map<String, Value> {
        let marks = self.author.integration.marks(self.author.caller, checksum_of(self.object, &self.body), now);
        let mut all: Map<_, _> = marks.into_iter().map(|(key, value)| (key, value.into())).collect();
        let mut copy = self.body.clone();
        let last_applied = if self.object.id.is_core("Secret") {
            encode_string_data(&mut copy);
            all.insert(MANAGED.into(), written_names(&copy).to_annotation().into());
            None
        } else {
            annotate(&mut copy, all.clone());
            if patch::is_too_large(&copy) { None } else { Some(format!("{copy}\n")) }
        };
        all.insert(LAST_APPLIED.into(), last_applied.into());
        all.entry(CALLER).or_insert(Value::Null);
        all
    }
}

/// A Secret gets the names of its keys in place of last-applied, which would copy its values.
fn written_names(secret: &Value) -> Written {
    let names = |map: &Value| map.as_object().into_iter().flat_map(Map::keys).map(Into::into).collect();
    Written {
        labels: names(&secret["metadata"]["labels"]),
        annotations: names(&secret["metadata"]["annotations"]),
        data: names(&secret["data"]),
        ..Written::default()
    }
}

/// Returns the live object as an update would leave it.
///
/// While the checksum is the same, only declared fields are mended, so that a take-over writes nothing.
fn merged(object: &Object, body: &Value, live: &Value, has_same_checksum: bool) -> Value {
    let id = &object.id;
    let null_text = if has_same_checksum { NullText::Undeclared } else { NullText::Empty };
    let read = |manifest: Value| patch::comparable(declared::fields(id, manifest, null_text), object);
    let declared = read(body.clone());
    let is_large = patch::is_too_large_to_record(object, live);
    let managed_fields = ManagedFields::of(id, live, is_large);
    let last = if is_large && !has_same_checksum { patch::written_whole(live) } else { last_written(object, live) };

    let has_record = last.is_some() || managed_fields.shows_our_writes();
    let merge = ThreeWay { merges_lists: has_record && patch::merges_lists(object), keeps_added_items: true };
    let base = if has_same_checksum { live.clone() } else { managed_fields.strip(live, &declared) };
    let last = read(without_bookkeeping(last.unwrap_or_default()));
    let mut next = merge.apply(object, &declared, &last, base);
    controlled::keep(id, &mut next, live);
    controlled::drop_stale_subjects(id, &mut next, &declared, live);
    if id.is_core("Service") {
        reset_family_policy(&mut next, live);
    }
    next
}

/// Returns the last-applied copy. For a Secret, the names of the keys that were written are merged into it.
fn last_written(object: &Object, live: &Value) -> Option<Value> {
    let last = last_applied(live);
    if !object.id.is_core("Secret") {
        return last;
    }
    let Written { labels, annotations, data, .. } = Written::of(&metadata(live));
    let [labels, annotations, data] =
        [labels, annotations, data].map(|names| Value::from_iter(names.iter().map(|name| (name.as_str(), ""))));
    let names = json!({"metadata": {"labels": labels, "annotations": annotations}, "data": data});
    Some(applied(last.unwrap_or_default(), &names))
}

/// The server would take a dropped policy from the old Service, and not from its defaults.
fn reset_family_policy(service: &mut Value, live: &Value) {
    let spec = &service["spec"];
    let is_dropped = spec["ipFamilyPolicy"].is_null() && !live["spec"]["ipFamilyPolicy"].is_null();
    if !is_dropped || !spec.is_object() || spec["type"] == "ExternalName" {
        return;
    }
    let selects_nothing = spec["selector"].as_object().is_none_or(Map::is_empty);
    let default = if spec["clusterIP"] == "None" && selects_nothing { "RequireDualStack" } else { "SingleStack" };
    service["spec"]["ipFamilyPolicy"] = default.into();
}

/// Sets annotations. If the object's annotations are not a map, they are left for the server to refuse.
pub fn annotate(object: &mut Value, entries: impl IntoIterator<Item = (String, Value)>) {
    let annotations = &mut object["metadata"]["annotations"];
    if annotations.is_null() || annotations.is_object() {
        for (key, value) in entries {
            annotations[key] = value;
        }
    }
}

fn without_bookkeeping(mut body: Value) -> Value {
    let is_deployment = body["kind"] == "Deployment";
    retain(&mut body, "", |key, _| key != "status");
    retain(&mut body, "/metadata", |key, _| key != "namespace" && !SET_BY_SERVER.contains(&key));
    retain(&mut body, "/metadata/annotations", |key, _| !marks::is_bookkeeping(key));
    if is_deployment {
        retain(&mut body, "/metadata/annotations", |key, _| key != REVISION);
    }
    body
}

/// Returns the object's body with the restart times of `other`, so that a restart is no change and is never undone.
fn with_restarts_of(other: &Value, object: &Object) -> Value {
    let mut body = without_bookkeeping(object.body.clone());
    let is_restartable = RESTARTABLE.iter().any(|kind| kind.name == object.id.kind);
    if is_restartable
        && let Some(template) = body.pointer_mut("/spec/template")
        && template["metadata"].is_object()
    {
        let undeclared = RESTART_TIMES.into_iter().filter(|key| template["metadata"]["annotations"][key].is_null());
        let times = &other["spec"]["template"]["metadata"]["annotations"];
        let copied: Vec<_> = undeclared.filter_map(|key| Some((key.to_owned(), times.get(key)?.clone()))).collect();
        if !copied.is_empty() {
            annotate(template, copied);
        }
    }
    body
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        k8s::{marks::Integration, restart::RESTARTED_AT},
        model::Place,
    };

    const AUTHOR: Author<'static> =
        Author { integration: Integration { name: "deploy", version: "0.1.0" }, caller: Some("shop") };

    fn object(api_version: &str, kind: &str, fields: Value) -> Object {
        let body = applied(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}), &fields);
        Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap()
    }

    fn created(object: &Object) -> Value {
        Wanted::new(object, AUTHOR, &Value::Null).whole(Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn only_drift_in_a_declared_field_calls_for_a_write() {
        let spec = json!({"replicas": 2, "template": {"metadata": {"labels": {"app": "a"}}}});
        let deployment = object("apps/v1", "Deployment", json!({"spec": spec}));
        let restart = json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: "then"}}}}});
        for (drift, is_autoscaled, is_met) in [
            (json!({}), false, true),
            (json!({"spec": {"paused": true}}), false, true),
            (restart, false, true),
            (json!({"spec": {"replicas": 5}}), false, false),
            (json!({"spec": {"replicas": 5}}), true, true),
            (json!({"spec": {"template": {"metadata": {"labels": {"app": "b"}}}}}), true, false),
        ] {
            let live = applied(created(&deployment), &drift);
            let mut wanted = Wanted::new(&deployment, AUTHOR, &live);
            wanted.is_autoscaled = is_autoscaled;
            assert!(wanted.is_marked(), "{drift}");
            assert_eq!(wanted.is_met(), is_met, "{drift} {is_autoscaled}");
        }
    }

    #[test]
    fn a_key_that_is_no_longer_declared_goes_and_the_keys_of_others_stay() {
        for kind in ["ConfigMap", "Secret"] {
            let before = object("v1", kind, json!({"data": {"kept": "MQ==", "dropped": "Mg=="}}));
            let live = applied(created(&before), &json!({"data": {"theirs": "Mw=="}}));
            let after = object("v1", kind, json!({"data": {"kept": "MQ=="}}));
            assert_eq!(Wanted::new(&after, AUTHOR, &live).patch(), json!({"data": {"dropped": null}}), "{kind}");
        }
    }

    #[test]
    fn a_secret_gets_no_copy_of_its_values() {
        for (kind, has_copy) in [("ConfigMap", true), ("Secret", false)] {
            let live = created(&object("v1", kind, json!({"data": {"a": "MQ=="}})));
            assert_eq!(last_applied(&live).is_some(), has_copy, "{kind}");
        }
    }
}
