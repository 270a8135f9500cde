//! Turns a new commit into tasks. One dispatch runs at a time, so a slow fetch cannot put back an older head.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use smol_str::SmolStr;
use tracing::info;

use super::{Bus, DesiredStateCache, Recorder, Settings, next::Next, record::last_run, resync::everything};
use crate::{
    bus::{Generation, Head, Job, Lane, Lease, Ledger, TargetState, Trigger},
    framework::DesiredState,
    model::{Code, Commit, Report, Status, Summary, Target},
};

/// A replica of the repository may lag, and then looks like a force push. This is how long it gets to catch up.
const REPLICA_LAG: Duration = Duration::from_secs(3);

/// A fetch that takes longer is left to another worker.
const FETCH_PATIENCE: Duration = Duration::from_secs(5);
/// At most this many of the commits that a push has merged are noted.
const MAX_MERGED: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("the fetch is left to another worker")]
struct LeftToOthers;

struct Reconcilers {
    /// The reconcilers that some worker serves.
    served: BTreeSet<SmolStr>,
    /// The served ones whose targets have not been kept up with the head: newly served, or so far only dry-run.
    behind: BTreeSet<SmolStr>,
}

pub struct Dispatcher {
    bus: Bus,
    settings: Arc<Settings>,
    cache: Arc<DesiredStateCache>,
    recorder: Recorder,
    /// Why this process cannot do anything with the repository that it was given.
    pub unusable: tokio::sync::SetOnce<String>,
}

impl Dispatcher {
    pub fn new(cache: Arc<DesiredStateCache>, recorder: Recorder) -> Self {
        Self {
            bus: recorder.bus.clone(),
            settings: recorder.settings.clone(),
            cache,
            recorder,
            unusable: Default::default(),
        }
    }

    /// Whatever keeps the head from moving is reported, since no push takes effect meanwhile.
    pub async fn run(&self, lease: &Lease, announced: Timestamp) -> Result<Next> {
        let agreed = self.bus.agreed_policy().await?.value;
        if agreed.is_some_and(|agreed| !agreed.policy.agrees_with(&self.settings.policy)) {
            return Ok(Next::for_another_worker());
        }
        let source = Target::new(Target::GIT, self.settings.branch.name());
        let (commit, findings) = match Box::pin(self.advance(lease, announced)).await {
            Err(error) if error.is::<LeftToOthers>() => return Ok(Next::RetryIn(Duration::ZERO)),
            Ok(_) if lease.failures() == 0 => return Ok(Next::Done),
            Ok(tip) => (Some(tip), Vec::new()),
            Err(error) => {
                let head = self.bus.head().await?.value;
                (head.map(|head| head.commit), vec![Code::UNREACHABLE.finding(format!("{error:#}"))])
            }
        };
        let report = Report::new(source.clone(), commit, self.settings.policy.dry_run, Vec::new(), findings);
        let next = self.recorder.next_after(&report, lease);
        let last = self.recorder.last_state(&source, lease).await?;
        if report.status.is_error() || last.outcome().is_some_and(Status::is_error) {
            self.recorder.record(report, TargetState { run: last_run(Trigger::Push, &next, lease), ..last }).await?;
        }
        Ok(next)
    }

    /// Makes the branch's tip the head, and returns it.
    async fn advance(&self, lease: &Lease, announced: Timestamp) -> Result<Commit> {
        let stored = self.bus.head().await?;
        let mut head = stored.value;
        let mut revision = stored.revision;
        if let Some(head) = head.as_mut().filter(|head| !head.dispatched) {
            revision = self.finish_interrupted(head, revision).await?;
        }
        let (tip, served) =
            tokio::try_join!(self.tip_unless_slow(head.as_ref(), lease), self.bus.served(self.cache.reconcilers()))?;

        if let Some(head) = head.as_ref().filter(|head| !head.reconcilers.is_subset(&served)) {
            self.recorder.retire_all_but(&served, head, &self.bus.last_reports().await?).await?;
        }

        let behind = match &head {
            Some(head) if head.policy.agrees_with(&self.settings.policy) => &served - &head.reconcilers,
            _ => served.clone(),
        };
        let reconcilers = Reconcilers { served, behind };
        match head {
            Some(head) if head.commit == tip => self.update_reconcilers(head, revision, reconcilers).await?,
            old => self.move_head(old, revision, &tip, reconcilers, announced, lease).await?,
        }
        self.bus.mark_fetched(&tip).await?;
        Ok(tip)
    }

    /// Brings a head whose commit stays up to date with the served reconcilers, and wakes those that are behind.
    async fn update_reconcilers(&self, head: Head, revision: u64, reconcilers: Reconcilers) -> Result<()> {
        let Reconcilers { served, behind } = reconcilers;
        if head.reconcilers == served && behind.is_empty() {
            return Ok(());
        }
        // The policy comes first, or a worker of the old one could use up the tasks.
        let head = Head { reconcilers: &served - &behind, policy: self.settings.policy.clone(), ..head };
        let revision = self.bus.swap_head(revision, &head).await?;
        let desired_state = self.cache.at(&head.commit).await?;
        self.bus.wake_all(Lane::Resync, Trigger::Resync, targets_of(&desired_state, &behind)).await?;
        self.bus.swap_head(revision, &Head { reconcilers: served, ..head }).await?;
        Ok(())
    }

