//! `explain`: the state of a namespace or of one target, and its recent history, for whoever has just been paged.

use anyhow::{Result, ensure};

use super::{args, connect, exit::Exit};
use crate::{
    bus::TargetState,
    config::Config,
    model::{Report, Target},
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
    let bus = connect(&arguments.broker, config).await?;
    let (reconciler, name) = match &arguments.names[..] {
        [] => (None, ""),
        [name] => (None, name.as_str()),
        [reconciler, .., name] => (Some(reconciler), name.as_str()),
    };
    let asked = Target::new(reconciler.map_or("any", String::as_str), name);
    let (mut states, activities, mut holds) = tokio::try_join!(bus.neighbours(&asked), bus.activities(), bus.pauses())?;
    for state in &mut states {
        state.inputs = None;
        state.fetched = None;
    }
    let all = Vec::from_iter(states.iter().filter_map(|state| Some((state.report.as_ref()?, state))));
    let is_asked = |report: &Report| match reconciler {
        Some(_) => report.target == asked,
        None => report.written_by.is_none() && (report.target.name == name || report.target.namespace_path() == name),
    };
    let mut chosen = Vec::from_iter(all.iter().copied().filter(|(report, _)| is_asked(report)));
    chosen.sort_by_key(|(report, _)| (!report.needs_attention(), &report.target));
    ensure!(
        !chosen.is_empty(),
        "`{}` has no report; `trueup status --all` lists the targets",
        arguments.names.join(" ")
    );

    let neighbours = Vec::from_iter(all.iter().map(|(report, state)| (&report.target, *state)));
    let timeline = timeline::of(&neighbours, &activities);
    holds.retain(|hold| chosen.iter().any(|(report, _)| hold.selection.includes(&report.target)));
    for (report, state) in &chosen {
        if arguments.json {
            text::print(&text::json_line(&Explanation { state, timeline: &timeline })?);
        } else if chosen.len() == 1 || report.needs_attention() {
            text::print(&target_text(report, &facts::table(&facts::of(report, state, &holds))));
        } else {
            text::print(&target_text(report, ""));
        }
    }
    if !arguments.json {
        let moments: String = timeline.iter().map(facts::moment).collect();
        text::print(&format!(
            "history of {}:\n{moments}{}",
            text::Escaped(asked.namespace_path()),
            text::pauses(&holds)
        ));
    }
    Ok(chosen.iter().map(|(report, _)| Exit::of_report(report)).max().unwrap_or_default())
}

fn target_text(report: &Report, facts: &str) -> String {
    format!("{}\n{}{facts}\n", text::report(report).trim_end(), text::running(report))
}
