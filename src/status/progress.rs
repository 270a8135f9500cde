//! Where a commit has gone, what came of it there, and what has replaced it. Pure.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    bus::{Ledger, TargetState},
    model::{Change, Commit, CommitInfo, Outcome, Release, Report, Status, Summary, Target, Verdict},
};

#[derive(Serialize)]
pub struct Progress<'a> {
    #[serde(flatten)]
    pub summary: Summary,
    /// The last reports of the targets where the commit is still rejected, failed, held or waiting.
    pub unfinished: Vec<&'a Report>,
    /// One for each target that has met the commit.
    #[serde(skip)]
    pub arrivals: Vec<Arrival<'a>>,
}

/// What came of a commit in one target.
pub struct Arrival<'a> {
    /// The target's last report, which may be of a later change.
    pub report: &'a Report,
    pub verdict: Verdict,
    /// The stored outcome. There is none if the commit was no news to the target, or is too long ago.
    pub outcome: Option<&'a Outcome>,
    /// No later change has reached the target.
    pub is_current: bool,
    /// The later commit that it went out with.
    pub included_in: Option<&'a Change>,
}

impl<'a> Arrival<'a> {
    fn of_outcome(report: &'a Report, outcome: &'a Outcome) -> Self {
        let included_in = outcome.included_in.as_ref();
        Self { report, verdict: outcome.verdict, outcome: Some(outcome), is_current: outcome.is_open(), included_in }
    }

    fn of_report(report: &'a Report) -> Self {
        Self { report, verdict: Verdict::of(report), outcome: None, is_current: true, included_in: None }
    }

    pub fn why(&self) -> Option<&'a str> {
        if let Some(outcome) = self.outcome {
            return outcome.why.as_deref();
        }
        if !self.is_current || self.verdict == Verdict::Done {
            return None;
        }
        self.report.causes().next().map(|cause| cause.message.as_str())
    }

    /// The later changes that it went out with or that came after it, each with the words that lead to it.
    pub fn sequels(&self) -> Vec<(&'static str, &'a Change)> {
        let mut sequels = Vec::new();
        if let Some(change) = self.included_in {
            sequels.push(("included in", change));
        }
        if let Some(outcome) = self.outcome
            && let Some(next) = &outcome.followed_by
        {
            let words = if next.has_source_of(&outcome.change) { "replaced by" } else { "followed by" };
            sequels.push((words, next));
        }
        sequels
    }
}

impl<'a> Progress<'a> {
    pub fn new(summary: Summary) -> Self {
        Self { summary, unfinished: Vec::new(), arrivals: Vec::new() }
    }

    /// Follows a push to the data. `states` are those of the ledger's targets.
    pub fn of_push(ledger: &Ledger, states: impl Iterator<Item = (&'a Target, Option<&'a TargetState>)>) -> Self {
        let commit = ledger.summary.commit.clone();
        let branch = ledger.summary.branch.clone();
        let mut progress = Self::new(Summary { branch, ..Summary::new(commit, 0) });
        for (target, state) in states {
            // A target with leftovers has left the data, so it counts as removed.
            let report = state.filter(|state| state.leftovers.is_none()).and_then(|state| state.report.as_ref());
            if report.is_some_and(|report| report.written_by.is_some()) {
                continue;
            }
            progress.summary.targets += 1;
            let has_met_it = |state: &&TargetState| {
                state.generation.as_ref().is_some_and(|seen| seen.has_reached(&ledger.generation))
            };
            match (state.filter(has_met_it), report) {
                (Some(state), Some(report)) => {
                    let arrival = arrival_of_head(ledger.generation.number, report, state);
                    let was_written = match arrival.outcome {
                        Some(outcome) => outcome.written_at.is_some(),
                        None => arrival.is_current && state.outcome() == Some(Status::Applied),
                    };
                    progress.add(arrival, was_written);
                }
                (Some(_), None) => progress.summary.removed += 1,
                (None, _) => progress.summary.add_pending(target.clone()),
            }
        }
        progress
    }

    /// Follows a commit of a service through the targets that have met it, and those that follow the same `ref` of the
    /// same repository.
    pub fn of_release(
        commit: &Commit,
        all: impl Iterator<Item = (&'a Report, &'a TargetState)> + Clone,
    ) -> Option<Self> {
        let all = all.filter(|(report, state)| report.written_by.is_none() && state.leftovers.is_none());
        let mut sources = BTreeSet::new();
        for (report, state) in all.clone() {
            if let Some(Change::Service { url, reference, .. }) = outcome_of(commit, state).map(|it| &it.change) {
                sources.insert((url, reference));
            }
            let wanting = report.facts.releases.iter().filter(|release| wants(release, commit));
            sources.extend(wanting.map(|release| (&release.url, &release.reference)));
        }
        let follows_source = |release: &Release| sources.contains(&(&release.url, &release.reference));
        let mut progress = Self::new(Summary::new(commit.clone(), 0));
        for (report, state) in all {
            let releases = &report.facts.releases;
            let arrival = arrival_of_release(commit, report, state);
            if arrival.is_none() && !releases.iter().any(follows_source) {
                continue;
            }
            progress.summary.targets += 1;
            match arrival {
                // A prediction ends once another tool has deployed the commit.
                Some(arrival) if arrival.verdict != Verdict::Planned => progress.add(arrival, false),
                // A rollback keeps out every later commit of the branch, until it is released.
                None if releases.iter().any(|it| follows_source(it) && it.rolled_back_at.is_some()) => {
                    progress.add(Arrival { verdict: Verdict::Held, ..Arrival::of_report(report) }, false);
                }
                _ => progress.summary.add_pending(report.target.clone()),
            }
        }
        (progress.summary.targets > 0).then_some(progress)
    }

