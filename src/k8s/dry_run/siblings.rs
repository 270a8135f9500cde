//! Recognises a refusal that another object of the same target will cure, once that sibling is written.

use kube::core::Status;
use serde_json::Value;

use super::DryRunContext;
use crate::k8s::{
    object::Object,
    pod::items,
    refusal::{self, Refusal},
};

/// Whether the server has refused `object` because one of its siblings does not exist yet.
pub fn is_one_missing(cluster: &DryRunContext<'_>, object: &Object, status: &Status) -> bool {
    let is_missing = |other: &Object| {
        let endings = [
            format!("\"{}\" not found", other.id.name),
            format!("no {} with name {} was found", other.id.kind, other.id.name),
        ];
        endings.iter().any(|ending| status.message.ends_with(ending))
    };
    matches!(status.code, 403 | 404) && cluster.objects.iter().any(|other| other.id != object.id && is_missing(other))
}

/// Finds a sibling whose live version has caused the refusal, and whose wanted version differs from that.
pub async fn that_would_mend<'a>(
    cluster: &'a DryRunContext<'_>,
    object: &Object,
    status: &Status,
) -> Option<&'a Object> {
    let DryRunContext { discovery, .. } = cluster;
    for sibling in suspects(cluster, object, status) {
        let resource = discovery.find(&sibling.api_version, &sibling.id.kind)?;
        let live = cluster.live.object(resource, &sibling.id.name).await.ok()?;
        if live.is_some_and(|live| would_mend(sibling, &live, status)) {
            return Some(sibling);
        }
    }
    None
}

/// The siblings that may have caused the refusal: the object's definition, a quota, or a Service with a node port.
fn suspects<'a>(cluster: &'a DryRunContext<'_>, object: &Object, status: &Status) -> Vec<&'a Object> {
    let says = |words: &str| status.message.contains(words);
    let mut suspects = Vec::new();
    if Refusal::of(status) == Refusal::Invalid
        && let Some(definition) = cluster.own_definition(object)
    {
        suspects.push(definition);
    }
    for &other in &cluster.objects {
        let is_exceeded_quota =
            other.id.is_core("ResourceQuota") && says(&format!("exceeded quota: {},", other.id.name));
        let may_hold_port =
            other.id.is_core("Service") && other.id != object.id && says("provided port is already allocated");
        if is_exceeded_quota || may_hold_port {
            suspects.push(other);
        }
    }
    suspects
}

fn would_mend(sibling: &Object, live: &Value, status: &Status) -> bool {
    if sibling.id.is_core("Service") {
        let is_refused_port = |port: &Value| status.message.contains(&format!(" {port}: provided port"));
        return refusal::gives_up_port(&sibling.body, live, is_refused_port);
    }
    !is_part_of(&sibling.body["spec"], &live["spec"])
}

/// Whether `live` has all that `wanted` says.
fn is_part_of(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_part_of(value, &live[key])),
        Value::Array(list) => {
            list.len() == items(live).count() && list.iter().zip(items(live)).all(|(one, other)| is_part_of(one, other))
        }
        Value::Number(number) if let Some(text) = live.as_str() => number.to_string() == text,
        scalar => scalar.is_null() || scalar == live,
    }
}
