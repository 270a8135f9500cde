//! Pauses, exemptions from them, and orders for one target. One that has been ended stays in the stored list for a while, as an
//! expired one. So a pause that a process has seen and that the list now lacks was lost with the broker's data, and
//! that process puts it back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::Bus;
use crate::{
    config::Pattern,
    model::{Activity, ActivityKind, Order, Report, Request, Rollback, Target, Undo},
};

const KEY: &str = "pauses";
const ENDED_ARE_KEPT: SignedDuration = SignedDuration::from_hours(24);

/// An empty part selects everything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub only: BTreeSet<String>,
    pub target: Option<Pattern>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apps: Option<Apps>,
}

/// The apps whose name matches, with the targets that they had when they were selected.
#[derive(Clone, Serialize, Deserialize)]
pub struct Apps {
    pub glob: Pattern,
    pub targets: BTreeSet<Target>,
}

impl Selection {
    pub fn exactly(target: &Target) -> Self {
        let name = globset::escape(&target.name).parse().ok();
        Self { only: [target.reconciler.to_string()].into(), target: name, apps: None }
    }

    /// What was done to these targets.
    pub fn activity(&self, kind: ActivityKind, by: &str) -> Activity {
        Activity {
            only: self.only.iter().cloned().collect(),
            target: self.target.as_ref().map(|glob| glob.as_str().into()),
            app: self.app_glob().map(String::from),
            ..Activity::new(kind, by)
        }
    }

    /// But for its apps, whose targets an activity does not keep.
    pub fn of_activity(activity: &Activity) -> Self {
        Self {
            only: activity.only.iter().cloned().collect(),
            target: activity.target.as_ref().and_then(|glob| glob.parse().ok()),
            apps: None,
        }
    }

    fn app_glob(&self) -> Option<&str> {
        self.apps.as_ref().map(|apps| apps.glob.as_str())
    }

    pub fn is_everything(&self) -> bool {
        let has_all_names = self.target.as_ref().is_none_or(|glob| glob.as_str().bytes().all(|byte| byte == b'*'));
        self.only.is_empty() && self.apps.is_none() && has_all_names
    }

    pub fn includes(&self, target: &Target) -> bool {
        (self.only.is_empty() || self.only.contains(&*target.reconciler))
            && self.target.as_ref().is_none_or(|glob| glob.covers(&target.name))
            && self.apps.as_ref().is_none_or(|apps| apps.targets.contains(target))
    }

    /// Whether all that `other` selects is plainly selected by this too.
    pub fn covers(&self, other: &Self) -> bool {
        let has_reconcilers = self.only.is_empty() || !other.only.is_empty() && other.only.is_subset(&self.only);
        has_reconcilers && self.covers_names_of(other)
    }

    fn covers_names_of(&self, other: &Self) -> bool {
        if self.apps.is_some() && self.app_glob() != other.app_glob() {
            return false;
        }
        let Some(own) = &self.target else { return true };
        let theirs = other.target.as_ref().map_or("*", Pattern::as_str);
        // Our `?` would match their `*`, which stands for more than one letter.
        let can_be_compared = !own.as_str().contains(['?', '[']) || !theirs.contains(['*', '?', '[', '{']);
        own.as_str() == theirs || can_be_compared && own.covers(theirs)
    }

    fn has_more_names_than(&self, other: &Self) -> bool {
        self.covers_names_of(other) && !other.covers_names_of(self)
    }

    pub fn described(&self) -> String {
        self.activity(ActivityKind::Unknown, "").scope()
    }
}

/// As the flags that make it.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.only.iter().try_for_each(|name| write!(f, " --only {name}"))?;
        self.target.iter().try_for_each(|glob| write!(f, " --target {}", quoted(glob.as_str())))?;
        self.app_glob().iter().try_for_each(|glob| write!(f, " --app {}", quoted(glob)))
    }
}

