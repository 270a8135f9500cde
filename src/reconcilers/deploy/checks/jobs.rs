//! A Job, or a Pod that does not restart, runs once for each checksum, and once more for each order. Pure.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    k8s::{
        checksum,
        dry_run::DryRunResult,
        jobs::{LIFETIME, MIN_LIFETIME_SECONDS, runs_once},
        object::{Identity, Object},
        workloads,
    },
    model::{Code, Ending, Finding, FinishedOrder, Order, Request, Verb, digest},
    reconcilers::deploy::record::{Edit, JobRun, Outcome, Record},
    redact::Mask,
};

pub fn note(object: &Object, outcome: Outcome, before: Option<&JobRun>) -> JobRun {
    let rerun = before.and_then(|note| note.rerun);
    JobRun { checksum: checksum::of(&object.body), outcome, creating_since: None, rerun }
}

/// A name that is made of a secret stays out of the record.
pub fn run_key(id: &Identity, mask: &Mask) -> String {
    let plain = id.to_string();
    if mask.hide(&plain) == plain { plain } else { digest(plain) }
}

pub fn noted<'a>(record: &'a Record, id: &Identity) -> Option<&'a JobRun> {
    let plain = id.to_string();
    record.jobs.get(&digest(&plain)).or_else(|| record.jobs.get(&plain))
}

/// What has become of the orders to run a Job again.
#[derive(Default)]
pub struct Reruns {
    /// The Jobs that are to be started, each with its order.
    pub due: BTreeMap<Identity, Timestamp>,
    pub finished: Vec<FinishedOrder>,
    pub refusals: Vec<Finding>,
}

impl Reruns {
    fn refuse(&mut self, id: Timestamp, reason: String) {
        self.refusals.push(Code::NO_RERUN.finding(&reason));
        self.finished.push(FinishedOrder { id, reason, ending: Ending::Refused });
    }
}

pub fn reruns<'a>(orders: &[Order], objects: impl Iterator<Item = &'a Object> + Clone, record: &Record) -> Reruns {
    let mut reruns = Reruns::default();
    for order in orders {
        let Request::Rerun(name) = &order.request else { continue };
        let is_named = |job: &&Object| runs_once(job) && (job.id.name == name || job.id.to_string() == *name);
        let Some(job) = objects.clone().find(is_named) else {
            reruns.refuse(order.id, format!("the release that runs has no Job `{name}` that could run again"));
            continue;
        };
        let carried_out = noted(record, &job.id).filter(|note| note.rerun == Some(order.id));
        let Some(note) = carried_out else {
            reruns.due.insert(job.id.clone(), order.id);
            continue;
        };
        // If the creation is unconfirmed, a run has died while it started the Job. The note alone sees that through.
        if note.creating_since.is_none() {
            reruns.finished.push(FinishedOrder { id: order.id, reason: "it was started".into(), ending: Ending::Done });
        }
    }
    reruns
}

/// The state of the Jobs that this run does not write.
#[derive(Default)]
pub struct Runs {
    /// These edits bring the notes of those Jobs up to date.
    pub notes: Vec<Edit>,
    pub outcomes: BTreeMap<Identity, Outcome>,
    /// There is a finding for each Job that has gone without having succeeded.
    pub findings: Vec<Finding>,
    pub reruns: Reruns,
}

/// Finds out how each Job stands, and cancels the creation of an absent Job that has already run.
pub fn settle(
    results: &mut [(&Object, &mut DryRunResult)],
    record: &Record,
    reruns: Reruns,
    is_handed_over: bool,
    mask: &Mask,
    now: Timestamp,
) -> Runs {
    let mut runs = Runs { reruns, ..Runs::default() };
    for (object, result) in results.iter_mut().filter(|(object, _)| runs_once(object)) {
        let before = noted(record, &object.id);
        let wanted = note(object, Outcome::Started, before);
        let outcome = match &result.live {
            Some(_) if result.action.is_some() => continue,
            Some(live) => outcome_of_live(live),
            None => {
                if !result.has_verb(Verb::Create) || runs.reruns.due.contains_key(&object.id) {
                    continue;
                }
                let same_job = before.filter(|note| note.checksum == wanted.checksum);
                let Some(outcome) = outcome_of_absent(object, same_job, is_handed_over, now) else { continue };
                outcome
            }
        };
        if result.live.is_none() {
            **result = DryRunResult::default();
            runs.findings.extend(failure_of_absent(object, outcome));
        } else if outcome == Outcome::Started
            && let Some(id) = runs.reruns.due.remove(&object.id)
        {
            runs.reruns.refuse(id, format!("{} is still running", object.id));
        }
        runs.outcomes.insert(object.id.clone(), outcome);
        runs.notes.push(Edit::JobRun(run_key(&object.id, mask), Some(JobRun { outcome, ..wanted })));
    }
    runs
}

