//! Stores what came of a run, and tells the bots.

mod blame;
mod history;
mod incident;
mod outcome;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    bus::{Leftovers, Selection, VaultReads},
    model::{Action, Activity, ActivityKind, Change, Finding},
};
use anyhow::Result;
use jiff::Timestamp;
use smol_str::SmolStr;
use tracing::{debug, info, instrument, warn};

use super::{Bus, Settings, next::Next};
use crate::{
    bus::{Head, LastRun, Lease, TargetState, Trigger},
    framework::{DesiredState, Registry},
    model::{Code, Commit, Report, Status, Target, Transition, TransitionKind},
    retry::{Schedule, jittered},
    telemetry::trace,
};

const REPEAT_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Recorder {
    pub bus: Bus,
    pub settings: Arc<Settings>,
    pub registry: Arc<Registry>,
}

impl Recorder {
    /// A run that did not end well may have published more than it stored, and the next must go on from there.
    pub async fn last_state(&self, target: &Target, lease: &Lease) -> Result<TargetState> {
        let mut state = self.bus.target_state_to_replace(target).await?;
        if lease.failures() == 0 {
            return Ok(state);
        }
        if let Some(transition) = self.bus.last_transition(target).await? {
            incident::catch_up(&mut state.history, transition);
        }
        // These report only what differs from their last word, so in doubt they must say it again.
        if self.registry.is_monitor(&target.reconciler) {
            let said = self.bus.last_result(target).await?;
            state.report.take_if(|stored| said.is_some_and(|said| !says_the_same(stored, &said)));
        } else if target.is_catalog() || target.reconciler == Target::GIT {
            let said = self.bus.last_result(target).await?;
            state.report = said.filter(|said| said.status.is_error()).or(state.report);
        }
        Ok(state)
    }

    /// `state` has the history and the report so far. Bots get the report first, so that no summary comes before a
    /// report that it counts.
    pub async fn record(&self, report: Report, mut state: TargetState) -> Result<()> {
        let report = report.shortened(self.bus.max_report_bytes());
        if !self.is_old_news(&report, &state) {
            log(&report);
            self.bus.publish_report(&report).await?;
            state.published = Some(Timestamp::now());
        }
        let known = Vec::from_iter(state.report.iter().flat_map(|last| last.facts.announcements()));
        for announcement in report.facts.announcements().filter(|announcement| !known.contains(announcement)) {
            self.bus.announce(&report.target, announcement).await?;
        }
        let has_reads = !report.facts.vault_versions.is_empty();
        let has_other_reads =
            state.report.as_ref().map_or(has_reads, |last| last.facts.vault_versions != report.facts.vault_versions);
        let reads = VaultReads::new(&report.target, &report.facts.vault_versions, &state.vault_created);
        // A worker that died between this and storing its report has left reads that no report tells of.
        if has_other_reads || reads.created != state.vault_created || has_reads && state.run.trigger == Trigger::Resync
        {
            self.bus.store_vault_reads(&reads).await?;
        }
        state.vault_created = reads.created;
        state.run.is_repair = history::is_repair(state.report.as_ref(), &report, &state.run);
        // A fight has a finding of its own.
        if state.run.is_repair && state.repairs.as_ref().is_none_or(|repairs| repairs.count <= 3) {
            self.bus.record_activity(&repair(&report)).await?;
        }
        let target = report.target.clone();
        let state = self.continue_history(&report, state).await?;
        self.bus.replace_target_state(&target, &TargetState { report: Some(report), leftovers: None, ..state }).await
    }

    /// For a target that no readable file defines. Its pending deletions stay, so that breaking a file releases no deletion.
    pub async fn record_absent(
        &self,
        target: &Target,
        run: LastRun,
        head: &Head,
        desired_state: &DesiredState,
        last: TargetState,
        leftovers: Option<(Leftovers, Finding)>,
    ) -> Result<()> {
        let report = |findings| {
            Report::new(target.clone(), Some(head.commit.clone()), head.policy.dry_run, Vec::new(), findings)
        };
        let generation = Some(head.generation.clone());
        let was_broken = last.outcome().is_some_and(Status::is_error);
        let run = LastRun { trace_id: trace::current_id(), ..run };
        let state = TargetState { counted: generation.clone(), generation, run, inputs: None, fetched: None, ..last };
        let faults = state
            .file
            .as_ref()
            .map(|file| desired_state.faults_hiding_targets(file, &target.reconciler))
            .unwrap_or_default();
        if let Some(known) = state.report.as_ref().filter(|_| !faults.is_empty()) {
            let Report { owner, cluster, written_by, .. } = known.clone();
            return self.record(Report { owner, cluster, written_by, ..report(faults) }, state).await;
        }
        if state.report.as_ref().is_some_and(|last| !last.facts.vault_versions.is_empty()) {
            self.bus.store_vault_reads(&VaultReads::new(target, &Default::default(), &Default::default())).await?;
        }
        if let Some(((leftovers, finding), known)) = leftovers.zip(state.report.clone()) {
            let listed =
                Report { status: Status::Skipped, owner: known.owner, cluster: known.cluster, ..report(vec![finding]) };
            let state = self.continue_history(&listed, state).await?;
            let state = TargetState { report: Some(listed), leftovers: Some(leftovers), file: None, ..state };
            return self.bus.replace_target_state(target, &state).await;
        }
        let state = TargetState { report: None, leftovers: None, file: None, ..state };
        if target.is_catalog() && was_broken {
            return self.record(report(Vec::new()), state).await;
        }
        let removed = Report {
            status: Status::Skipped,
            ..report(vec![Code::REMOVED.finding("no file defines this target any more, or its reconciler is off")])
        };
        self.bus.replace_target_state(target, &self.continue_history(&removed, state).await?).await
    }

