//! `retry`, `pause`, `resume` and `approve`: each stores a decision, and wakes the targets that it concerns.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::{Exit, args, chosen, connect};
use crate::{
    bus::{Approval, Bus, Job, Lane, Pause, Selection, TargetState, Trigger},
    config::Config,
    framework::Registry,
    model::{Commit, Report, Status, Target, clipped},
    status::text::{self, Inert, targets},
};

const MAX_TEXT_BYTES: usize = 500;

pub fn selection(given: &args::Selection, registry: &Registry) -> Result<Selection> {
    chosen(registry, &given.only)?;
    Ok(Selection { only: given.only.iter().cloned().collect(), target: given.target.clone() })
}

/// The last reports of the targets that `selection` includes. A `--target` that names none is an error.
pub async fn selected(bus: &Bus, selection: &Selection) -> Result<Vec<(Report, TargetState)>> {
    let mut reports = bus.last_reports().await?;
    reports.retain(|(report, _)| selection.includes(&report.target));
    ensure!(
        !reports.is_empty() || selection.target.is_none(),
        "no target matches{selection}; `trueup status` lists them"
    );
    Ok(reports)
}

async fn reports(bus: &Bus, keep: impl Fn(&Report) -> bool) -> Result<Vec<Report>> {
    Ok(bus.last_reports().await?.into_iter().map(|(report, _)| report).filter(keep).collect())
}

/// Those that are simply in sync may be thousands, and go where they delay no push.
async fn wake(bus: &Bus, reports: Vec<Report>) -> Result<()> {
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

pub async fn retry(arguments: args::Control, registry: &Registry, config: &Config) -> Result<Exit> {
    let (selection, bus) = (selection(&arguments.selection, registry)?, connect(&arguments.broker, config).await?);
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

pub async fn pause(
    args::Pause { reason, length, by, control }: args::Pause,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    ensure!(!reason.trim().is_empty(), "--reason is empty");
    let (selection, bus) = (selection(&control.selection, registry)?, connect(&control.broker, config).await?);
    let since = Timestamp::now();
    let until = length.map(|length| since.checked_add(length.0)).transpose()?;
    let pause = Pause {
        selection,
        by: clipped(by, MAX_TEXT_BYTES),
        reason: clipped(reason, MAX_TEXT_BYTES),
        since,
        until,
        is_ended: false,
    };
    let matched = selected(&bus, &pause.selection).await?;
    bus.add_pause(&pause).await?;
    text::print(&format!(
        "{} {}\nRuns that have begun to write still finish their creates and updates.\n",
        targets(matched.len()),
        Inert(&pause.to_string())
    ));
    let matched = matched.into_iter().map(|(report, _)| report);
    // Those that an earlier pause holds have to learn of the new expiry.
    wake(&bus, matched.filter(|report| report.status == Status::Held).collect()).await.map(|()| Exit::Fine)
}

pub async fn resume(
    args::Resume { all, global, control }: args::Resume,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let (selection, bus) = (selection(&control.selection, registry)?, connect(&control.broker, config).await?);
    if selection.is_everything() && !all && !global {
        let pauses = bus.pauses().await?;
        text::print(&text::pauses(&pauses));
        ensure!(pauses.is_empty(), "nothing was resumed; name a pause as shown above, or end everyone's with --all");
        text::print("Nothing is paused.\n");
        return Ok(Exit::Fine);
    }
    let ended = bus.end_pauses(|other| if global { other.is_everything() } else { selection.covers(other) }).await?;
    let left = bus.pauses().await?;
    if ended.is_empty() {
        selected(&bus, &selection).await?;
    }
    // Also those that are not held yet, since a run under way may have seen the pause.
    wake(&bus, reports(&bus, |report| ended.iter().any(|pause| pause.selection.includes(&report.target))).await?)
        .await?;
    ensure!(
        !ended.is_empty() || left.is_empty(),
        "the selection covers no whole pause; `trueup status` shows how to end each"
    );
    let named: String = ended
        .iter()
        .map(|pause| format!("  {}\n", Inert(&format!("{} {pause}", pause.selection.described()))))
        .collect();
    text::print(&format!("Pauses ended: {}.\n{named}{}", ended.len(), text::pauses(&left)));
    Ok(Exit::Fine)
}

pub async fn approve(args::Approve { commit, by, broker }: args::Approve, config: &Config) -> Result<Exit> {
    ensure!(commit.len() >= 7, "give at least seven digits of the commit");
    let (start, bus) = (commit.to_ascii_lowercase(), connect(&broker, config).await?);
    let (mut commits, mut charged) = (BTreeSet::from_iter(start.parse::<Commit>().ok()), BTreeSet::new());
    for (report, state) in bus.last_reports().await? {
        for charge in state.pending.into_iter().filter(|charge| charge.commit.as_str().starts_with(&start)) {
            commits.insert(charge.commit);
            charged.insert(report.target.clone());
        }
    }
    let [commit] = &Vec::from_iter(commits)[..] else {
        bail!("no deletions are held for exactly one commit that starts with {start}; see `trueup status --failing`")
    };
    let ledger = bus.ledger(commit).await?.value;
    ensure!(
        ledger.is_some() || !charged.is_empty(),
        "commit {commit} has not been the head, so it has nothing to approve"
    );
    bus.approve(commit, &Approval { by: clipped(by, MAX_TEXT_BYTES), at: Timestamp::now() }).await?;

    text::print(&format!("Approved {}, which has deletions waiting in {}.\n", commit.short(), targets(charged.len())));
    // A run under way may be about to report a hold.
    let affected = match &ledger {
        Some(ledger) => bus.all_ledger_targets(ledger).await?,
        None => Vec::new(),
    };
    bus.wake_all(
        Lane::Resync,
        Trigger::Command,
        affected.into_iter().filter(|target| !charged.contains(target)).collect(),
    )
    .await?;
    bus.wake_all(Lane::Changes, Trigger::Command, charged.into_iter().collect()).await.map(|()| Exit::Fine)
}
