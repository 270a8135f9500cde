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
    model::{Deed, Report, Status, clipped},
    status::text::{self, Inert, targets},
};

pub fn hold(kind: Hold, selection: Selection, why: &args::Why, length: Option<Span>) -> Result<Pause> {
    let reason = why.reason.clone().filter(|reason| !reason.trim().is_empty()).context("say why, with --reason")?;
    let hold = Pause::new(kind, selection, clipped(why.by.clone(), MAX_TEXT_BYTES), clipped(reason, MAX_TEXT_BYTES));
    Ok(Pause { until: length.map(|length| hold.since.checked_add(length.0)).transpose()?, ..hold })
}

/// Returns the targets that it concerns.
async fn begin(bus: &Bus, hold: &Pause) -> Result<Vec<Report>> {
    let matched: Vec<_> = selected(bus, &hold.selection).await?.into_iter().map(|(report, _)| report).collect();
    bus.add_pause(hold).await?;
    announce(bus, hold.activity(), &matched).await?;
    text::print(&format!("{} {}\n", targets(matched.len()), Inert(&hold.to_string())));
    Ok(matched)
}

/// Also wakes those that are not held yet, since a run under way may have seen the hold.
async fn end(bus: &Bus, deed: Deed, why: &args::Why, is_chosen: impl Fn(&Pause) -> bool) -> Result<Vec<Pause>> {
    let ended = bus.end_pauses(is_chosen).await?;
    let concerned = reports(bus, |report| ended.iter().any(|hold| hold.selection.includes(&report.target))).await?;
    for hold in &ended {
        announce(bus, why.added_to(hold.selection.activity(deed, &why.by)), &concerned).await?;
    }
    wake(bus, concerned).await.map(|()| ended)
}

pub async fn pause(
    args::Pause { why, length, control }: args::Pause,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let pause = hold(Hold::Pause, Selection::default(), &why, length)?;
    let (selection, bus) = open(&control, registry, config).await?;
    let pause = Pause { selection, ..pause };
    let mut matched = begin(&bus, &pause).await?;
    text::print("Runs that have begun to write still finish their creates and updates.\n");
    // Those that an earlier pause holds have to learn of the new expiry.
    matched.retain(|report| report.status == Status::Held);
    wake(&bus, matched).await.map(|()| Exit::Fine)
}

pub async fn resume(
    args::Resume { all, global, why, control }: args::Resume,
    registry: &Registry,
    config: &Config,
) -> Result<Exit> {
    let (selection, bus) = open(&control, registry, config).await?;
    let pauses =
        async || anyhow::Ok(Vec::from_iter(bus.pauses().await?.into_iter().filter(|hold| hold.kind == Hold::Pause)));
    if selection.is_everything() && !all && !global {
        let pauses = pauses().await?;
        text::print(&text::pauses(&pauses));
        ensure!(pauses.is_empty(), "nothing was resumed; name a pause as shown above, or end everyone's with --all");
        text::print("Nothing is paused.\n");
        return Ok(Exit::Fine);
    }
    let is_chosen = |hold: &Pause| {
        hold.kind == Hold::Pause
            && if global { hold.selection.is_everything() } else { selection.covers(&hold.selection) }
    };
    let ended = end(&bus, Deed::Resume, &why, is_chosen).await?;
    let left = pauses().await?;
    if ended.is_empty() {
        selected(&bus, &selection).await?;
    }
    ensure!(
        !ended.is_empty() || left.is_empty(),
        "the selection covers no whole pause; `trueup status` shows how to end each, and `trueup exempt` lets a part out"
    );
    let named: String = ended
        .iter()
        .map(|pause| format!("  {}\n", Inert(&format!("{} {pause}", pause.selection.described()))))
        .collect();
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
        let ended = end(&bus, Deed::ExemptionEnd, &why, |hold| {
            hold.kind == Hold::Exemption && selection.covers(&hold.selection)
        })
        .await?;
        ensure!(!ended.is_empty(), "no exemption matches{selection}");
        text::print(&format!("Exemptions ended: {}.\n", ended.len()));
        return Ok(Exit::Fine);
    }
    let exemption = Pause { pauses_by: pause_by, ..hold(Hold::Exemption, selection, &why, Some(length))? };
    let reports = selected(&bus, &exemption.selection).await?;
    let mut pauses = bus.pauses().await?;
    pauses.retain(|hold| {
        hold.kind == Hold::Pause && reports.iter().any(|(report, _)| hold.selection.includes(&report.target))
    });
    let (lifted, kept): (Vec<_>, Vec<_>) = pauses.iter().partition(|pause| exemption.lifts(pause));
    let line = |pause: &Pause| Inert(&format!("{} {pause}", pause.selection.described())).to_string();
    for pause in &lifted {
        text::print(&format!("Lifted for these targets: {}\n", line(pause)));
    }
    for pause in &kept {
        let command = pause.exempt_command(&exemption.selection);
        text::print(&format!("Not lifted: {}\n  to lift it too: {}\n", line(pause), Inert(&command)));
    }
    ensure!(kept.is_empty() || !lifted.is_empty(), "nothing was let out, since no pause is wider than the selection");
    let matched = begin(&bus, &exemption).await?;
    wake_now(&bus, matched).await?;
    if !kept.is_empty() {
        text::print("Some of them are still held, by the pauses that were not lifted.\n");
    }
    Ok(if kept.is_empty() { Exit::Fine } else { Exit::Held })
}
