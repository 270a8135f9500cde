//! What is stored about one target beside its report.

use jiff::Timestamp;

use super::{
    text::{DIM, Escaped, age, paint, status_style},
    timeline::Moment,
};
use crate::{
    bus::{HistoryEntry, Pause, TargetState, Trigger, since},
    model::{Commit, Owner, Report},
};

/// Returns the facts that are known of a target, each after its label.
pub fn of(report: &Report, state: &TargetState, holds: &[Pause]) -> Vec<(&'static str, String)> {
    let TargetState { at, history, run, .. } = state;
    let incident = history.incident.as_ref();
    let first_bad = incident.and_then(|incident| incident.first_bad.as_ref());
    let mut rows = Vec::new();
    if let Some(incident) = incident {
        rows.push(("in trouble since", time_and_age(incident.since)));
        if let Some(commit) = first_bad {
            rows.push(("first bad commit", commit.to_string()));
        }
        if report.written_by.is_none() && report.needs_attention() {
            rows.push(("began with", blamed_changes(state)));
        }
    }
    if let Some(undo) = state.blame().and_then(|blame| blame.undo.clone()) {
        rows.push(("to undo it", undo));
    }
    if first_bad.is_some()
        && let Some(commit) = &history.last_good
    {
        rows.push(("last good commit", commit.to_string()));
    }
    rows.push(("writing", writing(report, holds)));
    let commit = report.commit.as_ref().map_or("-", Commit::short);
    rows.push(("last run", format!("{}, at commit {commit}", time_and_age(*at))));
    rows.push(("triggered by", trigger_text(&run.trigger).into()));
    if run.failures > 0 {
        rows.push(("failed attempts", run.failures.to_string()));
    }
    rows.push(("next run", next_run(report, run.next)));
    if let Some(owner) = &report.owner {
        rows.push(("owner", owner_text(owner)));
    }
    if let Some(id) = &run.trace_id {
        rows.push(("trace id", id.clone()));
    }
    rows
}

fn time_and_age(time: Timestamp) -> String {
    format!("{time:.0}, {} ago", age(since(time)))
}

fn blamed_changes(state: &TargetState) -> String {
    match state.blame() {
        Some(blame) => Vec::from_iter(blame.changes.iter().map(ToString::to_string)).join("; "),
        None => "no commit or Vault version that trueup has seen".into(),
    }
}

/// Says whether trueup writes to the target, or what keeps it from that.
fn writing(report: &Report, holds: &[Pause]) -> String {
    if report.shadowed {
        return "shadowed, so nothing is written".into();
    }
    if report.dry_run {
        return "never; this reconciler only looks".into();
    }
    match Pause::holding(holds, &report.target).or(Pause::rollback_of(holds, &report.target)) {
        Some(hold) => hold.to_string(),
        None => "on".into(),
    }
}

fn trigger_text(trigger: &Trigger) -> &'static str {
    match trigger {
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
    }
}

fn next_run(report: &Report, planned: Option<Timestamp>) -> String {
    if let Some(time) = planned {
        let wait = Timestamp::now().duration_until(time).try_into().unwrap_or_default();
        return format!("in {}", age(wait));
    }
    match report.failed_service() {
        Some(service) => format!("when {service} answers again"),
        None => "when something changes, or at the next resync".into(),
    }
}

fn owner_text(owner: &Owner) -> String {
    match &owner.slack_channel {
        Some(channel) => format!("app {}, Slack #{channel}", owner.app),
        None => format!("app {}", owner.app),
    }
}

pub fn table(rows: &[(&str, String)]) -> String {
    rows.iter().map(|(label, value)| format!("{}  {}\n", paint(DIM, format!("{label:16}")), Escaped(value))).collect()
}

pub fn moment(moment: &Moment<'_>) -> String {
    let (target, HistoryEntry { at, status, gist, pushed, released, actions, notes, .. }) = match moment {
        Moment::Activity { activity, text } => return format!("  {:.0}  {}\n", activity.at, Escaped(text)),
        Moment::Run { target, entry } => (target, entry),
    };
    let status = paint(status_style(*status), format!("{:8}", status.to_string()));
    let headline = format!("  {at:.0}  {:17}  {status}  {}", target.reconciler, Escaped(gist));
    let mut details = Vec::new();
    details.extend(pushed.iter().map(|commit| format!("commit {commit}")));
    details.extend(released.iter().map(|commit| format!("service commit {commit}")));
    details.extend(actions.iter().skip(1).map(ToString::to_string));
    details.extend(notes.iter().cloned());
    let below: String = details.iter().map(|line| format!("{:24}{}\n", "", paint(DIM, Escaped(line)))).collect();
    format!("{}\n{below}", headline.trim_end())
}