fn outcome_of_live(job: &Value) -> Outcome {
    match workloads::outcome(job) {
        None => Outcome::Started,
        Some(true) => Outcome::Succeeded,
        Some(false) => Outcome::Failed,
    }
}

/// Returns `None` if the Job has yet to run. `note` is the record's note for the Job's present checksum.
fn outcome_of_absent(job: &Object, note: Option<&JobRun>, is_handed_over: bool, now: Timestamp) -> Option<Outcome> {
    let Some(note) = note else {
        // After a hand-over, the Job has run under the previous writer, which left no note.
        return if is_handed_over { Some(Outcome::Succeeded) } else { None };
    };
    if was_never_created(job, note, now) { None } else { Some(note.outcome) }
}

fn failure_of_absent(job: &Object, outcome: Outcome) -> Option<Finding> {
    let why = match outcome {
        Outcome::Succeeded => return None,
        Outcome::Failed => "failed, and has been deleted",
        Outcome::Started => "went away before its end was seen",
    };
    Some(job.finding(Code::ROLLOUT_FAILED, why).help("run it again with `trueup rerun`"))
}

/// Whether a worker died between the note and the server's answer, too recently for the Job to have been collected.
fn was_never_created(job: &Object, note: &JobRun, now: Timestamp) -> bool {
    let lifetime = job.body["spec"][LIFETIME].as_i64().unwrap_or(i64::MAX).max(MIN_LIFETIME_SECONDS);
    note.creating_since.is_some_and(|since| now.duration_since(since).as_secs() < lifetime)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Action, Place};

    #[test]
    fn an_absent_job_is_created_only_if_it_has_not_run_or_is_ordered_to() {
        let body = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}});
        let job = Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap();
        let id = Timestamp::UNIX_EPOCH;
        let ran = note(&job, Outcome::Succeeded, None);
        let order = [Order { id, by: String::new(), reason: String::new(), request: Request::Rerun("migrate".into()) }];
        for (what, noted, orders, is_handed_over, is_created) in [
            ("new", None, &[][..], false, true),
            ("handed over", None, &[], true, false),
            ("collected", Some(ran.clone()), &[], false, false),
            ("changed", Some(JobRun { checksum: "other".into(), ..ran.clone() }), &[], false, true),
            ("unconfirmed", Some(JobRun { creating_since: Some(id), ..ran.clone() }), &[], false, true),
            ("ordered", Some(ran.clone()), &order, false, true),
            ("ordered, and done", Some(JobRun { rerun: Some(id), ..ran.clone() }), &order, false, false),
        ] {
            let record = Record::default().edited(&[Edit::JobRun("Job/migrate".into(), noted)]);
            let action = Some(Action::new(Verb::Create, "Job", "migrate", Vec::new()));
            let mut result = DryRunResult { action, ..DryRunResult::default() };
            let reruns = reruns(orders, [&job].into_iter(), &record);
            settle(&mut [(&job, &mut result)], &record, reruns, is_handed_over, &Mask::default(), id);
            assert_eq!(result.action.is_some(), is_created, "{what}");
        }
        assert_eq!(reruns(&order, [].into_iter(), &Record::default()).refusals[0].code, "no-rerun");
    }

    #[test]
    fn an_unconfirmed_job_counts_as_started_once_it_could_have_been_collected() {
        let lifetime = MIN_LIFETIME_SECONDS + 60;
        let body =
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {LIFETIME: lifetime}});
        let job = Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap();
        let unconfirmed = JobRun { creating_since: Some(Timestamp::UNIX_EPOCH), ..note(&job, Outcome::Started, None) };
        for (second, expected) in [(0, None), (lifetime - 1, None), (lifetime, Some(Outcome::Started))] {
            let now = Timestamp::from_second(second).unwrap();
            assert_eq!(outcome_of_absent(&job, Some(&unconfirmed), false, now), expected, "{second}");
        }
    }
}
