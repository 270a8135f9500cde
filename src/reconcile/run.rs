//! One run of one target: check, observe, plan, apply. The only place that decides whether to write.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tracing::{Instrument, info_span};

use super::{Context, Endpoint, Estate, Event, Halt, Reconciler, Step, Trust, Watch, registry::Runnable};
use crate::model::{Action, Code, Commit, Finding, Report, Status, Target};

/// Asked before each write whether this run still has the target to itself.
pub trait Fence: Sync {
    fn holds(&self) -> bool;
}

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// Judge the data alone.
    Check,
    /// Read the world, and say what would change.
    Plan,
    /// The same for unmerged data, which may reach only what is trusted.
    Preview(&'a Trust),
    /// Change it. A run with no broker has no fence.
    Apply(Option<&'a dyn Fence>),
}

/// What a commit wants of one target.
#[derive(Clone, Debug)]
pub struct Desired(pub(super) Result<Arc<dyn Runnable>, Halt>);

impl Desired {
    pub fn faulty(findings: Vec<Finding>) -> Self {
        Self(Err(Halt::Faulty(findings)))
    }

    pub fn cluster(&self) -> Option<&str> {
        self.0.as_ref().ok()?.cluster()
    }

    pub fn watches(&self) -> Vec<Watch> {
        self.0.as_ref().map(|runnable| runnable.watches()).unwrap_or_default()
    }

    pub fn is_woken_by(&self, event: Event<'_>) -> bool {
        self.0.as_ref().is_ok_and(|runnable| runnable.is_woken_by(event))
    }

    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        self.0.as_ref().map(|runnable| runnable.endpoints()).unwrap_or_default()
    }
}

impl PartialEq for Desired {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Ok(one), Ok(other)) => Arc::ptr_eq(one, other) || one.wants_the_same_as(&**other),
            (Err(one), Err(other)) => one == other,
            _ => false,
        }
    }
}

/// Kept outside the run's future, so that a run that is cut short still tells what it did.
#[derive(Default)]
pub(super) struct Progress {
    actions: Vec<Action>,
    findings: Vec<Finding>,
}

impl Progress {
    fn has_error(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }
}

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub estate: &'a Estate,
    pub commit: Option<&'a Commit>,
    pub mode: Mode<'a>,
    pub timeout: Duration,
}

impl Run<'_> {
    /// Always ends in a report: a panic or a time-out fails this run alone. A target that is gone is in sync.
    pub async fn report(&self, target: &Target) -> Report {
        let mode = match self.mode {
            Mode::Apply(_) if !self.estate.registry.writes(&target.reconciler) => Mode::Plan,
            mode => mode,
        };
        let finished = |Progress { actions, findings }| {
            Report::new(target.clone(), self.commit.cloned(), !matches!(mode, Mode::Apply(_)), actions, findings)
        };
        match self.estate.desired(target) {
            None => finished(Progress::default()),
            Some(Desired(Err(Halt::Disabled))) => Report { status: Status::Skipped, ..finished(Progress::default()) },
            Some(Desired(Err(Halt::Faulty(findings)))) => {
                finished(Progress { findings: findings.clone(), ..Progress::default() })
            }
            Some(desired @ Desired(Ok(runnable))) => {
                let (refusals, trusted) = match mode {
                    Mode::Preview(trust) => (
                        trust.refusals(target, desired),
                        trust.desired(target).and_then(|trusted| trusted.0.as_deref().ok()),
                    ),
                    _ => (Vec::new(), None),
                };
                let mut progress =
                    self.contained(&**runnable, if refusals.is_empty() { mode } else { Mode::Check }, trusted).await;
                progress.findings.extend(refusals);
                finished(progress)
            }
        }
    }

    /// Like [`Self::report`], and marks the findings that the same run gives on `base`.
    pub async fn report_against(&self, base: &Estate, target: &Target) -> Report {
        let mut report = self.report(target).await;
        if !report.findings.is_empty() {
            let known = Run { estate: base, ..*self }.report(target).await.findings;
            for finding in &mut report.findings {
                finding.in_base = known.iter().any(|old| {
                    (&old.code, &old.message, &old.file) == (&finding.code, &finding.message, &finding.file)
                });
            }
        }
        report
    }

    async fn contained(&self, runnable: &dyn Runnable, mode: Mode<'_>, trusted: Option<&dyn Runnable>) -> Progress {
        let mut progress = Progress::default();
        let run = AssertUnwindSafe(runnable.run(mode, &self.estate.snapshot, trusted, &mut progress)).catch_unwind();
        match tokio::time::timeout(self.timeout, run).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => progress.findings.push(panicked()),
            Err(_) => {
                let limit = humantime::format_duration(self.timeout);
                let finding = Code::TIMED_OUT.finding(format!("the run was stopped after {limit}"));
                progress.findings.push(finding.help("if it needs longer, raise worker.run_timeout"));
            }
        }
        progress
    }
}

/// The panic's own text is left out, since nobody has checked it for secrets.
pub(super) fn panicked() -> Finding {
    Code::INTERNAL_ERROR
        .finding("trueup hit a bug while working on this target")
        .help("the log names the place; please report it")
}

pub(super) async fn reconcile<R: Reconciler>(
    reconciler: &R,
    want: &R::Desired,
    context: Context<'_, R::Desired>,
    mode: Mode<'_>,
    progress: &mut Progress,
) {
    progress.findings = R::check(want);
    if matches!(mode, Mode::Check) {
        return;
    }
    let have = match reconciler.observe(want, context).instrument(info_span!("observe")).await {
        Ok(have) => have,
        Err(finding) => return progress.findings.push(finding),
    };
    let mut plan = R::plan(want, &have);
    progress.findings.append(&mut plan.findings);
    if progress.has_error() {
        // What was refused may have been meant to take over from what would be deleted.
        plan.prune.clear();
    }
    progress.actions = plan.steps().map(|step| step.action.clone()).collect();
    let Mode::Apply(fence) = mode else { return };

    let mut applier = Applier { reconciler, want, have: &have, fence, progress, next_action: 0 };
    for group in &plan.groups {
        applier.apply(group).await;
    }
    for change in &plan.follow_ups {
        applier.make(change).instrument(info_span!("follow up")).await;
    }
    if !applier.progress.has_error() {
        applier.apply(&plan.prune).await;
    }
}

struct Applier<'a, R: Reconciler> {
    reconciler: &'a R,
    want: &'a R::Desired,
    have: &'a R::Observed,
    fence: Option<&'a dyn Fence>,
    progress: &'a mut Progress,
    next_action: usize,
}

impl<R: Reconciler> Applier<'_, R> {
    /// Takes the steps in order, until one fails.
    async fn apply(&mut self, steps: &[Step<R::Change>]) {
        let first = self.next_action;
        self.next_action += steps.len();
        for (index, step) in (first..).zip(steps) {
            if !self.make(&step.change).instrument(info_span!("apply", action = %step.action)).await {
                return;
            }
            self.progress.actions[index].done = true;
        }
    }

    /// Returns whether the change was made.
    async fn make(&mut self, change: &R::Change) -> bool {
        let outcome = match self.fence {
            Some(fence) if !fence.holds() => Err(Code::TIMED_OUT.finding("the lease on this target ran out")),
            _ => self.reconciler.apply(self.want, self.have, change).await,
        };
        let is_made = outcome.is_ok();
        self.progress.findings.extend(outcome.unwrap_or_else(Vec::from));
        is_made
    }
}

#[cfg(test)]
mod tests;
