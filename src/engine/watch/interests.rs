//! Which targets watch which cluster, kept up with the head at the cost of what changed.

use std::collections::BTreeSet;

use imbl::OrdMap;
use smol_str::SmolStr;

use super::Followed;
use crate::{
    framework::{DesiredState, Digest},
    model::Target,
};

/// The targets that watch one cluster. A target's watches can differ only if its digest does.
pub type Watchers = OrdMap<Target, Option<Digest>>;

#[derive(Clone, Default)]
pub struct Interests {
    pub by_cluster: OrdMap<SmolStr, Watchers>,
    /// These reconcilers have had a watch since the start.
    reconcilers: BTreeSet<SmolStr>,
    head: Option<Followed>,
}

impl Interests {
    pub fn concern(&self, reconcilers: &[SmolStr]) -> bool {
        reconcilers.iter().any(|reconciler| self.reconcilers.contains(reconciler))
    }

    pub fn desired_state(&self) -> Option<&DesiredState> {
        self.head.as_ref().map(|head| &head.desired_state)
    }

    /// It blocks.
    pub fn follow(&mut self, now: Followed) {
        let last = self.head.take().filter(|last| last.reconcilers == now.reconcilers);
        let mut changed = match &last {
            Some(last) => now.desired_state.changed_since(&last.desired_state),
            None => {
                self.by_cluster.clear();
                now.desired_state.targets().cloned().collect()
            }
        };
        changed.retain(|target| now.reconcilers.contains(&target.reconciler));
        for target in changed {
            for cluster in last.iter().flat_map(|last| watched_clusters(&last.desired_state, &target)) {
                self.remove(&cluster, &target);
            }
            for cluster in watched_clusters(&now.desired_state, &target) {
                self.by_cluster.entry(cluster).or_default().insert(target.clone(), now.desired_state.digest(&target));
                self.reconcilers.insert(target.reconciler.clone());
            }
        }
        self.head = Some(now);
    }

    fn remove(&mut self, cluster: &str, target: &Target) {
        let Some(watchers) = self.by_cluster.get_mut(cluster) else { return };
        watchers.remove(target);
        if watchers.is_empty() {
            self.by_cluster.remove(cluster);
        }
    }
}

fn watched_clusters(desired_state: &DesiredState, target: &Target) -> BTreeSet<SmolStr> {
    let watches = desired_state.desired(target).into_iter().flat_map(|desired| desired.describe().watches);
    watches.map(|watch| watch.access.cluster).collect()
}
