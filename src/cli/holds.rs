//! `pause`, `resume` and `exempt`.

use anyhow::{Context, Result, ensure};

use super::{
    args,
    control::{MAX_TEXT_BYTES, announce, open, reports, selected, wake, wake_now},
    exit::Exit,
};
use crate::{
    bus::{Bus, Hold, Pause, Selection},
    config::{Config, Span},
    framework::Registry,
    model::{ActivityKind, Report, Status, clipped},
    status::text::{self, Escaped, targets},
};

pub fn new_hold(kind: Hold, selection: Selection, why: &args::Why, length: Option<Span>) -> Result<Pause> {
    let reason = why.reason.clone().filter(|reason| !reason.trim().is_empty()).context("say why, with --reason")?;
    let hold = Pause::new(kind, selection, clipped(why.by.clone(), MAX_TEXT_BYTES), clipped(reason, MAX_TEXT_BYTES));
    Ok(Pause { until: length.map(|length| hold.since.checked_add(length.0)).transpose()?, ..hold })
}

/// Stores and announces `hold`, and returns the reports of the targets that it concerns.
async fn begin(bus: &Bus, hold: &Pause) -> Result<Vec<Report>> {
    let matched: Vec<_> = selected(bus, &hold.selection).await?.into_iter().map(|(report, _)| report).collect();
    bus.add_pause(hold).await?;
    announce(bus, hold.activity(), &matched).await?;
    text::print(&format!("{} {}\n", targets(matched.len()), Escaped(&hold.to_string())));
    Ok(matched)
}

/// Ends the chosen holds, and returns them. It wakes all their targets, also those that are not held yet, since a run
/// under way may have seen a hold.
async fn end(bus: &Bus, kind: ActivityKind, why: &args::Why, is_chosen: impl Fn(&Pause) -> bool) -> Result<Vec<Pause>> {
    let ended = bus.end_pauses(is_chosen).await?;
    let concerned = reports(bus, |report| ended.iter().any(|hold| hold.selection.includes(&report.target))).await?;
    for hold in &ended {
        announce(bus, why.added_to(hold.selection.activity(kind, &why.by)), &concerned).await?;
    }
    wake(bus, concerned).await?;
    Ok(ended)
}

/// Returns the pauses in force, without the exemptions and orders that are stored with them.
async fn pauses_in_force(bus: &Bus) -> Result<Vec<Pause>> {
    let mut holds = bus.pauses().await?;
    holds.retain(|hold| hold.kind == Hold::Pause);
    Ok(holds)
}

fn described(pause: &Pause) -> String {
    Escaped(&format!("{} {pause}", pause.selection.described())).to_string()
}

pub async fn pause(
    args::Pause { why, length, control }: args::Pause,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let pause = new_hold(Hold::Pause, Selection::default(), &why, length)?;
    let (selection, bus) = open(&control, registry, config).await?;
    let pause = Pause { selection, ..pause };
    let mut matched = begin(&bus, &pause).await?;
    text::print("Runs that have begun to write still finish their creates and updates.\n");
    // The targets that an earlier pause holds have to learn of the new expiry.
    matched.retain(|report| report.status == Status::Held);
    wake(&bus, matched).await?;
    Ok(Exit::Fine)
}

pub async fn resume(
    args::Resume { all, global, why, control }: args::Resume,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let (selection, bus) = open(&control, registry, config).await?;
    if selection.is_everything() && !all && !global {
        let pauses = pauses_in_force(&bus).await?;
        text::print(&text::pauses(&pauses));
        ensure!(pauses.is_empty(), "nothing was resumed; name a pause as shown above, or end everyone's with --all");
        text::print("Nothing is paused.\n");
        return Ok(Exit::Fine);
    }
    let is_selected =
        |hold: &Pause| if global { hold.selection.is_everything() } else { selection.covers(&hold.selection) };
    let ended = end(&bus, ActivityKind::Resume, &why, |hold| hold.kind == Hold::Pause && is_selected(hold)).await?;
    let left = pauses_in_force(&bus).await?;
    if ended.is_empty() {
        // A `--target` that matches nothing gets an error of its own.
        selected(&bus, &selection).await?;
    }
    ensure!(
        !ended.is_empty() || left.is_empty(),
        "the selection covers no whole pause; `trueup status` shows how to end each, and `trueup exempt` lets a part out"
    );
    let named: String = ended.iter().map(|pause| format!("  {}\n", described(pause))).collect();
    text::print(&format!("Pauses ended: {}.\n{named}{}", ended.len(), text::pauses(&left)));
    Ok(Exit::Fine)
}

pub async fn exempt(
    args::Exempt { why, length, pause_by, end: is_end, control }: args::Exempt,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let (selection, bus) = open(&control, registry, config).await?;
    ensure!(selection.target.is_some() || selection.apps.is_some(), "name what is let out, with --target or --app");
    if is_end {
        let is_chosen = |hold: &Pause| hold.kind == Hold::Exemption && selection.covers(&hold.selection);
        let ended = end(&bus, ActivityKind::ExemptionEnd, &why, is_chosen).await?;
        ensure!(!ended.is_empty(), "no exemption matches{selection}");
        text::print(&format!("Exemptions ended: {}.\n", ended.len()));
        return Ok(Exit::Fine);
    }
    let exemption = Pause { pauses_by: pause_by, ..new_hold(Hold::Exemption, selection, &why, Some(length))? };
    let reports = selected(&bus, &exemption.selection).await?;
    let mut pauses = pauses_in_force(&bus).await?;
    pauses.retain(|pause| reports.iter().any(|(report, _)| pause.selection.includes(&report.target)));
    let (lifted, kept): (Vec<_>, Vec<_>) = pauses.iter().partition(|pause| exemption.lifts(pause));
    for pause in &lifted {
        text::print(&format!("Lifted for these targets: {}\n", described(pause)));
    }
    for pause in &kept {
        let command = pause.exempt_command(&exemption.selection);
        text::print(&format!("Not lifted: {}\n  to lift it too: {}\n", described(pause), Escaped(&command)));
    }
    ensure!(kept.is_empty() || !lifted.is_empty(), "nothing was let out, since no pause is wider than the selection");
    let matched = begin(&bus, &exemption).await?;
    wake_now(&bus, matched).await?;
    if kept.is_empty() {
        return Ok(Exit::Fine);
    }
    text::print("Some of them are still held, by the pauses that were not lifted.\n");
    Ok(Exit::Held)
}
