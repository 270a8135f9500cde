//! A Job, or a Pod that does not restart, runs once for each checksum. Pure.

use jiff::Timestamp;

use crate::{
    k8s::{
        checksum,
        dry_run::DryRunResult,
        jobs::{LIFETIME, MIN_LIFETIME_SECONDS, runs_once},
        object::Object,
        workloads,
    },
    model::{Code, Finding, Verb},
    reconcilers::deploy::record::{Edit, Note, Outcome, Record},
};

pub fn note(object: &Object, outcome: Outcome) -> Note {
    Note { checksum: checksum::of(&object.body), outcome, creating_since: None }
}

#[derive(Default)]
pub struct Runs {
    /// What the record should say of those that are not about to be written.
    pub notes: Vec<Edit>,
    /// The health of those that have gone.
    pub findings: Vec<Finding>,
}

/// Takes the action from each absent one that has run already.
pub fn settle(results: &mut [(&Object, &mut DryRunResult)], record: Option<&Record>, now: Timestamp) -> Runs {
    let mut others = results.iter().filter(|(object, _)| !runs_once(object)).peekable();
    let is_handed_over = record.is_none() && others.peek().is_some() && others.all(|(_, result)| result.is_current);
    let mut runs = Runs::default();
    for (object, result) in results.iter_mut().filter(|(object, _)| runs_once(object)) {
        let wanted = note(object, Outcome::Started);
        let noted = record
            .and_then(|record| record.jobs.get(&object.id.to_string()))
            .filter(|noted| noted.checksum == wanted.checksum);
        let outcome = match (&result.live, result.action.as_ref().map(|action| action.verb), noted) {
            (Some(live), None, _) => workloads::outcome(live)
                .map_or(Outcome::Started, |is_good| if is_good { Outcome::Succeeded } else { Outcome::Failed }),
            (None, Some(Verb::Create), Some(noted)) if !was_never_created(object, noted, now) => noted.outcome,
            (None, Some(Verb::Create), None) if is_handed_over => Outcome::Succeeded,
            _ => continue,
        };
        if result.live.is_none() {
            **result = DryRunResult::default();
            let why = if outcome == Outcome::Failed {
                "failed, and has been deleted"
            } else {
                "went away before its end was seen"
            };
            let failure =
                object.finding(Code::ROLLOUT_FAILED, why).help("to run it again, delete its note in the deploy record");
            runs.findings.extend((outcome != Outcome::Succeeded).then_some(failure));
        }
        runs.notes.push(Edit::Note(object.id.to_string(), Some(Note { outcome, ..wanted })));
    }
    runs
}

/// A worker died between the note and the server's answer, and the Job cannot have run and been collected since.
fn was_never_created(job: &Object, note: &Note, now: Timestamp) -> bool {
    let lifetime = job.body["spec"][LIFETIME].as_i64().unwrap_or(i64::MAX).max(MIN_LIFETIME_SECONDS);
    note.creating_since.is_some_and(|since| now.duration_since(since).as_secs() < lifetime)
}