/// As one word of a shell's command line.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A release that knows only pauses takes the others for pauses too, and so writes nothing.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    /// It lets its targets out of older pauses: those that are wider than it, and those that it names.
    Exemption,
    Rollback,
    /// It ends the rollbacks that a deploy record holds.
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
        Self {
            refs: releases.iter().map(|one| (one.entry.clone(), one.reference.clone())).collect(),
            parameters: releases.iter().filter_map(|one| Some((one.entry.clone(), one.parameters.clone()?))).collect(),
            undo: undo.cloned(),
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

    /// The one of `all` that keeps `target` from writing.
    pub fn holding<'a>(all: &'a [Self], target: &Target) -> Option<&'a Self> {
        let concerning = Vec::from_iter(all.iter().filter(|hold| hold.selection.includes(target)));
        // The list is in the order of their making, which no clock can upset.
        let is_lifted = |position: usize| concerning[position..].iter().any(|later| later.lifts(concerning[position]));
        let holds = |position: &usize| concerning[*position].kind == Hold::Pause && !is_lifted(*position);
        (0..concerning.len()).find(holds).map(|position| concerning[position])
    }

    /// A pause that is aimed at the very targets of an exemption is somebody's work on them, and is lifted only by name.
    pub fn lifts(&self, older: &Self) -> bool {
        (self.kind, older.kind) == (Hold::Exemption, Hold::Pause)
            && (older.selection.has_more_names_than(&self.selection) || self.pauses_by.contains(&older.by))
    }

    /// The command that lets `selection` out of this pause.
    pub fn exempt_command(&self, selection: &Selection) -> String {
        let is_wider = self.selection.has_more_names_than(selection);
        let naming = if is_wider { String::new() } else { format!(" --pause-by {}", quoted(&self.by)) };
        format!("trueup exempt{selection}{naming} --reason TEXT")
    }

    /// The command that lets `target` write again, and nothing else.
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

    /// What there is to tell when a run ends it.
    pub fn ending(&self, kind: ActivityKind, by: &str, reason: &str) -> Option<Activity> {
        let activity = Activity { reason: Some(reason.into()), ..self.selection.activity(kind, by) };
        (self.kind == Hold::Rollback || kind == ActivityKind::Refusal).then_some(activity)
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
            until: self.until.filter(|_| self.is_lasting()),
            objects: Vec::from_iter(self.job.clone()),
            ..self.selection.activity(kind, &self.by)
        }
    }

    fn is_in_force(&self) -> bool {
        !self.is_ended && self.until.is_none_or(|until| Timestamp::now() < until)
    }

    fn position_in(&self, pauses: &[Self]) -> Option<usize> {
        pauses.iter().position(|other| other.since == self.since && other.by == self.by)
    }

    fn has_same_aim(&self, other: &Self) -> bool {
        // A second rollback may find nothing to do, and must not end the first.
        self.kind != Hold::Rollback
            && (self.kind, &self.job) == (other.kind, &other.job)
            && (self.kind != Hold::Pause || self.by == other.by)
            && self.selection.to_string() == other.selection.to_string()
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, end) = match self.kind {
            Hold::Pause => ("paused", "it is resumed"),
            Hold::Exemption => ("let out of the pauses", "that is ended"),
            Hold::Rollback => ("rolled back", "it is released, or a newer change comes"),
            Hold::Release => ("released from its rollback", "that is done"),
            Hold::Rerun => ("told to run a Job again", "that is done"),
        };
        let until = self.until.map_or_else(|| end.into(), |until| format!("{until:.0}"));
        write!(f, "{state} by {} from {:.0} until {until}: {}", self.by, self.since, self.reason)
    }
}

impl Bus {
    /// The lasting ones that are in force, for a process that may not write.
    pub async fn stored_pauses(&self) -> Result<Vec<Pause>> {
        let stored = self.state().get::<Vec<Pause>>(KEY).await?.value.into_iter().flatten();
        Ok(stored.filter(|pause| pause.is_in_force() && pause.is_lasting()).collect())
    }

