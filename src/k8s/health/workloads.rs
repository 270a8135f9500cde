//! The health of the kinds that run pods. Only the pods of the newest revision count. Pure.

use std::collections::HashSet;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;

use super::{
    cause::Cause,
    live::{Live, World, is_owned_by},
    nodes, pods,
    progress::{Health, Progress},
};
use crate::k8s::{
    checksum::REVISION,
    marks::{annotation, label},
};

pub const REQUIRED_ROLLOUT: &str = "required-rollout";

pub fn deployment(live: &Live, world: &World) -> Health {
    let revision = live.annotation(REVISION);
    let newest = world
        .replica_sets
        .iter()
        .find(|set| is_owned_by(&set.metadata, &live.metadata) && annotation(&set.metadata, REVISION) == revision);
    let pods = pods_where(world, |pod| newest.is_some_and(|set| is_owned_by(&pod.metadata, &set.metadata)));
    let status = newest.and_then(|set| set.status.as_ref());
    let usable = i64::from(status.and_then(|status| status.ready_replicas.min(status.available_replicas)).unwrap_or(0));
    let is_done = match RequiredRollout::of(live).unwrap_or(RequiredRollout::Full) {
        RequiredRollout::Nothing if newest.is_some() => return Health::Healthy,
        RequiredRollout::Replicas(required) => newest.is_some() && usable >= required,
        RequiredRollout::Full | RequiredRollout::Nothing => {
            let available = if newest.is_some() { usable } else { live.count("availableReplicas") };
            available >= live.replicas() && is_updated(live)
        }
    };
    replicated(live, world, &pods, is_done)
}

pub fn deployment_config(live: &Live, world: &World) -> Health {
    let newest = format!("{}-{}", live.id.name, live.count("latestVersion"));
    let pods = pods_where(world, |pod| label(&pod.metadata, "deployment") == Some(&newest));
    replicated(live, world, &pods, is_updated(live))
}

/// The rollout fails only if all of its pods do, since one bad node is no bad rollout.
fn replicated(live: &Live, world: &World, pods: &[&Pod], is_done: bool) -> Health {
    let failure_of_each: Option<Vec<Cause>> = pods.iter().map(|pod| pods::failure(pod, world.now)).collect();
    if let Some(cause) = failure_of_each.into_iter().flatten().min() {
        return Health::Failed(cause);
    }
    if is_done {
        return Health::Healthy;
    }
    let is_paused = live.spec["paused"] == true;
    if is_paused && live.count("availableReplicas") >= live.replicas() {
        return Health::Paused;
    }
    let obstacle = match live.true_condition("ReplicaFailure") {
        Some(refusal) => Cause::default().quote(&refusal.message),
        None => "not all of its replicas are updated and available".into(),
    };
    let progress = Progress::of(live, 7, obstacle).with_pods(pods);
    let Some(progressing) = live.condition("Progressing") else { return Health::UnderWay(progress) };
    // The controller keeps its deadline only during a rollout: not for a scale-up after one, nor while it is paused.
    let has_rolled_out = progressing.is(true) && progressing.reason.ends_with("Available");
    if has_rolled_out || is_paused {
        let deadline = live.spec["progressDeadlineSeconds"].as_i64().filter(|seconds| *seconds < i32::MAX.into());
        let limit = deadline.map(SignedDuration::from_secs).or(progress.limit);
        return Health::UnderWay(Progress { limit, ..progress });
    }
    if progressing.is(false) && live.setting("timeout-override").is_none() {
        return Health::TimedOut(progress.obstacle.after(&progressing.reason));
    }
    Health::UnderWay(Progress { limit: None, ..progress })
}

/// How much of a rollout krane's annotation `required-rollout` asks for.
pub enum RequiredRollout {
    Full,
    Nothing,
    Replicas(i64),
}

impl RequiredRollout {
    /// Returns `None` if the annotation is there, and cannot be used.
    pub fn of(live: &Live) -> Option<Self> {
        let replicas = live.replicas();
        match live.setting(REQUIRED_ROLLOUT) {
            None | Some("full") => Some(Self::Full),
            Some("none") => Some(Self::Nothing),
            Some("maxUnavailable") => Some(Self::Replicas(replicas - max_unavailable(live)?)),
            // A share is rounded up.
            Some(share) => Some(Self::Replicas((replicas * percent(share)? + 99) / 100)),
        }
    }
}

fn max_unavailable(live: &Live) -> Option<i64> {
    let declared = &live.spec["strategy"]["rollingUpdate"]["maxUnavailable"];
    match declared.as_str() {
        Some(share) => Some(live.replicas() * percent(share)? / 100),
        None => declared.as_i64(),
    }
}

fn percent(text: &str) -> Option<i64> {
    text.strip_suffix('%')?.parse().ok().filter(|percent| (0..=100).contains(percent))
}

