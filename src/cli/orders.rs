//! `rollback` and `rerun`. Each gives a target an order, and waits for what comes of it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{
    args, connect,
    control::{MAX_TEXT_BYTES, announce, wake_now},
    exit::Exit,
    holds::new_hold,
    order_outcome::{self, OrderOutcome, OrderState},
    rollback_choice::{self, Candidate, DEPLOY, Refusals},
};
use crate::{
    bus::{Bus, Hold, Pause, Selection, TargetState},
    config::{Config, Span},
    model::{Code, Commit, Release, Report, Target, clipped},
    status::text::{self, Escaped},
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
    let mut selected = Candidate::all(bus.last_reports().await?);
    selected.retain(|candidate| is_selected(&candidate.report, &arguments));
    if selected.is_empty()
        && let Some(name) = &arguments.name
    {
        // The error of this look-up says why the named target cannot be rolled back.
        deploy_report(&bus, name).await?;
    }
    ensure!(!selected.is_empty(), "trueup deploys no such target; `trueup status` lists what it does");
    if arguments.release {
        return release(&bus, selected.into_iter().map(|candidate| candidate.report).collect(), &arguments.order.why)
            .await;
    }
    let to = arguments.to.as_ref().map(|start| start.to_ascii_lowercase());
    let names_a_deploy = arguments.name.is_some() && selected.iter().all(Candidate::is_deploy);
    let is_explicit = to.is_some() || names_a_deploy;
    let rollouts = Vec::from_iter(bus.all_waves().await?.into_iter().flat_map(|waves| waves.rollouts));
    let is_forced = to.is_some() || arguments.force;
    let refusals = if is_forced { Refusals::default() } else { Refusals::among(&selected, &rollouts) };
    let mut chosen = if is_explicit { selected } else { rollback_choice::choose(selected, &rollouts)? };
    let spared = refusals.spare(&mut chosen);
    if spared.is_empty() {
        return roll_back(&bus, &chosen, to, &arguments).await;
    }
    for (target, change) in spared {
        let words =
            format!("{target}: stays as it is, since its newest change was refused and has never arrived: {change}");
        text::print(&format!("{}\n", Escaped(&words)));
    }
    text::print("Mend the refused change. To see what would be undone in its place, add --force --dry-run.\n");
    if chosen.is_empty() {
        text::print("Nothing was rolled back.\n");
    } else {
        roll_back(&bus, &chosen, to, &arguments).await?;
    }
    Ok(Exit::Rejected)
}

/// Places an order for each of the `chosen` targets, and waits for what comes of them.
async fn roll_back(bus: &Bus, chosen: &[Candidate], to: Option<String>, arguments: &args::Rollback) -> Result<Exit> {
    if chosen.is_empty() {
        text::print("Nothing was rolled back, since the change has not reached these targets, or is undone already.\n");
        if let Some(name) = arguments.name.as_ref().filter(|name| name.split('/').count() == 2) {
            text::print(&format!("To include the deploys of that namespace, use --target {}.\n", Escaped(name)));
        }
        return Ok(Exit::Rejected);
    }
    for candidate in chosen {
        text::print(&preview(candidate, to.as_deref()));
    }
    if arguments.dry_run {
        let can_roll_back = to.is_some() || chosen.iter().any(Candidate::has_earlier_state);
        return Ok(if can_roll_back { Exit::Fine } else { Exit::Rejected });
    }
    let mut orders = Vec::new();
    for candidate @ Candidate { report, .. } in chosen {
        let order = new_hold(Hold::Rollback, Selection::exactly(&report.target), &arguments.order.why, None)?;
        let order = Pause { to: to.clone(), ..order.rolling_back(report, candidate.undo()) };
        place_order(bus, &order, report).await?;
        orders.push((&report.target, order));
    }
    let waits = orders.iter().map(|(target, order)| {
        let judge = if order.undo.is_some() { order_outcome::of_undo } else { order_outcome::of_rollback };
        wait_for_outcome(bus, target, order, arguments.timeout.0, judge)
    });
    Ok(try_join_all(waits).await?.into_iter().max().unwrap_or_default())
}

pub async fn rerun(arguments: args::Rerun, config: &Config) -> Result<Exit> {
    let bus = connect(&arguments.order.broker, config).await?;
    let report = deploy_report(&bus, &arguments.target).await?;
    let order = Pause {
        job: Some(clipped(arguments.job, MAX_TEXT_BYTES)),
        ..new_hold(Hold::Rerun, Selection::exactly(&report.target), &arguments.order.why, Some(RERUN_LIFETIME))?
    };
    place_order(&bus, &order, &report).await?;
    wait_for_outcome(&bus, &report.target, &order, arguments.timeout.0, order_outcome::of_rerun).await
}

fn is_selected(report: &Report, arguments: &args::Rollback) -> bool {
    let reconciler = &*report.target.reconciler;
    // Only a deploy has a record of commits for `--to` to choose from.
    let can_roll_back = reconciler == DEPLOY || (arguments.to.is_none() && UNDONE_BY_ENGINE.contains(&reconciler));
    can_roll_back
        && !report.dry_run
        && arguments.only.as_ref().is_none_or(|only| only == reconciler)
        && arguments.name.as_ref().is_none_or(|name| *name == report.target.name)
        && arguments.target.as_ref().is_none_or(|glob| glob.covers(&report.target.name))
        && arguments.app.as_ref().is_none_or(|glob| report.app().is_some_and(|app| glob.covers(app)))
}

