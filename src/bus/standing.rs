//! What is stored about each target. Later releases read it, so fields are only ever added, with a default.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bus, Generation, Trigger, names};
use crate::model::{Code, Commit, Report, Status, Target};

/// The last word on a target.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// The head that the run saw.
    pub generation: Option<Generation>,
    pub at: Timestamp,
    /// None once the target has left the repository.
    pub report: Option<Report>,
    /// The file that defined it when it last ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<smol_str::SmolStr>,
    /// Whether an earlier run at this head was `applied`.
    pub was_applied: bool,
    pub repairs: Option<Repairs>,
    pub run: LastRun,
    pub story: Story,
    /// The last head whose other deletions need not wait for this target.
    pub counted: Option<Generation>,
    /// The last head at which it was known what the target would delete. A rejection or a wait can hide that.
    pub judged: Option<Generation>,
    /// The deletions that are planned and not done.
    pub charges: Vec<Charge>,
    /// Of the stored one that this follows.
    #[serde(skip)]
    pub revision: u64,
}

impl Standing {
    /// What the head has done to the target. A second look that finds the changes in place does not hide them.
    pub fn outcome(&self) -> Option<Status> {
        let status = self.report.as_ref()?.status;
        Some(if status == Status::InSync && self.was_applied { Status::Applied } else { status })
    }

    /// Whether its deletions wait for other targets to count theirs.
    pub fn is_counting(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.has(Code::DELETIONS_COUNTING))
    }
}

/// Writes to one object in quick succession, at one head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repairs {
    pub object: String,
    pub count: u32,
    pub last: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LastRun {
    pub trigger: Trigger,
    /// How many runs in a row have failed, this one included.
    pub failures: u32,
    /// When it runs again, if nothing wakes it sooner.
    pub next: Option<Timestamp>,
    pub trace_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    pub trouble: Option<Trouble>,
    /// The last commit at which there was none.
    pub last_good: Option<Commit>,
    /// The last changes of status or cause, the newest first.
    pub history: Vec<Past>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    pub since: Timestamp,
    pub first_bad: Option<Commit>,
    /// What kind of trouble it is now, and since when.
    pub status: Status,
    pub status_since: Timestamp,
    /// A digest of what the last transition said; none until the trouble has lasted long enough for one.
    pub told: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    pub at: Timestamp,
    pub commit: Option<Commit>,
    pub status: Status,
    /// The first error's code, or the first action.
    pub gist: String,
}

/// Deletions that count against one head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub commit: Commit,
    pub generation: Generation,
    pub basis: Basis,
    pub found: Timestamp,
    /// A digest of each.
    pub objects: BTreeSet<String>,
    /// The head was found to be over the limit, and now only an approval helps.
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The head's push affected the target.
    Push,
    /// Something live has changed.
    Drift,
    /// The broker has no record of an earlier commit, or has let it expire, so nothing shows that they are meant.
    #[serde(other)]
    Unproven,
}

impl Bus {
    pub async fn standing(&self, target: &Target) -> Result<Option<Standing>> {
        Ok(self.standings().get(&names::tokens(target)).await?.value)
    }

    pub async fn standing_to_replace(&self, target: &Target) -> Result<Standing> {
        let stored = self.standings().get(&names::tokens(target)).await?;
        Ok(Standing { revision: stored.revision, ..stored.value.unwrap_or_default() })
    }

    /// Conditional, since the client sends what it has queued when it reconnects, even after the lease has run out.
    pub async fn replace_standing(&self, target: &Target, standing: &Standing) -> Result<()> {
        let swapped = self.standings().swap(&names::tokens(target), standing.revision, standing).await?;
        swapped.map(drop).context("another run has stored its report meanwhile")
    }

    /// The last report of every target with the rest of its standing, by target.
    pub async fn last_reports(&self) -> Result<Vec<(Report, Standing)>> {
        let standings = self.standings().entries::<Standing>(">").await?.into_iter().filter_map(|stored| stored.value);
        let mut reports: Vec<_> =
            standings.filter_map(|mut standing| Some((standing.report.take()?, standing))).collect();
        reports.sort_by(|(one, _), (other, _)| one.target.cmp(&other.target));
        Ok(reports)
    }
}
