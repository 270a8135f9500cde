//! Carries out one creation, update, replacement or deletion, for every reconciler.
//!
//! A change is made only to the version of the object that was read.

use std::{sync::Arc, time::Duration};

use kube::{api::ObjectMeta, core::Status};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    checksum::REVISION,
    object::{Identity, Object, retain},
    pod::Store,
    refusal::{self, Refusal},
    replacement, restart,
    wanted::metadata,
    write::{Propagation, Write, Writer},
};
use crate::{
    clients::kube::{Kind, KubeError, Resource, unless_absent},
    model::{Code, Finding},
    redact::Mask,
};

/// How long a run waits for a definition to be served, or for a replaced object to go.
const MAX_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A conflict is retried, since controllers write the status all the time. That moves the version, and changes nothing
/// that was checked.
const MAX_CONFLICTS: usize = 3;

/// A change can hold secrets, so it has no `Debug`.
#[derive(Clone)]
pub enum Change {
    Create {
        object: Arc<Object>,
        body: Value,
    },
    Update {
        object: Arc<Object>,
        write: Write,
        live: Value,
    },
    Replace {
        object: Arc<Object>,
        body: Value,
        live: Value,
        /// The patches that give a StatefulSet's claims their new size.
        claim_resizes: Vec<Write>,
    },
    Delete {
        resource: Resource,
        live: Box<ObjectMeta>,
    },
    /// Restarts the users of a Secret or ConfigMap, except the `spared` ones, which get new pods anyway.
    Restart {
        store: Store,
        name: String,
        spared: Vec<Identity>,
    },
    /// The object has placeholders, as in the plan of unmerged data, and cannot be written.
    Unknown,
}

impl Change {
    /// The object that the change writes.
    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Create { object, .. } | Self::Update { object, .. } | Self::Replace { object, .. } => Some(object),
            Self::Delete { .. } | Self::Restart { .. } | Self::Unknown => None,
        }
    }

    pub async fn make(&self, writer: Writer<'_>, mask: &Mask) -> Result<Vec<Finding>, Finding> {
        match self {
            Self::Create { object, body } => {
                Sender::new(writer, object, mask).await?.send(&Write::Create(body.clone())).await?;
            }
            Self::Update { object, write, live } => {
                Sender::new(writer, object, mask).await?.update(write, live).await?
            }
            Self::Replace { object, body, live, claim_resizes } => {
                Sender::new(writer, object, mask).await?.replace(body, live, claim_resizes).await?;
            }
            Self::Delete { resource, live } => delete(writer, resource, live, Propagation::Background).await?,
            Self::Restart { store, name, spared } => return restart::users_of(writer, *store, name, spared).await,
            Self::Unknown => {
                return Err(Code::INTERNAL_ERROR.finding("an object with placeholders was about to be written"));
            }
        }
        Ok(Vec::new())
    }
}

/// Whether a write that ended in this finding is known to have changed nothing. A write that got no answer is not.
pub fn was_refused(finding: &Finding) -> bool {
    !Code::UNREACHABLE.is_of(finding) && !Code::TIMED_OUT.is_of(finding)
}

/// Deletes the object only while it is as it was `read`, its status aside. An object that has gone counts as deleted.
pub async fn delete(
    writer: Writer<'_>,
    resource: &Resource,
    read: &ObjectMeta,
    propagation: Propagation,
) -> Result<(), Finding> {
    let name = read.name.as_deref().unwrap_or_default();
    let failure = |error: KubeError| error.finding(&format!("delete {}/{name}", resource.kind), writer.access);
    let mut version = read.clone();
    for _ in 0..=MAX_CONFLICTS {
        match unless_absent(writer.make(resource, &Write::delete(&version, propagation)).await) {
            Ok(_) => return Ok(()),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(failure(error)),
        }
        match writer.kube.object(writer.access, resource, writer.namespace, name).await.map_err(failure)? {
            None => return Ok(()),
            Some(live) if has_only_new_status(read, &live) => version = metadata(&live),
            Some(_) => break,
        }
    }
    Err(Code::CONFLICT.finding(format!("{}/{name} has changed since it was read, so it is not deleted", resource.kind)))
}

/// Only the metadata are compared, since nothing else is read of a leftover.
fn has_only_new_status(read: &ObjectMeta, live: &Value) -> bool {
    let significant = |metadata: &ObjectMeta| {
        let mut kept = ObjectMeta { resource_version: None, managed_fields: None, ..metadata.clone() };
        kept.annotations.get_or_insert_default().remove(REVISION);
        kept
    };
    live["status"].is_object() && significant(read) == significant(&metadata(live))
}

fn without_status(mut object: Value) -> Value {
    retain(&mut object, "", |key, _| key != "status");
    retain(&mut object, "/metadata", |key, _| !matches!(key, "resourceVersion" | "managedFields"));
    retain(&mut object, "/metadata/annotations", |key, _| key != REVISION);
    object
}

/// Sends the writes of one object, and turns the server's refusals into findings.
struct Sender<'a> {
    writer: Writer<'a>,
    object: &'a Object,
    resource: Resource,
    mask: &'a Mask,
}

