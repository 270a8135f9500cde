//! Works out what a run adds to its target's history.

use jiff::Timestamp;

use crate::{
    bus::{History, HistoryEntry, LastRun, Trigger},
    clients::vault,
    model::{Action, Code, CommitInfo, Finding, Release, Report, Status, Verb, clipped},
};

const MAX_ENTRIES: usize = 15;
const MAX_ACTION_BYTES: usize = 1500;
const MAX_ACTIONS: usize = 20;
const MAX_GIST_BYTES: usize = 100;
const MAX_NOTES: usize = 8;
const MAX_NOTE_BYTES: usize = 300;

/// Whether `report` has put back what something else had changed: the target was settled, and no input has moved.
pub fn is_repair(before: Option<&Report>, report: &Report, run: &LastRun) -> bool {
    let Some(before) = before else { return false };
    let has_new_input = run.pushed.is_some() || !has_same_inputs(before, report);
    if !is_settled(before) || has_new_input || !can_tell_drift(report, run.trigger) {
        return false;
    }
    let has_restored = done_actions(report).any(|action| action.verb != Verb::Delete);
    let has_written_to_vault = done_actions(report).any(|action| action.kind == vault::ENTRY);
    has_restored && !has_written_to_vault
}

fn done_actions(report: &Report) -> impl Iterator<Item = &Action> {
    report.actions.iter().filter(|action| action.done)
}

fn is_settled(report: &Report) -> bool {
    matches!(report.status, Status::InSync | Status::Applied) && !report.waits() && !report.dry_run
}

/// Whether both runs have read the same versions of Vault, and have wanted the same commits of services.
fn has_same_inputs(before: &Report, after: &Report) -> bool {
    let wanted_before = before.facts.releases.iter().map(|release| &release.wanted);
    let wanted_after = after.facts.releases.iter().map(|release| &release.wanted);
    before.facts.vault_versions == after.facts.vault_versions && wanted_before.eq(wanted_after)
}

/// Without versions in Vault, only another's write that a watch has seen tells a hand edit from a rotation.
fn can_tell_drift(report: &Report, trigger: Trigger) -> bool {
    let has_versions = report.facts.vault_versions.values().all(|version| version.number > 0);
    let is_anothers = done_actions(report).any(|action| action.edited_by.is_some() || action.verb == Verb::Create);
    match trigger {
        Trigger::Watch => has_versions || is_anothers,
        Trigger::Resync => has_versions,
        _ => false,
    }
}

pub fn editor(report: &Report) -> &str {
    report.actions.iter().find_map(|action| action.edited_by.as_deref()).unwrap_or("something")
}

/// Adds an entry for the report, unless it only repeats the newest one.
pub fn remember(history: &mut History, before: Option<&Report>, report: &Report, run: &LastRun, now: Timestamp) {
    let known = before.map_or(&[][..], |before| &before.facts.releases);
    if !report.status.is_error() || !report.facts.releases.is_empty() {
        history.last_releases.clear();
    } else if !known.is_empty() {
        history.last_releases = known.to_vec();
    }
    let cause = if report.status == Status::Applied { None } else { report.causes().next() };
    let gist = gist(report, cause);
    let released = newly_wanted(known, &report.facts.releases);
    let is_repeat = history.entries.first().is_some_and(|last| last.status == report.status && last.gist == gist);
    if is_repeat && released.is_empty() && done_actions(report).next().is_none() {
        return;
    }
    let entry = HistoryEntry {
        at: now,
        commit: report.commit.clone(),
        status: report.status,
        gist,
        pushed: run.pushed.clone(),
        released,
        actions: actions_that_fit(report),
        notes: notes(before, report, run, cause),
    };
    history.entries.insert(0, entry);
    history.entries.truncate(MAX_ENTRIES);
}

fn gist(report: &Report, cause: Option<&Finding>) -> String {
    let gist = match (cause, &report.actions[..]) {
        (Some(cause), _) => cause.code.to_string(),
        (None, []) => String::new(),
        (None, [only]) => only.to_string(),
        (None, [first, rest @ ..]) => format!("{first} and {} more", rest.len()),
    };
    clipped(gist, MAX_GIST_BYTES)
}

/// Returns the commits that `releases` want and the `known` ones did not.
fn newly_wanted(known: &[Release], releases: &[Release]) -> Vec<CommitInfo> {
    let is_known = |new: &Release| known.iter().any(|old| old.entry == new.entry && old.wanted == new.wanted);
    let moved = releases.iter().filter(|release| !is_known(release));
    moved.filter_map(|release| release.wanted.clone()).take(MAX_NOTES).collect()
}

/// Returns what there is to tell of rotations, of a repair, and of restarts and the cause, in that order.
fn notes(before: Option<&Report>, report: &Report, run: &LastRun, cause: Option<&Finding>) -> Vec<String> {
    let mut notes = Vec::new();
    for (path, new) in &report.facts.vault_versions {
        let Some(old) = before.and_then(|before| before.facts.vault_versions.get(path)) else { continue };
        if old != new && new.number > 0 {
            notes.push(format!("Vault's `{path}` went from version {} to {}", old.number, new.number));
        }
    }
    if run.is_repair {
        notes.push(format!("{} had changed this, and it was put back", editor(report)));
    }
    for finding in &report.findings {
        if Code::RESTARTED.is_of(finding) || Some(finding) == cause {
            notes.push(finding.message.clone());
        }
    }
    notes.into_iter().take(MAX_NOTES).map(|note| clipped(note, MAX_NOTE_BYTES)).collect()
}

/// Returns as many of the done actions as fit in an entry. Diffs are shortened before any action is left out.
fn actions_that_fit(report: &Report) -> Vec<Action> {
    let size = |actions: &[Action]| serde_json::json!(actions).to_string().len();
    let mut actions: Vec<_> = done_actions(report).take(MAX_ACTIONS).cloned().collect();
    while size(&actions) > MAX_ACTION_BYTES {
        let with_diff = actions.iter_mut().filter(|action| !action.diff.is_empty());
        if let Some(longest) = with_diff.max_by_key(|action| action.diff.len()) {
            longest.diff.truncate(longest.diff.len() / 2);
        } else {
            actions.pop();
        }
    }
    actions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Target;

    #[test]
    fn a_repair_is_a_write_that_only_drift_has_caused() {
        let report = |actions| Report::new(Target::new("r", "t"), None, false, actions, Vec::new());
        for (status_before, trigger, verb, kind, expected) in [
            (Status::InSync, Trigger::Watch, Verb::Update, "Secret", true),
            (Status::Applied, Trigger::Resync, Verb::Create, "Secret", true),
            (Status::Failed, Trigger::Watch, Verb::Update, "Secret", false),
            (Status::InSync, Trigger::Push, Verb::Update, "Secret", false),
            (Status::InSync, Trigger::Watch, Verb::Delete, "Secret", false),
            (Status::InSync, Trigger::Resync, Verb::Update, vault::ENTRY, false),
        ] {
            let before = Report { status: status_before, ..report(Vec::new()) };
            let after = report(vec![Action { done: true, ..Action::new(verb, kind, "db", Vec::new()) }]);
            let run = LastRun { trigger, ..LastRun::default() };
            assert_eq!(is_repair(Some(&before), &after, &run), expected, "{status_before}, {trigger:?}, {kind}");
        }
    }
}
