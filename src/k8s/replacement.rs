//! When an object has to be deleted and created again, and how that is done without harm. Pure.

use kube::core::Status;
use serde_json::{Value, json};

use super::{
    jobs,
    object::Object,
    patch::last_applied,
    pod::{items, selects},
    refusal::{self, Refusal},
    write::{Propagation, Write},
};
use crate::clients::kube::Kind;

/// Why an update that the server accepts, with `next` as its result, would still not give what is wanted.
pub fn futile_update(object: &Object, live: &Value, next: &Value) -> Option<&'static str> {
    let is_headless = |service: &Value| service["spec"]["clusterIP"] == "None";
    let stays_headless = object.id.is_core("Service")
        && is_headless(next)
        && !is_headless(&object.body)
        && last_applied(live).is_none_or(|last| is_headless(&last));
    if stays_headless {
        return Some("a headless Service gets no address by an update");
    }
    let has_new_spec = object.id.is_core("Pod") && jobs::runs_once(object) && live["spec"] != next["spec"];
    has_new_spec.then_some("a Pod that does not restart would not run again")
}

/// Why the successor of `live` could never do its work.
pub fn dead_end(object: &Object, live: &Value) -> Option<&'static str> {
    if object.id.kind != Kind::STATEFUL_SET.name {
        return None;
    }
    let has_pods = live["spec"]["replicas"] != 0 || live["status"]["replicas"].as_u64().is_some_and(|count| count > 0);
    let finds_them = selects(&object.body["spec"]["selector"], &live["spec"]["template"]["metadata"]["labels"]);
    if !has_pods || finds_them {
        return None;
    }
    Some("its new selector misses its pods, which would keep their names and so block the new ones")
}

/// Whether the successor is refused only because `live` still exists. The server validates and admits a new object
/// before it finds that the name is taken.
pub fn is_only_in_the_way(live: &Value, status: &Status) -> bool {
    Refusal::of(status) == Refusal::AlreadyExists || refusal::is_for_own_ports(status, live)
}

/// What becomes of the pods of an object that is replaced.
pub fn propagation(object: &Object, live: &Value) -> Propagation {
    let never_overlaps = [&object.body, live].iter().any(|side| side["spec"]["strategy"]["type"] == "Recreate");
    match &*object.id.kind {
        "Deployment" if never_overlaps => Propagation::Foreground,
        "Deployment" | "StatefulSet" => Propagation::Orphan,
        _ => Propagation::Background,
    }
}

/// A new StatefulSet takes the claims of the old one as they are. These patches give them the size of its templates.
pub fn claim_resizes(set: &Object, claims: &[Value]) -> Vec<(String, Write)> {
    let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    let mut patches = Vec::new();
    for template in items(&set.body["spec"]["volumeClaimTemplates"]) {
        let prefix = format!("{}-{}-", template["metadata"]["name"].as_str().unwrap_or_default(), set.id.name);
        for claim in claims.iter().filter(|claim| size(claim) != size(template)) {
            let name = claim["metadata"]["name"].as_str().unwrap_or_default();
            if name.strip_prefix(&prefix).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok()) {
                let patch = json!({"spec": {"resources": {"requests": {"storage": size(template)}}}});
                patches.push((name.into(), Write::Patch { name: name.into(), patch }.at_version_of(claim)));
            }
        }
    }
    patches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Place;

    fn object(kind: &str, spec: Value) -> Object {
        let body = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "db"}, "spec": spec});
        Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap()
    }

    #[test]
    fn an_update_is_futile_for_a_headless_service_and_for_a_pod_that_has_run() {
        let headless = json!({"clusterIP": "None"});
        let once = |image| json!({"restartPolicy": "Never", "containers": [{"image": image}]});
        for (kind, wanted, live, next, is_futile) in [
            ("Service", json!({}), headless.clone(), headless.clone(), true),
            ("Service", headless.clone(), headless.clone(), headless.clone(), false),
            ("Service", json!({}), json!({}), json!({}), false),
            ("Pod", once("new"), once("old"), once("new"), true),
            ("Pod", once("old"), once("old"), once("old"), false),
            ("Pod", json!({}), json!({"containers": []}), json!({}), false),
        ] {
            let body = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "spec": wanted});
            let object = Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap();
            let why = futile_update(&object, &json!({"spec": live}), &json!({"spec": next}));
            assert_eq!(why.is_some(), is_futile, "{kind} {wanted} {live}");
        }
    }

    #[test]
    fn a_stateful_set_must_find_the_pods_of_its_predecessor() {
        let live = |replicas| json!({"spec": {"replicas": replicas, "template": {"metadata": {"labels": {"a": "1", "b": "2"}}}}});
        for (selector, replicas, is_refused) in [
            (json!({"matchLabels": {"a": "1"}}), 1, false),
            (json!({"matchLabels": {"a": "1", "c": "3"}}), 1, true),
            (json!({"matchLabels": {"c": "3"}}), 0, false),
            (json!({"matchExpressions": [{"key": "b", "operator": "In", "values": ["2"]}]}), 1, false),
            (json!({"matchExpressions": [{"key": "b", "operator": "DoesNotExist"}]}), 1, true),
        ] {
            let set = object("StatefulSet", json!({"selector": selector}));
            assert_eq!(dead_end(&set, &live(replicas)).is_some(), is_refused, "{selector}");
        }
    }

    #[test]
    fn old_pods_keep_serving_unless_either_side_forbids_an_overlap() {
        let recreate = json!({"strategy": {"type": "Recreate"}});
        for (kind, wanted, live, expected) in [
            ("Deployment", json!({}), json!({}), Propagation::Orphan),
            ("Deployment", recreate.clone(), json!({}), Propagation::Foreground),
            ("Deployment", json!({}), recreate, Propagation::Foreground),
            ("StatefulSet", json!({}), json!({}), Propagation::Orphan),
            ("Job", json!({}), json!({}), Propagation::Background),
        ] {
            assert_eq!(propagation(&object(kind, wanted), &json!({"spec": live})), expected, "{kind}");
        }
    }

    #[test]
    fn only_the_claims_of_the_set_grow() {
        let claim =
            |name, size| json!({"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}});
        let set = object("StatefulSet", json!({"volumeClaimTemplates": [claim("data", "2Gi")]}));
        let claims = [claim("data-db-0", "1Gi"), claim("data-db-1", "2Gi"), claim("data-db-x-0", "1Gi")];
        assert_eq!(Vec::from_iter(claim_resizes(&set, &claims).into_iter().map(|(name, _)| name)), ["data-db-0"]);
    }
}
