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
    /// Is told all that a plan would delete, before its first write and in a dry run too, unless it has an error.
    fn count(&self, deletions: Deletions) -> BoxFuture<'_, Result<(), Finding>>;

    /// Is asked before the first step that has a risk. A finding holds back all such steps.
    fn obstacle(&self) -> BoxFuture<'_, Option<Finding>>;

    /// Is asked again before each later deletion. A finding holds back the rest.
    fn reconsider(&self) -> BoxFuture<'_, Option<Finding>> {
        async { None }.boxed()
    }
}

/// What a fence is told of a plan.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub written_from: &'a BTreeSet<DataVersion>,
    pub disruption: Option<&'a Disruption>,
    /// It creates an object, which may be one that somebody has deleted.
    pub creates: bool,
    pub facts: &'a Facts,
}

/// What can take away a run's right to write.
pub trait Fence: Sync {
    /// Asked once there is something to write, since a run can wait for hours. A finding keeps the whole plan back.
    fn objection<'a>(&'a self, proposal: Proposal<'a>) -> BoxFuture<'a, Option<Finding>>;

    /// Asked before each write whether this run still has the target to itself.
    fn holds(&self) -> bool;
}

/// What a run may do to the world.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    None,
    Read,
    /// It also notes what it has seen.
    Note,
    Write(&'a dyn Fence),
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
    pub finished_orders: Vec<FinishedOrder>,
    pub due: Option<Timestamp>,
    pub shows_all_steps: bool,
    pub replaces_pods: bool,
    pub is_settled: bool,
}

impl Progress {
    /// `revocations` has each action that takes access away, with what is so while it is not done.
    fn warn_of_lingering(&mut self, revocations: Vec<(Action, String)>) {
        let has = |code: Code| self.findings.iter().any(|finding| code.is_of(finding));
        let cause = if has(Code::DELETIONS_COUNTING) {
            return;
        } else if has(Code::DELETIONS_HELD) {
            "the deletion brake holds the revocation"
        } else if self.has_error() {
            "the run has failed before the revocation"
        } else {
            "the target is held"
        };
        let done = BTreeSet::from_iter(self.actions.iter().filter(|action| action.done).map(Action::object));
        let lingering = revocations.into_iter().filter(|(action, _)| !done.contains(&action.object()));
        self.findings
            .extend(lingering.map(|(_, words)| Code::ACCESS_LINGERS.finding(format!("{words}, because {cause}"))));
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
    progress: &mut Progress,
) {
    let TargetInfo { findings, offline_findings, .. } = R::describe(want);
    progress.findings = findings;
    if matches!(terms.access, Access::None) {
        return progress.findings.extend(offline_findings);
    }
    let RunOptions { history, is_first_run, .. } = context.options;
    let have = match reconciler.observe(want, context).instrument(info_span!("observe")).await {
        Ok(have) => have,
        Err(finding) => return progress.findings.push(finding),
    };
    let mut plan = R::plan(want, &have);
    let unrelated = std::mem::take(&mut plan.unrelated_errors);
    progress.findings.retain(|finding| !unrelated.contains(finding));
    let permit = || Permit::for_apply(history.and_then(|(history, commit)| history.version(commit).ok()), is_first_run);
    let revoking = |step: &Step<_>| Some((step.action.clone()?, step.revocation.as_ref()?.lingering.clone()));
    let revocations = Vec::from_iter(plan.steps().filter_map(revoking));
    follow(Planned { reconciler, want, have: &have, plan }, terms, permit, progress).await;
    if matches!(terms.access, Access::Note | Access::Write(_)) {
        progress.warn_of_lingering(revocations);
    }
    progress.findings.extend(unrelated);
}

struct Planned<'a, R: Reconciler> {
    reconciler: &'a R,
    want: &'a R::Desired,
    have: &'a R::Observed,
    plan: Plan<R::Change>,
}

