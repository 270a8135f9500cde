//! Keeps the running releases in order while new ones are refused, or wait for an image. Pure.

use std::collections::BTreeMap;

use super::{choose::ReleaseInputs, observed::Observed, verdict::Verdict};
use crate::{framework::Risk, model::Finding};

/// What makes a second look choose the releases that run, as it would at a closed gate.
pub struct Fallback {
    pub release_inputs: ReleaseInputs,
    /// Each entry that has a new release stands with what blocks the target.
    pub objections: BTreeMap<String, Finding>,
}

impl Fallback {
    /// Returns `None` unless the target has been deployed before, is blocked, and has a new release.
    pub fn of(have: &Observed) -> Option<Self> {
        have.record.content.as_ref()?;
        let findings = Verdict::of(have).findings;
        let error = findings.iter().find(|finding| finding.is_error());
        let obstacle = error.or_else(|| findings.iter().find(|finding| finding.waits))?;
        let mut release_inputs = ReleaseInputs::clone(&have.release_inputs);
        let mut objections = BTreeMap::new();
        for (position, (entry, rendered)) in have.chosen.deploy.entries.iter().zip(&have.entries).enumerate() {
            if have.is_new_release(position) {
                let wanted = rendered.authored.clone()?;
                release_inputs.evidence.wanted.insert(entry.key.clone(), wanted.commit.clone());
                release_inputs.wanted.insert(entry.key.clone(), wanted);
                objections.insert(entry.key.clone(), obstacle.clone());
            }
        }
        (!objections.is_empty()).then_some(Self { release_inputs, objections })
    }
}

/// Tells whether the second look has found drift, and nothing else to do.
pub fn only_repairs(running: &Observed) -> bool {
    let verdict = Verdict::of(running);
    let steps = &verdict.steps;
    let brings_release = (0..running.chosen.deploy.entries.len()).any(|position| running.is_new_release(position));
    let has_risk = steps.writes.iter().any(|step| step.risk != Risk::None);
    let deletes = !steps.deletions.is_empty() || !steps.postponed.is_empty();
    !verdict.is_blocked(&running.chosen.deploy) && !steps.writes.is_empty() && !brings_release && !has_risk && !deletes
}
