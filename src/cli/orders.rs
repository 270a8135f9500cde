//! `rollback` and `rerun`. Each gives a target an order, and waits for what comes of it.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{
    args, connect,
    control::{MAX_TEXT_BYTES, announce, wake_now},
    exit::Exit,
    holds::hold,
    rollback_choice::{self, Candidate, DEPLOY},
};
use crate::{
    bus::{Bus, Hold, Pause, Selection, TargetState},
    config::{Config, Span},
    model::{Code, Commit, Release, Report, Status, Target, clipped},
    status::text::{self, Inert},
};

const UNDONE_BY_ENGINE: [&str; 2] = ["resources", "secret-sync"];
const POLL: Duration = Duration::from_millis(200);
/// One failed run may be a conflict that the next gets past.
const MAX_FAILURES: u32 = 3;
/// A Job that could not be started by then must not run at some later day, when nobody expects it.
const RERUN_LIFETIME: Span = Span(Duration::from_secs(15 * 60));

pub async fn rollback(arguments: args::Rollback, config: &Config) -> Result<Exit> {
    ensure!(arguments.to.as_deref().is_none_or(Commit::is_abbreviation), "--to needs seven or more digits of a commit");
    let bus = connect(&arguments.order.broker, config).await?;
    let mut selected = Vec::from_iter(bus.last_reports().await?.into_iter().map(Candidate::new));
    selected.retain(|candidate| is_selected(&candidate.report, &arguments));
    if let Some(name) = arguments.name.as_ref().filter(|_| selected.is_empty()) {
        deployed(&bus, name).await?;
    }
    ensure!(!selected.is_empty(), "trueup deploys no such target; `trueup status` lists what it does");
    if arguments.release {
        return release(&bus, selected.into_iter().map(|candidate| candidate.report).collect(), &arguments.order.why)
            .await;
    }
    let to = arguments.to.as_ref().map(|start| start.to_ascii_lowercase());
    let is_named = to.is_some() || arguments.name.is_some() && selected.iter().all(Candidate::is_deploy);
    let rollouts = Vec::from_iter(bus.all_waves().await?.into_iter().flat_map(|waves| waves.rollouts));
    let chosen = if is_named { selected } else { rollback_choice::meant(selected, &rollouts)? };
    if chosen.is_empty() {
        text::print("Nothing was rolled back, since the change has not reached these targets, or is undone already.\n");
        return Ok(Exit::Rejected);
    }
    for candidate in &chosen {
        text::print(&match candidate.undo() {
            Some(undo) => {
                format!("{}\n  back to {}\n", Inert(&candidate.report.target.to_string()), Inert(&undo.to_string()))
            }
            None => intention(&candidate.report, to.as_deref()),
        });
    }
    if arguments.dry_run {
        let has_earlier =
            |it: &Candidate| it.undo().is_some() || it.report.facts.releases.iter().any(|one| one.previous.is_some());
        return Ok(if to.is_some() || chosen.iter().any(has_earlier) { Exit::Fine } else { Exit::Rejected });
    }
    let mut orders = Vec::new();
    for candidate @ Candidate { report, .. } in &chosen {
        let order = hold(Hold::Rollback, Selection::exactly(&report.target), &arguments.order.why, None)?;
        let order = Pause { to: to.clone(), ..order.rolling_back(report, candidate.undo()) };
        give(&bus, &order, report).await?;
        orders.push((&report.target, order));
    }
    let waits = orders.iter().map(|(target, order)| {
        let judge = if order.undo.is_some() { undo_outcome } else { rollback_outcome };
        outcome(&bus, target, order, arguments.timeout.0, judge)
    });
    Ok(try_join_all(waits).await?.into_iter().max().unwrap_or_default())
}

pub async fn rerun(arguments: args::Rerun, config: &Config) -> Result<Exit> {
    let bus = connect(&arguments.order.broker, config).await?;
    let report = deployed(&bus, &arguments.target).await?;
    let order = Pause {
        job: Some(clipped(arguments.job, MAX_TEXT_BYTES)),
        ..hold(Hold::Rerun, Selection::exactly(&report.target), &arguments.order.why, Some(RERUN_LIFETIME))?
    };
    give(&bus, &order, &report).await?;
    outcome(&bus, &report.target, &order, arguments.timeout.0, rerun_outcome).await
}

