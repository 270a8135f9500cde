//! What the server means when it refuses a dry run, and how much of its message may be passed on. Pure.

use std::sync::LazyLock;

use kube::core::{Status, response::StatusCause};
use regex::Regex;
use serde_json::Value;

use super::{object::Object, pod::items};
use crate::{model::Code, redact::Mask};

const IMMUTABLE: [&str; 6] = [
    "is immutable",
    "may not change once set",
    "can not be unset",
    "cannot change roleRef",
    "updates to statefulset spec",
    "pod updates may not change",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Invalid,
    Immutable,
    Denied,
    Unauthorized,
    /// A webhook has side effects, or the namespace does not exist yet.
    NotDryRun,
    AlreadyExists,
    UnknownKind,
    Unreachable,
}

impl Refusal {
    pub fn of(status: &Status) -> Self {
        let says = |words: &str| status.message.contains(words);
        if status.code == 400 && says("does not support dry run") {
            return Self::NotDryRun;
        }
        let is_by_webhook = says("admission webhook \"") && says("denied the request");
        if is_by_webhook || says("ValidatingAdmissionPolicy '") {
            return Self::Denied;
        }
        match status.code {
            // OpenShift words a missing right on `routes/custom-host` as a fault of the object.
            422 if says("you do not have permission to") => Self::Unauthorized,
            403 if says("is forbidden: User \"") || says("attempting to grant RBAC permissions") => Self::Unauthorized,
            403 => Self::Denied,
            404 if lacks_namespace(status) => Self::NotDryRun,
            404 if says("could not find the requested resource") || status.reason.is_empty() => Self::UnknownKind,
            409 if status.reason == "AlreadyExists" => Self::AlreadyExists,
            422 if IMMUTABLE.into_iter().any(says) => Self::Immutable,
            400 | 404 | 405 | 413 | 422 => Self::Invalid,
            500 if says("failed to create typed patch object") => Self::Invalid,
            _ => Self::Unreachable,
        }
    }

    pub fn code(self) -> Code {
        match self {
            Self::Invalid => Code::INVALID_OBJECT,
            Self::Immutable => Code::IMMUTABLE_FIELD,
            Self::Denied => Code::ADMISSION_DENIED,
            Self::Unauthorized => Code::UNAUTHORIZED,
            Self::UnknownKind => Code::UNKNOWN_KIND,
            Self::NotDryRun | Self::AlreadyExists | Self::Unreachable => Code::UNREACHABLE,
        }
    }
}

pub fn lacks_namespace(status: &Status) -> bool {
    status.code == 404 && status.details.as_ref().is_some_and(|details| details.kind == "namespaces")
}

/// Whether a new Service is refused only for node ports that the `live` one, which it replaces, would give back.
pub fn is_for_own_ports(status: &Status, live: &Value) -> bool {
    let is_own = |message: &str| {
        items(&live["spec"]["ports"])
            .any(|port| message.ends_with(&format!(" {}: provided port is already allocated", port["nodePort"])))
    };
    let Some(details) = &status.details else { return false };
    !details.causes.is_empty() && details.causes.iter().all(|cause| is_own(&cause.message))
}

/// Whether a Service no longer wants a node port that it holds, and that `is_needed` picks.
pub fn gives_up_port(wanted: &Value, live: &Value, is_needed: impl Fn(&Value) -> bool) -> bool {
    // A port with no number keeps the one that it has.
    let keeps = |held| {
        let has_same_type = wanted["spec"]["type"] == live["spec"]["type"];
        has_same_type && node_ports(wanted).any(|port| port.is_null() || port == held)
    };
    node_ports(live).any(|held| is_needed(held) && !keeps(held))
}

fn node_ports(service: &Value) -> impl Iterator<Item = &Value> {
    items(&service["spec"]["ports"]).map(|port| &port["nodePort"])
}

/// Returns as much of the server's message as may be shown.
///
/// The server quotes what it was sent, and after a patch the whole live object.
pub fn shown_message(status: &Status, object: &Object, mask: &Mask) -> String {
    if object.is_secret() {
        return mask.hide(&names_only(status, object));
    }
    let described = |cause: &StatusCause| format!("{}: {}", cause.field, without_objects(&cause.message, mask));
    let causes: Vec<_> = causes_with_field(status).map(described).collect();
    if !causes.is_empty() {
        causes.join("; ")
    } else if status.message.is_empty() {
        format!("it answered {}", status.code)
    } else {
        without_objects(&status.message, mask)
    }
}

