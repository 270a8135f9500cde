//! Why a pod will never be ready, or is not yet. Pure.
//!
//! No text names the pod, so that its replacement fails in the same words.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};

use super::{
    cause::{Cause, Evidence},
    live::time,
};
use crate::k8s::marks;

/// A container that has crashed this often is still crashing until it has stayed up for a while. Without a readiness
/// probe it would count as recovered at each restart.
const RESTARTS_OF_A_LOOP: i32 = 3;
const STEADY: SignedDuration = SignedDuration::from_secs(60);

/// A pod that is on its way out, or that its workload has replaced, says nothing about the rollout.
pub fn is_relevant(pod: &Pod) -> bool {
    let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref());
    let was_moved = marks::has_owner(&pod.metadata)
        && matches!(reason, Some("Evicted" | "Preempting" | "Terminated" | "NodeShutdown"));
    let has_ended =
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
    let is_leftover = has_ended && pod.metadata.owner_references.iter().flatten().any(|owner| owner.kind != "Job");
    pod.metadata.deletion_timestamp.is_none() && !was_moved && !is_leftover
}

/// Why the pod will never be ready, if that is certain.
pub fn failure(pod: &Pod, now: Timestamp) -> Option<Cause> {
    let status = pod.status.as_ref()?;
    let has_failed = status.phase.as_deref() == Some("Failed");
    for container in containers(pod) {
        let mut found = container_failure(container, now);
        if found.is_none() && has_failed {
            found = failed_exit(container);
        }
        if let Some((cause, evidence)) = found {
            return Some(cause.words(", in container ").name(&container.name).seen_in(pod, evidence));
        }
    }
    if !has_failed {
        return None;
    }
    let reason = status.reason.as_deref().unwrap_or("no reason is given");
    Some(Cause::from(format!("a pod has failed: {reason}")).seen_in(pod, Evidence::Description))
}

fn failed_exit(container: &ContainerStatus) -> Option<(Cause, Evidence)> {
    let code = container.state.as_ref()?.terminated.as_ref()?.exit_code;
    if code == 0 {
        return None;
    }
    Some((format!("exit {code}").into(), logs(container)))
}

fn logs(container: &ContainerStatus) -> Evidence {
    Evidence::Logs { container: container.name.clone() }
}

fn with_image(start: Cause, container: &ContainerStatus) -> Cause {
    start.words("the image `").quote(&container.image).words("`")
}

fn container_failure(container: &ContainerStatus, now: Timestamp) -> Option<(Cause, Evidence)> {
    if let Some(cause) = cannot_be_created(container) {
        return Some((cause, Evidence::Description));
    }
    let state = container.state.as_ref()?;
    let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
    let is_backing_off =
        state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref()) == Some("CrashLoopBackOff");
    let previous_logs = Evidence::PreviousLogs { container: container.name.clone() };
    let Some(end) = ended else {
        return if is_backing_off { Some(("CrashLoopBackOff".into(), previous_logs)) } else { None };
    };
    if !container.ready && end.reason.as_deref() == Some("ContainerCannotRun") && end.exit_code != 128 {
        return Some((format!("ContainerCannotRun, exit {}", end.exit_code).into(), logs(container)));
    }
    if is_backing_off || keeps_crashing(container, end, now) {
        let remark = if end.reason.as_deref() == Some("OOMKilled") { " (OOMKilled)" } else { "" };
        return Some((format!("CrashLoopBackOff, exit {}{remark}", end.exit_code).into(), previous_logs));
    }
    None
}

/// Finds a fault in the container's image or configuration that no retry will mend.
fn cannot_be_created(container: &ContainerStatus) -> Option<Cause> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref()?;
    let message = waiting.message.as_deref().unwrap_or_default();
    let image = || with_image(Cause::default(), container);
    match reason {
        "ErrImagePull" | "ImagePullBackOff"
            if message.contains("not found") || message.contains("manifest unknown") =>
        {
            Some(image().words(" is not found"))
        }
        "InvalidImageName" | "ErrImageNeverPull" => Some(image().words(format!(" can never be pulled ({reason})"))),
        "CreateContainerConfigError" if !message.contains("failed to sync") => {
            Some(Cause::default().quote(message).after(reason))
        }
        _ => None,
    }
}

/// Whether the container is in a crash loop, although it may be running at this moment. `end` is its last exit.
fn keeps_crashing(container: &ContainerStatus, end: &ContainerStateTerminated, now: Timestamp) -> bool {
    let running = container.state.as_ref().and_then(|state| state.running.as_ref());
    let running_since = running.and_then(|running| running.started_at.as_ref());
    let is_steady = running_since.is_some_and(|start| now.duration_since(time(start)) >= STEADY);
    // A crash after a long run is no loop.
    let was_brief = match (&end.started_at, &end.finished_at) {
        (Some(start), Some(finish)) => time(finish).duration_since(time(start)) < STEADY,
        _ => false,
    };
    container.restart_count >= RESTARTS_OF_A_LOOP && !is_steady && end.exit_code != 0 && was_brief
}

/// Returns `None` for a pod that is ready.
pub fn unready_since(pod: &Pod) -> Option<Timestamp> {
    let ready = condition(pod, "Ready");
    if ready.is_some_and(|ready| ready.status == "True") {
        return None;
    }
    let turned = ready.and_then(|ready| ready.last_transition_time.as_ref());
    let since = turned.or(pod.metadata.creation_timestamp.as_ref());
    Some(since.map(time).unwrap_or_default())
}

/// What an unready pod waits for.
pub fn obstacle(pod: &Pod) -> Option<Cause> {
    if let Some(scheduling) = condition(pod, "PodScheduled").filter(|scheduling| scheduling.status == "False") {
        let cause = Cause::from("a pod cannot be scheduled: ").quote(scheduling.message.as_deref().unwrap_or_default());
        return Some(cause.seen_in(pod, Evidence::Description));
    }
    containers(pod).filter(|container| !container.ready).find_map(|container| {
        let state = container.state.as_ref()?;
        let subject = Cause::from("container ").name(&container.name);
        let (cause, evidence) = match state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref()) {
            Some("ErrImagePull" | "ImagePullBackOff") => {
                (with_image(subject.words(" cannot pull "), container), Evidence::Description)
            }
            Some(reason) => (subject.words(format!(" waits in {reason}")), Evidence::Description),
            None if state.running.is_some() => {
                (subject.words(" runs, and has not passed its readiness probe"), logs(container))
            }
            None => return None,
        };
        Some(cause.seen_in(pod, evidence))
    })
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

pub fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}
