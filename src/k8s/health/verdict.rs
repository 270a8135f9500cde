//! Turns the health of each object into findings. Pure.
//!
//! A finding holds no counts, so its words change only when the verdict does.

use jiff::SignedDuration;

use super::{
    cause::{Cause, Disclosure},
    kinds,
    live::{Live, World},
    progress::{Health, Progress, duration},
    workloads::{REQUIRED_ROLLOUT, RequiredRollout},
};
use crate::{
    k8s::object::Identity,
    model::{Code, Finding},
};

const TIMEOUT_OVERRIDE: &str = "timeout-override";

pub fn findings(world: &World) -> Vec<Finding> {
    findings_within(world, &Disclosure::All)
}

/// A caller that does not know the secrets cannot mask them, and so limits what the findings disclose.
pub fn findings_within(world: &World, disclosure: &Disclosure) -> Vec<Finding> {
    let mut findings = Vec::new();
    for live in &world.deployed {
        let object = format!("{}/{}", live.id.kind, disclosure.name(&live.id.name));
        findings.extend(verdict(live, &object, world, disclosure));
        findings.extend(unreadable_annotations(live, &object));
    }
    findings
}

pub fn failing(world: &World) -> impl Iterator<Item = &Identity> {
    let fails = |live: &&Live| verdict(live, "", world, &Disclosure::All).is_some_and(|finding| finding.is_error());
    world.deployed.iter().filter(fails).map(|live| &live.id)
}

fn verdict(live: &Live, object: &str, world: &World, disclosure: &Disclosure) -> Option<Finding> {
    let rollout = format!("the rollout of {object}");
    let fault = |code: Code, predicate: &str, cause: Cause| {
        let finding = code.finding(format!("{rollout} {predicate}: {}", cause.text(disclosure)));
        match cause.command(disclosure) {
            Some(command) => finding.help(command),
            None => finding,
        }
    };
    let timed_out = |cause| fault(Code::ROLLOUT_TIMED_OUT, "has run out of time", cause);
    Some(match kinds::of(live, world) {
        Health::Healthy => return None,
        Health::Paused => Code::ROLLOUT_PAUSED
            .finding(format!("{rollout} is paused, so its pods are not the ones that were deployed")),
        Health::Failed(cause) => fault(Code::ROLLOUT_FAILED, "has failed", cause),
        Health::TimedOut(cause) => timed_out(cause),
        Health::UnderWay(Progress { obstacle, since, limit }) => match own_limit(live).or(limit) {
            Some(limit) if world.now.duration_since(since) > limit => timed_out(obstacle),
            _ => Code::ROLLOUT_UNDER_WAY.finding(format!("{rollout} is under way")),
        },
    })
}

fn own_limit(live: &Live) -> Option<SignedDuration> {
    duration(live.setting(TIMEOUT_OVERRIDE)?)
}

fn unreadable_annotations(live: &Live, object: &str) -> Vec<Finding> {
    let mut unreadable = Vec::new();
    if live.setting(TIMEOUT_OVERRIDE).is_some() && own_limit(live).is_none() {
        unreadable.push(TIMEOUT_OVERRIDE);
    }
    if RequiredRollout::of(live).is_none() {
        unreadable.push(REQUIRED_ROLLOUT);
    }
    let warning = |name| {
        Code::INVALID_ANNOTATION
            .finding(format!("`krane.shopify.io/{name}` of {object} cannot be used, so the default holds"))
    };
    unreadable.into_iter().map(warning).collect()
}
