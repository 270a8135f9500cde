//! Works out when a target's incident starts, changes and ends.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{
    bus::{History, Incident},
    config::Worker,
    model::{Code, Commit, Report, Status, Transition, TransitionKind, digest},
};

const FIRST_REMINDER: Duration = Duration::from_secs(15 * 60);
const REMINDER_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// Returns the transition that a report calls for. `pushed` is the commit that has changed the target since its last
/// run.
pub fn advance(
    history: &mut History,
    report: &Report,
    pushed: Option<&Commit>,
    now: Timestamp,
    settings: &Worker,
) -> Option<Transition> {
    let (status, grace) = match report.status {
        Status::Failed => (Status::Failed, settings.failure_grace.0),
        status if report.needs_attention() => (status, Duration::ZERO),
        _ if report.waits() => (Status::Waiting, settings.waiting_grace.0),
        // What is kept back has not been tried, so it shows neither that all is well nor that anything is wrong.
        Status::Held if report.has(Code::PAUSED) || report.has(Code::DELETIONS_COUNTING) => return None,
        // Nor does a write show that. The run that finds it healthy does.
        Status::Applied if report.facts.awaits_verdict() => return None,
        _ => return end(history, report),
    };
    let incident = history.incident.get_or_insert_with(|| Incident::new(status, now, pushed.cloned()));
    if incident.status != status {
        incident.status = status;
        incident.status_since = now;
    }
    let was_told = incident.told.is_some();
    // Failures that alternate with waits are still one trouble that has lasted.
    let began = if !was_told && status == Status::Waiting { incident.since } else { incident.status_since };
    let signature = Some(signature(status, report));
    if now.duration_since(began).unsigned_abs() < grace || incident.told == signature {
        return None;
    }
    incident.told = signature;
    let kind = if was_told { TransitionKind::Changed } else { TransitionKind::Started };
    Some(Transition::new(report.clone(), kind, incident.since))
}

/// Ends the incident, if there is one. Its end is told only if its start was.
fn end(history: &mut History, report: &Report) -> Option<Transition> {
    history.last_good.clone_from(&report.commit);
    let incident = history.incident.take()?;
    let was_told = incident.told.is_some();
    was_told.then(|| Transition::new(report.clone(), TransitionKind::Ended, incident.since))
}

/// Access that should have ended is told of after a quarter of an hour, and then every hour.
pub fn reminder(history: &mut History, report: &Report, now: Timestamp) -> Option<Transition> {
    if !report.has_lingering_access() {
        // A run that has failed does not show that the access has ended.
        if report.status != Status::Failed {
            history.next_reminder = None;
        }
        return None;
    }
    let due = *history.next_reminder.get_or_insert(now + FIRST_REMINDER);
    if now < due {
        return None;
    }
    history.next_reminder = Some(now + REMINDER_INTERVAL);
    let findings = report.findings.iter().filter(|finding| Code::ACCESS_LINGERS.is_of(finding)).cloned().collect();
    let report = Report { status: Status::Held, findings, ..report.clone() };
    Some(Transition::new(report, TransitionKind::Notice, now))
}

/// Takes in the last transition that was published, which a run that was cut short may not have stored.
pub fn catch_up(history: &mut History, Transition { report, transition, since, .. }: Transition) {
    if transition == TransitionKind::Notice {
        return;
    }
    if transition == TransitionKind::Ended {
        history.incident.take_if(|incident| incident.told.is_some());
        return;
    }
    let status = if report.needs_attention() { report.status } else { Status::Waiting };
    let new = || Incident::new(status, since, None);
    history.incident.get_or_insert_with(new).told = Some(signature(status, &report));
}

