//! `wait`: until a commit of the data or of a service has gone out, or has failed to.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};

use super::{args, connect, control::commit_start, exit::Exit};
use crate::{
    bus::{Bus, Pause},
    config::{Config, Pattern},
    model::{Code, Commit, Report, Status, Target, Verdict},
    status::{
        progress::{Arrival, Progress, releases_starting},
        text::{self, Inert},
    },
    waves::Cause,
};

const POLL: Duration = Duration::from_millis(100);
/// A look for a service's commit reads every target's state.
const POLLS_PER_SEARCH: u32 = 10;

/// What is printed, and how it ends.
struct Word {
    text: String,
    exit: Exit,
    is_final: bool,
}

pub async fn run(arguments: args::Wait, config: &Config) -> Result<Exit> {
    let given = &arguments.commit;
    let start = commit_start(given)?;
    let bus = connect(&arguments.broker, config).await?;
    let deadline = Instant::now() + arguments.timeout.0;
    let mut last = None;
    for round in 0.. {
        match timeout_at(deadline, look(&bus, &start, &arguments, round % POLLS_PER_SEARCH == 0)).await {
            Ok(Ok(Some(Word { text, exit, is_final: true }))) => {
                text::print(&text);
                return Ok(exit);
            }
            Ok(Err(error)) if error.is::<Ambiguous>() => return Err(error),
            // It outlasts a restart of the broker.
            Ok(word) if Instant::now() < deadline => last = word.ok().flatten().or(last),
            _ => break,
        }
        sleep(POLL).await;
    }
    let waited = humantime::format_duration(arguments.timeout.0);
    last.iter().for_each(|word| text::print(&word.text));
    text::error(&match last {
        Some(_) => anyhow!("`{given}` has not gone out everywhere after {waited}"),
        None => anyhow!("`{given}` has no summary after {waited}; was it pushed, and announced?"),
    });
    Ok(Exit::Failed)
}

#[derive(Debug, thiserror::Error)]
#[error("more than one commit starts with `{0}`")]
struct Ambiguous(String);

fn only(start: &str, mut found: BTreeSet<Commit>) -> Result<Option<Commit>> {
    if found.len() > 1 {
        bail!(Ambiguous(start.into()));
    }
    Ok(found.pop_first())
}

async fn look(bus: &Bus, start: &str, arguments: &args::Wait, may_search: bool) -> Result<Option<Word>> {
    let is_awaited = |target: &Target| arguments.target.as_ref().is_none_or(|glob| glob.covers(&target.name));
    let is_of_app = |report: &Report| Pattern::admits(arguments.app.as_ref(), report.app());
    let mut commit = match start.parse() {
        Ok(commit) => Some(commit),
        Err(_) => only(start, bus.commits_starting(start).await?)?,
    };
    while let Some(planned) = commit.take_if(|_| arguments.plan) {
        let Some(plan) = bus.plan(&planned).await? else { return Ok(None) };
        commit = plan.summary.superseded_by.clone().filter(|newer| *newer != planned);
        if commit.is_none() {
            let unfinished = plan
                .review
                .groups
                .iter()
                .map(|group| &group.report)
                .filter(|report| report.status.is_error())
                .collect();
            return word(&Progress { unfinished, ..Progress::new(plan.summary.clone()) }, arguments.json, true);
        }
    }
    if let Some(commit) = commit
        && let Some(ledger) = bus.ledger_with(&commit).await?
    {
        if !ledger.published && !may_search {
            return Ok(None);
        }
        let mut targets = bus.all_ledger_targets(&ledger).await?;
        targets.retain(is_awaited);
        let states = bus.states_of(&targets).await?;
        let awaited = targets.iter().zip(states.iter().map(Option::as_ref));
        let awaited = awaited.filter(|(_, state)| state.and_then(|it| it.report.as_ref()).is_none_or(is_of_app));
        let progress = Progress::of_push(&ledger, awaited);
        let is_settled = ledger.published && !progress.is_under_way() && !has_ended_pause(bus, &progress).await?;
        let is_its = |cause: &Cause| matches!(cause, Cause::Data { head, .. } if *head >= ledger.generation.number);
        return after_waves(bus, &progress, is_its, word(&progress, arguments.json, is_settled)?, arguments.json).await;
    } else if !may_search || arguments.plan {
        return Ok(None);
    }
    let all = bus.last_reports().await?;
    let all = all.iter().map(|(report, state)| (report, state));
    let all = all.filter(|(report, _)| is_awaited(&report.target) && is_of_app(report));
    let Some(progress) =
        only(start, releases_starting(start, all.clone()))?.and_then(|commit| Progress::of_release(&commit, all))
    else {
        return Ok(None);
    };
    // Where another tool deploys, a wait for an image or a gate is still a wait for this commit.
    let is_predicted = progress.arrivals.iter().any(|it| it.report.dry_run && it.verdict.is_under_way());
    let is_settled = progress.summary.pending_count == 0 && !progress.is_under_way() && !is_predicted;
    let word = word(&progress, arguments.json, is_settled && !has_ended_pause(bus, &progress).await?)?;
    let is_its = |cause: &Cause| !matches!(cause, Cause::Vault { .. });
    after_waves(bus, &progress, is_its, word, arguments.json).await
}

