//! Turns the work of a run into the phases of a plan and the edits of the record. Pure.
//!
//! The record comes first, so that a deploy which stops half way is known to be the newest. Then come the writes, the
//! restarts, and the deletions.

use std::collections::BTreeSet;

use smol_str::SmolStr;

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
    /// The rollout is read by a run that has nothing to write, or by a dry run that is no review.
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

/// The release that one entry was rendered at.
struct RenderedRelease {
    entry: String,
    row: Row,
    config: Config,
}

/// The edits of the record that come before the writes.
struct RecordEdits {
    /// These edits are made whatever the brake says.
    first: Vec<Edit>,
    /// These edits are made only if the brake lets the writes through.
    unless_held: Vec<Edit>,
}

impl RecordEdits {
    /// A release that the brake may hold is first recorded as held, and as deployed only once it is let through.
    fn add_release(&mut self, release: RenderedRelease, may_be_held: bool) {
        let RenderedRelease { entry, row, config } = release;
        if may_be_held {
            self.first.push(Edit::Held(entry.clone(), row.clone()));
            self.unless_held.push(Edit::Deployed(entry, row, config));
        } else {
            self.first.push(Edit::Deployed(entry, row, config));
        }
    }
}

/// `deploy` is what the data say, before gates and rollbacks have chosen the commits.
pub fn plan(deploy: &Deploy, seen: &Seen) -> Plan<Change> {
    let have = &seen.checked;
    let mut work = Work::of(have);
    let health_edits = match &seen.rollout {
        Some(rollout) => judge_rollout(have, rollout, &mut work),
        None => Vec::new(),
    };
    let awaits_pods = work.leaves_last_release() && seen.rollout.as_ref().is_some_and(|rollout| !rollout.has_ended());
    // A target is blocked by an error or a wait. None of its objects is written then, but its record may be edited.
    let Work { is_blocked, steps, withheld, mut findings, unrelated_errors, .. } = work;
    if let Some(wait) = withheld.migration {
        findings.push(have.mask.finding(wait));
    }
    let mut plan = Plan {
        findings,
        unrelated_errors,
        postponed: objects(steps.postponed).collect(),
        observations: failure_notes(&health_edits),
        is_put_off: is_blocked,
        ..plan_without_steps(have)
    };

    let releases = if is_blocked { Vec::new() } else { rendered_releases(have) };
    let staged = staged_entries(&have.release_inputs.record, &releases, &deploy.hotfixes);
    if !staged.is_empty() {
        plan.facts_if_withheld = Some(facts(deploy, have, &have.release_inputs.record));
        plan.disruption = steps.disruption.map(|disruption| Disruption { entries: staged, ..disruption });
    }

    let mut edits = RecordEdits { first: have.release_inputs.edits.clone(), unless_held: Vec::new() };
    if !is_blocked {
        edits.first.extend(have.runs.notes.iter().cloned());
        edits.first.extend(forget_stale_jobs(have));
    }
    let may_be_held = steps.writes.iter().any(|step| step.risk != Risk::None);
    for release in releases {
        edits.add_release(release, may_be_held);
    }
    edits.first.extend(health_edits);

    let after_first = have.record.content.clone().unwrap_or_default().edited(&edits.first);
    let after_writes = after_first.clone().edited(&edits.unless_held);
    let reported_record = if have.is_dry_run { &have.release_inputs.record } else { &after_first };
    plan.facts = facts(deploy, have, reported_record);
    plan.facts.awaits_pods = awaits_pods;

    plan.then([opening_steps(have, is_blocked, edits.first, &after_first)]);
    let mut writes = Vec::new();
    if after_writes != after_first {
        writes.push(Step::bookkeeping(Change::Record(edits.unless_held)).with_risk(Risk::Dependent));
    }
    writes.extend(objects(steps.writes));
    plan.then_on_success(writes);
    plan.then_on_success(objects(steps.restarts));
    plan.then_on_success(objects(steps.deletions));

    if !is_blocked
        && let Some(record) = &have.record.content
        && let Some(clean_up) = record_clean_up(deploy, record)
    {
        plan.then_on_success([Step::bookkeeping(clean_up)]);
    } else if seen.needs_no_rollout {
        let healthy = mark_healthy(have);
        plan.facts_when_settled = Some(facts(deploy, have, &after_writes.edited(&healthy)));
        plan.then_on_success([Step::bookkeeping(Change::Record(healthy))]);
    }
    plan
}

/// Returns the parts of a plan that do not depend on what the run may write.
fn plan_without_steps(have: &Observed) -> Plan<Change> {
    let mut written_from = written_from(&have.cluster.results, &have.leftovers);
    written_from.extend(have.record.data_version());
    let ends_of_waits = have.chosen.choices.iter().filter_map(|choice| choice.promotion_wait.as_ref()?.until);
    Plan {
        finished_orders: [&have.release_inputs.rollbacks.finished[..], &have.runs.reruns.finished].concat(),
        due: ends_of_waits.min(),
        written_from,
        ..Plan::default()
    }
}

