//! The deletion brake of `serve`.
//!
//! A new deletion counts against each push that has affected its target since the target last showed its deletions
//! (`judged`). So a quick second push cannot split one commit's deletions into two sums that both pass. The deletion
//! goes ahead once each of those pushes is approved, or is within the limit after its other targets have counted.
//! They are waited for until `worker.summary_deadline`. A deletion that can lose data always needs an approval.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::pushes::AffectedTargetsCache;
use crate::{
    bus::{Basis, Generation, Head, PendingDeletions, SHARED_DELETION, TargetState, since},
    config::Config,
    engine::{Bus, DesiredStateCache},
    framework::{Brake, Deletions},
    model::{Code, Finding, Report, Status, Target, digest},
};

/// A target that has not counted for long looks among this many heads for the pushes that have affected it.
const MAX_HEADS: u64 = 100;
/// A run waits this long in its slot for other targets to count. After that, its task comes again.
const PATIENCE: Duration = Duration::from_secs(1);

/// Whether the pending deletions may go ahead.
#[derive(PartialEq)]
enum Decision {
    Passes,
    Counting,
    Held(PendingDeletions),
}

/// What is known of the heads since a target last counted its deletions.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    /// The ledger of some push names the target.
    has_push: bool,
    /// Some ledger has expired, or lies too far back.
    has_gap: bool,
    /// Some run has not shown what it would delete.
    has_missed: bool,
    is_first_count: bool,
    /// The target's stored state was lost.
    is_damaged: bool,
}

impl Evidence {
    /// Returns why new deletions count against the newest head, or `None` if the known pushes account for them.
    fn basis_at_head(self) -> Option<Basis> {
        // A push that is out of reach may have asked for them, and may have been over the limit.
        if self.is_damaged || self.has_gap && self.has_missed {
            return Some(Basis::Unproven);
        }
        if self.has_push {
            return None;
        }
        if self.has_gap || self.is_first_count {
            return Some(Basis::Unproven);
        }
        Some(Basis::Drift)
    }
}

/// The brake of one run.
pub struct PushBrake<'a> {
    bus: &'a Bus,
    cache: &'a DesiredStateCache,
    pushes: &'a AffectedTargetsCache,
    config: &'a Config,
    target: &'a Target,
    head: &'a Head,
    /// The target's stored state was lost, and with it any deletions that were held.
    is_damaged: bool,
    /// The last head at which it was known what the target would delete.
    judged: Option<Generation>,
    /// A run since `judged` has not shown what it would delete.
    has_missed: bool,
    /// This run has shown what it would delete.
    has_judged: AtomicBool,
    batches: Mutex<Vec<PendingDeletions>>,
}

impl Brake for PushBrake<'_> {
    fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
        let counted = async move {
            let mut batches = self.batches.lock().await;
            self.attribute(&mut batches, deletions.all.iter().map(deletion_key).collect()).await?;
            for batch in batches.iter_mut() {
                batch.with_data =
                    deletions.with_data.iter().find(|object| batch.objects.contains(&digest(object))).cloned();
            }
            self.has_judged.store(true, Ordering::Relaxed);
            // The hold is decided now, because the tallies may expire while the target is paused or shadowed.
            for batch in batches.iter_mut() {
                self.hold_if_over_limit(batch).await?;
            }
            Ok(())
        };
        counted.map(|outcome| outcome.map_err(cannot_count)).boxed()
    }

    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
        self.await_decision().map(|outcome| outcome.unwrap_or_else(|error| Some(cannot_count(error)))).boxed()
    }

    fn reconsider(&self) -> BoxFuture<'_, Option<Finding>> {
        self.objection_if_overtaken().map(|outcome| outcome.unwrap_or_else(|error| Some(cannot_count(error)))).boxed()
    }
}

/// Returns a deletion's key in the tally. One holder's loss of access counts once, however many targets revoke it.
fn deletion_key(deletion: &String) -> String {
    let start = if Deletions::is_shared(deletion) { SHARED_DELETION } else { "" };
    format!("{start}{}", digest(deletion))
}

fn cannot_count(error: anyhow::Error) -> Finding {
    Code::UNREACHABLE.finding(format!("cannot count the deletions: {error:#}"))
}

impl<'a> PushBrake<'a> {
    pub fn new(
        bus: &'a Bus,
        cache: &'a DesiredStateCache,
        pushes: &'a AffectedTargetsCache,
        config: &'a Config,
        target: &'a Target,
        head: &'a Head,
        last: &TargetState,
    ) -> Self {
        let judged = last.judged.clone().filter(|judged| judged.epoch == head.generation.epoch);
        let has_missed = last.generation != judged;
        Self {
            bus,
            cache,
            pushes,
            config,
            is_damaged: last.is_damaged,
            target,
            head,
            judged,
            has_missed,
            has_judged: false.into(),
            batches: Mutex::new(last.pending.clone()),
        }
    }

