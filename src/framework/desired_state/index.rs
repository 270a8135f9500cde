//! What is remembered of the targets' desired states: enough to tell which of them a commit or an event concerns.

use std::sync::Arc;

use imbl::{OrdMap, ordmap::DiffItem};
use smol_str::SmolStr;

use super::dependencies::Dependencies;
use crate::{
    catalog::Key,
    framework::target::{DesiredTarget, Digest},
    model::Target,
};

/// The targets of one name read much the same files, so they are indexed and evaluated together.
#[derive(Clone, Default)]
pub struct ChangeIndex {
    evaluations: OrdMap<SmolStr, Arc<[Evaluation]>>,
    pub reads: Dependencies,
}

/// What one reconciler wants of a name.
pub struct Evaluation {
    pub reconciler: &'static str,
    pub digest: Digest,
    pub is_applied: bool,
    /// A desired state that was slow to work out is kept whole.
    pub kept: Option<Box<DesiredTarget>>,
}

impl PartialEq for Evaluation {
    fn eq(&self, other: &Self) -> bool {
        self.reconciler == other.reconciler && self.digest == other.digest
    }
}

impl ChangeIndex {
    pub fn replace(&mut self, name: SmolStr, evaluations: Arc<[Evaluation]>, reads: &[Key]) {
        self.reads.replace(&name, reads);
        if evaluations.is_empty() {
            self.evaluations.remove(&name);
        } else {
            self.evaluations.insert(name, evaluations);
        }
    }

    pub fn get(&self, target: &Target) -> Option<&Evaluation> {
        self.evaluations.get(&target.name)?.iter().find(|evaluation| evaluation.reconciler == target.reconciler)
    }

    /// Returns the targets that are new, gone, or have another digest than in `base`, in order.
    pub fn changed_since(&self, base: &Self) -> Vec<Target> {
        let mut changed = Vec::new();
        for item in base.evaluations.diff(&self.evaluations) {
            let (name, old, new): (_, &[_], &[_]) = match item {
                DiffItem::Add(name, new) => (name, &[], new),
                DiffItem::Remove(name, old) => (name, old, &[]),
                DiffItem::Update { old: (name, old), new: (_, new) } => (name, old, new),
            };
            let differing = old.iter().chain(new).filter(|one| !old.contains(one) || !new.contains(one));
            changed.extend(differing.map(|one| Target { reconciler: one.reconciler.into(), name: name.clone() }));
        }
        changed.sort_unstable();
        changed.dedup();
        changed
    }
}
