//! A broker may come back with older data, and so with an older head, whose plan would undo newer commits.
//! So after each connection no target runs until some dispatch has compared the stored head with git.

use std::time::Duration;

use anyhow::Result;

use super::Engine;
use crate::bus::Job;

#[derive(Default)]
pub struct Confirmation {
    connection: Option<u64>,
    /// The mark of the last fetch before that connection, until another has followed it.
    awaited_after: Option<u64>,
}

impl Engine {
    pub(super) async fn head_is_confirmed(&self) -> Result<bool> {
        let (mut confirmation, connection) = (self.confirmation.lock().await, Some(self.bus.connections_made()));
        if confirmation.connection != connection {
            let awaited_after = Some(self.bus.fetch_mark().await?.revision);
            self.bus.wake(&Job::Dispatch).await?;
            *confirmation = Confirmation { connection, awaited_after };
        } else if let Some(mark) = confirmation.awaited_after
            && self.bus.fetch_mark().await?.revision != mark
        {
            confirmation.awaited_after = None;
        }
        Ok(confirmation.awaited_after.is_none())
    }

    /// Gives up after some seconds. Waiting in the slot keeps a long queue from spinning while git is down.
    pub(super) async fn await_confirmation(&self) -> Result<bool> {
        for _ in 0..100 {
            if self.head_is_confirmed().await? {
                return Ok(true);
            } else if self.draining.is_cancelled() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(false)
    }
}