fn causes_with_field(status: &Status) -> impl Iterator<Item = &StatusCause> {
    status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty())
}

/// Describes the refusal of a secret object by its code, and by the fields, webhooks and policies that it names.
fn names_only(status: &Status, object: &Object) -> String {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?:webhook|unknown field) "[\w.\[\]-]+"|ValidatingAdmissionPolicy '[\w.-]+'|Go struct field [\w.]+"#,
        )
        .expect("the pattern is a constant")
    });
    let message = without_objects(&status.message, &Mask::default());
    let vetted = |named: &str| match named.strip_prefix("unknown field \"") {
        Some(field) => format!("unknown field \"{}\"", object.shown_field(field.trim_end_matches('"'))),
        None => named.into(),
    };
    let mut parts = vec![format!("{} {}", status.code, status.reason).trim_end().to_owned()];
    parts.extend(causes_with_field(status).map(|cause| object.shown_field(&cause.field)));
    parts.extend(NAMED.find_iter(&message).map(|found| vetted(found.as_str())));
    parts.join(", ")
}

/// Cuts what is in braces, in Go's `map[…]`, or on later lines, where the server prints a diff.
pub fn without_objects(message: &str, mask: &Mask) -> String {
    static OBJECT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)"(?:\{|map\[)(?:[^"\\]|\\.)*"|map\[.*\]|\{["\w]*:.*\}|\n\s*(?:@@|core\.|[-+] ).*"#)
            .expect("the pattern is a constant")
    });
    mask.hide_and_cut(message, OBJECT.find_iter(message).map(|found| found.range()))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redact::Mask;

    #[test]
    fn the_code_and_the_words_of_a_refusal_give_its_meaning() {
        for (code, reason, message, expected) in [
            (400, "", r#"admission webhook "a" does not support dry run"#, Refusal::NotDryRun),
            (400, "", r#"admission webhook "a" denied the request"#, Refusal::Denied),
            (422, "Invalid", "ValidatingAdmissionPolicy 'a' denied it", Refusal::Denied),
            (403, "Forbidden", r#"pods is forbidden: User "a" cannot create"#, Refusal::Unauthorized),
            (403, "Forbidden", "exceeded quota", Refusal::Denied),
            (404, "NotFound", "the server could not find the requested resource", Refusal::UnknownKind),
            (409, "AlreadyExists", "", Refusal::AlreadyExists),
            (422, "Invalid", "field is immutable", Refusal::Immutable),
            (422, "Invalid", "must be positive", Refusal::Invalid),
            (503, "", "", Refusal::Unreachable),
        ] {
            let status = Status { code, reason: reason.into(), message: message.into(), ..Status::default() };
            assert_eq!(Refusal::of(&status), expected, "{code} {message}");
        }
    }

    #[test]
    fn a_quoted_object_is_cut_and_the_reason_stays() {
        for (message, expected) in [
            (r#"Invalid value: "{\"a\":\"tulip\"}": unknown field "b""#, r#"Invalid value: {…}: unknown field "b""#),
            (r#"Invalid value: "map[a:tulip]": unknown field "b""#, r#"Invalid value: {…}: unknown field "b""#),
            (r#"Invalid value: {"a":{"b":"tulip"}}: field is immutable"#, "Invalid value: {…}: field is immutable"),
            (
                r#"Invalid value: core.Pod{Env:[]core.Var{"tulip"}}: field is immutable"#,
                "Invalid value: core.Pod{…}: field is immutable",
            ),
            ("spec is immutable\n@@ -9 +9 @@\n- \"tulip\"", "spec is immutable{…}"),
            ("must match '[a-z]{1,63}'", "must match '[a-z]{1,63}'"),
        ] {
            assert_eq!(without_objects(message, &Mask::default()), expected);
            let mut mask = Mask::default();
            mask.add("{");
            assert!(!without_objects(message, &mask).contains("tulip"), "a secret must not disguise the object");
        }
    }
}
