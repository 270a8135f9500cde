//! Which live objects a deploy would delete. Pure.

use kube::api::ObjectMeta;

use crate::{
    clients::kube::{Discovery, Resource},
    model::{Code, Finding},
    reconcilers::deploy::{object::Identity, ownership, saas::Deploy},
};

const AMBIGUOUS_KIND: Code = Code::rejection("ambiguous-kind");
const NOT_PRUNED: Code = Code::warning("not-pruned");
const NEVER_PRUNED: [&str; 4] = ["Namespace", "Node", "ControllerRevision", "Event"];

/// A live object of a managed type.
pub struct Live {
    pub id: Identity,
    pub is_namespaced: bool,
    pub metadata: ObjectMeta,
}

/// The kinds in which to look for leftovers. One that the cluster lacks has none.
pub fn kinds<'a>(deploy: &Deploy, discovery: &'a Discovery) -> (Vec<&'a Resource>, Vec<Finding>) {
    let (mut kinds, mut faults) = (Vec::<&Resource>::new(), Vec::new());
    for listed in &deploy.managed.types {
        let mut found: Vec<_> = discovery
            .of_kind(&listed.kind)
            .filter(|resource| listed.group.as_ref().is_none_or(|group| *group == resource.group))
            .collect();
        found.dedup_by_key(|resource| &resource.group);
        match found[..] {
            [first, _, ..] if !first.group.is_empty() => {
                let choices: Vec<_> =
                    found.iter().map(|resource| format!("`{}.{}`", resource.kind, resource.group)).collect();
                let finding = AMBIGUOUS_KIND.finding(format!(
                    "`{}` in `managedResourceTypes` may mean {}",
                    listed.kind,
                    choices.join(" or ")
                ));
                faults.push(finding.at(&deploy.place).help("write the kind with its group"));
            }
            [first, ..] if first.is_prunable && !kinds.iter().any(|known| std::ptr::eq(*known, first)) => {
                kinds.push(first)
            }
            _ => {}
        }
    }
    (kinds, faults)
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