    /// Stores `tip` as the head that follows `old`, with its ledger and a task for each target that it affects.
    async fn move_head(
        &self,
        old: Option<Head>,
        revision: u64,
        tip: &Commit,
        reconcilers: Reconcilers,
        announced: Timestamp,
        lease: &Lease,
    ) -> Result<()> {
        let (lane, targets) = self.affected(old.as_ref(), tip, &reconcilers).await?;
        info!(commit = tip.short(), targets = targets.len(), "new head");
        let generation = old.as_ref().map_or_else(Generation::first, |old| old.generation.next());
        let summary = Summary::new(tip.clone(), targets.len());
        let ledger = Ledger {
            generation: generation.clone(),
            lane,
            opened: Timestamp::now(),
            summary,
            published: false,
            is_off_branch: false,
        };
        let mut head = Head {
            commit: tip.clone(),
            generation,
            reconcilers: reconcilers.served,
            policy: self.settings.policy.clone(),
            announced: Some(announced),
            dispatched: false,
        };

        // In this order, a crash at any point leaves enough for the next dispatch to finish the job.
        ensure!(lease.is_valid(), "the lease on dispatch ran out");
        self.bus.open_ledger(&ledger, &targets).await?;
        let revision = self.bus.swap_head(revision, &head).await?;
        self.bus.wake_all(lane, Trigger::Push, targets).await?;
        self.mark_dispatched(&mut head, revision).await?;

        // The merged commits are noted so that `wait` and the page can follow a commit of a merged branch.
        let merged = old.and_then(|old| self.cache.mirror.history().brought_by(tip, &old.commit, MAX_MERGED).ok());
        self.bus.note_merged(&merged.unwrap_or_default(), tip).await
    }

    /// Only this worker's way to git may hang. So a slow fetch is left to another worker, but only once.
    async fn tip_unless_slow(&self, head: Option<&Head>, lease: &Lease) -> Result<Commit> {
        let mut tip = Box::pin(self.tip_after(head));
        if let Ok(tip) = tokio::time::timeout(FETCH_PATIENCE, &mut tip).await {
            return tip;
        }
        let may_leave_it = head.is_some() && lease.failures() == 0 && self.bus.presences().await?.len() > 1;
        if may_leave_it { Err(LeftToOthers.into()) } else { tip.await }
    }

    /// Fetches the tip. If it seems older than the head, a replica that lags gets some time to catch up.
    async fn tip_after(&self, head: Option<&Head>) -> Result<Commit> {
        let deadline = tokio::time::Instant::now() + REPLICA_LAG;
        loop {
            let tip = self.cache.mirror.fetch(&self.settings.branch).await?;
            let goes_back = match head {
                Some(head) => self.may_go_back(head, &tip).await,
                None => false,
            };
            if !goes_back || tokio::time::Instant::now() > deadline {
                return Ok(tip);
            }
            tokio::time::sleep(REPLICA_LAG / 3).await;
        }
    }

    async fn may_go_back(&self, head: &Head, tip: &Commit) -> bool {
        if head.commit == *tip || !head.policy.has_source_of(&self.settings.policy) {
            return false;
        }
        // A mirror that lacks the head cannot tell.
        if !self.cache.mirror.history().contains(&head.commit) {
            return true;
        }
        self.cache.is_ancestor(tip, &head.commit).await
    }

    /// Returns the targets to run at `tip`, and their lane. Without an old head to compare with, that is every target.
    async fn affected(
        &self,
        old: Option<&Head>,
        tip: &Commit,
        reconcilers: &Reconcilers,
    ) -> Result<(Lane, Vec<Target>)> {
        let Reconcilers { served, behind } = reconcilers;
        let base = match old {
            Some(old) => self.cache.if_held(&old.commit).await?,
            None => None,
        };
        let desired_state = self.cache.at(tip).await?;
        if !desired_state.catalog().has_data_files() {
            let reason = format!("commit {} has no data files under data/, so it is not followed", tip.short());
            if old.is_none() {
                self.unusable.set(format!("{reason}; point --repo and --branch at an app-interface repository")).ok();
            }
            bail!(reason);
        }
        let Some(base) = base else {
            return Ok((Lane::Resync, everything(&self.bus.last_reports().await?, &desired_state, served)));
        };
        let changed = desired_state.changed_since(&base);
        let mut all = BTreeSet::from_iter(targets_of(&desired_state, behind));
        all.extend(changed.iter().filter(|target| served.contains(&target.reconciler)).cloned());
        // Neither commit has the targets that a broken file hides, but their reports have to follow that file.
        let names = changed.iter().map(|target| &target.name);
        let broken: BTreeSet<_> = names.filter(|path| !base.faults_hiding_targets(path, "").is_empty()).collect();
        if !broken.is_empty() {
            let hidden = self.bus.last_reports().await?.into_iter().filter(|(report, state)| {
                state.file.as_ref().is_some_and(|file| broken.contains(file))
                    && served.contains(&report.target.reconciler)
                    && !desired_state.has_target(&report.target)
            });
            all.extend(hidden.map(|(report, _)| report.target));
        }
        Ok((Lane::Changes, all.into_iter().collect()))
    }

    /// Stores the tasks of a dispatch that died after it had stored its head. Returns the head's new revision.
    async fn finish_interrupted(&self, head: &mut Head, revision: u64) -> Result<u64> {
        let ledger = self.bus.ledger(&head.commit).await?.value;
        let mut woken = 0;
        if let Some(ledger) = &ledger {
            let targets = self.bus.all_ledger_targets(ledger).await?;
            woken = targets.len();
            self.bus.wake_all(ledger.lane, Trigger::Push, targets).await?;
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

fn targets_of(desired_state: &DesiredState, reconcilers: &BTreeSet<SmolStr>) -> Vec<Target> {
    if reconcilers.is_empty() {
        return Vec::new();
    }
    desired_state.targets().filter(|target| reconcilers.contains(&target.reconciler)).cloned().collect()
}
