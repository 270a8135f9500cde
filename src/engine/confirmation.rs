//! A broker may come back with older data, and so with an older head, whose plan would undo newer commits.
//! So after each connection no target runs until some dispatch has compared the stored head with git. If git does not
//! answer, it is enough that the stored head is the newest commit that this worker has fetched.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{Bus, DesiredStateCache};
use crate::bus::Job;

const PATIENCE_WITH_GIT: Duration = Duration::from_secs(5);

pub struct Confirmation {
    cache: Arc<DesiredStateCache>,
    bus: Bus,
    draining: CancellationToken,
    progress: tokio::sync::Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    connection: Option<u64>,
    /// This is set from the connection until the head has been confirmed.
    awaited: Option<AwaitedFetch>,
}

#[derive(Clone, Copy)]
struct AwaitedFetch {
    /// The revision of the last fetch's mark at the time of the connection.
    old_mark: u64,
    since: Instant,
}

impl Confirmation {
    pub fn new(bus: Bus, cache: Arc<DesiredStateCache>, draining: CancellationToken) -> Self {
        Self { bus, cache, draining, progress: Default::default() }
    }

    /// Whether targets may run. The first call after a connection wakes a dispatch.
    pub async fn is_given(&self) -> Result<bool> {
        let mut progress = self.progress.lock().await;
        let connection = Some(self.bus.connections_made());
        if progress.connection != connection {
            let old_mark = self.bus.fetch_mark().await?.revision;
            let awaited = Some(AwaitedFetch { old_mark, since: Instant::now() });
            self.bus.wake(&Job::Dispatch).await?;
            *progress = Progress { connection, awaited };
        } else if let Some(awaited) = progress.awaited
            && self.is_head_confirmed(awaited).await?
        {
            progress.awaited = None;
        }
        Ok(progress.awaited.is_none())
    }

    async fn is_head_confirmed(&self, awaited: AwaitedFetch) -> Result<bool> {
        if self.bus.fetch_mark().await?.revision != awaited.old_mark {
            return Ok(true);
        }
        if awaited.since.elapsed() <= PATIENCE_WITH_GIT {
            return Ok(false);
        }
        Ok(self.bus.head().await?.value.is_some_and(|head| self.cache.is_last_fetched(&head.commit)))
    }

    /// Waits some seconds for the confirmation, and returns whether it was given. Waiting in the slot keeps a long
    /// queue from spinning while git is down.
    pub async fn wait(&self) -> Result<bool> {
        for _ in 0..100 {
            if self.is_given().await? {
                return Ok(true);
            }
            if self.draining.is_cancelled() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(false)
    }
}
