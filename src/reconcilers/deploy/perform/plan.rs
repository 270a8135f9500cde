//! From the work of a run to its phases, and to what the record is to say. Pure.
//!
//! The record comes first, so that a deploy which stops half way is known to be the newest. Then come the writes, the
//! restarts, and the deletions.

use std::collections::BTreeSet;

use super::{rollout::Rollout, work::Work};
use crate::{
    framework::{Plan, Risk, Step, objects::written_from},
    k8s::{self, health, jobs, workloads},
    reconcilers::deploy::{
        checks::{Observed, facts, jobs::run_key},
        record::{Config, Edit, Generated, Record, Row},
        saas::Deploy,
    },
    waves::Disruption,
};

pub struct Seen {
    pub checked: Observed,
    /// It is read only by a run that has nothing to write.
    pub rollout: Option<Rollout>,
    /// The release is healthy as soon as it is written, and this run may say so.
    pub needs_no_rollout: bool,
}

pub enum Change {
    Object(k8s::change::Change),
    /// Gives a Job whose outcome is on record the lifetime that it declares.
    Lifetime(k8s::change::Change),
    /// Edits the record, or creates it.
    Record(Vec<Edit>),
    Generated(Generated),
    /// Drops the history and generated values of entries that have gone.
    Forget(Vec<String>),
    /// Deletes the record, once no entry is left.
    Close,
}

/// `deploy` is what the data say.
pub fn plan(deploy: &Deploy, Seen { checked: have, rollout, needs_no_rollout }: &Seen) -> Plan<Change> {
    let mut work = Work::of(have);
    let verdict = rollout.as_ref().map(|rollout| judge(have, rollout, &mut work)).unwrap_or_default();
    let Work { is_blocked, steps, withheld, findings, unrelated_errors } = work;
    let mut plan = Plan {
        findings: findings.into_iter().chain(withheld.migration.map(|wait| have.mask.finding(wait))).collect(),
        finished_orders: [&have.release_inputs.rollbacks.finished[..], &have.runs.reruns.finished].concat(),
        postponed: objects(steps.postponed).collect(),
        unrelated_errors,
        is_put_off: is_blocked,
        due: have.chosen.choices.iter().filter_map(|choice| choice.promotion_wait.as_ref()?.until).min(),
        written_from: written_from(&have.cluster.results, &have.leftovers),
        ..Plan::default()
    };
    plan.written_from.extend(have.record.data_version());

    let may_be_held = steps.writes.iter().any(|step| step.risk != Risk::None);
    let releases = if is_blocked { Vec::new() } else { releases(have) };
    let entries = staged_entries(&have.release_inputs.record, &releases, &deploy.hotfixes);
    plan.facts_if_withheld = (!entries.is_empty()).then(|| facts(deploy, have, &have.release_inputs.record));
    plan.disruption = steps.disruption.filter(|_| !entries.is_empty()).map(|found| Disruption { entries, ..found });
    let mut first = have.release_inputs.edits.clone();
    if !is_blocked {
        first.extend(have.runs.notes.iter().cloned().chain(stale_notes(have)));
    }
    let mut unless_held = Vec::new();
    for (entry, row, config) in releases {
        let list = if may_be_held { &mut unless_held } else { &mut first };
        list.push(Edit::Deployed(entry.clone(), row.clone(), config));
        first.extend(may_be_held.then_some(Edit::Held(entry, row)));
    }
    let failures = Vec::from_iter(verdict.iter().filter(|edit| matches!(edit, Edit::Failing(..))).cloned());
    plan.observations.extend((!failures.is_empty()).then_some(Change::Record(failures)));
    first.extend(verdict);

    let stored = have.record.content.clone();
    let after_first = stored.clone().unwrap_or_default().edited(&first);
    // Before the first deploy there is nothing to note while the target waits.
    let has_news = stored.as_ref().map_or(!is_blocked && !have.entries.is_empty(), |stored| *stored != after_first);
    plan.facts = facts(deploy, have, if have.is_dry_run { &have.release_inputs.record } else { &after_first });
    let mut opening = Vec::from_iter(new_values(have).filter(|_| !is_blocked).map(Change::Generated));
    opening.extend(has_news.then_some(Change::Record(first)));
    opening.extend(lifetimes(have).filter(|_| !is_blocked));
    plan.then([opening.into_iter().map(Step::bookkeeping).collect()]);

    let after_writes = after_first.clone().edited(&unless_held);
    let on_record = (after_writes != after_first).then_some(Change::Record(unless_held));
    let on_record = on_record.map(|change| Step::bookkeeping(change).with_risk(Risk::Dependent));
    plan.then_on_success(on_record.into_iter().chain(objects(steps.writes)));
    plan.then_on_success(objects(steps.restarts));
    plan.then_on_success(objects(steps.deletions));
    let farewell = if is_blocked { None } else { stored.and_then(|record| farewell(deploy, &record)) };
    if let Some(farewell) = farewell {
        plan.then_on_success([Step::bookkeeping(farewell)]);
    } else if *needs_no_rollout {
        let healthy = Vec::from_iter(proven_entries(have).map(|entry| Edit::Healthy(entry, have.release_inputs.now)));
        plan.facts_when_settled = Some(facts(deploy, have, &after_writes.edited(&healthy)));
        plan.then_on_success([Step::bookkeeping(Change::Record(healthy))]);
    }
    plan
}

fn objects(steps: Vec<Step<k8s::change::Change>>) -> impl Iterator<Item = Step<Change>> {
    steps.into_iter().map(|step| step.map(Change::Object))
}

