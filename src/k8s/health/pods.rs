//! Why a pod will never be ready, or is not yet. No text names the pod, so its replacement fails in the same words. Pure.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};

use super::{
    cause::{Cause, Evidence},
    live::time,
};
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

pub fn doom(pod: &Pod, now: Timestamp) -> Option<Cause> {
    let status = pod.status.as_ref()?;
    let has_failed = status.phase.as_deref() == Some("Failed");
    let exit = |container: &ContainerStatus| {
        let code = container.state.as_ref()?.terminated.as_ref()?.exit_code;
        (has_failed && code != 0).then(|| (format!("exit {code}").into(), logs(container)))
    };
    let in_container = containers(pod).find_map(|container| {
        let (cause, evidence) = container_doom(container, now).or_else(|| exit(container))?;
        Some(cause.words(", in container ").name(&container.name).seen_in(pod, evidence))
    });
    let reason = status.reason.as_deref().unwrap_or("no reason is given");
    let failure = || Cause::from(format!("a pod has failed: {reason}")).seen_in(pod, Evidence::Description);
    in_container.or_else(|| has_failed.then(failure))
}

fn logs(container: &ContainerStatus) -> Evidence {
    Evidence::Logs { container: container.name.clone() }
}

fn with_image(start: Cause, container: &ContainerStatus) -> Cause {
    start.words("the image `").quote(&container.image).words("`")
}

fn container_doom(container: &ContainerStatus, now: Timestamp) -> Option<(Cause, Evidence)> {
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
    let previous_logs = Evidence::PreviousLogs { container: container.name.clone() };
    Some(match (reason, ended) {
        (Some("ErrImagePull" | "ImagePullBackOff"), _) if says("not found") || says("manifest unknown") => {
            (with_image(Cause::default(), container).words(" is not found"), Evidence::Description)
        }
        (Some(reason @ ("InvalidImageName" | "ErrImageNeverPull")), _) => (
            with_image(Cause::default(), container).words(format!(" can never be pulled ({reason})")),
            Evidence::Description,
        ),
        (Some(reason @ "CreateContainerConfigError"), _) if !says("failed to sync") => {
            (Cause::default().quote(message.unwrap_or_default()).after(reason), Evidence::Description)
        }
        (_, Some(end))
            if !container.ready && end.reason.as_deref() == Some("ContainerCannotRun") && end.exit_code != 128 =>
        {
            (format!("ContainerCannotRun, exit {}", end.exit_code).into(), logs(container))
        }
        (Some("CrashLoopBackOff"), None) => ("CrashLoopBackOff".into(), previous_logs),
        (_, Some(end)) if reason == Some("CrashLoopBackOff") || is_looping => {
            let remark = if end.reason.as_deref() == Some("OOMKilled") { " (OOMKilled)" } else { "" };
            (format!("CrashLoopBackOff, exit {}{remark}", end.exit_code).into(), previous_logs)
        }
        _ => return None,
    })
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
