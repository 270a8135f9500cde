//! `explain`: one target's state and recent history, for whoever has just been paged.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Exit, args, connect,
    render::{self, DIM, Inert, age, paint, status_style},
};
use crate::{
    bus::{LastRun, Past, Standing, Trigger, since},
    config::Config,
    model::{Commit, Report, Target},
};

pub async fn run(arguments: args::Explain, config: &Config) -> Result<Exit> {
    let (bus, target) =
        (connect(&arguments.broker, config).await?, Target::new(&arguments.reconciler, &arguments.target));
    let unknown = || format!("`{target}` has no report; `trueup status` lists the targets");
    let standing = bus.standing(&target).await?.with_context(unknown)?;
    let report = standing.report.as_ref().with_context(unknown)?;
    if arguments.json {
        render::print(&render::json_line(&standing)?);
    } else {
        let mut pauses = bus.pauses().await?;
        pauses.retain(|pause| pause.selection.includes(&target));
        let history: String = standing.story.history.iter().map(past).collect();
        render::print(&format!(
            "{}{}\nhistory:\n{history}{}",
            render::report(report),
            facts(report, &standing),
            render::pauses(&pauses)
        ));
    }
    Ok(Exit::of_report(report))
}

fn facts(report: &Report, Standing { at, story, run, .. }: &Standing) -> String {
    let LastRun { trigger, failures, next, trace_id } = run;
    let when = |time: Timestamp| format!("{time:.0}, {} ago", age(since(time)));
    let trigger = match trigger {
        Trigger::Push => "a push",
        Trigger::ServicePush => "a push to a service's repository",
        Trigger::Watch => "a cluster watch",
        Trigger::Resync => "a resync",
        Trigger::Input => "another run, which changed an input",
        Trigger::Command => "retry, resume or approve",
        Trigger::Unknown => "something unknown",
    };
    let next = match next {
        Some(next) => format!("in {}", age(Timestamp::now().duration_until(*next).try_into().unwrap_or_default())),
        None => "when something changes, or at the next resync".into(),
    };
    let owner = report.owner.as_ref().map(|owner| {
        format!(
            "app {}{}",
            owner.app,
            owner.slack_channel.as_ref().map(|channel| format!(", Slack #{channel}")).unwrap_or_default()
        )
    });
    let trouble = story.trouble.as_ref();
    let rows = [
        ("in trouble since", trouble.map(|trouble| when(trouble.since))),
        ("first bad commit", trouble.and_then(|trouble| trouble.first_bad.as_ref()).map(Commit::to_string)),
        ("last good commit", Some(story.last_good.as_ref().map_or_else(|| "none on record".into(), Commit::to_string))),
        ("last run", Some(format!("{}, at commit {}", when(*at), report.commit.as_ref().map_or("-", Commit::short)))),
        ("triggered by", Some(trigger.into())),
        ("failed attempts", (*failures > 0).then(|| failures.to_string())),
        ("next run", Some(next)),
        ("owner", owner),
        ("trace id", trace_id.clone()),
    ];
    rows.into_iter()
        .filter_map(|(label, value)| Some(format!("{}  {}\n", paint(DIM, format!("{label:16}")), Inert(&value?))))
        .collect()
}

fn past(Past { at, commit, status, gist }: &Past) -> String {
    let status = paint(status_style(*status), format!("{:8}", status.to_string()));
    format!("  {at:.0}  {:8}  {status}  {}", commit.as_ref().map_or("", Commit::short), Inert(gist))
        .trim_end()
        .to_owned()
        + "\n"
}
