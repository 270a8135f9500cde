//! The ledger of each push: which targets it has affected, and how far they have reported.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::head::Generation;
use crate::{
    bus::{Bus, Lane, Stored},
    model::{Commit, Summary, Target},
};

/// A ledger's targets are stored in pages, since all of them may not fit in one message.
const PAGE: usize = 100;

/// The account of one push.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    pub generation: Generation,
    pub lane: Lane,
    pub opened: Timestamp,
    /// The summary covers the ledger's first targets, in order, as far as they have reported.
    pub summary: Summary,
    pub published: bool,
    /// The commit was announced, and the branch does not have it. So the head says nothing of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_off_branch: bool,
}

impl Bus {
    pub async fn ledger(&self, commit: &Commit) -> Result<Stored<Ledger>> {
        self.ledgers().get(commit.as_str()).await
    }

    /// Says that `head` has brought these commits, none of which was the head itself.
    pub async fn note_merged(&self, commits: &[Commit], head: &Commit) -> Result<()> {
        let put = async |commit| self.ledgers().put(&format!("merged.{commit}"), head).await;
        try_join_all(commits.iter().map(put)).await.map(drop)
    }

    /// Returns the ledger that accounts for `commit`: its own, or that of the push that overtook it or merged it.
    pub async fn ledger_with(&self, commit: &Commit) -> Result<Option<Ledger>> {
        let own = self.ledger(commit).await?.value;
        let superseded_by = own.as_ref().and_then(|ledger| ledger.summary.superseded_by.clone());
        if own.is_some() && superseded_by.is_none() {
            return Ok(own);
        }
        let merged_by = self.ledgers().get::<Commit>(&format!("merged.{commit}")).await?.value;
        let overtaken_by = if own.is_some_and(|own| own.is_off_branch) { None } else { superseded_by };
        let Some(successor) = merged_by.or(overtaken_by) else { return Ok(None) };
        Ok(self.ledger(&successor).await?.value)
    }

    /// Returns the commits of the data whose id begins with `start`, and that were pushed, merged or planned.
    pub async fn commits_starting(&self, start: &str) -> Result<BTreeSet<Commit>> {
        let ledgers = self.ledgers();
        let subjects = try_join_all(["*", "merged.*", "plans.*"].map(|pattern| ledgers.subjects(pattern))).await?;
        let ids = subjects.iter().flatten().filter_map(|subject| subject.rsplit('.').next());
        Ok(ids.filter(|id| id.starts_with(start)).filter_map(|id| id.parse().ok()).collect())
    }

    /// Stores a ledger with its targets. It replaces any earlier ledger of the commit.
    pub async fn open_ledger(&self, ledger: &Ledger, targets: &[Target]) -> Result<()> {
        let put = async |(number, page)| self.ledgers().put(&page_key(ledger, number), &page).await;
        try_join_all(targets.chunks(PAGE).enumerate().map(put)).await?;
        let ledgers = self.ledgers();
        let commit = &ledger.summary.commit;
        let number = generation_key(&ledger.generation);
        tokio::try_join!(ledgers.put(&number, commit), ledgers.put(commit.as_str(), ledger)).map(drop)
    }

    /// Returns the commit that was the head at `generation`, or `None` once that record has expired.
    pub async fn commit_of(&self, generation: &Generation) -> Result<Option<Commit>> {
        Ok(self.ledgers().get(&generation_key(generation)).await?.value)
    }

    /// Returns the generation's ledger, or `None` once it has expired or its commit has been the head again.
    pub async fn ledger_of(&self, generation: &Generation) -> Result<Option<Ledger>> {
        let Some(commit) = self.commit_of(generation).await? else { return Ok(None) };
        Ok(self.ledger(&commit).await?.value.filter(|ledger| ledger.generation == *generation))
    }

    /// Returns as many of the ledger's targets as have not expired.
    pub async fn all_ledger_targets(&self, ledger: &Ledger) -> Result<Vec<Target>> {
        let pages = (0..ledger.summary.targets).step_by(PAGE).map(|first| self.ledger_targets(ledger, first));
        Ok(try_join_all(pages).await?.concat())
    }

    /// Returns whether the ledger was still at `revision`.
    pub async fn swap_ledger(&self, revision: u64, ledger: &Ledger) -> Result<bool> {
        Ok(self.ledgers().swap(ledger.summary.commit.as_str(), revision, ledger).await?.is_some())
    }

    /// Returns the ledger's targets from position `first` to the end of that page. There are none past the last, or
    /// once the page has expired.
    pub async fn ledger_targets(&self, ledger: &Ledger, first: usize) -> Result<Vec<Target>> {
        if first >= ledger.summary.targets {
            return Ok(Vec::new());
        }
        let page = self.ledgers().get::<Vec<Target>>(&page_key(ledger, first / PAGE)).await?.value;
        Ok(page.into_iter().flatten().skip(first % PAGE).collect())
    }
}

fn page_key(ledger: &Ledger, page: usize) -> String {
    format!("{}.{}.{page}", ledger.summary.commit, ledger.generation.number)
}

fn generation_key(Generation { epoch, number }: &Generation) -> String {
    format!("heads.{epoch}.{number}")
}
