//! `wait`: blocks until a commit of the data or of a service has gone out, or has failed to.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};

use super::{args, connect, control::commit_prefix, exit::Exit, rollback_choice::DEPLOY};
use crate::{
    bus::{Bus, Hold, Ledger, Pause, TargetState},
    config::{Config, Pattern},
    model::{Code, Commit, Report, Target, Verdict},
    status::{
        progress::{Arrival, Progress, releases_starting},
        text::{self, Escaped},
    },
    waves::Cause,
};

const POLL: Duration = Duration::from_millis(100);
/// A look for a service's commit reads every target's state.
const POLLS_PER_SEARCH: u32 = 10;

/// How far the commit has come, as one poll has found it.
struct Snapshot {
    text: String,
    exit: Exit,
    /// Nothing more is to be waited for.
    is_final: bool,
}

pub async fn run(arguments: args::Wait, config: &Config) -> Result<Exit> {
    let given = &arguments.commit;
    let start = commit_prefix(given)?;
    let bus = connect(&arguments.broker, config).await?;
    let deadline = Instant::now() + arguments.timeout.0;
    let mut last = None;
    for round in 0.. {
        let may_search = round % POLLS_PER_SEARCH == 0;
        let Ok(polled) = timeout_at(deadline, poll(&bus, &start, &arguments, may_search)).await else { break };
        let snapshot = match polled {
            Ok(snapshot) => snapshot,
            Err(error) if error.is::<Ambiguous>() => return Err(error),
            // Other errors are passed over, so that the wait outlasts a restart of the broker.
            Err(_) => None,
        };
        if let Some(Snapshot { text, exit, is_final: true }) = &snapshot {
            text::print(text);
            return Ok(*exit);
        }
        if Instant::now() >= deadline {
            break;
        }
        last = snapshot.or(last);
        sleep(POLL).await;
    }
    let waited = humantime::format_duration(arguments.timeout.0);
    match last {
        Some(snapshot) => {
            text::print(&snapshot.text);
            text::error(&anyhow!("`{given}` has not gone out everywhere after {waited}"));
        }
        None => text::error(&anyhow!("`{given}` has no summary after {waited}; was it pushed, and announced?")),
    }
    Ok(Exit::Failed)
}

#[derive(Debug, thiserror::Error)]
#[error("more than one commit starts with `{0}`")]
struct Ambiguous(String);

fn at_most_one(start: &str, mut found: BTreeSet<Commit>) -> Result<Option<Commit>> {
    if found.len() > 1 {
        bail!(Ambiguous(start.into()));
    }
    Ok(found.pop_first())
}

/// Returns `None` while nothing is known of the commit. The costly reads are made only if `may_search` is set.
async fn poll(bus: &Bus, start: &str, arguments: &args::Wait, may_search: bool) -> Result<Option<Snapshot>> {
    let data_commit = match start.parse() {
        Ok(commit) => Some(commit),
        Err(_) => at_most_one(start, bus.commits_starting(start).await?)?,
    };
    if arguments.plan {
        let Some(commit) = data_commit else { return Ok(None) };
        return poll_plan(bus, commit, arguments.json).await;
    }
    if let Some(commit) = data_commit
        && let Some(ledger) = bus.ledger_with(&commit).await?
    {
        if !ledger.published && !may_search {
            return Ok(None);
        }
        return poll_push(bus, &ledger, arguments).await.map(Some);
    }
    if !may_search {
        return Ok(None);
    }
    poll_release(bus, start, arguments).await
}

/// Looks for the plan of `commit`, or of the newest commit that has superseded it.
async fn poll_plan(bus: &Bus, mut commit: Commit, as_json: bool) -> Result<Option<Snapshot>> {
    // Force pushes back and forth can make two plans supersede each other.
    let mut followed = std::collections::BTreeSet::from([commit.clone()]);
    while let Some(plan) = bus.plan(&commit).await? {
        if let Some(newer) = &plan.summary.superseded_by
            && followed.insert(newer.clone())
        {
            commit = newer.clone();
            continue;
        }
        let reports = plan.review.groups.iter().map(|group| &group.report);
        let unfinished = reports.filter(|report| report.status.is_error()).collect();
        let progress = Progress { unfinished, ..Progress::new(plan.summary.clone()) };
        return snapshot(&progress, as_json, true).map(Some);
    }
    Ok(None)
}