/// Returns the bookkeeping that precedes the writes. `edited` is the record with `edits` made.
fn opening_steps(have: &Observed, is_blocked: bool, edits: Vec<Edit>, edited: &Record) -> Vec<Step<Change>> {
    let changes_record = match &have.record.content {
        Some(stored) => stored != edited,
        // Before the first deploy there is nothing to note while the target waits.
        None => !is_blocked && !have.entries.is_empty(),
    };
    let mut changes = Vec::new();
    if !is_blocked && let Some(values) = generated_values_to_store(have) {
        changes.push(Change::Generated(values));
    }
    if changes_record {
        changes.push(Change::Record(edits));
    }
    if !is_blocked {
        changes.extend(job_lifetimes(have));
    }
    changes.into_iter().map(Step::bookkeeping).collect()
}

/// Returns the change that records a failing rollout, which is made even under a pause.
fn failure_notes(health_edits: &[Edit]) -> Vec<Change> {
    let failures: Vec<_> = health_edits.iter().filter(|edit| matches!(edit, Edit::Failing(..))).cloned().collect();
    if failures.is_empty() { Vec::new() } else { vec![Change::Record(failures)] }
}

fn objects(steps: Vec<Step<k8s::change::Change>>) -> impl Iterator<Item = Step<Change>> {
    steps.into_iter().map(|step| step.map(Change::Object))
}

/// Adds to `work` what follows from the state of the rollout, and returns what the record is to say of it.
fn judge_rollout(have: &Observed, rollout: &Rollout, work: &mut Work) -> Vec<Edit> {
    for finding in &rollout.findings {
        // An error would keep back the deletions, which may be meant to end somebody's access.
        let is_shown = if finding.is_error() { work.steps.deletions.is_empty() } else { !work.is_blocked };
        // It would also keep back a release that has just been approved.
        if is_shown && !work.awaits_approval {
            work.findings.push(finding.clone());
        }
    }
    if rollout.is_failing() {
        return mark_failing(have, rollout);
    }
    if rollout.has_ended() && work.leaves_last_release() {
        return mark_recovered(have);
    }
    if !rollout.has_ended() || !work.is_written() {
        return Vec::new();
    }
    if !work.withheld.after_rollout.is_empty() {
        let next_hook = work.withheld.after_rollout.remove(0);
        work.steps.writes.push(next_hook);
        return Vec::new();
    }
    work.steps.deletions.extend(rollout.deletions());
    mark_healthy(have)
}

fn mark_failing(have: &Observed, rollout: &Rollout) -> Vec<Edit> {
    let blamed = have.release_inputs.record.entries.keys().filter(|entry| rollout.blames(entry));
    blamed.map(|entry| Edit::Failing(entry.clone(), have.release_inputs.now)).collect()
}

/// Only a release that has been healthy before is known to be wholly written.
fn mark_recovered(have: &Observed) -> Vec<Edit> {
    let record = &have.release_inputs.record;
    let has_recovered = |entry: &&String| record.newest(entry).is_some_and(|row| row.is_failing() && row.was_healthy);
    let recovered = record.entries.keys().filter(has_recovered);
    recovered.map(|entry| Edit::Healthy(entry.clone(), have.release_inputs.now)).collect()
}

/// A rollback runs no Job, so it cannot prove a commit whose Jobs have never been seen to succeed.
fn mark_healthy(have: &Observed) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (position, (entry, rendered)) in have.chosen.deploy.entries.iter().zip(&have.entries).enumerate() {
        let was_healthy = |row: &Row| row.has_ever_been_healthy() && rendered.commit.as_ref() == Some(&row.commit);
        let has_skipped_jobs = have.with_skipped_jobs.contains(&position);
        if !has_skipped_jobs || have.release_inputs.record.rows(&entry.key).iter().any(was_healthy) {
            edits.push(Edit::Healthy(entry.key.clone(), have.release_inputs.now));
        }
    }
    edits
}

fn rendered_releases(have: &Observed) -> Vec<RenderedRelease> {
    let mut releases = Vec::new();
    for (position, (entry, rendered)) in have.chosen.deploy.entries.iter().zip(&have.entries).enumerate() {
        let Some(commit) = rendered.commit.clone() else { continue };
        let row = Row {
            vault_versions: rendered.vault_versions.clone(),
            digests: rendered.digests.clone(),
            restored: have.is_restored(position),
            ..Row::new(commit, entry.config_hash.clone(), have.release_inputs.now)
        };
        releases.push(RenderedRelease { entry: entry.key.clone(), row, config: Config::of(entry) });
    }
    releases
}

