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
    /// Of the last transition that was dealt with, so that an older one that comes again changes nothing.
    pub sequence: u64,
    /// None once the recovery has been told.
    pub told: Option<Told>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Told {
    /// The file that holds the webhook's URL; none for the default one.
    pub route: Option<PathBuf>,
    pub cause: Cause,
    /// When the trouble began.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Cause {
    /// Shared by all the targets that the service fails in the same way.
    Outage { service: String, code: String, began: Timestamp },
    /// The target's own.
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
