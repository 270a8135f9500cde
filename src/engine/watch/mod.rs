//! Cluster watches, the second source of events.
//!
//! Every worker works out the same assignment of clusters to the workers that are alive, and watches its own share.
//! A lease per cluster keeps that exclusive while they disagree.

mod assignment;
mod cluster;
mod connection;
mod interests;
mod wake_limiter;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use connection::Connector;
use interests::{Interests, Watchers};
use smol_str::SmolStr;
use tokio::{sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, debug, info, info_span};

use super::{Bus, Kube, Settings, follow::Followed};

const HEARTBEAT: Duration = Duration::from_secs(2);
const LEASE_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Watcher {
    bus: Bus,
    settings: Arc<Settings>,
    connector: Connector,
    draining: CancellationToken,
}

impl Watcher {
    pub fn new(bus: Bus, settings: Arc<Settings>, kube: Arc<Kube>, draining: CancellationToken) -> Self {
        Self { connector: Connector::new(kube, &settings.config), bus, settings, draining }
    }

    /// Until the drain starts, when it hands its clusters over.
    pub async fn run(self, mut heads: watch::Receiver<Option<Followed>>, tasks: TaskTracker) {
        let id = uuid::Uuid::new_v4().simple().to_string();
        let mut interests = Interests::default();
        // Dropping a sender ends the watch of its cluster.
        let mut mine: HashMap<SmolStr, watch::Sender<Watchers>> = HashMap::new();
        let mut workers = Vec::new();

        while !self.draining.is_cancelled() {
            if let Some(followed) = heads.borrow_and_update().clone() {
                interests.follow(followed);
            }
            // A worker whose own reconcilers watch nothing may not have the right to read clusters' tokens.
            let takes_part = interests.concern(&self.settings.reconcilers);
            match self.fellow_watchers(&id, takes_part).await {
                Ok(alive) => workers = alive,
                Err(error) => debug!("cannot tell which workers are alive: {error:#}"),
            }
            let share = assignment::share(interests.by_cluster.keys(), &workers, &id);
            mine.retain(|cluster, _| share.contains(cluster));
            for cluster in share {
                let watchers = &interests.by_cluster[&cluster];
                let sender = mine.entry(cluster.clone()).or_insert_with(|| {
                    let (sender, receiver) = watch::channel(watchers.clone());
                    let span = info_span!(parent: None, "watch", cluster = cluster.as_str());
                    tasks.spawn(self.clone().watch_under_lease(cluster, receiver).instrument(span));
                    sender
                });
                sender.send_if_modified(|known| !std::mem::replace(known, watchers.clone()).ptr_eq(watchers));
            }
            tokio::select! {
                _ = heads.changed() => {}
                () = sleep(HEARTBEAT) => {}
                () = self.draining.cancelled() => {}
            }
        }
        drop(mine);
        if workers.contains(&id) && self.bus.is_connected() {
            self.bus.leave(&id).await.ok();
        }
    }

    async fn fellow_watchers(&self, id: &str, takes_part: bool) -> Result<Vec<String>> {
        if !takes_part {
            return Ok(Vec::new());
        }
        self.bus.heartbeat(id).await?;
        self.bus.workers().await
    }

    async fn watch_under_lease(self, cluster: SmolStr, mut watchers: watch::Receiver<Watchers>) {
        while watchers.has_changed().is_ok() {
            let Ok(Some(lease)) = self.bus.watch_lease(&cluster).await else {
                sleep(LEASE_RETRY).await;
                continue;
            };
            info!("watching");
            lease.guard(None, cluster::watch(&self.bus, &self.connector, &cluster, &mut watchers)).await;
            info!("no longer watching");
            lease.release(0).await.ok();
        }
    }
}
