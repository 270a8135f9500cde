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
    /// Null if the object is absent.
    live: &'a Value,
    /// As it was rendered, which is what the checksum and last-applied hold.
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

    /// For a POST.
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

    /// It has no precondition yet.
    pub fn update(&self, now: Timestamp) -> Write {
        let mut patch = self.patch();
        annotate(&mut patch, self.bookkeeping(now));
        Write::Patch { name: self.object.id.name.to_string(), patch }
    }

    fn patch(&self) -> Value {
        let mut patch = patch::between(self.live, &self.merged);
        retain(&mut patch, "/spec", |key, _| key != "replicas" || !self.is_autoscaled);
        let is_aggregated = self.object.id.kind == "ClusterRole" && self.body["aggregationRule"].is_object();
        retain(&mut patch, "", |key, _| key != "rules" || !is_aggregated);
        // The server stores no empty map, so one would count as a change for ever.
        retain(&mut patch, "/metadata", |_, value| *value != json!({}));
        retain(&mut patch, "", |key, value| *value != json!({}) || key != "data" && !self.live[key].is_object());
        patch
    }

    /// The marks, and the record of this write. A null removes an annotation.
    fn bookkeeping(&self, now: Timestamp) -> Map<String, Value> {
        let marks = self.author.integration.marks(self.author.caller, checksum_of(self.object, &self.body), now);
        let mut all: Map<_, _> = marks.into_iter().map(|(key, value)| (key, value.into())).collect();
        let mut copy = self.body.clone();
        let last_applied = if self.object.id.is_core("Secret") {
            encode_string_data(&mut copy);
            let names = |map: &Value| map.as_object().into_iter().flat_map(Map::keys).map(Into::into).collect();
            let labels = names(&copy["metadata"]["labels"]);
            let annotations = names(&copy["metadata"]["annotations"]);
            let written = Written { labels, annotations, data: names(&copy["data"]), ..Written::default() };
            all.insert(MANAGED.into(), written.to_annotation().into());
            None
        } else {
            annotate(&mut copy, all.clone());
            (!patch::is_too_large(&copy)).then(|| format!("{copy}\n"))
        };
        all.insert(LAST_APPLIED.into(), last_applied.into());
        all.entry(CALLER).or_insert(Value::Null);
        all
    }
}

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
    let mut next = merge.apply(object, &declared, &read(without_bookkeeping(last.unwrap_or_default())), base);
    controlled::keep(id, &mut next, live);
    controlled::drop_stale_subjects(id, &mut next, &declared, live);
    if id.is_core("Service") {
        reset_family_policy(&mut next, live);
    }
    next
}

/// The last-applied copy. A Secret has the names of its keys instead.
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

/// Annotations that are no map are left for the server to refuse.
pub fn annotate(object: &mut Value, entries: impl IntoIterator<Item = (String, Value)>) {
    let annotations = &mut object["metadata"]["annotations"];
    if annotations.is_null() || annotations.is_object() {
        entries.into_iter().for_each(|(key, value)| annotations[key] = value);
    }
}

fn without_bookkeeping(mut body: Value) -> Value {
    let is_deployment = body["kind"] == "Deployment";
    retain(&mut body, "", |key, _| key != "status");
    retain(&mut body, "/metadata", |key, _| key != "namespace" && !SET_BY_SERVER.contains(&key));
    retain(&mut body, "/metadata/annotations", |key, _| {
        !(marks::is_bookkeeping(key) || is_deployment && key == REVISION)
    });
    body
}

/// So that a restart is never a change, and is never undone.
fn with_restarts_of(other: &Value, object: &Object) -> Value {
    let mut body = without_bookkeeping(object.body.clone());
    let is_restartable = RESTARTABLE.iter().any(|kind| kind.name == object.id.kind);
    if let Some(template) =
        body.pointer_mut("/spec/template").filter(|template| is_restartable && template["metadata"].is_object())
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
