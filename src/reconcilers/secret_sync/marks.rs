//! The integrations of qontract-reconcile that write Secrets, and whose a live Secret is. Pure.

use kube::api::ObjectMeta;

use super::entry::{Entry, Source};
use crate::k8s::marks::{self, INTEGRATION, Integration, annotation};

pub const OPAQUE: &str = "Opaque";
pub use crate::k8s::marks::STAMP;

pub const VAULT_SECRETS: Integration = Integration { name: "openshift-vault-secrets", version: "1.9.3" };
const EXTERNAL_RESOURCES: Integration = Integration { name: "external_resources", version: "0.1.0" };
const TERRAFORM: Integration = Integration { name: "terraform_resources", version: "0.5.5" };

pub fn is_reserved(key: &str) -> bool {
    key == STAMP || marks::is_bookkeeping(key)
}

pub fn integration(entry: &Entry) -> Integration {
    match &entry.source {
        Source::Vault(_) => VAULT_SECRETS,
        Source::External(resource) if resource.module_run.is_none() => TERRAFORM,
        Source::External(_) => EXTERNAL_RESOURCES,
    }
}

pub enum Ownership {
    Ours,
    Nobodys,
    /// Names the integration or the owner.
    Foreign(String),
}

pub fn ownership(entry: &Entry, live: &ObjectMeta) -> Ownership {
    match (annotation(live, INTEGRATION), live.owner_references.iter().flatten().next()) {
        (Some(name), _) if name == VAULT_SECRETS.name || name == EXTERNAL_RESOURCES.name => Ownership::Ours,
        (Some(name), _) if name == TERRAFORM.name && matches!(entry.source, Source::External(_)) => Ownership::Ours,
        (Some(name), _) => Ownership::Foreign(format!("the integration `{name}`")),
        (None, Some(owner)) => Ownership::Foreign(format!("its owner {}/{}", owner.kind, owner.name)),
        (None, None) => Ownership::Nobodys,
    }
}

pub fn is_prunable(live: &ObjectMeta) -> bool {
    VAULT_SECRETS.has_written(live) && !marks::has_owner(live) && !marks::is_argo_cds(live)
}
