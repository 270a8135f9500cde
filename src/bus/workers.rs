//! Which workers are alive, so that they can share out the clusters to watch.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Bus, lease::LIFETIME, since};

#[derive(Serialize, Deserialize)]
pub(super) struct Heartbeat {
    worker: String,
    has_left: bool,
}

impl Bus {
    pub async fn heartbeat(&self, worker: &str) -> Result<()> {
        self.heartbeats().put(worker, &Heartbeat { worker: worker.into(), has_left: false }).await
    }

    pub async fn leave(&self, worker: &str) -> Result<()> {
        self.heartbeats().put(worker, &Heartbeat { worker: worker.into(), has_left: true }).await
    }

    /// A worker counts as dead at about the time that its leases run out.
    pub async fn workers(&self) -> Result<Vec<String>> {
        let recent = self
            .heartbeats()
            .entries::<Heartbeat>(">")
            .await?
            .into_iter()
            .filter(|stored| since(stored.written) < LIFETIME);
        Ok(recent.filter_map(|stored| stored.value).filter(|beat| !beat.has_left).map(|beat| beat.worker).collect())
    }
}
