//! Hints of a push. One is never trusted: all it can do is make us fetch the configured repository.

use anyhow::Result;
use serde::Deserialize;
use tracing::debug;

use super::Engine;
use crate::{
    bus::{Delivery, Job},
    model::Push,
};

pub enum Hint {
    Stored,
    Ignored(&'static str),
}

impl Engine {
    /// When this returns, the broker has stored all that is needed.
    pub(super) async fn announce(&self, push: &Push) -> Result<Hint> {
        let (urls, aliases) = (push.urls(), &self.settings.config.git.aliases);
        if !urls.is_empty() && !urls.iter().any(|url| self.settings.remote.is_known_as(url, aliases)) {
            return Ok(Hint::Ignored("not the tracked repository; if it is, add its URL to git.aliases"));
        } else if push.reference != self.settings.branch.full_name() {
            return Ok(Hint::Ignored("not the tracked branch"));
        } else if push.deletes_branch() {
            return Ok(Hint::Ignored("the branch was deleted"));
        }
        self.bus.wake(&Job::Dispatch).await?;
        if let Some(commit) = push.after.as_deref().and_then(|id| id.parse().ok()) {
            self.bus.wake(&Job::Summary { commit }).await?;
        }
        Ok(Hint::Stored)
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
    #[derive(Deserialize)]
    struct Envelope {
        data: Push,
    }

    serde_json::from_slice(payload)
        .or_else(|error| serde_json::from_slice(payload).map(|Envelope { data }| data).map_err(|_| error))
}
