//! `status`: the last report of every target.

use crate::status::adoption::{self, Agreement};
use anyhow::Result;

use super::{Exit, args, connect, control};
use crate::{
    bus::{TargetState, since},
    config::Config,
    framework::Registry,
    model::{Commit, Report},
    status::text::{self, DIM, Inert, age, paint},
    waves::Rollout,
};

pub async fn run(arguments: args::Status, registry: &Registry, config: &Config) -> Result<Exit> {
    let selection = control::selection(&arguments.control.selection, registry)?;
    let bus = connect(&arguments.control.broker, config).await?;
    let mut reports = control::selected(&bus, &selection).await?;
    if let Some(app) = &arguments.app {
        reports.retain(|(report, _)| report.owner.as_ref().is_some_and(|owner| app.matches(&owner.app)));
        anyhow::ensure!(!reports.is_empty(), "no target belongs to an app that matches `{}`", app.as_str());
    }
    if arguments.adoption {
        let agreements = adoption::by_cluster(reports.iter().map(|(report, state)| (report, state)));
        if agreements.is_empty() && !arguments.json {
            text::print("No target on a cluster is applied or shadowed.\n");
        }
        for agreement in agreements {
            text::print(&if arguments.json { text::json_line(&agreement)? } else { cluster(&agreement) });
        }
        return Ok(Exit::Fine);
    }
    let exit = reports.iter().map(|(report, _)| Exit::of_report(report)).max().unwrap_or_default();
    let is_selected = |rollout: &Rollout| reports.iter().any(|(report, _)| rollout.member(&report.target).is_some());
    let rollouts =
        Vec::from_iter(bus.all_waves().await?.into_iter().flat_map(|waves| waves.rollouts).filter(is_selected));
    let has_halt = rollouts.iter().any(|rollout| rollout.halt.is_some());
    let exit = if has_halt { exit.max(Exit::Held) } else { exit };
    let statuses: Vec<_> = reports.iter().map(|(report, _)| report.status).collect();
    reports.retain(|(report, _)| !arguments.failing || report.needs_attention());

    if arguments.json {
        for (report, _) in &reports {
            text::print(&text::json_line(report)?);
        }
    } else {
        text::print(&(table(&reports) + &text::tally(&statuses, false) + &text::pauses(&bus.pauses().await?)));
        text::print(&rollouts.iter().map(text::rollout).collect::<String>());
        if let (stream, count @ 1..) = bus.dead_letters().await? {
            text::print(&format!("Messages that could not be decoded: {count}, kept in the stream {stream}.\n"));
        }
    }
    Ok(exit)
}

fn cluster(Agreement { cluster, applied, shadowed, since: agreed, differing }: &Agreement<'_>) -> String {
    let verdict = match (differing.len(), agreed) {
        (0, Some(agreed)) => format!("; both tools have agreed for {}", age(since(*agreed))),
        (0, None) => String::new(),
        (count, _) => format!("; they differ on {}", text::targets(count)),
    };
    format!(
        "{}: {applied} applied, {shadowed} shadowed{verdict}\n{}",
        Inert(cluster),
        differing.iter().map(|report| text::report(report)).collect::<String>()
    )
}

fn table(reports: &[(Report, TargetState)]) -> String {
    const WIDEST: usize = 70;
    let width =
        reports.iter().map(|(report, _)| report.target.to_string().chars().count()).max().unwrap_or(0).min(WIDEST);
    let row = |(report, TargetState { at, .. }): &(Report, TargetState)| {
        let status = paint(text::status_style(report.status), format!("{:8}", report.status.to_string()));
        let when =
            paint(DIM, format!("{:8}  {} ago", report.commit.as_ref().map_or("", Commit::short), age(since(*at))));
        let details = if report.findings.is_empty() { String::new() } else { text::details(report) };
        let shadow = if report.shadowed { "  shadowed" } else { "" };
        format!(
            "{:width$}  {status}  {when}{shadow}\n{}{details}",
            Inert(&report.target.to_string()),
            text::running(report)
        )
    };
    reports.iter().map(row).collect()
}