    /// Returns `last` with the deletions that are still pending after the run.
    pub fn settle(self, report: &Report, last: TargetState) -> TargetState {
        // A run that still waits may have postponed some of them.
        let is_finished = report.status == Status::Applied && !report.waits();
        TargetState {
            judged: if self.has_judged.into_inner() { Some(self.head.generation.clone()) } else { self.judged },
            pending: if is_finished { Vec::new() } else { self.batches.into_inner() },
            ..last
        }
    }

    /// Whether the deletions still wait for other targets to count, so that a run would only report that again.
    pub async fn is_still_counting(&self) -> Result<bool> {
        Ok(self.decide(&mut self.batches.lock().await).await? == Decision::Counting)
    }

    /// Drops the deletions that are no longer planned from `batches`, and counts the new ones against their heads.
    async fn attribute(&self, batches: &mut Vec<PendingDeletions>, mut planned: BTreeSet<String>) -> Result<()> {
        for batch in batches.iter_mut() {
            batch.objects.retain(|object| planned.contains(object));
        }
        batches.retain(|batch| !batch.objects.is_empty());
        planned.retain(|object| batches.iter().all(|batch| !batch.objects.contains(object)));
        if planned.is_empty() {
            return Ok(());
        }
        let bus = self.bus;
        let limit = self.limit();
        let new = self.new_batches(&planned).await?;
        for batch in new.iter().filter(|batch| batch.basis != Basis::Unproven) {
            if bus.tally(&batch.generation).await?.deletions <= limit {
                // One more than the limit is enough to show that the limit is passed.
                let counted = planned.iter().take(limit.saturating_add(1));
                bus.count_deletions(&batch.generation, self.target, counted).await?;
            }
        }
        batches.extend(new);
        Ok(())
    }

    /// Returns one batch of `objects` for each head that they count against.
    async fn new_batches(&self, objects: &BTreeSet<String>) -> Result<Vec<PendingDeletions>> {
        let newest = &self.head.generation;
        let batch = |commit, generation, basis| PendingDeletions {
            commit,
            generation,
            basis,
            found: Timestamp::now(),
            objects: objects.clone(),
            is_held: false,
            with_data: None,
        };
        let known = self.judged.as_ref().map_or(0, |judged| judged.number);
        let oldest = newest.number.saturating_sub(MAX_HEADS);
        let mut batches = Vec::new();
        let mut has_gap = known < oldest;
        for number in known.max(oldest) + 1..=newest.number {
            let generation = Generation { number, ..newest.clone() };
            let Some(ledger) = self.bus.ledger_of(&generation).await? else {
                has_gap = true;
                continue;
            };
            if self.pushes.affected_by(self.bus, &ledger).await?.includes(self.target) {
                // The broker knows no commit before its first head, so nothing shows that a push has asked for these.
                let basis = if number == 1 { Basis::Unproven } else { Basis::Push };
                batches.push(batch(ledger.summary.commit, generation, basis));
            }
        }
        let evidence = Evidence {
            has_push: !batches.is_empty(),
            has_gap,
            has_missed: self.has_missed,
            is_first_count: self.judged.is_none(),
            is_damaged: self.is_damaged,
        };
        if let Some(basis) = evidence.basis_at_head() {
            batches.push(batch(self.head.commit.clone(), newest.clone(), basis));
        }
        Ok(batches)
    }

    async fn await_decision(&self) -> Result<Option<Finding>> {
        let mut batches = self.batches.lock().await;
        if batches.is_empty() {
            return Ok(None);
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.decide(&mut batches).await? {
                Decision::Passes => return self.objection_if_overtaken().await,
                Decision::Counting if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                Decision::Counting => {
                    return Ok(Some(
                        Code::DELETIONS_COUNTING
                            .finding("the deletions wait until the other targets of this push have counted theirs"),
                    ));
                }
                Decision::Held(batch) => return Ok(Some(self.held_finding(&batch))),
            }
        }
    }

    /// A run can wait for hours, as for a Terraform slot, and a pause or a revert must still stop its deletions.
    async fn objection_if_overtaken(&self) -> Result<Option<Finding>> {
        let Self { bus, cache, .. } = self;
        let (head, pause) = tokio::try_join!(bus.head(), bus.pause_of(self.target))?;
        let newest = head.value.context("the broker has lost the head")?.commit;
        let then = cache.at(&self.head.commit).await?;
        let now = cache.at(&newest).await?;
        let is_overtaken = pause.is_some() || then.digest(self.target) != now.digest(self.target);
        if !is_overtaken {
            return Ok(None);
        }
        let why = "the target was paused or changed during the run, so its deletions are counted again";
        Ok(Some(Code::DELETIONS_COUNTING.finding(why)))
    }

