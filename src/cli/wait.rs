//! `wait`: until a push has its summary.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

use super::{Exit, args, connect};
use crate::{
    bus::Bus,
    config::Config,
    model::{Commit, Status, Summary},
    repo::History,
    status::text,
};

pub async fn run(arguments: args::Wait, config: &Config) -> Result<Exit> {
    let given = &arguments.commit;
    let resolved = || History::around(Path::new("."))?.resolve(given);
    let commit = given.parse().or_else(|_| resolved()).with_context(|| format!("`{given}` is not a full commit id"))?;
    let bus = connect(&arguments.broker, config).await?;
    let Ok(summary) = timeout(arguments.timeout.0, last_word(&bus, commit, arguments.plan)).await else {
        text::error(&anyhow!(
            "`{given}` has no summary after {}; was it pushed, and announced?",
            humantime::format_duration(arguments.timeout.0)
        ));
        return Ok(Exit::Failed);
    };
    text::print(&if arguments.json {
        text::json_line(&summary)?
    } else {
        format!("{}: {summary}\n", summary.commit.short())
    });
    let unreported = (summary.pending_count > 0).then_some(Status::Failed);
    Ok(summary.counts.into_keys().chain(unreported).map(Exit::of_status).max().unwrap_or_default())
}

/// Follows a commit that was overtaken to the one that took its place, and outlasts a restart of the broker.
async fn last_word(bus: &Bus, mut commit: Commit, is_plan: bool) -> Summary {
    loop {
        // A commit may be planned on a branch and then merged, so the last summary on its subject may be of either.
        let found = match is_plan {
            true => bus.last_summary(&commit).await.map(|summary| summary.filter(|summary| summary.plan_of.is_some())),
            false => bus
                .ledger(&commit)
                .await
                .map(|stored| stored.value.filter(|ledger| ledger.published).map(|ledger| ledger.summary)),
        };
        match found {
            Ok(Some(Summary { superseded_by: Some(successor), .. })) => commit = successor,
            Ok(Some(summary)) => return summary,
            Ok(None) | Err(_) => {}
        }
        sleep(Duration::from_millis(100)).await;
    }
}
