//! What trueup itself sends to make an object as it is wanted: marked, and with a record for the next write. Pure.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    checksum::{self, REVISION},
    marks::{self, Author, CALLER, CHECKSUM, INTEGRATION, LAST_APPLIED, MANAGED, Written, annotation},
    object::{Object, SET_BY_SERVER, encode_string_data, retain},
    patch::{self, applied, last_applied},
    restart::RESTARTED_AT,
    workloads::RESTARTABLE,
    write::Write,
};

/// The server's limit, less room for the annotations that controllers add.
const MAX_ANNOTATION_BYTES: usize = (256 << 10) - 1024;
const RESTARTS: [&str; 2] = [RESTARTED_AT, "openshift.openshift.io/restartedAt"];

pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

pub struct Wanted<'a> {
    object: &'a Object,
    author: Author<'a>,
    /// Null if the object is absent.
    live: &'a Value,
    body: Value,
    /// An autoscaler decides `spec.replicas`.
    pub is_autoscaled: bool,
}

impl<'a> Wanted<'a> {
    pub fn new(object: &'a Object, author: Author<'a>, live: &'a Value) -> Self {
        Self { object, author, live, body: with_restarts_of(live, object), is_autoscaled: false }
    }

    /// Whether the live object was last written from this one.
    pub fn is_marked(&self) -> bool {
        let live = metadata(self.live);
        let is_sum_of = |body: &Value| annotation(&live, CHECKSUM) == Some(&checksum::of(body));
        annotation(&live, INTEGRATION) == Some(self.author.integration.name)
            && annotation(&live, CALLER) == self.author.caller
            && (is_sum_of(&self.body)
                || is_sum_of(&with_restarts_of(&last_applied(self.live).unwrap_or_default(), self.object)))
    }

    /// Whether the live object has every declared field to the letter, so that no server need be asked.
    pub fn is_met(&self) -> bool {
        applied(self.live.clone(), &self.patch()) == *self.live
    }

    pub fn changes_replicas(&self) -> bool {
        let live = &self.live["spec"]["replicas"];
        !live.is_null() && self.patch()["spec"].get("replicas").is_some_and(|replicas| replicas != live)
    }

    /// For a POST.
    pub fn whole(&self, now: Timestamp) -> Value {
        let mut whole = self.body.clone();
        annotate(&mut whole, self.bookkeeping(now).into_iter().filter(|(_, value)| !value.is_null()));
        let is_left_to_others = self.is_autoscaled || whole["spec"]["replicas"].is_null();
        if is_left_to_others && whole["spec"].is_object() && !self.live["spec"]["replicas"].is_null() {
            whole["spec"]["replicas"] = self.live["spec"]["replicas"].clone();
        }
        whole
    }

    /// It has no precondition yet.
    pub fn update(&self, now: Timestamp) -> Write {
        let bookkeeping = self.bookkeeping(now);
        // With no record of the last write, only a PUT removes what is no longer wanted.
        if bookkeeping[LAST_APPLIED].is_null() && !self.object.id.is_core("Secret") && !self.is_marked() {
            let mut whole = self.whole(now);
            for key in ["resourceVersion", "finalizers", "ownerReferences"] {
                if let Some(kept) = self.live["metadata"].get(key).filter(|_| whole["metadata"][key].is_null()) {
                    whole["metadata"][key] = kept.clone();
                }
            }
            return Write::Put(whole);
        }
        let mut patch = self.patch();
        annotate(&mut patch, bookkeeping);
        Write::Patch { name: self.object.id.name.to_string(), patch }
    }

    fn patch(&self) -> Value {
        let mut last = last_applied(self.live).unwrap_or_else(|| json!({}));
        if self.object.id.is_core("Secret") {
            let Written { labels, annotations, data, .. } = Written::of(&metadata(self.live));
            let [labels, annotations, data] =
                [labels, annotations, data].map(|names| Value::from_iter(names.iter().map(|name| (name.as_str(), ""))));
            last = applied(last, &json!({"metadata": {"labels": labels, "annotations": annotations}, "data": data}));
        }
        let mut patch = patch::three_way(self.object, self.body.clone(), without_bookkeeping(last), self.live);
        retain(&mut patch, "/spec", |key, _| key != "replicas" || !self.is_autoscaled);
        let is_aggregated = self.object.id.kind == "ClusterRole" && self.body["aggregationRule"].is_object();
        retain(&mut patch, "", |key, _| key != "rules" || !is_aggregated);
        // The server stores no empty map, so one would count as a change for ever.
        for pointer in ["/metadata", ""] {
            let stored = self.live.pointer(pointer).unwrap_or(&Value::Null);
            retain(&mut patch, pointer, |key, value| {
                !(["labels", "annotations", "data"].contains(&key) && *value == json!({}) && stored[key].is_null())
            });
        }
        patch
    }

    /// The marks, and the record of this write. A null removes an annotation.
    fn bookkeeping(&self, now: Timestamp) -> Map<String, Value> {
        let marks = self.author.integration.marks(self.author.caller, checksum::of(&self.body), now);
        let mut all: Map<_, _> = marks.into_iter().map(|(key, value)| (key, value.into())).collect();
        let mut copy = self.body.clone();
        let last_applied = if self.object.id.is_core("Secret") {
            encode_string_data(&mut copy);
            let names = |map: &Value| map.as_object().into_iter().flat_map(Map::keys).map(Into::into).collect();
            let (labels, annotations) = (names(&copy["metadata"]["labels"]), names(&copy["metadata"]["annotations"]));
            let written = Written { labels, annotations, data: names(&copy["data"]), ..Written::default() };
            all.insert(MANAGED.into(), written.to_annotation().into());
            None
        } else {
            annotate(&mut copy, all.clone());
            let room = MAX_ANNOTATION_BYTES.saturating_sub(copy["metadata"]["annotations"].to_string().len());
            Some(format!("{copy}\n")).filter(|copy| copy.len() <= room)
        };
        all.insert(LAST_APPLIED.into(), last_applied.into());
        all.entry(CALLER).or_insert(Value::Null);
        all
    }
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
        let undeclared = RESTARTS.into_iter().filter(|key| template["metadata"]["annotations"][key].is_null());
        let times = &other["spec"]["template"]["metadata"]["annotations"];
        let copied: Vec<_> = undeclared.filter_map(|key| Some((key.to_owned(), times.get(key)?.clone()))).collect();
        if !copied.is_empty() {
            annotate(template, copied);
        }
    }
    body
}