/// Adds to `work` what follows from the state of the rollout, and returns what the record is to say of it.
fn judge(have: &Observed, rollout: &Rollout, work: &mut Work) -> Vec<Edit> {
    let now = have.release_inputs.now;
    // An error would keep back the deletions, which may be meant to end somebody's access.
    let shown = rollout.findings.iter().filter(|finding| work.steps.deletions.is_empty() || !finding.is_error());
    work.findings.extend(shown.filter(|finding| !work.is_blocked || finding.is_error()).cloned());
    if rollout.is_failing() {
        let is_to_blame = |entry: &&String| rollout.culprits.as_ref().is_none_or(|culprits| culprits.contains(*entry));
        let blamed = have.release_inputs.record.entries.keys().filter(is_to_blame);
        return blamed.map(|entry| Edit::Failing(entry.clone(), now)).collect();
    } else if !rollout.has_ended() || !work.is_written() {
        return Vec::new();
    } else if !work.withheld.after_rollout.is_empty() {
        work.steps.writes.push(work.withheld.after_rollout.remove(0));
        return Vec::new();
    }
    work.steps.deletions.extend(rollout.deletions());
    proven_entries(have).map(|entry| Edit::Healthy(entry, now)).collect()
}

/// A rollback runs no Job, so it cannot prove a commit whose Jobs have never been seen to succeed.
fn proven_entries(have: &Observed) -> impl Iterator<Item = String> {
    let entries = have.chosen.deploy.entries.iter().zip(&have.entries).enumerate();
    let proven = entries.filter(|(position, (entry, rendered))| {
        let was_healthy = |row: &Row| row.has_ever_been_healthy() && rendered.commit.as_ref() == Some(&row.commit);
        !have.with_skipped_jobs.contains(position)
            || have.release_inputs.record.rows(&entry.key).iter().any(was_healthy)
    });
    proven.map(|(_, (entry, _))| entry.key.clone())
}

/// The release that each entry was rendered at.
fn releases(have: &Observed) -> Vec<(String, Row, Config)> {
    let entries = have.chosen.deploy.entries.iter().zip(&have.entries).enumerate();
    let release = entries.filter_map(|(position, (entry, rendered))| {
        let row = Row {
            vault_versions: rendered.vault_versions.clone(),
            digests: rendered.digests.clone(),
            restored: have.is_restored(position),
            ..Row::new(rendered.commit.clone()?, entry.config_hash.clone(), have.release_inputs.now)
        };
        Some((entry.key.clone(), row, Config::of(entry)))
    });
    release.collect()
}

/// The entries that get a new release, unless that is a hotfix. What a rollback restores is not new.
fn staged_entries(record: &Record, releases: &[(String, Row, Config)], hotfixes: &[smol_str::SmolStr]) -> Vec<String> {
    let mut entries = Vec::new();
    for (entry, row, _) in releases.iter().filter(|(_, row, _)| !row.restored) {
        let last = record.history(entry).next().filter(|last| !last.rolled_back);
        let has_new_commit = last.is_none_or(|last| last.commit != row.commit);
        if has_new_commit && hotfixes.iter().any(|fix| fix == row.commit.as_str()) {
            continue;
        }
        entries.extend(last.is_none_or(|last| !last.is_same_release(row)).then(|| entry.clone()));
    }
    entries
}

/// Forgets the Jobs that are no longer rendered, if all that the target wants is known.
fn stale_notes(have: &Observed) -> Vec<Edit> {
    if !have.chosen.deploy.disabled.is_empty() || have.chosen.is_partial() || have.has_restored_entry() {
        return Vec::new();
    }
    let rendered: BTreeSet<_> = have.members.iter().map(|member| run_key(&member.object.id, &have.mask)).collect();
    let stale = have.release_inputs.record.jobs.keys().filter(|job| !rendered.contains(*job));
    stale.map(|job| Edit::JobRun(job.clone(), None)).collect()
}

/// All generated values, if some are not stored yet.
fn new_values(have: &Observed) -> Option<Generated> {
    let stored = have.generated.as_ref()?.content.clone().unwrap_or_default();
    let mut all = stored.clone();
    let entries = have.chosen.deploy.entries.iter().zip(&have.entries);
    for (entry, rendered) in entries.filter(|(_, rendered)| !rendered.generated.is_empty()) {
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

/// What the record no longer needs once the objects of the entries that have gone are deleted.
fn farewell(deploy: &Deploy, record: &Record) -> Option<Change> {
    if !deploy.disabled.is_empty() {
        return None;
    } else if deploy.entries.is_empty() {
        return Some(Change::Close);
    }
    let is_kept = |key: &&String| deploy.entries.iter().any(|entry| entry.key == **key);
    let gone: Vec<_> = record.entries.keys().filter(|key| !is_kept(key)).cloned().collect();
    (!gone.is_empty()).then_some(Change::Forget(gone))
}

/// Tells whether the run writes a whole, ungated release of objects that are healthy by existing, and nothing else.
pub fn needs_no_rollout(have: &Observed, work: &Work) -> bool {
    let steps = &work.steps;
    let only_writes = !steps.writes.is_empty()
        && steps.restarts.is_empty()
        && steps.deletions.is_empty()
        && steps.postponed.is_empty()
        && !steps.withholds_writes
        && steps.disruption.is_none();
    let has_no_hooks = work.withheld.migration.is_none() && work.withheld.after_rollout.is_empty();
    let is_whole = !have.chosen.is_partial() && !have.has_restored_entry() && have.left_alone.is_empty();
    let is_ungated = !have.chosen.deploy.entries.iter().any(|entry| entry.is_gated());
    let is_inert = have.members.iter().all(|member| health::INERT.contains(&&*member.object.id.kind));
    only_writes && has_no_hooks && is_whole && is_ungated && is_inert && work.findings.is_empty()
}
