//! Stores what came of a run, and tells the bots.

mod blame;
mod history;
mod incident;
mod outcome;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use smol_str::SmolStr;
use tracing::{debug, info, instrument, warn};

use super::{Bus, Settings, next::Next};
use crate::{
    bus::{Head, LastRun, Lease, Leftovers, Selection, TargetState, Trigger, VaultReads, since},
    framework::{DesiredState, Registry},
    model::{
        Action, Activity, ActivityKind, Blame, Change, Code, Commit, Finding, Report, Status, Target, Transition,
        TransitionKind,
    },
    retry::{Schedule, jittered},
    telemetry::trace,
};

/// A routine run publishes a report that only repeats the last one no more often than this.
const REPEAT_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Further repairs in a row are not recorded as activities, since a fight has a finding of its own.
const MAX_RECORDED_REPAIRS: u32 = 3;

#[derive(Clone)]
pub struct Recorder {
    pub bus: Bus,
    pub settings: Arc<Settings>,
    pub registry: Arc<Registry>,
}

impl Recorder {
    /// Returns the state that a run starts from. A run that did not end well may have published more than it stored, so
    /// after a failure the published messages count too.
    pub async fn last_state(&self, target: &Target, lease: &Lease) -> Result<TargetState> {
        let mut state = self.bus.target_state_to_replace(target).await?;
        if lease.failures() == 0 {
            return Ok(state);
        }
        if let Some(transition) = self.bus.last_transition(target).await? {
            incident::catch_up(&mut state.history, transition);
        }
        // Monitors report only what differs from their last report, so in doubt they must say it again.
        if self.registry.is_monitor(&target.reconciler) {
            if let Some(published) = self.bus.last_result(target).await? {
                state.report.take_if(|stored| !says_the_same(stored, &published));
            }
        } else if target.is_catalog() || target.reconciler == Target::GIT {
            let published = self.bus.last_result(target).await?;
            if published.as_ref().is_some_and(|report| report.status.is_error()) {
                state.report = published;
            }
        }
        Ok(state)
    }

    /// Publishes and stores a report. `state` has the history and the report so far. Bots get the report first, so
    /// that no summary comes before a report that it counts.
    pub async fn record(&self, report: Report, mut state: TargetState) -> Result<()> {
        let report = report.shortened(self.bus.max_report_bytes());
        if !self.is_old_news(&report, &state) {
            log(&report);
            self.bus.publish_report(&report).await?;
            state.published = Some(Timestamp::now());
        }
        self.announce_news(&report, &state).await?;
        self.store_vault_reads(&report, &mut state).await?;
        state.run.is_repair = history::is_repair(state.report.as_ref(), &report, &state.run);
        if state.run.is_repair && state.repairs.as_ref().is_none_or(|repairs| repairs.count <= MAX_RECORDED_REPAIRS) {
            self.bus.record_activity(&repair_activity(&report)).await?;
        }
        let target = report.target.clone();
        let state = self.continue_history(&report, state).await?;
        self.bus.replace_target_state(&target, &TargetState { report: Some(report), leftovers: None, ..state }).await
    }

    /// Publishes the announcements that the last report did not have.
    async fn announce_news(&self, report: &Report, state: &TargetState) -> Result<()> {
        let known = Vec::from_iter(state.report.iter().flat_map(|last| last.facts.announcements()));
        for announcement in report.facts.announcements().filter(|announcement| !known.contains(announcement)) {
            self.bus.announce(&report.target, announcement).await?;
        }
        Ok(())
    }

    /// Tells the poll of Vault which versions the run has read, if the stored ones may differ.
    async fn store_vault_reads(&self, report: &Report, state: &mut TargetState) -> Result<()> {
        let versions = &report.facts.vault_versions;
        let has_other_versions = match &state.report {
            Some(last) => last.facts.vault_versions != *versions,
            None => !versions.is_empty(),
        };
        // A worker that died between this and storing its report has left reads that no report tells of.
        let is_refresh = !versions.is_empty() && state.run.trigger == Trigger::Resync;
        let reads = VaultReads::new(&report.target, versions, &state.vault_created);
        if has_other_versions || reads.created != state.vault_created || is_refresh {
            self.bus.store_vault_reads(&reads).await?;
        }
        state.vault_created = reads.created;
        Ok(())
    }

    /// Records a target that no readable file defines. Its pending deletions stay, so that breaking a file releases no
    /// deletion.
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
        let faults = match &state.file {
            Some(file) => desired_state.faults_hiding_targets(file, &target.reconciler),
            None => Vec::new(),
        };
        if !faults.is_empty()
            && let Some(known) = &state.report
        {
            let Report { owner, cluster, written_by, .. } = known.clone();
            return self.record(Report { owner, cluster, written_by, ..report(faults) }, state).await;
        }
        if state.report.as_ref().is_some_and(|last| !last.facts.vault_versions.is_empty()) {
            self.bus.store_vault_reads(&VaultReads::new(target, &Default::default(), &Default::default())).await?;
        }
        if let Some((leftovers, finding)) = leftovers
            && let Some(known) = state.report.clone()
        {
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
        let state = self.continue_history(&removed, state).await?;
        self.bus.replace_target_state(target, &state).await
    }

