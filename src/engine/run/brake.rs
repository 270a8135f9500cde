//! The deletion brake of `serve`.
//!
//! A deletion is attributed, when it is first planned, to each push that has affected its target since the target last
//! counted. So a quick second push cannot split one commit's deletions into two sums that both pass. It goes ahead once
//! each of those pushes is approved, or has been counted in full and is within the limit.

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

use super::pushes::LargePushes;
use crate::{
    bus::{Basis, Generation, Head, PendingDeletions, SHARED_DELETION, TargetState, since},
    config::Config,
    engine::{Bus, DesiredStateCache},
    framework::{Brake, Deletions},
    model::{Code, Finding, Report, Status, Target, digest},
};

/// How far back a target that has not counted for long looks for the pushes that affected it.
const MAX_HEADS: u64 = 100;
/// How long a run waits in its slot for other targets to count. After that it comes again.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
enum Ruling {
    Passes,
    Counting,
    Held(PendingDeletions),
}

/// The brake of one run.
pub struct PushBrake<'a> {
    bus: &'a Bus,
    cache: &'a DesiredStateCache,
    pushes: &'a LargePushes,
    config: &'a Config,
    target: &'a Target,
    head: &'a Head,
    /// Its stored state was lost, and with it any deletions that were held.
    is_damaged: bool,
    judged: Option<Generation>,
    /// A run since then has not shown what it would delete.
    has_missed: bool,
    has_judged: AtomicBool,
    batches: Mutex<Vec<PendingDeletions>>,
}

impl Brake for PushBrake<'_> {
    fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
        let counted = async move {
            let mut batches = self.batches.lock().await;
            self.attribute(&mut batches, deletions.all.iter().map(key).collect()).await?;
            for batch in batches.iter_mut() {
                batch.with_data =
                    deletions.with_data.iter().find(|object| batch.objects.contains(&digest(object))).cloned();
            }
            self.has_judged.store(true, Ordering::Relaxed);
            // A pause or a shadowing can outlast the tallies.
            for batch in batches.iter_mut() {
                self.weigh(batch).await?;
            }
            Ok(())
        };
        counted.map(|outcome| outcome.map_err(uncounted)).boxed()
    }

    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
        self.await_ruling().map(|outcome| outcome.unwrap_or_else(|error| Some(uncounted(error)))).boxed()
    }

    fn reconsider(&self) -> BoxFuture<'_, Option<Finding>> {
        self.overtaking().map(|outcome| outcome.unwrap_or_else(|error| Some(uncounted(error)))).boxed()
    }
}

fn key(deletion: &String) -> String {
    let start = if Deletions::is_shared(deletion) { SHARED_DELETION } else { "" };
    format!("{start}{}", digest(deletion))
}

fn uncounted(error: anyhow::Error) -> Finding {
    Code::UNREACHABLE.finding(format!("cannot count the deletions: {error:#}"))
}

