//! Puts the answers together as the steps of a deploy, and its faults. Pure.

use std::collections::HashSet;

use super::{
    observed::{Observed, Purpose},
    oc_apply,
    uses::{self, Stores},
};
use crate::{
    framework::objects::Steps,
    k8s::{dry_run::DryRunResult, object::Object},
    model::{Code, Effect, Finding, Place, Verb},
    reconcilers::deploy::saas::Deploy,
};

pub struct Verdict {
    /// The steps for the members that have no error.
    pub steps: Steps,
    /// An error or a wait among these keeps the whole target from being written.
    pub findings: Vec<Finding>,
    /// What concerns one entry or one step, and holds up nothing else.
    pub remarks: Vec<Finding>,
    /// The errors of entries that are left alone: a blocked version, and any fault while a rollback goes out.
    pub unrelated_errors: Vec<Finding>,
}

impl Verdict {
    pub fn of(have: &Observed) -> Self {
        let deploy = &have.chosen.deploy;
        let mut findings = have.findings.clone();
        findings.extend(have.leftovers.findings.iter().filter(|finding| !finding.waits).cloned());
        let leftovers = &have.leftovers.unwanted;
        let mut stores = have.cluster.stores.clone();
        for live in leftovers {
            stores.entry(live.id.clone()).and_modify(|keys| *keys = None);
        }
        let results = || {
            have.members
                .iter()
                .enumerate()
                .map(|(position, member)| (&*member.object, have.cluster.results.get(position)))
        };
        stores.extend(uses::planned(results()));
        // Another reconciler may be about to bring what the target itself neither renders nor prunes.
        let own: HashSet<_> = results()
            .map(|(object, _)| &object.id)
            .chain(leftovers.iter().map(|live| &live.id))
            .map(ToString::to_string)
            .collect();
        let mut sound = Vec::new();
        for (position, (object, result)) in results().enumerate() {
            let faults = member_faults(deploy, have, position, &stores, &own);
            if has_moved_away(have, position, &faults) {
                findings.extend(faults.into_iter().map(|fault| fault.with_effect(Effect::Nothing)));
                continue;
            }
            sound.extend(result.filter(|_| !faults.iter().any(Finding::is_error)).map(|result| (object, result)));
            findings.extend(faults);
        }
        findings.extend(have.cluster.composed.findings.iter().cloned());

        let mut steps = Steps::new(sound, &have.leftovers);
        let (mut unrelated_errors, mut remarks): (Vec<_>, Vec<_>) =
            of_gates(have).into_iter().partition(Finding::is_error);
        if have.is_review {
            findings.append(&mut unrelated_errors);
        } else if have.grounds.is_restoring() {
            unrelated_errors.extend(deploy.faults.iter().cloned());
        }
        remarks.extend(have.grounds.rollbacks.findings.iter().chain(&have.runs.reruns.refusals).cloned());
        remarks.extend(have.leftovers.findings.iter().filter(|finding| finding.waits).cloned());
        remarks.append(&mut steps.findings);
        Self { steps, findings, remarks, unrelated_errors }.masked(deploy, have)
    }

    /// Whether anything is wrong, or is still to come.
    pub fn is_blocked(&self, deploy: &Deploy) -> bool {
        let faults = deploy.faults.iter().filter(|fault| !self.unrelated_errors.contains(fault));
        self.findings.iter().chain(faults).any(|finding| finding.is_error() || finding.waits)
    }

    fn masked(mut self, deploy: &Deploy, have: &Observed) -> Self {
        // The author can act on a rejection whatever else is down, so it decides the status. The rest is looked at again.
        let is_rejected = self.findings.iter().chain(&deploy.faults).any(|finding| finding.effect == Effect::Rejects);
        let put_off = |finding: Finding| {
            if is_rejected && finding.effect == Effect::Fails { finding.into_wait() } else { finding }
        };
        self.findings = self.findings.into_iter().map(|finding| have.mask.finding(put_off(finding))).collect();
        self.remarks = self.remarks.into_iter().map(|finding| have.mask.finding(finding)).collect();
        let Steps { writes, deletions, postponed, .. } = &mut self.steps;
        for step in [writes, deletions, postponed].into_iter().flatten() {
            step.action = step.action.take().map(|action| have.mask.action(action));
        }
        self
    }
}

/// Whether an earlier release names an object that has since gone to another writer. It is left there.
fn has_moved_away(have: &Observed, position: usize, faults: &[Finding]) -> bool {
    let is_earlier = have.chosen.deploy.entries[have.members[position].entry].recorded.is_some();
    is_earlier && faults.iter().any(|fault| Code::OWNED_BY_OTHER.is_of(fault))
}

fn of_gates(have: &Observed) -> Vec<Finding> {
    let is_in_place = have.is_all_in_place() && !have.chosen.has_closed_gate();
    let mut findings = Vec::new();
    for choice in &have.chosen.choices {
        let told = choice.findings.iter().filter(|finding| !is_in_place || finding.is_error()).cloned();
        findings.extend(told.map(|finding| {
            if have.is_review && finding.waits { finding.with_effect(Effect::Rejects) } else { finding }
        }));
        if let Some(promotion) = choice.promotion.as_ref().filter(|_| have.purpose == Purpose::Deploy) {
            let ready = Code::PROMOTION_READY.finding(format!("`{}` can move to {}", promotion.entry, promotion.to));
            findings.push(ready.at(&Place { file: promotion.file.as_str().into(), line: promotion.line }));
        }
    }
    findings
}

fn member_faults(
    deploy: &Deploy,
    have: &Observed,
    position: usize,
    stores: &Stores,
    own: &HashSet<String>,
) -> Vec<Finding> {
    let member = &have.members[position];
    let result = have.cluster.results.get(position);
    let (object, mut faults): (&Object, _) = (&member.object, member.faults.clone());
    faults.retain(|fault| !(Code::WRONG_NAMESPACE.is_of(fault) && have.cluster.cluster_scoped.contains(&object.id)));
    let is_applied_by_peer = |result: &&DryRunResult| {
        !have.is_writer() && result.action.as_ref().is_some_and(|action| action.verb != Verb::Replace)
    };
    if let Some(result) = result.filter(is_applied_by_peer) {
        faults.extend(oc_apply::surprises(object, result.live.as_ref()));
    }
    for fault in uses::faults(object, stores).into_iter().filter(|_| deploy.validates_planned_data) {
        let missing = fault.missing.as_deref().unwrap_or_default();
        faults.push(match have.purpose {
            _ if own.contains(missing) => fault,
            Purpose::Deploy => fault.with_effect(Effect::Waits),
            Purpose::Validation if have.promised.iter().any(|id| id.to_string() == missing) => {
                let untried = object.finding(
                    Code::NOT_DRY_RUN,
                    format_args!(
                        "uses {missing}, which an entry of its namespace will bring, so its keys are not checked"
                    ),
                );
                Finding { missing: fault.missing, ..untried }
            }
            Purpose::Validation => fault,
        });
    }
    // The server would only say again that the namespace is wrong.
    let is_misplaced = faults.iter().any(|fault| Code::WRONG_NAMESPACE.is_of(fault));
    faults.extend(result.filter(|_| !is_misplaced).iter().flat_map(|result| result.findings.clone()));
    faults
}
