//! The periodic look at every target, for drift that no event tells of. Its task never ends; it is put off until it is due.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use smol_str::SmolStr;
use tracing::info;

use super::{Bus, DesiredStateCache, Recorder, next::Next};
use crate::{
    bus::{Lane, TargetState, Trigger},
    framework::DesiredState,
    model::{Report, Target},
    retry::jittered,
};

pub struct Resyncer {
    pub bus: Bus,
    pub recorder: Recorder,
    pub cache: Arc<DesiredStateCache>,
}

impl Resyncer {
    pub async fn run(&self) -> Result<Next> {
        let interval = self.recorder.settings.config.worker.resync_interval.0;
        // If no time is stored, this is a first start, which has just run everything.
        if let Some(due) = self.bus.next_resync().await? {
            // A wait of twice the interval or more stems from an interval that has since been shortened.
            if let Ok(wait) = Duration::try_from(Timestamp::now().duration_until(due))
                && wait < 2 * interval
            {
                return Ok(Next::Again(wait));
            }
            self.wake_everything().await?;
        }
        let wait = jittered(interval);
        self.bus.set_next_resync(Timestamp::now().checked_add(wait)?).await?;
        Ok(Next::Again(wait))
    }

    async fn wake_everything(&self) -> Result<()> {
        let Some(head) = self.bus.head().await?.value else { return Ok(()) };
        if !head.policy.agrees_with(&self.recorder.settings.policy) {
            anyhow::bail!("the resync is left to the workers whose settings are in force");
        }
        let reports = self.bus.last_reports().await?;
        let targets = everything(&reports, &self.cache.at(&head.commit).await?, &head.reconcilers);
        info!(targets = targets.len(), "resync");
        self.bus.wake_unqueued(Lane::Resync, Trigger::Resync, targets).await?;
        self.recorder.retire_all_but(&self.bus.served(self.cache.reconcilers()).await?, &head, &reports).await
    }
}

/// Every target of `reconcilers`, with those that are gone from `desired_state` and still have a last report. The one
/// that has not run for the longest time comes first.
pub fn everything(
    reports: &[(Report, TargetState)],
    desired_state: &DesiredState,
    reconcilers: &BTreeSet<SmolStr>,
) -> Vec<Target> {
    let mut last_runs: BTreeMap<&Target, Option<Timestamp>> =
        desired_state.targets().map(|target| (target, None)).collect();
    last_runs.extend(reports.iter().map(|(report, state)| (&report.target, Some(state.at))));
    let mut all: Vec<_> =
        last_runs.into_iter().filter(|(target, _)| reconcilers.contains(&target.reconciler)).collect();
    all.sort_by_key(|(_, at)| *at);
    all.into_iter().map(|(target, _)| target.clone()).collect()
}
