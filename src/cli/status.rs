//! `status`: the last report of every target.

use anyhow::Result;

use super::{Exit, args, connect, control};
use crate::{
    bus::{TargetState, since},
    config::Config,
    framework::Registry,
    model::{Commit, Report},
    status::text::{self, DIM, Inert, age, paint},
};

pub async fn run(arguments: args::Status, registry: &Registry, config: &Config) -> Result<Exit> {
    let selection = control::selection(&arguments.control.selection, registry)?;
    let bus = connect(&arguments.control.broker, config).await?;
    let mut reports = control::selected(&bus, &selection).await?;
    let exit = reports.iter().map(|(report, _)| Exit::of_report(report)).max().unwrap_or_default();
    let statuses: Vec<_> = reports.iter().map(|(report, _)| report.status).collect();
    reports.retain(|(report, _)| !arguments.failing || report.needs_attention());

    if arguments.json {
        for (report, _) in &reports {
            text::print(&text::json_line(report)?);
        }
    } else {
        text::print(&(table(&reports) + &text::tally(&statuses, false) + &text::pauses(&bus.pauses().await?)));
        if let (stream, count @ 1..) = bus.dead_letters().await? {
            text::print(&format!("Messages that could not be decoded: {count}, kept in the stream {stream}.\n"));
        }
    }
    Ok(exit)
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
        format!("{:width$}  {status}  {when}\n{details}", Inert(&report.target.to_string()))
    };
    reports.iter().map(row).collect()
}
