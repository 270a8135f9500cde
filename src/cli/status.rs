//! `status`: the last report of every target.

use anyhow::Result;

use super::{
    Exit, args, connect,
    render::{self, DIM, Inert, age, paint},
};
use crate::{
    bus::{Standing, since},
    config::Config,
    model::{Commit, Report},
};

pub async fn run(arguments: args::Status, config: &Config) -> Result<Exit> {
    let bus = connect(&arguments.broker, config).await?;
    let mut reports = bus.last_reports().await?;
    let statuses: Vec<_> = reports.iter().map(|(report, _)| report.status).collect();
    reports.retain(|(report, _)| !arguments.failing || report.needs_attention());

    if arguments.json {
        for (report, _) in &reports {
            render::print(&render::json_line(report)?);
        }
    } else {
        render::print(&(table(&reports) + &render::tally(&statuses, false) + &render::pauses(&bus.pauses().await?)));
        if let (stream, count @ 1..) = bus.dead_letters().await? {
            render::print(&format!("Messages that could not be decoded: {count}, kept in the stream {stream}.\n"));
        }
    }
    Ok(Exit::of(&statuses))
}

fn table(reports: &[(Report, Standing)]) -> String {
    const WIDEST: usize = 70;
    let width =
        reports.iter().map(|(report, _)| report.target.to_string().chars().count()).max().unwrap_or(0).min(WIDEST);
    let row = |(report, Standing { at, .. }): &(Report, Standing)| {
        let status = paint(render::status_style(report.status), format!("{:8}", report.status.to_string()));
        let when =
            paint(DIM, format!("{:8}  {} ago", report.commit.as_ref().map_or("", Commit::short), age(since(*at))));
        let details = if report.findings.is_empty() { String::new() } else { render::details(report) };
        format!("{:width$}  {status}  {when}\n{details}", Inert(&report.target.to_string()))
    };
    reports.iter().map(row).collect()
}
