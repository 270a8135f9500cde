//! A broker may come back with older data, and so with an older head, whose plan would undo newer commits.
//! So after each connection no target runs until some dispatch has compared the stored head with git.

use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::Bus;
use crate::bus::Job;

pub struct Confirmation {
    bus: Bus,
    draining: CancellationToken,
    progress: tokio::sync::Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    connection: Option<u64>,
    /// The mark of the last fetch before that connection, until another has followed it.
    awaited_after: Option<u64>,
}

impl Confirmation {
    pub fn new(bus: Bus, draining: CancellationToken) -> Self {
        Self { bus, draining, progress: Default::default() }
    }

    pub async fn is_given(&self) -> Result<bool> {
        let (mut confirmation, connection) = (self.progress.lock().await, Some(self.bus.connections_made()));
        if confirmation.connection != connection {
            let awaited_after = Some(self.bus.fetch_mark().await?.revision);
            self.bus.wake(&Job::Dispatch).await?;
            *confirmation = Progress { connection, awaited_after };
        } else if let Some(mark) = confirmation.awaited_after
            && self.bus.fetch_mark().await?.revision != mark
        {
            confirmation.awaited_after = None;
        }
        Ok(confirmation.awaited_after.is_none())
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
