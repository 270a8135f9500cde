//! Which live objects a deploy would delete. Pure.

use kube::api::ObjectMeta;

use crate::{
    model::{Code, Finding},
    reconcilers::deploy::{object::Identity, ownership, saas::Deploy},
};

const NOT_PRUNED: Code = Code::warning("not-pruned");
const NEVER_PRUNED: [&str; 4] = ["Namespace", "Node", "ControllerRevision", "Event"];

/// A live object of a managed type.
pub struct Live {
    pub id: Identity,
    pub is_namespaced: bool,
    pub metadata: ObjectMeta,
}

/// For an object that is not rendered: whether it goes, or a warning if qontract-reconcile would delete it wrongly.
pub fn is_pruned(deploy: &Deploy, Live { id, is_namespaced, metadata }: &Live) -> Result<bool, Finding> {
    let is_taken_over = deploy.takes_over && !ownership::is_stamped(metadata) && !ownership::has_owner(metadata);
    let is_named = deploy.managed.names_of(&id.group, &id.kind).is_some();
    let is_leftover =
        ownership::deployer(metadata) == Some(&deploy.name) || is_taken_over && (*is_namespaced || is_named);
    let why = match () {
        () if !is_leftover || !deploy.managed.includes(id) || metadata.deletion_timestamp.is_some() => {
            return Ok(false);
        }
        () if NEVER_PRUNED.contains(&&*id.kind) => "its kind is never pruned",
        () if ownership::has_owner(metadata) => "it has an owner",
        () if !is_namespaced && !is_named => "it may be another namespace's",
        () => return Ok(true),
    };
    Err(NOT_PRUNED.finding(format!(
        "{id} is not rendered, and should stay, since {why}; qontract-reconcile's deploy would delete it"
    )))
}
