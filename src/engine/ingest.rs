//! Hints of a push. One is never trusted: all it can do is make us fetch a repository that the settings or the data name.

use anyhow::{Result, bail};
use tracing::debug;

use super::{Engine, Followed, Settings};
use crate::{
    bus::{Delivery, Job, Lane, Trigger},
    model::{CloudEvent, Push, Target},
    reconcile::Event,
    repo::Reference,
};

pub enum Hint {
    Stored,
    Ignored(&'static str),
}

impl Engine {
    /// When this returns, the broker has stored all that is needed.
    pub(super) async fn announce(&self, push: &Push) -> Result<Hint> {
        let Settings { remote, branch, config, .. } = &self.settings;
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
            Some(Followed { estate, reconcilers }) => Ok(estate.woken_by(Event::Pushed(push), &reconcilers)),
            None if is_tracked => Ok(Vec::new()),
            None => bail!("the repository is not loaded yet"),
        }
    }

    pub(super) async fn ingest(&self, event: &Delivery) -> Result<()> {
        let push = match decode(event.payload()) {
            _ if event.topic() != "events.git.push" => {
                return self.set_aside(event, "no event has this subject".into()).await;
            }
            Ok(push) => push,
            Err(error) => return self.set_aside(event, format!("not a push: {error}")).await,
        };
        if let Hint::Ignored(why) = self.announce(&push).await? {
            debug!("ignoring a push: {why}");
        }
        event.done().await
    }
}

/// A push, bare or as the `data` of a CloudEvent.
fn decode(payload: &[u8]) -> serde_json::Result<Push> {
    serde_json::from_slice(payload).or_else(|error| CloudEvent::data_of(payload).map_err(|_| error))
}
