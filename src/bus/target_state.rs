//! What is stored about each target. Later releases read it, so fields are only ever added, with a default.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bus, Generation, Trigger, names};
use crate::{
    model::{Action, Blame, Code, Commit, CommitInfo, Outcome, Release, Report, Status, Target},
    reads::{Source, Version},
    waves::{LastChange, WaveState},
};

/// A target's last report, with all that its next run has to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetState {
    /// The head that the run saw.
    pub generation: Option<Generation>,
    pub at: Timestamp,
    /// The last report. There is none once the target has left the repository.
    pub report: Option<Report>,
    /// The file that defined it when it last ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<smol_str::SmolStr>,
    /// When a report was last published. One that only repeats it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<Timestamp>,
    /// Whether an earlier run at this head was `applied`.
    pub was_applied: bool,
    pub repairs: Option<Repairs>,
    pub run: LastRun,
    #[serde(rename = "story")]
    pub history: History,
    /// The last head whose other deletions need not wait for this target.
    pub counted: Option<Generation>,
    /// The last head at which it was known what the target would delete. A rejection or a wait can hide that.
    pub judged: Option<Generation>,
    /// The deletions that are planned and not done.
    #[serde(rename = "charges")]
    pub pending: Vec<PendingDeletions>,
    /// What the target had made, if that lives on after the target has left the data. Its report then says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftovers: Option<Leftovers>,
    /// What the report rests on, if it is `in-sync` and would stay so for as long as none of that changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
    /// What the last run has looked up its services' branches for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetched: Option<Fetched>,
    /// When each of the report's Vault versions was written. The stored report has only their numbers.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vault_created: BTreeMap<String, String>,
    /// The state of the waves, for a target whose changes may replace pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staging: Option<Box<WaveState>>,
    /// The revision of the stored state that this one replaces.
    #[serde(skip)]
    pub revision: u64,
    /// The stored state could not be decoded.
    #[serde(skip)]
    pub is_damaged: bool,
}

impl TargetState {
    /// Returns what the head has done to the target. A second look that finds the changes in place does not hide them.
    pub fn outcome(&self) -> Option<Status> {
        if self.leftovers.is_some() {
            return None;
        }
        let status = self.report.as_ref()?.status;
        Some(if status == Status::InSync && self.was_applied { Status::Applied } else { status })
    }

    /// Returns the changes that began the target's incident. No change is blamed for a failed run.
    pub fn blame(&self) -> Option<&Blame> {
        let incident = self.history.incident.as_ref()?;
        if incident.blame.changes.is_empty() || incident.status == Status::Failed {
            return None;
        }
        Some(&incident.blame)
    }

    pub fn last_change(&self) -> Option<&LastChange> {
        self.staging.as_ref()?.last_change.as_ref()
    }