    fn add(&mut self, arrival: Arrival<'a>, was_written: bool) {
        let status = match arrival.verdict {
            Verdict::Rejected => Status::Rejected,
            Verdict::Failed => Status::Failed,
            Verdict::RolledBack | Verdict::Held => Status::Held,
            Verdict::Waiting | Verdict::RollingOut => Status::Waiting,
            Verdict::Planned => Status::Planned,
            Verdict::Done if was_written => Status::Applied,
            Verdict::Done => Status::InSync,
            Verdict::Skipped => Status::Skipped,
        };
        *self.summary.counts.entry(status).or_default() += 1;
        let is_unfinished = arrival.is_current && arrival.verdict < Verdict::Planned;
        if is_unfinished {
            self.unfinished.push(arrival.report);
        }
        self.arrivals.push(arrival);
    }

    /// The last reports of the targets that no later change has reached.
    pub fn current_reports(&self) -> impl Iterator<Item = &'a Report> {
        self.arrivals.iter().filter(|arrival| arrival.is_current).map(|arrival| arrival.report)
    }

    /// Whether trueup still has something to write or to find healthy. A rejection ends that, since it closes the gates.
    pub fn is_under_way(&self) -> bool {
        let is_coming = |arrival: &Arrival<'_>| arrival.verdict.is_under_way() && !arrival.report.dry_run;
        self.arrivals.iter().any(is_coming) && self.arrivals.iter().all(|it| it.verdict != Verdict::Rejected)
    }

    /// Returns the worst verdict. There is none while some target has not met the commit and no other has fared worse
    /// than waiting.
    pub fn verdict(&self) -> Option<Verdict> {
        let worst = self.arrivals.iter().map(|arrival| arrival.verdict).min().unwrap_or(Verdict::Done);
        if self.summary.pending_count > 0 && worst >= Verdict::Waiting {
            return None;
        }
        // A commit that every target has skipped is done.
        Some(worst.min(Verdict::Done))
    }

    /// The author and subject of `commit`, if some target has noted them.
    pub fn authored(&self, commit: &Commit) -> Option<&'a CommitInfo> {
        let mut noted = self.arrivals.iter().filter_map(|arrival| arrival.outcome?.change.commit());
        noted.find(|authored| authored.commit == *commit)
    }
}

fn arrival_of_head<'a>(number: u64, report: &'a Report, state: &'a TargetState) -> Arrival<'a> {
    let outcomes = &state.history.outcomes;
    if let Some(outcome) = outcomes.iter().find(|outcome| outcome.is_of_head(number)) {
        return Arrival::of_outcome(report, outcome);
    }
    let has_later = outcomes.iter().any(|outcome| outcome.heads.is_some_and(|(before, _)| before >= number));
    let now = Arrival::of_report(report);
    if has_later { Arrival { verdict: Verdict::Done, is_current: false, ..now } } else { now }
}

fn wants(release: &Release, commit: &Commit) -> bool {
    release.wanted.as_ref().is_some_and(|wanted| wanted.commit == *commit)
}

/// Returns the commit's own outcome, or else that of the commit that overtook it.
fn outcome_of<'a>(commit: &Commit, state: &'a TargetState) -> Option<&'a Outcome> {
    let outcomes = &state.history.outcomes;
    let own = outcomes.iter().find(|outcome| outcome.is_of_release(commit));
    own.or_else(|| outcomes.iter().rfind(|outcome| outcome.includes.contains(commit)))
}

fn arrival_of_release<'a>(commit: &Commit, report: &'a Report, state: &'a TargetState) -> Option<Arrival<'a>> {
    match outcome_of(commit, state) {
        Some(own) if own.is_of_release(commit) => Some(Arrival::of_outcome(report, own)),
        Some(later) => Some(Arrival { included_in: Some(&later.change), ..Arrival::of_outcome(report, later) }),
        None => report.facts.releases.iter().any(|release| wants(release, commit)).then(|| Arrival::of_report(report)),
    }
}

/// Returns the known commits of services whose id begins with `start`.
pub fn releases_starting<'a>(
    start: &str,
    states: impl Iterator<Item = (&'a Report, &'a TargetState)>,
) -> BTreeSet<Commit> {
    let mut known = Vec::new();
    for (report, state) in states {
        let wanted = report.facts.releases.iter().filter_map(|release| release.wanted.as_ref());
        known.extend(wanted.map(|wanted| &wanted.commit));
        for outcome in &state.history.outcomes {
            if let Change::Service { commit: authored, .. } = &outcome.change {
                known.push(&authored.commit);
                known.extend(&outcome.includes);
            }
        }
    }
    known.into_iter().filter(|commit| commit.as_str().starts_with(start)).cloned().collect()
}
