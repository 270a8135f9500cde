//! What workers store for one another. Later releases read these values, so fields are only ever added, with a default.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Bus, Lane, Stored, names};
use crate::model::{Commit, Report, Status, Summary, Target};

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
    pub dry_run: bool,
    /// Whether the tasks of its ledger are all stored.
    pub dispatched: bool,
}

/// What the workers have agreed to do with their plans.
#[derive(Serialize, Deserialize)]
pub struct Stance {
    pub dry_run: bool,
    /// When the youngest worker of this mind started.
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

/// The last word on a target.
#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    /// The head that the run saw.
    pub generation: Option<Generation>,
    pub at: Timestamp,
    /// None once the target has left the repository.
    pub report: Option<Report>,
    /// Whether an earlier run at this head was `applied`.
    #[serde(default)]
    pub was_applied: bool,
    #[serde(default)]
    pub repairs: Option<Repairs>,
}

impl Standing {
    /// As of now, with no report.
    pub fn new(generation: Option<&Generation>) -> Self {
        Self { generation: generation.cloned(), at: Timestamp::now(), report: None, was_applied: false, repairs: None }
    }

    /// What the head has done to the target. A second look that finds the changes in place does not hide them.
    pub fn outcome(&self) -> Option<Status> {
        let status = self.report.as_ref()?.status;
        Some(if status == Status::InSync && self.was_applied { Status::Applied } else { status })
    }
}

/// Writes to one object in quick succession, at one head.
#[derive(Debug, Serialize, Deserialize)]
pub struct Repairs {
    pub object: String,
    pub count: u32,
    pub last: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct NextResync {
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

    /// Changes with every [`Self::mark_fetched`].
    pub async fn fetch_mark(&self) -> Result<u64> {
        Ok(self.state().get::<Commit>("fetched").await?.revision)
    }

    pub async fn stance(&self) -> Result<Stored<Stance>> {
        self.state().get("stance").await
    }

    pub async fn set_stance(&self, stance: &Stance) -> Result<()> {
        self.state().put("stance", stance).await
    }

    pub async fn next_resync(&self) -> Result<Option<Timestamp>> {
        Ok(self.state().get::<NextResync>("resync").await?.value.map(|next| next.due))
    }

    pub async fn set_next_resync(&self, due: Timestamp) -> Result<()> {
        self.state().put("resync", &NextResync { due }).await
    }

    pub async fn ledger(&self, commit: &Commit) -> Result<Stored<Ledger>> {
        self.ledgers().get(commit.as_str()).await
    }

    /// Replaces any earlier ledger of the commit.
    pub async fn open_ledger(&self, ledger: &Ledger, targets: &[Target]) -> Result<()> {
        let put = async |(number, page)| self.ledgers().put(&page_key(ledger, number), &page).await;
        try_join_all(targets.chunks(PAGE).enumerate().map(put)).await?;
        self.ledgers().put(ledger.summary.commit.as_str(), ledger).await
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

    pub async fn standing(&self, target: &Target) -> Result<Option<Standing>> {
        Ok(self.standings().get(&names::tokens(target)).await?.value)
    }

    pub async fn set_standing(&self, target: &Target, standing: &Standing) -> Result<()> {
        self.standings().put(&names::tokens(target), standing).await
    }

    /// The last report of every target, and when it was made, by target.
    pub async fn last_reports(&self) -> Result<Vec<(Report, Timestamp)>> {
        let standings = self.standings().entries::<Standing>(">").await?.into_iter().filter_map(|stored| stored.value);
        let mut reports: Vec<_> = standings.filter_map(|standing| Some((standing.report?, standing.at))).collect();
        reports.sort_by(|(one, _), (other, _)| one.target.cmp(&other.target));
        Ok(reports)
    }
}

fn page_key(ledger: &Ledger, page: usize) -> String {
    format!("{}.{}.{page}", ledger.summary.commit, ledger.generation.number)
}