async fn deploy_report(bus: &Bus, name: &str) -> Result<Report> {
    let report = bus.target_state(&Target::new(DEPLOY, name)).await?.and_then(|state| state.report);
    ensure!(report.as_ref().is_none_or(|report| !report.dry_run), "`{name}` is shadowed, so trueup does not deploy it");
    report.with_context(|| format!("trueup does not deploy `{name}`; `trueup status --only deploy` lists what it does"))
}

async fn place_order(bus: &Bus, order: &Pause, report: &Report) -> Result<()> {
    bus.add_pause(order).await?;
    announce_and_wake(bus, order, report).await
}

async fn announce_and_wake(bus: &Bus, order: &Pause, report: &Report) -> Result<()> {
    announce(bus, order.activity(), std::slice::from_ref(report)).await?;
    wake_now(bus, vec![report.clone()]).await
}

/// Ends rollbacks. A deploy's record holds its rollback too, so that it outlasts the broker's data. That is why ending
/// it takes an order of its own.
async fn release(bus: &Bus, chosen: Vec<Report>, why: &args::Why) -> Result<Exit> {
    let holds = bus.pauses().await?;
    let is_held =
        |report: &Report| report.has(Code::ROLLED_BACK) || Pause::rollback_of(&holds, &report.target).is_some();
    let held = Vec::from_iter(chosen.into_iter().filter(is_held));
    ensure!(!held.is_empty(), "no such target is rolled back");
    for report in held {
        let by = clipped(why.by.clone(), MAX_TEXT_BYTES);
        let reason = clipped(why.reason.clone().unwrap_or_default(), MAX_TEXT_BYTES);
        bus.end_pauses(|hold| hold.kind == Hold::Rollback && hold.selection.includes(&report.target)).await?;
        let order = Pause::new(Hold::Release, Selection::exactly(&report.target), by, reason);
        if report.target.reconciler == DEPLOY {
            bus.add_pause(&order).await?;
        }
        announce_and_wake(bus, &order, &report).await?;
        text::print(&format!("{}: released, so it goes back to what the data say\n", Escaped(&report.target.name)));
    }
    Ok(Exit::Fine)
}

/// Says what a rollback would restore, as of the target's last run.
fn preview(candidate: &Candidate, to: Option<&str>) -> String {
    let report = &candidate.report;
    if let Some(undo) = candidate.undo() {
        return format!("{}\n  back to {}\n", Escaped(&report.target.to_string()), Escaped(&undo.to_string()));
    }
    let line = |release: &Release| {
        let from = release.deployed.as_ref()?.short();
        let course = match (to, &release.previous) {
            (Some(start), _) => format!("{from} → {start}, if it has had that commit"),
            (None, Some(previous)) => format!("{from} → {previous}"),
            (None, None) => format!("stays at {from}"),
        };
        Some(format!("  {}\n", Escaped(&format!("{}: {course}", release.entry))))
    };
    let mut lines: String = report.facts.releases.iter().filter_map(line).collect();
    if to.is_none() && report.facts.releases.iter().all(|release| release.previous.is_none()) {
        lines += "  no earlier release is on record as healthy; --to COMMIT names one that is not\n";
    }
    format!("{}\n{lines}", Escaped(&report.target.name))
}

/// Polls the target until `judge` finds that the order has ended, or until waiting is of no more use.
async fn wait_for_outcome(
    bus: &Bus,
    target: &Target,
    order: &Pause,
    timeout: Duration,
    judge: fn(OrderState<'_>) -> Option<OrderOutcome>,
) -> Result<Exit> {
    let deadline = Instant::now() + timeout;
    let first_revision = bus.target_state(target).await?.map(|state| state.revision);
    let mut was_ended = false;
    loop {
        let holds = bus.pauses().await?;
        if let Some(pause) = Pause::holding(&holds, target) {
            let cure = pause.exempt_command(&order.selection);
            let words = format!("{}: nothing is written yet, since it is {pause}", target.name);
            text::print(&format!("{}\nTo let it out: {}\n", Escaped(&words), Escaped(&cure)));
            return Ok(Exit::Held);
        }
        let state = bus.target_state(target).await?;
        let TargetState { report, run, revision, staging, .. } = state.unwrap_or_default();
        let undone_at = staging.and_then(|staging| staging.undone_at);
        // A run ends an order just before it stores its report, so the order counts as ended one look later.
        let is_in_force = !was_ended || bus.is_running(target).await?;
        was_ended = !holds.iter().any(|hold| hold.is_order(order.since, target));
        let state =
            report.as_ref().map(|report| OrderState { report, ordered_at: order.since, is_in_force, undone_at });
        let keeps_failing = Some(revision) != first_revision && run.failures >= MAX_FAILURES;
        let outcome = if let Some(outcome) = state.and_then(judge) {
            Some(outcome)
        } else if keeps_failing {
            Some((Exit::Failed, "a service is failing; the order stands, and is tried again"))
        } else if Instant::now() >= deadline {
            Some((Exit::Failed, "not done yet; the order stands"))
        } else {
            None
        };
        if let Some((exit, words)) = outcome {
            let details = report.as_ref().map(text::details).unwrap_or_default();
            let running = report.as_ref().map(text::running).unwrap_or_default();
            text::print(&format!("{}: {words}\n{running}{details}", Escaped(&target.name)));
            return Ok(exit);
        }
        sleep(POLL).await;
    }
}
