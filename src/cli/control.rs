//! `retry`, `approve` and `dismiss`, and what they share with the commands that hold targets. Each stores a decision,
//! says who made it, and wakes the targets that it concerns.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::{Exit, args, chosen, connect};
use crate::{
    bus::{Approval, Apps, Bus, Job, Lane, Pause, Selection, TargetState, Trigger},
    config::{Config, Pattern},
    framework::Registry,
    model::{Action, Activity, Code, Commit, Deed, Report, Status, Target, clipped},
    repo::History,
    status::text::{self, targets},
};

pub const MAX_TEXT_BYTES: usize = 500;

/// Connects, and works out which targets the flags select.
pub async fn open(control: &args::Control, registry: &Registry, config: &Config) -> Result<(Selection, Bus)> {
    let args::Selection { only, target, app } = &control.selection;
    chosen(registry, only)?;
    let bus = connect(&control.broker, config).await?;
    let mut selection = Selection { only: only.iter().cloned().collect(), target: target.clone(), apps: None };
    if let Some(glob) = app {
        let own = reports(&bus, |report| Pattern::admits(Some(glob), report.app())).await?;
        let has_hold = async || {
            let is_its =
                |hold: &Pause| hold.selection.apps.as_ref().is_some_and(|it| it.glob.as_str() == glob.as_str());
            anyhow::Ok(bus.pauses().await?.iter().any(is_its))
        };
        ensure!(!own.is_empty() || has_hold().await?, "no target belongs to an app that matches `{}`", glob.as_str());
        selection.apps = Some(Apps { glob: glob.clone(), targets: own.into_iter().map(|it| it.target).collect() });
    }
    Ok((selection, bus))
}

/// The digits that the id starts with, of the commit that somebody has named.
pub fn commit_start(given: &str) -> Result<String> {
    if let Ok(commit) = History::around(Path::new(".")).and_then(|history| history.resolve(given)) {
        return Ok(commit.to_string());
    }
    let is_id = Commit::is_abbreviation(given);
    ensure!(is_id, "`{given}` is neither seven or more digits of a commit, nor a revision of the repository here");
    Ok(given.to_ascii_lowercase())
}

/// The last reports of the targets that `selection` includes. A `--target` that names none is an error.
pub async fn selected(bus: &Bus, selection: &Selection) -> Result<Vec<(Report, TargetState)>> {
    let mut reports = bus.last_reports().await?;
    reports.retain(|(report, _)| selection.includes(&report.target));
    ensure!(
        !reports.is_empty() || selection.target.is_none(),
        "no target matches{selection}; `trueup status --all` lists them"
    );
    Ok(reports)
}

/// Tells the bots. If all that it concerns has one owner or cluster, their routes can take it.
pub async fn announce(bus: &Bus, activity: Activity, concerned: &[Report]) -> Result<()> {
    let first = concerned.first();
    let owner = first
        .and_then(|first| first.owner.clone())
        .filter(|owner| concerned.iter().all(|other| other.owner.as_ref().is_some_and(|other| other.app == owner.app)));
    let cluster = first
        .and_then(|first| first.cluster.clone())
        .filter(|cluster| concerned.iter().all(|other| other.cluster.as_ref() == Some(cluster)));
    let by = clipped(activity.by.clone(), MAX_TEXT_BYTES);
    let reason = activity.reason.clone().map(|reason| clipped(reason, MAX_TEXT_BYTES));
    let account = bus.account().map(|account| clipped(account.into(), MAX_TEXT_BYTES));
    bus.record_activity(&Activity { owner, cluster, by, account, reason, ..activity }).await
}

pub async fn dismiss(
    args::Dismiss { why, control }: args::Dismiss,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let (selection, bus) = open(&control, registry, config).await?;
    let listed = reports(&bus, |report| report.has(Code::LEFT_BEHIND) && selection.includes(&report.target)).await?;
    ensure!(!listed.is_empty(), "no leftovers match{selection}; `trueup status` lists them");
    announce(&bus, why.added_to(selection.activity(Deed::Dismissal, &why.by)), &listed).await?;
    text::print(&format!("Dismissed the leftovers of {}. Nothing is deleted.\n", targets(listed.len())));
    wake(&bus, listed).await.map(|()| Exit::Fine)
}

