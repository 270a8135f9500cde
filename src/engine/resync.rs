//! The periodic look at every target, for drift that no event tells of. Its task never ends; it is put off until it is due.

use anyhow::Result;
use jiff::Timestamp;
use tracing::info;

use super::{Engine, Next};
use crate::{
    bus::{Lane, Trigger},
    retry::jittered,
};

impl Engine {
    pub(super) async fn resync(&self) -> Result<Next> {
        let interval = self.settings.config.worker.resync_interval.0;
        let due = self.bus.next_resync().await?;
        match due.map(|due| Timestamp::now().duration_until(due).try_into()) {
            // A longer wait stems from an interval that has since been shortened.
            Some(Ok(wait)) if wait < 2 * interval => return Ok(Next::Again(wait)),
            // A first start has just run everything.
            None => {}
            Some(_) => self.wake_everything().await?,
        }
        let wait = jittered(interval);
        self.bus.set_next_resync(Timestamp::now().checked_add(wait)?).await?;
        Ok(Next::Again(wait))
    }

    async fn wake_everything(&self) -> Result<()> {
        let Some(head) = self.bus.head().await?.value else { return Ok(()) };
        let targets = self.everything(&self.estates.at(&head.commit).await?, &head.reconcilers).await?;
        info!(targets = targets.len(), "resync");
        self.bus.wake_all(Lane::Resync, Trigger::Resync, targets).await
    }
}
