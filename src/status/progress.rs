//! How far a commit has gone out by now. Pure.

use serde::Serialize;

use crate::{
    bus::{Ledger, TargetState},
    model::{Code, Commit, Release, Report, Status, Summary, Target},
};

#[derive(Serialize)]
pub struct Progress<'a> {
    /// Counted from the present.
    #[serde(flatten)]
    pub summary: Summary,
    /// The last report of each target that has one since the commit.
    #[serde(skip)]
    pub reports: Vec<&'a Report>,
    /// Those that are rejected, failed, held or waiting.
    pub unfinished: Vec<&'a Report>,
}

impl<'a> Progress<'a> {
    /// `states` are those of the ledger's targets.
    pub fn of_push(ledger: &Ledger, states: impl Iterator<Item = (&'a Target, Option<&'a TargetState>)>) -> Self {
        let mut progress = Self::new(Summary {
            branch: ledger.summary.branch.clone(),
            ..Summary::new(ledger.summary.commit.clone(), 0)
        });
        for (target, state) in states {
            progress.summary.targets += 1;
            match state
                .filter(|state| state.generation.as_ref().is_some_and(|seen| seen.has_reached(&ledger.generation)))
            {
                Some(state) if let Some((status, report)) = state.outcome().zip(state.report.as_ref()) => {
                    progress.add(status, report)
                }
                Some(_) => progress.summary.removed += 1,
                None => progress.summary.add_pending(target.clone()),
            }
        }
        progress
    }

    /// Over the targets that follow the same `ref` of the same repository as one that has seen `commit`.
    pub fn of_release(
        commit: &Commit,
        all: impl Iterator<Item = (&'a Report, &'a TargetState)> + Clone,
    ) -> Option<Self> {
        let wants = |release: &Release| release.wanted.as_ref().is_some_and(|wanted| wanted.commit == *commit);
        let has_seen = |state: &TargetState| {
            state.history.entries.iter().flat_map(|entry| &entry.released).any(|seen| seen.commit == *commit)
        };
        let releases = |(report, state): (&'a Report, &'a TargetState)| {
            let is_only = report.facts.releases.len() == 1;
            report
                .facts
                .releases
                .iter()
                .filter(move |release| wants(release) || is_only && !release.url.is_empty() && has_seen(state))
        };
        let sources: std::collections::BTreeSet<_> =
            all.clone().flat_map(releases).map(|release| (&release.url, &release.reference)).collect();
        let follows = |report: &Report| {
            report.facts.releases.iter().any(|release| sources.contains(&(&release.url, &release.reference)))
        };
        // Where trueup deploys, validation has nothing to add.
        let deployed: std::collections::HashSet<_> = all
            .clone()
            .filter(|(report, _)| !report.dry_run && follows(report))
            .map(|(report, _)| &report.target.name)
            .collect();
        let mut progress = Self::new(Summary::new(commit.clone(), 0));
        for (report, state) in
            all.filter(|(report, _)| follows(report) && report.dry_run != deployed.contains(&report.target.name))
        {
            progress.summary.targets += 1;
            let runs_it = report.facts.releases.iter().any(|release| release.deployed.as_ref() == Some(commit));
            match report.status {
                Status::InSync if report.has(Code::ROLLED_BACK) && !runs_it => progress.add(Status::Held, report),
                _ if !report.facts.releases.iter().any(wants) && !has_seen(state) => {
                    progress.summary.add_pending(report.target.clone())
                }
                // A run after the write judges the health, and another tool's deploy makes a prediction end.
                Status::Applied | Status::Planned => progress.summary.add_pending(report.target.clone()),

                status => progress.add(status, report),
            }
        }
        (progress.summary.targets > 0).then_some(progress)
    }

    fn new(summary: Summary) -> Self {
        Self { summary, reports: Vec::new(), unfinished: Vec::new() }
    }

    fn add(&mut self, status: Status, report: &'a Report) {
        *self.summary.counts.entry(status).or_default() += 1;
        self.reports.push(report);
        self.unfinished
            .extend((status.is_error() || matches!(status, Status::Held | Status::Waiting)).then_some(report));
    }
}

/// The commits of services that start so.
pub fn releases_starting<'a>(
    start: &str,
    states: impl Iterator<Item = (&'a Report, &'a TargetState)>,
) -> std::collections::BTreeSet<Commit> {
    let seen = states.flat_map(|(report, state)| {
        report
            .facts
            .releases
            .iter()
            .flat_map(|release| &release.wanted)
            .chain(state.history.entries.iter().flat_map(|entry| &entry.released))
    });
    seen.filter(|seen| seen.commit.as_str().starts_with(start)).map(|seen| seen.commit.clone()).collect()
}
