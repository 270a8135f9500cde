//! What is wrong now, with one entry for each cause. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    bus::TargetState,
    model::{Blame, Report, Status},
};

#[derive(Serialize)]
pub struct Trouble<'a> {
    pub status: Status,
    pub since: Option<Timestamp>,
    pub blame: Option<&'a Blame>,
    /// The reports that share the cause. The one that is nearest to it comes first.
    #[serde(skip)]
    pub reports: Vec<&'a Report>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GroupKey<'a> {
    Change(String),
    Outage { service: &'a str, code: &'a str },
    Fault { message: &'a str },
}

/// Groups the rejected and failed targets by their cause. The trouble with the most targets comes first.
pub fn all<'a>(reports: impl Iterator<Item = (&'a Report, &'a TargetState)>) -> Vec<Trouble<'a>> {
    let mut troubles = BTreeMap::new();
    for (report, state) in reports.filter(|(report, _)| report.status.is_error() && report.is_authoritative()) {
        let Some(finding) = report.causes().next() else { continue };
        let blame = state.blame();
        let since = state.history.incident.as_ref().map(|incident| incident.since);
        let cause = match (report.failed_service(), blame.and_then(|blame| blame.changes.first())) {
            (Some(service), _) => GroupKey::Outage { service, code: &finding.code },
            (None, Some(change)) => GroupKey::Change(change.id()),
            (None, None) => GroupKey::Fault { message: &finding.message },
        };
        let trouble =
            troubles.entry(cause).or_insert(Trouble { status: report.status, since, blame, reports: Vec::new() });
        trouble.since = trouble.since.into_iter().chain(since).min();
        trouble.reports.push(report);
    }
    let mut troubles = Vec::from_iter(troubles.into_values());
    for trouble in &mut troubles {
        // A file that cannot be read is the cause of what the others say.
        trouble.reports.sort_by_key(|report| !report.target.is_catalog());
    }
    troubles.sort_by_key(|trouble| std::cmp::Reverse(trouble.reports.len()));
    troubles
}
