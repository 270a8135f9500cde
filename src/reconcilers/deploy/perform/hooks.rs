//! Migrations go first: Helm's install and upgrade hooks, in a chart or in any other source. Pure.

use std::collections::HashSet;

use crate::{
    framework::{Step, objects::Steps},
    k8s::{
        change::Change,
        jobs::runs_once,
        object::{Identity, Object},
        order::Stage,
        pod::PodSpec,
    },
    model::{Code, Finding, Verb},
    reconcilers::deploy::{checks::Observed, record::Outcome},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    BeforeRollout,
    AfterRollout,
}

/// A hook for `post-install` and `pre-upgrade` is how a chart says that its first run needs the rest to exist.
fn moment(object: &Object, is_install: bool) -> Option<Moment> {
    let listed = object.body["metadata"]["annotations"]["helm.sh/hook"].as_str()?;
    let has = |event: &str| listed.split(',').any(|own| own.trim() == event);
    let (own, other) = if is_install { ("install", "upgrade") } else { ("upgrade", "install") };
    for action in [own, other] {
        if has(&format!("pre-{action}")) {
            return Some(Moment::BeforeRollout);
        }
        if has(&format!("post-{action}")) {
            return Some(Moment::AfterRollout);
        }
    }
    None
}

/// Helm runs hooks in the order of their weights, and then of their names.
fn weight(object: &Object) -> (i64, &str) {
    let written = object.body["metadata"]["annotations"]["helm.sh/hook-weight"].as_str();
    (written.and_then(|text| text.trim().parse().ok()).unwrap_or(0), &object.id.name)
}

/// What the hooks keep out of this run.
#[derive(Default)]
pub struct Withheld {
    /// This finding names the hook that the rest of the deploy waits for.
    pub migration: Option<Finding>,
    /// The writes of the hooks that follow the rollout, in their order.
    pub after_rollout: Vec<Step<Change>>,
}

/// Takes out of `steps` all that must wait for a hook, or for the rollout.
pub fn withhold(have: &Observed, steps: &mut Steps) -> Withheld {
    let is_install = is_install(have);
    let mut withheld = Withheld::default();
    for hook in hook_jobs(have, Moment::AfterRollout, is_install) {
        withheld.after_rollout.extend(steps.writes.extract_if(.., |step| writes(step, &hook.id)));
    }
    let migrations = hook_jobs(have, Moment::BeforeRollout, is_install);
    if let Some(migration) = migrations.into_iter().find(|hook| is_pending(have, hook)) {
        withheld.migration = postpone_behind(migration, have, is_install, steps);
    }
    withheld
}

/// The Jobs and Pods that are hooks for one moment, in the order in which they run.
fn hook_jobs(have: &Observed, wanted: Moment, is_install: bool) -> Vec<&Object> {
    let objects = have.members.iter().map(|member| &*member.object);
    let mut hooks = Vec::from_iter(objects.filter(|one| runs_once(one) && moment(one, is_install) == Some(wanted)));
    hooks.sort_by_key(|hook| weight(hook));
    hooks
}

fn is_pending(have: &Observed, hook: &Object) -> bool {
    match have.runs.outcomes.get(&hook.id) {
        None => true,
        Some(Outcome::Succeeded) => false,
        // Once a release has been healthy, its repairs wait for nothing.
        Some(Outcome::Started | Outcome::Failed) => !have_all_been_healthy(have),
    }
}

