//! Whose a live object is, by the annotations of qontract-reconcile's deploy.

use kube::api::ObjectMeta;

use crate::clients::kube::stamp::{self, CALLER, annotation};

/// Also the name by which a cluster's file switches deploys off.
pub const INTEGRATION: &str = "openshift-saas-deploy";

pub fn is_stamped(live: &ObjectMeta) -> bool {
    stamp::is_by(live, INTEGRATION, "0")
}

/// The name of the saas file that claims it.
pub fn caller(live: &ObjectMeta) -> Option<&str> {
    annotation(live, CALLER)
}

/// The name of the saas file that is proven to have deployed it.
pub fn deployer(live: &ObjectMeta) -> Option<&str> {
    caller(live).filter(|_| is_stamped(live))
}

/// Controllers copy annotations to what they make, so such an object is not proven to be a deploy's.
pub fn has_owner(live: &ObjectMeta) -> bool {
    live.owner_references.iter().flatten().next().is_some()
}
