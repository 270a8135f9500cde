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
    /// An error or a wait among these findings keeps the whole target from being written.
    pub findings: Vec<Finding>,
    /// A remark concerns one entry or one step, and holds up nothing else.
    pub remarks: Vec<Finding>,
    /// The errors of entries that are left alone: a blocked version, and any fault while a rollback goes out.
    pub unrelated_errors: Vec<Finding>,
}

impl Verdict {
    pub fn of(have: &Observed) -> Self {
        let deploy = &have.chosen.deploy;
        let mut findings = have.findings.clone();
        findings.extend(have.leftovers.findings.iter().filter(|finding| !finding.waits).cloned());
        let stores = stores_after_deploy(have);
        let own = rendered_or_pruned(have);
        let mut sound = Vec::new();
        for (position, (object, result)) in members_with_results(have).enumerate() {
            let faults = member_faults(deploy, have, position, &stores, &own);
            if has_moved_away(have, position, &faults) {
                findings.extend(faults.into_iter().map(|fault| fault.with_effect(Effect::Nothing)));
                continue;
            }
            if let Some(result) = result
                && !faults.iter().any(Finding::is_error)
            {
                sound.push((object, result));
            }
            findings.extend(faults);
        }
        findings.extend(have.cluster.composed.findings.iter().cloned());

        let mut steps = Steps::new(sound, &have.leftovers);
        let (mut unrelated_errors, mut remarks): (Vec<_>, Vec<_>) =
            gate_findings(have).into_iter().partition(Finding::is_error);
        if have.is_review {
            findings.append(&mut unrelated_errors);
        } else if have.release_inputs.is_restoring() {
            unrelated_errors.extend(deploy.faults.iter().cloned());
        }
        remarks.extend(have.release_inputs.rollbacks.findings.iter().chain(&have.runs.reruns.refusals).cloned());
        remarks.extend(have.leftovers.findings.iter().filter(|finding| finding.waits).cloned());
        remarks.append(&mut steps.findings);
        let mut verdict = Self { steps, findings, remarks, unrelated_errors };
        verdict.put_off_failures_if_rejected(deploy);
        verdict.masked(have)
    }

    /// Whether anything is wrong, or is still to come.
    pub fn is_blocked(&self, deploy: &Deploy) -> bool {
        let faults = deploy.faults.iter().filter(|fault| !self.unrelated_errors.contains(fault));
        self.findings.iter().chain(faults).any(|finding| finding.is_error() || finding.waits)
    }

    /// The author can act on a rejection whatever else is down, so a rejection decides the status. The failures become
    /// waits, and are looked at again.
    fn put_off_failures_if_rejected(&mut self, deploy: &Deploy) {
        let is_rejected = self.findings.iter().chain(&deploy.faults).any(|finding| finding.effect == Effect::Rejects);
        if !is_rejected {
            return;
        }
        for finding in self.findings.iter_mut().filter(|finding| finding.effect == Effect::Fails) {
            *finding = finding.clone().into_wait();
        }
    }

    fn masked(mut self, have: &Observed) -> Self {
        self.findings = self.findings.into_iter().map(|finding| have.mask.finding(finding)).collect();
        self.remarks = self.remarks.into_iter().map(|finding| have.mask.finding(finding)).collect();
        let Steps { writes, deletions, postponed, .. } = &mut self.steps;
        for step in [writes, deletions, postponed].into_iter().flatten() {
            step.action = step.action.take().map(|action| have.mask.action(action));
        }
        self
    }
}

/// A member has no result if the cluster could not be asked.
fn members_with_results(have: &Observed) -> impl Iterator<Item = (&Object, Option<&DryRunResult>)> {
    let members = have.members.iter().enumerate();
    members.map(|(position, member)| (&*member.object, have.cluster.results.get(position)))
}

fn stores_after_deploy(have: &Observed) -> Stores {
    let mut stores = have.cluster.stores.clone();
    for pruned in &have.leftovers.unwanted {
        if let Some(keys) = stores.get_mut(&pruned.id) {
            *keys = None;
        }
    }
    stores.extend(uses::planned(members_with_results(have)));
    stores
}

/// The objects whose existence this target decides, as `Kind/name`.
fn rendered_or_pruned(have: &Observed) -> HashSet<String> {
    let rendered = have.members.iter().map(|member| &member.object.id);
    let pruned = have.leftovers.unwanted.iter().map(|live| &live.id);
    rendered.chain(pruned).map(ToString::to_string).collect()
}

/// Whether an earlier release names an object that has since gone to another writer. It is left there.
fn has_moved_away(have: &Observed, position: usize, faults: &[Finding]) -> bool {
    let is_earlier = have.chosen.deploy.entries[have.members[position].entry].recorded.is_some();
    is_earlier && faults.iter().any(|fault| Code::OWNED_BY_OTHER.is_of(fault))
}

fn gate_findings(have: &Observed) -> Vec<Finding> {
    let is_in_place = have.is_all_in_place() && !have.chosen.has_closed_gate();
    let mut findings = Vec::new();
    for choice in &have.chosen.choices {
        for finding in choice.findings.iter().filter(|finding| !is_in_place || finding.is_error()).cloned() {
            let rejects = have.is_review && finding.waits;
            findings.push(if rejects { finding.with_effect(Effect::Rejects) } else { finding });
        }
        if have.purpose == Purpose::Deploy
            && let Some(promotion) = &choice.promotion
        {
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
    let object: &Object = &member.object;
    let mut faults = member.faults.clone();
    if have.cluster.cluster_scoped.contains(&object.id) {
        faults.retain(|fault| !Code::WRONG_NAMESPACE.is_of(fault));
    }
    if let Some(result) = result
        && is_applied_by_peer(have, result)
    {
        faults.extend(oc_apply::surprises(object, result.live.as_ref()));
    }
    if deploy.validates_planned_data {
        for fault in uses::faults(object, stores) {
            faults.push(soften_missing_reference(fault, object, have, own));
        }
    }
    // The server would only say again that the namespace is wrong.
    let is_misplaced = faults.iter().any(|fault| Code::WRONG_NAMESPACE.is_of(fault));
    if !is_misplaced && let Some(result) = result {
        faults.extend(result.findings.iter().cloned());
    }
    faults
}

/// Whether qontract-reconcile would write the object with `oc apply`.
fn is_applied_by_peer(have: &Observed, result: &DryRunResult) -> bool {
    !have.is_writer() && result.action.as_ref().is_some_and(|action| action.verb != Verb::Replace)
}

/// Another reconciler may be about to bring a Secret or ConfigMap that the target neither renders nor prunes.
fn soften_missing_reference(fault: Finding, workload: &Object, have: &Observed, own: &HashSet<String>) -> Finding {
    let missing = fault.missing.as_deref().unwrap_or_default();
    if own.contains(missing) {
        return fault;
    }
    if have.purpose == Purpose::Deploy {
        return fault.with_effect(Effect::Waits);
    }
    let is_promised = have.promised.iter().any(|id| id.to_string() == missing);
    if !is_promised {
        return fault;
    }
    let why = format!("uses {missing}, which an entry of its namespace will bring, so its keys are not checked");
    Finding { missing: fault.missing, ..workload.finding(Code::NOT_DRY_RUN, why) }
}
