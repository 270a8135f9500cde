//! Which targets watch which cluster, kept up with the head at the cost of what changed.

use std::collections::{BTreeMap, BTreeSet};

use imbl::OrdMap;
use smol_str::SmolStr;

use super::Followed;
use crate::{framework::DesiredTarget, model::Target};

/// The targets that watch one cluster.
pub type Watchers = OrdMap<Target, DesiredTarget>;

#[derive(Default)]
pub struct Interests {
    pub by_cluster: BTreeMap<SmolStr, Watchers>,
    /// Those that have had a watch since the start.
    reconcilers: BTreeSet<SmolStr>,
    last: Option<Followed>,
}

impl Interests {
    pub fn concern(&self, reconcilers: &[SmolStr]) -> bool {
        reconcilers.iter().any(|reconciler| self.reconcilers.contains(reconciler))
    }

    pub fn follow(&mut self, now: Followed) {
        let last = self.last.take().filter(|last| last.reconcilers == now.reconcilers);
        let changed: Vec<&Target> = match &last {
            Some(last) => now.desired_state.changed_since(&last.desired_state).collect(),
            None => {
                self.by_cluster.clear();
                now.desired_state.targets().collect()
            }
        };
        for target in changed.into_iter().filter(|target| now.reconcilers.contains(&target.reconciler)) {
            for watch in last
                .iter()
                .filter_map(|last| last.desired_state.desired(target))
                .flat_map(|desired| desired.describe().watches)
            {
                self.by_cluster.entry(watch.access.cluster).or_default().remove(target);
            }
            let Some(desired) = now.desired_state.desired(target) else { continue };
            for watch in desired.describe().watches {
                self.by_cluster.entry(watch.access.cluster).or_default().insert(target.clone(), desired.clone());
                self.reconcilers.insert(target.reconciler.clone());
            }
        }
        self.by_cluster.retain(|_, watchers| !watchers.is_empty());
        self.last = Some(now);
    }
}
