//! Why a pod will never be ready, or is not yet. No cause names the pod, so its replacement fails in the same words. Pure.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};

use super::live::time;
use crate::k8s::marks;

/// A container that has crashed this often is still crashing until it has stayed up for a while. Without a readiness
/// probe it would count as recovered at each restart.
const RESTARTS_OF_A_LOOP: i32 = 3;
const STEADY: SignedDuration = SignedDuration::from_secs(60);

/// One that is on its way out, or that its workload has replaced, says nothing about the rollout.
pub fn counts(pod: &Pod) -> bool {
    let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref());
    let was_moved = marks::has_owner(&pod.metadata)
        && matches!(reason, Some("Evicted" | "Preempting" | "Terminated" | "NodeShutdown"));
    let has_ended =
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
    let is_leftover = has_ended && pod.metadata.owner_references.iter().flatten().any(|owner| owner.kind != "Job");
    pod.metadata.deletion_timestamp.is_none() && !was_moved && !is_leftover
}

pub fn doom(pod: &Pod, now: Timestamp) -> Option<String> {
    let status = pod.status.as_ref()?;
    let has_failed = status.phase.as_deref() == Some("Failed");
    let exit = |container: &ContainerStatus| {
        let code = container.state.as_ref()?.terminated.as_ref()?.exit_code;
        (has_failed && code != 0).then(|| format!("exit {code}, in container `{}`", container.name))
    };
    let cause = containers(pod).find_map(|container| container_doom(container, now).or_else(|| exit(container)));
    cause.or_else(|| {
        has_failed.then(|| format!("a pod has failed: {}", status.reason.as_deref().unwrap_or("no reason is given")))
    })
}

fn container_doom(container: &ContainerStatus, now: Timestamp) -> Option<String> {
    let state = container.state.as_ref()?;
    let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
    let (reason, message) = state
        .waiting
        .as_ref()
        .map(|waiting| (waiting.reason.as_deref(), waiting.message.as_deref()))
        .unwrap_or_default();
    let says = |words| message.is_some_and(|message| message.contains(words));
    let is_steady = state
        .running
        .as_ref()
        .and_then(|running| running.started_at.as_ref())
        .is_some_and(|start| now.duration_since(time(start)) >= STEADY);
    // A restart long after the last one is no loop.
    let was_brief = |end: &k8s_openapi::api::core::v1::ContainerStateTerminated| {
        end.started_at
            .as_ref()
            .zip(end.finished_at.as_ref())
            .is_some_and(|(start, end)| time(end).duration_since(time(start)) < STEADY)
    };
    let is_looping = container.restart_count >= RESTARTS_OF_A_LOOP
        && !is_steady
        && ended.is_some_and(|end| end.exit_code != 0 && was_brief(end));
    let cause = match (reason, ended) {
        (Some("ErrImagePull" | "ImagePullBackOff"), _) if says("not found") || says("manifest unknown") => {
            format!("the image `{}` is not found", container.image)
        }
        (Some(reason @ ("InvalidImageName" | "ErrImageNeverPull")), _) => {
            format!("the image `{}` can never be pulled ({reason})", container.image)
        }
        (Some("CreateContainerConfigError"), _) if !says("failed to sync") => {
            format!("CreateContainerConfigError, {}", message.unwrap_or_default())
        }
        (_, Some(end))
            if !container.ready && end.reason.as_deref() == Some("ContainerCannotRun") && end.exit_code != 128 =>
        {
            format!("ContainerCannotRun, exit {}", end.exit_code)
        }
        (Some("CrashLoopBackOff"), None) => "CrashLoopBackOff".into(),
        (_, Some(end)) if reason == Some("CrashLoopBackOff") || is_looping => {
            format!(
                "CrashLoopBackOff, exit {}{}",
                end.exit_code,
                if end.reason.as_deref() == Some("OOMKilled") { " (OOMKilled)" } else { "" }
            )
        }
        _ => return None,
    };
    Some(format!("{cause}, in container `{}`", container.name))
}

/// `None` for one that is ready.
pub fn unready_since(pod: &Pod) -> Option<Timestamp> {
    match condition(pod, "Ready") {
        Some(ready) if ready.status == "True" => None,
        ready => Some(
            ready
                .and_then(|ready| ready.last_transition_time.as_ref())
                .or(pod.metadata.creation_timestamp.as_ref())
                .map(time)
                .unwrap_or_default(),
        ),
    }
}

/// What an unready pod waits for.
pub fn obstacle(pod: &Pod) -> Option<String> {
    if let Some(scheduling) = condition(pod, "PodScheduled").filter(|scheduling| scheduling.status == "False") {
        return Some(format!("a pod cannot be scheduled: {}", scheduling.message.as_deref().unwrap_or_default()));
    }
    containers(pod).filter(|container| !container.ready).find_map(|container| {
        let state = container.state.as_ref()?;
        let what = match state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref()) {
            Some("ErrImagePull" | "ImagePullBackOff") => format!("cannot pull the image `{}`", container.image),
            Some(reason) => format!("waits in {reason}"),
            None => state.running.as_ref().map(|_| "runs, and has not passed its readiness probe")?.into(),
        };
        Some(format!("container `{}` {what}", container.name))
    })
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

fn condition<'a>(pod: &'a Pod, name: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}