/// Looks at a commit of the data.
async fn poll_push(bus: &Bus, ledger: &Ledger, arguments: &args::Wait) -> Result<Snapshot> {
    let mut targets = bus.all_ledger_targets(ledger).await?;
    targets.retain(|target| is_awaited(target, arguments));
    let states = bus.states_of(&targets).await?;
    let may_be_of_app = |state: Option<&TargetState>| {
        let report = state.and_then(|state| state.report.as_ref());
        report.is_none_or(|report| is_of_awaited_app(report, arguments))
    };
    let awaited = targets.iter().zip(states.iter().map(Option::as_ref)).filter(|(_, state)| may_be_of_app(*state));
    let progress = Progress::of_push(ledger, awaited);
    let is_final = ledger.published && !progress.is_under_way() && !has_ended_hold(bus, &progress).await?;
    let snapshot = snapshot(&progress, arguments.json, is_final)?;
    let brings_commit = |cause: &Cause| matches!(cause, Cause::Data { head, .. } if *head >= ledger.generation.number);
    with_waves(bus, &progress, brings_commit, snapshot, arguments.json).await
}

/// Looks for a commit of a service, which takes the state of every target.
async fn poll_release(bus: &Bus, start: &str, arguments: &args::Wait) -> Result<Option<Snapshot>> {
    let mut reports = bus.last_reports().await?;
    reports.retain(|(report, _)| is_awaited(&report.target, arguments) && is_of_awaited_app(report, arguments));
    let awaited = reports.iter().map(|(report, state)| (report, state));
    let Some(commit) = at_most_one(start, releases_starting(start, awaited.clone()))? else { return Ok(None) };
    let Some(progress) = Progress::of_release(&commit, awaited) else { return Ok(None) };
    // Where another tool deploys, a wait for an image or a gate is still a wait for this commit.
    let is_predicted = progress.arrivals.iter().any(|it| it.report.dry_run && it.verdict.is_under_way());
    let is_settled = progress.summary.pending_count == 0 && !progress.is_under_way() && !is_predicted;
    let is_final = is_settled && !has_ended_hold(bus, &progress).await?;
    let snapshot = snapshot(&progress, arguments.json, is_final)?;
    let brings_commit = |cause: &Cause| !matches!(cause, Cause::Vault { .. });
    with_waves(bus, &progress, brings_commit, snapshot, arguments.json).await.map(Some)
}

fn is_awaited(target: &Target, arguments: &args::Wait) -> bool {
    arguments.target.as_ref().is_none_or(|glob| glob.covers(&target.name))
}

fn is_of_awaited_app(report: &Report, arguments: &args::Wait) -> bool {
    Pattern::admits(arguments.app.as_ref(), report.app())
}

