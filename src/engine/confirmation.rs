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
    /// The mark of the last fetch before that connection, until another has followed it.
    awaited_after: Option<(u64, Instant)>,
}

impl Confirmation {
    pub fn new(bus: Bus, cache: Arc<DesiredStateCache>, draining: CancellationToken) -> Self {
        Self { bus, cache, draining, progress: Default::default() }
    }

    pub async fn is_given(&self) -> Result<bool> {
        let mut confirmation = self.progress.lock().await;
        let connection = Some(self.bus.connections_made());
        if confirmation.connection != connection {
            let awaited_after = Some((self.bus.fetch_mark().await?.revision, Instant::now()));
            self.bus.wake(&Job::Dispatch).await?;
            *confirmation = Progress { connection, awaited_after };
        } else if let Some((mark, since)) = confirmation.awaited_after
            && (self.bus.fetch_mark().await?.revision != mark
                || since.elapsed() > PATIENCE_WITH_GIT && self.head_is_last_fetched().await?)
        {
            confirmation.awaited_after = None;
        }
        Ok(confirmation.awaited_after.is_none())
    }

    async fn head_is_last_fetched(&self) -> Result<bool> {
        Ok(self.bus.head().await?.value.is_some_and(|head| self.cache.is_last_fetched(&head.commit)))
    }

    /// Gives up after some seconds. Waiting in the slot keeps a long queue from spinning while git is down.
    pub async fn wait(&self) -> Result<bool> {
        for _ in 0..100 {
            if self.is_given().await? {
                return Ok(true);
            } else if self.draining.is_cancelled() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(false)
    }
}
