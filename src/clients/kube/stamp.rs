//! The annotations that qontract-reconcile puts on whatever it writes to a cluster.

use kube::api::ObjectMeta;

pub const INTEGRATION: &str = "qontract.integration";
pub const VERSION: &str = "qontract.integration_version";
pub const CALLER: &str = "qontract.caller_name";
pub const UPDATED: &str = "qontract.update";
pub const CHECKSUM: &str = "qontract.sha256sum";

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Whether that major version of `integration` wrote the object.
pub fn is_by(meta: &ObjectMeta, integration: &str, major: &str) -> bool {
    annotation(meta, INTEGRATION) == Some(integration)
        && annotation(meta, VERSION).is_some_and(|version| version.split('.').next() == Some(major))
        && annotation(meta, CHECKSUM).is_some_and(|sum| !sum.is_empty())
}