    async fn decide(&self, batches: &mut [PendingDeletions]) -> Result<Decision> {
        let mut worst = Decision::Passes;
        for batch in batches {
            if self.is_approved(batch).await? {
                continue;
            }
            if batch.with_data.is_some() {
                return Ok(Decision::Held(batch.clone()));
            }
            self.hold_if_over_limit(batch).await?;
            let is_complete = !batch.is_held && self.is_counting_over(batch).await?;
            // The tally is read again, so that it holds whatever the last target to count has added.
            self.hold_if_over_limit(batch).await?;
            if batch.is_held {
                return Ok(Decision::Held(batch.clone()));
            }
            if !is_complete {
                worst = Decision::Counting;
            }
        }
        Ok(worst)
    }

    /// An approval is of what the commit asks for, and not of whatever may turn up later.
    async fn is_approved(&self, batch: &PendingDeletions) -> Result<bool> {
        let Some(approval) = self.bus.approval(&batch.commit).await? else { return Ok(false) };
        let must_have_been_seen = batch.basis == Basis::Drift || batch.with_data.is_some();
        Ok(!must_have_been_seen || batch.found <= approval.at)
    }

    /// Holds a batch that is over the limit, or cannot be shown to be within it. Only an approval releases it then.
    async fn hold_if_over_limit(&self, batch: &mut PendingDeletions) -> Result<()> {
        if !batch.is_held && batch.basis != Basis::Unproven {
            let tally = self.bus.tally(&batch.generation).await?;
            batch.is_held = batch.objects.len().max(tally.deletions) > self.limit();
            // The tally has expired, so it may have been over the limit.
            if !batch.is_held && !tally.has(self.target) {
                batch.basis = Basis::Unproven;
            }
        }
        batch.is_held |= batch.basis == Basis::Unproven;
        Ok(())
    }

    /// Tells whether the push's other targets have all counted, or are no longer waited for. The wait ends at
    /// `worker.summary_deadline`, or when the ledger expires. A batch of drift waits for no other target.
    async fn is_counting_over(&self, batch: &PendingDeletions) -> Result<bool> {
        let bus = self.bus;
        let deadline = self.config.worker.summary_deadline.0;
        let Some(ledger) = bus.ledger_of(&batch.generation).await? else { return Ok(true) };
        if batch.basis != Basis::Push || since(ledger.opened) >= deadline {
            return Ok(true);
        }
        let tally = bus.tally(&batch.generation).await?;
        let affected = self.pushes.affected_by(bus, &ledger).await?;
        // Tasks are taken in order, so the last target is the likeliest to be missing.
        let known_to_have_counted = affected.counted.load(Ordering::Relaxed);
        for (position, target) in affected.targets.iter().rev().enumerate().skip(known_to_have_counted) {
            // This run's own target is in the tally, or it would have been held.
            if !tally.has(target) && self.cache.registry.writes(&target.reconciler) {
                let counted = bus.target_state(target).await?.and_then(|state| state.counted);
                if !counted.is_some_and(|counted| counted.has_reached(&batch.generation)) {
                    return Ok(false);
                }
            }
            affected.counted.fetch_max(position + 1, Ordering::Relaxed);
        }
        Ok(true)
    }

    fn held_finding(&self, PendingDeletions { commit, basis, with_data, .. }: &PendingDeletions) -> Finding {
        let why = if let Some(object) = with_data {
            format!(
                "deleting {object} always needs an approval, so nothing of this target is deleted at commit {commit}"
            )
        } else if *basis == Basis::Unproven {
            format!(
                "there is no record of what came before commit {commit}, so nothing shows that the deletions are meant"
            )
        } else {
            format!("more than {} live things would be deleted at commit {commit}, so these are not", self.limit())
        };
        Code::DELETIONS_HELD.finding(why).help(format!("revert the change, or run: trueup approve {commit}"))
    }

    fn limit(&self) -> usize {
        self.config.brake.max_deletions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletions_are_unproven_if_an_unknown_push_may_have_asked_for_them() {
        let no_push = Evidence::default();
        let push = Evidence { has_push: true, ..no_push };
        for (evidence, expected) in [
            (no_push, Some(Basis::Drift)),
            (Evidence { has_missed: true, ..no_push }, Some(Basis::Drift)),
            (Evidence { has_gap: true, ..no_push }, Some(Basis::Unproven)),
            (Evidence { is_first_count: true, ..no_push }, Some(Basis::Unproven)),
            (push, None),
            (Evidence { has_gap: true, ..push }, None),
            (Evidence { is_first_count: true, ..push }, None),
            (Evidence { has_gap: true, has_missed: true, ..push }, Some(Basis::Unproven)),
            (Evidence { is_damaged: true, ..push }, Some(Basis::Unproven)),
        ] {
            assert_eq!(evidence.basis_at_head(), expected, "{evidence:?}");
        }
    }
}
