//! `explain`: one target's state and recent history, for whoever has just been paged.

use anyhow::{Context, Result};

use super::{Exit, args, connect};
use crate::{
    config::Config,
    model::Target,
    status::{facts, text},
};

pub async fn run(arguments: args::Explain, config: &Config) -> Result<Exit> {
    let (bus, target) =
        (connect(&arguments.broker, config).await?, Target::new(&arguments.reconciler, &arguments.target));
    let unknown = || format!("`{target}` has no report; `trueup status` lists the targets");
    let state = bus.target_state(&target).await?.with_context(unknown)?;
    let report = state.report.as_ref().with_context(unknown)?;
    if arguments.json {
        text::print(&text::json_line(&state)?);
    } else {
        let mut pauses = bus.pauses().await?;
        pauses.retain(|pause| pause.selection.includes(&target));
        let history: String = state.history.entries.iter().map(facts::history_line).collect();
        text::print(&format!(
            "{}{}\nhistory:\n{history}{}",
            text::report(report),
            facts::of(report, &state),
            text::pauses(&pauses)
        ));
    }
    Ok(Exit::of_report(report))
}
