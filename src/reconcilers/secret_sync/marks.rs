//! qontract-reconcile's annotations and checksum: whose a Secret is, whether it is in sync, and what a write makes of it.
//! They are kept to the byte, so that a team can switch tools in either direction with no write. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use sha2::{Digest, Sha256};
use smol_str::SmolStr;

use super::{
    desired::{Entry, Source, Texts},
    wanted::{Data, Wanted},
};
pub use crate::clients::kube::stamp::annotation;
use crate::{
    clients::kube::{
        LAST_APPLIED,
        stamp::{self, CALLER, CHECKSUM, INTEGRATION, UPDATED, VERSION},
    },
    python,
};

pub const OPAQUE: &str = "Opaque";
pub const RECYCLE: &str = "qontract.recycle";
/// A key of a stored entry, and an annotation of its Secret.
pub const STAMP: &str = "external-resources/updated_at";
/// Set with new data and removed after the restarts, so that neither a failure nor a crash can lose one.
pub const RESTART_PENDING: &str = "trueup/restart-pending";
/// The names of the labels and annotations that the last write set, and of the keys that it kept.
const MANAGED: &str = "trueup/managed";

pub struct Integration {
    pub name: &'static str,
    version: &'static str,
}

pub const VAULT_SECRETS: Integration = Integration { name: "openshift-vault-secrets", version: "1.9.3" };
const EXTERNAL_RESOURCES: Integration = Integration { name: "external_resources", version: "0.1.0" };
const TERRAFORM: Integration = Integration { name: "terraform_resources", version: "0.5.5" };
/// The annotation that a Secret must have to be pruned.
pub const PRUNABLE: (&str, &str) = (INTEGRATION, VAULT_SECRETS.name);

pub fn is_reserved(key: &str) -> bool {
    [INTEGRATION, VERSION, CALLER, UPDATED, CHECKSUM, STAMP, MANAGED, RESTART_PENDING, LAST_APPLIED].contains(&key)
}

pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub enum Ownership {
    Ours,
    Nobodys,
    /// Names the integration or the owner.
    Foreign(String),
}

pub fn ownership(entry: &Entry, live: &ObjectMeta) -> Ownership {
    match (annotation(live, INTEGRATION), live.owner_references.iter().flatten().next()) {
        (Some(name), _) if name == VAULT_SECRETS.name || name == EXTERNAL_RESOURCES.name => Ownership::Ours,
        (Some(name), _) if name == TERRAFORM.name && matches!(entry.source, Source::External(_)) => Ownership::Ours,
        (Some(name), _) => Ownership::Foreign(format!("the integration `{name}`")),
        (None, Some(owner)) => Ownership::Foreign(format!("its owner {}/{}", owner.kind, owner.name)),
        (None, None) => Ownership::Nobodys,
    }
}

/// Operators copy annotations to Secrets of their own, so the marks alone are not proof.
pub fn is_prunable(meta: &ObjectMeta) -> bool {
    let part_of = meta.labels.as_ref().and_then(|labels| labels.get("app.kubernetes.io/part-of"));
    stamp::is_by(meta, VAULT_SECRETS.name, "1")
        && meta.owner_references.iter().flatten().next().is_none()
        && part_of.is_none_or(|product| product != "argocd")
}

