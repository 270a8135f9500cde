//! `status`: the last report of every target.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Exit, args,
    render::{self, DIM, Inert, paint},
};
use crate::{
    bus::{Bus, Patience, since},
    config::Config,
    model::{Commit, Report},
};

pub async fn run(arguments: args::Status, config: &Config) -> Result<Exit> {
    let bus = Bus::connect(&arguments.broker.nats.parse()?, &config.nats, Patience::None).await?;
    let unused = || {
        format!("no status is stored; has `trueup serve` run on this broker with the prefix `{}`?", config.nats.prefix)
    };
    let mut reports = bus.last_reports().await.with_context(unused)?;
    let statuses: Vec<_> = reports.iter().map(|(report, _)| report.status).collect();
    reports.retain(|(report, _)| !arguments.failing || report.status.is_error());

    if arguments.json {
        for (report, _) in &reports {
            render::print(&render::json_line(report)?);
        }
    } else {
        render::print(&(table(&reports) + &render::tally(&statuses, false)));
        if let (stream, count @ 1..) = bus.dead_letters().await? {
            render::print(&format!("Messages that could not be decoded: {count}, kept in the stream {stream}.\n"));
        }
    }
    Ok(Exit::of(&statuses))
}

fn table(reports: &[(Report, Timestamp)]) -> String {
    const WIDEST: usize = 70;
    let width =
        reports.iter().map(|(report, _)| report.target.to_string().chars().count()).max().unwrap_or(0).min(WIDEST);
    let row = |(report, at): &(Report, Timestamp)| {
        let status = paint(render::status_style(report.status), format!("{:8}", report.status.to_string()));
        let when =
            paint(DIM, format!("{:8}  {} ago", report.commit.as_ref().map_or("", Commit::short), age(since(*at))));
        let details = if report.findings.is_empty() { String::new() } else { render::details(report) };
        format!("{:width$}  {status}  {when}\n{details}", Inert(&report.target.to_string()))
    };
    reports.iter().map(row).collect()
}

fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}
