//! `check`, `plan` and `apply`: the reconcilers of `serve`, run once.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use rayon::prelude::*;
use smol_str::SmolStr;
use tokio::{runtime::Handle, task::block_in_place};
use tokio_util::sync::CancellationToken;

use super::{
    Exit,
    apply::{
        Applier, Freshness,
        passes::{self, in_order, traced},
    },
    args::{ApplyTerms, Broker, Review, Selection, Source},
    chosen, connect,
    printer::Printer,
    signals::stop_signals,
    source::{self, Loaded},
};
use crate::{
    clients::kube::Kube,
    config::{ADOPTION_FILE, Config},
    framework::{DesiredState, Management, Mode, Registry, Run, RunOptions, Trust},
    model::{Commit, Target},
    repo::History,
    schema::Schemas,
    status::text,
};

/// How far a command goes: `check` reads only the data, `plan` also what is live, and `apply` writes.
pub enum Depth {
    Check(Review),
    Plan { review: Review, trust: Option<String> },
    Apply(ApplyTerms),
}

impl Depth {
    fn review(&self) -> Option<&Review> {
        match self {
            Self::Check(review) | Self::Plan { review, .. } => Some(review),
            Self::Apply(_) => None,
        }
    }

    /// Returns the revision whose adoption rules and credentials hold for the data under review.
    fn trusted_revision<'a>(&'a self, source: &'a Source) -> Option<&'a str> {
        match self {
            Self::Check(_) => source.since.as_deref(),
            Self::Plan { trust, .. } => trust.as_deref().or(source.since.as_deref()),
            Self::Apply(_) => None,
        }
    }

    /// `apply` starts from a plan, and sets the mode of each run itself.
    fn mode<'a>(&self, trust: Option<&'a Trust>) -> Mode<'a> {
        match self {
            Self::Check(_) => Mode::Check,
            Self::Plan { .. } => trust.map_or(Mode::Plan, Mode::Preview),
            Self::Apply(_) => Mode::Plan,
        }
    }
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
    let is_check = matches!(depth, Depth::Check(_));
    let is_apply = matches!(depth, Depth::Apply(_));
    let trusted_revision = depth.trusted_revision(&source);
    let schema_folder = depth.review().and_then(|review| review.schemas.as_deref());
    let schemas = schema_folder.map(Schemas::load).transpose()?;
    let Loaded { commit, desired_state, base, trusted, hand_over_faults } =
        source::load(&source, trusted_revision, registry)?;
    reconcilers.retain(|name| desired_state.rules().is_on(name));
    let judged = |desired_state: DesiredState| desired_state.judged_by(schemas.as_ref());
    let desired_state = judged(desired_state).with_faults(hand_over_faults);
    let base = base.map(judged);
    let selected = select(&desired_state, base.as_ref(), &reconcilers, &selection)?;
    let targets = Vec::from_iter(&selected);
    let unclaimed = if base.is_some() { first_unclaimed(&desired_state, &targets) } else { None };

    let history = if is_check { None } else { source::history(&source, trusted_revision) };
    let trust = trusted.map(Trust::new);
    // A worker may deploy a newer commit while `apply` runs, so only a plan can go by one fetch throughout.
    let fetches_since = if is_apply { None } else { Some(tokio::time::Instant::now()) };
    let run = Run {
        desired_state: &desired_state,
        commit: commit.as_ref(),
        mode: depth.mode(trust.as_ref()),
        brake: None,
        options: RunOptions {
            is_review: !is_apply,
            history: history.as_ref().map(|(history, merged)| (history, merged)),
            fetches_since,
            ..RunOptions::default()
        },
        timeout: config.worker.run_timeout.0,
    };
    let mut printer = Printer::new(source.output.format, targets.len())?;
    let work = async {
        match &depth {
            Depth::Apply(terms) => {
                let applier = applier(run, terms, history.clone(), kube, config).await?;
                Box::pin(passes::apply(&applier, terms, targets, config, &mut printer)).await
            }
            Depth::Check(_) if base.is_none() => check_all(run, &targets, &mut printer),
            Depth::Check(_) | Depth::Plan { .. } => report_all(run, base.as_ref(), targets, config, &mut printer).await,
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
    let mut left_behind = Vec::new();
    let mut unreviewed = Vec::new();
    if let Some(base) = &base {
        left_behind = desired_state.left_behind_since(base, is_chosen);
        if !is_apply && selection.is_everything() {
            unreviewed = desired_state.unreviewed_since(base);
        }
    }
    let waves = desired_state.planned_waves(&printer.disrupting, &config.waves);
    let exit = printer.finish(is_check, left_behind, unreviewed, waves, commit.as_ref(), &config.ui);
    if let Some((target, integration)) = unclaimed {
        bail!(
            "`{target}` has changed, but `disable.integrations` switches `{integration}` off for it and no adoption rules \
         were found, so it is unknown whether trueup manages it. Merge a file {ADOPTION_FILE} that says so: a rule that names it, with \
         mode = \"take-over\" if it does, or with mode = \"shadow\" if it does not"
        );
    }
    Ok(exit)
}

/// Finds a target for which qontract-reconcile is switched off while no rule says whether trueup takes over. The name
/// of the integration comes with it.
fn first_unclaimed<'a>(desired_state: &DesiredState, targets: &[&'a Target]) -> Option<(&'a Target, &'static str)> {
    if desired_state.rules().exist() {
        return None;
    }
    targets.iter().find_map(|target| {
        let integration = desired_state.desired(target)?.disabled_as()?;
        Some((*target, integration))
    })
}

async fn applier<'a>(
    run: Run<'a>,
    terms: &ApplyTerms,
    history: Option<(History, Commit)>,
    kube: &'a Kube,
    config: &Config,
) -> Result<Applier<'a>> {
    let freshness = if terms.allow_stale { Freshness::Ignored } else { Freshness::of(history)? };
    let bus = match terms.nats.clone() {
        Some(nats) => Some(connect(&Broker { nats }, config).await?),
        None => None,
    };
    Ok(Applier { run, freshness, bus, kube })
}

/// Prints a report of each target. With a `base`, the findings that it has too are marked.
async fn report_all(
    run: Run<'_>,
    base: Option<&DesiredState>,
    targets: Vec<&Target>,
    config: &Config,
    printer: &mut Printer,
) -> Result<()> {
    let report = async |target: &Target| match base {
        Some(base) => traced(target, run.report_against(base, target)).await,
        None => traced(target, run.report(target)).await,
    };
    in_order(targets, config, report, |report| printer.print(report)).await
}

fn is_selected(selection: &Selection, target: &Target, now: &DesiredState, base: Option<&DesiredState>) -> bool {
    let owner = || now.owner(target).or_else(|| base?.owner(target));
    selection.target.as_ref().is_none_or(|glob| glob.covers(&target.name))
        && selection.app.as_ref().is_none_or(|glob| owner().is_some_and(|owner| glob.matches(&owner.app)))
}

/// Returns the targets that the command line selects. With a `base`, those that do not differ from it are left out.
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
