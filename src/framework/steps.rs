//! The order of one run: check, observe, plan, count the deletions, apply. The only place that decides whether to write.

use std::collections::BTreeSet;

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tracing::{Instrument, info_span};

use super::{
    Plan, Risk, TargetInfo,
    plan::{Deletions, Step},
    reconciler::{Context, Reconciler, ReconcilerKind, RunOptions},
};
use crate::{
    k8s::write::Permit,
    model::{Action, Code, DataVersion, Facts, Finding, FinishedOrder, Verb},
    waves::Disruption,
};

/// Keeps a change from deleting too much.
pub trait Brake: Sync {
    /// The brake is told all that a plan without errors would delete. That happens before the first write, and in a dry
    /// run too.
    fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>>;

    /// The brake is asked before the first step that has a risk. A finding holds back all such steps.
    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>>;

    /// The brake is asked again before each later deletion. A finding holds back the rest.
    fn reconsider(&self) -> BoxFuture<'_, Option<Finding>> {
        async { None }.boxed()
    }
}

/// What a fence is told of a plan.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub written_from: &'a BTreeSet<DataVersion>,
    pub disruption: Option<&'a Disruption>,
    /// The plan creates an object, which may be one that somebody has deleted.
    pub creates: bool,
    pub facts: &'a Facts,
}

/// A fence can take away a run's right to write.
pub trait Fence: Sync {
    /// The fence is asked only once there is something to write, since a run can wait for hours. A finding keeps the
    /// whole plan back.
    fn objection<'a>(&'a self, proposal: Proposal<'a>) -> BoxFuture<'a, Option<Finding>>;

    /// Tells, before each write, whether this run still has the target to itself.
    fn has_lease(&self) -> bool;
}

/// What a run may do to the world.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    None,
    Read,
    /// The run reads, and also records the plan's observations.
    Note,
    Write(&'a dyn Fence),
}

#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub access: Access<'a>,
    pub brake: Option<&'a dyn Brake>,
}

/// What a run has done so far. It is kept outside the run's future, so that a run that is cut short still has a report.
#[derive(Default)]
pub(super) struct RunProgress {
    pub actions: Vec<Action>,
    pub findings: Vec<Finding>,
    pub facts: Facts,
    pub finished_orders: Vec<FinishedOrder>,
    pub due: Option<Timestamp>,
    pub shows_all_steps: bool,
    pub replaces_pods: bool,
    pub is_settled: bool,
}

impl RunProgress {
    /// Warns of each revocation that was not carried out. `revocations` pairs each action with words for the access
    /// that remains without it.
    fn warn_of_lingering(&mut self, revocations: Vec<(Action, String)>) {
        if self.has(Code::DELETIONS_COUNTING) {
            return;
        }
        let cause = if self.has(Code::DELETIONS_HELD) {
            "the deletion brake holds the revocation"
        } else if self.has_error() {
            "the run has failed before the revocation"
        } else {
            "the target is held"
        };
        let done = BTreeSet::from_iter(self.actions.iter().filter(|action| action.done).map(Action::object));
        for (action, lingering) in revocations {
            if !done.contains(&action.object()) {
                self.findings.push(Code::ACCESS_LINGERS.finding(format!("{lingering}, because {cause}")));
            }
        }
    }

    /// Moves into the report what a plan says whether or not its steps are taken.
    fn take_from<C>(&mut self, plan: &mut Plan<C>) {
        self.findings.append(&mut plan.findings);
        self.facts = std::mem::take(&mut plan.facts);
        self.finished_orders = std::mem::take(&mut plan.finished_orders);
        self.due = plan.due;
        self.shows_all_steps = !plan.is_put_off;
        self.replaces_pods = plan.disruption.is_some();
    }

    /// Adds the findings of one change, whether it was made or has failed.
    fn add_outcome(&mut self, outcome: Result<Vec<Finding>, Finding>) {
        match outcome {
            Ok(findings) => self.findings.extend(findings),
            Err(failure) => self.findings.push(failure),
        }
    }