/// Returns the entries whose releases wait for their wave if the plan replaces pods.
fn staged_entries(record: &Record, releases: &[RenderedRelease], hotfixes: &[SmolStr]) -> Vec<String> {
    let mut entries = Vec::new();
    for RenderedRelease { entry, row, .. } in releases {
        if is_staged(row, record.history(entry).next(), hotfixes) {
            entries.push(entry.clone());
        }
    }
    entries
}

/// A new release waits for its wave, unless it brings a hotfix. What a rollback restores is not new.
fn is_staged(release: &Row, last: Option<&Row>, hotfixes: &[SmolStr]) -> bool {
    if release.restored {
        return false;
    }
    let last = last.filter(|last| !last.rolled_back);
    let has_new_commit = last.is_none_or(|last| last.commit != release.commit);
    if has_new_commit && hotfixes.iter().any(|fix| fix == release.commit.as_str()) {
        return false;
    }
    last.is_none_or(|last| !last.is_same_release(release))
}

/// Forgets the Jobs that are no longer rendered, if all that the target wants is known.
fn forget_stale_jobs(have: &Observed) -> Vec<Edit> {
    if !have.chosen.deploy.disabled.is_empty() || have.chosen.is_partial() || have.has_restored_entry() {
        return Vec::new();
    }
    let rendered: BTreeSet<_> = have.members.iter().map(|member| run_key(&member.object.id, &have.mask)).collect();
    let stale = have.release_inputs.record.jobs.keys().filter(|job| !rendered.contains(*job));
    stale.map(|job| Edit::JobRun(job.clone(), None)).collect()
}

/// Returns all generated values, if some are not stored yet.
fn generated_values_to_store(have: &Observed) -> Option<Generated> {
    let stored = have.generated.as_ref()?.content.clone().unwrap_or_default();
    let mut all = stored.clone();
    let entries = have.chosen.deploy.entries.iter().zip(&have.entries);
    for (entry, rendered) in entries.filter(|(_, rendered)| !rendered.generated.is_empty()) {
        all.entry(entry.key.clone()).or_default().extend(rendered.generated.clone());
    }
    if all == stored { None } else { Some(all) }
}

/// Gives each finished Job the `ttlSecondsAfterFinished` that it declares. It had a longer one, so that the cluster
/// would keep it until its outcome was on record. The same plan records that outcome first.
fn job_lifetimes(have: &Observed) -> Vec<Change> {
    let mut changes = Vec::new();
    for (member, result) in have.members.iter().zip(&have.cluster.results) {
        let Some(live) = &result.live else { continue };
        let has_ended = workloads::outcome(live).is_some();
        if result.action.is_none()
            && has_ended
            && let Some(write) = jobs::restore_ttl(&member.object, live)
        {
            let update = k8s::change::Change::Update { object: member.object.clone(), write, live: live.clone() };
            changes.push(Change::Lifetime(update));
        }
    }
    changes
}

/// Drops what the record no longer needs once the objects of the entries that have gone are deleted.
fn record_clean_up(deploy: &Deploy, record: &Record) -> Option<Change> {
    if !deploy.disabled.is_empty() {
        return None;
    }
    if deploy.entries.is_empty() {
        return Some(Change::Close);
    }
    let is_kept = |key: &str| deploy.entries.iter().any(|entry| entry.key == key);
    let gone: Vec<_> = record.entries.keys().filter(|key| !is_kept(key)).cloned().collect();
    if gone.is_empty() { None } else { Some(Change::Forget(gone)) }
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

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn release(commit: u8, config_hash: &str) -> Row {
        Row::new(format!("{commit:040}").parse().unwrap(), config_hash.into(), Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn only_a_new_release_that_is_no_hotfix_waits_for_its_wave() {
        const HOTFIX: u8 = 9;
        let hotfixes = [SmolStr::new(format!("{HOTFIX:040}"))];
        let restored = Row { restored: true, ..release(1, "a") };
        let rolled_back = Row { rolled_back: true, ..release(1, "a") };
        for (case, new, last, expected) in [
            ("the first release", release(1, "a"), None, true),
            ("the same release", release(1, "a"), Some(release(1, "a")), false),
            ("a new commit", release(2, "a"), Some(release(1, "a")), true),
            ("a new configuration", release(1, "b"), Some(release(1, "a")), true),
            ("a hotfix", release(HOTFIX, "b"), Some(release(1, "a")), false),
            ("a new configuration after a hotfix", release(HOTFIX, "b"), Some(release(HOTFIX, "a")), true),
            ("a rollback", restored, Some(release(2, "a")), false),
            ("the return of a release that was rolled back", release(1, "a"), Some(rolled_back), true),
        ] {
            assert_eq!(is_staged(&new, last.as_ref(), &hotfixes), expected, "{case}");
        }
    }
}
