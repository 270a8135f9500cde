//! Works out what comes of each change in one target.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    bus::TargetState,
    model::{Change, Code, Finding, Outcome, Release, Report, Status, Verdict, clipped},
};

const MAX_KEPT: usize = 12;
/// For a saas file with more entries, only the last report tells of the others' commits.
const MAX_ENTRIES: usize = 12;
const MAX_WHY_BYTES: usize = 300;

/// Brings the outcomes up to date with `report`. `state` still has the report of the run before.
/// Returns the changes that were written and are now done for the first time.
pub fn advance(state: &mut TargetState, report: &Report) -> Vec<Change> {
    if report.written_by.is_some() {
        return Vec::new();
    }
    let new = new_outcomes(state, report);
    let now = state.at;
    let outcomes = &mut state.history.outcomes;
    link_to_successors(&new, outcomes);
    outcomes.splice(..0, new);

    let was_rolled_back = state.report.as_ref().is_some_and(|before| before.has(Code::ROLLED_BACK));
    if report.has(Code::ROLLED_BACK) {
        mark_rolled_back(outcomes, report, was_rolled_back);
    }
    let has_written = !state.run.is_repair && report.actions.iter().any(|action| action.done);
    let mut finished = Vec::new();
    for outcome in outcomes.iter_mut().filter(|outcome| is_concerned(outcome, report)) {
        if has_written && !is_kept_out(outcome, report) {
            outcome.written_at.get_or_insert(now);
        }
        let verdict = judge(outcome, report);
        set_verdict(outcome, verdict, report);
        if verdict == Verdict::Done && outcome.done_at.is_none() {
            outcome.done_at = Some(now);
            if outcome.written_at.is_some() {
                finished.push(outcome.change.clone());
            }
        }
    }
    forget_old(outcomes, report);
    finished
}

/// Rejects the release that was healthy and has failed since, with no newer change to blame.
pub fn mark_crashed(outcomes: &mut [Outcome], report: &Report) {
    let Some(newest) = last_written(outcomes) else { return };
    for outcome in outcomes {
        let is_running = outcome.verdict == Verdict::Done && outcome.written_at == Some(newest);
        if outcome.is_open() && is_running {
            set_verdict(outcome, Verdict::Rejected, report);
        }
    }
}

/// Returns an outcome for each change that this run is the first to meet: a push, releases, and rotations.
fn new_outcomes(state: &TargetState, report: &Report) -> Vec<Outcome> {
    let mut new = Vec::new();
    if let Some(commit) = &state.run.pushed
        && let Some(head) = &state.generation
    {
        let heads = Some((state.run.earlier_head, head.number));
        new.push(Outcome { heads, ..Outcome::new(Change::Data { commit: commit.clone() }) });
    }
    new.extend(tracked(report).filter_map(|release| new_release(&state.history.outcomes, release)));
    if let Some(before) = &state.report {
        new.extend(rotations(before, report).into_iter().take(MAX_KEPT).map(Outcome::new));
    }
    new
}

fn rotations(before: &Report, report: &Report) -> Vec<Change> {
    let mut changes = Vec::new();
    for (path, new) in &report.facts.vault_versions {
        let has_changed = before.facts.vault_versions.get(path).is_some_and(|old| old != new);
        if has_changed && new.number > 0 {
            changes.push(Change::Vault { path: path.clone(), version: new.number });
        }
    }
    changes
}

fn tracked(report: &Report) -> impl Iterator<Item = &Release> {
    report.facts.releases.iter().filter(|release| !release.url.is_empty()).take(MAX_ENTRIES)
}

fn new_release(known: &[Outcome], release: &Release) -> Option<Outcome> {
    // What a rollback wants is an old commit, and no new change.
    if release.rolled_back_at.is_some() {
        return None;
    }
    let wanted = release.wanted.as_ref()?;
    let last = known.iter().find(|outcome| outcome.change.entry() == Some(&release.entry));
    let includes = match last {
        Some(last) if last.is_of_release(&wanted.commit) => return None,
        Some(last) => {
            let overtaken = wanted.ancestors.iter().position(|ancestor| last.is_of_release(ancestor));
            wanted.ancestors[..overtaken.unwrap_or(wanted.ancestors.len())].to_vec()
        }
        None => Vec::new(),
    };
    let change = Change::Service {
        entry: release.entry.clone(),
        url: release.url.clone(),
        reference: release.reference.clone(),
        commit: wanted.clone(),
    };
    Some(Outcome { includes, ..Outcome::new(change) })
}

