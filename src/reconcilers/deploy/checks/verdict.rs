//! Puts the answers together as the steps of a deploy, and its faults. Pure.

use std::collections::HashSet;

use super::{
    gates::Passage,
    observed::{Observed, Purpose},
    oc_apply, pool,
    uses::{self, Stores},
};
use crate::{
    framework::objects::Steps,
    k8s::{dry_run::DryRunResult, object::Object},
    model::{Code, Effect, Facts, Finding, Release, Verb},
    reconcilers::deploy::saas::Deploy,
};

pub struct Verdict {
    /// The steps for the members that have no error. What their own findings wait for blocks nothing else.
    pub steps: Steps,
    pub findings: Vec<Finding>,
    pub facts: Facts,
}

impl Verdict {
    pub fn of(deploy: &Deploy, have: &Observed) -> Self {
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
            sound.extend(result.filter(|_| !faults.iter().any(Finding::is_error)).map(|result| (object, result)));
            findings.extend(faults);
        }
        findings.extend(have.cluster.composed.findings.iter().cloned());
        findings.extend(have.hold.finding());

        let mut steps = Steps::new(sound, &have.leftovers);
        steps.findings.extend(have.leftovers.findings.iter().filter(|finding| finding.waits).cloned());
        let mut verdict = Self { steps, findings, facts: Facts::default() };
        if have.purpose == Purpose::Deploy {
            verdict.facts.vault_versions.clone_from(&have.vault_versions);
        }
        verdict.judge_entries(deploy, have);
        verdict.masked(deploy, have)
    }

    pub fn has_actions(&self) -> bool {
        !self.steps.writes.is_empty() || !self.steps.deletions.is_empty()
    }

    /// Whether every wanted object is as it should be.
    pub fn is_written(&self) -> bool {
        self.steps.writes.is_empty() && self.steps.restarts.is_empty() && !self.steps.withholds_writes
    }

    /// Whether anything is wrong, or is still to come.
    pub fn is_blocked(&self, deploy: &Deploy) -> bool {
        self.findings.iter().chain(&deploy.faults).any(|finding| finding.is_error() || finding.waits)
    }

    fn judge_entries(&mut self, deploy: &Deploy, have: &Observed) {
        let (record, is_validation) = (have.record.content.as_ref(), have.purpose == Purpose::Validation);
        let is_in_place = record.is_none() && !self.has_actions() && !self.is_blocked(deploy);
        let target = format!("{}/{}/{}", deploy.namespace.access.cluster, deploy.namespace.name, deploy.name);
        for (position, (entry, rendered)) in deploy.entries.iter().zip(&have.entries).enumerate() {
            let history = record.map_or(&[][..], |record| record.rows(&entry.key));
            let members = have.members.iter().filter(|member| member.entry == position);
            let images: std::collections::BTreeSet<_> =
                members.flat_map(|member| pool::images(&member.object)).collect();
            let mut release = Release {
                entry: entry.key.clone(),
                url: entry.source.remote.to_string(),
                environment: deploy.environment.as_deref().map(String::from),
                reference: entry.source.reference.name().into(),
                wanted: rendered.authored.clone(),
                deployed: history.first().map(|row| row.commit.clone()),
                healthy: history.first().is_some_and(|row| row.healthy_at.is_some()),
                images: images
                    .into_iter()
                    .filter(|_| !have.mask.hides_all_values)
                    .map(|image| have.mask.hide(image))
                    .collect(),
                gate: None,
            };
            if let Some((gate, commit)) = entry.gate.as_ref().zip(rendered.commit.as_ref()) {
                let passage = Passage { entry, gate, records: &have.publishers, history, now: have.now };
                let obstacles = passage.obstacles(commit, is_in_place, is_validation);
                let promotion = passage.promotion(&target);
                release.gate =
                    obstacles.last().map(|finding| finding.message.clone()).or(promotion.clone().err().flatten());
                self.findings.extend(obstacles);
                if let Some(promotion) = promotion.ok().filter(|_| !is_validation) {
                    self.findings.push(
                        Code::PROMOTION_READY
                            .finding(format!("`{}` can move to {}", entry.key, promotion.to))
                            .at(&gate.place),
                    );
                    self.facts.promotions.push(promotion);
                }
            }
            self.facts.releases.push(release);
        }
    }

    fn masked(mut self, deploy: &Deploy, have: &Observed) -> Self {
        // The author can act on a rejection whatever else is down, so it decides the status. The rest is looked at again.
        let is_rejected = self.findings.iter().chain(&deploy.faults).any(|finding| finding.effect == Effect::Rejects);
        let put_off = |finding: Finding| {
            if is_rejected && finding.effect == Effect::Fails { finding.into_wait() } else { finding }
        };
        self.findings = self.findings.into_iter().map(|finding| have.mask.finding(put_off(finding))).collect();
        let Steps { writes, deletions, postponed, findings, .. } = &mut self.steps;
        for step in [writes, deletions, postponed].into_iter().flatten() {
            step.action = step.action.take().map(|action| have.mask.action(action));
        }
        *findings = findings.drain(..).map(|finding| have.mask.finding(finding)).collect();
        self
    }
}

fn member_faults(
    deploy: &Deploy,
    have: &Observed,
    position: usize,
    stores: &Stores,
    own: &HashSet<String>,
) -> Vec<Finding> {
    let (member, result) = (&have.members[position], have.cluster.results.get(position));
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
