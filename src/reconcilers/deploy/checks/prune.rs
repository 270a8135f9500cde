//! Which live objects a deploy would delete. Pure.

use crate::{
    k8s::{marks, prune::Candidate},
    model::{Code, Finding},
    reconcilers::deploy::{ownership, saas::Deploy},
};

/// For an object that is not rendered: whether it goes, or a warning if qontract-reconcile would delete it wrongly.
/// `adopts_until` is set where trueup is the writer: `takeover` then spares what was created later, since a controller
/// may be putting it back.
pub fn is_pruned(deploy: &Deploy, live: &Candidate, adopts_until: Option<jiff::Timestamp>) -> Result<bool, Finding> {
    let Candidate { id, resource, metadata, .. } = live;
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0.as_second());
    let is_unclaimed = match adopts_until {
        None => !ownership::INTEGRATION.has_written(metadata),
        Some(until) => marks::annotation(metadata, marks::INTEGRATION).is_none() && created <= Some(until.as_second()),
    };
    let is_taken_over = deploy.takes_over && is_unclaimed && !marks::has_owner(metadata);
    // Those of a replaced Deployment serve until the new one is healthy.
    if adopts_until.is_some()
        && id.kind == "ReplicaSet"
        && marks::annotation(metadata, crate::k8s::checksum::REVISION).is_some()
    {
        return Ok(false);
    }
    let is_named = deploy.managed.names_of(&id.group, &id.kind).is_some();
    let is_leftover =
        ownership::deployer(metadata) == Some(&deploy.name) || is_taken_over && (resource.is_namespaced || is_named);
    if !is_leftover || !deploy.managed.includes(id) || metadata.deletion_timestamp.is_some() {
        return Ok(false);
    }
    let spared = (adopts_until.is_some() && !deploy.disabled.is_empty()).then_some("an entry has `disable: true`");
    let Some(why) = live.reason_to_stay(is_named).or(spared) else { return Ok(true) };
    let peer = if adopts_until.is_none() { "; qontract-reconcile's deploy would delete it" } else { "" };
    Err(Code::NOT_PRUNED.finding(format!("{id} is not rendered, and should stay, since {why}{peer}")))
}