    /// Those in force, after putting back any that the broker has lost.
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        let mut stored: Vec<Pause> = self.state().get(KEY).await?.value.unwrap_or_default();
        let mut seen = self.seen_pauses.lock().await;
        if !restore(&seen, &mut stored).is_empty() {
            let restored;
            (restored, stored) = self.change_pauses(|pauses| (restore(&seen, pauses), pauses.clone())).await?;
            for pause in restored {
                warn!(selection = pause.selection.described(), "put back a pause that the broker had lost");
            }
        }
        stored.retain(Pause::is_in_force);
        seen.clone_from(&stored);
        Ok(stored)
    }

    pub async fn pause_of(&self, target: &Target) -> Result<Option<Pause>> {
        Ok(Pause::holding(&self.pauses().await?, target).cloned())
    }

    /// It replaces one of the same kind and selection, but never the pause of somebody else.
    pub async fn add_pause(&self, pause: &Pause) -> Result<()> {
        self.change_pauses(|pauses| {
            end(pauses, |other| other.has_same_aim(pause));
            pauses.push(pause.clone());
        })
        .await
    }

    /// Returns them as they were.
    pub async fn end_pauses(&self, is_chosen: impl Fn(&Pause) -> bool) -> Result<Vec<Pause>> {
        self.change_pauses(|pauses| end(pauses, &is_chosen)).await
    }

    /// `change` is called again if someone else changes the pauses at the same time.
    async fn change_pauses<T>(&self, change: impl Fn(&mut Vec<Pause>) -> T) -> Result<T> {
        let tidied = |pauses: &mut Vec<Pause>| {
            pauses.retain(|pause| {
                pause.until.is_none_or(|until| Timestamp::now().duration_since(until) < ENDED_ARE_KEPT)
            });
            change(pauses)
        };
        self.state().change(KEY, tidied).await
    }
}

/// Puts each lost one back at its old place, which is before all that have been made since. Returns those.
fn restore(seen: &[Pause], stored: &mut Vec<Pause>) -> Vec<Pause> {
    let mut restored = Vec::new();
    let mut next = 0;
    for pause in seen.iter().filter(|pause| pause.is_in_force()) {
        if let Some(position) = pause.position_in(stored) {
            next = position + 1;
        } else if !stored.iter().any(|other| other.has_same_aim(pause) && other.since > pause.since) {
            stored.insert(next, pause.clone());
            restored.push(pause.clone());
            next += 1;
        }
    }
    restored
}

fn end(pauses: &mut [Pause], is_chosen: impl Fn(&Pause) -> bool) -> Vec<Pause> {
    let chosen = pauses.iter_mut().filter(|pause| pause.is_in_force() && is_chosen(pause));
    chosen
        .map(|pause| std::mem::replace(pause, Pause { until: Some(Timestamp::now()), is_ended: true, ..pause.clone() }))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hold(kind: &str, target: &str, second: u8) -> Pause {
        let since = format!("2026-01-01T00:00:0{second}Z");
        let stored =
            json!({"kind": kind, "only": [], "target": target, "by": "on-call", "reason": kind, "since": since});
        serde_json::from_value(stored).unwrap()
    }

    #[test]
    fn an_exemption_lifts_only_what_is_wider_or_named() {
        let target = Target::new("deploy", "prod/shop/web");
        for (paused, exempted, is_named, is_held) in [
            ("*", "prod/shop", false, false),
            ("prod", "prod/shop", false, false),
            ("pro?", "prod/shop", false, false),
            ("prod/shop", "prod/shop", false, true),
            ("prod/shop/web", "prod/shop", false, true),
            ("*/shop", "prod", false, true),
            ("prod/shop/web", "prod/shop", true, false),
        ] {
            let pauses_by = Vec::from_iter(is_named.then(|| "on-call".into()));
            let all = [hold("pause", paused, 1), Pause { pauses_by, ..hold("exemption", exempted, 2) }];
            assert_eq!(Pause::holding(&all, &target).is_some(), is_held, "{exempted} out of {paused}");
        }
    }

    #[test]
    fn what_is_put_back_overrules_nothing_that_is_newer() {
        let seen = [hold("pause", "*", 1), hold("exemption", "prod", 2), hold("rollback", "prod", 3)];
        let mut stored = vec![hold("pause", "prod", 4), hold("rollback", "prod", 5)];
        assert_eq!(restore(&seen, &mut stored).len(), 3);
        let (target, second) = (Target::new("deploy", "prod"), |hold: &Pause| hold.since.as_second() % 60);
        assert_eq!(Pause::holding(&stored, &target).map(second), Some(4));
        assert_eq!(Pause::rollback_of(&stored, &target).map(second), Some(5));
        assert!(restore(&seen, &mut stored).is_empty());
    }
}