pub async fn reports(bus: &Bus, keep: impl Fn(&Report) -> bool) -> Result<Vec<Report>> {
    Ok(bus.last_reports().await?.into_iter().map(|(report, _)| report).filter(keep).collect())
}

/// Those that are simply in sync may be thousands, and go where they delay no push.
pub async fn wake(bus: &Bus, reports: Vec<Report>) -> Result<()> {
    let (git, others): (Vec<_>, Vec<_>) =
        reports.into_iter().partition(|report| report.target.reconciler == Target::GIT);
    if !git.is_empty() {
        bus.wake(&Job::Dispatch).await?;
    }
    let (quiet, urgent): (Vec<_>, Vec<_>) = others.into_iter().partition(|report| report.status == Status::InSync);
    for (lane, reports) in [(Lane::Changes, urgent), (Lane::Resync, quiet)] {
        bus.wake_all(lane, Trigger::Command, reports.into_iter().map(|report| report.target).collect()).await?;
    }
    Ok(())
}

/// For the few targets that somebody has named in an incident. They queue behind no routine check.
pub async fn wake_now(bus: &Bus, reports: Vec<Report>) -> Result<()> {
    let targets = reports.into_iter().map(|report| report.target).filter(|target| target.reconciler != Target::GIT);
    bus.wake_all(Lane::Changes, Trigger::Command, targets.collect()).await
}

pub async fn retry(arguments: args::Control, registry: &Registry, config: &Config) -> Result<Exit> {
    let (selection, bus) = open(&arguments, registry, config).await?;
    let chosen = reports(&bus, |report| {
        if selection.is_everything() { report.status.is_error() } else { selection.includes(&report.target) }
    })
    .await?;
    ensure!(!chosen.is_empty() || selection.is_everything(), "no target matches{selection}");
    let count = chosen.len();
    wake(&bus, chosen).await?;
    text::print(&format!("Woke {}.\n", targets(count)));
    Ok(Exit::Fine)
}

pub async fn approve(args::Approve { commit, why, broker }: args::Approve, config: &Config) -> Result<Exit> {
    let start = commit_start(&commit)?;
    let bus = connect(&broker, config).await?;
    let mut commits = BTreeSet::from_iter(start.parse::<Commit>().ok());
    let mut waiting = BTreeSet::new();
    let mut held = Vec::new();
    for (report, state) in bus.last_reports().await? {
        for batch in state.pending.into_iter().filter(|batch| batch.commit.as_str().starts_with(&start)) {
            commits.insert(batch.commit);
            held.extend(waiting.insert(report.target.clone()).then(|| report.clone()));
        }
    }
    let [commit] = &Vec::from_iter(commits)[..] else {
        bail!("no deletions are held for exactly one commit that starts with {start}; see `trueup status --failing`")
    };
    let ledger = bus.ledger(commit).await?.value;
    ensure!(
        ledger.is_some() || !waiting.is_empty(),
        "commit {commit} has not been the head, so it has nothing to approve"
    );
    bus.approve(commit, &Approval { by: clipped(why.by.clone(), MAX_TEXT_BYTES), at: Timestamp::now() }).await?;
    let approval = Activity {
        commit: Some(commit.clone()),
        objects: held
            .iter()
            .flat_map(Report::pending_deletions)
            .take(Activity::MAX_NAMED)
            .map(Action::object)
            .collect(),
        targets: waiting.iter().take(Activity::MAX_NAMED).map(Target::to_string).collect(),
        ..why.added_to(Activity::new(Deed::Approval, &why.by))
    };
    announce(&bus, approval, &held).await?;

    text::print(&format!("Approved {}, which has deletions waiting in {}.\n", commit.short(), targets(waiting.len())));
    // A run under way may be about to report a hold.
    let affected = match &ledger {
        Some(ledger) => bus.all_ledger_targets(ledger).await?,
        None => Vec::new(),
    };
    bus.wake_all(
        Lane::Resync,
        Trigger::Command,
        affected.into_iter().filter(|target| !waiting.contains(target)).collect(),
    )
    .await?;
    bus.wake_all(Lane::Changes, Trigger::Command, waiting.into_iter().collect()).await.map(|()| Exit::Fine)
}