pub fn stateful_set(live: &Live, world: &World) -> Health {
    let strategy = &live.spec["updateStrategy"];
    if leaves_its_pods(live) {
        return Health::Healthy;
    }
    let pods = pods_where(world, |pod| {
        is_owned_by(&pod.metadata, &live.metadata)
            && label(&pod.metadata, "controller-revision-hash") == live.status["updateRevision"].as_str()
    });
    let held_back = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let is_done =
        live.count("readyReplicas") == live.replicas() && live.count("updatedReplicas") >= live.replicas() - held_back;
    one_by_one(live, world, &pods, is_done, 10)
}

pub fn daemon_set(live: &Live, world: &World) -> Health {
    if leaves_its_pods(live) {
        return Health::Healthy;
    }
    let generation = live.annotation("deprecated.daemonset.template.generation");
    let is_new = |pod: &&Pod| label(&pod.metadata, "pod-template-generation") == generation;
    let owned = world.pods.iter().filter(|pod| is_owned_by(&pod.metadata, &live.metadata));
    let (stranded, mut pods): (Vec<&Pod>, Vec<&Pod>) = owned.partition(|pod| nodes::is_out_of_service(pod, world));
    pods.retain(|pod| pods::is_relevant(pod));
    let is_on_the_rest = !stranded.is_empty()
        && !pods.is_empty()
        && pods.len() >= nodes_to_await(live, &stranded)
        && pods.iter().all(|pod| is_new(pod) && pods::unready_since(pod).is_none());
    pods.retain(is_new);
    one_by_one(live, world, &pods, is_on_every_node(live) || is_on_the_rest, 5)
}

pub fn is_on_every_node(daemon_set: &Live) -> bool {
    let desired = daemon_set.count("desiredNumberScheduled");
    daemon_set.count("updatedNumberScheduled") >= desired && daemon_set.count("numberReady") >= desired
}

/// How many of a DaemonSet's nodes are left without those of the `stranded` pods.
fn nodes_to_await(daemon_set: &Live, stranded: &[&Pod]) -> usize {
    let count = |field| usize::try_from(daemon_set.count(field)).unwrap_or(0);
    let out_of_service: HashSet<_> = stranded.iter().filter_map(|pod| nodes::name_of(pod)).collect();
    // Once a lost node is tainted, the controller has already taken it out of the desired number.
    let still_desired = out_of_service.len().saturating_sub(count("numberMisscheduled"));
    count("desiredNumberScheduled").saturating_sub(still_desired)
}

fn leaves_its_pods(live: &Live) -> bool {
    live.spec["updateStrategy"]["type"] == "OnDelete" && live.setting(REQUIRED_ROLLOUT) != Some("full")
}

/// Judges a rollout that replaces one pod at a time, which a single failed pod stops for good.
fn one_by_one(live: &Live, world: &World, pods: &[&Pod], is_done: bool, minutes: i64) -> Health {
    match pods.iter().filter_map(|pod| pods::failure(pod, world.now)).min() {
        Some(cause) => Health::Failed(cause),
        None if is_done => Health::Healthy,
        None => {
            Health::UnderWay(Progress::of(live, minutes, "not all of its pods are updated and ready").with_pods(pods))
        }
    }
}

pub fn job(live: &Live, world: &World) -> Health {
    let pods = pods_where(world, |pod| is_owned_by(&pod.metadata, &live.metadata));
    let cause = pods.iter().filter_map(|pod| pods::failure(pod, world.now)).min();
    if let Some(failed) = live.true_condition("Failed") {
        let reason = failed.reason.as_str();
        if reason == "DeadlineExceeded" {
            return Health::TimedOut(reason.into());
        }
        return Health::Failed(cause.map_or_else(|| reason.into(), |cause| cause.after(reason)));
    }
    if live.true_condition("Complete").is_some() || live.spec["suspend"] == true {
        return Health::Healthy;
    }
    let obstacle = cause.or_else(|| pods.iter().find_map(|pod| pods::obstacle(pod)));
    Health::UnderWay(Progress::of(live, 10, obstacle.unwrap_or_else(|| "it has not completed".into())))
}

pub fn bare_pod(live: &Live, world: &World) -> Health {
    let pods = pods_where(world, |pod| pod.metadata.uid == live.metadata.uid);
    let is_serving = live.spec["restartPolicy"] == "Always" && live.true_condition("Ready").is_some();
    if live.status["phase"] == "Succeeded" { Health::Healthy } else { one_by_one(live, world, &pods, is_serving, 10) }
}

fn pods_where(world: &World, is_wanted: impl Fn(&Pod) -> bool) -> Vec<&Pod> {
    world.pods.iter().filter(|pod| is_wanted(pod) && pods::is_relevant(pod)).collect()
}

/// Whether no replica of an older revision is left, and all replicas are available.
fn is_updated(live: &Live) -> bool {
    ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|field| live.count(field) == live.replicas())
}
