//! What a reconciler wants done to one target.

use crate::model::{Action, Finding, Verb};

/// One write: as the report shows it, and as the reconciler carries it out.
pub struct Step<C> {
    pub action: Action,
    pub change: C,
    /// Whether the brake counts it, if it stands under [`Plan::prune`].
    pub is_destructive: bool,
}

impl<C> Step<C> {
    pub fn new(action: Action, change: C) -> Self {
        Self { is_destructive: matches!(action.verb, Verb::Delete | Verb::Replace), action, change }
    }
}

pub struct Plan<C> {
    /// Run in order. A failed step ends its own group only.
    pub groups: Vec<Vec<Step<C>>>,
    /// What finishes earlier steps, of this run or another, and is no action of its own. It comes after all groups.
    pub follow_ups: Vec<C>,
    /// Deletions of what is no longer wanted. They come last, never follow an error, and pass the brake.
    pub prune: Vec<Step<C>>,
    pub findings: Vec<Finding>,
}

impl<C> Default for Plan<C> {
    fn default() -> Self {
        Self { groups: Vec::new(), follow_ups: Vec::new(), prune: Vec::new(), findings: Vec::new() }
    }
}

impl<C> Plan<C> {
    pub fn steps(&self) -> impl Iterator<Item = &Step<C>> {
        self.groups.iter().flatten().chain(&self.prune)
    }
}
