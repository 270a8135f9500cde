//! What a reconciler wants done to one target.

use crate::model::{Action, Facts, Finding, Verb};

/// One write: as the report shows it, and as the reconciler carries it out.
pub struct Step<C> {
    pub action: Action,
    pub change: C,
    /// What the brake makes of it, if it stands under [`Plan::prune`].
    pub risk: Risk,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Risk {
    None,
    /// It counts against the limit.
    Destructive,
    /// It needs an approval, whatever the limit.
    LosesData,
}

impl<C> Step<C> {
    pub fn new(action: Action, change: C) -> Self {
        let risk = if matches!(action.verb, Verb::Delete | Verb::Replace) { Risk::Destructive } else { Risk::None };
        Self { risk, action, change }
    }
}

/// Its parts are carried out in the order in which they stand here. Only steps are actions.
pub struct Plan<C> {
    /// What must be stored before any step. A failure ends the run.
    pub preparations: Vec<C>,
    /// Run in order. A failed step ends its own group only.
    pub groups: Vec<Vec<Step<C>>>,
    /// What finishes earlier steps, of this run or another, and is no action of its own. It comes after all groups.
    pub follow_ups: Vec<C>,
    /// Made only if all groups are done.
    pub once_written: Vec<C>,
    /// Deletions of what is no longer wanted. They never follow an error or an undone step, and pass the brake.
    pub prune: Vec<Step<C>>,
    /// Made only if every step is done.
    pub once_pruned: Vec<C>,
    /// The steps are withheld until something else has happened, so their absence tells the brake nothing.
    pub is_put_off: bool,
    pub findings: Vec<Finding>,
    pub facts: Facts,
}

impl<C> Default for Plan<C> {
    fn default() -> Self {
        Self {
            facts: Facts::default(),
            preparations: Vec::new(),
            once_written: Vec::new(),
            once_pruned: Vec::new(),
            groups: Vec::new(),
            follow_ups: Vec::new(),
            prune: Vec::new(),
            is_put_off: false,
            findings: Vec::new(),
        }
    }
}

impl<C> Plan<C> {
    pub fn has_writes(&self) -> bool {
        let others = [&self.preparations, &self.follow_ups, &self.once_written, &self.once_pruned];
        self.steps().next().is_some() || others.iter().any(|changes| !changes.is_empty())
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step<C>> {
        self.groups.iter().flatten().chain(&self.prune)
    }
}
