//! From the verdict to the writes of a deploy, and of its record. Pure.

use std::collections::BTreeSet;

use crate::{
    clients::kube::Kind,
    framework::{Plan, Step, objects::ObjectStep},
    k8s::{
        self,
        checksum::REVISION,
        health::{self, World},
        marks::{annotation, has_owner},
        object::Identity,
    },
    model::{Code, Finding, Verb},
    reconcilers::deploy::{
        checks::{Observed, Verdict, jobs},
        ownership,
        record::{Edit, Generated, Record, Row},
        rollback::Hold,
        saas::Deploy,
    },
};

pub struct Seen {
    pub checked: Observed,
    /// Read only by a run with no actions, until the deploy is known to be healthy.
    pub health: Option<World>,
}

pub enum Change {
    /// `None` stands for an object that is not fully known, and so is never written.
    Object(Option<k8s::change::Change>),
    /// It also creates the record.
    Record(Vec<Edit>),
    Generated(Generated),
    /// The history and generated values of entries that have gone.
    Forget(Vec<String>),
    /// The record itself, once no entry is left.
    Close,
}

pub fn awaits_health(deploy: &Deploy, have: &Observed) -> bool {
    let record = have.record.content.clone().unwrap_or_default().edited(&due_rows(deploy, have));
    deploy.entries.iter().any(|entry| record.rows(&entry.key).first().is_none_or(|row| row.healthy_at.is_none()))
}

fn due_rows(deploy: &Deploy, have: &Observed) -> Vec<Edit> {
    let rows = deploy.entries.iter().zip(&have.entries).filter_map(|(entry, rendered)| {
        let (commit, config_hash) = (rendered.commit.clone()?, entry.config_hash.clone());
        let is_due =
            have.record.content.as_ref().is_none_or(|record| {
                record.current(&entry.key, &commit, &config_hash).is_none_or(|row| row.rolled_back)
            });
        let row = Row {
            commit,
            config_hash,
            deployed_at: have.now,
            healthy_at: None,
            digests: rendered.digests.clone(),
            rolled_back: false,
        };
        is_due.then(|| Edit::Deployed(entry.key.clone(), row))
    });
    rows.collect()
}

pub fn plan(deploy: &Deploy, Seen { checked: have, health }: &Seen) -> Plan<Change> {
    let verdict = Verdict::of(deploy, have);
    let (is_blocked, has_actions) = (verdict.is_blocked(deploy), verdict.has_actions());
    let Verdict { steps, findings, facts } = verdict;
    let mut plan = Plan { findings, facts, ..Plan::default() };
    if is_blocked {
        return Plan { is_put_off: true, ..plan };
    }
    let record = have.record.content.clone().unwrap_or_default();
    let if_new = |edits: Vec<Edit>| (record.edited(&edits) != record).then_some(Change::Record(edits));
    let (mut first, mut last) = (opening_edits(have, &record), closing_edits(deploy, have, &record));

    plan.preparations.extend(new_values(deploy, have).map(Change::Generated));
    if let Some(world) = health {
        let found: Vec<_> = health::findings(world).into_iter().chain(have.runs.findings.clone()).collect();
        if found.iter().all(|finding| Code::INVALID_ANNOTATION.is_of(finding)) {
            plan.preparations.extend(orphans(deploy, world).map(|deletion| Change::Object(Some(deletion))));
            last.push(Edit::Healthy(proven_entries(deploy, have, &record), have.now));
        }
        // Any change to a pod may change the verdict.
        let about_pods = |finding: Finding| have.mask.finding(finding.at(&deploy.place).missing(Kind::POD.name, "*"));
        plan.findings.extend(found.into_iter().map(about_pods));
    }
    if !has_actions {
        first.append(&mut last);
    }
    plan.preparations.extend(if has_actions && have.record.content.is_none() {
        Some(Change::Record(first))
    } else {
        if_new(first)
    });

    let step = |Step { action, change, risk }: ObjectStep| Step { action, change: Change::Object(change), risk };
    plan.groups = vec![steps.writes.into_iter().map(step).collect()];
    plan.prune = steps.braked.into_iter().map(step).collect();
    plan.once_written.extend(steps.restarts.into_iter().map(|restart| Change::Object(Some(restart))));
    // A held deletion leaves every wanted object in sync, and a held replacement does not.
    let replaces = plan.prune.iter().any(|step| step.action.verb == Verb::Replace);
    if replaces { &mut plan.once_pruned } else { &mut plan.once_written }.extend(if_new(last));

    let is_kept = |key: &String| deploy.entries.iter().any(|entry| entry.key == *key);
    let gone: Vec<_> = record.entries.keys().filter(|key| !is_kept(key)).cloned().collect();
    match (deploy.disabled.is_empty(), deploy.entries.is_empty()) {
        (true, true) if has_actions || have.record.content.is_some() => plan.once_pruned.push(Change::Close),
        (true, false) if !gone.is_empty() => plan.once_pruned.push(Change::Forget(gone)),
        _ => {}
    }
    plan
}

