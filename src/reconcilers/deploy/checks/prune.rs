//! Which live objects a deploy would delete. Pure.

use std::collections::HashSet;

use jiff::Timestamp;

use super::observed::Observed;
use crate::{
    k8s::{marks, prune::Candidate},
    model::{Code, Finding},
    reconcilers::deploy::{
        ownership,
        saas::{Deploy, Entry},
    },
};

/// The saas file's objects that it no longer renders and may delete, and what there is to say about the others.
pub fn unrendered(have: &Observed) -> (Vec<Candidate>, Vec<Finding>) {
    let deploy = &have.chosen.deploy;
    // What an entry that failed or waits would have rendered is not known, so nothing counts as a leftover.
    let is_known = deploy.faults.is_empty()
        && !have.findings.iter().any(Finding::is_error)
        && !have.chosen.is_partial()
        && have.entries.iter().all(|entry| entry.is_whole);
    if !is_known {
        return Default::default();
    }
    let rendered: HashSet<_> = have.members.iter().map(|member| &member.object.id).chain(&have.left_alone).collect();
    // Nor does an object that may be the one whose name comes from a secret that was not read.
    let open_kinds: HashSet<_> =
        rendered.iter().filter(|id| have.mask.is_unknown(&id.name)).map(|id| &id.kind).collect();
    // The Jobs of a release that was rolled back stay, with their logs.
    let spares_jobs = have.has_restored_entry();
    // What is older than that release has come from another writer, and was there before it.
    let undone_since = start_of_undone_release(have);
    let is_spared = |live: &Candidate| {
        rendered.contains(&live.id)
            || open_kinds.contains(&live.id.kind)
            || spares_jobs && matches!(&*live.id.kind, "Job" | "Pod")
            || live
                .metadata
                .creation_timestamp
                .as_ref()
                .is_some_and(|created| Some(created.0.as_second()) < undone_since)
    };
    let adopts_until = have.is_writer().then(|| last_deploy(have));
    let mut leftovers = Vec::new();
    let mut findings = Vec::new();
    for live in have.cluster.live.iter().filter(|live| !is_spared(live)) {
        match is_pruned(deploy, live, adopts_until) {
            Ok(true) => leftovers.push(live.clone()),
            Ok(false) => {}
            Err(warning) => findings.push(warning),
        }
    }
    if let Some(entry) = emptied_entry(deploy, have).filter(|_| !leftovers.is_empty()) {
        let finding =
            Code::NOTHING_RENDERED.finding("this entry gives no managed object, and the deploy would delete some");
        findings.push(finding.at(&entry.place).help("to remove what it deployed, set `delete: true` on it"));
        leftovers.clear();
    }
    (leftovers, findings)
}

/// The second in which the oldest release that a rollback now holds back was deployed, with a margin for the clocks.
fn start_of_undone_release(have: &Observed) -> Option<i64> {
    let record = &have.grounds.record;
    let pinned = record.rollback.iter().flat_map(|pins| pins.entries.keys());
    let undone = pinned.filter_map(|entry| {
        let rows = record.rows(entry).iter().skip_while(|row| !row.rolled_back);
        rows.take_while(|row| row.rolled_back).last()
    });
    undone.map(|row| row.deployed_at.as_second() - 1).min()
}

/// When the rendered releases were deployed. One that is still to be deployed counts as the end of time.
fn last_deploy(have: &Observed) -> Timestamp {
    let deployed_at = |position| have.current_row(position).map_or(Timestamp::MAX, |row| row.deployed_at);
    (0..have.entries.len()).map(deployed_at).max().unwrap_or(Timestamp::MIN)
}

fn emptied_entry<'a>(deploy: &'a Deploy, have: &Observed) -> Option<&'a Entry> {
    let with_members: HashSet<usize> = have.members.iter().map(|member| member.entry).collect();
    let position = (0..deploy.entries.len())
        .find(|position| !with_members.contains(position) && !have.with_skipped_jobs.contains(position))?;
    Some(&deploy.entries[position]).filter(|_| have.is_writer())
}

/// For an object that is not rendered: whether it goes, or a warning if qontract-reconcile would delete it wrongly.
/// `adopts_until` is set where trueup is the writer: `takeover` then spares what was created later, since a controller
/// may be putting it back.
fn is_pruned(deploy: &Deploy, live: &Candidate, adopts_until: Option<Timestamp>) -> Result<bool, Finding> {
    let Candidate { id, resource, metadata, .. } = live;
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0.as_second());
    let is_unclaimed = match adopts_until {
        None => !ownership::INTEGRATION.has_written(metadata),
        Some(until) => marks::annotation(metadata, marks::INTEGRATION).is_none() && created <= Some(until.as_second()),
    };
    let is_taken_over = deploy.takes_over && is_unclaimed && !marks::has_owner(metadata);
    // Those of a replaced Deployment serve until the new one is healthy.
    if adopts_until.is_some()
        && id.kind == "ReplicaSet"
        && marks::annotation(metadata, crate::k8s::checksum::REVISION).is_some()
    {
        return Ok(false);
    }
    let is_named = deploy.managed.names_of(&id.group, &id.kind).is_some();
    let is_leftover =
        ownership::deployer(metadata) == Some(&deploy.name) || is_taken_over && (resource.is_namespaced || is_named);
    if !is_leftover || !deploy.managed.includes(id) || metadata.deletion_timestamp.is_some() {
        return Ok(false);
    }
    let spared = (adopts_until.is_some() && !deploy.disabled.is_empty()).then_some("an entry has `disable: true`");
    let Some(why) = live.reason_to_stay(is_named).or(spared) else { return Ok(true) };
    let peer = if adopts_until.is_none() { "; qontract-reconcile's deploy would delete it" } else { "" };
    Err(Code::NOT_PRUNED.finding(format!("{id} is not rendered, and should stay, since {why}{peer}")))
}
