//! What the broker holds, in memory, so that no view waits for it.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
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
    /// Also those that have left the data, which have no report.
    pub states: BTreeMap<Target, TargetState>,
    /// By the key of their state.
    keys: HashMap<String, Target>,
    /// By their key.
    waves: BTreeMap<String, Waves>,
    pub rest: Rest,
    pub is_connected: bool,
    /// Goes up whenever something has changed.
    version: u64,
    heard: Option<Timestamp>,
}

#[derive(Default, Serialize)]
pub struct Rest {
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

pub async fn briefly<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, read).await.context("the broker does not answer")?
}

/// Never ends. While the broker is away, what was last known stays.
pub async fn follow(bus: &Bus, board: &RwLock<Board>) {
    let mut replica = bus.replica_of_targets();
    let mut replica_of_waves = bus.replica_of_waves();
    loop {
        let read = async {
            anyhow::ensure!(bus.is_connected(), "not connected");
            let rest = async {
                tokio::try_join!(bus.head(), bus.stored_pauses(), bus.activities(), bus.presences(), bus.poll_outage())
            };
            let (head, holds, activities, workers, poll_outage) = briefly(Box::pin(rest)).await?;
            Ok((
                Rest { head: head.value.map(|head| head.commit), holds, activities, workers, poll_outage },
                replica.changes().await?,
            ))
        };
        let outcome = read.await;
        let waves = if outcome.is_ok() { replica_of_waves.changes().await.ok() } else { None };
        let mut board = board.write().await;
        let mut has_changed = std::mem::replace(&mut board.is_connected, outcome.is_ok()) != outcome.is_ok();
        if let Ok((rest, changes)) = outcome {
            has_changed |= changes.is_whole
                || !changes.values.is_empty()
                || serde_json::json!(rest) != serde_json::json!(board.rest);
            if changes.is_whole {
                (board.states, board.keys) = Default::default();
            }
            changes.values.into_iter().for_each(|(key, state)| board.put(key, state));
            (board.rest, board.heard) = (rest, Some(Timestamp::now()));
        }
        if let Some(changes) = waves {
            has_changed |= changes.is_whole || !changes.values.is_empty();
            board.waves.retain(|_, _| !changes.is_whole);
            board.waves.extend(changes.values.into_iter().map(|(key, waves)| (key, waves.unwrap_or_default())));
        }
        board.version += u64::from(has_changed);
        drop(board);
        sleep(INTERVAL).await;
    }
}
