//! What is stored about one target beside its report.

use super::timeline::Moment;
use crate::bus::Pause;
use jiff::Timestamp;

use super::text::{DIM, Inert, age, paint, status_style};
use crate::{
    bus::{HistoryEntry, LastRun, TargetState, Trigger, since},
    model::{Commit, Report},
};

/// Each with its label.
pub fn of(
    report: &Report,
    state @ TargetState { at, history, run, .. }: &TargetState,
    holds: &[Pause],
) -> Vec<(&'static str, String)> {
    let LastRun { trigger, failures, next, trace_id, .. } = run;
    let when = |time: Timestamp| format!("{time:.0}, {} ago", age(since(time)));
    let trigger = match trigger {
        Trigger::Push => "a push",
        Trigger::ServicePush => "a push to a service's repository",
        Trigger::Watch => "a cluster watch",
        Trigger::Resync => "a resync",
        Trigger::Input => "another run, which changed an input",
        Trigger::Command => "a command",
        Trigger::Vault => "a change in Vault",
        Trigger::Wave => "a change that goes out in waves",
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
    let first_bad = incident.and_then(|incident| incident.first_bad.as_ref());
    let writing = match Pause::holding(holds, &report.target).or(Pause::rollback_of(holds, &report.target)) {
        _ if report.shadowed => "shadowed, so nothing is written".into(),
        _ if report.dry_run => "never; this reconciler only looks".into(),
        Some(hold) => hold.to_string(),
        None => "on".into(),
    };
    let began = match state.blame() {
        Some(blame) => Vec::from_iter(blame.changes.iter().map(ToString::to_string)).join("; "),
        None => "no commit or Vault version that trueup has seen".into(),
    };
    let rows = [
        ("in trouble since", incident.map(|incident| when(incident.since))),
        ("first bad commit", first_bad.map(Commit::to_string)),
        ("began with", incident.filter(|_| report.written_by.is_none() && report.needs_attention()).map(|_| began)),
        ("to undo it", state.blame().and_then(|blame| blame.undo.clone())),
        ("last good commit", history.last_good.as_ref().filter(|_| first_bad.is_some()).map(Commit::to_string)),
        ("writing", Some(writing)),
        ("last run", Some(format!("{}, at commit {}", when(*at), report.commit.as_ref().map_or("-", Commit::short)))),
        ("triggered by", Some(trigger.into())),
        ("failed attempts", (*failures > 0).then(|| failures.to_string())),
        ("next run", Some(next)),
        ("owner", owner),
        ("trace id", trace_id.clone()),
    ];
    rows.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

pub fn table(rows: &[(&str, String)]) -> String {
    rows.iter().map(|(label, value)| format!("{}  {}\n", paint(DIM, format!("{label:16}")), Inert(value))).collect()
}

pub fn moment(moment: &Moment<'_>) -> String {
    let (target, HistoryEntry { at, status, gist, pushed, released, actions, notes, .. }) = match moment {
        Moment::Activity { activity, text } => return format!("  {:.0}  {}\n", activity.at, Inert(text)),
        Moment::Run { target, entry } => (target, entry),
    };
    let status = paint(status_style(*status), format!("{:8}", status.to_string()));
    let commits = pushed
        .iter()
        .map(|commit| format!("commit {commit}"))
        .chain(released.iter().map(|commit| format!("service commit {commit}")));
    let others = actions.iter().skip(1).map(ToString::to_string);
    let below: String = commits
        .chain(others)
        .chain(notes.iter().cloned())
        .map(|line| format!("{:24}{}\n", "", paint(DIM, Inert(&line))))
        .collect();
    format!("{}\n{below}", format!("  {at:.0}  {:17}  {status}  {}", target.reconciler, Inert(gist)).trim_end())
}
