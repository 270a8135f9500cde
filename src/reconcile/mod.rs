//! What a reconciler is, and everything that is the same for all of them.

mod adoption;
mod estate;
mod owner;
mod registry;
mod run;
mod steps;
mod trust;
mod watch;

use std::fmt::Debug;

pub use estate::Estate;
pub use registry::Registry;
pub use run::{Brake, Desired, Fence, Mode, Run};
pub use trust::{Endpoint, Trust};
pub use watch::{Objects, Watch};

use crate::{
    catalog::{Field, Schema, Snapshot, View},
    model::{Action, Code, Finding, Push, Verb},
};

/// Keeps one kind of target equal to its desired state. Only `observe` and `apply` do I/O, and only `apply` writes.
pub trait Reconciler: Send + Sync + 'static {
    /// The name in reports, subjects and `--only`.
    const NAME: &'static str;
    /// The schema of the files that define its targets.
    const DEFINED_BY: Schema;
    /// False for one that only tells what some other tool would do. Its runs are always dry runs.
    const WRITES: bool = true;
    /// The first step under `prune` does the work of all, so nothing can stop the others.
    const PRUNES_AT_ONCE: bool = false;
    /// It follows something that changes by itself. So a report that says nothing new is not published, and one that
    /// is rejected is looked at again.
    const IS_MONITOR: bool = false;
    /// Whether it reads files under `resources/`, which are otherwise not kept in memory.
    const READS_RESOURCES: bool = false;

    /// A commit wakes a target only if this differs.
    type Desired: PartialEq + Debug + Send + Sync + 'static;
    type Observed: Send + Sync;
    type Change: Send + Sync;

    /// The names of the targets that `file` defines. An error becomes a `catalog` report on the file.
    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding>;

    /// What `file` wants of the target `name`.
    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> Result<Self::Desired, Halt>;

    /// What there is to say without looking at the world. `trueup check` stops here.
    fn check(want: &Self::Desired) -> Vec<Finding>;

    /// For one whose runs are heavy: what to use in place of the worker's settings.
    fn pace(&self) -> Option<Pace> {
        None
    }

    /// False if its own settings let it only plan this target.
    fn may_apply(_want: &Self::Desired) -> bool {
        true
    }

    /// Every address that a run would dial, with the credentials that it would bring.
    fn endpoints(want: &Self::Desired) -> Vec<Endpoint>;

    /// The endpoints that a trusted revision offers to any target, whether or not one uses them yet.
    fn offered_endpoints(_trusted: &View<'_>) -> Vec<Endpoint> {
        Vec::new()
    }

    /// The cluster that a run mostly waits for. One cluster's targets get only some of a worker's slots.
    fn cluster(_want: &Self::Desired) -> Option<&str> {
        None
    }

    /// The objects whose changes wake the target. The engine does the watching.
    fn watches(_want: &Self::Desired) -> Vec<Watch> {
        Vec::new()
    }

    /// Whether `event` may concern any of its targets, so that most events need not ask each of them.
    fn hears(_event: Event<'_>) -> bool {
        false
    }

    /// Whether `event` changes an input of this target that cannot be watched.
    fn is_woken_by(_want: &Self::Desired, _event: Event<'_>) -> bool {
        false
    }

    /// Reads the world. A finding ends the run with no actions: a failed read, or an input to wait for.
    fn observe(
        &self,
        want: &Self::Desired,
        context: Context<'_, Self::Desired>,
    ) -> impl Future<Output = Result<Self::Observed, Finding>> + Send;

    fn plan(want: &Self::Desired, have: &Self::Observed) -> Plan<Self::Change>;

    /// Makes one change, and returns what it has to say about it. Must be safe to repeat after a crash.
    fn apply(
        &self,
        want: &Self::Desired,
        have: &Self::Observed,
        change: &Self::Change,
    ) -> impl Future<Output = Result<Vec<Finding>, Finding>> + Send;
}

#[derive(Clone, Copy)]
pub struct Pace {
    pub slots: usize,
    pub run_timeout: std::time::Duration,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Some run has carried this out.
    Done(&'a Action),
    /// To any repository.
    Pushed(&'a Push),
}

/// What a run knows beside its desired state.
pub struct Context<'a, D> {
    /// For look-ups that depend on what is live. A change to what they read wakes nobody.
    pub catalog: &'a Snapshot,
    pub origin: Origin<'a, D>,
    pub is_dry_run: bool,
}

pub enum Origin<'a, D> {
    Merged,
    /// Anyone may have written the desired state. With it comes what the trusted revision wants of the same target.
    Unmerged(Option<&'a D>),
}

impl<D> Origin<'_, D> {
    /// Whether the desired state is merged, or the trusted one `agrees` with it.
    pub fn vouches(&self, agrees: impl FnOnce(&D) -> bool) -> bool {
        match self {
            Self::Merged => true,
            Self::Unmerged(trusted) => trusted.is_some_and(agrees),
        }
    }
}

/// Why a target is not run at all.
#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    /// With the reason.
    Disabled(Finding),
    Faulty(Vec<Finding>),
}

impl Halt {
    /// For a target that `field` switches off.
    pub fn disabled_by(field: Field<'_>, reason: &str) -> Self {
        Self::Disabled(Code::DISABLED.finding(reason).at(&field.place()))
    }

    /// Stops for the reason that [`View::disables`] gives, if it gives one.
    pub fn if_disabled(reason: Option<Finding>) -> Result<(), Self> {
        reason.map_or(Ok(()), |reason| Err(Self::Disabled(reason)))
    }
}

impl From<Finding> for Halt {
    fn from(finding: Finding) -> Self {
        Self::Faulty(vec![finding])
    }
}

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