impl Wanted<'_> {
    /// What others have added does not count.
    pub fn is_met_by(&self, live: &Secret) -> bool {
        let holds = |found: &Option<BTreeMap<String, String>>, wanted: &Texts| {
            wanted.iter().all(|(key, value)| {
                found.as_ref().and_then(|found| found.get(key.as_str())).is_some_and(|found| found == value)
            })
        };
        annotation(&live.metadata, INTEGRATION) == Some(self.integration().name)
            && annotation(&live.metadata, CHECKSUM) == Some(&self.checksum())
            && self.has_type_of(live)
            && self.data.iter().all(|(key, value)| live.data.as_ref().and_then(|data| data.get(key)) == Some(value))
            && holds(&live.metadata.labels, &self.entry.labels)
            && holds(&live.metadata.annotations, &self.annotations)
    }

    /// The keys that `live` had when it was adopted, and that its source has never given.
    pub fn kept_from(&self, live: &Secret) -> Data {
        let is_adopted_now = matches!(ownership(self.entry, &live.metadata), Ownership::Nobodys);
        let (earlier, mut kept) = (Managed::of(&live.metadata).kept, live.data.clone().unwrap_or_default());
        kept.retain(|key, _| !self.data.contains_key(key) && (is_adopted_now || earlier.contains(key.as_str())));
        kept
    }

    pub fn has_type_of(&self, live: &Secret) -> bool {
        live.type_.as_deref().unwrap_or(OPAQUE) == self.entry.kind
    }

    /// The Secret to write. It keeps what others have added to `live`, and its resource version.
    pub fn written_over(&self, live: Option<&Secret>, now: Timestamp) -> Secret {
        let old = live.map(|live| live.metadata.clone()).unwrap_or_default();
        let earlier = Managed::of(&old);
        let (mut labels, mut annotations) =
            (old.labels.clone().unwrap_or_default(), old.annotations.clone().unwrap_or_default());
        labels.retain(|key, _| !earlier.labels.contains(key.as_str()));
        annotations.retain(|key, _| {
            key == RESTART_PENDING || !is_reserved(key) && !earlier.annotations.contains(key.as_str())
        });
        let owned = |(key, value): (&SmolStr, &SmolStr)| (key.to_string(), value.to_string());
        labels.extend(self.entry.labels.iter().map(owned));
        annotations.extend(self.annotations.iter().map(owned));

        let kept = live.map(|live| self.kept_from(live)).unwrap_or_default();
        let managed = Managed {
            labels: self.entry.labels.keys().cloned().collect(),
            annotations: self.annotations.keys().cloned().collect(),
            kept: kept.keys().map(SmolStr::new).collect(),
        };
        let data: Data = kept.into_iter().chain(self.data.clone()).collect();
        let has_new_data = live.is_none_or(|live| !live.data.iter().flatten().eq(&data));
        let recycles = self.annotations.get(RECYCLE).is_some_and(|value| value == "true");
        let caller = match &self.entry.source {
            Source::External(resource) => Some(resource.provisioner.to_string()),
            Source::Vault(_) => None,
        };
        let marks = [
            (INTEGRATION, Some(self.integration().name.into())),
            (VERSION, Some(self.integration().version.into())),
            (CALLER, caller),
            (UPDATED, Some(stamp(now))),
            (CHECKSUM, Some(self.checksum())),
            (STAMP, self.stamp.clone()),
            (MANAGED, serde_json::to_string(&managed).ok().filter(|_| managed != Managed::default())),
            // With milliseconds, so that two changes within a second are two restarts.
            (RESTART_PENDING, (has_new_data && recycles).then(|| format!("{now:.3}"))),
        ];
        annotations.extend(marks.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));

        let metadata = ObjectMeta {
            name: Some(self.entry.name.to_string()),
            labels: Some(labels),
            annotations: Some(annotations),
            managed_fields: None,
            ..old
        };
        Secret { metadata, type_: Some(self.entry.kind.to_string()), data: Some(data), ..Secret::default() }
    }

    fn integration(&self) -> &'static Integration {
        match &self.entry.source {
            Source::Vault(_) => &VAULT_SECRETS,
            Source::External(resource) if resource.module_run.is_none() => &TERRAFORM,
            Source::External(_) => &EXTERNAL_RESOURCES,
        }
    }

    /// The fields stand in alphabetical order, since the sum is over JSON with sorted keys.
    pub fn checksum(&self) -> String {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Summed<'a> {
            api_version: &'a str,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            data: &'a Data,
            kind: &'a str,
            metadata: Metadata<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            r#type: Option<&'a str>,
        }

        #[derive(Serialize)]
        struct Metadata<'a> {
            annotations: &'a Texts,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            labels: &'a Texts,
            name: &'a str,
        }

        let metadata = Metadata { annotations: &self.annotations, labels: &self.entry.labels, name: &self.entry.name };
        let r#type = Some(self.entry.kind.as_str()).filter(|kind| *kind != OPAQUE);
        hex::encode(Sha256::digest(python::json(&Summed {
            api_version: "v1",
            data: &self.data,
            kind: "Secret",
            metadata,
            r#type,
        })))
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Managed {
    labels: BTreeSet<SmolStr>,
    annotations: BTreeSet<SmolStr>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    kept: BTreeSet<SmolStr>,
}

impl Managed {
    /// What earlier writes set: ours by our record, and qontract-reconcile's by its copy of the whole Secret.
    fn of(live: &ObjectMeta) -> Self {
        #[derive(Deserialize)]
        struct LastApplied {
            metadata: Metadata,
        }

        #[derive(Deserialize)]
        struct Metadata {
            labels: Option<BTreeMap<SmolStr, IgnoredAny>>,
            annotations: Option<BTreeMap<SmolStr, IgnoredAny>>,
        }

        let mut managed: Self =
            annotation(live, MANAGED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        if let Some(LastApplied { metadata }) =
            annotation(live, LAST_APPLIED).and_then(|json| serde_json::from_str(json).ok())
        {
            managed.labels.extend(metadata.labels.unwrap_or_default().into_keys());
            managed.annotations.extend(metadata.annotations.unwrap_or_default().into_keys());
        }
        managed
    }
}
