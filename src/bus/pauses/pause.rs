//! One pause, exemption or order, and what a list of them means for a target.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::selection::Selection;
use crate::model::{Activity, ActivityKind, Order, Report, Request, Rollback, Status, Target, Undo, always_quoted};

/// The kind of a stored [`Pause`]. A release of trueup that does not know a kind takes it for a pause, and so writes
/// nothing.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    /// An exemption lets its targets out of older pauses: those that are wider than it, and those that it names.
    Exemption,
    Rollback,
    /// A release ends the rollbacks that a deploy record holds.
    Release,
    Rerun,
    #[default]
    #[serde(other)]
    Pause,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pause {
    #[serde(default)]
    pub kind: Hold,
    /// The start of the commit that a rollback names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The `ref` of each entry when a rollback was ordered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refs: BTreeMap<String, String>,
    /// The digest of each entry's parameters at that time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
    /// What a rollback takes back, for a target that keeps no record of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
    /// The Job that is to run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// An exemption also lifts the pauses that these people have made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses_by: Vec<String>,
    #[serde(flatten)]
    pub selection: Selection,
    pub by: String,
    pub reason: String,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    /// Somebody ended it at `until`. Unlike a time, this means the same on every machine's clock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ended: bool,
}

impl Pause {
    pub fn new(kind: Hold, selection: Selection, by: String, reason: String) -> Self {
        Self {
            kind,
            to: None,
            refs: BTreeMap::new(),
            parameters: BTreeMap::new(),
            undo: None,
            job: None,
            pauses_by: Vec::new(),
            selection,
            by,
            reason,
            since: Timestamp::now(),
            until: None,
            is_ended: false,
        }
    }

    /// Makes it the order to roll back what a target has as of `report`. One with no releases needs its `undo`.
    pub fn rolling_back(self, report: &Report, undo: Option<&Undo>) -> Self {
        let releases = &report.facts.releases;
        let undo = undo.cloned();
        let beyond_refused = |undo: Undo| undo.beyond(report.commit.as_ref(), &report.facts.vault_versions);
        Self {
            refs: releases.iter().map(|one| (one.entry.clone(), one.reference.clone())).collect(),
            parameters: releases.iter().filter_map(|one| Some((one.entry.clone(), one.parameters.clone()?))).collect(),
            undo: if report.status == Status::Rejected { undo.map(beyond_refused) } else { undo },
            ..self
        }
    }

    /// Whether it keeps its targets from what the data say.
    pub fn holds_back(&self) -> bool {
        matches!(self.kind, Hold::Pause | Hold::Rollback)
    }

    /// An order that is carried out once ends by itself.
    pub fn is_lasting(&self) -> bool {
        !matches!(self.kind, Hold::Release | Hold::Rerun)
    }

    pub fn resume_command(&self) -> String {
        let target = Selection { only: BTreeSet::new(), ..self.selection.clone() }.to_string();
        match self.kind {
            Hold::Release | Hold::Rerun => String::new(),
            Hold::Rollback => format!("trueup rollback --release{}", target.replacen(" --target", "", 1)),
            Hold::Exemption => format!("trueup exempt --end{}", self.selection),
            Hold::Pause if self.selection.is_everything() => "trueup resume --global".into(),
            Hold::Pause => format!("trueup resume{}", self.selection),
        }
    }