    fn has(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| code.is_of(finding))
    }

    fn has_error(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }
}

pub(super) async fn reconcile<R: Reconciler>(
    reconciler: &R,
    want: &R::Desired,
    context: Context<'_, R::Desired>,
    terms: Terms<'_>,
    progress: &mut RunProgress,
) {
    let TargetInfo { findings, offline_findings, .. } = R::describe(want);
    progress.findings = findings;
    if matches!(terms.access, Access::None) {
        progress.findings.extend(offline_findings);
        return;
    }
    let RunOptions { history, is_first_run, .. } = context.options;
    let have = match reconciler.observe(want, context).instrument(info_span!("observe")).await {
        Ok(have) => have,
        Err(finding) => {
            progress.findings.push(finding);
            return;
        }
    };
    let mut plan = R::plan(want, &have);

    // Unrelated errors are set aside until the end, so that they hold no step back.
    let unrelated = std::mem::take(&mut plan.unrelated_errors);
    progress.findings.retain(|finding| !unrelated.contains(finding));

    let permit = || {
        let data_version = history.and_then(|(history, commit)| history.version(commit).ok());
        Permit::for_apply(data_version, is_first_run)
    };
    let revocations = revocations(&plan);
    execute(Planned { reconciler, want, have: &have, plan }, terms, permit, progress).await;
    if matches!(terms.access, Access::Note | Access::Write(_)) {
        progress.warn_of_lingering(revocations);
    }
    progress.findings.extend(unrelated);
}

/// Pairs each action that takes access away with words for the access that remains without it.
fn revocations<C>(plan: &Plan<C>) -> Vec<(Action, String)> {
    let mut revocations = Vec::new();
    for step in plan.steps() {
        if let Some(action) = &step.action
            && let Some(revocation) = &step.revocation
        {
            revocations.push((action.clone(), revocation.lingering.clone()));
        }
    }
    revocations
}

struct Planned<'a, R: Reconciler> {
    reconciler: &'a R,
    want: &'a R::Desired,
    have: &'a R::Observed,
    plan: Plan<R::Change>,
}

/// Reports a plan, and carries out as much of it as the terms allow.
async fn execute<R: Reconciler>(
    Planned { reconciler, want, have, mut plan }: Planned<'_, R>,
    Terms { access, brake }: Terms<'_>,
    permit: impl Fn() -> Permit,
    progress: &mut RunProgress,
) {
    progress.take_from(&mut plan);
    if progress.has_error() {
        plan.keep_only_safe_steps();
    }
    progress.actions = plan.actions().cloned().collect();

    let ReconcilerKind::Writer { prunes_at_once } = reconciler.info().kind else { return };
    let shows_all_deletions = !progress.has_error() && !plan.is_put_off;
    if shows_all_deletions
        && let Some(brake) = brake
        && let Err(finding) = brake.count(plan.deletions()).await
    {
        progress.findings.push(finding);
    }
    if matches!(access, Access::Note) {
        for observation in &plan.observations {
            progress.add_outcome(reconciler.apply(want, have, observation, permit()).await);
        }
    }

    let Access::Write(fence) = access else { return };
    if plan.steps().next().is_none() {
        return;
    }
    let proposal = Proposal {
        written_from: &plan.written_from,
        disruption: plan.disruption.as_ref(),
        creates: plan.actions().any(|action| action.verb == Verb::Create),
        facts: &progress.facts,
    };
    if let Some(objection) = fence.objection(proposal).await {
        if let Some(facts) = plan.facts_if_withheld {
            progress.facts = facts;
        }
        progress.findings.push(objection);
        return;
    }

    let brake = BrakeInRun {
        brake,
        state: BrakeState::NotAsked,
        reconsiders: !prunes_at_once,
        has_begun_well: !progress.has_error(),
    };
    let runner = StepRunner { reconciler, want, have, fence, permit: permit(), brake, progress, next_action: 0 };
    let is_all_done = runner.carry_out(&plan).await;
    if let Some(facts) = plan.facts_when_settled
        && is_all_done
        && !progress.has_error()
    {
        progress.facts = facts;
        progress.is_settled = true;
    }
}

