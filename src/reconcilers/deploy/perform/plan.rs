//! From the verdict to the writes of a deploy, and of its record. Pure.

use std::collections::BTreeSet;

use crate::{
    clients::kube::Kind,
    framework::{Plan, Risk, Step, objects::Steps},
    k8s::{
        self,
        checksum::REVISION,
        health::{self, World},
        jobs,
        marks::{annotation, has_owner},
        prune::Candidate,
        workloads,
    },
    model::{Code, Finding},
    reconcilers::deploy::{
        checks::{Observed, Verdict},
        ownership,
        record::{Edit, Generated, Record, Row},
        rollback::Hold,
        saas::Deploy,
    },
};

pub struct Seen {
    pub checked: Observed,
    /// Read only by a run with nothing to write, until the deploy is known to be healthy.
    pub health: Option<World>,
}

pub enum Change {
    Object(k8s::change::Change),
    /// Gives a Job whose outcome is on record the lifetime that it declares.
    Lifetime(k8s::change::Change),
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

    let mut deletions = steps.deletions;
    let mut rollout_findings = steps.findings;
    if let Some(world) = health {
        let found: Vec<_> = health::findings(world).into_iter().chain(have.runs.findings.clone()).collect();
        if found.iter().all(|finding| Code::INVALID_ANNOTATION.is_of(finding)) {
            deletions.extend(orphans(deploy, world));
            last.push(Edit::Healthy(proven_entries(deploy, have, &record), have.now));
        }
        // Any change to a pod may change the verdict.
        let about_pods = |finding: Finding| have.mask.finding(finding.at(&deploy.place).missing(Kind::POD.name, "*"));
        // An error would keep back the deletions, which may be meant to end somebody's access.
        let shown = found.into_iter().filter(|finding| deletions.is_empty() || !finding.is_error());
        rollout_findings.extend(shown.map(about_pods));
    }
    plan.findings.extend(rollout_findings);
    if steps.writes.is_empty() {
        first.append(&mut last);
    }
    let creates_record = has_actions && have.record.content.is_none();
    let first = if creates_record { Some(Change::Record(first)) } else { if_new(first) };
    let preparations = new_values(deploy, have).map(Change::Generated).into_iter().chain(first).chain(lifetimes(have));
    plan.then([preparations.map(Step::bookkeeping).collect()]);
    plan.then_on_success(steps.writes.into_iter().map(|step| step.map(Change::Object)));
    plan.then_on_success(steps.restarts.into_iter().map(|step| step.map(Change::Object)));
    plan.then_on_success(if_new(last).map(Step::bookkeeping));
    plan.then_on_success(deletions.into_iter().map(|step| step.map(Change::Object)));
    plan.postponed = steps.postponed.into_iter().map(|step| step.map(Change::Object)).collect();

    let is_kept = |key: &String| deploy.entries.iter().any(|entry| entry.key == *key);
    let gone: Vec<_> = record.entries.keys().filter(|key| !is_kept(key)).cloned().collect();
    match (deploy.disabled.is_empty(), deploy.entries.is_empty()) {
        (true, true) if has_actions || have.record.content.is_some() => {
            plan.then_on_success([Step::bookkeeping(Change::Close)])
        }
        (true, false) if !gone.is_empty() => plan.then_on_success([Step::bookkeeping(Change::Forget(gone))]),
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

/// The Jobs that have ended may now be collected as they ask, since the same plan notes their outcome first.
fn lifetimes(have: &Observed) -> impl Iterator<Item = Change> {
    have.members.iter().zip(&have.cluster.results).filter_map(|(member, result)| {
        let live = result.live.as_ref().filter(|live| result.action.is_none() && workloads::outcome(live).is_some())?;
        let write = jobs::release(&member.object, live)?;
        Some(Change::Lifetime(k8s::change::Change::Update { object: member.object.clone(), write, live: live.clone() }))
    })
}

/// Deletes the ReplicaSets of a replaced Deployment, which have kept serving until now. The brake has counted that
/// replacement already.
fn orphans(deploy: &Deploy, world: &World) -> impl Iterator<Item = Step<k8s::change::Change>> {
    let all = world.replica_sets.iter().map(|set| &set.metadata);
    let orphaned = all.filter(|set| {
        ownership::deployer(set) == Some(&deploy.name)
            && annotation(set, REVISION).is_some()
            && !has_owner(set)
            && set.deletion_timestamp.is_none()
    });
    let resource = Kind::v1("apps", "ReplicaSet", "replicasets").into();
    orphaned.map(move |set| Steps::deletion(&Candidate::new(&resource, set.clone())).with_risk(Risk::None))
}
