//! The targets of the last few large pushes. Without this, each held target would read them all again.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::AtomicUsize},
};

use crate::{bus::Lane, model::Commit};
use anyhow::Result;
use tokio::sync::Mutex;

use crate::{
    bus::{Bus, Generation, Ledger},
    model::Target,
};

const KEPT: usize = 8;
/// A smaller push is read with one request.
const LARGE: usize = 100;

pub struct Affected {
    /// Sorted.
    pub targets: Vec<Target>,
    /// How many of them, from the end, are known to have counted their deletions.
    pub counted: AtomicUsize,
}

#[derive(Default)]
pub struct LargePushes(Mutex<VecDeque<(Generation, Arc<Affected>)>>);

impl LargePushes {
    /// The newest push after `since` that has affected `target`. The first head had no push before it to differ from.
    pub async fn last_affecting(
        &self,
        bus: &Bus,
        target: &Target,
        since: &Generation,
        head: &Generation,
    ) -> Result<Option<Commit>> {
        const MAX_HEADS: usize = 20;
        for number in (since.number + 1..=head.number).rev().take(MAX_HEADS).filter(|_| since.epoch == head.epoch) {
            if let Some(ledger) = bus
                .ledger_of(&Generation { number, ..head.clone() })
                .await?
                .filter(|ledger| ledger.lane == Lane::Changes)
                && self.affected_by(bus, &ledger).await?.targets.binary_search(target).is_ok()
            {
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
