//! Keeps what a removed target has left behind on the list, until it is gone or dismissed.

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    bus::{Bus, Leftovers, Selection, TargetState},
    clients::kube::Kube,
    engine::cache::DesiredStateCache,
    framework::{DesiredState, Management},
    model::{ActivityKind, Finding, Status, Target},
};

/// For a target that `now` does not define.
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
    let Some(report) = last.report.as_ref().filter(|report| !report.dry_run || last.leftovers.is_some()) else {
        return Ok(None);
    };
    let mut found = last.leftovers.clone().zip(report.findings.first().cloned());
    // A file that was broken before it went says nothing of what it had made.
    let last_good = last.history.last_good.iter().filter(|_| report.status == Status::Rejected);
    for commit in report.commit.iter().chain(last_good) {
        if found.is_none() {
            let owned = cache.if_held(commit).await?.and_then(|before| before.leftovers_of(target));
            found = owned.map(|(objects, finding)| (Leftovers { since: Timestamp::now(), objects }, finding));
        }
    }
    let Some((leftovers, finding)) = found else { return Ok(None) };
    let is_dismissed = bus.activities().await?.iter().any(|activity| {
        activity.kind == ActivityKind::Dismissal
            && activity.at >= leftovers.since
            && Selection::of_activity(activity).includes(target)
    });
    // The cluster is asked by later runs, so that it cannot hold up the push. One that does not answer proves nothing.
    let is_over = is_dismissed
        || last.leftovers.is_some() && now.are_gone(kube, target, &leftovers.objects).await.unwrap_or(false);
    Ok((!is_over).then_some((leftovers, finding)))
}
