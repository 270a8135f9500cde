//! `status`: what each app runs, what is wrong, and what is held.

use anyhow::Result;

use super::{Exit, args, control};
use crate::{
    bus::{Hold, Pause, TargetState, since},
    config::Config,
    framework::Registry,
    model::{Commit, Report, Severity, Status},
    status::{
        adoption::{self, Agreement},
        app,
        text::{self, DIM, Escaped, age, paint},
        trouble,
    },
    waves::Rollout,
};

pub async fn run(arguments: args::Status, registry: &Registry, config: &Config) -> Result<Exit> {
    let (selection, bus) = control::open(&arguments.control, registry, config).await?;
    let mut reports = control::selected(&bus, &selection).await?;
    if arguments.adoption {
        print_adoption(&reports, arguments.json)?;
        return Ok(Exit::Fine);
    }
    let exit = reports.iter().map(|(report, _)| Exit::of_report(report)).max().unwrap_or_default();
    let is_selected = |rollout: &Rollout| reports.iter().any(|(report, _)| rollout.member(&report.target).is_some());
    let rollouts =
        Vec::from_iter(bus.all_waves().await?.into_iter().flat_map(|waves| waves.rollouts).filter(is_selected));
    let has_halt = rollouts.iter().any(|rollout| rollout.halt.is_some());
    let exit = if has_halt { exit.max(Exit::Held) } else { exit };
    let statuses: Vec<_> = reports.iter().map(|(report, _)| report.status).collect();
    let targets = Vec::from_iter(reports.iter().map(|(report, _)| report.target.clone()));
    if arguments.failing {
        reports.retain(|(report, _)| report.needs_attention());
    }
    if arguments.json {
        for (report, _) in &reports {
            text::print(&text::json_line(report)?);
        }
        return Ok(exit);
    }

    let mut pauses = bus.pauses().await?;
    if !selection.is_everything() {
        let concerns_them = |hold: &Pause| targets.iter().any(|target| hold.selection.includes(target));
        pauses.retain(|hold| hold.kind != Hold::Rollback || concerns_them(hold));
    }
    let all = reports.iter().map(|(report, state)| (report, state));
    if !arguments.failing {
        text::print(&text::apps(&app::all(all.clone(), &pauses)));
    }
    let lists_all = arguments.all || selection.target.is_some() || !selection.only.is_empty();
    if !lists_all {
        for trouble in trouble::all(all.clone()) {
            text::print(&text::trouble(&trouble));
        }
    }
    let rows = Vec::from_iter(all.filter(|(report, _)| lists_all || needs_a_row(report)));
    text::print(&table(&rows));
    text::print(&text::tally(&statuses, false));
    text::print(&text::pauses(&pauses));
    if let Some(outage) = bus.poll_outage().await? {
        text::print(&format!("{}\n", Escaped(&outage.to_string())));
    }
    for rollout in &rollouts {
        text::print(&text::rollout(rollout));
    }
    let (stream, count) = bus.dead_letters().await?;
    if count > 0 {
        text::print(&format!("Messages that could not be decoded: {count}, kept in the stream {stream}.\n"));
    }
    Ok(exit)
}

fn print_adoption(reports: &[(Report, TargetState)], as_json: bool) -> Result<()> {
    let agreements = adoption::by_cluster(reports.iter().map(|(report, state)| (report, state)));
    if agreements.is_empty() && !as_json {
        text::print("No target on a cluster is applied or shadowed.\n");
    }
    for agreement in agreements {
        let lines = if as_json { text::json_line(&agreement)? } else { agreement_text(&agreement) };
        text::print(&lines);
    }
    Ok(())
}

/// Whether the report has something to say that neither its app's line nor a trouble says.
fn needs_a_row(report: &Report) -> bool {
    let is_trouble = report.status.is_error() && report.is_authoritative();
    let is_well = matches!(report.status, Status::InSync | Status::Applied);
    let has_remark = report.findings.iter().any(|finding| finding.severity != Severity::Info);
    report.written_by.is_none() && !is_trouble && (report.owner.is_none() || !is_well || has_remark)
}

fn agreement_text(Agreement { cluster, applied, shadowed, since: agreed, differing }: &Agreement<'_>) -> String {
    let verdict = match (differing.len(), agreed) {
        (0, Some(agreed)) => format!("; both tools have agreed for {}", age(since(*agreed))),
        (0, None) => String::new(),
        (count, _) => format!("; they differ on {}", text::targets(count)),
    };
    format!(
        "{}: {applied} applied, {shadowed} shadowed{verdict}\n{}",
        Escaped(cluster),
        differing.iter().map(|report| text::report(report)).collect::<String>()
    )
}

fn table(reports: &[(&Report, &TargetState)]) -> String {
    const WIDEST: usize = 70;
    let longest_name = reports.iter().map(|(report, _)| report.target.to_string().chars().count()).max();
    let width = longest_name.unwrap_or(0).min(WIDEST);
    reports.iter().map(|(report, state)| row(report, state, width)).collect()
}

fn row(report: &Report, state: &TargetState, width: usize) -> String {
    let status = paint(text::status_style(report.status), format!("{:8}", report.status.to_string()));
    let commit = report.commit.as_ref().map_or("", Commit::short);
    let when = paint(DIM, format!("{commit:8}  {} ago", age(since(state.at))));
    let shadow = if report.shadowed { "  shadowed" } else { "" };
    let mut lines = format!("{:width$}  {status}  {when}{shadow}\n", Escaped(&report.target.to_string()));
    lines += &text::running(report);
    if !report.findings.is_empty() {
        lines += &text::details(report);
    }
    if report.status.is_error()
        && let Some(blame) = state.blame()
    {
        lines += &text::blame(blame);
    }
    lines
}
