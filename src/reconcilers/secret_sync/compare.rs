//! Whether a live Secret is in sync, and what a write makes of it. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::json;
use smol_str::SmolStr;

use super::{
    entry::{Source, Texts},
    marks::{OPAQUE, STAMP, integration, is_reserved},
    wanted::{Data, Wanted},
};
use crate::k8s::{
    checksum,
    marks::{CHECKSUM, INTEGRATION, MANAGED, RECYCLE, RESTART_PENDING, Written, annotation, restart_time},
};

impl Wanted<'_> {
    /// Says whether `live` is in sync. Keys, labels and annotations that others have added do not count.
    pub fn is_met_by(&self, live: &Secret) -> bool {
        annotation(&live.metadata, INTEGRATION) == Some(integration(self.entry).name)
            && annotation(&live.metadata, CHECKSUM) == Some(&self.checksum())
            && self.has_type_of(live)
            && self.data.iter().all(|(key, value)| live.data.as_ref().and_then(|data| data.get(key)) == Some(value))
            && contains_all(live.metadata.labels.as_ref(), &self.entry.labels)
            && contains_all(live.metadata.annotations.as_ref(), &self.annotations)
    }

    /// A Secret keeps the keys that it had when it was adopted, as long as its source has never given them.
    pub fn kept_from(&self, live: &Secret) -> Data {
        let is_adopted_now = annotation(&live.metadata, INTEGRATION).is_none();
        let earlier = Written::of(&live.metadata).kept;
        let mut kept = live.data.clone().unwrap_or_default();
        kept.retain(|key, _| !self.data.contains_key(key) && (is_adopted_now || earlier.contains(key.as_str())));
        kept
    }

    pub fn has_type_of(&self, live: &Secret) -> bool {
        live.type_.as_deref().unwrap_or(OPAQUE) == self.entry.kind
    }

    /// Builds the Secret to write. It keeps what others have added to `live`, and the resource version of `live`.
    pub fn written_over(&self, live: Option<&Secret>, now: Timestamp) -> Secret {
        let old = live.map(|live| live.metadata.clone()).unwrap_or_default();
        let earlier = Written::of(&old);
        let mut labels = old.labels.clone().unwrap_or_default();
        let mut annotations = old.annotations.clone().unwrap_or_default();
        labels.retain(|key, _| !earlier.labels.contains(key.as_str()));
        annotations.retain(|key, _| {
            let is_ours = is_reserved(key) || earlier.annotations.contains(key.as_str());
            key == RESTART_PENDING || !is_ours
        });
        let owned = |(key, value): (&SmolStr, &SmolStr)| (key.to_string(), value.to_string());
        labels.extend(self.entry.labels.iter().map(owned));
        annotations.extend(self.annotations.iter().map(owned));

        let kept = live.map(|live| self.kept_from(live)).unwrap_or_default();
        let written = Written {
            labels: self.entry.labels.keys().cloned().collect(),
            annotations: self.annotations.keys().cloned().collect(),
            kept: kept.keys().map(SmolStr::new).collect(),
            ..Written::default()
        };
        let data: Data = kept.into_iter().chain(self.data.clone()).collect();
        let has_new_data = live.is_none_or(|live| !live.data.iter().flatten().eq(&data));
        let recycles = self.annotations.get(RECYCLE).is_some_and(|value| value == "true");
        let caller = match &self.entry.source {
            Source::External(resource) => Some(&*resource.provisioner),
            Source::Vault(_) => None,
        };
        annotations.extend(integration(self.entry).marks(caller, self.checksum(), now));
        if let Some(stamp) = &self.stamp {
            annotations.insert(STAMP.into(), stamp.clone());
        }
        if let Some(managed) = written.to_annotation() {
            annotations.insert(MANAGED.into(), managed);
        }
        if has_new_data && recycles {
            annotations.insert(RESTART_PENDING.into(), restart_time(now));
        }

        let metadata = ObjectMeta {
            name: Some(self.entry.name.to_string()),
            labels: Some(labels),
            annotations: Some(annotations),
            managed_fields: None,
            ..old
        };
        Secret {
            metadata,
            type_: Some(self.entry.kind.to_string()),
            data: Some(data),
            immutable: live.and_then(|live| live.immutable),
            string_data: None,
        }
    }

    pub fn checksum(&self) -> String {
        let metadata = json!({"name": self.entry.name, "annotations": self.annotations});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "type": self.entry.kind, "metadata": metadata});
        if !self.data.is_empty() {
            secret["data"] = json!(self.data);
        }
        if !self.entry.labels.is_empty() {
            secret["metadata"]["labels"] = json!(self.entry.labels);
        }
        checksum::of(&secret)
    }
}

fn contains_all(live: Option<&BTreeMap<String, String>>, wanted: &Texts) -> bool {
    wanted.iter().all(|(key, value)| {
        let found = live.and_then(|live| live.get(key.as_str()));
        found.is_some_and(|found| found == value)
    })
}
