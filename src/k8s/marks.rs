//! The annotations by which qontract-reconcile and trueup know their objects. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use smol_str::SmolStr;

pub use crate::clients::kube::LAST_APPLIED;
use crate::model::DataVersion;

pub const INTEGRATION: &str = "qontract.integration";
pub const VERSION: &str = "qontract.integration_version";
pub const CALLER: &str = "qontract.caller_name";
pub const UPDATED: &str = "qontract.update";
pub const CHECKSUM: &str = "qontract.sha256sum";
pub const RECYCLE: &str = "qontract.recycle";
/// When the outputs of an external resource were stored: a key of their Vault entry, and an annotation of its Secret.
pub const STAMP: &str = "external-resources/updated_at";
/// This annotation holds a [`Written`].
pub const MANAGED: &str = "trueup/managed";
/// The commit of the data that the last write was made from.
pub const DATA_VERSION: &str = "trueup/data-version";
/// This annotation is set with new data and removed after the restarts, so that no failure or crash loses a restart.
pub const RESTART_PENDING: &str = "trueup/restart-pending";

/// Whether an annotation is set by the writer, and is no part of what is wanted.
pub fn is_bookkeeping(key: &str) -> bool {
    [INTEGRATION, VERSION, CALLER, UPDATED, CHECKSUM, LAST_APPLIED, MANAGED, DATA_VERSION, RESTART_PENDING]
        .contains(&key)
}

/// An integration of qontract-reconcile, in whose name trueup writes.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Integration {
    pub name: &'static str,
    pub version: &'static str,
}

impl Integration {
    /// Whether this major version of the integration wrote the object.
    pub fn has_written(self, live: &ObjectMeta) -> bool {
        let major = |version: &str| version.split('.').next().map(String::from);
        annotation(live, INTEGRATION) == Some(self.name)
            && annotation(live, VERSION).and_then(major) == major(self.version)
            && annotation(live, CHECKSUM).is_some_and(|sum| !sum.is_empty())
    }

    pub fn marks(self, caller: Option<&str>, checksum: String, now: Timestamp) -> BTreeMap<String, String> {
        let mut marks = BTreeMap::from([
            (INTEGRATION.into(), self.name.into()),
            (VERSION.into(), self.version.into()),
            (UPDATED.into(), stamp(now)),
            (CHECKSUM.into(), checksum),
        ]);
        if let Some(caller) = caller {
            marks.insert(CALLER.into(), caller.into());
        }
        marks
    }
}

/// Whose marks an object gets.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub integration: Integration,
    pub caller: Option<&'a str>,
}

pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A restart's time has milliseconds, so that two changes within a second are two restarts.
pub fn restart_time(now: Timestamp) -> String {
    format!("{now:.3}")
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

/// The field manager that wrote last, status aside, unless that is trueup.
pub fn last_editor(live: &ObjectMeta) -> Option<String> {
    let edits = live.managed_fields.iter().flatten().filter(|edit| edit.subresource.as_deref() != Some("status"));
    let is_ours = |manager: &Option<String>| manager.as_deref() == Some("trueup");
    let last = edits.max_by_key(|edit| (edit.time.clone(), !is_ours(&edit.manager)))?;
    if is_ours(&last.manager) { None } else { last.manager.clone() }
}

pub fn data_version(live: &ObjectMeta) -> Option<DataVersion> {
    DataVersion::parse(annotation(live, DATA_VERSION)?)
}

/// When the object's marks were set. qontract-reconcile writes that time in UTC, with or without a zone.
pub fn written_at(live: &ObjectMeta) -> Option<Timestamp> {
    let text = annotation(live, UPDATED)?;
    text.parse().or_else(|_| format!("{text}Z").parse()).ok()
}

/// When the object's marks were set, if qontract-reconcile set them. It writes through `kubectl`.
pub fn written_by_peer_at(live: &ObjectMeta) -> Option<Timestamp> {
    let mut edits = live.managed_fields.iter().flatten();
    let field = format!("f:{UPDATED}");
    let setter = edits.find(|edit| {
        edit.fields_v1.as_ref().is_some_and(|fields| fields.0["f:metadata"]["f:annotations"].get(&field).is_some())
    })?;
    if setter.manager.as_deref()?.starts_with("kubectl") { written_at(live) } else { None }
}

/// Controllers copy annotations to what they make, so on such an object the marks are no proof.
pub fn has_owner(live: &ObjectMeta) -> bool {
    live.owner_references.iter().flatten().next().is_some()
}

/// Argo CD copies annotations too, and sets no owner.
pub fn is_argo_cds(live: &ObjectMeta) -> bool {
    label(live, "app.kubernetes.io/part-of") == Some("argocd")
}

/// The names that the last write set. It stands in for last-applied where that would copy a Secret's values.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Written {
    pub labels: BTreeSet<SmolStr>,
    pub annotations: BTreeSet<SmolStr>,
    /// The keys that a Secret had when it was adopted, and keeps.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub kept: BTreeSet<SmolStr>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub data: BTreeSet<SmolStr>,
}

impl Written {
    /// What earlier writes set: ours by our record, and qontract-reconcile's by its copy of the whole object.
    pub fn of(live: &ObjectMeta) -> Self {
        #[derive(Deserialize)]
        struct LastApplied {
            metadata: Metadata,
        }

        #[derive(Deserialize)]
        struct Metadata {
            labels: Option<BTreeMap<SmolStr, IgnoredAny>>,
            annotations: Option<BTreeMap<SmolStr, IgnoredAny>>,
        }

        let mut written: Self =
            annotation(live, MANAGED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        if let Some(LastApplied { metadata }) =
            annotation(live, LAST_APPLIED).and_then(|json| serde_json::from_str(json).ok())
        {
            written.labels.extend(metadata.labels.unwrap_or_default().into_keys());
            written.annotations.extend(metadata.annotations.unwrap_or_default().into_keys());
        }
        written
    }

    /// Returns `None` if there is nothing to record.
    pub fn to_annotation(&self) -> Option<String> {
        if *self == Self::default() {
            return None;
        }
        serde_json::to_string(self).ok()
    }
}
