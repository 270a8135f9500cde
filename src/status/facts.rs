//! What is stored about one target beside its report.

use jiff::Timestamp;

use super::text::{DIM, Inert, age, paint, status_style};
use crate::{
    bus::{HistoryEntry, LastRun, TargetState, Trigger, since},
    model::{Commit, Report},
};

pub fn of(report: &Report, TargetState { at, history, run, .. }: &TargetState) -> String {
    let LastRun { trigger, failures, next, trace_id, .. } = run;
    let when = |time: Timestamp| format!("{time:.0}, {} ago", age(since(time)));
    let trigger = match trigger {
        Trigger::Push => "a push",
        Trigger::ServicePush => "a push to a service's repository",
        Trigger::Watch => "a cluster watch",
        Trigger::Resync => "a resync",
        Trigger::Input => "another run, which changed an input",
        Trigger::Command => "retry, resume or approve",
        Trigger::Probe => "the probe of a service that was down",
        Trigger::Unknown => "something unknown",
    };
    let next = match next {
        Some(next) => format!("in {}", age(Timestamp::now().duration_until(*next).try_into().unwrap_or_default())),
        None if let Some(service) = report.failed_service() => format!("when {service} answers again"),
        None => "when something changes, or at the next resync".into(),
    };
    let owner = report.owner.as_ref().map(|owner| {
        format!(
            "app {}{}",
            owner.app,
            owner.slack_channel.as_ref().map(|channel| format!(", Slack #{channel}")).unwrap_or_default()
        )
    });
    let incident = history.incident.as_ref();
    let rows = [
        ("in trouble since", incident.map(|incident| when(incident.since))),
        ("first bad commit", incident.and_then(|incident| incident.first_bad.as_ref()).map(Commit::to_string)),
        (
            "last good commit",
            Some(history.last_good.as_ref().map_or_else(|| "none on record".into(), Commit::to_string)),
        ),
        ("last run", Some(format!("{}, at commit {}", when(*at), report.commit.as_ref().map_or("-", Commit::short)))),
        ("triggered by", Some(trigger.into())),
        ("failed attempts", (*failures > 0).then(|| failures.to_string())),
        ("next run", Some(next)),
        ("owner", owner),
        ("trace id", trace_id.clone()),
    ];
    rows.into_iter()
        .filter_map(|(label, value)| Some(format!("{}  {}\n", paint(DIM, format!("{label:16}")), Inert(&value?))))
        .collect()
}

pub fn history_line(HistoryEntry { at, commit, status, gist }: &HistoryEntry) -> String {
    let status = paint(status_style(*status), format!("{:8}", status.to_string()));
    format!("  {at:.0}  {:8}  {status}  {}", commit.as_ref().map_or("", Commit::short), Inert(gist))
        .trim_end()
        .to_owned()
        + "\n"
}
