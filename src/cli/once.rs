//! `check`, `plan` and `apply`: the reconcilers of `serve`, run once with no broker.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use tracing::{Instrument, info_span};

use super::{
    Exit,
    args::{Selection, Source},
    chosen,
    printer::Printer,
    source::{self, Loaded},
};
use crate::{
    config::Config,
    model::{Report, Target},
    reconcile::{Mode, Registry, Run, Trust},
};

pub enum Depth {
    Check,
    Plan { trust: Option<String> },
    Apply,
}

pub async fn run(
    depth: Depth,
    source: Source,
    selection: Selection,
    registry: Arc<Registry>,
    config: &Config,
) -> Result<Exit> {
    let reconcilers = chosen(&registry, &selection.only)?;
    let trust = if let Depth::Plan { trust } = &depth { trust.as_deref() } else { None };
    let Loaded { commit, estate, base, trusted } = source::load(&source, trust, registry)?;
    let mut targets: Vec<&Target> =
        base.as_ref().map_or_else(|| estate.targets().collect(), |base| estate.affected_since(base).collect());
    let glob = selection.target.map(|glob| glob.compile_matcher());
    let matches = |target: &Target| glob.as_ref().is_none_or(|glob| glob.is_match(&*target.name));
    // An unreadable file may be the very one that defines the target asked for.
    targets.retain(|target| target.is_catalog() || reconcilers.contains(&target.reconciler) && matches(target));
    if let Some(glob) = &glob {
        ensure!(!targets.is_empty() || base.is_some(), "no target matches `{}`", glob.glob());
    }

    let trust = trusted.map(Trust::new);
    let mode = match depth {
        Depth::Check => Mode::Check,
        Depth::Plan { .. } => trust.as_ref().map_or(Mode::Plan, Mode::Preview),
        Depth::Apply => Mode::Apply(None),
    };
    let run = Run { estate: &estate, commit: commit.as_ref(), mode, timeout: config.worker.run_timeout.0 };
    let mut printer = Printer::new(source.output.format, targets.len())?;
    let report = async |target: &Target| match (&base, mode) {
        (None, _) | (_, Mode::Apply(_)) => run.report(target).await,
        (Some(base), _) => run.report_against(base, target).await,
    };
    in_order(&targets, config, report, |report| printer.print(report)).await?;
    Ok(printer.finish(matches!(mode, Mode::Check)))
}

/// Hands each report on as soon as those before it are there, while a slow target holds up no other run.
async fn in_order(
    targets: &[&Target],
    config: &Config,
    run: impl AsyncFn(&Target) -> Report,
    mut take: impl FnMut(Report) -> Result<()>,
) -> Result<()> {
    let numbered = targets
        .iter()
        .enumerate()
        .map(async |(position, target)| (position, run(target).instrument(info_span!("run", %target)).await));
    let mut finished = stream::iter(numbered).buffer_unordered(config.worker.slots.get().into());
    let (mut waiting, mut next) = (BTreeMap::new(), 0);
    while let Some((position, report)) = finished.next().await {
        waiting.insert(position, report);
        while let Some(report) = waiting.remove(&next) {
            take(report)?;
            next += 1;
        }
    }
    Ok(())
}
