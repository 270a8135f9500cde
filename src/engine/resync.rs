//! The periodic look at every target, for drift that no event tells of. Its task never ends; it is put off until it is due.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use smol_str::SmolStr;
use tracing::info;

use super::{Bus, DesiredStateCache, Settings, next::Next};
use crate::{
    bus::{Lane, Trigger},
    framework::DesiredState,
    model::Target,
    retry::jittered,
};

pub struct Resyncer {
    pub bus: Bus,
    pub settings: Arc<Settings>,
    pub cache: Arc<DesiredStateCache>,
}

impl Resyncer {
    pub async fn run(&self) -> Result<Next> {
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
        let targets = everything(&self.bus, &self.cache.at(&head.commit).await?, &head.reconcilers).await?;
        info!(targets = targets.len(), "resync");
        self.bus.wake_all(Lane::Resync, Trigger::Resync, targets).await
    }
}

/// Every target of `reconcilers`, including those that are gone from `desired_state` but still have a last report.
pub async fn everything(
    bus: &Bus,
    desired_state: &DesiredState,
    reconcilers: &BTreeSet<SmolStr>,
) -> Result<Vec<Target>> {
    let reported = bus.last_reports().await?.into_iter().map(|(report, _)| report.target);
    let gone = reported.filter(|target| desired_state.desired(target).is_none());
    Ok(desired_state.targets().cloned().chain(gone).filter(|target| reconcilers.contains(&target.reconciler)).collect())
}
