//! From the wanted and the live namespace to a write. Pure.

use std::collections::BTreeSet;

use kube::api::ObjectMeta;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::desired::{Desired, Existence, Labels};
use crate::{
    clients::kube::Resource,
    framework::{Plan, Risk, Step},
    k8s::marks::{MANAGED, Written, annotation, label},
    model::{Action, Code, Difference, Verb},
};

pub struct Observed {
    pub live: Option<ObjectMeta>,
    /// Projects on OpenShift, and Namespaces elsewhere.
    pub resource: Resource,
    /// ProjectRequests, where they are served.
    pub request: Option<Resource>,
}

pub enum Change {
    /// With the metadata that hold its labels, if it has any.
    Create(Option<Value>),
    /// A patch of the metadata.
    Label(Value),
    /// With the metadata that were read.
    Delete(Box<ObjectMeta>),
}

pub fn plan(want: &Desired, live: Option<&ObjectMeta>) -> Plan<Change> {
    let mut plan = Plan::default();
    let name = &want.namespace.name;
    let action = |verb, diff| Action::new(verb, "Namespace", name, diff);
    let wait = |why| Code::NAMESPACE_MISSING.finding(format!("the namespace `{name}` {why}")).at(&want.place);
    let is_going = live.is_some_and(|live| live.deletion_timestamp.is_some());
    match (want.existence, live) {
        (Existence::Absent, Some(live)) if !is_going => {
            let change = Change::Delete(live.clone().into());
            plan.then_on_success([Step::new(action(Verb::Delete, Vec::new()), change).with_risk(Risk::LosesData)]);
        }
        (Existence::Absent, _) => {}
        _ if is_going => plan.findings.push(wait("is being deleted")),
        (Existence::External, None) => plan.findings.push(wait("does not exist yet, and is not trueup's to create")),
        (Existence::Present, None) => {
            let labels = want.labels.as_ref().filter(|labels| !labels.is_empty());
            let metadata = labels.map(|labels| json!({"labels": labels, "annotations": {MANAGED: record(labels)}}));
            plan.then([vec![Step::new(action(Verb::Create, Vec::new()), Change::Create(metadata))]]);
        }
        (_, Some(live)) => {
            let Some(labels) = &want.labels else { return plan };
            let written: Written =
                annotation(live, MANAGED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
            let mut diff = Vec::new();
            let mut patch = serde_json::Map::new();
            for key in labels.keys().chain(&written.labels).collect::<BTreeSet<_>>() {
                let old = label(live, key);
                let new = labels.get(key).map(SmolStr::as_str);
                if old == new {
                    continue;
                } else if old.is_some() && !written.labels.contains(key) {
                    let message =
                        format!("the label `{key}` of Namespace/{name} was set by something else, and is taken over");
                    plan.findings.push(Code::ADOPTED.finding(message).at(&want.place));
                }
                diff.push(Difference::new(
                    format!("metadata.labels.{key}"),
                    old.map(String::from),
                    new.map(String::from),
                ));
                patch.insert(key.to_string(), new.into());
            }
            let change = Change::Label(
                json!({"labels": patch, "annotations": {MANAGED: record(labels)}, "resourceVersion": live.resource_version}),
            );
            if !diff.is_empty() {
                plan.then([vec![Step::new(action(Verb::Update, diff), change)]]);
            } else if !labels.keys().eq(&written.labels) {
                plan.then([vec![Step::bookkeeping(change)]]);
            }
        }
    }
    plan
}

/// The keys that are ours, so that one can be removed when it is no longer declared.
fn record(labels: &Labels) -> Option<String> {
    (!labels.is_empty()).then(|| json!({"labels": Vec::from_iter(labels.keys())}).to_string())
}
