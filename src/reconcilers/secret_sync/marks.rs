//! The integrations of qontract-reconcile that write Secrets. Pure.

use kube::api::ObjectMeta;

use super::entry::{Entry, Source};
use crate::k8s::{
    marks::{self, Integration},
    ownership::Signature,
    prune::is_kept,
};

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

/// The marks of all that secret-sync writes.
pub fn signature() -> Signature {
    Signature { integrations: vec![VAULT_SECRETS.name, EXTERNAL_RESOURCES.name, TERRAFORM.name], caller: None }
}

/// The marks of the Secrets that `entry` may write over. Only a resource's outputs replace those of Terraform.
pub fn signature_of(entry: &Entry) -> Signature {
    let mut signature = signature();
    if !matches!(entry.source, Source::External(_)) {
        signature.integrations.retain(|name| *name != TERRAFORM.name);
    }
    signature
}

pub fn is_prunable(live: &ObjectMeta) -> bool {
    VAULT_SECRETS.has_written(live) && !marks::has_owner(live) && !marks::is_argo_cds(live) && !is_kept(live)
}