    /// A push gets its report all the same, since its summary counts one.
    fn is_old_news(&self, report: &Report, state: &TargetState) -> bool {
        let is_same = |last: &Report| {
            says_the_same(last, report) && (last.commit == report.commit || state.run.trigger != Trigger::Push)
        };
        let is_recent = state.published.is_some_and(|at| crate::bus::since(at) < REPEAT_AFTER);
        state.report.as_ref().is_some_and(|last| {
            self.registry.is_monitor(&report.target.reconciler) && is_same(last)
                || state.run.is_routine && is_recent && repeats(last, report)
        })
    }

    /// Takes the targets of reconcilers that are no longer served out of `status`, and ends their incidents.
    pub async fn retire_all_but(
        &self,
        served: &BTreeSet<SmolStr>,
        head: &Head,
        reports: &[(Report, TargetState)],
    ) -> Result<()> {
        let nothing = DesiredState::empty(self.registry.clone());
        for target in reports.iter().map(|(report, _)| &report.target) {
            if !served.contains(&target.reconciler) && target.reconciler != Target::GIT {
                let last = self.bus.target_state_to_replace(target).await?;
                let run = LastRun { trigger: Trigger::Resync, ..LastRun::default() };
                Box::pin(self.record_absent(target, run, head, &nothing, last, None)).await?;
            }
        }
        Ok(())
    }

    async fn continue_history(&self, report: &Report, mut state: TargetState) -> Result<TargetState> {
        state.at = Timestamp::now();
        history::remember(&mut state.history, state.report.as_ref(), report, &state.run, state.at);
        let finished = outcome::advance(&mut state, report);
        let pushed = state.run.pushed.as_ref().map(|pushed| &pushed.commit);
        let mut turn = incident::advance(&mut state.history, report, pushed, state.at, &self.settings.config.worker);
        self.find_blame(report, &mut state).await?;
        if let Some(transition) = &mut turn {
            transition.blame = state.blame().cloned().unwrap_or_default();
        }
        for transition in turn.into_iter().chain(incident::reminder(&mut state.history, report, state.at)) {
            self.bus.publish_transition(uuid::Uuid::new_v4().to_string(), &transition).await?;
        }
        if let Some(deploy) = deploy(report, &finished) {
            self.bus.record_activity(&deploy).await?;
        }
        Ok(state)
    }

    /// Once for each kind of fault, so that a later change which does not help is not blamed for it.
    async fn find_blame(&self, report: &Report, state: &mut TargetState) -> Result<()> {
        let codes = BTreeSet::from_iter(report.causes().map(|cause| cause.code.to_string()));
        let is_new = state.history.incident.as_ref().is_some_and(|incident| incident.blamed_for != codes);
        let is_fault = report.needs_attention() && report.status != Status::Failed;
        if !is_new || !is_fault || report.written_by.is_some() {
            return Ok(());
        }
        let mut found = blame::of_unfinished(&state.history.outcomes, report);
        if found.is_none() && report.has_failed_rollout() {
            let mut is_own = true;
            let neighbours = self.bus.neighbours(&report.target).await?;
            let others = neighbours.iter().filter_map(|state| Some((state.report.as_ref()?, state)));
            let all = others.filter(|(other, _)| other.target != report.target).chain([(report, &*state)]);
            if let Some((writer, blame)) = blame::of_last_write(all, state.at) {
                (is_own, found) = (writer.target == report.target, Some(blame));
            }
            if is_own {
                outcome::mark_crashed(&mut state.history.outcomes, report);
            }
        }
        if let Some(incident) = &mut state.history.incident {
            incident.blame = found.unwrap_or_default();
            if incident.blamed_for.is_empty() {
                incident.first_bad = incident.blame.changes.iter().find_map(Change::data_commit).cloned();
            }
            incident.blamed_for = codes;
        }
        Ok(())
    }