/// Leaves in `steps` only the migration and what it may need. Returns a finding if anything else has to wait.
fn postpone_behind(migration: &Object, have: &Observed, is_install: bool, steps: &mut Steps) -> Option<Finding> {
    let needed: HashSet<_> = PodSpec::of(&migration.id.kind, &migration.body).iter().flat_map(PodSpec::needs).collect();
    let exempt = unaffected(have);
    let goes_first = |step: &Step<Change>| {
        let Some(object) = step.change.object() else { return false };
        let is_hook = !runs_once(object) && moment(object, is_install) == Some(Moment::BeforeRollout);
        let is_foundation = Stage::of(&object.id) < Stage::CustomResource;
        let grants_rights = matches!(&*object.id.kind, "Role" | "RoleBinding");
        object.id == migration.id
            || is_hook
            || needed.contains(&object.id)
            || exempt.contains(&object.id)
            || (is_foundation && (grants_rights || step.has_verb(Verb::Create)))
    };
    let must_end_first = is_running(have, &migration.id);
    let waits_its_turn = |step: &Step<Change>| !goes_first(step) || (must_end_first && writes(step, &migration.id));
    let later = Vec::from_iter(steps.writes.extract_if(.., |step| waits_its_turn(step)));
    // The migration comes after all that it may need.
    steps.writes.sort_by_key(|step| writes(step, &migration.id));
    let waits = !later.is_empty() || !steps.restarts.is_empty() || !steps.deletions.is_empty();
    steps.restarts.clear();
    steps.postponed.extend(later.into_iter().chain(steps.deletions.drain(..)));
    if !waits {
        return None;
    }
    let why = if must_end_first {
        "is still running for an earlier release, and is replaced once it has ended or been deleted"
    } else {
        "is a hook that must succeed before the rest of the deploy is written"
    };
    Some(migration.finding(Code::ROLLOUT_UNDER_WAY, why))
}

/// Whether a hook that is about to be replaced is in the middle of its work. One whose pod cannot start is not.
fn is_running(have: &Observed, hook: &Identity) -> bool {
    let replaced = have.results().find(|(object, result)| object.id == *hook && result.has_verb(Verb::Replace));
    let Some(live) = replaced.and_then(|(_, result)| result.live.as_ref()) else { return false };
    let status = &live["status"];
    let is_running_job = status["active"].as_u64().is_some_and(|active| active > 0) && status["ready"] != 0;
    let is_running_pod = status["phase"] == "Running";
    is_running_job || is_running_pod
}

fn writes(step: &Step<Change>, id: &Identity) -> bool {
    step.change.object().is_some_and(|object| object.id == *id)
}

/// Whether no workload of an earlier release exists, and no release has been healthy yet.
fn is_install(have: &Observed) -> bool {
    let is_untried = !have.release_inputs.record.entries.values().flatten().any(|row| row.has_ever_been_healthy());
    let has_pods = |object: &Object| !runs_once(object) && PodSpec::of(&object.id.kind, &object.body).is_some();
    let mut workloads = have.results().filter(|(object, _)| has_pods(object));
    is_untried && workloads.all(|(_, result)| result.live.is_none() || result.is_current)
}

/// Whether the release that each entry is rendered at has been healthy at some time.
fn have_all_been_healthy(have: &Observed) -> bool {
    (0..have.entries.len()).all(|position| have.current_row(position).is_some_and(|row| row.has_ever_been_healthy()))
}

/// The objects whose writes bring nothing of the new release: repairs, and those of a rollback.
fn unaffected(have: &Observed) -> HashSet<&Identity> {
    let all = have.members.iter().zip(&have.cluster.results);
    let kept = all.filter(|(member, result)| result.is_current || have.is_restored(member.entry));
    kept.map(|(member, _)| &member.object.id).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Moment::*, *};
    use crate::model::Place;

    #[test]
    fn a_hook_runs_at_the_moment_that_it_names_for_an_install_or_an_upgrade() {
        for (events, at_install, at_upgrade) in [
            ("pre-install", Some(BeforeRollout), Some(BeforeRollout)),
            ("pre-upgrade", Some(BeforeRollout), Some(BeforeRollout)),
            ("post-install, pre-upgrade", Some(AfterRollout), Some(BeforeRollout)),
            ("post-upgrade", Some(AfterRollout), Some(AfterRollout)),
            ("pre-delete", None, None),
        ] {
            let metadata = json!({"name": "a", "annotations": {"helm.sh/hook": events}});
            let body = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata});
            let job = Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap();
            assert_eq!((moment(&job, true), moment(&job, false)), (at_install, at_upgrade), "{events}");
        }
    }
}