/// The changes that have had their turn keep their verdict. The others go out with the new ones.
fn link_to_successors(new: &[Outcome], outcomes: &mut [Outcome]) {
    let Some(first) = new.first() else { return };
    for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_open()) {
        let successor = new.iter().find(|new| new.change.has_source_of(&outcome.change));
        if outcome.verdict.is_settled() {
            outcome.followed_by = Some(successor.unwrap_or(first).change.clone());
        } else if let Some(successor) = successor {
            outcome.included_in = Some(successor.change.clone());
        }
    }
}

fn last_written(outcomes: &[Outcome]) -> Option<Timestamp> {
    outcomes.iter().filter_map(|outcome| outcome.written_at).max()
}

fn mark_rolled_back(outcomes: &mut [Outcome], report: &Report, was_rolled_back: bool) {
    let newest = if was_rolled_back { None } else { last_written(outcomes) };
    let mut entries = Vec::new();
    for outcome in outcomes.iter_mut().filter(|outcome| outcome.written_at.is_some()) {
        let is_undone = match release_of(outcome, report) {
            Some(release) if entries.contains(&&release.entry) => false,
            Some(release) => {
                entries.push(&release.entry);
                let runs_it = release.deployed.as_ref().is_some_and(|deployed| outcome.is_of_release(deployed));
                release.rolled_back_at.is_some() && !runs_it
            }
            None => outcome.written_at == newest,
        };
        if is_undone && outcome.verdict != Verdict::RolledBack {
            let rollback = report.findings.iter().find(|finding| Code::ROLLED_BACK.is_of(finding));
            outcome.verdict = Verdict::RolledBack;
            outcome.why = rollback.map(|finding| clipped(finding.message.clone(), MAX_WHY_BYTES));
        }
    }
}

/// Whether this report says anything about the change.
fn is_concerned(outcome: &Outcome, report: &Report) -> bool {
    if !outcome.is_open() {
        return false;
    }
    match outcome.verdict {
        Verdict::Done => false,
        Verdict::RolledBack => !report.has(Code::ROLLED_BACK) && report.status != Status::Failed,
        Verdict::Rejected => report.status != Status::Failed,
        _ => true,
    }
}

fn release_of<'a>(outcome: &Outcome, report: &'a Report) -> Option<&'a Release> {
    report.facts.releases.iter().find(|release| outcome.change.entry() == Some(&release.entry))
}

/// Whether a gate or a wave keeps the change out, so that what runs is an earlier one.
fn is_kept_out(outcome: &Outcome, report: &Report) -> bool {
    let is_gated = |release: &Release| release.coming().is_some() && release.gate.is_some();
    let is_promoted = |release: &Release| release.has_commit_ref() && is_gated(release);
    let waits_for_gate = match release_of(outcome, report) {
        Some(release) => is_gated(release),
        None => outcome.change.data_commit().is_some() && report.facts.releases.iter().any(is_promoted),
    };
    waits_for_gate || report.has(Code::WAVE_WAITING) || report.has(Code::WAVE_HALTED)
}

fn judge(outcome: &Outcome, report: &Report) -> Verdict {
    let verdict = Verdict::of(report);
    if is_kept_out(outcome, report) {
        // The pods that fail are those of an earlier change.
        return if report.has_failed_rollout() { Verdict::Waiting } else { verdict };
    }
    // Another entry is the one that waits or fails.
    let is_unfinished = matches!(verdict, Verdict::Rejected | Verdict::Waiting | Verdict::RollingOut);
    let is_rolled_out = |release: &Release| release.healthy && release.coming().is_none();
    if is_unfinished && report.facts.releases.len() > 1 && release_of(outcome, report).is_some_and(is_rolled_out) {
        return Verdict::Done;
    }
    // What waits is the service's next commit, at its gate.
    if verdict == Verdict::Waiting && outcome.change.entry().is_none() && only_waits_at_gates(report) {
        return Verdict::Done;
    }
    verdict
}

fn only_waits_at_gates(report: &Report) -> bool {
    let releases = &report.facts.releases;
    let is_gate = |message: &String| releases.iter().any(|release| release.gate.as_ref() == Some(message));
    releases.iter().all(|release| release.healthy)
        && report.findings.iter().filter(|finding| finding.waits).all(|finding| is_gate(&finding.message))
}

fn set_verdict(outcome: &mut Outcome, verdict: Verdict, report: &Report) {
    outcome.verdict = verdict;
    outcome.why = reason_for(verdict, report).map(|cause| clipped(cause.message.clone(), MAX_WHY_BYTES));
}

fn reason_for(verdict: Verdict, report: &Report) -> Option<&Finding> {
    if verdict == Verdict::Done {
        return None;
    }
    if verdict.is_under_way()
        && let Some(wait) = report.findings.iter().find(|finding| finding.waits)
    {
        return Some(wait);
    }
    report.causes().next()
}

