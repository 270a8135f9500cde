//! Cluster watches, the second source of events.
//!
//! Every worker works out the same assignment of clusters to the workers that are alive, and watches its own share.
//! A lease per cluster keeps that exclusive while they disagree.

mod assignment;
mod cluster;
mod connection;
mod doubts;
mod interests;
mod wake_limiter;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use connection::Connector;
use interests::Interests;
use smol_str::SmolStr;
use tokio::{sync::watch, task::block_in_place, time::sleep};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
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
        let published = watch::Sender::new(Arc::default());
        // Dropping a guard ends the watch of its cluster.
        let mut mine: HashMap<SmolStr, DropGuard> = HashMap::new();
        let mut workers = Vec::new();
        let mut has_new_head = true;

        while !self.draining.is_cancelled() {
            if has_new_head {
                let head = heads.borrow_and_update().clone();
                block_in_place(|| head.into_iter().for_each(|head| interests.follow(head)));
                published.send_replace(Arc::new(interests.clone()));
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
                mine.entry(cluster.clone()).or_insert_with(|| {
                    let stop = CancellationToken::new();
                    let span = info_span!(parent: None, "watch", cluster = cluster.as_str());
                    let watch = self.clone().watch_under_lease(cluster, published.subscribe(), stop.clone());
                    tasks.spawn(watch.instrument(span));
                    stop.drop_guard()
                });
            }
            has_new_head = tokio::select! {
                Ok(()) = heads.changed() => true,
                () = sleep(HEARTBEAT) => false,
                () = self.draining.cancelled() => false,
            };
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

    async fn watch_under_lease(
        self,
        cluster: SmolStr,
        interests: watch::Receiver<Arc<Interests>>,
        stop: CancellationToken,
    ) {
        while !stop.is_cancelled() {
            let Ok(Some(lease)) = self.bus.watch_lease(&cluster).await else {
                sleep(LEASE_RETRY).await;
                continue;
            };
            info!("watching");
            let watching = Box::pin(cluster::watch(&self.bus, &self.connector, &cluster, interests.clone()));
            lease.guard(None, stop.run_until_cancelled(watching)).await;
            info!("no longer watching");
            lease.release(0).await.ok();
        }
    }
}