#[derive(PartialEq)]
enum BrakeState {
    NotAsked,
    Released,
    Holding,
}

/// The brake, with what it has said in this run.
struct BrakeInRun<'a> {
    brake: Option<&'a dyn Brake>,
    state: BrakeState,
    reconsiders: bool,
    /// There was no error before the first write.
    has_begun_well: bool,
}

impl BrakeInRun<'_> {
    /// Whether a step that has a risk may be taken.
    async fn lets_through<C>(&mut self, step: &Step<C>, progress: &mut RunProgress) -> bool {
        // One revocation that fails must not leave everybody after it with their access.
        let stands_alone = step.revocation.is_some() && self.has_begun_well;
        if self.state == BrakeState::Holding || (progress.has_error() && !stands_alone) {
            return false;
        }
        let Some(brake) = self.brake else { return true };
        // A replacement is not reconsidered, since steps that depend on it may have been taken already.
        let is_deletion = step.risk.is_counted() && !step.has_verb(Verb::Replace);
        let obstacle = if self.state == BrakeState::NotAsked {
            brake.obstacle().await
        } else if is_deletion && self.reconsiders {
            brake.reconsider().await
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            self.state = BrakeState::Holding;
            progress.findings.push(obstacle);
            return false;
        }
        self.state = BrakeState::Released;
        true
    }
}

struct StepRunner<'a, R: Reconciler> {
    reconciler: &'a R,
    want: &'a R::Desired,
    have: &'a R::Observed,
    fence: &'a dyn Fence,
    permit: Permit,
    brake: BrakeInRun<'a>,
    progress: &'a mut RunProgress,
    /// The position, among the report's actions, of the first one of the next chain.
    next_action: usize,
}

impl<R: Reconciler> StepRunner<'_, R> {
    /// Returns whether every step was taken.
    async fn carry_out(mut self, plan: &Plan<R::Change>) -> bool {
        let mut is_all_done = true;
        for phase in &plan.phases {
            let has_succeeded = is_all_done && !self.progress.has_error();
            for chain in &phase.chains {
                let first_action = self.next_action;
                self.next_action += chain.iter().filter(|step| step.action.is_some()).count();
                if has_succeeded || !phase.needs_success {
                    is_all_done &= self.take_chain(chain, first_action).await;
                }
            }
        }
        is_all_done
    }

    /// Takes the steps in order until one fails, and passes over those that the brake holds. Returns whether all
    /// were taken.
    async fn take_chain(&mut self, chain: &[Step<R::Change>], first_action: usize) -> bool {
        let mut positions = first_action..;
        let mut is_all_done = true;
        for step in chain {
            let position = if step.action.is_some() { positions.next() } else { None };
            if step.risk != Risk::None && !self.brake.lets_through(step, self.progress).await {
                is_all_done = false;
                continue;
            }
            let span = match &step.action {
                Some(action) => info_span!("apply", %action),
                None => info_span!("note"),
            };
            if !self.make(&step.change).instrument(span).await {
                return false;
            }
            if let Some(position) = position {
                self.progress.actions[position].done = true;
            }
        }
        is_all_done
    }

    /// Returns whether the change was made.
    async fn make(&mut self, change: &R::Change) -> bool {
        let outcome = if self.fence.has_lease() {
            self.reconciler.apply(self.want, self.have, change, self.permit.clone()).await
        } else {
            Err(Code::TIMED_OUT.finding("the lease on this target ran out"))
        };
        let is_made = outcome.is_ok();
        self.progress.add_outcome(outcome);
        is_made
    }
}