impl<'a> PushBrake<'a> {
    pub fn new(
        bus: &'a Bus,
        cache: &'a DesiredStateCache,
        pushes: &'a LargePushes,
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

    /// `last` with the deletions that are still pending after the run.
    pub fn settle(self, report: &Report, last: TargetState) -> TargetState {
        // A run that still waits may have postponed some of them.
        let is_finished = report.status == Status::Applied && !report.waits();
        TargetState {
            judged: if self.has_judged.into_inner() { Some(self.head.generation.clone()) } else { self.judged },
            pending: if is_finished { Vec::new() } else { self.batches.into_inner() },
            ..last
        }
    }

    /// Saves a run that would only say so again.
    pub async fn is_still_counting(&self) -> Result<bool> {
        Ok(self.ruling(&mut self.batches.lock().await).await? == Ruling::Counting)
    }

    async fn attribute(&self, batches: &mut Vec<PendingDeletions>, mut planned: BTreeSet<String>) -> Result<()> {
        batches.iter_mut().for_each(|batch| batch.objects.retain(|object| planned.contains(object)));
        batches.retain(|batch| !batch.objects.is_empty());
        planned.retain(|object| batches.iter().all(|batch| !batch.objects.contains(object)));
        if planned.is_empty() {
            return Ok(());
        }
        let bus = self.bus;
        let limit = self.limit();
        let new = self.culprits(&planned).await?;
        for batch in new.iter().filter(|batch| batch.basis != Basis::Unproven) {
            if bus.tally(&batch.generation).await?.deletions <= limit {
                bus.count_deletions(&batch.generation, self.target, planned.iter().take(limit.saturating_add(1)))
                    .await?;
            }
        }
        batches.extend(new);
        Ok(())
    }

    async fn culprits(&self, objects: &BTreeSet<String>) -> Result<Vec<PendingDeletions>> {
        let (bus, Head { commit, generation: newest, .. }) = (self.bus, self.head);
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
        for generation in (known.max(oldest) + 1..=newest.number).map(|number| Generation { number, ..newest.clone() })
        {
            match bus.ledger_of(&generation).await? {
                Some(ledger)
                    if self.pushes.affected_by(bus, &ledger).await?.targets.binary_search(self.target).is_ok() =>
                {
                    let basis = if generation.number == 1 { Basis::Unproven } else { Basis::Push };
                    batches.push(batch(ledger.summary.commit, generation, basis));
                }
                Some(_) => {}
                None => has_gap = true,
            }
        }
        // A push that is out of reach may have asked for them, and may have been over the limit.
        if self.is_damaged || has_gap && self.has_missed || batches.is_empty() && (has_gap || self.judged.is_none()) {
            batches.push(batch(commit.clone(), newest.clone(), Basis::Unproven));
        } else if batches.is_empty() {
            batches.push(batch(commit.clone(), newest.clone(), Basis::Drift));
        }
        Ok(batches)
    }

    async fn await_ruling(&self) -> Result<Option<Finding>> {
        let mut batches = self.batches.lock().await;
        if batches.is_empty() {
            return Ok(None);
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.ruling(&mut batches).await? {
                Ruling::Passes => return self.overtaking().await,
                Ruling::Counting if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                Ruling::Counting => {
                    return Ok(Some(
                        Code::DELETIONS_COUNTING
                            .finding("the deletions wait until the other targets of this push have counted theirs"),
                    ));
                }
                Ruling::Held(batch) => return Ok(Some(self.held(&batch))),
            }
        }
    }

    /// A run can wait for hours, as for a Terraform slot, and a pause or a revert must still stop its deletions.
    async fn overtaking(&self) -> Result<Option<Finding>> {
        let Self { bus, cache, .. } = self;
        let (head, pause) = tokio::try_join!(bus.head(), bus.pause_of(self.target))?;
        let newest = head.value.context("the broker has lost the head")?.commit;
        let then = cache.at(&self.head.commit).await?;
        let now = cache.at(&newest).await?;
        let is_overtaken = pause.is_some() || then.digest(self.target) != now.digest(self.target);
        Ok(is_overtaken.then(|| {
            Code::DELETIONS_COUNTING
                .finding("the target was paused or changed during the run, so its deletions are counted again")
        }))
    }

    async fn ruling(&self, batches: &mut [PendingDeletions]) -> Result<Ruling> {
        let bus = self.bus;
        let mut worst = Ruling::Passes;
        for batch in batches {
            // An approval is of what the commit asks for, and not of whatever may turn up later.
            let must_have_been_seen = batch.basis == Basis::Drift || batch.with_data.is_some();
            let approval = bus.approval(&batch.commit).await?;
            if approval.is_some_and(|approval| !must_have_been_seen || batch.found <= approval.at) {
                continue;
            } else if batch.with_data.is_some() {
                return Ok(Ruling::Held(batch.clone()));
            }
            self.weigh(batch).await?;
            let is_complete = !batch.is_held && self.all_have_counted(batch).await?;
            // Again, so that the tally holds whatever the last target to count has added.
            self.weigh(batch).await?;
            if batch.is_held {
                return Ok(Ruling::Held(batch.clone()));
            } else if !is_complete {
                worst = Ruling::Counting;
            }
        }
        Ok(worst)
    }

    /// Marks deletions that only an approval can release.
    async fn weigh(&self, batch: &mut PendingDeletions) -> Result<()> {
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

    async fn all_have_counted(&self, batch: &PendingDeletions) -> Result<bool> {
        let bus = self.bus;
        let deadline = self.config.worker.summary_deadline.0;
        let ledger = bus
            .ledger_of(&batch.generation)
            .await?
            .filter(|ledger| batch.basis == Basis::Push && since(ledger.opened) < deadline);
        let Some(ledger) = ledger else { return Ok(true) };
        let tally = bus.tally(&batch.generation).await?;
        let affected = self.pushes.affected_by(bus, &ledger).await?;
        // Tasks are taken in order, so the last target is the likeliest to be missing.
        for (position, target) in
            affected.targets.iter().rev().enumerate().skip(affected.counted.load(Ordering::Relaxed))
        {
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

    fn held(&self, PendingDeletions { commit, basis, with_data, .. }: &PendingDeletions) -> Finding {
        let why = match basis {
            _ if let Some(object) = with_data => {
                format!(
                    "deleting {object} always needs an approval, so nothing of this target is deleted at commit {commit}"
                )
            }
            Basis::Unproven => {
                format!(
                    "there is no record of what came before commit {commit}, so nothing shows that the deletions are meant"
                )
            }
            _ => {
                format!("more than {} live things would be deleted at commit {commit}, so these are not", self.limit())
            }
        };
        Code::DELETIONS_HELD.finding(why).help(format!("revert the change, or run: trueup approve {commit}"))
    }

    fn limit(&self) -> usize {
        self.config.brake.max_deletions
    }
}
