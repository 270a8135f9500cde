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
    let timed_out = |why: &str| Code::ROLLOUT_TIMED_OUT.finding(format!("{rollout} has run out of time: {why}"));
    match kinds::of(live, world) {
        Health::Healthy => None,
        Health::Paused => Some(
            Code::ROLLOUT_PAUSED
                .finding(format!("{rollout} is paused, so its pods are not the ones that were deployed")),
        ),
        Health::Failed(cause) => Some(Code::ROLLOUT_FAILED.finding(format!("{rollout} has failed: {cause}"))),
        Health::TimedOut(why) => Some(timed_out(&why)),
        Health::UnderWay(Progress { obstacle, since, limit }) => Some(match own_limit(live).or(limit) {
            Some(limit) if world.now.duration_since(since) > limit => timed_out(&obstacle),
            _ => Code::ROLLOUT_UNDER_WAY.finding(format!("{rollout} is under way")),
        }),
    }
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
