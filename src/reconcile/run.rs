//! One run of one target, from its desired state to its report.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{Endpoint, Estate, Event, Halt, Trust, Watch, registry::Runnable, steps::Progress};
use crate::model::{Code, Commit, Finding, Report, Status, Target};

const HALF_ADOPTED: Code = Code::warning("half-adopted");

/// Told what a run would delete, once its other work is done, unless it has met an error.
pub trait Brake: Sync {
    /// A finding keeps all of the deletions back. In a dry run, `is_imminent` is false.
    fn judge(&self, deletions: BTreeSet<String>, is_imminent: bool) -> BoxFuture<'_, Option<Finding>>;

    /// Asked between the deletions that it has let through. A finding keeps the rest back.
    fn reconsider(&self) -> BoxFuture<'_, Option<Finding>> {
        async { None }.boxed()
    }
}

/// What can take away a run's right to write.
pub trait Fence: Sync {
    /// Asked once there is something to write, since a run can wait for hours. A finding keeps the whole plan back.
    fn objection(&self) -> BoxFuture<'_, Option<Finding>>;

    /// Asked before each write whether this run still has the target to itself.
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
pub struct Desired {
    pub(super) state: State,
    pub(super) switched_off: Option<Arc<SwitchedOff>>,
    /// False if its runs are always dry: it is shadowed, or its reconciler only validates.
    pub is_applied: bool,
    /// The integrations of qontract-reconcile that keep it shadowed, though others are switched off.
    pub(super) still_on: Vec<&'static str>,
}

type State = Result<Arc<dyn Runnable>, Halt>;

/// The data switches a target off, wholly or in part.
#[derive(Debug)]
pub(super) struct SwitchedOff {
    /// The name of qontract-reconcile's that does so, if its reconciler could have taken over from that integration.
    pub peer_integration: Option<&'static str>,
    /// What it would want otherwise. A change to that must not pass unseen.
    pub if_on: State,
}

fn is_same(one: &State, other: &State) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => Arc::ptr_eq(one, other) || one.wants_the_same_as(&**other),
        (Err(Halt::Disabled(one)), Err(Halt::Disabled(other))) => one.message == other.message,
        (Err(one), Err(other)) => one == other,
        _ => false,
    }
}

impl PartialEq for SwitchedOff {
    fn eq(&self, other: &Self) -> bool {
        self.peer_integration == other.peer_integration && is_same(&self.if_on, &other.if_on)
    }
}

impl Desired {
    /// The integration of qontract-reconcile whose name switches this target off, wholly or in part.
    pub fn disabled_as(&self) -> Option<&'static str> {
        self.switched_off.as_ref()?.peer_integration
    }

    /// Why it cannot be run at all.
    pub fn faults(&self) -> &[Finding] {
        match &self.state {
            Err(Halt::Faulty(faults)) => faults,
            _ => &[],
        }
    }

    pub fn faulty(findings: Vec<Finding>) -> Self {
        Self { state: Err(Halt::Faulty(findings)), switched_off: None, is_applied: true, still_on: Vec::new() }
    }

    pub fn cluster(&self) -> Option<&str> {
        self.state.as_ref().ok()?.cluster()
    }

    pub fn watches(&self) -> Vec<Watch> {
        self.state.as_ref().map(|runnable| runnable.watches()).unwrap_or_default()
    }

    pub fn is_woken_by(&self, event: Event<'_>) -> bool {
        self.state.as_ref().is_ok_and(|runnable| runnable.is_woken_by(event))
    }

    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        self.state.as_ref().map(|runnable| runnable.endpoints()).unwrap_or_default()
    }
}

impl PartialEq for Desired {
    fn eq(&self, other: &Self) -> bool {
        (self.is_applied, &self.still_on) == (other.is_applied, &other.still_on)
            && self.switched_off == other.switched_off
            && is_same(&self.state, &other.state)
    }
}

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub estate: &'a Estate,
    pub commit: Option<&'a Commit>,
    pub mode: Mode<'a>,
    pub brake: Option<&'a dyn Brake>,
    pub timeout: Duration,
}

impl Run<'_> {
    /// Always ends in a report: a panic or a time-out fails this run alone. A target that is gone is in sync.
    pub async fn report(&self, target: &Target) -> Report {
        let desired = self.estate.desired(target);
        let mode = match self.mode {
            Mode::Apply(_) if desired.is_some_and(|desired| !desired.is_applied) => Mode::Plan,
            mode => mode,
        };
        let finished = |Progress { actions, findings }| {
            let report =
                Report::new(target.clone(), self.commit.cloned(), !matches!(mode, Mode::Apply(_)), actions, findings);
            Report { owner: self.estate.owner(target), cluster: self.estate.cluster(target), ..report }
        };
        let Some(desired) = desired else { return finished(Progress::default()) };
        let runnable = match &desired.state {
            Ok(runnable) => &**runnable,
            Err(Halt::Disabled(reason)) => {
                let progress = Progress { findings: vec![reason.clone()], ..Progress::default() };
                return Report { status: Status::Skipped, ..finished(progress) };
            }
            Err(Halt::Faulty(findings)) => {
                return finished(Progress { findings: findings.clone(), ..Progress::default() });
            }
        };
        let (refusals, trusted) = match mode {
            Mode::Preview(trust) => (
                trust.refusals(target, desired),
                trust.desired(target).and_then(|trusted| trusted.state.as_deref().ok()),
            ),
            _ => (Vec::new(), None),
        };
        let timeout = self.estate.registry.pace(&target.reconciler).map_or(self.timeout, |pace| pace.run_timeout);
        let mut progress = Run { mode: if refusals.is_empty() { mode } else { Mode::Check }, timeout, ..*self }
            .contained(runnable, trusted)
            .await;
        progress.findings.extend(refusals);
        progress.findings.extend(desired.still_on.iter().map(|integration| {
            HALF_ADOPTED
                .finding(
                    "qontract-reconcile is switched off for only a part of this target, so neither tool does that part",
                )
                .help(format!("add `{integration}` to `disable.integrations`"))
        }));
        finished(progress)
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

    async fn contained(self, runnable: &dyn Runnable, trusted: Option<&dyn Runnable>) -> Progress {
        let mut progress = Progress::default();
        let run = AssertUnwindSafe(runnable.run(self, trusted, &mut progress)).catch_unwind();
        match tokio::time::timeout(self.timeout, run).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => progress.findings.push(panicked()),
            Err(_) => {
                let limit = humantime::format_duration(self.timeout);
                let finding = Code::TIMED_OUT.finding(format!("the run was stopped after {limit}"));
                progress.findings.push(finding.help("if it needs longer, raise run_timeout in the settings"));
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

#[cfg(test)]
mod tests;
