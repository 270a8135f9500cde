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
    /// Since then every shadowed target that is in sync has been so.
    pub since: Option<Timestamp>,
    /// The shadowed targets that trueup would change, or cannot judge.
    pub differing: Vec<&'a Report>,
}

pub fn by_cluster<'a>(all: impl Iterator<Item = (&'a Report, &'a TargetState)>) -> Vec<Agreement<'a>> {
    let mut clusters = BTreeMap::<&str, Agreement<'_>>::new();
    for (report, state) in
        all.filter(|(report, _)| (report.shadowed || !report.dry_run) && report.status != Status::Skipped)
    {
        let Some(cluster) = report.cluster.as_deref() else { continue };
        let agreement = clusters.entry(cluster).or_insert_with(|| Agreement { cluster, ..Agreement::default() });
        *(if report.shadowed { &mut agreement.shadowed } else { &mut agreement.applied }) += 1;
        match report.status {
            _ if !report.shadowed => {}
            Status::InSync => {
                let unbroken = state.history.entries.iter().take_while(|entry| entry.status == Status::InSync);
                agreement.since = agreement.since.max(Some(unbroken.last().map_or(state.at, |entry| entry.at)));
            }
            _ => agreement.differing.push(report),
        }
    }
    clusters.into_values().collect()
}
