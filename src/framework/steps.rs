//! The order of one run: check, observe, plan, apply, prune. The only place that decides whether to write.

use std::collections::BTreeSet;

use futures::{FutureExt, future::BoxFuture};
use tracing::{Instrument, info_span};

use super::{
    Plan, Risk, TargetInfo,
    plan::Step,
    reconciler::{Context, Mandate, Reconciler},
};
use crate::{
    k8s::write::Permit,
    model::{Action, Code, Facts, Finding},
};

/// The objects that one run would delete or replace, as `Kind/name`.
#[derive(Clone, Default)]
pub struct Deletions {
    pub all: BTreeSet<String>,
    /// Those of them that need an approval, whatever the limit.
    pub with_data: BTreeSet<String>,
}

/// Told what a run would delete, once its other work is done, unless it has met an error.
pub trait Brake: Sync {
    /// A finding keeps all of the deletions back. In a dry run, `is_imminent` is false.
    fn judge(&self, deletions: Deletions, is_imminent: bool) -> BoxFuture<'_, Option<Finding>>;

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

/// What a run may do to the world.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    None,
    Read,
    Write(Option<&'a dyn Fence>),
}

#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub access: Access<'a>,
    pub brake: Option<&'a dyn Brake>,
}

/// Kept outside the run's future, so that a run that is cut short still tells what it did.
#[derive(Default)]
pub(super) struct Progress {
    pub actions: Vec<Action>,
    pub findings: Vec<Finding>,
    pub facts: Facts,
}

impl Progress {
    fn has_error(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }
}

pub(super) async fn reconcile<R: Reconciler>(
    reconciler: &R,
    want: &R::Desired,
    context: Context<'_, R::Desired>,
    Terms { access, brake }: Terms<'_>,
    progress: &mut Progress,
) {
    let TargetInfo { findings, offline_findings, .. } = R::describe(want);
    progress.findings = findings;
    if matches!(access, Access::None) {
        return progress.findings.extend(offline_findings);
    }
    let have = match reconciler.observe(want, context).instrument(info_span!("observe")).await {
        Ok(have) => have,
        Err(finding) => return progress.findings.push(finding),
    };
    let mut plan = R::plan(want, &have);
    progress.findings.append(&mut plan.findings);
    progress.facts = std::mem::take(&mut plan.facts);
    if progress.has_error() {
        // What was refused may have been meant to take over from what would be deleted.
        plan.prune.clear();
    }
    progress.actions = plan.steps().map(|step| step.action.clone()).collect();

    let mut applier = match access {
        Access::Write(Some(fence))
            if plan.has_writes()
                && let Some(objection) = fence.objection().await =>
        {
            progress.findings.push(objection);
            None
        }
        Access::Write(fence) => Some(Applier { reconciler, want, have: &have, fence, next_action: 0 }),
        _ => None,
    };
    if let Some(applier) = &mut applier
        && !applier.write(&plan, progress).await
    {
        return;
    }
    if progress.has_error() || plan.is_put_off {
        return;
    }
    let objects = |risks: &[Risk]| {
        plan.prune.iter().filter(|step| risks.contains(&step.risk)).map(|step| step.action.object()).collect()
    };
    let deletions =
        Deletions { all: objects(&[Risk::Destructive, Risk::LosesData]), with_data: objects(&[Risk::LosesData]) };
    let Mandate::Writer { prunes_at_once } = reconciler.info().mandate else { return };
    let obstacle = match brake {
        Some(brake) => brake.judge(deletions, applier.is_some()).await,
        None => None,
    };
    match (obstacle, applier) {
        (Some(obstacle), _) => progress.findings.push(obstacle),
        (None, Some(mut applier)) => {
            if applier.apply(&plan.prune, brake.filter(|_| !prunes_at_once), progress).await {
                applier.make_all(&plan.once_pruned, progress).await;
            }
        }
        (None, None) => {}
    }
}

struct Applier<'a, R: Reconciler> {
    reconciler: &'a R,
    want: &'a R::Desired,
    have: &'a R::Observed,
    fence: Option<&'a dyn Fence>,
    next_action: usize,
}

impl<R: Reconciler> Applier<'_, R> {
    /// All that comes before pruning. Returns whether all of it was done.
    async fn write(&mut self, plan: &Plan<R::Change>, progress: &mut Progress) -> bool {
        if !self.make_all(&plan.preparations, progress).await {
            return false;
        }
        let mut is_done = true;
        for group in &plan.groups {
            is_done &= self.apply(group, None, progress).await;
        }
        for change in &plan.follow_ups {
            self.make(change, progress).instrument(info_span!("follow up")).await;
        }
        is_done && !progress.has_error() && self.make_all(&plan.once_written, progress).await
    }

    /// Takes the steps in order, until one fails or `brake` stops them. Returns whether all were taken.
    async fn apply(&mut self, steps: &[Step<R::Change>], brake: Option<&dyn Brake>, progress: &mut Progress) -> bool {
        let first = self.next_action;
        self.next_action += steps.len();
        for (index, step) in (first..).zip(steps) {
            if let Some(brake) = brake.filter(|_| index > first)
                && let Some(obstacle) = brake.reconsider().await
            {
                progress.findings.push(obstacle);
                return false;
            }
            if !self.make(&step.change, progress).instrument(info_span!("apply", action = %step.action)).await {
                return false;
            }
            progress.actions[index].done = true;
        }
        true
    }

    async fn make_all(&self, changes: &[R::Change], progress: &mut Progress) -> bool {
        for change in changes {
            let known = progress.findings.len();
            let is_made = self.make(change, progress).instrument(info_span!("note")).await;
            if !is_made || progress.findings[known..].iter().any(Finding::is_error) {
                return false;
            }
        }
        true
    }

    /// Returns whether the change was made.
    async fn make(&self, change: &R::Change, progress: &mut Progress) -> bool {
        let outcome = match self.fence {
            Some(fence) if !fence.holds() => Err(Code::TIMED_OUT.finding("the lease on this target ran out")),
            _ => self.reconciler.apply(self.want, self.have, change, Permit::for_apply()).await,
        };
        let is_made = outcome.is_ok();
        progress.findings.extend(outcome.unwrap_or_else(Vec::from));
        is_made
    }
}
