//! Which workers are alive, so that they can share out the clusters to watch.

use std::sync::LazyLock;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bus, lease::LIFETIME};

#[derive(Serialize, Deserialize)]
pub(super) struct Heartbeat {
    worker: String,
    has_left: bool,
    /// A presence is stored on a key of its own, which never counts as a watcher.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    presence: Option<Presence>,
}

/// What a worker says about itself.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub name: String,
    pub version: String,
    pub reconcilers: Vec<smol_str::SmolStr>,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

impl Bus {
    pub async fn heartbeat(&self, worker: &str) -> Result<()> {
        self.heartbeats().put(worker, &Heartbeat { worker: worker.into(), has_left: false, presence: None }).await
    }

    pub async fn leave(&self, worker: &str) -> Result<()> {
        self.heartbeats().put(worker, &Heartbeat { worker: worker.into(), has_left: true, presence: None }).await
    }

    pub async fn show_presence(&self, presence: &Presence) -> Result<()> {
        let worker = crate::model::digest(format!("{} {}", presence.name, presence.started));
        self.heartbeats()
            .put(&format!("presence.{worker}"), &Heartbeat { worker, has_left: true, presence: Some(presence.clone()) })
            .await
    }

    /// Returns the workers that have shown themselves of late, sorted by name.
    pub async fn presences(&self) -> Result<Vec<Presence>> {
        let all = self.heartbeats().entries::<Heartbeat>("presence.*").await?;
        let recent = all.into_iter().filter(|stored| self.age(stored.written) < 2 * LIFETIME);
        let mut all: Vec<_> = recent.filter_map(|stored| stored.value?.presence).collect();
        all.sort_by_key(|worker| (worker.name.clone(), worker.started));
        Ok(all)
    }

    /// Compares our clock with the time that the broker gives a write.
    pub async fn measure_clock(&self) -> Result<()> {
        static KEY: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());
        let before = Timestamp::now();
        self.leave(&KEY).await?;
        let after = Timestamp::now();
        let stored = self.heartbeats().get::<Heartbeat>(&KEY).await?;
        if stored.value.is_some() {
            // Whatever the round trip can account for is no skew.
            self.note_clock_skew(stored.written.clamp(before.min(after), after).duration_since(stored.written));
        }
        Ok(())
    }

    /// A worker counts as dead at about the time that its leases run out.
    pub async fn workers(&self) -> Result<Vec<String>> {
        let all = self.heartbeats().entries::<Heartbeat>("*").await?;
        let recent = all.into_iter().filter(|stored| self.age(stored.written) < LIFETIME);
        Ok(recent.filter_map(|stored| stored.value).filter(|beat| !beat.has_left).map(|beat| beat.worker).collect())
    }
}
