//! Whose a live object is, by the annotations of qontract-reconcile's deploy.

use kube::api::ObjectMeta;

use crate::k8s::{
    marks::{CALLER, Integration, annotation},
    ownership::Signature,
};

/// Its name is also the one by which a cluster's file switches deploys off.
pub const INTEGRATION: Integration = Integration { name: "openshift-saas-deploy", version: "0.1.0" };

pub fn signature(saas: &str) -> Signature {
    Signature { integrations: vec![INTEGRATION.name], caller: Some(saas.into()) }
}

pub fn described(saas: &str) -> String {
    format!("the saas file `{saas}`")
}

/// The name of the saas file that claims it.
pub fn caller(live: &ObjectMeta) -> Option<&str> {
    annotation(live, CALLER)
}

/// The name of the saas file that is proven to have deployed it.
pub fn deployer(live: &ObjectMeta) -> Option<&str> {
    caller(live).filter(|_| INTEGRATION.has_written(live))
}

/// The reconciler that writes.
pub const DEPLOY: &str = "deploy";

pub const RECORD_PREFIX: &str = "trueup-deploy-";

/// The name of the ConfigMap with the deploy record, and of the Secret with the generated values.
pub fn record_name(saas: &str) -> String {
    Some(format!("{RECORD_PREFIX}{saas}"))
        .filter(|name| crate::clients::kube::names::is_dns_subdomain(name))
        .unwrap_or_else(|| format!("{RECORD_PREFIX}{}", crate::model::digest(saas)))
}
