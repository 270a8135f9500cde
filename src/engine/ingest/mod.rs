//! Hints of a push or a rotation. One is never trusted: all it can do is make us read what the settings or the data name.

mod forge;
mod merge_request;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, bail};

use super::{Bus, Settings, follow::Followed};
use crate::{
    bus::{Delivery, Job, Lane, Trigger},
    framework::Topic,
    model::{CloudEvent, Push, Target, VaultChange},
    repo::{Reference, Remote},
};

pub enum Hint {
    Stored,
    Ignored(&'static str),
}

#[derive(Clone)]
pub struct Ingest {
    pub bus: Bus,
    pub settings: Arc<Settings>,
    pub followed: tokio::sync::watch::Receiver<Option<Followed>>,
}

impl Ingest {
    /// When this returns, the broker has stored all that is needed.
    pub async fn accept_push(&self, push: &Push) -> Result<Hint> {
        let Settings { remote, config, .. } = &*self.settings;
        let urls = push.urls();
        let is_tracked = urls.is_empty() || urls.iter().any(|url| remote.is_known_as(url, &config.git.aliases));
        if push.deletes_branch() {
            return Ok(Hint::Ignored("the branch was deleted"));
        }
        let (followers, repositories) = self.followers(push, is_tracked)?;
        // A plain folder goes by any name, unless that is a service's.
        let is_only_of_service = remote.is_folder() && !followers.is_empty();
        let hint = if is_tracked && !is_only_of_service {
            self.accept_push_to_data(push).await?
        } else {
            Hint::Ignored(
                "no target deploys from this branch; if this is the tracked repository, add its URL to git.aliases",
            )
        };
        if followers.is_empty() {
            return Ok(hint);
        }
        for repository in repositories {
            self.bus.note_service_push(&repository).await?;
        }
        self.bus.wake_all(Lane::Changes, Trigger::ServicePush, followers).await.map(|()| Hint::Stored)
    }

    /// Wakes a dispatch for a push to the tracked branch, and a plan for a branch that may be merged into it.
    async fn accept_push_to_data(&self, push: &Push) -> Result<Hint> {
        let Settings { branch, config, .. } = &*self.settings;
        if push.reference == branch.full_name() {
            self.bus.wake(&Job::Dispatch).await?;
            if let Some(commit) = push.after.as_deref().and_then(|id| id.parse().ok()) {
                self.bus.wake(&Job::Summary { commit }).await?;
            }
            return Ok(Hint::Stored);
        }
        if config.plans.enabled && push.may_be_merged() && Reference::full(&push.reference).is_ok() {
            self.bus.wake(&Job::Plan { reference: push.reference.clone() }).await?;
            return Ok(Hint::Stored);
        }
        Ok(Hint::Ignored("not the tracked branch"))
    }

    pub async fn accept_rotation(&self, change: &VaultChange) -> Result<Hint> {
        let Some(Followed { desired_state, reconcilers }) = self.followed.borrow().clone() else {
            bail!("the repository is not loaded yet")
        };
        let readers = desired_state.woken_by(&[Topic::vault(&change.path)], &reconcilers);
        if readers.is_empty() {
            return Ok(Hint::Ignored("no target reads this path"));
        }
        self.bus.wake_all(Lane::Changes, Trigger::Vault, readers).await.map(|()| Hint::Stored)
    }

    /// Returns the targets that deploy from the branch that was pushed to, and the identities of its repository.
    fn followers(&self, push: &Push, is_tracked: bool) -> Result<(Vec<Target>, BTreeSet<String>)> {
        match self.followed.borrow().clone() {
            Some(Followed { desired_state, reconcilers }) => {
                let targets = desired_state.woken_by(&Topic::of_push(push), &reconcilers);
                let repositories = push.urls().into_iter().filter_map(Remote::identity_of).collect();
                Ok((targets, repositories))
            }
            None if is_tracked => Ok(Default::default()),
            None => bail!("the repository is not loaded yet"),
        }
    }
}

pub enum Incoming {
    Push(Push),
    Rotation(VaultChange),
}

/// Reads a hint, bare or as the `data` of a CloudEvent. The error says why the message is no hint.
pub fn decode(event: &Delivery) -> Result<Incoming, String> {
    fn read<T: serde::de::DeserializeOwned>(json: &[u8], what: &str) -> Result<T, String> {
        serde_json::from_slice(json)
            .or_else(|error| CloudEvent::data_of(json).map_err(|_| format!("not {what}: {error}")))
    }

    match event.topic() {
        "events.git.push" => read(event.payload(), "a push").map(Incoming::Push),
        "events.vault.changed" => read(event.payload(), "a change in Vault").map(Incoming::Rotation),
        _ => Err("no event has this subject".into()),
    }
}
