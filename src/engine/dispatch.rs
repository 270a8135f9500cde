//! From a new commit to tasks. One dispatch runs at a time, so a slow fetch cannot put back an older head.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use smol_str::SmolStr;
use tracing::{info, warn};

use super::{Engine, Next};
use crate::{
    bus::{Generation, Head, Job, Lane, Lease, Ledger, Standing},
    model::{Code, Commit, Report, Summary, Target},
    reconcile::Estate,
};

impl Engine {
    /// Whatever keeps the head from moving is reported, since no push takes effect meanwhile.
    pub(super) async fn dispatch(&self, lease: &Lease) -> Result<Next> {
        let source = Target::new(Target::GIT, self.settings.branch.name());
        match self.advance(lease).await {
            Ok(tip) if lease.failures() > 0 => self.record_mended(&source, &tip, None).await.map(|_| Next::Done),
            Ok(_) => Ok(Next::Done),
            Err(error) => {
                let commit = self.bus.head().await?.value.map(|head| head.commit);
                let findings = vec![Code::UNREACHABLE.finding(format!("{error:#}"))];
                self.record(
                    Report::new(source, commit, self.settings.dry_run, Vec::new(), findings),
                    Standing::new(None),
                )
                .await?;
                Ok(Next::Retry)
            }
        }
    }

    /// Makes the branch's tip the head, and returns it.
    async fn advance(&self, lease: &Lease) -> Result<Commit> {
        let stored = self.bus.head().await?;
        let (mut head, mut revision) = (stored.value, stored.revision);
        if let Some(head) = head.as_mut().filter(|head| !head.dispatched) {
            revision = self.finish_interrupted(head, revision).await?;
        }
        let (tip, served, stance) = tokio::try_join!(
            self.estates.mirror.fetch(&self.settings.branch),
            self.bus.served(self.estates.reconcilers()),
            self.bus.stance()
        )?;
        let dry_run = stance.value.map_or(self.settings.dry_run, |stance| stance.dry_run);

        // The reconcilers whose targets have not been kept up with the head: newly served, or so far only dry-run.
        let behind = match &head {
            Some(head) if head.dry_run == dry_run => &served - &head.reconcilers,
            _ => served.clone(),
        };
        match head {
            Some(head) if head.commit == tip && head.reconcilers == served && behind.is_empty() => {}
            Some(head) if head.commit == tip => {
                self.bus.wake_all(Lane::Resync, targets_of(&self.estates.at(&tip).await?, &behind)).await?;
                self.bus.swap_head(revision, &Head { reconcilers: served, dry_run, ..head }).await?;
            }
            old => {
                let (lane, targets) = self.affected(old.as_ref(), &tip, &served, &behind).await?;
                info!(commit = tip.short(), targets = targets.len(), "new head");
                let generation = old.map_or_else(Generation::first, |old| old.generation.next());
                let summary = Summary::new(tip.clone(), targets.len());
                let ledger = Ledger {
                    generation: generation.clone(),
                    lane,
                    opened: Timestamp::now(),
                    summary,
                    published: false,
                };
                let mut head =
                    Head { commit: tip.clone(), generation, reconcilers: served, dry_run, dispatched: false };

                // In this order, a crash at any point leaves enough for the next dispatch to finish the job.
                ensure!(lease.is_valid(), "the lease on dispatch ran out");
                self.bus.open_ledger(&ledger, &targets).await?;
                revision = self.bus.swap_head(revision, &head).await?;
                self.bus.wake_all(lane, targets).await?;
                self.mark_dispatched(&mut head, revision).await?;
            }
        }
        self.bus.mark_fetched(&tip).await?;
        Ok(tip)
    }

    async fn affected(
        &self,
        old: Option<&Head>,
        tip: &Commit,
        served: &BTreeSet<SmolStr>,
        behind: &BTreeSet<SmolStr>,
    ) -> Result<(Lane, Vec<Target>)> {
        let base = match old {
            Some(old) => self.estates.if_held(&old.commit).await?,
            None => None,
        };
        let estate = self.estates.at(tip).await?;
        if !self.estates.mirror.history().has_data(tip)? {
            warn!("commit {} has no data/ folder, and so no targets", tip.short());
        }
        let Some(base) = base else { return Ok((Lane::Resync, self.everything(&estate, served).await?)) };
        let changed = estate.changed_since(&base).filter(|target| served.contains(&target.reconciler)).cloned();
        let all: BTreeSet<Target> = changed.chain(targets_of(&estate, behind)).collect();
        Ok((Lane::Changes, all.into_iter().collect()))
    }

    /// Every target of `reconcilers`, including those that are gone from `estate` but still have a last report.
    pub(super) async fn everything(&self, estate: &Estate, reconcilers: &BTreeSet<SmolStr>) -> Result<Vec<Target>> {
        let reported = self.bus.last_reports().await?.into_iter().map(|(report, _)| report.target);
        let gone =
            reported.filter(|target| reconcilers.contains(&target.reconciler) && estate.desired(target).is_none());
        Ok(targets_of(estate, reconcilers).into_iter().chain(gone).collect())
    }

    async fn finish_interrupted(&self, head: &mut Head, revision: u64) -> Result<u64> {
        let mut woken = 0;
        let ledger = self.bus.ledger(&head.commit).await?.value;
        if let Some(ledger) = &ledger {
            while let page = self.bus.ledger_targets(ledger, woken).await?
                && !page.is_empty()
            {
                woken += page.len();
                self.bus.wake_all(ledger.lane, page).await?;
            }
        }
        if ledger.is_none_or(|ledger| woken < ledger.summary.targets) {
            // The ledger has expired, so any target may have missed its task.
            head.reconcilers.clear();
        }
        self.mark_dispatched(head, revision).await
    }

    async fn mark_dispatched(&self, head: &mut Head, revision: u64) -> Result<u64> {
        self.bus.wake(&Job::Summary { commit: head.commit.clone() }).await?;
        head.dispatched = true;
        self.bus.swap_head(revision, head).await
    }
}

fn targets_of(estate: &Estate, reconcilers: &BTreeSet<SmolStr>) -> Vec<Target> {
    if reconcilers.is_empty() {
        return Vec::new();
    }
    estate.targets().filter(|target| reconcilers.contains(&target.reconciler)).cloned().collect()
}