/// A change that goes out in waves has ended once the last of them is healthy, or when it is halted.
async fn after_waves(
    bus: &Bus,
    progress: &Progress<'_>,
    is_its: impl Fn(&Cause) -> bool,
    word: Option<Word>,
    as_json: bool,
) -> Result<Option<Word>> {
    let Some(mut word) = word else { return Ok(None) };
    word.is_final &= !progress.current_reports().any(|report| report.has(Code::WAVE_WAITING));
    let apps =
        BTreeSet::from_iter(progress.current_reports().filter_map(|report| report.owner.as_ref()).map(|it| &it.app));
    let mut has_halt = false;
    for app in if word.is_final { apps } else { BTreeSet::new() } {
        let rollouts = bus.waves(app).await?.value.unwrap_or_default().rollouts;
        for rollout in rollouts.iter().filter(|rollout| is_its(&rollout.cause) || rollout.halt.is_some()) {
            let mut awaited = progress.current_reports().filter_map(|report| rollout.member(&report.target)).peekable();
            if awaited.peek().is_none() {
                continue;
            } else if rollout.halt.is_none() {
                word.is_final &= awaited.all(|member| rollout.has_arrived_at(member));
                continue;
            }
            has_halt = true;
            if is_its(&rollout.cause) {
                word.exit = word.exit.max(Exit::Rejected);
                word.text.insert_str(0, &if as_json { String::new() } else { text::rollout(rollout) });
            }
        }
    }
    // A report that still tells of a halt which has ended is about to be replaced.
    word.is_final &= has_halt || !progress.current_reports().any(|report| report.has(Code::WAVE_HALTED));
    Ok(Some(word))
}

/// Whether some report tells of a pause that holds its target no more, so that another report is about to come.
async fn has_ended_pause(bus: &Bus, progress: &Progress<'_>) -> Result<bool> {
    let paused = Vec::from_iter(progress.unfinished.iter().filter(|report| report.has(Code::PAUSED)));
    let pauses = if paused.is_empty() { Vec::new() } else { bus.stored_pauses().await? };
    Ok(paused.iter().any(|report| Pause::holding(&pauses, &report.target).is_none()))
}

fn word(progress: &Progress<'_>, as_json: bool, is_final: bool) -> Result<Option<Word>> {
    let summary = &progress.summary;
    let pending = summary.pending.iter().map(|target| format!("{}: not there yet\n", Inert(&target.to_string())));
    let is_of_note = |arrival: &&Arrival<'_>| {
        let is_told = arrival.is_current && arrival.verdict != Verdict::RolledBack;
        !is_told && arrival.verdict < Verdict::Planned || arrival.included_in.is_some()
    };
    let past = progress.arrivals.iter().filter(is_of_note).map(text::arrival);
    let present = progress.unfinished.iter().map(|report| text::report(report));
    let named: String = past.chain(present).chain(pending).collect();
    let text =
        if as_json { text::json_line(progress)? } else { format!("{named}{}: {summary}\n", summary.commit.short()) };
    let unreported = (summary.pending_count > 0).then_some(Status::Failed);
    let exit = summary.counts.keys().copied().chain(unreported).map(Exit::of_status).max().unwrap_or_default();
    Ok(Some(Word { text, exit, is_final }))
}