fn is_selected(report: &Report, arguments: &args::Rollback) -> bool {
    let app = report.owner.as_ref().map(|owner| &owner.app);
    let reconciler = &*report.target.reconciler;
    (reconciler == DEPLOY || arguments.to.is_none() && UNDONE_BY_ENGINE.contains(&reconciler))
        && !report.dry_run
        && arguments.only.as_ref().is_none_or(|only| only == reconciler)
        && arguments.name.as_ref().is_none_or(|name| *name == report.target.name)
        && arguments.target.as_ref().is_none_or(|glob| glob.covers(&report.target.name))
        && arguments.app.as_ref().is_none_or(|glob| app.is_some_and(|app| glob.covers(app)))
}

async fn deployed(bus: &Bus, name: &str) -> Result<Report> {
    let report = bus.target_state(&Target::new(DEPLOY, name)).await?.and_then(|state| state.report);
    ensure!(report.as_ref().is_none_or(|report| !report.dry_run), "`{name}` is shadowed, so trueup does not deploy it");
    report.ok_or_else(|| {
        anyhow::anyhow!("trueup does not deploy `{name}`; `trueup status --only deploy` lists what it does")
    })
}

async fn give(bus: &Bus, order: &Pause, report: &Report) -> Result<()> {
    bus.add_pause(order).await?;
    tell(bus, order, report).await
}

async fn tell(bus: &Bus, order: &Pause, report: &Report) -> Result<()> {
    announce(bus, order.activity(), std::slice::from_ref(report)).await?;
    wake_now(bus, vec![report.clone()]).await
}

/// The deploy record holds a rollback too, so that it outlasts the broker's data. So its end is an order of its own.
async fn release(bus: &Bus, chosen: Vec<Report>, why: &args::Why) -> Result<Exit> {
    let holds = bus.pauses().await?;
    let is_held =
        |report: &Report| report.has(Code::ROLLED_BACK) || Pause::rollback_of(&holds, &report.target).is_some();
    let held = Vec::from_iter(chosen.into_iter().filter(is_held));
    ensure!(!held.is_empty(), "no such target is rolled back");
    for report in held {
        let [by, reason] =
            [why.by.clone(), why.reason.clone().unwrap_or_default()].map(|text| clipped(text, MAX_TEXT_BYTES));
        bus.end_pauses(|hold| hold.kind == Hold::Rollback && hold.selection.includes(&report.target)).await?;
        let order = Pause::new(Hold::Release, Selection::exactly(&report.target), by, reason);
        if report.target.reconciler == DEPLOY {
            bus.add_pause(&order).await?;
        }
        tell(bus, &order, &report).await?;
        text::print(&format!("{}: released, so it goes back to what the data say\n", Inert(&report.target.name)));
    }
    Ok(Exit::Fine)
}

/// What each entry goes from and to, as of the target's last run.
fn intention(report: &Report, to: Option<&str>) -> String {
    let line = |release: &Release| {
        let from = release.deployed.as_ref()?.short();
        let course = match (to, &release.previous) {
            (Some(start), _) => format!("{from} → {start}, if it has had that commit"),
            (None, Some(previous)) => format!("{from} → {previous}"),
            (None, None) => format!("stays at {from}"),
        };
        Some(format!("  {}\n", Inert(&format!("{}: {course}", release.entry))))
    };
    let mut lines: String = report.facts.releases.iter().filter_map(line).collect();
    if to.is_none() && report.facts.releases.iter().all(|release| release.previous.is_none()) {
        lines += "  no earlier release is on record as healthy; --to COMMIT names one that is not\n";
    }
    format!("{}\n{lines}", Inert(&report.target.name))
}

/// A target's last run since an order was given.
struct Answer<'a> {
    report: &'a Report,
    order: &'a Pause,
    is_in_force: bool,
    /// When the newest rollback that the engine has carried out was ordered.
    undone_at: Option<jiff::Timestamp>,
}

