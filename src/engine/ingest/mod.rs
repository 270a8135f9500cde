//! Hints of a push. One is never trusted: all it can do is make us fetch a repository that the settings or the data name.

mod forge;
mod merge_request;

use std::sync::Arc;

use anyhow::{Result, bail};

use super::{Bus, Settings, follow::Followed};
use crate::{
    bus::{Delivery, Job, Lane, Trigger},
    framework::Event,
    model::{CloudEvent, Push, Target},
    repo::Reference,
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
        let Settings { remote, branch, config, .. } = &*self.settings;
        let urls = push.urls();
        let is_tracked = urls.is_empty() || urls.iter().any(|url| remote.is_known_as(url, &config.git.aliases));
        if push.deletes_branch() {
            return Ok(Hint::Ignored("the branch was deleted"));
        }
        // A plain folder goes by any name, unless that is a service's.
        let followers = self.followers(push, is_tracked)?;
        let hint = if !is_tracked || remote.is_folder() && !followers.is_empty() {
            Hint::Ignored(
                "no target deploys from this branch; if this is the tracked repository, add its URL to git.aliases",
            )
        } else if push.reference == branch.full_name() {
            self.bus.wake(&Job::Dispatch).await?;
            if let Some(commit) = push.after.as_deref().and_then(|id| id.parse().ok()) {
                self.bus.wake(&Job::Summary { commit }).await?;
            }
            Hint::Stored
        } else if config.plans.enabled && push.may_be_merged() && Reference::full(&push.reference).is_ok() {
            self.bus.wake(&Job::Plan { reference: push.reference.clone() }).await?;
            Hint::Stored
        } else {
            Hint::Ignored("not the tracked branch")
        };
        if followers.is_empty() {
            return Ok(hint);
        }
        self.bus.wake_all(Lane::Changes, Trigger::ServicePush, followers).await.map(|()| Hint::Stored)
    }

    /// The targets that deploy from the branch that was pushed to.
    fn followers(&self, push: &Push, is_tracked: bool) -> Result<Vec<Target>> {
        match self.followed.borrow().clone() {
            Some(Followed { desired_state, reconcilers }) => {
                Ok(desired_state.woken_by(Event::Pushed(push), &reconcilers))
            }
            None if is_tracked => Ok(Vec::new()),
            None => bail!("the repository is not loaded yet"),
        }
    }
}

/// A push, bare or as the `data` of a CloudEvent. The error says why the message is none.
pub fn decode(event: &Delivery) -> Result<Push, String> {
    if event.topic() != "events.git.push" {
        return Err("no event has this subject".into());
    }
    serde_json::from_slice(event.payload())
        .or_else(|error| CloudEvent::data_of(event.payload()).map_err(|_| format!("not a push: {error}")))
}
