//! The objects that run once. Pure.
//!
//! A Job with a short `ttlSecondsAfterFinished` can be collected before anybody has seen how it ended. So it is created
//! with a longer one, and gets its own once the outcome is on record.

use serde_json::{Value, json};

use super::{object::Object, write::Write};

pub const LIFETIME: &str = "ttlSecondsAfterFinished";
/// How long a finished Job stays at least, unless its outcome is on record.
pub const MIN_LIFETIME_SECONDS: i64 = 24 * 3600;

/// Whether it is a Job, or a Pod that does not restart.
pub fn runs_once(object: &Object) -> bool {
    let restarts = matches!(object.body["spec"]["restartPolicy"].as_str(), None | Some("Always"));
    is_job(object) || object.id.is_core("Pod") && !restarts
}

fn is_job(object: &Object) -> bool {
    object.id.group == "batch" && object.id.kind == "Job"
}

/// The lifetime that a Job declares, if that is too short.
pub fn short_lifetime(object: &Object) -> Option<i64> {
    let declared = object.body["spec"][LIFETIME].as_i64();
    declared.filter(|seconds| is_job(object) && (0..MIN_LIFETIME_SECONDS).contains(seconds))
}

/// The declared lifetime of a live Job that still has the longer one.
pub fn withheld_lifetime(object: &Object, live: &Value) -> Option<i64> {
    short_lifetime(object).filter(|_| live["spec"][LIFETIME] == MIN_LIFETIME_SECONDS)
}

/// The patch that lets the cluster collect the Job as it asks.
pub fn release(object: &Object, live: &Value) -> Option<Write> {
    let patch = json!({"spec": {LIFETIME: withheld_lifetime(object, live)?}});
    Some(Write::Patch { name: object.id.name.to_string(), patch })
}
