//! `check`, `plan` and `apply`: the reconcilers of `serve`, run once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use rayon::prelude::*;
use smol_str::SmolStr;
use tokio::{runtime::Handle, task::block_in_place};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::{
    Exit,
    apply::{Admission, Applier, Counted, Freshness},
    args::{ApplyTerms, Broker, Review, Selection, Source},
    chosen, connect,
    printer::Printer,
    signals::stop_signals,
    source::{self, Loaded},
};
use crate::{
    clients::kube::Kube,
    config::{ADOPTION_FILE, Config},
    framework::{Brake, DesiredState, Management, Mode, Registry, Run, RunOptions, Trust},
    model::{Code, Status, Target},
    schema::Schemas,
    status::text,
};

pub enum Depth {
    Check(Review),
    Plan { review: Review, trust: Option<String> },
    Apply(ApplyTerms),
}

pub async fn run(
    depth: Depth,
    source: Source,
    selection: Selection,
    registry: Arc<Registry>,
    kube: &Kube,
    config: &Config,
) -> Result<Exit> {
    let mut reconcilers = chosen(&registry, &selection.only)?;
    let (review, trust) = match &depth {
        Depth::Check(review) => (Some(review), source.since.as_deref()),
        Depth::Plan { review, trust } => (Some(review), trust.as_deref().or(source.since.as_deref())),
        Depth::Apply(_) => (None, None),
    };
    let schemas = review.and_then(|review| review.schemas.as_deref()).map(Schemas::load).transpose()?;
    let Loaded { commit, desired_state, base, trusted, hand_over_faults } = source::load(&source, trust, registry)?;
    reconcilers.retain(|name| desired_state.rules().is_on(name));
    let judged = |desired_state: DesiredState| desired_state.judged_by(schemas.as_ref());
    let desired_state = judged(desired_state).with_faults(hand_over_faults);
    let base = base.map(judged);
    let selected = select(&desired_state, base.as_ref(), &reconcilers, &selection)?;
    let targets = Vec::from_iter(&selected);
    let unclaimed = targets
        .iter()
        .filter(|_| base.is_some() && !desired_state.rules().exist())
        .find_map(|target| Some((*target, desired_state.desired(target)?.disabled_as()?)));

    let history = source::history(&source, trust).filter(|_| !matches!(depth, Depth::Check(_)));
    let trust = trusted.map(Trust::new);
    let mode = match depth {
        Depth::Check(_) => Mode::Check,
        Depth::Plan { .. } => trust.as_ref().map_or(Mode::Plan, Mode::Preview),
        Depth::Apply(_) => Mode::Plan,
    };
    let is_apply = matches!(depth, Depth::Apply(_));
    let run = Run {
        desired_state: &desired_state,
        commit: commit.as_ref(),
        mode,
        brake: None,
        options: RunOptions {
            is_review: !is_apply,
            history: history.as_ref().map(|(history, merged)| (history, merged)),
            // A worker may deploy a newer commit while `apply` runs, so only a plan can go by one fetch throughout.
            fetches_since: (!is_apply).then(tokio::time::Instant::now),
            ..RunOptions::default()
        },
        timeout: config.worker.run_timeout.0,
    };
    let mut printer = Printer::new(source.output.format, targets.len())?;
    let work = async {
        match (&depth, &base) {
            (Depth::Apply(terms), _) => {
                let freshness = if terms.allow_stale { Freshness::Ignored } else { Freshness::of(history.clone())? };
                let bus = match terms.nats.clone() {
                    Some(nats) => Some(connect(&Broker { nats }, config).await?),
                    None => None,
                };
                Box::pin(apply(&Applier { run, freshness, bus, kube }, terms, targets, config, &mut printer)).await
            }
            (Depth::Check(_), None) => check_all(run, &targets, &mut printer),
            (_, None) => {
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
    let Some(outcome) = interrupted.run_until_cancelled(Box::pin(work)).await else {
        text::error(&anyhow!("interrupted, so some targets have no report"));
        return Ok(Exit::Failed);
    };
    outcome?;
    let is_chosen = |target: &Target| {
        reconcilers.contains(&target.reconciler) && is_selected(&selection, target, &desired_state, base.as_ref())
    };
    let left_behind = base.as_ref().map(|base| desired_state.left_behind_since(base, is_chosen)).unwrap_or_default();
    let reviewed = base.as_ref().filter(|_| !is_apply && selection.is_everything());
    let unreviewed = reviewed.map(|base| desired_state.unreviewed_since(base)).unwrap_or_default();
    let waves = desired_state.planned_waves(&printer.disrupting, &config.waves);
    let exit = printer.finish(matches!(mode, Mode::Check), left_behind, unreviewed, waves, commit.as_ref(), &config.ui);
    if let Some((target, integration)) = unclaimed {
        bail!(
            "`{target}` has changed, but `disable.integrations` switches `{integration}` off for it and no adoption rules \
         were found, so it is unknown whether trueup manages it. Merge a file {ADOPTION_FILE} that says so: a rule that names it, with \
         mode = \"take-over\" if it does, or with mode = \"shadow\" if it does not"
        );
    }
    Ok(exit)
}

fn is_selected(selection: &Selection, target: &Target, now: &DesiredState, base: Option<&DesiredState>) -> bool {
    let owner = || now.owner(target).or_else(|| base?.owner(target));
    selection.target.as_ref().is_none_or(|glob| glob.covers(&target.name))
        && selection.app.as_ref().is_none_or(|glob| owner().is_some_and(|owner| glob.matches(&owner.app)))
}

/// With a `base`, only the targets that differ from it.
fn select(
    desired_state: &DesiredState,
    base: Option<&DesiredState>,
    reconcilers: &[SmolStr],
    selection: &Selection,
) -> Result<Vec<Target>> {
    let is_chosen = |target: &Target| {
        reconcilers.contains(&target.reconciler) && is_selected(selection, target, desired_state, base)
    };
    let mut targets = match base {
        Some(base) => desired_state.affected_since(base),
        None => desired_state.targets().cloned().collect(),
    };
    // An unreadable file may be the very one that defines the target asked for.
    targets.retain(|target| target.is_catalog() || is_chosen(target));
    if let Some(glob) = selection.target.as_ref().or(selection.app.as_ref()) {
        let exists = desired_state.targets().chain(base.into_iter().flat_map(DesiredState::targets)).any(is_chosen);
        ensure!(exists || !targets.is_empty(), "no target matches `{}`", glob.as_str());
    }
    Ok(targets)
}

/// The targets that have deletions are reported after the others, and those that go in waves come last.
async fn apply(
    applier: &Applier<'_>,
    terms: &ApplyTerms,
    targets: Vec<&Target>,
    config: &Config,
    printer: &mut Printer,
) -> Result<()> {
    let desired_state = applier.run.desired_state;
    let apps = desired_state.in_waves(targets.iter().copied(), &config.waves);
    let may_go_in_waves = BTreeSet::from_iter(apps.iter().flat_map(|(_, _, waves)| waves).flatten());
    let report = async |target: &Target, brake: &dyn Brake, admission: &Admission| {
        let brake = (!terms.approve_deletions).then_some(brake);
        traced(target, applier.report(target, brake, admission)).await
    };
    let first_pass = async |target: &Target| {
        let admission = Admission::new(!may_go_in_waves.contains(target));
        Counted::of(async |brake| report(target, brake, &admission).await).await
    };
    let mut deleting = Vec::new();
    let mut waiting = BTreeMap::new();
    let total = Mutex::new(BTreeSet::new());
    let total = || total.lock().unwrap_or_else(PoisonError::into_inner);
    let mut rejected = BTreeSet::new();
    let sort = |counted: Counted| {
        rejected.extend((counted.report.status == Status::Rejected).then(|| counted.report.target.clone()));
        if counted.report.has(Code::WAVE_WAITING) {
            counted.add_to(&mut total());
            waiting.insert(counted.report.target.clone(), counted.report);
        } else if counted.deletions.all.is_empty() {
            printer.print(counted.report)?;
        } else {
            counted.add_to(&mut total());
            deleting.push(counted);
        }
        Ok(())
    };
    in_order(targets, config, first_pass, sort).await?;
    let finish = async |counted: Counted, admission: &Admission| {
        // A target of a later wave may have come to delete more since the first pass.
        counted.add_to(&mut total());
        let total = total().len();
        let target = counted.report.target.clone();
        counted.finish(async |brake| report(&target, brake, admission).await, total, config.brake.max_deletions).await
    };
    let second_pass = async |counted| finish(counted, &Admission::new(true)).await;
    in_order(deleting, config, second_pass, |report| printer.print(report)).await?;

    let whole_run = async |target: &Target, admission: &Admission| {
        let counted = Counted::of(async |brake| report(target, brake, admission).await).await;
        if counted.deletions.all.is_empty() { counted.report } else { finish(counted, admission).await }
    };
    for (_, _, waves) in &apps {
        let held = applier.held_by_earlier_waves(waves, &rejected, &mut waiting).await;
        held.into_iter().try_for_each(|report| printer.print(report))?;
    }
    applier.in_waves(waiting, whole_run, config).await.into_iter().try_for_each(|report| printer.print(report))
}

/// A check reads nothing live and only computes, so its runs are spread over the cores.
fn check_all(run: Run<'_>, targets: &[&Target], printer: &mut Printer) -> Result<()> {
    const BATCH: usize = 1024;
    let runtime = Handle::current();
    for batch in targets.chunks(BATCH) {
        let check = |target: &&Target| runtime.block_on(run.report(target));
        let reports: Vec<_> = block_in_place(|| batch.par_iter().map(check).collect());
        reports.into_iter().try_for_each(|report| printer.print(report))?;
    }
    Ok(())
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
    let mut waiting = BTreeMap::new();
    let mut next = 0;
    while let Some((position, outcome)) = finished.next().await {
        waiting.insert(position, outcome);
        while let Some(outcome) = waiting.remove(&next) {
            take(outcome)?;
            next += 1;
        }
    }
    Ok(())
}