    #[instrument(name = "state lost", skip_all)]
    pub async fn report_lost_state(&self, head: &Head) -> Result<()> {
        let finding = Code::STATE_LOST.finding(
            "the broker has lost its data: approvals and history are gone, and deletions that are found now are held",
        );
        warn!("{}", finding.message);
        let findings = vec![
            finding.help("running workers have put back the pauses that they knew; check them with `trueup status`"),
        ];
        let report = Report::new(
            Target::new(Target::BROKER, "state"),
            Some(head.commit.clone()),
            head.policy.dry_run,
            Vec::new(),
            findings,
        );
        let notice = Transition::new(report, TransitionKind::Notice, Timestamp::now());
        self.bus.publish_transition(format!("{}-state-lost", head.generation.epoch), &notice).await
    }

    pub fn next_after(&self, report: &Report, lease: &Lease) -> Next {
        let next = match report.status {
            Status::Failed => Next::RetryIn(Schedule::FAILURE.delay(lease.failures().saturating_add(1))),
            _ if report.has(Code::DELETIONS_COUNTING) => Next::Again(Duration::from_millis(500)),
            status
                if report.waits()
                    || report.has_lingering_access()
                    || status == Status::Rejected && self.registry.is_monitor(&report.target.reconciler) =>
            {
                Next::Again(jittered(self.settings.config.worker.recheck_interval.0))
            }
            _ => Next::Done,
        };
        next.no_later_than(report.due)
    }
}

pub fn last_run(trigger: Trigger, next: &Next, lease: &Lease) -> LastRun {
    let (delay, failures) = match *next {
        Next::RetryIn(delay) => (Some(delay), lease.failures().saturating_add(1)),
        Next::Parked => (None, lease.failures().saturating_add(1)),
        Next::Again(delay) => (Some(delay), 0),
        _ => (None, 0),
    };
    LastRun {
        is_routine: false,
        pushed: None,
        earlier_head: 0,
        is_repair: false,
        whole_run_task: 0,
        trigger,
        failures,
        next: delay.and_then(|delay| Timestamp::now().checked_add(delay).ok()),
        trace_id: trace::current_id(),
    }
}

/// The news of a deploy that has become healthy, if its saas file names a channel for that.
fn deploy(report: &Report, finished: &[Change]) -> Option<Activity> {
    let owner = report.owner.clone().filter(|owner| owner.hears_of_deploys && !report.facts.releases.is_empty())?;
    let change = finished.iter().find(|change| change.entry().is_some()).or(finished.first())?;
    Some(Activity {
        reason: Some(change.to_string()),
        targets: vec![report.target.name.to_string()],
        owner: Some(owner),
        cluster: report.cluster.clone(),
        ..Selection::exactly(&report.target).activity(ActivityKind::Deploy, "trueup")
    })
}

fn repair(report: &Report) -> Activity {
    Activity {
        objects: report
            .actions
            .iter()
            .filter(|action| action.done)
            .take(Activity::MAX_NAMED)
            .map(Action::object)
            .collect(),
        owner: report.owner.clone(),
        cluster: report.cluster.clone(),
        ..Selection::exactly(&report.target).activity(ActivityKind::Repair, history::editor(report))
    }
}

/// A service words one failure in many ways, so those words do not count.
fn repeats(last: &Report, report: &Report) -> bool {
    let [old, new] = [last, report].map(|report| {
        report.findings.iter().map(|finding| (&finding.code, finding.service.as_deref().unwrap_or(&finding.message)))
    });
    (last.status, last.dry_run, &last.actions) == (report.status, report.dry_run, &report.actions)
        && !report.actions.iter().any(|action| action.done)
        && old.eq(new)
        && last.facts == report.facts
}

fn says_the_same(one: &Report, other: &Report) -> bool {
    let [ones, others] = [one, other].map(|report| report.findings.iter().map(|finding| &finding.message));
    one.status == other.status && ones.eq(others) && one.facts == other.facts
}

fn log(report: &Report) {
    let commit = report.commit.as_ref().map(Commit::short);
    let status = report.status;
    for action in report.actions.iter().filter(|action| action.done) {
        info!(commit, "{}", action.to_string().escape_debug());
    }
    match report.causes().next().filter(|_| report.needs_attention()) {
        Some(cause) => warn!(
            commit,
            code = &*cause.code,
            file = cause.file.as_deref(),
            line = cause.line,
            cause = cause.message,
            "{status}"
        ),
        None if status == Status::InSync => debug!(commit, "{status}"),
        None => info!(commit, "{status}"),
    }
}
