//! Which change began a target's trouble, and what undoes that. Pure.

use jiff::{SignedDuration, Timestamp};

use crate::{
    bus::TargetState,
    model::{Blame, Outcome, Report, Status, Verdict},
    waves::quoted,
};

/// Pods that fail this soon after a write are taken to fail because of it.
const SOON: SignedDuration = SignedDuration::from_mins(10);
const MAX_NAMED: usize = 3;

/// The changes that the target has met and has never got through.
pub fn of_unfinished(outcomes: &[Outcome], report: &Report) -> Option<Blame> {
    let is_suspect = |outcome: &&Outcome| {
        let is_stuck = matches!(outcome.verdict, Verdict::Rejected | Verdict::Held) && outcome.done_at.is_none();
        // Pods do not fail of what was never written.
        outcome.is_open() && is_stuck && (outcome.written_at.is_some() || !report.has_failed_rollout())
    };
    let changes = Vec::from_iter(outcomes.iter().filter(is_suspect).take(MAX_NAMED).map(|it| it.change.clone()));
    let commit = changes.first()?.data_commit().filter(|_| report.status == Status::Rejected);
    let revert = commit.map(|commit| format!("git revert -m 1 {}", commit.short()));
    let rollback = rollback_command(report).filter(|_| report.has_failed_rollout());
    Some(Blame { undo: rollback.or(revert), changes })
}

/// For pods that were healthy: the last write to their namespace, by any reconciler, if that was a short time ago.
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
    let undo = can_be_undone.then(|| format!("trueup rollback {name} --only {reconciler} --reason TEXT"));
    Some((report, Blame { changes: vec![outcome.change.clone()], undo: undo.or(rollback_command(report)) }))
}

/// For a deploy that has an earlier release to go back to.
fn rollback_command(report: &Report) -> Option<String> {
    let has_earlier = report.facts.releases.iter().any(|release| release.previous.is_some());
    has_earlier.then(|| format!("trueup rollback {} --reason TEXT", quoted(&report.target.name)))
}
