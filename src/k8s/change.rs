//! Carries out a write whose dry run has passed.

use std::{sync::Arc, time::Duration};

use kube::core::Status;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    object::{Identity, Object, retain},
    pod::{Store, items},
    refusal::{self, Refusal},
    restart,
    write::{Write, Writer},
};
use crate::{
    clients::kube::{Kind, KubeError, Resource},
    model::{Code, Finding},
    redact::Mask,
};

/// How long a run waits for a definition to be served, or for a replaced object to go.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// It has no `Debug`, since it can hold secrets.
#[derive(Clone)]
pub enum Change {
    Create {
        object: Arc<Object>,
        body: Value,
    },
    /// Only while the object is still `live`, its status aside.
    Update {
        object: Arc<Object>,
        write: Write,
        live: Value,
    },
    Replace {
        object: Arc<Object>,
        body: Value,
        live: Value,
    },
    Delete {
        id: Identity,
        resource: Resource,
        uid: Option<String>,
    },
    /// Restarts the users of a Secret or ConfigMap, but for those that get new pods anyway.
    Restart {
        store: Store,
        name: String,
        spared: Vec<Identity>,
    },
}

impl Change {
    pub async fn make(&self, writer: Writer<'_>, mask: &Mask) -> Result<Vec<Finding>, Finding> {
        match self {
            Self::Create { object, body } => {
                Sender::new(writer, object, mask).await?.send(&Write::Create(body.clone())).await
            }
            Self::Update { object, write, live } => Sender::new(writer, object, mask).await?.update(write, live).await,
            Self::Replace { object, body, live } => Sender::new(writer, object, mask).await?.replace(body, live).await,
            Self::Delete { id, resource, uid } => {
                let deleted = writer.delete(resource, &Write::delete(&id.name, uid.as_deref(), "Background")).await;
                deleted.map_err(|error| error.finding(&format!("delete {id}"), writer.access))
            }
            Self::Restart { store, name, spared } => return restart::users_of(writer, *store, name, spared).await,
        }
        .map(|()| Vec::new())
    }
}

/// Whether a write that ended in this finding is known to have changed nothing. One with no answer may have.
pub fn was_refused(finding: &Finding) -> bool {
    ![Code::UNREACHABLE, Code::TIMED_OUT].iter().any(|code| code.is_of(finding))
}

struct Sender<'a> {
    writer: Writer<'a>,
    object: &'a Object,
    resource: Resource,
    mask: &'a Mask,
}

