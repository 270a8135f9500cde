//! What the pods that serve still need while their successors roll out.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    dry_run::DryRunResult,
    health,
    object::{Identity, Object},
    patch::last_applied,
    pod::{PodSpec, items, selects},
    prune::Candidate,
    workloads::RESTARTABLE,
};
use crate::{
    clients::kube::{Discovery, Kind, Kube, KubeError, Namespace, Resource},
    model::Code,
};

/// The running pods of a namespace while a rollout of the target is under way, and otherwise none.
#[derive(Default)]
pub struct Serving {
    pods: Vec<Value>,
}

impl Serving {
    pub async fn read(
        kube: &Kube,
        namespace: &Namespace,
        discovery: &Discovery,
        results: &[(&Object, &DryRunResult)],
    ) -> Result<Self, KubeError> {
        let is_workload = |id: &Identity| RESTARTABLE.iter().any(|kind| kind.group == id.group && kind.name == id.kind);
        let workloads: Vec<_> = results.iter().filter(|(object, _)| is_workload(&object.id)).collect();
        if workloads.is_empty() {
            return Ok(Self::default());
        }
        let mut pods: Vec<Value> =
            kube.objects(&namespace.access, &Kind::POD.into(), &namespace.name, &Default::default()).await?;
        pods.retain(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
        if pods.is_empty() || workloads.iter().any(|(_, result)| result.makes_pods()) {
            return Ok(Self { pods });
        }
        let mut kinds = Vec::from_iter(
            workloads.iter().filter_map(|(object, _)| discovery.find(&object.api_version, &object.id.kind)),
        );
        kinds.sort_by_key(|resource| &resource.kind);
        kinds.dedup_by_key(|resource| &resource.kind);
        let is_own = |resource: &Resource, live: &ObjectMeta| {
            let is_same = |id: &Identity| id.kind == resource.kind && Some(&*id.name) == live.name.as_deref();
            workloads.iter().any(|(object, _)| is_same(&object.id))
        };
        let world = health::read(kube, namespace, discovery, kinds, is_own).await?;
        let has_ended = health::findings(&world).iter().all(|finding| Code::INVALID_ANNOTATION.is_of(finding));
        Ok(if has_ended { Self::default() } else { Self { pods } })
    }

    /// Whether deleting `leftover` now would harm a pod that serves. `all` are the leftovers of the same target.
    pub fn needs(&self, leftover: &Candidate, all: &[&Candidate]) -> bool {
        if self.pods.is_empty() {
            return false;
        }
        let spec = &declared(leftover)["spec"];
        match &*leftover.id.kind {
            "Service" => self.selected(&json!({"matchLabels": spec["selector"]})).next().is_some(),
            "Deployment" | "DaemonSet" | "StatefulSet" => {
                self.selected(&spec["selector"]).next().is_some() && !self.is_exclusive(spec)
            }
            "RoleBinding" => self.binds_leftover_account(leftover, all),
            "Role" => all.iter().any(|binding| {
                declared(binding)["roleRef"]["name"] == *leftover.id.name && self.binds_leftover_account(binding, all)
            }),
            _ => self.refer_to(&leftover.id),
        }
    }

    /// Whether the update of a Service would move it from pods that are ready to fewer that are.
    ///
    /// Only new pods that one of the target's `objects` will bring are worth waiting for.
    pub fn would_lose_endpoints(&self, result: &DryRunResult, objects: &[&Object]) -> bool {
        let Some((old, new)) = result.selector_change() else { return false };
        let old = json!({"matchLabels": old});
        let new = json!({"matchLabels": new});
        let ready = |selector| self.selected(selector).filter(|pod| is_ready(pod)).count();
        let are_coming =
            objects.iter().any(|other| selects(&new, &other.body["spec"]["template"]["metadata"]["labels"]));
        are_coming && ready(&new) < ready(&old)
    }

    fn selected<'a>(&'a self, selector: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.pods.iter().filter(move |pod| selects(selector, &pod["metadata"]["labels"]))
    }

    /// Whether the pods of a workload must go before others can take their place.
    fn is_exclusive(&self, spec: &Value) -> bool {
        let holds_something = |pod: &Value| {
            let mut ports = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["ports"]));
            items(&pod["spec"]["volumes"]).any(|volume| volume["persistentVolumeClaim"].is_object())
                || ports.any(|port| port["hostPort"].is_number())
        };
        spec["strategy"]["type"] == "Recreate" || self.selected(&spec["selector"]).any(holds_something)
    }

    fn refer_to(&self, id: &Identity) -> bool {
        self.pods.iter().filter_map(|pod| PodSpec::of(Kind::POD.name, pod)).any(|spec| spec.needs().contains(id))
    }

    /// Whether the binding is for a leftover ServiceAccount that a running pod uses.
    ///
    /// Any other binding goes at once, since its removal may be meant to end somebody's access.
    fn binds_leftover_account(&self, binding: &Candidate, all: &[&Candidate]) -> bool {
        let declared = declared(binding);
        let mut accounts = items(&declared["subjects"])
            .filter_map(|subject| Some(Identity::core(subject["kind"].as_str()?, subject["name"].as_str()?)));
        accounts.any(|account| all.iter().any(|leftover| leftover.id == account) && self.refer_to(&account))
    }
}

/// Only the metadata of a leftover are read, and they hold a copy of what was written.
fn declared(leftover: &Candidate) -> Value {
    last_applied(&json!({"metadata": {"annotations": leftover.metadata.annotations}})).unwrap_or_default()
}

fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::marks::LAST_APPLIED;

    fn leftover(kind: &'static str, name: &str, declared: Value) -> Candidate {
        let metadata = json!({"name": name, "annotations": {LAST_APPLIED: declared.to_string()}});
        Candidate::new(&Kind::v1("", kind, "").into(), serde_json::from_value(metadata).unwrap())
    }

    #[test]
    fn what_a_running_pod_rests_on_outlives_the_rollout() {
        let spec = json!({"serviceAccountName": "robot", "volumes": [{"configMap": {"name": "mounted"}}]});
        let serving = Serving { pods: vec![json!({"metadata": {"labels": {"app": "old"}}, "spec": spec})] };
        let workload = |app, strategy| json!({"spec": {"selector": {"matchLabels": {"app": app}}, "strategy": {"type": strategy}}});
        let binding = |kind, role| json!({"subjects": [{"kind": kind, "name": "robot"}], "roleRef": {"name": role}});
        let table = [
            (leftover("ConfigMap", "mounted", json!({})), true),
            (leftover("ConfigMap", "unused", json!({})), false),
            (leftover("Secret", "mounted", json!({})), false),
            (leftover("ServiceAccount", "robot", json!({})), true),
            (leftover("Service", "selecting", json!({"spec": {"selector": {"app": "old"}}})), true),
            (leftover("Service", "external", json!({"spec": {}})), false),
            (leftover("Deployment", "renamed", workload("old", "RollingUpdate")), true),
            (leftover("Deployment", "single", workload("old", "Recreate")), false),
            (leftover("Deployment", "idle", workload("other", "RollingUpdate")), false),
            (leftover("RoleBinding", "robots", binding("ServiceAccount", "read")), true),
            (leftover("RoleBinding", "people", binding("User", "edit")), false),
            (leftover("Role", "read", json!({})), true),
            (leftover("Role", "edit", json!({})), false),
        ];
        let all = Vec::from_iter(table.iter().map(|(leftover, _)| leftover));
        for (leftover, is_needed) in &table {
            assert_eq!(serving.needs(leftover, &all), *is_needed, "{}", leftover.id);
            assert!(!Serving::default().needs(leftover, &all));
        }
    }
}
