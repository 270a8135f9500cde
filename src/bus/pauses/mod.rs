//! The stored list of pauses, exemptions from them, and orders for one target.
//!
//! A pause that has been ended stays in the list for a while, as an expired one. So a pause that a process has seen and
//! that the list now lacks was lost with the broker's data, and that process puts it back.

mod pause;
mod selection;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
pub use pause::{Hold, Pause};
pub use selection::{Apps, Selection};
use tracing::warn;

use super::Bus;
use crate::model::Target;

const KEY: &str = "pauses";
const ENDED_ARE_KEPT: SignedDuration = SignedDuration::from_hours(24);

impl Bus {
    /// Returns the lasting pauses that are in force. It puts nothing back, so a process that may not write can call it.
    pub async fn stored_pauses(&self) -> Result<Vec<Pause>> {
        let stored = self.state().get::<Vec<Pause>>(KEY).await?.value.into_iter().flatten();
        Ok(stored.filter(|pause| pause.is_in_force() && pause.is_lasting()).collect())
    }

    /// Returns the pauses that are in force, after putting back any that the broker has lost.
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        let mut stored: Vec<Pause> = self.state().get(KEY).await?.value.unwrap_or_default();
        let mut seen = self.seen_pauses.lock().await;
        if !restore(&seen, &mut stored).is_empty() {
            let (restored, all) = self.change_pauses(|pauses| (restore(&seen, pauses), pauses.clone())).await?;
            stored = all;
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

    /// Adds a pause. It replaces one of the same kind and selection, but never the pause of somebody else.
    pub async fn add_pause(&self, pause: &Pause) -> Result<()> {
        self.change_pauses(|pauses| {
            end(pauses, |other| other.has_same_aim(pause));
            pauses.push(pause.clone());
        })
        .await
    }

    /// Ends the chosen pauses, and returns them as they were.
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

/// Puts each lost pause back at its old place, which is before all that have been made since. Returns the pauses that
/// were put back.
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

/// Ends the chosen pauses, and returns them as they were.
fn end(pauses: &mut [Pause], is_chosen: impl Fn(&Pause) -> bool) -> Vec<Pause> {
    let mut ended = Vec::new();
    for pause in pauses.iter_mut().filter(|pause| pause.is_in_force() && is_chosen(pause)) {
        ended.push(pause.clone());
        pause.until = Some(Timestamp::now());
        pause.is_ended = true;
    }
    ended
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