impl<'a> Sender<'a> {
    /// A definition that the same run has written is in discovery once it is established.
    async fn new(writer: Writer<'a>, object: &'a Object, mask: &'a Mask) -> Result<Self, Finding> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let discovery = writer
                .kube
                .discovery(writer.access, |known| known.find(&object.api_version, &object.id.kind).is_some())
                .await;
            let discovery = discovery.map_err(|error| error.finding("list the kinds", writer.access))?;
            if let Some(resource) = discovery.find(&object.api_version, &object.id.kind) {
                return Ok(Self { writer, object, resource: resource.clone(), mask });
            } else if Instant::now() > deadline {
                return Err(object.finding(Code::ROLLOUT_UNDER_WAY, "waits for its definition to be established"));
            }
            sleep(POLL).await;
        }
    }

    fn failure(&self, error: &KubeError) -> Finding {
        error.finding(&format!("write {}", self.object.id), self.writer.access).at(&self.object.place)
    }

    fn refusal(&self, status: &Status) -> Finding {
        let has_moved = status.code == 409 || status.code == 404 && Refusal::of(status) != Refusal::UnknownKind;
        match has_moved {
            true => self.object.finding(Code::CONFLICT, "has changed since it was read"),
            false => {
                let told = refusal::told(status, self.object, self.mask);
                self.object.finding(Refusal::of(status).code(), format_args!("is refused: {told}"))
            }
        }
    }

    async fn read(&self) -> Result<Option<Value>, Finding> {
        let Writer { kube, access, namespace, .. } = self.writer;
        kube.object(access, &self.resource, namespace, &self.object.id.name).await.map_err(|error| self.failure(&error))
    }

    async fn send(&self, write: &Write) -> Result<(), Finding> {
        let answer = self.writer.send(&self.resource, write).await.map_err(|error| self.failure(&error))?;
        answer.outcome.map(drop).map_err(|status| self.refusal(&status))
    }

    /// Controllers write the status all the time, which moves the version and changes nothing that was checked.
    async fn update(&self, write: &Write, checked: &Value) -> Result<(), Finding> {
        let without_status = |mut object: Value| {
            retain(&mut object, "", |key, _| key != "status");
            retain(&mut object, "/metadata", |key, _| !matches!(key, "resourceVersion" | "managedFields"));
            retain(&mut object, "/metadata/annotations", |key, _| key != super::checksum::REVISION);
            object
        };
        let mut outcome = self.send(&write.at_version_of(checked)).await;
        for _ in 0..3 {
            if !outcome.as_ref().is_err_and(|finding| Code::CONFLICT.is_of(finding)) {
                break;
            }
            match self.read().await? {
                Some(live) if without_status(live.clone()) == without_status(checked.clone()) => {
                    outcome = self.send(&write.at_version_of(&live)).await;
                }
                _ => break,
            }
        }
        outcome
    }

    async fn replace(&self, successor: &Value, live: &Value) -> Result<(), Finding> {
        let (id, uid) = (&self.object.id, live["metadata"]["uid"].as_str());
        if id.kind == Kind::STATEFUL_SET.name {
            self.grow_claims(successor).await?;
        }
        // Their pods keep serving, and their claims stay.
        let keeps_dependents = [Kind::DEPLOYMENT.name, Kind::STATEFUL_SET.name].contains(&&*id.kind);
        let deletion = Write::delete(&id.name, uid, if keeps_dependents { "Orphan" } else { "Background" });
        self.writer.delete(&self.resource, &deletion).await.map_err(|error| self.failure(&error))?;
        let deadline = Instant::now() + PATIENCE;
        while self.read().await?.is_some_and(|found| found["metadata"]["uid"].as_str() == uid) {
            if Instant::now() > deadline {
                return Err(self
                    .object
                    .finding(Code::ROLLOUT_UNDER_WAY, "is deleted, and is created again once it has gone"));
            }
            sleep(POLL).await;
        }
        self.send(&Write::Create(successor.clone())).await
    }

    /// A new StatefulSet takes the claims of the old one as they are.
    async fn grow_claims(&self, set: &Value) -> Result<(), Finding> {
        let (Writer { kube, access, namespace, .. }, resource) = (self.writer, &Kind::CLAIM.into());
        let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
        for template in items(&set["spec"]["volumeClaimTemplates"]) {
            let prefix =
                format!("{}-{}-", template["metadata"]["name"].as_str().unwrap_or_default(), self.object.id.name);
            let listed = kube.objects::<Value>(access, resource, namespace, &Default::default()).await;
            for claim in listed.map_err(|error| error.finding("list the claims", access))? {
                let name = claim["metadata"]["name"].as_str().unwrap_or_default();
                if name.strip_prefix(&prefix).is_none_or(|ordinal| ordinal.parse::<u32>().is_err())
                    || size(&claim) == size(template)
                {
                    continue;
                }
                let patch = json!({"spec": {"resources": {"requests": {"storage": size(template)}}}});
                let growth = Write::Patch { name: name.into(), patch }.at_version_of(&claim);
                // The server compares the quantities.
                match self.writer.send(resource, &growth).await.map_err(|error| self.failure(&error))?.outcome {
                    Err(status) if !status.message.contains("can not be less than") => {
                        return Err(self.refusal(&status).about(format_args!("its claim `{name}` cannot grow")));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
