//! What a run adds to its target's history. Pure.

use jiff::Timestamp;

use crate::{
    bus::{History, HistoryEntry, LastRun, Trigger},
    clients::vault,
    model::{Action, Code, Report, Status, Verb, clipped},
};

const MAX_ENTRIES: usize = 15;
const MAX_ACTION_BYTES: usize = 1500;
const MAX_NOTES: usize = 8;

/// Whether `report` has put back what something else had changed: the target was settled, and no input has moved.
pub fn is_repair(before: Option<&Report>, report: &Report, run: &LastRun) -> bool {
    let done = || report.actions.iter().filter(|action| action.done);
    let wanted = |report: &Report| Vec::from_iter(report.facts.releases.iter().map(|release| release.wanted.clone()));
    // Without versions, only another's write that a watch has seen tells a hand edit from a rotation.
    let has_versions = report.facts.vault_versions.values().all(|version| version.number > 0);
    let is_anothers = done().any(|action| action.edited_by.is_some() || action.verb == Verb::Create);
    let is_seen = run.trigger == Trigger::Watch && (has_versions || is_anothers)
        || run.trigger == Trigger::Resync && has_versions;
    let is_unmoved = before.is_some_and(|before| {
        let is_settled =
            matches!(before.status, Status::InSync | Status::Applied) && !before.waits() && !before.dry_run;
        is_settled && before.facts.vault_versions == report.facts.vault_versions && wanted(before) == wanted(report)
    });
    is_seen
        && is_unmoved
        && run.pushed.is_none()
        && done().any(|action| action.verb != Verb::Delete)
        && done().all(|action| action.kind != vault::ENTRY)
}

pub fn editor(report: &Report) -> &str {
    report.actions.iter().find_map(|action| action.edited_by.as_deref()).unwrap_or("something")
}

pub fn remember(history: &mut History, before: Option<&Report>, report: &Report, run: &LastRun, now: Timestamp) {
    let known = before.map_or(&[][..], |before| &before.facts.releases);
    if !report.status.is_error() || !report.facts.releases.is_empty() {
        history.last_releases.clear();
    } else if !known.is_empty() {
        history.last_releases = known.to_vec();
    }
    let cause = report.causes().next().filter(|_| report.status != Status::Applied);
    let actions = match &report.actions[..] {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} and {} more", rest.len()),
    };
    let gist = clipped(cause.map_or(actions, |cause| cause.code.to_string()), 100);
    let released = report
        .facts
        .releases
        .iter()
        .filter(|release| !known.iter().any(|old| old.entry == release.entry && old.wanted == release.wanted));
    let released: Vec<_> = released.filter_map(|release| release.wanted.clone()).take(MAX_NOTES).collect();
    let is_repeat = history.entries.first().is_some_and(|last| last.status == report.status && last.gist == gist);
    if is_repeat && released.is_empty() && !report.actions.iter().any(|action| action.done) {
        return;
    }

    let rotated = report.facts.vault_versions.iter().filter_map(|(path, new)| {
        let old = before?.facts.vault_versions.get(path).filter(|old| *old != new && new.number > 0)?;
        Some(format!("Vault's `{path}` went from version {} to {}", old.number, new.number))
    });
    let repair = run.is_repair.then(|| format!("{} had changed this, and it was put back", editor(report)));
    let told = report.findings.iter().filter(|finding| Code::RESTARTED.is_of(finding) || Some(*finding) == cause);
    let notes = rotated
        .chain(repair)
        .chain(told.map(|finding| finding.message.clone()))
        .take(MAX_NOTES)
        .map(|note| clipped(note, 300));
    let entry = HistoryEntry {
        at: now,
        commit: report.commit.clone(),
        status: report.status,
        gist,
        pushed: run.pushed.clone(),
        released,
        actions: kept(report),
        notes: notes.collect(),
    };
    history.entries.insert(0, entry);
    history.entries.truncate(MAX_ENTRIES);
}

/// As many as fit. Names go before diffs.
fn kept(report: &Report) -> Vec<Action> {
    let size = |actions: &[Action]| serde_json::json!(actions).to_string().len();
    let mut actions: Vec<_> = report.actions.iter().filter(|action| action.done).take(20).cloned().collect();
    while size(&actions) > MAX_ACTION_BYTES {
        match actions.iter_mut().filter(|action| !action.diff.is_empty()).max_by_key(|action| action.diff.len()) {
            Some(longest) => longest.diff.truncate(longest.diff.len() / 2),
            None => drop(actions.pop()),
        }
    }
    actions
}
