//! `check`, `plan` and `apply`: the reconcilers of `serve`, run once with no broker.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::{
    Exit,
    args::{Selection, Source},
    brake::Counted,
    chosen,
    printer::Printer,
    render,
    signals::stop_signals,
    source::{self, Loaded},
};
use crate::{
    config::{Config, Pattern},
    model::Target,
    reconcile::{Mode, Registry, Run, Trust},
};

pub enum Depth {
    Check,
    Plan { trust: Option<String> },
    Apply { approve_deletions: bool },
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
    let matches = |target: &Target| Pattern::admits(selection.target.as_ref(), Some(&target.name));
    // An unreadable file may be the very one that defines the target asked for.
    targets.retain(|target| target.is_catalog() || reconcilers.contains(&target.reconciler) && matches(target));
    if let Some(glob) = &selection.target {
        ensure!(!targets.is_empty() || base.is_some(), "no target matches `{}`", glob.as_str());
    }

    let trust = trusted.map(Trust::new);
    let mode = match depth {
        Depth::Check => Mode::Check,
        Depth::Plan { .. } => trust.as_ref().map_or(Mode::Plan, Mode::Preview),
        Depth::Apply { .. } => Mode::Apply(None),
    };
    let run = Run { estate: &estate, commit: commit.as_ref(), mode, brake: None, timeout: config.worker.run_timeout.0 };
    let mut printer = Printer::new(source.output.format, targets.len())?;
    let work = async {
        match (&depth, &base) {
            (Depth::Apply { approve_deletions: false }, _) => {
                apply_with_brake(run, targets, config, &mut printer).await
            }
            (Depth::Apply { .. }, _) | (_, None) => {
                in_order(
                    targets,
                    config,
                    async |target| traced(target, run.report(target)).await,
                    |report| printer.print(report),
                )
                .await
            }
            (_, Some(base)) => {
                in_order(
                    targets,
                    config,
                    async |target| traced(target, run.report_against(base, target)).await,
                    |report| printer.print(report),
                )
                .await
            }
        }
    };
    // Programs have groups of their own, which a signal to ours does not reach. They are stopped on the way out.
    let interrupted = CancellationToken::new();
    tokio::spawn(stop_signals(interrupted.clone(), false)?);
    let Some(outcome) = interrupted.run_until_cancelled(work).await else {
        render::error(&anyhow!("interrupted, so some targets have no report"));
        return Ok(Exit::Failed);
    };
    outcome?;
    Ok(printer.finish(matches!(mode, Mode::Check)))
}

/// The targets that have deletions are reported last.
async fn apply_with_brake(run: Run<'_>, targets: Vec<&Target>, config: &Config, printer: &mut Printer) -> Result<()> {
    let mut deleting = Vec::new();
    let sort = |counted: Counted| {
        if counted.deletions.is_empty() {
            return printer.print(counted.report);
        }
        deleting.push(counted);
        Ok(())
    };
    in_order(targets, config, async |target| traced(target, Counted::of(run, target)).await, sort).await?;
    let total = deleting.iter().map(|counted| counted.deletions.len()).sum();
    in_order(
        deleting,
        config,
        async |counted| counted.finish(run, total, config.brake.max_deletions).await,
        |report| printer.print(report),
    )
    .await
}

fn traced<T>(target: &Target, work: impl Future<Output = T>) -> impl Future<Output = T> {
    work.instrument(info_span!("run", %target))
}

/// Hands each outcome on as soon as those before it are there, while a slow one holds up no other work.
async fn in_order<T, U>(
    items: Vec<T>,
    config: &Config,
    work: impl AsyncFn(T) -> U,
    mut take: impl FnMut(U) -> Result<()>,
) -> Result<()> {
    let numbered = items.into_iter().enumerate().map(async |(position, item)| (position, work(item).await));
    let mut finished = stream::iter(numbered).buffer_unordered(config.worker.slots.get().into());
    let (mut waiting, mut next) = (BTreeMap::new(), 0);
    while let Some((position, outcome)) = finished.next().await {
        waiting.insert(position, outcome);
        while let Some(outcome) = waiting.remove(&next) {
            take(outcome)?;
            next += 1;
        }
    }
    Ok(())
}
