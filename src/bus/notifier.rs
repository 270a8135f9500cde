//! What the notifier has said, kept in a bucket of its own.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bus, names};
use crate::model::Target;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Said {
    pub target: Target,
    /// The sequence number of the last transition that was dealt with, so that an older one that comes again changes
    /// nothing.
    pub sequence: u64,
    /// What was told of the incident. It is `None` once the recovery has been told.
    pub told: Option<Told>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Told {
    #[serde(flatten)]
    pub route: Route,
    pub cause: Cause,
    /// When the trouble began.
    pub since: Timestamp,
    /// The id of the change that began it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
}

/// Where a message goes. With neither part, that is the default webhook.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    /// The file that holds a webhook's URL.
    #[serde(rename = "route")]
    pub hook_file: Option<PathBuf>,
    /// A channel that the bot posts to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Cause {
    /// This cause is shared by all the targets that the service fails in the same way.
    Outage { service: String, code: String, began: Timestamp },
    /// This cause concerns one target alone.
    Fault { codes: String },
}

impl Bus {
    pub async fn all_said(&self) -> Result<Vec<Said>> {
        Ok(self.notes().entries("said.>").await?.into_iter().filter_map(|stored| stored.value).collect())
    }

    pub async fn set_said(&self, said: &Said) -> Result<()> {
        self.notes().put(&format!("said.{}", names::tokens(&said.target)), said).await
    }
}
