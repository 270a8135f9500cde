//! Where a commit has got to, and what an app runs.

use anyhow::Result;
use serde::Serialize;

use super::{
    board::Board,
    overview::rank,
    targets::{PAGE, Row, app_of},
    waves::Drawn,
};
use crate::{
    bus::{Bus, Ledger},
    model::{Commit, Release, Status, Summary, Target},
    status::progress::Progress,
};

/// The one commit of the data that starts so.
pub async fn resolve(bus: &Bus, start: &str) -> Result<Option<Commit>> {
    if let Ok(commit) = start.parse() {
        return Ok(Some(commit));
    }
    let mut found = bus.commits_starting(start).await?;
    Ok(found.pop_first().filter(|_| found.is_empty() && start.len() >= 7))
}

#[derive(Serialize)]
pub struct Rollout<'a> {
    /// `data` or `service`.
    of: &'static str,
    summary: Summary,
    text: String,
    done: usize,
    /// Those that are not done come first.
    rows: Vec<Row<'a>>,
}

impl<'a> Rollout<'a> {
    pub fn of_push(board: &'a Board, ledger: &Ledger, targets: &'a [Target]) -> Self {
        let mut progress = Progress::of_push(ledger, targets.iter().map(|target| (target, board.states.get(target))));
        // The board may never have seen a target that has gone, and the ledger has counted it.
        if ledger.published && progress.summary.removed + progress.summary.pending_count <= ledger.summary.removed {
            progress.summary.removed += std::mem::take(&mut progress.summary.pending_count);
            progress.summary.pending.clear();
        }
        let pending = targets.iter().filter(|target| progress.summary.pending.binary_search(target).is_ok()).collect();
        Self::new("data", progress, pending)
    }

    pub fn of_release(board: &'a Board, commit: &Commit) -> Option<Self> {
        let progress = Progress::of_release(commit, board.reports())?;
        let pending =
            progress.summary.pending.iter().filter_map(|target| Some(board.states.get_key_value(target)?.0)).collect();
        Some(Self::new("service", progress, pending))
    }

    fn new(
        of: &'static str,
        Progress { summary, mut reports, unfinished }: Progress<'a>,
        pending: Vec<&'a Target>,
    ) -> Self {
        reports.sort_by_key(|report| rank(report.status));
        let (open, finished) = reports.split_at(unfinished.len());
        let row = |report: &&'a _| Row::of(report, None);
        let rows = open
            .iter()
            .map(row)
            .chain(pending.into_iter().map(Row::pending))
            .chain(finished.iter().map(row))
            .take(PAGE)
            .collect();
        Self { of, text: summary.to_string(), done: finished.len() + summary.removed, summary, rows }
    }
}

#[derive(Serialize)]
pub struct App<'a> {
    name: &'a str,
    /// The stages that follow a branch come first.
    releases: Vec<Running<'a>>,
    rollouts: Vec<Drawn<'a>>,
    total: usize,
    /// The worst first.
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Running<'a> {
    #[serde(flatten)]
    target: &'a Target,
    status: Status,
    #[serde(flatten)]
    release: &'a Release,
}

impl<'a> App<'a> {
    pub fn of(board: &'a Board, name: &'a str) -> Option<Self> {
        let mut own: Vec<_> = board.reports().filter(|(report, _)| app_of(report) == Some(name)).collect();
        let mut releases = std::collections::BTreeMap::new();
        // Where both report, that of `deploy` counts, and its name sorts first.
        for (report, _) in &own {
            for release in report.facts.releases.iter().filter(|release| !release.url.is_empty()) {
                let order = (
                    release.reference.parse::<Commit>().is_ok(),
                    &release.environment,
                    &report.target.name,
                    &release.entry,
                );
                releases.entry(order).or_insert(Running { target: &report.target, status: report.status, release });
            }
        }
        let releases = releases.into_values().take(PAGE).collect();
        own.sort_by_key(|(report, _)| rank(report.status));
        let rows = own.iter().take(PAGE).map(|(report, state)| Row::of(report, Some(state.at))).collect();
        let rollouts = board.rollouts().filter(|rollout| rollout.owner.app == name).map(Drawn::from).collect();
        (!own.is_empty()).then_some(Self { name, releases, rollouts, total: own.len(), rows })
    }
}
