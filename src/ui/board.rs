//! A copy in memory of what the broker holds, so that no view waits for the broker.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::RwLock,
    time::{sleep, timeout},
};

use crate::{
    bus::{Bus, Pause, PollOutage, Presence, TargetState},
    model::{Activity, Commit, Report, Target},
    waves::{Rollout, Waves},
};

const INTERVAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Board {
    /// The state of every target, also of those that have left the data and have no report.
    pub states: BTreeMap<Target, TargetState>,
    /// The target that each key of the broker stands for.
    keys: HashMap<String, Target>,
    /// The waves of each app, by their key in the broker.
    waves: BTreeMap<String, Waves>,
    pub installation: Installation,
    pub is_connected: bool,
    /// This number goes up whenever something has changed.
    version: u64,
    heard: Option<Timestamp>,
}

/// What is stored about the whole installation. It is small, so it is read whole each time.
#[derive(Default, Serialize)]
pub struct Installation {
    pub head: Option<Commit>,
    pub holds: Vec<Pause>,
    pub activities: Vec<Activity>,
    pub workers: Vec<Presence>,
    pub poll_outage: Option<PollOutage>,
}

/// What the browser asks for each second, to know whether to fetch its view again.
#[derive(Serialize)]
pub struct Pulse {
    version: u64,
    connected: bool,
    /// When the broker last answered.
    heard: Option<Timestamp>,
}

impl Board {
    pub fn reports(&self) -> impl Iterator<Item = (&Report, &TargetState)> + Clone {
        self.states.values().filter_map(|state| Some((state.report.as_ref()?, state)))
    }

    pub fn rollouts(&self) -> impl Iterator<Item = &Rollout> {
        self.waves.values().flat_map(|waves| &waves.rollouts)
    }

    pub fn pulse(&self) -> Pulse {
        Pulse { version: self.version, connected: self.is_connected, heard: self.heard }
    }

    fn put(&mut self, key: String, state: Option<TargetState>) {
        let state = state.map(|state| TargetState { inputs: None, ..state });
        let named = state.as_ref().and_then(|state| Some(state.report.as_ref()?.target.clone()));
        let Some(target) = named.or_else(|| self.keys.get(&key).cloned()) else { return };
        self.keys.insert(key, target.clone());
        match state {
            Some(state) => self.states.insert(target, state),
            None => self.states.remove(&target),
        };
    }
}

pub async fn with_timeout<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, read).await.context("the broker does not answer")?
}

async fn read_installation(bus: &Bus) -> Result<Installation> {
    let (head, holds, activities, workers, poll_outage) =
        tokio::try_join!(bus.head(), bus.stored_pauses(), bus.activities(), bus.presences(), bus.poll_outage())?;
    Ok(Installation { head: head.value.map(|head| head.commit), holds, activities, workers, poll_outage })
}

/// Keeps `board` up to date, and never returns. While the broker is away, the board keeps what was last known.
pub async fn follow(bus: &Bus, board: &RwLock<Board>) {
    let mut replica_of_targets = bus.replica_of_targets();
    let mut replica_of_waves = bus.replica_of_waves();
    loop {
        let read = async {
            anyhow::ensure!(bus.is_connected(), "not connected");
            let installation = with_timeout(Box::pin(read_installation(bus))).await?;
            let changes = replica_of_targets.changes().await?;
            Ok((installation, changes))
        };
        let outcome = read.await;
        let is_connected = outcome.is_ok();
        let changes_of_waves = if is_connected { replica_of_waves.changes().await.ok() } else { None };

        let mut board = board.write().await;
        let mut has_changed = board.is_connected != is_connected;
        board.is_connected = is_connected;
        if let Ok((installation, changes)) = outcome {
            has_changed |= changes.is_whole || !changes.values.is_empty();
            has_changed = has_changed || json!(installation) != json!(board.installation);
            if changes.is_whole {
                board.states.clear();
                board.keys.clear();
            }
            for (key, state) in changes.values {
                board.put(key, state);
            }
            board.installation = installation;
            board.heard = Some(Timestamp::now());
        }
        if let Some(changes) = changes_of_waves {
            has_changed |= changes.is_whole || !changes.values.is_empty();
            if changes.is_whole {
                board.waves.clear();
            }
            for (key, waves) in changes.values {
                board.waves.insert(key, waves.unwrap_or_default());
            }
        }
        if has_changed {
            board.version += 1;
        }
        drop(board);
        sleep(INTERVAL).await;
    }
}
