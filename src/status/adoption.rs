//! Whether it is safe to cut a cluster over: how long trueup has agreed with what qontract-reconcile keeps there. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    bus::TargetState,
    model::{Report, Status},
};

#[derive(Default, Serialize)]
pub struct Agreement<'a> {
    pub cluster: &'a str,
    pub applied: usize,
    pub shadowed: usize,
    /// The time since which every shadowed target that is in sync has been so.
    pub since: Option<Timestamp>,
    /// The shadowed targets that trueup would change, or cannot judge.
    pub differing: Vec<&'a Report>,
}

pub fn by_cluster<'a>(all: impl Iterator<Item = (&'a Report, &'a TargetState)>) -> Vec<Agreement<'a>> {
    let mut clusters = BTreeMap::<&str, Agreement<'_>>::new();
    for (report, state) in all {
        let only_looks = report.dry_run && !report.shadowed;
        if only_looks || report.status == Status::Skipped {
            continue;
        }
        let Some(cluster) = report.cluster.as_deref() else { continue };
        let agreement = clusters.entry(cluster).or_insert_with(|| Agreement { cluster, ..Agreement::default() });
        if !report.shadowed {
            agreement.applied += 1;
            continue;
        }
        agreement.shadowed += 1;
        if report.status == Status::InSync {
            agreement.since = agreement.since.max(Some(in_sync_since(state)));
        } else {
            agreement.differing.push(report);
        }
    }
    clusters.into_values().collect()
}

fn in_sync_since(state: &TargetState) -> Timestamp {
    let unbroken = state.history.entries.iter().take_while(|entry| entry.status == Status::InSync);
    unbroken.last().map_or(state.at, |entry| entry.at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Target;

    #[test]
    fn a_target_counts_as_applied_or_shadowed_unless_it_only_looks_or_is_skipped() {
        // The counts are of the applied, the shadowed and the differing targets.
        for (dry_run, shadowed, status, expected) in [
            (false, false, Status::Rejected, Some((1, 0, 0))),
            (true, true, Status::InSync, Some((0, 1, 0))),
            (true, true, Status::Planned, Some((0, 1, 1))),
            (true, true, Status::Skipped, None),
            (true, false, Status::InSync, None),
        ] {
            let plain = Report::new(Target::new("resources", "prod/shop"), None, dry_run, Vec::new(), Vec::new());
            let report = Report { shadowed, status, cluster: Some("prod".into()), ..plain };
            let state = TargetState::default();
            let agreements = by_cluster([(&report, &state)].into_iter());
            let counts = agreements.first().map(|it| (it.applied, it.shadowed, it.differing.len()));
            assert_eq!(counts, expected, "{status}");
        }
    }
}
