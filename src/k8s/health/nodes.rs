//! Whether the node of a pod is out of service. Pure.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};

use super::{
    live::{World, time},
    pods,
};

/// A working kubelet reacts to a new or a deleted pod well within this time.
const SILENCE: SignedDuration = SignedDuration::from_mins(2);

pub fn is_in_service(node: &Node) -> bool {
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    !is_cordoned && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Until a DaemonSet's pod is scheduled, only its affinity names its node.
pub fn name_of(pod: &Pod) -> Option<&str> {
    let spec = pod.spec.as_ref()?;
    if let Some(name) = &spec.node_name {
        return Some(name);
    }
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    let by_name =
        terms.iter().flat_map(|term| &term.match_fields).flatten().find(|field| field.key == "metadata.name")?;
    by_name.values.as_ref()?.first().map(String::as_str)
}

pub fn is_out_of_service(pod: &Pod, world: &World) -> bool {
    match &world.nodes_in_service {
        Some(nodes) => name_of(pod).is_some_and(|name| !nodes.contains(name)),
        None => is_marked_lost(pod) || has_silent_kubelet(pod, world.now),
    }
}

/// The node controller takes a lost node's pods out of service, and cannot update their containers.
fn is_marked_lost(pod: &Pod) -> bool {
    let holds = |name: &str| pods::condition(pod, name).map(|condition| condition.status == "True");
    let has_gates = pod.spec.iter().flat_map(|spec| &spec.readiness_gates).flatten().next().is_some();
    let is_lost = pod.status.as_ref().is_some_and(|status| status.reason.as_deref() == Some("NodeLost"));
    let is_unready_from_outside = holds("Ready") == Some(false) && holds("ContainersReady") == Some(true) && !has_gates;
    is_lost || is_unready_from_outside
}

fn has_silent_kubelet(pod: &Pod, now: Timestamp) -> bool {
    let is_long_past = |moment| now.duration_since(time(moment)) > SILENCE;
    let has_finalizers = pod.metadata.finalizers.iter().flatten().next().is_some();
    let is_never_removed = !has_finalizers && pod.metadata.deletion_timestamp.as_ref().is_some_and(is_long_past);
    let scheduled = pods::condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "True");
    let is_never_started = pod.status.as_ref().is_some_and(|status| status.start_time.is_none())
        && scheduled.and_then(|scheduled| scheduled.last_transition_time.as_ref()).is_some_and(is_long_past);
    is_never_removed || is_never_started
}
