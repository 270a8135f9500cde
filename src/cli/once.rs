//! `check`, `plan` and `apply`: the reconcilers of `serve`, run once with no broker.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::{Instrument, info_span};

use super::{
    Exit,
    args::{Selection, Source},
    chosen, render,
};
use crate::{
    config::Config,
    model::{Commit, Report, Target},
    reconcile::{Estate, Mode, Registry, Run},
    repo::{History, work_tree},
};

pub async fn run(
    mode: Mode<'_>,
    source: Source,
    selection: Selection,
    registry: Arc<Registry>,
    config: &Config,
) -> Result<Exit> {
    let reconcilers = chosen(&registry, &selection.only)?;
    let Loaded { commit, estate, mut targets } = load(&source, registry)?;
    let glob = selection.target.map(|glob| glob.compile_matcher());
    let matches = |target: &Target| glob.as_ref().is_none_or(|glob| glob.is_match(&*target.name));
    // An unreadable file may be the very one that defines the target asked for.
    targets.retain(|target| target.is_catalog() || reconcilers.contains(&target.reconciler) && matches(target));
    if let Some(glob) = &glob {
        ensure!(!targets.is_empty() || source.since.is_some(), "no target matches `{}`", glob.glob());
    }

    let run = Run { commit: commit.as_ref(), mode, timeout: config.worker.run_timeout.0 };
    let bar = ProgressBar::new(targets.len() as u64)
        .with_style(ProgressStyle::with_template("{spinner} {pos}/{len} targets, {elapsed}")?);
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    let report = async |target: &Target| match estate.desired(target) {
        Some(desired) => run.report(target, desired).instrument(info_span!("run", %target)).await,
        None => Report::new(target.clone(), commit.clone(), !matches!(mode, Mode::Apply(_)), Vec::new(), Vec::new()),
    };
    let numbered = targets.iter().enumerate().map(async |(position, target)| (position, report(target).await));
    let mut finished = stream::iter(numbered).buffer_unordered(config.worker.slots.get().into());

    // Printed in order as soon as possible, while a slow target holds up no other run.
    let (mut waiting, mut statuses) = (std::collections::HashMap::new(), Vec::new());
    while let Some((position, report)) = finished.next().await {
        bar.inc(1);
        waiting.insert(position, report);
        while let Some(report) = waiting.remove(&statuses.len()) {
            statuses.push(report.status);
            let text = if source.json { render::json_line(&report)? } else { render::report_of_note(&report) };
            if !text.is_empty() {
                bar.suspend(|| render::print(&text));
            }
        }
    }
    bar.finish_and_clear();
    if !source.json {
        render::print(&render::tally(&statuses, matches!(mode, Mode::Check)));
    }
    Ok(Exit::of(&statuses))
}

struct Loaded {
    commit: Option<Commit>,
    estate: Estate,
    targets: BTreeSet<Target>,
}

fn load(source: &Source, registry: Arc<Registry>) -> Result<Loaded> {
    let empty = Estate::empty(registry);
    let history =
        (source.rev.is_some() || source.since.is_some()).then(|| History::around(&source.repo)).transpose()?;
    let (commit, estate) = match (&history, &source.rev) {
        (Some(history), Some(revision)) => {
            let commit = history.resolve(revision)?;
            ensure!(history.has_data(&commit)?, "`{revision}` has no data/ folder");
            let estate = empty.edited(history.edits(None, &commit)?);
            (Some(commit), estate)
        }
        _ => (None, empty.edited(work_tree::read(&source.repo)?)),
    };
    let Some((history, since)) = history.zip(source.since.as_ref()) else {
        return Ok(Loaded { commit, targets: estate.targets().cloned().collect(), estate });
    };

    let tip = commit.clone().map_or_else(|| history.resolve("HEAD"), Ok)?;
    let base = history.merge_base(&tip, &history.resolve(since)?)?;
    let base = base.with_context(|| {
        format!("there is no merge base with `{since}`; a shallow clone may need `git fetch --unshallow`")
    })?;
    let before = match &commit {
        Some(commit) => estate.edited(history.edits(Some(commit), &base)?),
        None => empty.edited(history.edits(None, &base)?),
    };
    // A target that has gone gets no report, but a file that has been mended gets one.
    let targets =
        estate.changed_since(&before).filter(|target| target.is_catalog() || estate.desired(target).is_some());
    Ok(Loaded { commit, targets: targets.cloned().collect(), estate })
}