    /// Whether its deletions wait for other targets to count theirs.
    pub fn is_counting(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.has(Code::DELETIONS_COUNTING))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub read_at: Timestamp,
    /// The version of the desired state, the settings and the release of trueup.
    pub desired: Version,
    pub reads: Vec<(Source, Version)>,
    /// A run that has written notes the versions of its objects here, so that their watch events wake nobody.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    pub desired: Version,
    /// The highest [`Bus::last_service_push`] of the target's repositories.
    pub service_push: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftovers {
    pub since: Timestamp,
    /// Each object is given as `Kind/name`, or else in words.
    pub objects: Vec<String>,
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
    /// The run was a resync, a retry or a recheck, which nothing new has caused.
    #[serde(skip)]
    pub is_routine: bool,
    /// The push that has changed the target since the run before, if one has.
    #[serde(skip)]
    pub pushed: Option<CommitInfo>,
    /// The number of the head that the run before had seen.
    #[serde(skip)]
    pub earlier_head: u64,
    /// The run has put back what something else had changed.
    #[serde(skip)]
    pub is_repair: bool,
    /// The run has read everything afresh after the tasks before this place in the task stream were stored.
    pub covers_tasks_before: u64,
    /// How many runs in a row have failed, this one included.
    pub failures: u32,
    /// When it runs again, if nothing wakes it sooner.
    pub next: Option<Timestamp>,
    pub trace_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    #[serde(rename = "trouble")]
    pub incident: Option<Incident>,
    /// The last commit at which the target had no incident.
    pub last_good: Option<Commit>,
    /// When to remind people next that a revocation of access is kept back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_reminder: Option<Timestamp>,
    /// The last changes of status or cause, the newest first.
    #[serde(rename = "history")]
    pub entries: Vec<HistoryEntry>,
    /// What came of the last changes, the newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outcomes: Vec<Outcome>,
    /// The releases of the last report that had any, for as long as an error keeps the runs from finding out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_releases: Vec<Release>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    pub since: Timestamp,
    pub first_bad: Option<Commit>,
    /// What kind of trouble it is now, and since when.
    pub status: Status,
    pub status_since: Timestamp,
    /// A digest of what the last transition said; none until the trouble has lasted long enough for one.
    pub told: Option<String>,
    #[serde(default, flatten)]
    pub blame: Blame,
    /// The codes of the causes that `blame` was worked out for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub blamed_for: BTreeSet<String>,
}

impl Incident {
    pub fn new(status: Status, since: Timestamp, first_bad: Option<Commit>) -> Self {
        Self {
            since,
            first_bad,
            status,
            status_since: since,
            told: None,
            blame: Blame::default(),
            blamed_for: BTreeSet::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub at: Timestamp,
    pub commit: Option<Commit>,
    pub status: Status,
    /// The first error's code, or the first action.
    pub gist: String,
    /// The commit of the data that has changed the target, if one has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pushed: Option<CommitInfo>,
    /// The commits of services that it has come to want.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<CommitInfo>,
    /// The first of the actions that were carried out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<Action>,
    /// What else there is to tell: Vault versions, restarts, hand edits and causes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Deletions that count against one head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingDeletions {
    pub commit: Commit,
    pub generation: Generation,
    pub basis: Basis,
    pub found: Timestamp,
    /// A digest of each object that is to be deleted.
    pub objects: BTreeSet<String>,
    /// The head was found to be over the limit, and now only an approval helps.
    pub is_held: bool,
    /// One of the objects, as `Kind/name`, whose deletion can lose data. Only an approval helps then, too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with_data: Option<String>,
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
    pub async fn target_state(&self, target: &Target) -> Result<Option<TargetState>> {
        Ok(self.target_states().get_or_skip(&names::tokens(target)).await?.value)
    }

    /// Returns the state with its revision. A state that cannot be decoded starts anew. Nothing then shows what the
    /// target has counted, so the brake holds its deletions.
    pub async fn target_state_to_replace(&self, target: &Target) -> Result<TargetState> {
        let stored = self.target_states().get_or_skip(&names::tokens(target)).await?;
        let is_damaged = stored.value.is_none() && stored.revision > 0;
        Ok(TargetState { revision: stored.revision, is_damaged, ..stored.value.unwrap_or_default() })
    }

    /// Stores the state unless another run has done so meanwhile. The check is needed because the client sends what it
    /// has queued when it reconnects, even after the lease has run out.
    pub async fn replace_target_state(&self, target: &Target, state: &TargetState) -> Result<()> {
        let swapped = self.target_states().swap(&names::tokens(target), state.revision, state).await?;
        swapped.map(drop).context("another run has stored its report meanwhile")
    }

    /// The highest revision of any target's state.
    pub async fn last_state_revision(&self) -> Result<u64> {
        self.target_states().last_revision().await
    }

    /// The states of the targets that share a namespace with `target`, its own among them.
    pub async fn neighbours(&self, target: &Target) -> Result<Vec<TargetState>> {
        let home = names::tokens(&Target::new("any", target.namespace_path())).replacen("any", "*", 1);
        let mut stored = self.target_states().entries::<TargetState>(&home).await?;
        if target.namespace_path().contains('/') {
            stored.extend(self.target_states().entries(&format!("{home}.>")).await?);
        }
        Ok(stored.into_iter().filter_map(|stored| stored.value).collect())
    }

    /// Returns the states in the order of `targets`.
    pub async fn states_of(&self, targets: &[Target]) -> Result<Vec<Option<TargetState>>> {
        let reads: Vec<_> = targets.iter().map(|target| self.target_state(target)).collect();
        futures::stream::iter(reads).buffered(32).try_collect().await
    }

    /// Returns the last report of every target with the rest of its stored state, sorted by target.
    pub async fn last_reports(&self) -> Result<Vec<(Report, TargetState)>> {
        let target_states =
            self.target_states().entries::<TargetState>(">").await?.into_iter().filter_map(|stored| stored.value);
        let mut reports: Vec<_> = target_states.filter_map(|mut state| Some((state.report.take()?, state))).collect();
        reports.sort_by(|(one, _), (other, _)| one.target.cmp(&other.target));
        Ok(reports)
    }
}
