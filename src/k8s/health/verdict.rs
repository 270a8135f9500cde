//! From the health of each object to findings. Their words hold no counts, so they change only when the verdict does. Pure.

use jiff::SignedDuration;

use super::{
    kinds,
    live::{Live, World},
    progress::{Health, Progress, duration},
    workloads,
};
use crate::model::{Code, Finding};

const TIMEOUT_OVERRIDE: &str = "timeout-override";

pub fn findings(world: &World) -> Vec<Finding> {
    world
        .deployed
        .iter()
        .flat_map(|live| verdict(live, world).into_iter().chain(unreadable_annotations(live)))
        .collect()
}

fn verdict(live: &Live, world: &World) -> Option<Finding> {
    let rollout = format!("the rollout of {}", live.id);
    let timed_out = |why: &str| {
        with_pod(Code::ROLLOUT_TIMED_OUT.finding(format!("{rollout} has run out of time: {why}")), live, world)
    };
    match kinds::of(live, world) {
        Health::Healthy => None,
        Health::Paused => Some(
            Code::ROLLOUT_PAUSED
                .finding(format!("{rollout} is paused, so its pods are not the ones that were deployed")),
        ),
        Health::Failed(cause) => {
            Some(with_pod(Code::ROLLOUT_FAILED.finding(format!("{rollout} has failed: {cause}")), live, world))
        }
        Health::TimedOut(why) => Some(timed_out(&why)),
        Health::UnderWay(Progress { obstacle, since, limit }) => Some(match own_limit(live).or(limit) {
            Some(limit) if world.now.duration_since(since) > limit => timed_out(&obstacle),
            _ => Code::ROLLOUT_UNDER_WAY.finding(format!("{rollout} is under way")),
        }),
    }
}

/// Names a pod that has the fault. It stands in the help, since the message must outlast the pod.
fn with_pod(finding: Finding, live: &Live, world: &World) -> Finding {
    let shows_it = |pod: &&k8s_openapi::api::core::v1::Pod| {
        let is_its = pod.metadata.name.as_ref().is_some_and(|name| name.starts_with(&*live.id.name));
        is_its
            && super::pods::doom(pod, world.now)
                .or_else(|| super::pods::obstacle(pod))
                .is_some_and(|cause| finding.message.ends_with(&cause))
    };
    let Some(pod) = world.pods.iter().find(shows_it) else { return finding };
    let (namespace, name) =
        (pod.metadata.namespace.as_deref().unwrap_or_default(), pod.metadata.name.as_deref().unwrap_or_default());
    let container = finding.message.split_once("container `").and_then(|(_, rest)| rest.split('`').next());
    let command = match container {
        Some(container) if finding.message.contains("CrashLoopBackOff") => {
            format!("logs {name} -c {container} --previous")
        }
        Some(container) if finding.message.contains("exit ") || finding.message.contains("probe") => {
            format!("logs {name} -c {container}")
        }
        _ => format!("describe pod {name}"),
    };
    finding.help(format!("kubectl -n {namespace} {command}"))
}

fn own_limit(live: &Live) -> Option<SignedDuration> {
    duration(live.setting(TIMEOUT_OVERRIDE)?)
}

fn unreadable_annotations(live: &Live) -> impl Iterator<Item = Finding> {
    let faults = [
        (TIMEOUT_OVERRIDE, own_limit(live).is_none()),
        (workloads::REQUIRED_ROLLOUT, workloads::required_replicas(live).is_none()),
    ];
    let unreadable = faults.into_iter().filter(|(name, is_unreadable)| *is_unreadable && live.setting(name).is_some());
    unreadable.map(|(name, _)| {
        Code::INVALID_ANNOTATION
            .finding(format!("`krane.shopify.io/{name}` of {} cannot be used, so the default holds", live.id))
    })
}
