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
    /// The resource to read and delete is Projects on OpenShift, and Namespaces elsewhere.
    pub resource: Resource,
    /// The resource ProjectRequests, if the cluster serves it and the name is not reserved.
    pub request: Option<Resource>,
}

pub enum Change {
    /// A creation carries the metadata that hold the namespace's labels, if it has any.
    Create(Option<Value>),
    /// A change of labels carries a patch of the metadata.
    Label(Value),
    /// A deletion carries the metadata that were read.
    Delete(Box<ObjectMeta>),
}

pub fn plan(want: &Desired, live: Option<&ObjectMeta>) -> Plan<Change> {
    let mut plan = Plan::default();
    let name = &want.namespace.name;
    let step = |verb, change| Step::new(Action::new(verb, "Namespace", name, Vec::new()), change);
    let wait = |why| Code::NAMESPACE_MISSING.finding(format!("the namespace `{name}` {why}")).at(&want.place);
    let Some(live) = live else {
        match want.existence {
            Existence::Present => plan.then([vec![step(Verb::Create, creation(want))]]),
            Existence::External => plan.findings.push(wait("does not exist yet, and is not trueup's to create")),
            Existence::Absent => {}
        }
        return plan;
    };

    let is_terminating = live.deletion_timestamp.is_some();
    if want.existence == Existence::Absent {
        if !is_terminating {
            let deletion = step(Verb::Delete, Change::Delete(live.clone().into()));
            plan.then_on_success([deletion.with_risk(Risk::LosesData)]);
        }
    } else if is_terminating {
        plan.findings.push(wait("is being deleted"));
    } else if let Some(labels) = &want.labels {
        plan_labels(want, labels, live, &mut plan);
    }
    plan
}

fn creation(want: &Desired) -> Change {
    let labels = want.labels.as_ref().filter(|labels| !labels.is_empty());
    Change::Create(labels.map(|labels| json!({"labels": labels, "annotations": {MANAGED: managed_keys(labels)}})))
}

/// Only the labels that are declared now, or that trueup has set before, are touched.
fn plan_labels(want: &Desired, labels: &Labels, live: &ObjectMeta, plan: &mut Plan<Change>) {
    let name = &want.namespace.name;
    let written: Written =
        annotation(live, MANAGED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let mut diff = Vec::new();
    let mut patch = serde_json::Map::new();
    for key in labels.keys().chain(&written.labels).collect::<BTreeSet<_>>() {
        let old = label(live, key);
        let new = labels.get(key).map(SmolStr::as_str);
        if old == new {
            continue;
        }
        if old.is_some() && !written.labels.contains(key) {
            let message = format!("the label `{key}` of Namespace/{name} was set by something else, and is taken over");
            plan.findings.push(Code::ADOPTED.finding(message).at(&want.place));
        }
        diff.push(Difference::new(format!("metadata.labels.{key}"), old.map(String::from), new.map(String::from)));
        patch.insert(key.to_string(), new.into());
    }
    let change = Change::Label(json!({
        "labels": patch,
        "annotations": {MANAGED: managed_keys(labels)},
        "resourceVersion": live.resource_version,
    }));
    if !diff.is_empty() {
        plan.then([vec![Step::new(Action::new(Verb::Update, "Namespace", name, diff), change)]]);
    } else if !labels.keys().eq(&written.labels) {
        plan.then([vec![Step::bookkeeping(change)]]);
    }
}

/// The annotation lists the keys that are ours, so that a label can be removed when it is no longer declared.
fn managed_keys(labels: &Labels) -> Option<String> {
    if labels.is_empty() {
        return None;
    }
    Some(json!({"labels": Vec::from_iter(labels.keys())}).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::with_file;

    const CLUSTER: &str = "$schema: /openshift/cluster-1.yml
name: prod
serverUrl: https://127.0.0.1:1
automationToken: {path: secret/t, field: t}";

    /// Lists the plan's actions, and then the codes of its findings.
    fn planned(keys: &str, live: &Value) -> Vec<String> {
        let file = format!("$schema: /openshift/namespace-1.yml\nname: shop\ncluster: {{$ref: /prod.yml}}\n{keys}");
        let want = with_file(&file, &[("prod.yml", CLUSTER)], Desired::read).unwrap();
        let live: Option<ObjectMeta> = serde_json::from_value(live.clone()).unwrap();
        let plan = plan(&want, live.as_ref());
        let codes = plan.findings.iter().map(|finding| finding.code.to_string());
        plan.actions().map(Action::to_string).chain(codes).collect()
    }

    #[test]
    fn a_namespace_is_created_labelled_and_deleted_as_its_file_says() {
        let absent = Value::Null;
        let plain = json!({});
        let labelled = json!({"labels": {"team": "a"}});
        let terminating = json!({"deletionTimestamp": "2026-03-02T00:00:00Z"});
        for (keys, live, expected) in [
            ("", &absent, vec!["create Namespace/shop"]),
            ("", &labelled, vec![]),
            ("", &terminating, vec![Code::NAMESPACE_MISSING.name]),
            ("managedByExternal: true", &absent, vec![Code::NAMESPACE_MISSING.name]),
            ("labels: {team: a}", &plain, vec!["update Namespace/shop"]),
            ("labels: {team: a}", &labelled, vec![]),
            ("labels: {team: b}", &labelled, vec!["update Namespace/shop", Code::ADOPTED.name]),
            ("delete: true", &plain, vec!["delete Namespace/shop"]),
            ("delete: true", &terminating, vec![]),
            ("delete: true", &absent, vec![]),
        ] {
            assert_eq!(planned(keys, live), expected, "{keys} {live}");
        }
    }
}
