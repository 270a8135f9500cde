//! A run of a target whose changes may replace pods.
//!
//! ```text
//! pass at the head ─▶ gate ─▶ written
//!                       └──▶ waits ─▶ pass at what the target had, which only repairs
//! ```
//!
//! The first pass leaves out what is rolled back. The second pass is the *replay*. It leaves out the blocked changes
//! too, and deletes nothing. There is no replay if it is not known what the target had.

mod causes;
mod gate;
mod stage;

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

pub use self::stage::Stage;
use self::{
    gate::{Gate, Ruling},
    stage::{Pass, undos},
};
use crate::{
    framework::{Brake, Deletions, Mode, Run, RunOptions},
    model::{Code, Ending, Finding, FinishedOrder, Order, Release, Report, Status, Undo, quoted},
    waves::{Basis, Cause, Disrupted, Kept, LastChange, Pods, WaveState},
};

pub struct Outcome {
    pub report: Report,
    pub staging: WaveState,
    /// The app whose waves have to hear of it.
    pub wakes: Option<String>,
}

impl Stage<'_> {
    pub async fn run(mut self, run: Run<'_>) -> Result<Outcome> {
        let first = self.first_pass(run.options.orders).await?;
        let (mut report, ruling) = self.pass(run, &first).await;
        let seen = Basis::seen(self.began, self.head.generation.number, &report.facts);
        let mut waits_for = Vec::new();
        if ruling.blocked.is_empty() {
            self.note(&first, &report, &ruling);
        } else {
            let replay = self.replay(&first, &ruling.blocked).await?;
            waits_for = kept_back(&ruling, &first, replay.as_ref());
            let replayed = match &replay {
                Some(replay) => Some(self.run_replay(run, replay).await),
                None => None,
            };
            report = waiting_report(report, replayed);
        }
        let undone_at = self.report_rollbacks(&mut report, &first.undo, run.options.orders);
        let mut trouble = None;
        if report.status == Status::Rejected {
            // The versions at the first rejection are kept, so that a later rollout is not blamed for it.
            trouble = Some(self.staging.trouble.take().unwrap_or(seen));
        }
        let concerns_waves = ruling.is_in_waves || !self.staging.waits_for.is_empty();
        Ok(Outcome {
            report,
            staging: WaveState { began: self.began, waits_for, trouble, undone_at, ..self.staging },
            wakes: concerns_waves.then_some(self.owner.app),
        })
    }

    async fn run_replay(&mut self, run: Run<'_>, replay: &Pass) -> Report {
        let options = RunOptions { last_facts: None, ..run.options };
        let (report, ruling) = self.pass(Run { brake: Some(&NoDeletions), options, ..run }, replay).await;
        self.note(replay, &report, &ruling);
        report
    }

    async fn pass(&self, run: Run<'_>, pass: &Pass) -> (Report, Ruling) {
        let history = run.options.history.map(|(history, _)| (history, &pass.data.commit));
        let options = RunOptions { held_versions: Some(&pass.held_versions), history, ..run.options };
        let run = Run { desired_state: &pass.data.state, options, ..run };
        let Mode::Apply(inner) = run.mode else { return (Box::pin(run.report(self.target)).await, Ruling::default()) };
        let gate = Gate { stage: self, pass, inner, ruling: Default::default() };
        let report = Box::pin(Run { mode: Mode::Apply(&gate), ..run }.report(self.target)).await;
        (report, gate.ruling.into_inner().unwrap_or_default())
    }

    /// Notes what the target has after a pass.
    fn note(&mut self, pass: &Pass, report: &Report, ruling: &Ruling) {
        let now = Timestamp::now();
        let basis = Basis::written(self.began, pass.data.head, &report.facts, &pass.held_versions);
        let after = Kept { commit: pass.data.commit.clone(), desired: pass.data.desired, basis };
        let change = self.staging.kept.as_ref().and_then(|before| LastChange::between(before, &after, now));
        let has_written = report.actions.iter().any(|action| action.done) || self.follows_crash;

        if let Some(mut pods) = self.replaced_pods(pass, ruling, change.is_some()) {
            if ruling.is_last_change_going_out
                && let Some(earlier) = &self.staging.disrupted
            {
                pods.join(&earlier.pods);
            }
            let wanted_commits = Basis::seen(now, pass.data.head, &report.facts).commits;
            let basis = Basis { commits: wanted_commits, ..after.basis.clone() };
            self.staging.disrupted = Some(Disrupted { at: now, basis, pods, was_failing: ruling.was_failing });
        }
        if has_written && let Some(mut change) = change {
            if ruling.is_last_change_going_out
                && let Some(earlier) = &self.staging.last_change
            {
                change = change.on_top_of(earlier);
            }
            self.staging.last_change = Some(change);
        }
        if self.has_whole_plan(report, has_written) {
            self.keep(after, pass, report);
        } else if let Some(kept) = &mut self.staging.kept
            && kept.desired == after.desired
        {
            // The desired state is the same at both commits, so the kept commit moves on without a complete run.
            kept.basis.head = after.basis.head;
            kept.commit = after.commit;
        }
    }

    /// Returns the pods that the pass has replaced for a change. A pass that only rolls back has replaced none for one.
    fn replaced_pods(&self, pass: &Pass, ruling: &Ruling, brings_change: bool) -> Option<Pods> {
        let only_rolls_back = !pass.undo.is_empty() && !brings_change;
        if ruling.admitted.is_some() && !only_rolls_back {
            return ruling.admitted.clone();
        }
        // A run that died may have replaced any pod, and left nothing for this one to do.
        if self.follows_crash && brings_change {
            return Some(Pods::all());
        }
        None
    }

    /// Whether the target now has all that the pass went by. It may be rejected for what came of that.
    fn has_whole_plan(&self, report: &Report, has_written: bool) -> bool {
        if !report.shows_all_steps || report.actions.iter().any(|action| !action.done) {
            return false;
        }
        if !report.status.is_error() {
            return true;
        }
        report.status == Status::Rejected && (has_written || self.staging.kept.is_none())
    }

    /// Makes `after` the state that the target is kept at while it waits for later changes.
    fn keep(&mut self, mut after: Kept, pass: &Pass, report: &Report) {
        let staging = &mut self.staging;
        let lacks_wanted_commit =
            |release: &Release| release.wanted.as_ref().map(|wanted| &wanted.commit) != release.deployed.as_ref();
        // An entry lacks its wanted commit, as behind a promotion gate. Later runs look for the push that asked for it
        // among the heads after `owed_since`.
        if report.facts.releases.iter().any(lacks_wanted_commit) {
            let kept_head = staging.kept.as_ref().map(|before| before.basis.head);
            staging.owed_since = staging.owed_since.or(kept_head);
        } else if !pass.is_replay {
            staging.owed_since = None;
        }
        // A run that ends in an error may not have read every entry of Vault.
        if report.status.is_error()
            && let Some(before) = &staging.kept
        {
            for (path, version) in &before.basis.vault {
                after.basis.vault.entry(path.clone()).or_insert(*version);
            }
        }
        staging.kept = Some(after);
    }

    /// Ends the rollbacks that a newer change has overtaken. Reports the newest of the rest, and returns its time.
    fn report_rollbacks(&self, report: &mut Report, in_force: &Undo, orders: &[Order]) -> Option<Timestamp> {
        let mut newest = None;
        for (order, undo) in undos(orders) {
            let holds_data = undo.data.is_some() && undo.data == in_force.data;
            if holds_data || holds_vault_back(undo, report) {
                newest = Some((order, undo));
            } else {
                let reason = "a newer change has come".into();
                report.finished_orders.push(FinishedOrder { id: order.id, reason, ending: Ending::Done });
            }
        }
        let (Order { id, by, reason, .. }, undo) = newest?;
        let words = format!("rolled back by {by} at {id:.0}: {reason}; a rollback holds it at {undo}");
        let cure = format!("trueup rollback --release {}", quoted(&self.target.name));
        report.findings.push(Code::ROLLED_BACK.finding(words).help(cure));
        Some(*id)
    }
}

