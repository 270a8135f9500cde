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
    model::{Action, Activity, ActivityKind, Code, Commit, Owner, Report, Status, Target, clipped},
    repo::History,
    status::text::{self, targets},
};

pub const MAX_TEXT_BYTES: usize = 500;

/// Connects to the broker, and works out which targets the flags select.
pub async fn open(control: &args::Control, registry: &Registry, config: &Config) -> Result<(Selection, Bus)> {
    let args::Selection { only, target, app } = &control.selection;
    chosen(registry, only)?;
    let bus = connect(&control.broker, config).await?;
    let apps = match app {
        Some(glob) => Some(matching_apps(&bus, glob).await?),
        None => None,
    };
    let selection = Selection { only: only.iter().cloned().collect(), target: target.clone(), apps };
    Ok((selection, bus))
}

/// A glob that matches no app is an error, unless a hold was made with it. That hold can then still be ended.
async fn matching_apps(bus: &Bus, glob: &Pattern) -> Result<Apps> {
    let matched = reports(bus, |report| Pattern::admits(Some(glob), report.app())).await?;
    if matched.is_empty() {
        let has_glob = |hold: &Pause| hold.selection.apps.as_ref().is_some_and(|it| it.glob.as_str() == glob.as_str());
        let holds = bus.pauses().await?;
        ensure!(holds.iter().any(has_glob), "no target belongs to an app that matches `{}`", glob.as_str());
    }
    Ok(Apps { glob: glob.clone(), targets: matched.into_iter().map(|report| report.target).collect() })
}

/// Turns a revision or an abbreviated id into the digits that the commit's id starts with.
pub fn commit_prefix(given: &str) -> Result<String> {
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

/// Returns the owner of the reports, if they all belong to one app.
fn common_owner(reports: &[Report]) -> Option<Owner> {
    let owner = reports.first()?.owner.clone()?;
    let is_common = reports.iter().all(|report| report.app() == Some(owner.app.as_str()));
    is_common.then_some(owner)
}

/// Returns the cluster of the reports, if they are all on one.
fn common_cluster(reports: &[Report]) -> Option<String> {
    let cluster = reports.first()?.cluster.clone()?;
    let is_common = reports.iter().all(|report| report.cluster.as_ref() == Some(&cluster));
    is_common.then_some(cluster)
}

/// Tells the bots of `activity`. It names the common owner and cluster of its targets, so that a route can match it.
pub async fn announce(bus: &Bus, activity: Activity, concerned: &[Report]) -> Result<()> {
    let owner = common_owner(concerned);
    let cluster = common_cluster(concerned);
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
    announce(&bus, why.added_to(selection.activity(ActivityKind::Dismissal, &why.by)), &listed).await?;
    text::print(&format!("Dismissed the leftovers of {}. Nothing is deleted.\n", targets(listed.len())));
    wake(&bus, listed).await?;
    Ok(Exit::Fine)
}

pub async fn reports(bus: &Bus, keep: impl Fn(&Report) -> bool) -> Result<Vec<Report>> {
    Ok(bus.last_reports().await?.into_iter().map(|(report, _)| report).filter(keep).collect())
}

/// Wakes the targets. Those that are in sync may be thousands, so they go in the lane where they delay no push.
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

/// Wakes the few targets that somebody has named in an incident, ahead of all routine checks.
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
    let start = commit_prefix(&commit)?;
    let bus = connect(&broker, config).await?;
    let mut commits = BTreeSet::from_iter(start.parse::<Commit>().ok());
    let mut waiting = BTreeSet::new();
    let mut held = Vec::new();
    for (report, state) in bus.last_reports().await? {
        for batch in state.pending.into_iter().filter(|batch| batch.commit.as_str().starts_with(&start)) {
            commits.insert(batch.commit);
            if waiting.insert(report.target.clone()) {
                held.push(report.clone());
            }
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
    let deletions = held.iter().flat_map(Report::pending_deletions);
    let approval = Activity {
        commit: Some(commit.clone()),
        objects: deletions.take(Activity::MAX_NAMED).map(Action::object).collect(),
        targets: waiting.iter().take(Activity::MAX_NAMED).map(Target::to_string).collect(),
        ..why.added_to(Activity::new(ActivityKind::Approval, &why.by))
    };
    announce(&bus, approval, &held).await?;

    text::print(&format!("Approved {}, which has deletions waiting in {}.\n", commit.short(), targets(waiting.len())));
    // The commit's other targets are woken too, since a run under way may be about to report a hold.
    let affected = match &ledger {
        Some(ledger) => bus.all_ledger_targets(ledger).await?,
        None => Vec::new(),
    };
    let others = affected.into_iter().filter(|target| !waiting.contains(target)).collect();
    bus.wake_all(Lane::Resync, Trigger::Command, others).await?;
    bus.wake_all(Lane::Changes, Trigger::Command, waiting.into_iter().collect()).await?;
    Ok(Exit::Fine)
}
