//! `explain`: one target's state, and the recent history of its namespace, for whoever has just been paged.

use anyhow::{Context, Result};

use super::{args, connect, exit::Exit};
use crate::{
    bus::TargetState,
    config::Config,
    model::Target,
    status::{
        facts, text,
        timeline::{self, Moment},
    },
};

#[derive(serde::Serialize)]
struct Explanation<'a> {
    #[serde(flatten)]
    state: &'a TargetState,
    timeline: &'a [Moment<'a>],
}

pub async fn run(arguments: args::Explain, config: &Config) -> Result<Exit> {
    let (bus, target) =
        (connect(&arguments.broker, config).await?, Target::new(&arguments.reconciler, &arguments.target));
    let unknown = || format!("`{target}` has no report; `trueup status` lists the targets");
    let state = TargetState { inputs: None, fetched: None, ..bus.target_state(&target).await?.with_context(unknown)? };
    let report = state.report.as_ref().with_context(unknown)?;
    let (neighbours, activities, mut holds) =
        tokio::try_join!(bus.neighbours(&target), bus.activities(), bus.pauses())?;
    let neighbours: Vec<_> =
        neighbours.iter().filter_map(|state| Some((&state.report.as_ref()?.target, state))).collect();
    let timeline = timeline::of(&neighbours, &activities);
    if arguments.json {
        text::print(&text::json_line(&Explanation { state: &state, timeline: &timeline })?);
    } else {
        holds.retain(|hold| hold.selection.includes(&target));
        text::print(&format!(
            "{}{}{}\nhistory of {}:\n{}{}",
            text::report(report),
            text::running(report),
            facts::table(&facts::of(report, &state, &holds)),
            text::Inert(target.home()),
            timeline.iter().map(facts::moment).collect::<String>(),
            text::pauses(&holds)
        ));
    }
    Ok(Exit::of_report(report))
}
