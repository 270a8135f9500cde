//! What a reconciler wants done to one target.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    model::{Action, DataVersion, Facts, Finding, FinishedOrder, Verb},
    waves::Disruption,
};

/// One write, as the reconciler carries it out.
pub struct Step<C> {
    /// How the report shows it. Bookkeeping, such as a write to a record, is not shown.
    pub action: Option<Action>,
    pub change: C,
    pub risk: Risk,
    /// This is set for a step that takes somebody's access away.
    pub revocation: Option<Box<Revocation>>,
}

pub struct Revocation {
    /// The brake counts each holder once for a commit, over all targets.
    pub holder: String,
    /// A run that does not take the step reports these words, such as `user-a keeps edit in prod/shop`.
    pub lingering: String,
}

/// What the deletion brake makes of a step. It holds back either all steps that have a risk, or none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Risk {
    None,
    /// The step is not counted, but would do harm without the ones that are.
    Dependent,
    /// The step counts against the limit.
    Destructive,
    /// The step needs an approval, whatever the limit.
    LosesData,
}

impl Risk {
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Destructive | Self::LosesData)
    }
}

impl<C> Step<C> {
    /// A deletion or a replacement is destructive, and any other action has no risk.
    pub fn new(action: Action, change: C) -> Self {
        let risk = if matches!(action.verb, Verb::Delete | Verb::Replace) { Risk::Destructive } else { Risk::None };
        Self { action: Some(action), change, risk, revocation: None }
    }

    pub fn bookkeeping(change: C) -> Self {
        Self { action: None, change, risk: Risk::None, revocation: None }
    }

    pub fn with_risk(self, risk: Risk) -> Self {
        Self { risk, ..self }
    }

    pub fn map<D>(self, convert: impl FnOnce(C) -> D) -> Step<D> {
        Step { action: self.action, change: convert(self.change), risk: self.risk, revocation: self.revocation }
    }

    /// Returns the name under which [`Deletions`] lists the step.
    fn name_for_brake(&self) -> Option<String> {
        if self.risk == Risk::Destructive
            && let Some(revocation) = &self.revocation
        {
            return Some(format!("{}{}", Deletions::HOLDER, revocation.holder));
        }
        self.action.as_ref().map(Action::object)
    }

    pub fn has_verb(&self, verb: Verb) -> bool {
        self.action.as_ref().is_some_and(|action| action.verb == verb)
    }
}

/// Steps that are taken in order. One that fails ends its chain, and no other.
pub type Chain<C> = Vec<Step<C>>;

pub struct Phase<C> {
    /// The phase begins only if every earlier step was taken, and the run has met no error.
    pub needs_success: bool,
    pub chains: Vec<Chain<C>>,
}

/// The objects that a plan would delete or replace, as `Kind/name`.
#[derive(Clone, Default)]
pub struct Deletions {
    /// A revocation is listed by its holder, and not by its object.
    pub all: BTreeSet<String>,
    /// These deletions need an approval, whatever the limit.
    pub with_data: BTreeSet<String>,
}

impl Deletions {
    const HOLDER: &str = "the access of ";

    /// Whether other targets may count the same deletion.
    pub fn is_shared(deletion: &str) -> bool {
        deletion.starts_with(Self::HOLDER)
    }
}

pub struct Plan<C> {
    /// The phases are carried out in order.
    pub phases: Vec<Phase<C>>,
    /// Deletions that a later run will make. The brake counts them now, with the rest of their change.
    pub postponed: Vec<Step<C>>,
    /// The steps are withheld until something else has happened, so their absence tells the brake nothing.
    pub is_put_off: bool,
    pub findings: Vec<Finding>,
    /// Errors that concern none of the steps, and so hold none back. They may repeat those of `describe`.
    pub unrelated_errors: Vec<Finding>,
    /// Notes of what was seen, which change nothing that runs. They are made in place of the steps under a pause.
    pub observations: Vec<C>,
    pub facts: Facts,
    /// These facts are reported in place of `facts` if no step may be taken.
    pub facts_if_withheld: Option<Facts>,
    /// These facts are reported once all steps are taken. They are set only if the steps leave nothing to do, to wait
    /// for or to judge.
    pub facts_when_settled: Option<Facts>,
    /// This is set if the steps bring something new, and replace pods for it.
    pub disruption: Option<Disruption>,
    pub finished_orders: Vec<FinishedOrder>,
    /// The versions of the data that the live things were last written from, as far as they say.
    pub written_from: BTreeSet<DataVersion>,
    /// When a run would come to another result by the clock alone.
    pub due: Option<Timestamp>,
}

