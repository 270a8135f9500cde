//! One commit's view.

use anyhow::Result;
use serde::Serialize;

use super::{
    board::Board,
    paging::{PAGE, keep_first},
};
use crate::{
    bus::{Bus, Ledger},
    model::{Change, Commit, CommitInfo, Release, Summary, Target, Verdict},
    status::progress::{Arrival, Progress},
};

/// What the broker knows of a commit of the data.
pub enum DataCommit {
    Pushed { commit: Commit, ledger: Box<Ledger>, targets: Vec<Target> },
    Planned(Commit),
    Unknown,
}

/// Finds the commit of the data whose id begins with `start`, if there is exactly one.
pub async fn resolve(bus: &Bus, start: &str) -> Result<Option<Commit>> {
    if let Ok(commit) = start.parse() {
        return Ok(Some(commit));
    }
    let mut found = bus.commits_starting(start).await?;
    let is_unambiguous = found.len() == 1 && start.len() >= 7;
    Ok(if is_unambiguous { found.pop_first() } else { None })
}

pub async fn look_up(bus: &Bus, start: &str) -> Result<DataCommit> {
    let Some(commit) = resolve(bus, start).await? else { return Ok(DataCommit::Unknown) };
    if let Some(ledger) = bus.ledger_with(&commit).await? {
        return Ok(DataCommit::Pushed {
            commit,
            targets: bus.all_ledger_targets(&ledger).await?,
            ledger: ledger.into(),
        });
    }
    Ok(if bus.plan(&commit).await?.is_some() { DataCommit::Planned(commit) } else { DataCommit::Unknown })
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Repository {
    Data,
    Service,
}

#[derive(Serialize)]
pub struct CommitView<'a> {
    of: Repository,
    commit: Commit,
    authored: Option<&'a CommitInfo>,
    /// The summary of the push that brought the commit. That push may have another commit as its head.
    summary: Summary,
    /// The verdict is null while the commit is on its way.
    verdict: Option<Verdict>,
    done: usize,
    /// The commit's targets, the worst first.
    rows: Vec<ArrivalRow<'a>>,
    /// The targets that deploy the same repository at another `ref`, and have not had the commit.
    not_yet: Vec<Elsewhere<'a>>,
    more_not_yet: usize,
}

#[derive(Serialize)]
struct ArrivalRow<'a> {
    #[serde(flatten)]
    target: Target,
    /// The verdict is null while the target has not met the commit.
    verdict: Option<Verdict>,
    why: Option<&'a str>,
    sequels: Vec<(&'static str, &'a Change)>,
}

#[derive(Serialize)]
struct Elsewhere<'a> {
    #[serde(flatten)]
    target: &'a Target,
    release: &'a Release,
}

impl<'a> CommitView<'a> {
    pub fn of_push(board: &'a Board, commit: &Commit, ledger: &Ledger, targets: &'a [Target]) -> Self {
        let mut progress = Progress::of_push(ledger, targets.iter().map(|target| (target, board.states.get(target))));
        // The board may never have seen a target that has gone, and the ledger has counted it.
        if ledger.published && progress.summary.removed + progress.summary.pending_count <= ledger.summary.removed {
            progress.summary.removed += std::mem::take(&mut progress.summary.pending_count);
            progress.summary.pending.clear();
        }
        Self::new(Repository::Data, commit, progress)
    }

    pub fn of_release(board: &'a Board, commit: &Commit) -> Option<Self> {
        let progress = Progress::of_release(commit, board.reports())?;
        let releases = progress.arrivals.iter().flat_map(|arrival| &arrival.report.facts.releases);
        let own = progress.arrivals.iter().find_map(|arrival| match &arrival.outcome?.change {
            Change::Service { url, .. } => Some(url),
            _ => None,
        });
        let url = own.or(releases.map(|release| &release.url).next());
        let is_counted = |target: &Target| {
            progress.summary.pending.contains(target) || progress.arrivals.iter().any(|it| it.report.target == *target)
        };
        let mut not_yet = Vec::new();
        for (report, _) in board.reports() {
            let Some(release) = report.facts.releases.iter().find(|release| Some(&release.url) == url) else {
                continue;
            };
            if report.is_authoritative() && !is_counted(&report.target) {
                not_yet.push(Elsewhere { target: &report.target, release });
            }
        }
        let more_not_yet = keep_first(&mut not_yet, PAGE);
        Some(Self { not_yet, more_not_yet, ..Self::new(Repository::Service, commit, progress) })
    }

    fn new(of: Repository, commit: &Commit, progress: Progress<'a>) -> Self {
        let verdict = progress.verdict();
        let authored = progress.authored(commit);
        let Progress { summary, arrivals, .. } = progress;
        let done = arrivals.iter().filter(|arrival| arrival.verdict >= Verdict::Planned).count() + summary.removed;
        let arrived = |arrival: &Arrival<'a>| ArrivalRow {
            target: arrival.report.target.clone(),
            verdict: Some(arrival.verdict),
            why: arrival.why(),
            sequels: arrival.sequels(),
        };
        let pending =
            |target: &Target| ArrivalRow { target: target.clone(), verdict: None, why: None, sequels: Vec::new() };
        let mut rows = Vec::from_iter(arrivals.iter().map(arrived).chain(summary.pending.iter().map(pending)));
        rows.sort_by_key(|row| row.verdict.unwrap_or(Verdict::Waiting));
        rows.truncate(PAGE);
        Self {
            of,
            commit: commit.clone(),
            authored,
            summary,
            verdict,
            done,
            rows,
            not_yet: Vec::new(),
            more_not_yet: 0,
        }
    }
}
