//! Whose a live object is, by the annotations of qontract-reconcile's deploy.

use kube::api::ObjectMeta;

use crate::{
    clients::kube::names::is_dns_subdomain,
    k8s::{
        marks::{CALLER, Integration, annotation},
        ownership::Signature,
    },
    model::digest,
};

/// The integration's name is also the one by which a cluster's file switches deploys off.
pub const INTEGRATION: Integration = Integration { name: "openshift-saas-deploy", version: "0.1.0" };

pub fn signature(saas: &str) -> Signature {
    Signature { integrations: vec![INTEGRATION.name], caller: Some(saas.into()) }
}

pub fn described(saas: &str) -> String {
    format!("the saas file `{saas}`")
}

/// The name of the saas file that claims the object.
pub fn caller(live: &ObjectMeta) -> Option<&str> {
    annotation(live, CALLER)
}

/// The name of the saas file that is proven to have deployed the object.
pub fn deployer(live: &ObjectMeta) -> Option<&str> {
    caller(live).filter(|_| INTEGRATION.has_written(live))
}

/// The name of the reconciler that writes, as opposed to the one that validates.
pub const DEPLOY: &str = "deploy";

pub const RECORD_PREFIX: &str = "trueup-deploy-";

/// The name of the ConfigMap with the deploy record, and of the Secret with the generated values.
pub fn record_name(saas: &str) -> String {
    let name = format!("{RECORD_PREFIX}{saas}");
    if is_dns_subdomain(&name) { name } else { format!("{RECORD_PREFIX}{}", digest(saas)) }
}
