//! What workers store for one another. Later releases read these values, so fields are only ever added, with a default.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Bus, Lane, Stored};
use crate::model::{Commit, Review, Summary, Target, VaultVersions, digest};

/// A ledger's targets are stored in pages, since all of them may not fit in one message.
const PAGE: usize = 100;

/// Orders the heads, which commits cannot do: a force push may go back to an older one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// Random, and drawn anew whenever there is no stored head.
    pub epoch: String,
    pub number: u64,
}

impl Generation {
    pub fn first() -> Self {
        Self { epoch: uuid::Uuid::new_v4().simple().to_string(), number: 1 }
    }

    pub fn next(&self) -> Self {
        Self { epoch: self.epoch.clone(), number: self.number + 1 }
    }

    pub fn has_reached(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.number >= other.number
    }
}

/// The commit that every run reconciles to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub commit: Commit,
    pub generation: Generation,
    /// The reconcilers that were served when it was dispatched. Any other has missed changes.
    pub reconcilers: BTreeSet<SmolStr>,
    #[serde(flatten)]
    pub policy: Policy,
    /// When the push was announced, or found.
    #[serde(default)]
    pub announced: Option<Timestamp>,
    /// Whether the tasks of its ledger are all stored.
    pub dispatched: bool,
}

/// What workers must agree on, since any of them may take any task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub dry_run: bool,
    /// A digest of the adoption rules; empty if there are none.
    #[serde(default)]
    pub adoption: String,
    /// A digest of the repository and the branch. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// A digest of the other settings that decide what a run does. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

impl Policy {
    /// What the two differ in, if anything. What one of them has not recorded does not count.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let parts = [
            (!self.has_source_of(other), "--repo or --branch"),
            (self.dry_run != other.dry_run, "--dry-run"),
            (self.adoption != other.adoption, "the adoption rules"),
            (!may_be_equal(&self.settings, &other.settings), "the settings, or the reconcilers that are turned on"),
        ];
        parts.into_iter().find(|(differs, _)| *differs).map(|(_, part)| part)
    }

    pub fn has_source_of(&self, other: &Self) -> bool {
        may_be_equal(&self.source, &other.source)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.difference(other).is_none()
    }
}

/// The policy that the workers have agreed on.
#[derive(Serialize, Deserialize)]
pub struct AgreedPolicy {
    #[serde(flatten)]
    pub policy: Policy,
    /// When the newest worker with this policy started.
    pub since: Timestamp,
}

/// The account of one push.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    pub generation: Generation,
    pub lane: Lane,
    pub opened: Timestamp,
    /// Covers the ledger's first targets, in order, as far as they have reported.
    pub summary: Summary,
    pub published: bool,
}

/// What a branch would change.
#[derive(Serialize, Deserialize)]
pub struct StoredPlan {
    pub summary: Summary,
    pub review: Review,
}

/// What a list needs of a [`StoredPlan`], which may be large.
#[derive(Serialize, Deserialize)]
pub struct ListedPlan {
    pub summary: Summary,
    pub at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PollOutage {
    pub since: Timestamp,
    pub why: String,
}

impl std::fmt::Display for PollOutage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Rotations in Vault have not been seen since {:.0}: {}", self.since, self.why)
    }
}

/// The versions at which a target's last run read the Vault entries that it follows.
#[derive(Serialize, Deserialize)]
pub struct VaultReads {
    pub target: Target,
    pub versions: BTreeMap<String, u32>,
    /// When each of those versions was written.
    #[serde(default)]
    pub created: BTreeMap<String, String>,
}

