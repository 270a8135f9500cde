//! Works out which change began a target's trouble, and which command undoes it.

use jiff::{SignedDuration, Timestamp};

use crate::{
    bus::TargetState,
    model::{Blame, Change, Outcome, Report, Status, Verdict, quoted},
};

/// Pods that fail this soon after a write are taken to fail because of it.
const SOON: SignedDuration = SignedDuration::from_mins(10);
const MAX_NAMED: usize = 3;

/// Blames the changes that have reached the target and have never been completed.
pub fn of_unfinished(outcomes: &[Outcome], report: &Report) -> Option<Blame> {
    let is_suspect = |outcome: &&Outcome| {
        let is_stuck = matches!(outcome.verdict, Verdict::Rejected | Verdict::Held) && outcome.done_at.is_none();
        // Pods do not fail of what was never written.
        outcome.is_open() && is_stuck && (outcome.written_at.is_some() || !report.has_failed_rollout())
    };
    let changes = Vec::from_iter(outcomes.iter().filter(is_suspect).take(MAX_NAMED).map(|it| it.change.clone()));
    let newest = changes.first()?;
    let undo = undo_command(newest, report);
    Some(Blame { undo, changes })
}

/// A failed rollout is undone by a rollback if there is an earlier release, and a rejected commit by a revert.
fn undo_command(change: &Change, report: &Report) -> Option<String> {
    if report.has_failed_rollout()
        && let Some(rollback) = rollback_command(report)
    {
        return Some(rollback);
    }
    if report.status != Status::Rejected {
        return None;
    }
    Some(format!("git revert -m 1 {}", change.data_commit()?.short()))
}

/// Blames the failure of healthy pods on the last write to their namespace, by any reconciler, if that was a short time
/// ago. Returns the writer's report too.
pub fn of_last_write<'a>(
    in_namespace: impl Iterator<Item = (&'a Report, &'a TargetState)>,
    now: Timestamp,
) -> Option<(&'a Report, Blame)> {
    let written = in_namespace.flat_map(|(report, state)| {
        let in_place = state.history.outcomes.iter().filter(|outcome| outcome.verdict != Verdict::RolledBack);
        in_place.filter_map(move |outcome| Some((outcome.written_at?, report, state, outcome)))
    });
    let recent = written.filter(|(at, ..)| now.duration_since(*at) < SOON);
    let (_, report, state, outcome) = recent.min_by_key(|(at, ..)| std::cmp::Reverse(*at))?;
    let reconciler = &report.target.reconciler;
    let name = quoted(&report.target.name);
    let can_be_undone = report.facts.releases.is_empty() && state.last_change().is_some_and(|it| !it.undo.is_empty());
    let undo = if can_be_undone {
        Some(format!("trueup rollback {name} --only {reconciler} --reason TEXT"))
    } else {
        rollback_command(report)
    };
    Some((report, Blame { changes: vec![outcome.change.clone()], undo }))
}

/// Returns the command that rolls a deploy back, if it has an earlier release to go back to.
fn rollback_command(report: &Report) -> Option<String> {
    let has_earlier = report.facts.releases.iter().any(|release| release.previous.is_some());
    has_earlier.then(|| format!("trueup rollback {} --reason TEXT", quoted(&report.target.name)))
}
