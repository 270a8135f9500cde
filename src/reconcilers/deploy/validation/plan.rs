//! Puts the answers together as the actions of a deploy, and its faults. Pure.

use std::collections::HashSet;

use super::{observe::Observed, prune, uses};
use crate::{
    framework::{Plan, Step},
    model::{Action, Effect, Finding, Verb},
    reconcilers::deploy::{Code, saas::Deploy},
};

pub fn plan(deploy: &Deploy, Observed { members, findings, mask, cluster }: &Observed) -> Plan<()> {
    let step = |action| Step::new(mask.action(action), ());
    let (mut plan, mut findings, mut stores) = (Plan::default(), findings.clone(), cluster.stores.clone());

    let rendered: HashSet<_> = members.iter().map(|member| &member.object.id).collect();
    // What an entry that failed would have rendered is not known, so nothing counts as a leftover.
    let is_complete = deploy.faults.is_empty() && !findings.iter().any(Finding::is_error);
    // Nor does an object that may be the one whose name comes from a secret that was not read.
    let open_kinds: HashSet<_> = rendered.iter().filter(|id| mask.is_unknown(&id.name)).map(|id| &id.kind).collect();
    for live in cluster
        .live
        .iter()
        .filter(|live| is_complete && !rendered.contains(&live.id) && !open_kinds.contains(&live.id.kind))
    {
        if prune::is_pruned(deploy, live).unwrap_or_else(|warning| {
            findings.push(warning);
            false
        }) {
            plan.prune.push(step(Action::new(Verb::Delete, &live.id.kind, &live.id.name, Vec::new())));
            stores.entry(live.id.clone()).and_modify(|keys| *keys = None);
        }
    }

    let with_results =
        members.iter().enumerate().map(|(position, member)| (&*member.object, cluster.results.get(position)));
    stores.extend(uses::planned(with_results));
    for (position, member) in members.iter().enumerate() {
        let (result, mut own) = (cluster.results.get(position), member.faults.clone());
        own.retain(|fault| !(Code::WRONG_NAMESPACE.is_of(fault) && cluster.cluster_scoped.contains(&member.object.id)));
        if let Some(result) =
            result.filter(|result| result.action.as_ref().is_some_and(|action| action.verb != Verb::Replace))
        {
            own.extend(super::oc_apply::surprises(&member.object, result.live.as_ref()));
        }
        if deploy.validates_planned_data {
            own.extend(uses::faults(&member.object, &stores));
        }
        // The server would only say again that the namespace is wrong.
        let is_misplaced = own.iter().any(|fault| Code::WRONG_NAMESPACE.is_of(fault));
        own.extend(result.filter(|_| !is_misplaced).iter().flat_map(|result| result.findings.clone()));
        if !own.iter().any(Finding::is_error) {
            plan.groups.extend(result.and_then(|result| result.action.clone()).map(|action| vec![step(action)]));
        }
        findings.extend(own);
    }

    let (deletions, others): (Vec<_>, Vec<_>) =
        cluster.composed.actions.iter().cloned().partition(|action| action.verb == Verb::Delete);
    plan.groups.push(others.into_iter().map(step).collect());
    plan.prune.extend(deletions.into_iter().map(step));
    findings.extend(cluster.composed.findings.iter().cloned());

    // The author can act on a rejection whatever else is down, so it decides the status. The rest is looked at again.
    if findings.iter().chain(&deploy.faults).any(|finding| finding.effect == Effect::Rejects) {
        let put_off = |finding: Finding| if finding.effect == Effect::Fails { finding.into_wait() } else { finding };
        findings = findings.into_iter().map(put_off).collect();
    }
    Plan { findings: findings.into_iter().map(|finding| mask.finding(finding)).collect(), ..plan }
}
