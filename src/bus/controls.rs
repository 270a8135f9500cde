//! What keeps actions back, and what lets them go: pauses, the tallies of deletions, and approvals.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bus, Generation};
use crate::{
    config::Pattern,
    model::{Commit, Target, digest},
};

const WHOLE: &str = ".whole";

/// An empty part selects everything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub only: BTreeSet<String>,
    pub target: Option<Pattern>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.target.is_none()
    }

    pub fn includes(&self, target: &Target) -> bool {
        (self.only.is_empty() || self.only.contains(&*target.reconciler))
            && Pattern::admits(self.target.as_ref(), Some(&target.name))
    }

    /// Whether all that `other` selects is plainly selected by this too.
    pub fn covers(&self, other: &Self) -> bool {
        let theirs = other.target.as_ref().map_or("*", Pattern::as_str);
        (self.only.is_empty() || !other.only.is_empty() && other.only.is_subset(&self.only))
            && self
                .target
                .as_ref()
                .is_none_or(|own| own.as_str() == theirs || !own.as_str().contains(['?', '[']) && own.matches(theirs))
    }
}

/// As the flags that make it.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.only.iter().try_for_each(|name| write!(f, " --only {name}"))?;
        self.target.iter().try_for_each(|pattern| write!(f, " --target '{}'", pattern.as_str()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pause {
    #[serde(flatten)]
    pub selection: Selection,
    pub by: String,
    pub reason: String,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until = self.until.map_or_else(|| "it is resumed".into(), |until| format!("{until:.0}"));
        write!(f, "paused by {} from {:.0} until {until}: {}", self.by, self.since, self.reason)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub by: String,
    pub at: Timestamp,
}

impl Bus {
    /// Those that have not expired.
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        Ok(in_force(self.state().get("pauses").await?.value))
    }

    pub async fn pause_of(&self, target: &Target) -> Result<Option<Pause>> {
        Ok(self.pauses().await?.into_iter().find(|pause| pause.selection.includes(target)))
    }

    /// `change` may be called again, if someone else changes the pauses at the same time.
    pub async fn change_pauses<T>(&self, change: impl Fn(&mut Vec<Pause>) -> T) -> Result<T> {
        for _ in 0..20 {
            let stored = self.state().get("pauses").await?;
            let mut pauses = in_force(stored.value);
            let outcome = change(&mut pauses);
            if self.state().swap("pauses", stored.revision, &pauses).await?.is_some() {
                return Ok(outcome);
            }
        }
        bail!("the pauses keep changing; try again")
    }

    pub async fn approval(&self, commit: &Commit) -> Result<Option<Approval>> {
        Ok(self.ledgers().get(&format!("approvals.{commit}")).await?.value)
    }

    pub async fn approve(&self, commit: &Commit, approval: &Approval) -> Result<()> {
        self.ledgers().put(&format!("approvals.{commit}"), approval).await
    }

    /// Each deletion is a key of its own, so that no two writers contend and none is counted twice. One more key
    /// then says that the target's count is whole.
    pub async fn count_deletions(
        &self,
        generation: &Generation,
        target: &Target,
        digests: impl Iterator<Item = &String>,
    ) -> Result<()> {
        let start = format!("{}.{}", tally_key(generation), digest(target.to_string()));
        let keys: Vec<String> = digests.map(|object| format!("{start}.{object}")).collect();
        let ledgers = self.ledgers();
        try_join_all(keys.iter().map(|key| ledgers.put(key, &1))).await?;
        ledgers.put(&format!("{start}{WHOLE}"), &1).await
    }

    pub async fn tally(&self, generation: &Generation) -> Result<Tally> {
        Ok(Tally::of(&self.ledgers().subjects(&format!("{}.>", tally_key(generation))).await?))
    }
}

/// What has been counted against a head. Counting stops soon after the limit is passed.
pub struct Tally {
    pub deletions: usize,
    targets: BTreeSet<String>,
}

impl Tally {
    fn of(keys: &BTreeSet<String>) -> Self {
        let targets: BTreeSet<String> =
            keys.iter().filter_map(|key| key.strip_suffix(WHOLE)?.rsplit('.').next()).map(String::from).collect();
        Self { deletions: keys.len() - targets.len(), targets }
    }

    /// Whether all of its deletions are in.
    pub fn has(&self, target: &Target) -> bool {
        self.targets.contains(&digest(target.to_string()))
    }
}

fn tally_key(Generation { epoch, number }: &Generation) -> String {
    format!("deletions.{epoch}.{number}")
}

fn in_force(pauses: Option<Vec<Pause>>) -> Vec<Pause> {
    pauses.into_iter().flatten().filter(|pause| pause.until.is_none_or(|until| Timestamp::now() < until)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_died_while_it_counted_adds_to_the_tally_and_is_still_waited_for() {
        let [whole, partial] = ["a", "b"].map(|name| Target::new("machine-pools", name));
        let key = |target: &Target, end: &str| format!("deletions.epoch.2.{}{end}", digest(target.to_string()));
        let keys = [key(&whole, ".01"), key(&whole, ".02"), key(&whole, WHOLE), key(&partial, ".03")];
        let tally = Tally::of(&keys.into());
        assert_eq!((tally.deletions, tally.has(&whole), tally.has(&partial)), (3, true, false));
    }
}
