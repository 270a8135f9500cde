//! Keeps `rollback` from undoing a good change when the operator means a later one that was refused. Pure.

use jiff::Timestamp;

use crate::{
    bus::History,
    model::{Change, Release, Report, Status, Verdict},
};

/// What has last happened to one target.
#[derive(Default)]
pub struct Recent {
    /// The newest change, if nothing of it has arrived, with the earliest time at which it can have been refused.
    refused: Option<(Change, Timestamp)>,
    /// The id of each change that was written, and when.
    written: Vec<(String, Timestamp)>,
    /// Something in the target's namespace is failing, or is not yet known to be healthy.
    is_in_doubt: bool,
}

impl Recent {
    pub fn of(report: &Report, history: &History, is_namespace_in_doubt: bool) -> Self {
        let releases = if report.facts.releases.is_empty() { &history.last_releases } else { &report.facts.releases };
        let has_unhealthy_release = releases.iter().any(|release| release.deployed.is_some() && !release.healthy);
        // A fault that brings no new release, such as another entry's, must not stand in the way of a rollback.
        let brings_release = releases.iter().any(is_new_and_ungated);
        let refused = if brings_release || releases.is_empty() { refused_change(report, history) } else { None };
        let written = history.outcomes.iter().filter_map(|outcome| Some((outcome.change.id(), outcome.written_at?)));
        Self { refused, written: written.collect(), is_in_doubt: is_namespace_in_doubt || has_unhealthy_release }
    }

    /// Returns the refused change, if what runs in its place is healthy.
    pub fn harmless_refusal(&self) -> Option<&Change> {
        let (change, _) = self.refused.as_ref()?;
        if self.is_in_doubt { None } else { Some(change) }
    }
}

/// A gate holds one entry alone, so the others may have been written.
fn is_new_and_ungated(release: &Release) -> bool {
    release.gate.is_none() && (release.coming().is_some() || release.reconfigured)
}

fn refused_change(report: &Report, history: &History) -> Option<(Change, Timestamp)> {
    let newest = history.outcomes.first()?;
    if report.status != Status::Rejected || newest.verdict != Verdict::Rejected || newest.written_at.is_some() {
        return None;
    }
    Some((newest.change.clone(), last_in_sync_until(history)))
}

/// The newest entry would not do, since an outage adds entries to an old refusal.
fn last_in_sync_until(history: &History) -> Timestamp {
    let departure = history.entries.windows(2).find(|newer_first| newer_first[1].status == Status::InSync);
    departure.map_or(Timestamp::MIN, |newer_first| newer_first[0].at)
}

/// Whether all the targets are healthy, and the last change that any of them has met has arrived in none.
pub fn is_newest_change_refused(targets: &[&Recent]) -> bool {
    if targets.iter().any(|target| target.is_in_doubt) {
        return false;
    }
    let mut refusals = targets.iter().filter_map(|target| target.refused.as_ref());
    refusals.any(|(change, refused_at)| {
        let refused_id = change.id();
        let mut written = targets.iter().flat_map(|target| &target.written);
        written.all(|(id, written_at)| *id != refused_id && written_at < refused_at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bus::HistoryEntry;

    fn version(number: u32) -> Change {
        Change::Vault { path: "secret/shop".into(), version: number }
    }

    fn written(number: u32, second: i64) -> Recent {
        Recent { written: vec![(version(number).id(), Timestamp::from_second(second).unwrap())], ..Recent::default() }
    }

    fn refused(number: u32, second: i64) -> Recent {
        Recent { refused: Some((version(number), Timestamp::from_second(second).unwrap())), ..written(1, 10) }
    }

    #[test]
    fn a_refusal_stops_the_whole_rollback_only_if_it_is_the_last_thing_that_has_happened() {
        for (case, other, expected) in [
            ("an earlier change elsewhere", written(2, 20), true),
            ("a later change elsewhere", written(4, 40), false),
            ("the same change, written elsewhere", written(3, 29), false),
            ("a failure elsewhere", Recent { is_in_doubt: true, ..written(2, 20) }, false),
        ] {
            assert_eq!(is_newest_change_refused(&[&refused(3, 30), &other]), expected, "{case}");
        }
        assert!(!is_newest_change_refused(&[&written(1, 10)]));
    }

    #[test]
    fn an_outage_does_not_make_an_old_refusal_young() {
        use Status::{Failed, InSync, Rejected};
        let entry = |&(status, second): &(Status, i64)| HistoryEntry {
            at: Timestamp::from_second(second).unwrap(),
            commit: None,
            status,
            gist: String::new(),
            pushed: None,
            released: Vec::new(),
            actions: Vec::new(),
            notes: Vec::new(),
        };
        for (newest_first, expected) in [
            (&[(Rejected, 20), (InSync, 10)][..], 20),
            (&[(Rejected, 91), (Failed, 90), (Rejected, 20), (InSync, 10)], 20),
            (&[(Rejected, 91), (InSync, 90), (Rejected, 20), (InSync, 10)], 91),
            (&[(Rejected, 91), (Failed, 90)], Timestamp::MIN.as_second()),
        ] {
            let history = History { entries: newest_first.iter().map(entry).collect(), ..History::default() };
            assert_eq!(last_in_sync_until(&history).as_second(), expected, "{newest_first:?}");
        }
    }

    #[test]
    fn a_failing_target_goes_back_whatever_was_refused_since() {
        assert_eq!(refused(3, 30).harmless_refusal(), Some(&version(3)));
        assert_eq!(Recent { is_in_doubt: true, ..refused(3, 30) }.harmless_refusal(), None);
    }
}