async fn follow<R: Reconciler>(
    Planned { reconciler, want, have, mut plan }: Planned<'_, R>,
    Terms { access, brake }: Terms<'_>,
    permit: impl Fn() -> Permit,
    progress: &mut Progress,
) {
    progress.findings.append(&mut plan.findings);
    progress.facts = std::mem::take(&mut plan.facts);
    progress.finished_orders = std::mem::take(&mut plan.finished_orders);
    progress.due = plan.due;
    progress.shows_all_steps = !plan.is_put_off;
    progress.replaces_pods = plan.disruption.is_some();
    if progress.has_error() {
        plan.keep_only_safe_steps();
    }
    progress.actions = plan.actions().cloned().collect();

    let ReconcilerKind::Writer { prunes_at_once } = reconciler.info().kind else { return };
    let shows_all_deletions = !progress.has_error() && !plan.is_put_off;
    if let Some(brake) = brake.filter(|_| shows_all_deletions) {
        progress.findings.extend(brake.count(plan.deletions()).await.err());
    }
    for note in plan.observations.iter().filter(|_| matches!(access, Access::Note)) {
        progress.findings.extend(reconciler.apply(want, have, note, permit()).await.unwrap_or_else(Vec::from));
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
        return progress.findings.push(objection);
    }
    let braking = Braking {
        brake,
        state: BrakeState::NotAsked,
        reconsiders: !prunes_at_once,
        has_begun_well: !progress.has_error(),
    };
    let applier = Applier { reconciler, want, have, fence, permit: permit(), braking, progress, next_action: 0 };
    let is_all_done = applier.carry_out(&plan).await;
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
struct Braking<'a> {
    brake: Option<&'a dyn Brake>,
    state: BrakeState,
    reconsiders: bool,
    /// There was no error before the first write.
    has_begun_well: bool,
}

impl Braking<'_> {
    /// Whether a step that has a risk may be taken.
    async fn lets_through<C>(&mut self, step: &Step<C>, progress: &mut Progress) -> bool {
        // One revocation that fails must not leave everybody after it with their access.
        let stands_alone = step.revocation.is_some() && self.has_begun_well;
        if self.state == BrakeState::Holding || progress.has_error() && !stands_alone {
            return false;
        }
        let Some(brake) = self.brake else { return true };
        // A replacement is not reconsidered, since steps that depend on it may have been taken already.
        let is_deletion = step.risk.is_counted() && !step.has_verb(Verb::Replace);
        let obstacle = match self.state {
            BrakeState::NotAsked => brake.obstacle().await,
            _ if is_deletion && self.reconsiders => brake.reconsider().await,
            _ => None,
        };
        self.state = if obstacle.is_some() { BrakeState::Holding } else { BrakeState::Released };
        progress.findings.extend(obstacle);
        self.state == BrakeState::Released
    }
}

struct Applier<'a, R: Reconciler> {
    reconciler: &'a R,
    want: &'a R::Desired,
    have: &'a R::Observed,
    fence: &'a dyn Fence,
    permit: Permit,
    braking: Braking<'a>,
    progress: &'a mut Progress,
    /// The position, among the report's actions, of the first one of the next chain.
    next_action: usize,
}

impl<R: Reconciler> Applier<'_, R> {
    /// Returns whether every step was taken.
    async fn carry_out(mut self, plan: &Plan<R::Change>) -> bool {
        let mut is_all_done = true;
        for phase in &plan.phases {
            let has_succeeded = is_all_done && !self.progress.has_error();
            for chain in &phase.chains {
                let first_action = self.next_action;
                self.next_action += chain.iter().filter(|step| step.action.is_some()).count();
                if has_succeeded || !phase.needs_success {
                    is_all_done &= self.take(chain, first_action).await;
                }
            }
        }
        is_all_done
    }

    /// Takes the steps in order until one fails, and passes over those that the brake holds. Returns whether all
    /// were taken.
    async fn take(&mut self, chain: &[Step<R::Change>], first_action: usize) -> bool {
        let mut positions = first_action..;
        let mut is_all_done = true;
        for step in chain {
            let position = step.action.as_ref().and_then(|_| positions.next());
            if step.risk != Risk::None && !self.braking.lets_through(step, self.progress).await {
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
        let outcome = if self.fence.holds() {
            self.reconciler.apply(self.want, self.have, change, self.permit.clone()).await
        } else {
            Err(Code::TIMED_OUT.finding("the lease on this target ran out"))
        };
        let is_made = outcome.is_ok();
        self.progress.findings.extend(outcome.unwrap_or_else(Vec::from));
        is_made
    }
}
