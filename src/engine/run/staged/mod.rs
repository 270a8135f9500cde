//! A run of a target whose changes may replace pods.
//!
//! ```text
//! pass at the head ─▶ gate ─▶ written
//!                       └──▶ waits ─▶ pass at what the target had, which only repairs
//! ```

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
    model::{Code, Ending, Finding, FinishedOrder, Order, Report, Status, Undo},
    waves::{Basis, Cause, Disrupted, Kept, LastChange, Pods, WaveState, quoted},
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
            let keeps_data = replay.as_ref().is_none_or(|replay| {
                replay.data.commit != first.data.commit || !replay.held_versions.commits.is_empty()
            });
            let is_kept_back = |cause: &&Cause| {
                ruling.blocked.contains(cause)
                    || replay.is_none()
                    || keeps_data && !matches!(cause, Cause::Vault { .. })
            };
            waits_for.extend(ruling.causes.iter().filter(is_kept_back).cloned());
            let replayed = match &replay {
                Some(replay) => {
                    let options = RunOptions { last_facts: None, ..run.options };
                    let (replayed, ruling) = self.pass(Run { brake: Some(&NoDeletions), options, ..run }, replay).await;
                    self.note(replay, &replayed, &ruling);
                    Some(replayed)
                }
                None => None,
            };
            report = waiting(report, replayed);
        }
        let undone_at = self.tell_of_rollbacks(&mut report, &first.undo, run.options.orders);
        let trouble = (report.status == Status::Rejected).then(|| self.staging.trouble.take().unwrap_or(seen));
        let wakes = (ruling.is_in_waves || !self.staging.waits_for.is_empty()).then_some(self.owner.app);
        Ok(Outcome {
            report,
            staging: WaveState { began: self.began, waits_for, trouble, undone_at, ..self.staging },
            wakes,
        })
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
        let staging = &mut self.staging;
        let now = Timestamp::now();
        let basis = Basis::written(self.began, pass.data.head, &report.facts, &pass.held_versions);
        let mut after = Kept { commit: pass.data.commit.clone(), desired: pass.data.desired, basis };
        let change = staging.kept.as_ref().and_then(|before| LastChange::between(before, &after, now));
        // A run that died may have replaced any pod, and left nothing for this one to do.
        let presumed = (self.follows_crash && change.is_some()).then(Pods::default);
        if let Some(mut pods) =
            ruling.admitted.clone().filter(|_| pass.undo.is_empty() || change.is_some()).or(presumed)
        {
            staging.disrupted.iter().filter(|_| ruling.continues).for_each(|earlier| pods.join(&earlier.pods));
            let basis = Basis { commits: Basis::seen(now, 0, &report.facts).commits, ..after.basis.clone() };
            staging.disrupted = Some(Disrupted { at: now, basis, pods, was_failing: ruling.was_failing });
        }
        let has_written = report.actions.iter().any(|action| action.done) || self.follows_crash;
        if let Some(change) = change.filter(|_| has_written) {
            let earlier = staging.last_change.as_ref().filter(|_| ruling.continues);
            staging.last_change = Some(earlier.into_iter().fold(change, LastChange::on_top_of));
        }

        let has_it_all = report.shows_all_steps
            && report.actions.iter().all(|action| action.done)
            && (!report.status.is_error()
                || report.status == Status::Rejected && (has_written || staging.kept.is_none()));
        match &mut staging.kept {
            before if has_it_all => {
                let is_gated = report
                    .facts
                    .releases
                    .iter()
                    .any(|one| one.wanted.as_ref().map(|it| &it.commit) != one.deployed.as_ref());
                let since = staging.owed_since.or(before.as_ref().map(|before| before.basis.head));
                staging.owed_since = since.filter(|_| is_gated || pass.is_replay && staging.owed_since.is_some());
                for (path, version) in
                    before.iter().flat_map(|before| &before.basis.vault).filter(|_| report.status.is_error())
                {
                    after.basis.vault.entry(path.clone()).or_insert(*version);
                }
                *before = Some(after);
            }
            Some(kept) if kept.desired == after.desired => {
                (kept.basis.head, kept.commit) = (after.basis.head, after.commit)
            }
            _ => {}
        }
    }

    /// Ends the rollbacks that a newer change has overtaken. Returns when the newest of the others was ordered.
    fn tell_of_rollbacks(&self, report: &mut Report, holding: &Undo, orders: &[Order]) -> Option<Timestamp> {
        let mut newest = None;
        for (order, undo) in undos(orders) {
            let is_unread = report.status == Status::Failed || !report.shows_all_steps;
            let holds_vault = undo.vault.iter().any(|(path, undone)| {
                report.facts.vault_versions.get(path).map_or(is_unread, |newest| newest.number <= undone.bad)
            });
            if holds_vault || undo.data.is_some() && undo.data == holding.data {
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

/// One report for both passes: what waits, what was repaired meanwhile, and how what runs is doing.
fn waiting(mut report: Report, replayed: Option<Report>) -> Report {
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
            (release.healthy, release.failing) = (running.healthy, running.failing);
        }
    }
    report
}

/// A replay goes by older data, so what those lack proves nothing.
struct NoDeletions;

impl Brake for NoDeletions {
    fn count(&self, _: Deletions) -> BoxFuture<'_, Result<(), Finding>> {
        async { Ok(()) }.boxed()
    }

    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>> {
        async { Some(Code::WAVE_WAITING.finding("nothing is deleted until the change has come")) }.boxed()
    }
}