impl VaultReads {
    /// `known` has the times for a report that was stored, and has only been confirmed since.
    pub fn new(target: &Target, read: &VaultVersions, known: &BTreeMap<String, String>) -> Self {
        let created = read.iter().filter(|(_, version)| version.number > 0).filter_map(|(path, version)| {
            let time = if version.created.is_empty() { known.get(path)? } else { &version.created };
            Some((path.clone(), time.clone()))
        });
        Self {
            target: target.clone(),
            versions: read.iter().map(|(path, version)| (path.clone(), version.number)).collect(),
            created: created.collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct NextResync {
    due: Timestamp,
}

impl Bus {
    pub async fn head(&self) -> Result<Stored<Head>> {
        self.state().get("head").await
    }

    /// Returns the new revision.
    pub async fn swap_head(&self, revision: u64, head: &Head) -> Result<u64> {
        self.state().swap("head", revision, head).await?.context("another dispatch has moved the head")
    }

    /// Says that the stored head has just been found to be git's.
    pub async fn mark_fetched(&self, tip: &Commit) -> Result<()> {
        self.state().put("fetched", tip).await
    }

    /// Its revision changes with every [`Self::mark_fetched`].
    pub async fn fetch_mark(&self) -> Result<Stored<Commit>> {
        self.state().get("fetched").await
    }

    pub async fn agreed_policy(&self) -> Result<Stored<AgreedPolicy>> {
        self.state().get("stance").await
    }

    pub async fn set_agreed_policy(&self, policy: &AgreedPolicy) -> Result<()> {
        self.state().put("stance", policy).await
    }

    pub async fn next_resync(&self) -> Result<Option<Timestamp>> {
        Ok(self.state().get::<NextResync>("resync").await?.value.map(|next| next.due))
    }

    pub async fn set_next_resync(&self, due: Timestamp) -> Result<()> {
        self.state().put("resync", &NextResync { due }).await
    }

    /// Comes before the push's tasks, since a task that replaces one of them does not tell of the push.
    pub async fn note_service_push(&self, repository: &str) -> Result<()> {
        self.state().put(&service_push_key(repository), &Timestamp::now()).await
    }

    /// A number that grows with each [`Self::note_service_push`] of the repository.
    pub async fn last_service_push(&self, repository: &str) -> Result<u64> {
        Ok(self.state().get_or_skip::<Timestamp>(&service_push_key(repository)).await?.revision)
    }

    /// At least the [`Self::last_service_push`] of every repository, and less than that of any push to come.
    pub async fn service_push_bound(&self) -> Result<u64> {
        self.state().last_revision().await
    }

    pub async fn ledger(&self, commit: &Commit) -> Result<Stored<Ledger>> {
        self.ledgers().get(commit.as_str()).await
    }

    pub async fn store_plan(&self, plan: &StoredPlan) -> Result<()> {
        let commit = &plan.summary.commit;
        self.ledgers().put(&format!("plans.{commit}"), plan).await?;
        let listed = ListedPlan { summary: plan.summary.clone(), at: Timestamp::now() };
        self.ledgers().put(&format!("planned.{commit}"), &listed).await
    }

    /// The newest plan of each branch, the newest first.
    pub async fn listed_plans(&self) -> Result<Vec<ListedPlan>> {
        let stored = self.ledgers().entries::<ListedPlan>("planned.*").await?;
        let mut plans = Vec::from_iter(stored.into_iter().filter_map(|stored| stored.value));
        plans.sort_by_key(|plan| std::cmp::Reverse(plan.at));
        let mut branches = BTreeSet::new();
        plans.retain(|plan| plan.summary.superseded_by.is_none() && branches.insert(plan.summary.plan_of.clone()));
        Ok(plans)
    }

    /// Set while the poll for new versions cannot reach Vault.
    pub async fn poll_outage(&self) -> Result<Option<PollOutage>> {
        Ok(self.state().get_or_skip("poll-outage").await?.value.flatten())
    }

    pub async fn set_poll_outage(&self, outage: Option<&PollOutage>) -> Result<()> {
        self.state().put("poll-outage", &outage).await
    }

    pub async fn plan(&self, commit: &Commit) -> Result<Option<StoredPlan>> {
        Ok(self.ledgers().get(&format!("plans.{commit}")).await?.value)
    }

    pub async fn store_vault_reads(&self, reads: &VaultReads) -> Result<()> {
        self.state().put(&format!("vault.{}", super::names::tokens(&reads.target)), reads).await
    }

    /// Says that `head` has brought these commits, none of which was the head itself.
    pub async fn note_merged(&self, commits: &[Commit], head: &Commit) -> Result<()> {
        let put = async |commit| self.ledgers().put(&format!("merged.{commit}"), head).await;
        try_join_all(commits.iter().map(put)).await.map(drop)
    }

    /// The ledger that accounts for `commit`: its own, or that of the push that overtook it or merged it.
    pub async fn ledger_with(&self, commit: &Commit) -> Result<Option<Ledger>> {
        let own = self.ledger(commit).await?.value;
        let successor = match &own {
            Some(ledger) if ledger.summary.superseded_by.is_none() => return Ok(own),
            _ => self
                .ledgers()
                .get(&format!("merged.{commit}"))
                .await?
                .value
                .or(own.and_then(|ledger| ledger.summary.superseded_by)),
        };
        let Some(successor) = successor else { return Ok(None) };
        Ok(self.ledger(&successor).await?.value)
    }

    /// The commits of the data that start so, and that were pushed, merged or planned.
    pub async fn commits_starting(&self, start: &str) -> Result<BTreeSet<Commit>> {
        let ledgers = self.ledgers();
        let subjects = try_join_all(["*", "merged.*", "plans.*"].map(|pattern| ledgers.subjects(pattern))).await?;
        let ids = subjects.iter().flatten().filter_map(|subject| subject.rsplit('.').next());
        Ok(ids.filter(|id| id.starts_with(start)).filter_map(|id| id.parse().ok()).collect())
    }

    /// Replaces any earlier ledger of the commit.
    pub async fn open_ledger(&self, ledger: &Ledger, targets: &[Target]) -> Result<()> {
        let put = async |(number, page)| self.ledgers().put(&page_key(ledger, number), &page).await;
        try_join_all(targets.chunks(PAGE).enumerate().map(put)).await?;
        let ledgers = self.ledgers();
        let commit = &ledger.summary.commit;
        let number = generation_key(&ledger.generation);
        tokio::try_join!(ledgers.put(&number, commit), ledgers.put(commit.as_str(), ledger)).map(drop)
    }

    /// `None` once it has expired.
    pub async fn commit_of(&self, generation: &Generation) -> Result<Option<Commit>> {
        Ok(self.ledgers().get(&generation_key(generation)).await?.value)
    }

    /// `None` once it has expired, or its commit has been the head again.
    pub async fn ledger_of(&self, generation: &Generation) -> Result<Option<Ledger>> {
        let Some(commit) = self.commit_of(generation).await? else { return Ok(None) };
        Ok(self.ledger(&commit).await?.value.filter(|ledger| ledger.generation == *generation))
    }

    /// As many of the ledger's targets as have not expired.
    pub async fn all_ledger_targets(&self, ledger: &Ledger) -> Result<Vec<Target>> {
        let pages = (0..ledger.summary.targets).step_by(PAGE).map(|first| self.ledger_targets(ledger, first));
        Ok(try_join_all(pages).await?.concat())
    }

    /// Returns whether the ledger was still at `revision`.
    pub async fn swap_ledger(&self, revision: u64, ledger: &Ledger) -> Result<bool> {
        Ok(self.ledgers().swap(ledger.summary.commit.as_str(), revision, ledger).await?.is_some())
    }

    /// The ledger's targets from position `first` to the end of that page. Empty past the last, or once it has expired.
    pub async fn ledger_targets(&self, ledger: &Ledger, first: usize) -> Result<Vec<Target>> {
        if first >= ledger.summary.targets {
            return Ok(Vec::new());
        }
        let page = self.ledgers().get::<Vec<Target>>(&page_key(ledger, first / PAGE)).await?.value;
        Ok(page.into_iter().flatten().skip(first % PAGE).collect())
    }
}

fn may_be_equal(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_none() || other.is_none() || one == other
}

fn service_push_key(repository: &str) -> String {
    format!("pushed.{}", digest(repository))
}

fn page_key(ledger: &Ledger, page: usize) -> String {
    format!("{}.{}.{page}", ledger.summary.commit, ledger.generation.number)
}

fn generation_key(Generation { epoch, number }: &Generation) -> String {
    format!("heads.{epoch}.{number}")
}
