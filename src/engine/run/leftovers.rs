//! Keeps what a removed target has left behind on the list, until it is gone or dismissed.

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    bus::{Bus, Leftovers, Selection, TargetState},
    clients::kube::Kube,
    engine::cache::DesiredStateCache,
    framework::{DesiredState, Management},
    model::{ActivityKind, Finding, Report, Status, Target},
};

/// Returns what is still left of a target that `now` does not define, with the finding that says so.
pub async fn remaining(
    bus: &Bus,
    kube: &Kube,
    cache: &DesiredStateCache,
    now: &DesiredState,
    target: &Target,
    last: &TargetState,
) -> Result<Option<(Leftovers, Finding)>> {
    if !now.rules().is_on(&target.reconciler) {
        return Ok(None);
    }
    let Some(report) = &last.report else { return Ok(None) };
    if report.dry_run && last.leftovers.is_none() {
        return Ok(None);
    }
    let Some((leftovers, finding)) = find(cache, target, report, last).await? else { return Ok(None) };
    if is_dismissed(bus, target, &leftovers).await? {
        return Ok(None);
    }
    // The cluster is asked by later runs, so that it cannot hold up the push. One that does not answer proves nothing.
    let is_later_run = last.leftovers.is_some();
    if is_later_run && now.are_gone(kube, target, &leftovers.objects).await.unwrap_or(false) {
        return Ok(None);
    }
    Ok(Some((leftovers, finding)))
}

/// Returns the leftovers that are listed already, or else what the target owned at the commit of its last report.
async fn find(
    cache: &DesiredStateCache,
    target: &Target,
    report: &Report,
    last: &TargetState,
) -> Result<Option<(Leftovers, Finding)>> {
    if let Some(leftovers) = &last.leftovers
        && let Some(finding) = report.findings.first()
    {
        return Ok(Some((leftovers.clone(), finding.clone())));
    }
    // A file that was broken before it went says nothing of what it had made.
    let last_good = if report.status == Status::Rejected { last.history.last_good.as_ref() } else { None };
    for commit in [report.commit.as_ref(), last_good].into_iter().flatten() {
        let Some(before) = cache.if_held(commit).await? else { continue };
        if let Some((objects, finding)) = before.leftovers_of(target) {
            return Ok(Some((Leftovers { since: Timestamp::now(), objects }, finding)));
        }
    }
    Ok(None)
}

async fn is_dismissed(bus: &Bus, target: &Target, leftovers: &Leftovers) -> Result<bool> {
    Ok(bus.activities().await?.iter().any(|activity| {
        activity.kind == ActivityKind::Dismissal
            && activity.at >= leftovers.since
            && Selection::of_activity(activity).includes(target)
    }))
}
