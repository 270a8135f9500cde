//! What creating and deleting network policies does to the traffic into a namespace. Pure.

use serde_json::Value;

use super::desired::{Desired, SOURCE_LABEL};
use crate::{
    clients::kube::Kind,
    framework::{
        Risk, Step,
        objects::{Observed, Steps},
    },
    k8s::{change::Change, pod::items},
    model::{Code, Finding, Verb},
};

pub const POLICY: Kind = Kind::v1("networking.k8s.io", "NetworkPolicy", "networkpolicies");

/// Holds back what would cut off more than is meant, and returns what there is to warn of. `live` has every policy.
pub fn judge(want: &Desired, have: &Observed, live: &[Value], steps: &mut Steps) -> Vec<Finding> {
    let wanted = Vec::from_iter(have.results().into_iter().filter(|(object, _)| object.id.kind == POLICY.name));
    let mut findings = Vec::new();
    let is_closed = live.iter().any(isolates_namespace);
    let is_any_refused = wanted.iter().any(|(_, result)| result.findings.iter().any(Finding::is_error));
    if !is_closed && (want.lacks_source || is_any_refused) {
        // With half of its sources, the first policy would cut off the other half.
        steps.writes.retain(|step| policy_name(step).is_none());
    } else if !is_closed && steps.writes.iter().any(|step| policy_name(step).is_some()) {
        let own = &want.scope.namespace.name;
        let sources = Vec::from_iter(wanted.iter().flat_map(|(object, _)| sources(&object.body)));
        let remark = if sources.contains(&&**own) { "" } else { "; even its own pods no longer reach each other" };
        let words =
            format!("the first policy closes `{own}` to all traffic but that from {}{remark}", sources.join(", "));
        findings.push(Code::TRAFFIC_CUT.finding(words));
    }

    let is_deleted = |name: &Value| steps.deletions.iter().any(|step| policy_name(step) == name.as_str());
    let keeps_it_closed = |policy: &Value| isolates_namespace(policy) && !is_deleted(&policy["metadata"]["name"]);
    let stays_closed = !wanted.is_empty() || live.iter().any(keeps_it_closed);
    for step in steps.deletions.iter_mut().filter(|step| step.has_verb(Verb::Delete)) {
        let Some(name) = policy_name(step) else { continue };
        if stays_closed {
            let deleted = live.iter().filter(|policy| policy["metadata"]["name"] == name);
            let sources = Vec::from_iter(deleted.flat_map(sources)).join(", ");
            let words = format!("deleting {}/{name} cuts off the traffic from {sources}", POLICY.name);
            findings.push(Code::TRAFFIC_CUT.finding(words));
        } else if is_closed {
            let words = format!("deleting {}/{name} opens the namespace to all traffic", POLICY.name);
            findings.push(Code::TRAFFIC_OPENED.finding(words));
            step.risk = Risk::LosesData;
        }
    }
    findings
}

pub fn policy_name(step: &Step<Change>) -> Option<&str> {
    step.action.as_ref().filter(|action| action.kind == POLICY.name).map(|action| &*action.name)
}

/// A policy isolates its namespace if it selects all pods for ingress.
fn isolates_namespace(policy: &Value) -> bool {
    let selector = &policy["spec"]["podSelector"];
    let types = &policy["spec"]["policyTypes"];
    selector["matchLabels"].as_object().is_none_or(|labels| labels.is_empty())
        && items(&selector["matchExpressions"]).next().is_none()
        && items(types).any(|kind| kind == "Ingress")
}

fn sources(policy: &Value) -> impl Iterator<Item = &str> {
    let peers = items(&policy["spec"]["ingress"]).flat_map(|rule| items(&rule["from"]));
    peers.filter_map(|peer| peer["namespaceSelector"]["matchLabels"][SOURCE_LABEL].as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_ingress_policy_for_all_pods_isolates_a_namespace() {
        for (selector, policy_type, isolates) in [
            (json!({}), "Ingress", true),
            (json!({"matchLabels": {}, "matchExpressions": []}), "Ingress", true),
            (json!({}), "Egress", false),
            (json!({"matchLabels": {"app": "web"}}), "Ingress", false),
            (json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]}), "Ingress", false),
        ] {
            let policy = json!({"spec": {"podSelector": selector, "policyTypes": [policy_type]}});
            assert_eq!(isolates_namespace(&policy), isolates, "{policy}");
        }
    }
}
