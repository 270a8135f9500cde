//! What is wrong now. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{board::Board, paging::keep_first, waves::RolloutCard};
use crate::{
    bus::{Pause, Presence, TargetState},
    model::{Activity, Code, Commit, Finding, Report, Status, Target},
    status::trouble::{self, Trouble},
};

const MAX_LINES: usize = 50;
const MAX_NAMED: usize = 3;
const MAX_ACTIVITIES: usize = 8;
const MAX_CLUSTERS: usize = 200;

/// The statuses, the worst first.
pub const SEVERITY: [Status; 8] = [
    Status::Failed,
    Status::Rejected,
    Status::Held,
    Status::Waiting,
    Status::Planned,
    Status::Applied,
    Status::InSync,
    Status::Skipped,
];

pub fn rank(status: Status) -> usize {
    SEVERITY.iter().position(|other| *other == status).unwrap_or_default()
}

#[derive(Serialize)]
pub struct Overview<'a> {
    head: Option<&'a Commit>,
    total: usize,
    /// How many targets need attention, and are not shadowed.
    troubled: usize,
    /// Failures of one cause are one line.
    troubles: Vec<TroubleCard<'a>>,
    more_troubles: usize,
    /// This is set while rotations in Vault are not seen.
    poll_outage: Option<String>,
    reconcilers: BTreeSet<&'a str>,
    /// The rows of the grid, the worst first. The row with no name has the targets that are on no cluster.
    clusters: Vec<Cluster<'a>>,
    more_clusters: usize,
    rollouts: Vec<RolloutCard<'a>>,
    more_rollouts: usize,
    halted: usize,
    holds: Vec<HoldCard<'a>>,
    held_deletions: Vec<HeldDeletions<'a>>,
    left_behind: Vec<&'a Report>,
    more_left_behind: usize,
    workers: &'a [Presence],
    activities: &'a [Activity],
}

#[derive(Serialize)]
pub struct TroubleCard<'a> {
    #[serde(flatten)]
    trouble: Trouble<'a>,
    cause: Option<&'a Finding>,
    count: usize,
    /// The first few of the targets.
    targets: Vec<&'a Target>,
}

impl<'a> From<Trouble<'a>> for TroubleCard<'a> {
    fn from(trouble: Trouble<'a>) -> Self {
        Self {
            cause: trouble.reports.first().and_then(|report| report.causes().next()),
            count: trouble.reports.len(),
            targets: trouble.reports.iter().take(MAX_NAMED).map(|report| &report.target).collect(),
            trouble,
        }
    }
}

#[derive(Serialize)]
struct Cluster<'a> {
    name: &'a str,
    cells: BTreeMap<&'a str, Cell>,
}

#[derive(Serialize)]
struct Cell {
    worst: Status,
    /// How many targets have that status.
    count: usize,
    total: usize,
}

#[derive(Serialize)]
pub struct HoldCard<'a> {
    #[serde(flatten)]
    hold: &'a Pause,
    text: String,
    command: String,
}

impl<'a> From<&'a Pause> for HoldCard<'a> {
    fn from(hold: &'a Pause) -> Self {
        Self { hold, text: format!("{}: {hold}", hold.selection.described()), command: hold.resume_command() }
    }
}

#[derive(Serialize)]
struct HeldDeletions<'a> {
    commit: &'a Commit,
    count: usize,
    /// The first of the deletions, each with its target.
    objects: Vec<(String, &'a Target)>,
}

impl<'a> Overview<'a> {
    pub fn of(board: &'a Board) -> Self {
        let installation = &board.installation;
        let reports = Vec::from_iter(board.reports().filter(|(report, _)| report.written_by.is_none()));

        let mut troubles = trouble::all(board.reports());
        let more_troubles = keep_first(&mut troubles, MAX_LINES);

        let with_leftovers = reports.iter().filter(|(_, state)| state.leftovers.is_some());
        let mut left_behind = Vec::from_iter(with_leftovers.map(|(report, _)| *report));
        let more_left_behind = keep_first(&mut left_behind, MAX_LINES);

        let mut clusters = grid(&reports);
        let more_clusters = keep_first(&mut clusters, MAX_CLUSTERS);

        let mut rollouts = Vec::from_iter(board.rollouts().map(RolloutCard::from));
        rollouts.sort_by_key(|rollout| !rollout.is_halted);
        let halted = rollouts.iter().filter(|rollout| rollout.is_halted).count();
        let more_rollouts = keep_first(&mut rollouts, MAX_LINES);

        Self {
            head: installation.head.as_ref(),
            total: reports.len(),
            troubled: reports.iter().filter(|(report, _)| report.needs_attention() && !report.shadowed).count(),
            troubles: troubles.into_iter().map(TroubleCard::from).collect(),
            more_troubles,
            poll_outage: installation.poll_outage.as_ref().map(ToString::to_string),
            reconcilers: reports.iter().map(|(report, _)| report.target.reconciler.as_str()).collect(),
            clusters,
            more_clusters,
            rollouts,
            more_rollouts,
            halted,
            holds: installation.holds.iter().filter(|hold| hold.is_lasting()).map(HoldCard::from).collect(),
            held_deletions: held_deletions(&reports),
            left_behind,
            more_left_behind,
            workers: &installation.workers,
            activities: &installation.activities[..installation.activities.len().min(MAX_ACTIVITIES)],
        }
    }
}

impl Cell {
    fn add(&mut self, status: Status) {
        if rank(status) < rank(self.worst) {
            self.worst = status;
            self.count = 0;
        }
        if status == self.worst {
            self.count += 1;
        }
        self.total += 1;
    }
}

/// Returns a row for each cluster, with a cell for each reconciler.
fn grid<'a>(reports: &[(&'a Report, &'a TargetState)]) -> Vec<Cluster<'a>> {
    let mut rows = BTreeMap::<&str, BTreeMap<&str, Cell>>::new();
    for (report, _) in reports {
        let row = rows.entry(report.cluster.as_deref().unwrap_or_default()).or_default();
        let empty = Cell { worst: report.status, count: 0, total: 0 };
        row.entry(&report.target.reconciler).or_insert(empty).add(report.status);
    }
    let mut clusters = Vec::from_iter(rows.into_iter().map(|(name, cells)| Cluster { name, cells }));
    clusters.sort_by_key(|cluster| {
        // All statuses from `planned` on count as equally good, so that those clusters stay in the order of their
        // names.
        let worst = cluster.cells.values().map(|cell| rank(cell.worst).min(rank(Status::Planned))).min();
        (worst, cluster.name.is_empty())
    });
    clusters
}

/// Groups the deletions that the brake holds by the commit that has to be approved.
fn held_deletions<'a>(reports: &[(&'a Report, &'a TargetState)]) -> Vec<HeldDeletions<'a>> {
    let mut by_commit = BTreeMap::new();
    for (report, state) in reports.iter().filter(|(report, _)| report.has(Code::DELETIONS_HELD)) {
        let Some(batch) = state.pending.last() else { continue };
        let commit = &batch.commit;
        let held = by_commit.entry(commit).or_insert(HeldDeletions { commit, count: 0, objects: Vec::new() });
        for action in report.pending_deletions() {
            held.count += 1;
            if held.objects.len() < MAX_LINES {
                held.objects.push((action.to_string(), &report.target));
            }
        }
    }
    by_commit.into_values().collect()
}