/// How an order has ended, in words.
type Outcome = Option<(Exit, &'static str)>;

fn rollback_outcome(Answer { report, order, is_in_force, .. }: Answer<'_>) -> Outcome {
    let held = Vec::from_iter(report.facts.releases.iter().filter(|one| one.rolled_back_at >= Some(order.since)));
    if held.is_empty() {
        return (!is_in_force).then_some((Exit::Rejected, "nothing was rolled back"));
    }
    let is_written = report.actions.iter().all(|action| action.done);
    let is_under_way = !report.actions.is_empty() || report.has(Code::ROLLOUT_UNDER_WAY);
    match report.status {
        Status::Rejected if is_written && held.iter().all(|one| one.healthy) => {
            Some((Exit::Fine, "rolled back, and healthy"))
        }
        // Another entry's fault rejects the target too.
        Status::Rejected if is_written && is_under_way && !held.iter().any(|one| one.failing) => None,
        Status::Rejected => Some((Exit::Rejected, "the rollback has failed")),
        Status::Held if report.has(Code::DELETIONS_HELD) => Some((Exit::Held, "the rollback waits for an approval")),
        Status::InSync => Some((Exit::Fine, "rolled back, and healthy")),
        _ if is_written && held.iter().all(|one| one.healthy) => Some((Exit::Fine, "rolled back, and healthy")),
        _ => None,
    }
}

fn undo_outcome(Answer { report, order, is_in_force, undone_at }: Answer<'_>) -> Outcome {
    if undone_at < Some(order.since) {
        return (!is_in_force).then_some((Exit::Rejected, "nothing was rolled back"));
    }
    match report.status {
        Status::Rejected => Some((Exit::Rejected, "the rollback has failed")),
        Status::Held if report.has(Code::DELETIONS_HELD) => Some((Exit::Held, "the rollback waits for an approval")),
        Status::Failed => None,
        _ if report.has(Code::DELETIONS_COUNTING) => None,
        _ => Some((Exit::Fine, "rolled back")),
    }
}

fn rerun_outcome(Answer { report, order, is_in_force, .. }: Answer<'_>) -> Outcome {
    if report.facts.rerun_at < Some(order.since) {
        return (!is_in_force).then_some((Exit::Rejected, "nothing was run"));
    }
    let is_settled =
        report.actions.is_empty() && !report.facts.awaits_verdict() && !report.has(Code::ROLLOUT_UNDER_WAY);
    match report.status {
        Status::Rejected => Some((Exit::Rejected, "the Job was run again, and the deploy is not healthy")),
        Status::InSync | Status::Waiting if is_settled => {
            Some((Exit::Fine, "the Job has succeeded, and the deploy is healthy"))
        }
        _ => None,
    }
}

async fn outcome(
    bus: &Bus,
    target: &Target,
    order: &Pause,
    timeout: Duration,
    judge: fn(Answer<'_>) -> Outcome,
) -> Result<Exit> {
    let deadline = Instant::now() + timeout;
    let first = bus.target_state(target).await?.map(|state| state.revision);
    let mut was_ended = false;
    loop {
        let holds = bus.pauses().await?;
        if let Some(pause) = Pause::holding(&holds, target) {
            let cure = pause.exempt_command(&order.selection);
            let words = format!("{}: nothing is written yet, since it is {pause}", target.name);
            text::print(&format!("{}\nTo let it out: {}\n", Inert(&words), Inert(&cure)));
            return Ok(Exit::Held);
        }
        let state = bus.target_state(target).await?;
        let TargetState { report, run, revision, staging, .. } = state.unwrap_or_default();
        let undone_at = staging.and_then(|staging| staging.undone_at);
        // A run ends an order just before it stores its report, so the order counts as ended one look later.
        let is_in_force = !was_ended || bus.is_running(target).await?;
        was_ended = !holds.iter().any(|hold| hold.is_order(order.since, target));
        let judged = report.as_ref().and_then(|report| judge(Answer { report, order, is_in_force, undone_at }));
        let has_failed = Some(revision) != first && run.failures >= MAX_FAILURES;
        let ending = judged
            .or(has_failed.then_some((Exit::Failed, "a service is failing; the order stands, and is tried again")))
            .or((Instant::now() >= deadline).then_some((Exit::Failed, "not done yet; the order stands")));
        if let Some((exit, words)) = ending {
            let details = report.as_ref().map(text::details).unwrap_or_default();
            let running = report.as_ref().map(text::running).unwrap_or_default();
            text::print(&format!("{}: {words}\n{running}{details}", Inert(&target.name)));
            return Ok(exit);
        }
        sleep(POLL).await;
    }
}