impl<'a> Sender<'a> {
    /// Waits until the object's kind is served. A definition that this run has written may not be established yet.
    async fn new(writer: Writer<'a>, object: &'a Object, mask: &'a Mask) -> Result<Self, Finding> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let discovery = writer
                .kube
                .discovery(writer.access, |known| known.find(&object.api_version, &object.id.kind).is_some())
                .await;
            let discovery = discovery.map_err(|error| error.finding("list the kinds", writer.access))?;
            if let Some(resource) = discovery.find(&object.api_version, &object.id.kind) {
                return Ok(Self { writer, object, resource: resource.clone(), mask });
            }
            if Instant::now() > deadline {
                return Err(object.finding(Code::ROLLOUT_UNDER_WAY, "waits for its definition to be established"));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn failure(&self, error: &KubeError) -> Finding {
        error.finding(&format!("write {}", self.object.id), self.writer.access).at(&self.object.place)
    }

    fn refusal(&self, status: &Status) -> Finding {
        let refusal = Refusal::of(status);
        if refusal::lacks_namespace(status) {
            let namespace = self.writer.namespace;
            return self.object.finding(Code::NAMESPACE_MISSING, format_args!("waits for the namespace `{namespace}`"));
        }
        let has_gone = status.code == 404 && refusal != Refusal::UnknownKind;
        if status.code == 409 || has_gone {
            return self.object.finding(Code::CONFLICT, "has changed since it was read");
        }
        let told = refusal::shown_message(status, self.object, self.mask);
        let finding = self.object.finding(refusal.code(), format_args!("is refused: {told}"));
        finding.of_service(format!("cluster {}", self.writer.access.cluster))
    }

    async fn read(&self) -> Result<Option<Value>, Finding> {
        let Writer { kube, access, namespace, .. } = self.writer;
        kube.object(access, &self.resource, namespace, &self.object.id.name).await.map_err(|error| self.failure(&error))
    }

    async fn send(&self, write: &Write) -> Result<(), Finding> {
        self.send_to(&self.resource, write).await
    }

    async fn send_to(&self, resource: &Resource, write: &Write) -> Result<(), Finding> {
        let answer = self.writer.send(resource, write).await.map_err(|error| self.failure(&error))?;
        match answer.outcome {
            Ok(_) => Ok(()),
            Err(status) => Err(self.refusal(&status)),
        }
    }

    /// Retries after a conflict, for as long as the live object differs from the `checked` one only in its status.
    async fn update(&self, write: &Write, checked: &Value) -> Result<(), Finding> {
        let mut outcome = self.send(&write.at_version_of(checked)).await;
        for _ in 0..MAX_CONFLICTS {
            if !outcome.as_ref().is_err_and(|finding| Code::CONFLICT.is_of(finding)) {
                break;
            }
            let Some(live) = self.read().await? else { break };
            if without_status(live.clone()) != without_status(checked.clone()) {
                break;
            }
            outcome = self.send(&write.at_version_of(&live)).await;
        }
        outcome
    }

    /// The successor gets a dry run right before the deletion, since the plan may have waited for other writes.
    async fn replace(&self, successor: &Value, live: &Value, claim_resizes: &[Write]) -> Result<(), Finding> {
        let creation = Write::Create(successor.clone());
        let tried = self.writer.as_dry().send(&self.resource, &creation).await.map_err(|error| self.failure(&error))?;
        if let Err(status) = tried.outcome
            && !replacement::is_only_in_the_way(live, &status)
            && Refusal::of(&status) != Refusal::NotDryRun
        {
            return Err(self.refusal(&status));
        }
        for growth in claim_resizes {
            self.send_to(&Kind::CLAIM.into(), growth).await?;
        }
        let old = metadata(live);
        delete(self.writer, &self.resource, &old, replacement::propagation(self.object, live)).await?;
        let deadline = Instant::now() + MAX_WAIT;
        while self.read().await?.is_some_and(|found| metadata(&found).uid == old.uid) {
            if Instant::now() > deadline {
                let wait = "is deleted, and is created again once it has gone";
                return Err(self.object.finding(Code::ROLLOUT_UNDER_WAY, wait));
            }
            sleep(POLL_INTERVAL).await;
        }
        self.send(&creation).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deletion_goes_on_only_if_nothing_but_the_status_has_moved() {
        let read = json!({"metadata": {"uid": "1", "resourceVersion": "1", "generation": 1}, "status": {}});
        for (since, goes_on) in [
            (json!({"status": {"ready": 2}}), true),
            (json!({"metadata": {"annotations": {REVISION: "2"}}}), true),
            (json!({"metadata": {"annotations": {"qontract.caller_name": "other"}}}), false),
            (json!({"metadata": {"generation": 2}}), false),
            (json!({"metadata": {"uid": "2"}}), false),
            (json!({"status": null, "data": {"a": "b"}}), false),
        ] {
            let mut live = read.clone();
            live["metadata"]["resourceVersion"] = "2".into();
            json_patch::merge(&mut live, &since);
            assert_eq!(has_only_new_status(&metadata(&read), &live), goes_on, "{since}");
        }
    }
}
