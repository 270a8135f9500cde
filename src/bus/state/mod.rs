//! What workers store for one another. Later releases read these values, so fields are only ever added, with a default.

mod head;
mod ledger;
mod plans;
mod vault;

use anyhow::Result;
pub use head::{AgreedPolicy, Generation, Head, Policy};
use jiff::Timestamp;
pub use ledger::Ledger;
pub use plans::{ListedPlan, StoredPlan};
use serde::{Deserialize, Serialize};
pub use vault::{PollOutage, VaultReads};

use super::Bus;
use crate::model::digest;

#[derive(Serialize, Deserialize)]
pub(super) struct NextResync {
    due: Timestamp,
}

impl Bus {
    pub async fn next_resync(&self) -> Result<Option<Timestamp>> {
        Ok(self.state().get::<NextResync>("resync").await?.value.map(|next| next.due))
    }

    pub async fn set_next_resync(&self, due: Timestamp) -> Result<()> {
        self.state().put("resync", &NextResync { due }).await
    }

    /// Notes a push to a service. This comes before the push's tasks, since a task that replaces one of them does not
    /// tell of the push.
    pub async fn note_service_push(&self, repository: &str) -> Result<()> {
        self.state().put(&service_push_key(repository), &Timestamp::now()).await
    }

    /// Returns a number that grows with each [`Self::note_service_push`] of the repository.
    pub async fn last_service_push(&self, repository: &str) -> Result<u64> {
        Ok(self.state().get_or_skip::<Timestamp>(&service_push_key(repository)).await?.revision)
    }

    /// Returns a number that is at least the [`Self::last_service_push`] of every repository, and less than that of any
    /// push to come.
    pub async fn service_push_bound(&self) -> Result<u64> {
        self.state().last_revision().await
    }
}

fn service_push_key(repository: &str) -> String {
    format!("pushed.{}", digest(repository))
}
