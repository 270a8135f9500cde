//! What is wrong now. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{board::Board, waves::Drawn};
use crate::{
    bus::{Pause, Presence},
    model::{Activity, Code, Commit, Finding, Report, Status, Target},
    status::trouble::{self, Trouble},
};

const MAX_LINES: usize = 50;
const MAX_NAMED: usize = 3;
const MAX_CLUSTERS: usize = 200;

/// The worst first.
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
    /// Those that need somebody, and are not shadowed.
    troubled: usize,
    /// Failures of one cause are one line.
    troubles: Vec<TroubleCard<'a>>,
    more_troubles: usize,
    /// Set while rotations are not seen.
    poll_outage: Option<String>,
    reconcilers: BTreeSet<&'a str>,
    /// The worst first. The one with no name has the targets that are on no cluster.
    clusters: Vec<Cluster<'a>>,
    more_clusters: usize,
    rollouts: Vec<Drawn<'a>>,
    more_rollouts: usize,
    halted: usize,
    holds: Vec<Held<'a>>,
    held_deletions: Vec<Deletions<'a>>,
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
    /// The first few.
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
    /// How many have that status.
    count: usize,
    total: usize,
}

#[derive(Serialize)]
pub struct Held<'a> {
    #[serde(flatten)]
    hold: &'a Pause,
    text: String,
    command: String,
}

impl<'a> From<&'a Pause> for Held<'a> {
    fn from(hold: &'a Pause) -> Self {
        Self { hold, text: format!("{}: {hold}", hold.selection.described()), command: hold.resume_command() }
    }
}

#[derive(Serialize)]
struct Deletions<'a> {
    commit: &'a Commit,
    count: usize,
    /// The first of them, each with its target.
    objects: Vec<(String, &'a Target)>,
}

impl<'a> Overview<'a> {
    pub fn of(board: &'a Board) -> Self {
        let mut clusters = BTreeMap::<_, BTreeMap<_, Cell>>::new();
        let mut deletions = BTreeMap::new();
        let mut total = 0;
        let mut troubled = 0;
        let mut left_behind = Vec::new();
        for (report, state) in board.reports().filter(|(report, _)| report.written_by.is_none()) {
            let status = report.status;
            let row = clusters.entry(report.cluster.as_deref().unwrap_or_default()).or_default();
            let cell = row.entry(&*report.target.reconciler).or_insert(Cell { worst: status, count: 0, total: 0 });
            if rank(status) < rank(cell.worst) {
                (cell.worst, cell.count) = (status, 0);
            }
            cell.count += usize::from(status == cell.worst);
            cell.total += 1;
            total += 1;
            left_behind.extend(state.leftovers.as_ref().map(|_| report));
            troubled += usize::from(report.needs_attention() && !report.shadowed);
            if let Some(batch) = state.pending.last().filter(|_| report.has(Code::DELETIONS_HELD)) {
                let held = deletions.entry(&batch.commit).or_insert(Deletions {
                    commit: &batch.commit,
                    count: 0,
                    objects: Vec::new(),
                });
                held.count += report.pending_deletions().count();
                let room = MAX_LINES.saturating_sub(held.objects.len());
                held.objects
                    .extend(report.pending_deletions().take(room).map(|action| (action.to_string(), &report.target)));
            }
        }
        let mut troubles = trouble::all(board.reports());
        let more_troubles = troubles.drain(troubles.len().min(MAX_LINES)..).count();
        let more_left_behind = left_behind.drain(left_behind.len().min(MAX_LINES)..).count();
        let reconcilers = clusters.values().flat_map(|cells| cells.keys().copied()).collect();
        let mut clusters: Vec<_> = clusters.into_iter().map(|(name, cells)| Cluster { name, cells }).collect();
        clusters.sort_by_key(|cluster| {
            (
                cluster.cells.values().map(|cell| rank(cell.worst).min(rank(Status::Planned))).min(),
                cluster.name.is_empty(),
            )
        });
        let more_clusters = clusters.len().saturating_sub(MAX_CLUSTERS);
        clusters.truncate(MAX_CLUSTERS);
        let rest = &board.rest;
        let mut rollouts = Vec::from_iter(board.rollouts().map(Drawn::from));
        rollouts.sort_by_key(|rollout| !rollout.is_halted);
        let halted = rollouts.iter().filter(|rollout| rollout.is_halted).count();
        let more_rollouts = rollouts.drain(rollouts.len().min(MAX_LINES)..).count();
        Self {
            rollouts,
            more_rollouts,
            halted,
            head: rest.head.as_ref(),
            holds: rest.holds.iter().filter(|hold| hold.is_lasting()).map(Held::from).collect(),
            held_deletions: deletions.into_values().collect(),
            workers: &rest.workers,
            activities: &rest.activities[..rest.activities.len().min(8)],
            total,
            troubled,
            troubles: troubles.into_iter().map(TroubleCard::from).collect(),
            more_troubles,
            more_left_behind,
            poll_outage: rest.poll_outage.as_ref().map(ToString::to_string),
            reconcilers,
            clusters,
            more_clusters,
            left_behind,
        }
    }
}
