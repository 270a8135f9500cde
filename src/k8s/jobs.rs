//! The objects that run once. Pure.
//!
//! A Job with a short `ttlSecondsAfterFinished` can be collected before anybody has seen how it ended. So it is created
//! with a longer one, and gets its own once the outcome is on record.

use serde_json::{Value, json};

use super::{object::Object, write::Write};

pub const LIFETIME: &str = "ttlSecondsAfterFinished";
/// How long a finished Job stays at least, unless its outcome is on record.
pub const MIN_LIFETIME_SECONDS: i64 = 24 * 3600;

/// Whether the object is a Job, or a Pod that does not restart.
pub fn runs_once(object: &Object) -> bool {
    let restarts = matches!(object.body["spec"]["restartPolicy"].as_str(), None | Some("Always"));
    is_job(object) || (object.id.is_core("Pod") && !restarts)
}

fn is_job(object: &Object) -> bool {
    object.id.group == "batch" && object.id.kind == "Job"
}

/// The lifetime that a Job declares, if that is too short.
pub fn short_lifetime(object: &Object) -> Option<i64> {
    if !is_job(object) {
        return None;
    }
    object.body["spec"][LIFETIME].as_i64().filter(|seconds| (0..MIN_LIFETIME_SECONDS).contains(seconds))
}

/// The declared lifetime of a live Job that still has the longer one.
pub fn withheld_lifetime(object: &Object, live: &Value) -> Option<i64> {
    if live["spec"][LIFETIME] != MIN_LIFETIME_SECONDS {
        return None;
    }
    short_lifetime(object)
}

/// The patch that gives the Job its declared lifetime, so that the cluster can collect it.
pub fn restore_ttl(object: &Object, live: &Value) -> Option<Write> {
    let patch = json!({"spec": {LIFETIME: withheld_lifetime(object, live)?}});
    Some(Write::Patch { name: object.id.name.to_string(), patch })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Place;

    fn object(api_version: &str, kind: &str, spec: Value) -> Object {
        let body = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap()
    }

    #[test]
    fn a_job_and_a_pod_that_does_not_restart_run_once() {
        for (api_version, kind, spec, expected) in [
            ("batch/v1", "Job", json!({}), true),
            ("example.com/v1", "Job", json!({}), false),
            ("v1", "Pod", json!({"restartPolicy": "OnFailure"}), true),
            ("v1", "Pod", json!({"restartPolicy": "Always"}), false),
            ("v1", "Pod", json!({}), false),
        ] {
            assert_eq!(runs_once(&object(api_version, kind, spec.clone())), expected, "{api_version} {kind} {spec}");
        }
    }

    #[test]
    fn only_a_short_lifetime_that_was_raised_is_withheld() {
        for (declared, live, expected) in [
            (60, MIN_LIFETIME_SECONDS, Some(60)),
            (60, 60, None),
            (MIN_LIFETIME_SECONDS, MIN_LIFETIME_SECONDS, None),
            (-1, MIN_LIFETIME_SECONDS, None),
        ] {
            let job = object("batch/v1", "Job", json!({LIFETIME: declared}));
            assert_eq!(withheld_lifetime(&job, &json!({"spec": {LIFETIME: live}})), expected, "{declared} {live}");
        }
    }
}
