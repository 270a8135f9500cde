//! The targets of the last few large pushes. Without this, each held target would read them all again.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::AtomicUsize},
};

use anyhow::Result;
use tokio::sync::Mutex;

use crate::{
    bus::{Bus, Generation, Lane, Ledger},
    model::{Commit, Target},
};

const KEPT: usize = 8;
/// A smaller push is read with one request.
const LARGE: usize = 100;

pub struct Affected {
    /// The targets are sorted.
    pub targets: Vec<Target>,
    /// This many targets, from the end, are known to have counted their deletions.
    pub counted: AtomicUsize,
}

impl Affected {
    pub fn includes(&self, target: &Target) -> bool {
        self.targets.binary_search(target).is_ok()
    }
}

#[derive(Default)]
pub struct AffectedTargetsCache(Mutex<VecDeque<(Generation, Arc<Affected>)>>);

impl AffectedTargetsCache {
    /// Returns the newest push after `since` that has affected `target`. The first head does not count, since it had no
    /// commit before it to differ from.
    pub async fn last_affecting(
        &self,
        bus: &Bus,
        target: &Target,
        since: &Generation,
        head: &Generation,
    ) -> Result<Option<Commit>> {
        const MAX_HEADS: usize = 20;
        if since.epoch != head.epoch {
            return Ok(None);
        }
        for number in (since.number + 1..=head.number).rev().take(MAX_HEADS) {
            let generation = Generation { number, ..head.clone() };
            let Some(ledger) = bus.ledger_of(&generation).await? else { continue };
            if ledger.lane == Lane::Changes && self.affected_by(bus, &ledger).await?.includes(target) {
                return Ok(Some(ledger.summary.commit));
            }
        }
        Ok(None)
    }

    pub async fn affected_by(&self, bus: &Bus, ledger: &Ledger) -> Result<Arc<Affected>> {
        let read = async || {
            let mut targets = bus.all_ledger_targets(ledger).await?;
            targets.sort();
            anyhow::Ok(Arc::new(Affected { targets, counted: 0.into() }))
        };
        if ledger.summary.targets <= LARGE {
            return read().await;
        }
        let mut known = self.0.lock().await;
        if let Some((_, affected)) = known.iter().find(|(generation, _)| *generation == ledger.generation) {
            return Ok(affected.clone());
        }
        let affected = read().await?;
        known.push_front((ledger.generation.clone(), affected.clone()));
        known.truncate(KEPT);
        Ok(affected)
    }
}