/// Drops the oldest outcomes. Each entry's newest commit stays, or it would be taken for a new one.
fn forget_old(outcomes: &mut Vec<Outcome>, report: &Report) {
    let mut seen_entries = BTreeSet::new();
    let mut position = 0;
    outcomes.retain(|outcome| {
        position += 1;
        let may_still_exist = report.facts.releases.is_empty() || release_of(outcome, report).is_some();
        let is_newest = match outcome.change.entry() {
            Some(entry) if may_still_exist => seen_entries.insert(String::from(entry)),
            _ => false,
        };
        position <= MAX_KEPT || is_newest
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bus::Generation,
        model::{Action, Commit, CommitInfo, Target, Verb},
    };

    fn commit(digit: char) -> Commit {
        digit.to_string().repeat(40).parse().unwrap()
    }

    /// A run is the digit of the wanted commit, that of the deployed one, how it is, and `+` if it has written. A
    /// letter after those is a commit of the data. Returns each change with its verdict, the oldest first.
    fn verdicts(runs: &str) -> String {
        let mut state = TargetState { generation: Some(Generation::first()), ..TargetState::default() };
        for (second, run) in (0..).zip(runs.split(", ")) {
            let words = Vec::from_iter(run.split(' '));
            let [wanted, deployed] = [0, 1].map(|position| words[0].chars().nth(position).unwrap());
            let authored = |digit| CommitInfo {
                commit: commit(digit),
                author: String::new(),
                subject: String::new(),
                committed_at: None,
                ancestors: Vec::new(),
            };
            let finding = match words[1] {
                "healthy" => None,
                "rolling" => Some(Code::ROLLOUT_UNDER_WAY),
                "failing" => Some(Code::ROLLOUT_FAILED),
                "gated" => Some(Code::SOAKING),
                "undone" => Some(Code::ROLLED_BACK),
                _ => Some(Code::UNREACHABLE),
            };
            let write = Action { done: true, ..Action::new(Verb::Update, "Deployment", "web", Vec::new()) };
            let actions = Vec::from_iter(words.contains(&"+").then_some(write));
            let findings = Vec::from_iter(finding.map(|code| code.finding("why")));
            let mut report = Report::new(Target::new("deploy", "t"), None, false, actions, findings);
            report.facts.releases.push(Release {
                url: "url".into(),
                wanted: Some(authored(wanted)),
                deployed: Some(commit(deployed)),
                healthy: !matches!(words[1], "rolling" | "failing"),
                gate: (wanted != deployed).then(|| "why".into()),
                rolled_back_at: (words[1] == "undone").then_some(Timestamp::UNIX_EPOCH),
                ..Release::default()
            });
            state.run.pushed =
                words.iter().find(|word| matches!(**word, "a" | "b")).map(|word| authored(word.parse().unwrap()));
            state.at = Timestamp::from_second(second).unwrap();
            advance(&mut state, &report);
            state.report = Some(report);
        }
        let told = |outcome: &Outcome| format!("{:.1} {}", outcome.change.id(), outcome.verdict);
        Vec::from_iter(state.history.outcomes.iter().rev().map(told)).join(", ")
    }

    #[test]
    fn each_change_keeps_what_came_of_it() {
        for (runs, expected) in [
            ("11 rolling +", "1 rolling out"),
            ("11 rolling +, 11 healthy, 22 rolling +, 22 failing", "1 done, 2 rejected"),
            ("11 failing +, 22 rolling +, 22 healthy", "1 rejected, 2 done"),
            ("11 rolling +, 22 rolling +, 22 healthy", "1 done, 2 done"),
            ("11 healthy +, 11 rolling + a, 11 failing", "1 done, a rejected"),
            ("11 healthy +, 11 down", "1 done"),
            ("11 failing +, 11 down", "1 rejected"),
            ("11 healthy +, 22 failing +, 11 undone +, 11 undone", "1 done, 2 rolled back"),
            ("11 healthy +, 22 failing + a, 11 undone +", "1 done, 2 rolled back, a rolled back"),
            ("11 healthy +, 11 failing + a, 11 undone +, 11 healthy b", "1 done, a rolled back, b done"),
            ("11 healthy +, 22 failing +, 11 undone +, 22 healthy +", "1 done, 2 done"),
            ("11 healthy +, 21 gated, 21 failing", "1 done, 2 waiting"),
            ("11 healthy +, 21 gated, 21 gated + a, 21 gated", "1 done, 2 waiting, a done"),
        ] {
            assert_eq!(verdicts(runs), expected, "{runs}");
        }
    }
}
