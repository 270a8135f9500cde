//! When a run need not fetch a service's repository for itself.
//!
//! It can share a fetch that began after its task's cause, and after the target's last run had ended. The first keeps a
//! push from being missed, and the second a deploy from going back to an older commit. A run that only answers a change
//! in the cluster can stay at the commits of the last run.

use anyhow::Result;
use futures::future::try_join_all;

use super::{
    attempt::Task,
    watermark::{Sequences, Watermarks},
};
use crate::{
    bus::{Bus, Fetched, Lane, Policy, TargetState, Trigger},
    framework::{DesiredTarget, RunOptions},
};

/// Returns what a fetch that begins now is for, or `None` if the target names no repository.
pub async fn purpose(bus: &Bus, desired: &DesiredTarget, policy: &Policy) -> Result<Option<Fetched>> {
    let repositories = desired.repositories();
    let pushes = try_join_all(repositories.iter().map(|identity| bus.last_service_push(identity))).await?;
    let last = pushes.into_iter().max();
    Ok(last.map(|service_push| Fetched { desired: super::unchanged::version(desired, policy), service_push }))
}

/// Returns the options that let a run share a fetch, or stay at the commits of its last run.
pub async fn reuse<'a>(
    bus: &Bus,
    watermarks: &Watermarks,
    epoch: &str,
    task: Task<'_>,
    now: Fetched,
    last: &'a TargetState,
) -> RunOptions<'a> {
    // Any task may have replaced another, so the trigger alone does not tell what is new.
    let same_data = last.fetched.filter(|then| then.desired == now.desired);
    let is_only_drift = task.trigger == Trigger::Watch && task.lane == Lane::Changes && same_data == Some(now);
    let is_only_push = task.trigger == Trigger::ServicePush && same_data.is_some();
    let wanted = Sequences {
        task: if is_only_push { 0 } else { task.sequence },
        target_state: last.revision,
        service_push: now.service_push,
    };
    let report = if is_only_drift { last.report.as_ref() } else { None };
    RunOptions {
        fetches_since: watermarks.after(bus, epoch, wanted).await.ok(),
        last_facts: report.map(|report| &report.facts),
        ..RunOptions::default()
    }
}