/// Whether Vault has nothing newer than some version that `undo` takes back. A run that could not read it assumes so.
fn holds_vault_back(undo: &Undo, report: &Report) -> bool {
    let may_be_unread = report.status == Status::Failed || !report.shows_all_steps;
    undo.vault.iter().any(|(path, undone)| match report.facts.vault_versions.get(path) {
        Some(newest) => newest.number <= undone.bad,
        None => may_be_unread,
    })
}

/// Returns the changes that the target has to wait for: the blocked ones, and those that the replay leaves out too.
fn kept_back(ruling: &Ruling, first: &Pass, replay: Option<&Pass>) -> Vec<Cause> {
    let Some(replay) = replay else { return ruling.causes.clone() };
    let keeps_old_data = replay.data.commit != first.data.commit || !replay.held_versions.commits.is_empty();
    let is_kept_back = |cause: &&Cause| {
        let is_rotation = matches!(cause, Cause::Vault { .. });
        ruling.blocked.contains(cause) || keeps_old_data && !is_rotation
    };
    ruling.causes.iter().filter(is_kept_back).cloned().collect()
}

/// Makes one report of both passes: what waits, what was repaired meanwhile, and the health of what runs.
fn waiting_report(mut report: Report, replayed: Option<Report>) -> Report {
    let is_held = report.has(Code::WAVE_HALTED);
    if !report.status.is_error() {
        report.status = if is_held { Status::Held } else { Status::Waiting };
    }
    let Some(replayed) = replayed else { return report };
    if replayed.status.is_error() && !report.status.is_error() {
        report.status = replayed.status;
    }
    report.actions.splice(..0, replayed.actions.into_iter().filter(|action| action.done));
    for finding in replayed.findings {
        let is_of_waves = Code::WAVE_WAITING.is_of(&finding) || Code::WAVE_HALTED.is_of(&finding);
        if !is_of_waves && !report.findings.contains(&finding) {
            report.findings.push(finding);
        }
    }
    for release in &mut report.facts.releases {
        if let Some(running) = replayed.facts.releases.iter().find(|running| running.entry == release.entry) {
            release.deployed.clone_from(&running.deployed);
            release.images.clone_from(&running.images);
            release.healthy = running.healthy;
            release.failing = running.failing;
        }
    }
    report
}

/// The brake of a replay. A replay goes by older data, so an object that they lack must not be deleted.
struct NoDeletions;

impl Brake for NoDeletions {
    fn count(&self, _: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
        async { Ok(()) }.boxed()
    }

    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
        async { Some(Code::WAVE_WAITING.finding("nothing is deleted until the change has come")) }.boxed()
    }
}
