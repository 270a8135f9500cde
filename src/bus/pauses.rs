//! Pauses. A pause that has been ended stays in the stored list for a while, as an expired one. So a pause that a
//! process has seen and that the list now lacks was lost with the broker's data, and that process puts it back.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::Bus;
use crate::{config::Pattern, model::Target};

const KEY: &str = "pauses";
const ENDED_ARE_KEPT: SignedDuration = SignedDuration::from_hours(24);

/// An empty part selects everything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub only: BTreeSet<String>,
    pub target: Option<Pattern>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.target.as_ref().is_none_or(|glob| glob.as_str().bytes().all(|byte| byte == b'*'))
    }

    pub fn includes(&self, target: &Target) -> bool {
        (self.only.is_empty() || self.only.contains(&*target.reconciler))
            && self.target.as_ref().is_none_or(|glob| glob.covers(&target.name))
    }

    /// Whether all that `other` selects is plainly selected by this too.
    pub fn covers(&self, other: &Self) -> bool {
        let theirs = other.target.as_ref().map_or("*", Pattern::as_str);
        (self.only.is_empty() || !other.only.is_empty() && other.only.is_subset(&self.only))
            && self
                .target
                .as_ref()
                .is_none_or(|own| own.as_str() == theirs || !own.as_str().contains(['?', '[']) && own.covers(theirs))
    }

    pub fn described(&self) -> String {
        if self.is_everything() { "everything".into() } else { self.to_string().trim_start().into() }
    }
}

/// As the flags that make it.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.only.iter().try_for_each(|name| write!(f, " --only {name}"))?;
        self.target.iter().try_for_each(|glob| write!(f, " --target '{}'", glob.as_str().replace('\'', r"'\''")))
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
    /// Somebody ended it at `until`. Unlike a time, this means the same on every machine's clock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ended: bool,
}

impl Pause {
    pub fn resume_command(&self) -> String {
        if self.selection.is_everything() {
            "trueup resume --global".into()
        } else {
            format!("trueup resume{}", self.selection)
        }
    }

    fn is_in_force(&self) -> bool {
        !self.is_ended && self.until.is_none_or(|until| Timestamp::now() < until)
    }

    fn is_among(&self, pauses: &[Self]) -> bool {
        pauses.iter().any(|other| other.since == self.since && other.by == self.by)
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until = self.until.map_or_else(|| "it is resumed".into(), |until| format!("{until:.0}"));
        write!(f, "paused by {} from {:.0} until {until}: {}", self.by, self.since, self.reason)
    }
}

impl Bus {
    /// Those in force, after putting back any that the broker has lost.
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        let mut stored: Vec<Pause> = self.state().get(KEY).await?.value.unwrap_or_default();
        let mut seen = self.seen_pauses.lock().await;
        let lost = |stored: &[Pause]| -> Vec<Pause> {
            seen.iter().filter(|pause| pause.is_in_force() && !pause.is_among(stored)).cloned().collect()
        };
        if !lost(&stored).is_empty() {
            let restored;
            (restored, stored) = self
                .change_pauses(|pauses| {
                    let lost = lost(pauses);
                    pauses.extend_from_slice(&lost);
                    (lost, pauses.clone())
                })
                .await?;
            for pause in restored {
                warn!(selection = pause.selection.described(), "put back a pause that the broker had lost");
            }
        }
        stored.retain(Pause::is_in_force);
        seen.clone_from(&stored);
        Ok(stored)
    }

    pub async fn pause_of(&self, target: &Target) -> Result<Option<Pause>> {
        Ok(self.pauses().await?.into_iter().find(|pause| pause.selection.includes(target)))
    }

    /// It replaces a pause of the same selection.
    pub async fn add_pause(&self, pause: &Pause) -> Result<()> {
        self.change_pauses(|pauses| {
            end(pauses, |other| other.to_string() == pause.selection.to_string());
            pauses.push(pause.clone());
        })
        .await
    }

    /// Returns them as they were.
    pub async fn end_pauses(&self, is_chosen: impl Fn(&Selection) -> bool) -> Result<Vec<Pause>> {
        self.change_pauses(|pauses| end(pauses, &is_chosen)).await
    }

    /// `change` is called again if someone else changes the pauses at the same time.
    async fn change_pauses<T>(&self, change: impl Fn(&mut Vec<Pause>) -> T) -> Result<T> {
        for _ in 0..20 {
            let stored = self.state().get(KEY).await?;
            let mut pauses: Vec<Pause> = stored.value.unwrap_or_default();
            pauses.retain(|pause| {
                pause.until.is_none_or(|until| Timestamp::now().duration_since(until) < ENDED_ARE_KEPT)
            });
            let outcome = change(&mut pauses);
            if self.state().swap(KEY, stored.revision, &pauses).await?.is_some() {
                return Ok(outcome);
            }
        }
        bail!("the pauses keep changing; try again")
    }
}

fn end(pauses: &mut [Pause], is_chosen: impl Fn(&Selection) -> bool) -> Vec<Pause> {
    let chosen = pauses.iter_mut().filter(|pause| pause.is_in_force() && is_chosen(&pause.selection));
    chosen
        .map(|pause| std::mem::replace(pause, Pause { until: Some(Timestamp::now()), is_ended: true, ..pause.clone() }))
        .collect()
}