/// Returns a digest of what a transition says. A service words one failure in many ways, so only a rejection's words
/// count.
fn signature(status: Status, report: &Report) -> String {
    let words_count = report.needs_attention() && status != Status::Failed;
    let causes: BTreeSet<_> =
        report.causes().map(|cause| (&cause.code, &cause.service, words_count.then_some(&cause.message))).collect();
    // What nobody was told while the target was shadowed is news once it is applied.
    digest(format!("{status} {causes:?}{}", if report.shadowed { " shadowed" } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Release, Target, Verb};

    /// Each run is its second and its findings' kind. Returns the transitions with their seconds.
    /// A run whose kind ends in `!` is cut short before it stores the history.
    fn told(runs: &[(i64, &str)]) -> Vec<(i64, TransitionKind)> {
        let mut history = History::default();
        let turn = |(second, kind): &(i64, &str)| {
            let finding = match kind.trim_end_matches('!') {
                "fine" => None,
                "down" => Some(Code::UNREACHABLE.finding(format!("at {second}"))),
                "waits" => Some(Code::OUTPUTS_PENDING.finding("")),
                rejection => Some(Code::INVALID_DATA.finding(rejection)),
            };
            let report = Report::new(Target::new("r", "t"), None, false, Vec::new(), Vec::from_iter(finding));
            let stored = history.clone();
            let told =
                advance(&mut history, &report, None, Timestamp::from_second(*second).unwrap(), &Worker::default())?;
            if kind.ends_with('!') {
                history = stored;
                catch_up(&mut history, told.clone());
            }
            Some((*second, told.transition))
        };
        runs.iter().filter_map(turn).collect()
    }

    #[test]
    fn a_rejection_is_told_at_once_and_again_only_if_it_changes() {
        let runs = [(0, "a"), (1, "a"), (2, "down"), (3, "a"), (4, "b"), (5, "fine"), (6, "fine")];
        assert_eq!(
            told(&runs),
            [(0, TransitionKind::Started), (4, TransitionKind::Changed), (5, TransitionKind::Ended)]
        );
    }

    #[test]
    fn what_was_told_and_not_stored_is_neither_told_again_nor_left_open() {
        let runs = [(0, "a!"), (1, "a"), (2, "fine!"), (3, "a!"), (4, "b!"), (5, "a"), (6, "fine")];
        let turns = [
            (0, TransitionKind::Started),
            (2, TransitionKind::Ended),
            (3, TransitionKind::Started),
            (4, TransitionKind::Changed),
            (5, TransitionKind::Changed),
        ];
        assert_eq!(told(&runs), [&turns[..], &[(6, TransitionKind::Ended)]].concat());
        for kind in ["down", "waits"] {
            let runs = [(0, kind), (1800, &format!("{kind}!")), (1801, kind), (1802, "fine")];
            assert_eq!(told(&runs), [(1800, TransitionKind::Started), (1802, TransitionKind::Ended)]);
        }
    }

    #[test]
    fn a_write_is_no_recovery_until_it_is_found_healthy() {
        let mut history = History::default();
        let mut advance = |findings, actions, healthy| {
            let mut report = Report::new(Target::new("r", "t"), None, false, actions, findings);
            report.facts.releases.push(Release {
                deployed: "a".repeat(40).parse().ok(),
                healthy,
                ..Release::default()
            });
            advance(&mut history, &report, None, Timestamp::UNIX_EPOCH, &Worker::default()).map(|told| told.transition)
        };
        let written = Action { done: true, ..Action::new(Verb::Update, "Deployment", "web", Vec::new()) };
        assert_eq!(advance(vec![Code::ROLLOUT_FAILED.finding("")], vec![], false), Some(TransitionKind::Started));
        assert_eq!(advance(vec![], vec![written], false), None);
        assert_eq!(advance(vec![], vec![], true), Some(TransitionKind::Ended));
    }

    #[test]
    fn lingering_access_is_told_after_a_quarter_of_an_hour_and_then_hourly_unless_it_is_shadowed() {
        let told = |shadowed| {
            let lingers = vec![Code::ACCESS_LINGERS.finding("user-a keeps edit")];
            let report = Report { shadowed, ..Report::new(Target::new("r", "t"), None, false, Vec::new(), lingers) };
            let mut history = History::default();
            let is_told =
                |minute: &i64| reminder(&mut history, &report, Timestamp::from_second(minute * 60).unwrap()).is_some();
            Vec::from_iter((0..150).filter(is_told))
        };
        assert_eq!((told(false), told(true)), (vec![15, 75, 135], vec![]));
    }

    #[test]
    fn a_failure_or_a_wait_counts_only_once_it_has_lasted() {
        assert_eq!(
            told(&[(0, "down"), (19, "down"), (20, "fine"), (21, "down"), (40, "down"), (50, "waits"), (60, "fine")]),
            []
        );
        assert_eq!(
            told(&[(0, "down"), (20, "down"), (50, "down"), (60, "fine")]),
            [(20, TransitionKind::Started), (60, TransitionKind::Ended)]
        );
        assert_eq!(
            told(&[(0, "waits"), (900, "down"), (1799, "waits"), (1800, "waits"), (9999, "waits")]),
            [(1800, TransitionKind::Started)]
        );
    }
}
