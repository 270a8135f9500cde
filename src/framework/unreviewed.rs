//! The parts of a change that no report tells of. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::{adoption::Management, desired_state::DesiredState};
use crate::{
    config::ADOPTION_FILE,
    model::{Code, Effect, Finding},
    waves::listed,
};

impl DesiredState {
    pub fn unreviewed_since(&self, base: &Self) -> Vec<Finding> {
        let changed = BTreeSet::from_iter(self.changed_since(base));
        let mut of_reconcilers = BTreeMap::<&str, Vec<&str>>::new();
        for target in changed.iter().filter(|target| !self.rules().is_on(&target.reconciler)) {
            of_reconcilers.entry(&target.reconciler).or_default().push(&target.name);
        }
        let off = of_reconcilers.into_iter().map(|(reconciler, targets)| {
            let message = format!("`{reconciler}` is off, so what this does to {} is not judged", listed(&targets));
            let cure = format!("if trueup runs it, add it to `enabled` in {ADOPTION_FILE}");
            Code::NOT_REVIEWED.finding(message).with_effect(Effect::Nothing).help(cure)
        });
        let mut findings = Vec::from_iter(off);

        let mut without_effect = Vec::new();
        for path in self.catalog().changed_since(base.catalog()) {
            let mut readers = [self, base].into_iter().flat_map(|state| state.readers_of(path));
            if path == ADOPTION_FILE {
                let message = format!("{path} is read from the trusted revision, so what its change does is not shown");
                let preview = "once you trust this change, `trueup plan` without --since shows what it turns on";
                findings.push(Code::NOT_REVIEWED.finding(message).with_effect(Effect::Nothing).help(preview));
            } else if !readers.any(|target| changed.contains(target)) {
                without_effect.push(path.as_str());
            }
        }
        if !without_effect.is_empty() {
            findings.push(
                Code::NOT_REVIEWED.finding(format!("the change to {} affects no target", listed(&without_effect))),
            );
        }
        findings
    }
}
