//! Watch events that may only tell of a run's own writes. They wait until the run has ended, and are dropped if it has
//! seen those very versions.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::{bus::Bus, model::Target, reads::Version};

const INTERVAL: Duration = Duration::from_millis(100);
/// The target of a longer run is woken all the same.
const PATIENCE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Echoes(HashMap<Target, Held>);

struct Held {
    versions: Vec<Version>,
    since: Instant,
    due: Instant,
}

enum Verdict {
    StillRunning,
    Known,
    News,
}

impl Echoes {
    pub fn hold(&mut self, target: &Target, version: Version) {
        let now = Instant::now();
        let held = self.0.entry(target.clone()).or_insert(Held { versions: Vec::new(), since: now, due: now });
        held.versions.push(version);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().map(|held| held.due).min()
    }

    /// Judges the events that are due, and returns the targets that have to be woken after all.
    pub async fn take_news(&mut self, bus: &Bus) -> Vec<Target> {
        let now = Instant::now();
        let due = Vec::from_iter(self.0.extract_if(|_, held| held.due <= now));
        let judge = |(target, held): (Target, Held)| async move {
            // If the broker cannot tell, a needless run is the lesser harm.
            (verdict(bus, &target, &held.versions).await.unwrap_or(Verdict::News), target, held)
        };
        let judged: Vec<_> = stream::iter(due).map(judge).buffer_unordered(AT_ONCE).collect().await;
        let mut news = Vec::new();
        for (verdict, target, held) in judged {
            match verdict {
                Verdict::Known => {}
                Verdict::StillRunning if held.since.elapsed() < PATIENCE => {
                    self.0.insert(target, Held { due: Instant::now() + INTERVAL, ..held });
                }
                Verdict::StillRunning | Verdict::News => news.push(target),
            }
        }
        news
    }
}

/// The lease is read first, since a run stores its report before it gives that back.
async fn verdict(bus: &Bus, target: &Target, versions: &[Version]) -> Result<Verdict> {
    if bus.is_running(target).await? {
        return Ok(Verdict::StillRunning);
    }
    let seen = bus.target_state(target).await?.and_then(|state| state.inputs).map(|inputs| inputs.seen);
    let has_seen_all = seen.is_some_and(|seen| versions.iter().all(|version| seen.contains(version)));
    Ok(if has_seen_all { Verdict::Known } else { Verdict::News })
}
