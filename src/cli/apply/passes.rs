//! Passes over many targets at once.
//!
//! The first pass of `apply` takes the steps that have no risk, and counts the deletions. The second pass deletes. The
//! targets that go in waves come last.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use futures::{StreamExt, stream};
use tracing::{Instrument, info_span};

use super::{Admission, Applier, Counted};
use crate::{
    cli::{args::ApplyTerms, printer::Printer},
    config::Config,
    framework::Brake,
    model::{Code, Report, Status, Target},
};

pub async fn apply(
    applier: &Applier<'_>,
    terms: &ApplyTerms,
    targets: Vec<&Target>,
    config: &Config,
    printer: &mut Printer,
) -> Result<()> {
    let passes = Passes {
        applier,
        approves_deletions: terms.approve_deletions,
        max_deletions: config.brake.max_deletions,
        deletions: Mutex::default(),
    };
    let apps = applier.run.desired_state.in_waves(targets.iter().copied(), &config.waves);
    let may_go_in_waves = BTreeSet::from_iter(apps.iter().flat_map(|(_, _, waves)| waves).flatten());

    let mut deleting = Vec::new();
    let mut waiting = BTreeMap::new();
    let mut rejected = BTreeSet::new();
    let first_pass = async |target: &Target| {
        let admission = Admission::new(!may_go_in_waves.contains(target));
        passes.first(target, &admission).await
    };
    let print_or_keep = |counted: Counted| {
        if counted.report.status == Status::Rejected {
            rejected.insert(counted.report.target.clone());
        }
        if counted.report.has(Code::WAVE_WAITING) {
            passes.add_deletions(&counted);
            waiting.insert(counted.report.target.clone(), counted.report);
        } else if counted.deletions.all.is_empty() {
            printer.print(counted.report)?;
        } else {
            passes.add_deletions(&counted);
            deleting.push(counted);
        }
        Ok(())
    };
    in_order(targets, config, first_pass, print_or_keep).await?;

    let second_pass = async |counted| passes.second(counted, &Admission::new(true)).await;
    in_order(deleting, config, second_pass, |report| printer.print(report)).await?;

    for (_, _, waves) in &apps {
        for held in applier.held_by_earlier_waves(waves, &rejected, &mut waiting).await {
            printer.print(held)?;
        }
    }
    let both_passes = async |target: &Target, admission: &Admission| passes.both(target, admission).await;
    for report in applier.in_waves(waiting, both_passes, config).await {
        printer.print(report)?;
    }
    Ok(())
}

/// What the passes of one `apply` share.
struct Passes<'a> {
    applier: &'a Applier<'a>,
    approves_deletions: bool,
    max_deletions: usize,
    /// These are the deletions of all targets so far.
    deletions: Mutex<BTreeSet<(Option<Target>, String)>>,
}

impl Passes<'_> {
    async fn first(&self, target: &Target, admission: &Admission) -> Counted {
        Counted::of(async |brake| self.run(target, brake, admission).await).await
    }

    async fn second(&self, counted: Counted, admission: &Admission) -> Report {
        // A target of a later wave may have come to delete more since the first pass.
        let total = self.add_deletions(&counted);
        let target = counted.report.target.clone();
        counted.finish(async |brake| self.run(&target, brake, admission).await, total, self.max_deletions).await
    }

    async fn both(&self, target: &Target, admission: &Admission) -> Report {
        let counted = self.first(target, admission).await;
        if counted.deletions.all.is_empty() { counted.report } else { self.second(counted, admission).await }
    }

    async fn run(&self, target: &Target, brake: &dyn Brake, admission: &Admission) -> Report {
        let brake = if self.approves_deletions { None } else { Some(brake) };
        traced(target, self.applier.report(target, brake, admission)).await
    }

    /// Adds a target's deletions to those of the others, and returns how many there are now.
    fn add_deletions(&self, counted: &Counted) -> usize {
        let mut deletions = self.deletions.lock().unwrap_or_else(PoisonError::into_inner);
        counted.add_to(&mut deletions);
        deletions.len()
    }
}

pub fn traced<T>(target: &Target, work: impl Future<Output = T>) -> impl Future<Output = T> {
    work.instrument(info_span!("run", %target))
}

/// Hands each outcome on as soon as those before it are there, while a slow one holds up no other work.
pub async fn in_order<T, U>(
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