    /// Returns the oldest pause that keeps `target` from writing, and that no later exemption has lifted.
    pub fn holding<'a>(all: &'a [Self], target: &Target) -> Option<&'a Self> {
        let concerning = Vec::from_iter(all.iter().filter(|hold| hold.selection.includes(target)));
        // The list is in the order of their making, which no clock can upset.
        for (position, &pause) in concerning.iter().enumerate() {
            if pause.kind == Hold::Pause && !concerning[position..].iter().any(|later| later.lifts(pause)) {
                return Some(pause);
            }
        }
        None
    }

    /// A pause that is aimed at the very targets of an exemption is somebody's work on them, and is lifted only by name.
    pub fn lifts(&self, older: &Self) -> bool {
        if self.kind != Hold::Exemption || older.kind != Hold::Pause {
            return false;
        }
        older.selection.has_more_names_than(&self.selection) || self.pauses_by.contains(&older.by)
    }

    /// Returns the command that lets `selection` out of this pause.
    pub fn exempt_command(&self, selection: &Selection) -> String {
        let is_wider = self.selection.has_more_names_than(selection);
        let naming = if is_wider { String::new() } else { format!(" --pause-by {}", always_quoted(&self.by)) };
        format!("trueup exempt{selection}{naming} --reason TEXT")
    }

    /// Returns the command that lets `target` write again, and nothing else.
    pub fn cure_for(&self, target: &Target) -> String {
        let own = Selection::exactly(target);
        if own.covers(&self.selection) { self.resume_command() } else { self.exempt_command(&own) }
    }

    pub fn rollback_of<'a>(all: &'a [Self], target: &Target) -> Option<&'a Self> {
        all.iter().rfind(|hold| hold.kind == Hold::Rollback && hold.selection.includes(target))
    }

    pub fn orders_for(all: &[Self], target: &Target) -> Vec<Order> {
        all.iter().filter(|hold| hold.selection.includes(target)).filter_map(Self::order).collect()
    }

    fn order(&self) -> Option<Order> {
        let request = match self.kind {
            Hold::Pause | Hold::Exemption => return None,
            Hold::Rollback if let Some(undo) = &self.undo => Request::Undo(undo.clone()),
            Hold::Rollback => Request::Rollback(Rollback {
                to: self.to.clone(),
                refs: self.refs.clone(),
                parameters: self.parameters.clone(),
            }),
            Hold::Release => Request::Release,
            Hold::Rerun => Request::Rerun(self.job.clone()?),
        };
        Some(Order { id: self.since, by: self.by.clone(), reason: self.reason.clone(), request })
    }

    pub fn is_order(&self, id: Timestamp, target: &Target) -> bool {
        self.selection.includes(target) && self.order().is_some_and(|order| order.id == id)
    }

    /// Returns the activity to record when a run ends this order. Only the end of a rollback and a refusal are
    /// recorded.
    pub fn ending(&self, kind: ActivityKind, by: &str, reason: &str) -> Option<Activity> {
        if self.kind != Hold::Rollback && kind != ActivityKind::Refusal {
            return None;
        }
        Some(Activity { reason: Some(reason.into()), ..self.selection.activity(kind, by) })
    }

    pub fn activity(&self) -> Activity {
        let kind = match self.kind {
            Hold::Pause => ActivityKind::Pause,
            Hold::Exemption => ActivityKind::Exemption,
            Hold::Rollback => ActivityKind::Rollback,
            Hold::Release => ActivityKind::Release,
            Hold::Rerun => ActivityKind::Rerun,
        };
        Activity {
            reason: Some(self.reason.clone()).filter(|reason| !reason.is_empty()),
            until: if self.is_lasting() { self.until } else { None },
            objects: Vec::from_iter(self.job.clone()),
            ..self.selection.activity(kind, &self.by)
        }
    }

    pub(super) fn is_in_force(&self) -> bool {
        !self.is_ended && self.until.is_none_or(|until| Timestamp::now() < until)
    }

    pub(super) fn position_in(&self, pauses: &[Self]) -> Option<usize> {
        pauses.iter().position(|other| other.since == self.since && other.by == self.by)
    }

    /// Whether the newer of the two replaces the older.
    pub(super) fn has_same_aim(&self, other: &Self) -> bool {
        let is_replaceable = match self.kind {
            // A second rollback may find nothing to do, and must not end the first.
            Hold::Rollback => false,
            Hold::Pause => self.by == other.by,
            Hold::Exemption | Hold::Release | Hold::Rerun => true,
        };
        is_replaceable
            && self.kind == other.kind
            && self.job == other.job
            && self.selection.to_string() == other.selection.to_string()
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, end) = match self.kind {
            Hold::Pause => ("paused", "it is resumed"),
            Hold::Exemption => ("let out of the pauses", "that is ended"),
            Hold::Rollback => ("rolled back", "it is released, or the data or Vault change for it"),
            Hold::Release => ("released from its rollback", "that is done"),
            Hold::Rerun => ("told to run a Job again", "that is done"),
        };
        let until = self.until.map_or_else(|| end.into(), |until| format!("{until:.0}"));
        write!(f, "{state} by {} from {:.0} until {until}: {}", self.by, self.since, self.reason)
    }
}
