//! What the server means when it refuses a dry run, and how much of its message may be passed on. Pure.

use std::sync::LazyLock;

use kube::core::Status;
use regex::Regex;
use serde_json::Value;

use super::pod::items;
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
        match status.code {
            400 if says("does not support dry run") => Self::NotDryRun,
            _ if says("admission webhook \"") && says("denied the request") || says("ValidatingAdmissionPolicy '") => {
                Self::Denied
            }
            // OpenShift words a missing right on `routes/custom-host` as a fault of the object.
            422 if says("you do not have permission to") => Self::Unauthorized,
            403 if says("is forbidden: User \"") || says("attempting to grant RBAC permissions") => Self::Unauthorized,
            403 => Self::Denied,
            _ if lacks_namespace(status) => Self::NotDryRun,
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
    status
        .details
        .as_ref()
        .is_some_and(|details| !details.causes.is_empty() && details.causes.iter().all(|cause| is_own(&cause.message)))
}

/// Whether a Service no longer wants a node port that it holds, and that `is_needed` picks.
pub fn gives_up_port(wanted: &Value, live: &Value, is_needed: impl Fn(&Value) -> bool) -> bool {
    let ports =
        |service| items(Value::pointer(service, "/spec/ports").unwrap_or(&Value::Null)).map(|port| &port["nodePort"]);
    // A port with no number keeps the one that it has.
    let keeps = |held| {
        wanted["spec"]["type"] == live["spec"]["type"] && ports(wanted).any(|port| port.is_null() || port == held)
    };
    ports(live).any(|held| is_needed(held) && !keeps(held))
}

/// The server quotes what it was sent, and after a patch the whole live object.
pub fn told(status: &Status, object: &super::object::Object, mask: &Mask) -> String {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?:webhook|unknown field) "[\w.\[\]-]+"|ValidatingAdmissionPolicy '[\w.-]+'|Go struct field [\w.]+"#,
        )
        .expect("the pattern is a constant")
    });
    let causes: Vec<_> =
        status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty()).collect();
    if object.is_secret() {
        let message = without_objects(&status.message, &Mask::default());
        let vetted = |named: &str| match named.strip_prefix("unknown field \"") {
            Some(field) => format!("unknown field \"{}\"", object.shown_field(field.trim_end_matches('"'))),
            None => named.into(),
        };
        let fields = causes.iter().map(|cause| object.shown_field(&cause.field));
        let named = fields.chain(NAMED.find_iter(&message).map(|found| vetted(found.as_str())));
        let verdict = format!("{} {}", status.code, status.reason).trim_end().to_owned();
        return mask.hide(&[verdict].into_iter().chain(named).collect::<Vec<_>>().join(", "));
    }
    let each: Vec<_> =
        causes.iter().map(|cause| format!("{}: {}", cause.field, without_objects(&cause.message, mask))).collect();
    match &each[..] {
        [] if status.message.is_empty() => format!("it answered {}", status.code),
        [] => without_objects(&status.message, mask),
        each => each.join("; "),
    }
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