    /// Whether the report need not be published, because it only repeats the last one.
    fn is_old_news(&self, report: &Report, state: &TargetState) -> bool {
        let Some(last) = &state.report else { return false };
        // A push gets its report all the same, since its summary counts one.
        let answers_push = state.run.trigger == Trigger::Push && last.commit != report.commit;
        if self.registry.is_monitor(&report.target.reconciler) && !answers_push && says_the_same(last, report) {
            return true;
        }
        let is_recent = state.published.is_some_and(|at| since(at) < REPEAT_AFTER);
        state.run.is_routine && is_recent && repeats(last, report)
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

    /// Adds the report to the history in `state`, and publishes the transitions and the deploy that follow from it.
    async fn continue_history(&self, report: &Report, mut state: TargetState) -> Result<TargetState> {
        state.at = Timestamp::now();
        history::remember(&mut state.history, state.report.as_ref(), report, &state.run, state.at);
        let finished = outcome::advance(&mut state, report);
        let pushed = state.run.pushed.as_ref().map(|pushed| &pushed.commit);
        let mut incident_change =
            incident::advance(&mut state.history, report, pushed, state.at, &self.settings.config.worker);
        self.find_blame(report, &mut state).await?;
        if let Some(transition) = &mut incident_change {
            transition.blame = state.blame().cloned().unwrap_or_default();
        }
        let reminder = incident::reminder(&mut state.history, report, state.at);
        for transition in [incident_change, reminder].into_iter().flatten() {
            self.bus.publish_transition(uuid::Uuid::new_v4().to_string(), &transition).await?;
        }
        if let Some(deploy) = deploy_activity(report, &finished) {
            self.bus.record_activity(&deploy).await?;
        }
        Ok(state)
    }

    /// Finds the change to blame once for each kind of fault, so that a later change which does not help is not blamed.
    async fn find_blame(&self, report: &Report, state: &mut TargetState) -> Result<()> {
        let codes = BTreeSet::from_iter(report.causes().map(|cause| cause.code.to_string()));
        let is_new = state.history.incident.as_ref().is_some_and(|incident| incident.blamed_for != codes);
        let is_fault = report.needs_attention() && report.status != Status::Failed;
        if !is_new || !is_fault || report.written_by.is_some() {
            return Ok(());
        }
        let mut found = blame::of_unfinished(&state.history.outcomes, report);
        if found.is_none() && report.has_failed_rollout() {
            found = self.blame_last_write(report, state).await?;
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

    /// Blames a failed rollout on the last write to its namespace. Unless that was another target's, the release that
    /// runs is marked as crashed.
    async fn blame_last_write(&self, report: &Report, state: &mut TargetState) -> Result<Option<Blame>> {
        let neighbours = self.bus.neighbours(&report.target).await?;
        let reported = neighbours.iter().filter_map(|state| Some((state.report.as_ref()?, state)));
        let others = reported.filter(|(other, _)| other.target != report.target);
        let last_write = blame::of_last_write(others.chain([(report, &*state)]), state.at);
        let is_by_neighbour = last_write.as_ref().is_some_and(|(writer, _)| writer.target != report.target);
        let blame = last_write.map(|(_, blame)| blame);
        if !is_by_neighbour {
            outcome::mark_crashed(&mut state.history.outcomes, report);
        }
        Ok(blame)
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
        let next = if report.status == Status::Failed {
            Next::RetryIn(Schedule::FAILURE.delay(lease.failures().saturating_add(1)))
        } else if report.has(Code::DELETIONS_COUNTING) {
            Next::Again(Duration::from_millis(500))
        } else if self.needs_recheck(report) {
            Next::Again(jittered(self.settings.config.worker.recheck_interval.0))
        } else {
            Next::Done
        };
        next.no_later_than(report.due)
    }

    /// Whether the report tells of something that may end without an event.
    fn needs_recheck(&self, report: &Report) -> bool {
        let is_alarm = report.status == Status::Rejected && self.registry.is_monitor(&report.target.reconciler);
        report.waits() || report.has_lingering_access() || report.facts.awaits_pods || is_alarm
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
        covers_tasks_before: 0,
        trigger,
        failures,
        next: delay.and_then(|delay| Timestamp::now().checked_add(delay).ok()),
        trace_id: trace::current_id(),
    }
}

/// Returns the news of a deploy that has become healthy, if its saas file names a channel for that.
fn deploy_activity(report: &Report, finished: &[Change]) -> Option<Activity> {
    let owner = report.owner.clone()?;
    if !owner.hears_of_deploys || report.facts.releases.is_empty() {
        return None;
    }
    let change = finished.iter().find(|change| change.entry().is_some()).or(finished.first())?;
    Some(Activity {
        reason: Some(change.to_string()),
        targets: vec![report.target.name.to_string()],
        owner: Some(owner),
        cluster: report.cluster.clone(),
        ..Selection::exactly(&report.target).activity(ActivityKind::Deploy, "trueup")
    })
}

fn repair_activity(report: &Report) -> Activity {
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

/// Whether `report` only repeats `last`. A service words one failure in many ways, so those words do not count.
fn repeats(last: &Report, report: &Report) -> bool {
    let [old, new] = [last, report].map(|report| {
        report.findings.iter().map(|finding| (&finding.code, finding.service.as_deref().unwrap_or(&finding.message)))
    });
    last.status == report.status
        && last.dry_run == report.dry_run
        && last.actions == report.actions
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
    if report.needs_attention()
        && let Some(cause) = report.causes().next()
    {
        warn!(
            commit,
            code = &*cause.code,
            file = cause.file.as_deref(),
            line = cause.line,
            cause = cause.message,
            "{status}"
        );
    } else if status == Status::InSync {
        debug!(commit, "{status}");
    } else {
        info!(commit, "{status}");
    }
}
