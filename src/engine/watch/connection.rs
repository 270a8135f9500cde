//! Keeps one watch open, or polls in its place.

use std::{sync::Arc, time::Duration};

use smol_str::SmolStr;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout},
};
use tracing::warn;

use crate::{
    clients::kube::{Access, KindName, Kube, WatchEvent},
    config::Config,
    retry::{Schedule, jittered},
};

/// A watch that fails after this long starts a new count of failures.
const SETTLED: Duration = Duration::from_secs(60);

/// What one connection watches. Without a namespace, that is the whole cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub access: Access,
    pub kind: KindName,
    pub namespace: Option<SmolStr>,
}

pub enum News {
    Seen(WatchEvent),
    /// The token may not watch the whole cluster.
    Forbidden,
}

#[derive(Clone)]
pub struct Connector {
    kube: Arc<Kube>,
    /// This limits the watches of single namespaces, each of which holds a connection.
    room: Arc<Semaphore>,
    poll_interval: Duration,
}

impl Connector {
    pub fn new(kube: Arc<Kube>, config: &Config) -> Self {
        let room = Arc::new(Semaphore::new(config.kubernetes.max_watches.into()));
        Self { kube, room, poll_interval: 4 * config.worker.recheck_interval.0 }
    }

    pub async fn keep_watching(self, scope: Arc<Scope>, tell: impl Fn(News)) {
        let _permit = if scope.namespace.is_some() { self.poll_until_room(&tell).await } else { None };
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let error = self
                .kube
                .watch(&scope.access, &scope.kind, scope.namespace.as_deref(), |event| tell(News::Seen(event)))
                .await;
            if error.code() == Some(403) && scope.namespace.is_none() {
                return tell(News::Forbidden);
            }
            failures = if started.elapsed() > SETTLED { 1 } else { failures + 1 };
            // The data may list a kind that this cluster does not have.
            if failures == 2 && error.code() != Some(404) {
                warn!(
                    namespace = scope.namespace.as_deref(),
                    "cannot watch {}: {error}; trying until it works", scope.kind.kind
                );
            }
            sleep(Schedule::WATCH.delay(failures)).await;
        }
    }

    /// Waits until one more namespace may be watched. Meanwhile it tells of a possible change at each poll interval.
    async fn poll_until_room(&self, tell: &impl Fn(News)) -> Option<SemaphorePermit<'_>> {
        loop {
            match timeout(jittered(self.poll_interval), self.room.acquire()).await {
                Ok(permit) => return permit.ok(),
                // Anything may have changed, as before a watch starts.
                Err(_) => tell(News::Seen(WatchEvent::Started)),
            }
        }
    }
}
