//! Which objects a namespace's entries may write, and which are left over. Pure.

use kube::api::ObjectMeta;

use super::{desired::Desired, entry::Provider};
use crate::{
    k8s::{
        dry_run::Claim,
        marks::{self, Author, INTEGRATION, annotation},
        object::{Identity, Object},
        prune::Candidate,
    },
    model::{Code, Finding},
};

pub struct EntryClaim<'a> {
    pub want: &'a Desired,
    pub provider: Provider,
}

impl EntryClaim<'_> {
    fn lists_names(&self, id: &Identity) -> bool {
        self.want.managed[&self.provider].names_of(&id.group, &id.kind).is_some()
    }

    /// For an object that no entry has rendered.
    pub fn is_leftover(&self, live: &Candidate) -> bool {
        let Candidate { id, metadata, .. } = live;
        self.provider.integration().has_written(metadata)
            && self.want.managed[&self.provider].includes(id)
            && !(self.want.named.contains(id) || self.want.synced.contains(id) || marks::is_argo_cds(metadata))
            && metadata.deletion_timestamp.is_none()
            && live.reason_to_stay(self.lists_names(id)).is_none()
    }
}

impl Claim for EntryClaim<'_> {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding> {
        let refusal = || {
            object.finding(Code::CLUSTER_SCOPED, "belongs to no namespace").help("name it in `managedResourceNames`")
        };
        self.lists_names(&object.id).then_some(()).ok_or_else(refusal)
    }

    fn is_ours(&self, object: &Object, live: &ObjectMeta) -> Result<bool, Finding> {
        let other = match (annotation(live, INTEGRATION), live.owner_references.iter().flatten().next()) {
            (Some(name), _) if Provider::ALL.iter().any(|provider| provider.integration().name == name) => {
                return Ok(true);
            }
            (Some(name), _) => format!("the integration `{name}`"),
            (None, Some(owner)) => format!("its owner {}/{}", owner.kind, owner.name),
            (None, None) => return Ok(false),
        };
        Err(object.finding(Code::OWNED_BY_OTHER, format_args!("belongs to {other}")))
    }

    fn may_replace(&self, kind: &str) -> bool {
        ["Job", "Route", "Secret", "Service"].contains(&kind)
    }

    fn author(&self, _: &Object) -> Option<Author<'_>> {
        Some(Author { integration: self.provider.integration(), caller: None })
    }
}
