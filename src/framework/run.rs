//! One run of one target, from its desired state to its report.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;

use super::{
    Context,
    desired_state::DesiredState,
    reconciler::{NotRunnable, Origin, RunOptions},
    registry::panicked,
    steps::{Access, Brake, Fence, RunProgress, Terms},
    target::{Runnable, State},
    trust::Trust,
};
use crate::model::{Code, Commit, Finding, Report, Status, Target};

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// Judge the data alone.
    Check,
    /// Read the world, and say what would change.
    Plan,
    /// Plan a target that a pause keeps from being written. What is seen of its health is still noted.
    Paused,
    /// Plan unmerged data, which may reach only what is trusted.
    Preview(&'a Trust),
    /// Change the world.
    Apply(&'a dyn Fence),
}

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub desired_state: &'a DesiredState,
    pub commit: Option<&'a Commit>,
    pub mode: Mode<'a>,
    pub brake: Option<&'a dyn Brake>,
    pub options: RunOptions<'a>,
    pub timeout: Duration,
}

impl Run<'_> {
    /// Runs a target, and always ends in a report: a panic or a time-out fails this run alone. A target that is gone is
    /// in sync.
    pub async fn report(&self, target: &Target) -> Report {
        let desired = self.desired_state.desired(target);
        let mode = match self.mode {
            Mode::Apply(_) if desired.as_ref().is_some_and(|desired| !desired.is_applied) => Mode::Plan,
            mode => mode,
        };
        let finished = |progress| self.report_of(target, !matches!(mode, Mode::Apply(_)), progress);
        let Some(desired) = desired else { return finished(RunProgress::default()) };
        let runnable = match &desired.state {
            Ok(runnable) => &**runnable,
            Err(NotRunnable::Disabled(reason)) => {
                let progress = RunProgress { findings: vec![(**reason).clone()], ..RunProgress::default() };
                return Report { status: Status::Skipped, ..finished(progress) };
            }
            Err(NotRunnable::Faulty(findings)) => {
                return finished(RunProgress { findings: findings.clone(), ..RunProgress::default() });
            }
        };
        let trusted;
        let (refusals, origin) = match mode {
            Mode::Preview(trust) => {
                trusted = trust.desired(target);
                (trust.refusals(target, &desired), Origin::Unmerged(trusted.as_ref().map(|trusted| &trusted.state)))
            }
            _ => (Vec::new(), Origin::Merged),
        };
        let access = match mode {
            Mode::Apply(fence) => Access::Write(fence),
            Mode::Paused => Access::Note,
            Mode::Plan | Mode::Preview(_) if refusals.is_empty() => Access::Read,
            _ => Access::None,
        };
        let timeout =
            self.desired_state.registry.limits(&target.reconciler).map_or(self.timeout, |limits| limits.run_timeout);
        let mut progress = Run { timeout, ..*self }.run_guarded(runnable, origin, access).await;
        progress.findings.extend(refusals);
        progress.findings.extend(desired.still_on.iter().copied().map(half_adopted));
        finished(progress)
    }

    fn report_of(&self, target: &Target, is_dry_run: bool, progress: RunProgress) -> Report {
        Report {
            shadowed: self.desired_state.is_shadowed(target),
            written_by: self.desired_state.writer_of(target).map(String::from),
            owner: self.desired_state.owner(target),
            cluster: self.desired_state.registry.cluster_of(target).map(String::from),
            facts: progress.facts,
            finished_orders: progress.finished_orders,
            due: progress.due,
            shows_all_steps: progress.shows_all_steps,
            replaces_pods: progress.replaces_pods,
            is_settled: progress.is_settled,
            ..Report::new(target.clone(), self.commit.cloned(), is_dry_run, progress.actions, progress.findings)
        }
    }

    /// Runs a target as [`Self::report`] does, and marks the findings that the same run gives on `base`.
    pub async fn report_against(&self, base: &DesiredState, target: &Target) -> Report {
        let mut report = self.report(target).await;
        let begins_writing = base.is_shadowed(target) && self.desired_state.is_applied(target);
        let ends_writing = self.desired_state.is_shadowed(target) && base.is_applied(target);
        if !report.findings.is_empty() {
            let known = Run { desired_state: base, ..*self }.report(target).await.findings;
            for finding in &mut report.findings {
                finding.in_base = known.iter().any(|old| is_same_finding(old, finding));
            }
        }
        self.desired_state.excuse_what_comes_with(base, &mut report);
        if begins_writing {
            let message = "this change ends the shadowing, so trueup begins to write to this target";
            report.findings.push(Code::WRITING_BEGINS.finding(message));
        }
        if ends_writing {
            let message = "this change shadows the target, so trueup no longer writes to it";
            report.findings.push(Code::WRITING_ENDS.finding(message));
        }
        report
    }

    /// Runs the reconciler, and turns a panic or a time-out into a finding.
    async fn run_guarded(self, runnable: &dyn Runnable, origin: Origin<'_, State>, access: Access<'_>) -> RunProgress {
        let mut progress = RunProgress::default();
        let is_offered =
            &|endpoint: &_| if let Mode::Preview(trust) = self.mode { trust.offers(endpoint) } else { true };
        let catalog = self.desired_state.catalog();
        let is_dry_run = !matches!(access, Access::Write(_));
        let context =
            Context { catalog, management: self.desired_state, origin, is_dry_run, is_offered, options: self.options };
        let run =
            AssertUnwindSafe(runnable.run(context, Terms { access, brake: self.brake }, &mut progress)).catch_unwind();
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

/// The line does not count, since an edit above a fault moves it.
fn is_same_finding(one: &Finding, other: &Finding) -> bool {
    one.code == other.code && one.message == other.message && one.file == other.file
}

fn half_adopted(integration: &str) -> Finding {
    let message = "qontract-reconcile is switched off for only a part of this target, so neither tool does that part";
    Code::HALF_ADOPTED.finding(message).help(format!("add `{integration}` to `disable.integrations`"))
}

#[cfg(test)]
mod tests;