/// A change that goes out in waves has ended once the last of them is healthy, or when it is halted.
async fn with_waves(
    bus: &Bus,
    progress: &Progress<'_>,
    brings_commit: impl Fn(&Cause) -> bool,
    mut snapshot: Snapshot,
    as_json: bool,
) -> Result<Snapshot> {
    let any_report_has = |code| progress.current_reports().any(|report| report.has(code));
    if !snapshot.is_final || any_report_has(Code::WAVE_WAITING) {
        return Ok(Snapshot { is_final: false, ..snapshot });
    }
    let mut has_halt = false;
    for app in BTreeSet::from_iter(progress.current_reports().filter_map(Report::app)) {
        for rollout in bus.waves(app).await?.value.unwrap_or_default().rollouts {
            let awaited = Vec::from_iter(progress.current_reports().filter_map(|it| rollout.member(&it.target)));
            if awaited.is_empty() {
                continue;
            }
            has_halt |= rollout.halt.is_some();
            if !brings_commit(&rollout.cause) {
                continue;
            }
            let Some(halt) = &rollout.halt else {
                snapshot.is_final &= awaited.iter().all(|member| rollout.has_arrived_at(member));
                continue;
            };
            if halt.is_by_rollback && !stays_rolled_back(bus, &halt.failed).await? {
                snapshot.is_final = false;
                continue;
            }
            snapshot.exit = snapshot.exit.max(if halt.is_by_rollback { Exit::Held } else { Exit::Rejected });
            if !as_json {
                snapshot.text.insert_str(0, &text::rollout(&rollout));
            }
        }
    }
    // A report that still tells of a halt which has ended is about to be replaced.
    if !has_halt && any_report_has(Code::WAVE_HALTED) {
        snapshot.is_final = false;
    }
    Ok(snapshot)
}

/// Whether the target is rolled back, and no run is about to end that.
async fn stays_rolled_back(bus: &Bus, target: &Target) -> Result<bool> {
    // A run ends an order, stores its report and gives its lease back, so these reads miss none of its steps.
    let holds = bus.stored_pauses().await?;
    let is_released = if target.reconciler == DEPLOY {
        holds.iter().any(|hold| hold.kind == Hold::Release && hold.selection.includes(target))
    } else {
        Pause::rollback_of(&holds, target).is_none()
    };
    let is_paused = Pause::holding(&holds, target).is_some();
    if (is_released && !is_paused) || bus.is_running(target).await? {
        return Ok(false);
    }
    let report = bus.target_state(target).await?.and_then(|state| state.report);
    Ok(report.is_some_and(|report| report.has(Code::ROLLED_BACK)))
}

/// Whether some report tells of a pause or a rollback that has ended, so that another report is about to come.
async fn has_ended_hold(bus: &Bus, progress: &Progress<'_>) -> Result<bool> {
    for report in progress.unfinished.iter().filter(|report| report.has(Code::ROLLED_BACK) && !report.dry_run) {
        if !stays_rolled_back(bus, &report.target).await? {
            return Ok(true);
        }
    }
    let paused = Vec::from_iter(progress.unfinished.iter().filter(|report| report.has(Code::PAUSED)));
    if paused.is_empty() {
        return Ok(false);
    }
    let pauses = bus.stored_pauses().await?;
    Ok(paused.iter().any(|report| Pause::holding(&pauses, &report.target).is_none()))
}

fn snapshot(progress: &Progress<'_>, as_json: bool, is_final: bool) -> Result<Snapshot> {
    let text = if as_json { text::json_line(progress)? } else { progress_text(progress) };
    let summary = &progress.summary;
    let mut exit = summary.counts.keys().copied().map(Exit::of_status).max().unwrap_or_default();
    if summary.pending_count > 0 {
        exit = exit.max(Exit::Failed);
    }
    Ok(Snapshot { text, exit, is_final })
}

fn progress_text(progress: &Progress<'_>) -> String {
    let summary = &progress.summary;
    let past = progress.arrivals.iter().filter(|arrival| needs_own_line(arrival)).map(text::arrival);
    let present = progress.unfinished.iter().map(|report| text::report(report));
    let pending = summary.pending.iter().map(|target| format!("{}: not there yet\n", Escaped(&target.to_string())));
    let named: String = past.chain(present).chain(pending).collect();
    format!("{named}{}: {summary}\n", summary.commit.short())
}

/// Whether something came of the commit in a target that the target's last report does not show.
fn needs_own_line(arrival: &Arrival<'_>) -> bool {
    let is_unfinished = arrival.verdict < Verdict::Planned;
    let report_shows_it = arrival.is_current && arrival.verdict != Verdict::RolledBack;
    (is_unfinished && !report_shows_it) || arrival.included_in.is_some()
}
