//! Which live objects a deploy would delete. Pure.

use crate::{
    k8s::{marks, prune::Candidate},
    model::{Code, Finding},
    reconcilers::deploy::{ownership, saas::Deploy},
};

/// For an object that is not rendered: whether it goes, or a warning if qontract-reconcile would delete it wrongly.
pub fn is_pruned(deploy: &Deploy, live: &Candidate) -> Result<bool, Finding> {
    let Candidate { id, resource, metadata, .. } = live;
    let is_taken_over =
        deploy.takes_over && !ownership::INTEGRATION.has_written(metadata) && !marks::has_owner(metadata);
    let is_named = deploy.managed.names_of(&id.group, &id.kind).is_some();
    let is_leftover =
        ownership::deployer(metadata) == Some(&deploy.name) || is_taken_over && (resource.is_namespaced || is_named);
    if !is_leftover || !deploy.managed.includes(id) || metadata.deletion_timestamp.is_some() {
        return Ok(false);
    }
    let Some(why) = live.reason_to_stay(is_named) else { return Ok(true) };
    Err(Code::NOT_PRUNED.finding(format!(
        "{id} is not rendered, and should stay, since {why}; qontract-reconcile's deploy would delete it"
    )))
}