impl<C> Default for Plan<C> {
    fn default() -> Self {
        Self {
            phases: Vec::new(),
            postponed: Vec::new(),
            is_put_off: false,
            findings: Vec::new(),
            unrelated_errors: Vec::new(),
            observations: Vec::new(),
            facts: Facts::default(),
            facts_if_withheld: None,
            facts_when_settled: None,
            disruption: None,
            finished_orders: Vec::new(),
            written_from: BTreeSet::new(),
            due: None,
        }
    }
}

impl<C> Plan<C> {
    /// Adds a phase that is carried out whatever has come of the earlier ones.
    pub fn then(&mut self, chains: impl IntoIterator<Item = Chain<C>>) {
        self.phases.push(Phase { needs_success: false, chains: chains.into_iter().collect() });
    }

    /// Adds a phase that is carried out only if all has gone well so far.
    pub fn then_on_success(&mut self, chain: impl IntoIterator<Item = Step<C>>) {
        self.phases.push(Phase { needs_success: true, chains: vec![chain.into_iter().collect()] });
    }

    /// Says that a run which has taken every step needs no second run to find the target in sync.
    pub fn settles(mut self) -> Self {
        if self.postponed.is_empty() && !self.is_put_off {
            self.facts_when_settled = Some(self.facts.clone());
        }
        self
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step<C>> {
        self.phases.iter().flat_map(|phase| &phase.chains).flatten()
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps().filter_map(|step| step.action.as_ref())
    }

    pub fn deletions(&self) -> Deletions {
        let mut deletions = Deletions::default();
        for step in self.steps().chain(&self.postponed).filter(|step| step.risk.is_counted()) {
            let Some(name) = step.name_for_brake() else { continue };
            if step.risk == Risk::LosesData {
                deletions.with_data.insert(name.clone());
            }
            deletions.all.insert(name);
        }
        deletions
    }

    /// Keeps only the steps that may be taken despite an error. Nothing is deleted, since an object that was refused
    /// may have been meant to replace the deleted one.
    pub(super) fn keep_only_safe_steps(&mut self) {
        self.phases.retain(|phase| !phase.needs_success);
        for chain in self.phases.iter_mut().flat_map(|phase| &mut phase.chains) {
            chain.retain(|step| step.risk == Risk::None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_brake_counts_a_step_by_its_risk() {
        for (risk, holder, counted_as, needs_approval) in [
            (Risk::None, None, None, false),
            (Risk::Dependent, None, None, false),
            (Risk::Destructive, None, Some("Group/ops"), false),
            (Risk::Destructive, Some("ann"), Some("the access of ann"), false),
            (Risk::LosesData, Some("ann"), Some("Group/ops"), true),
        ] {
            let mut step = Step::new(Action::new(Verb::Delete, "Group", "ops", Vec::new()), ()).with_risk(risk);
            if let Some(holder) = holder {
                step.revocation = Some(Box::new(Revocation { holder: String::from(holder), lingering: String::new() }));
            }
            let mut plan = Plan::default();
            plan.then_on_success([step]);
            let deletions = plan.deletions();
            assert_eq!(deletions.all.first().map(String::as_str), counted_as, "{risk:?}");
            assert_eq!(!deletions.with_data.is_empty(), needs_approval, "{risk:?}");
        }
    }
}