/// A rollback runs no Job, so it cannot prove a commit whose Jobs have never been seen to succeed.
fn proven_entries(deploy: &Deploy, have: &Observed, record: &Record) -> Vec<String> {
    let entries = deploy.entries.iter().zip(&have.entries).enumerate();
    let proven = entries.filter(|(position, (entry, rendered))| {
        let was_healthy = |row: &Row| row.healthy_at.is_some() && rendered.commit.as_ref() == Some(&row.commit);
        !have.with_skipped_jobs.contains(position) || record.rows(&entry.key).iter().any(was_healthy)
    });
    proven.map(|(_, (entry, _))| entry.key.clone()).collect()
}

/// What must be on record before anything is written.
fn opening_edits(have: &Observed, record: &Record) -> Vec<Edit> {
    let rollback = match &have.hold {
        Hold::Pinned(pins) if record.rollback.as_ref() != Some(pins) => Some(Edit::Rollback(Some(pins.clone()))),
        Hold::None => Some(Edit::Rollback(None)),
        _ => None,
    };
    have.runs.notes.iter().cloned().chain(rollback).collect()
}

/// What is true once every wanted object is in sync.
fn closing_edits(deploy: &Deploy, have: &Observed, record: &Record) -> Vec<Edit> {
    let rendered: BTreeSet<_> = have
        .members
        .iter()
        .filter(|member| jobs::runs_once(&member.object))
        .map(|member| member.object.id.to_string())
        .collect();
    let may_forget = deploy.disabled.is_empty() && have.hold.pins().is_none();
    let stale = record
        .jobs
        .keys()
        .filter(|job| may_forget && !rendered.contains(*job))
        .map(|job| Edit::Note(job.clone(), None));
    stale.chain(due_rows(deploy, have)).collect()
}

/// All generated values, if some are not stored yet.
fn new_values(deploy: &Deploy, have: &Observed) -> Option<Generated> {
    let stored = have.generated.as_ref()?.content.clone().unwrap_or_default();
    let mut all = stored.clone();
    for (entry, rendered) in
        deploy.entries.iter().zip(&have.entries).filter(|(_, rendered)| !rendered.generated.is_empty())
    {
        all.entry(entry.key.clone()).or_default().extend(rendered.generated.clone());
    }
    (all != stored).then_some(all)
}

/// The ReplicaSets of a replaced Deployment, which have kept serving until now.
fn orphans(deploy: &Deploy, world: &World) -> impl Iterator<Item = k8s::change::Change> {
    let all = world.replica_sets.iter().map(|set| &set.metadata);
    all.filter(|set| {
        ownership::deployer(set) == Some(&deploy.name) && annotation(set, REVISION).is_some() && !has_owner(set)
    })
    .map(|set| {
        let kind = Kind::v1("apps", "ReplicaSet", "replicasets");
        let id = Identity {
            group: kind.group.into(),
            kind: kind.name.into(),
            name: set.name.as_deref().unwrap_or_default().into(),
        };
        k8s::change::Change::Delete { id, resource: kind.into(), uid: set.uid.clone() }
    })
}
