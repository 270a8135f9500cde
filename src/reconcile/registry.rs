//! The reconcilers of this build, with their associated types hidden.

use std::{
    any::Any,
    fmt::{self, Debug},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};

use super::{
    Context, Desired, Endpoint, Event, Halt, Mode, Origin, Pace, Reconciler, Run, Watch,
    run::{self, SwitchedOff},
    steps::{self, Progress},
};
use crate::{
    catalog::{Field, PeerSwitches, Schema, Switches, View},
    config::{Adoption, Config, Restrict, Role},
    model::{Finding, Target},
};

pub struct Registry {
    reconcilers: Vec<Box<dyn Registered>>,
    restrict: Restrict,
    pub(super) adoption: Vec<Adoption>,
    /// The reconcilers that the settings do not turn on.
    dormant: Vec<&'static str>,
    /// Whether `resources/` is read although no reconciler needs it.
    pub keeps_resources: bool,
}

impl Registry {
    pub fn new(config: &Config) -> Self {
        Self {
            reconcilers: Vec::new(),
            restrict: config.restrict.clone(),
            adoption: config.adoption.clone(),
            dormant: Vec::new(),
            keeps_resources: false,
        }
    }

    pub fn add(&mut self, reconciler: impl Reconciler) {
        self.reconcilers.push(Box::new(Arc::new(reconciler)));
    }

    /// Notes a reconciler that is off, so that an adoption rule may still name it.
    pub fn add_dormant(&mut self, name: &'static str) {
        self.dormant.push(name);
    }

    /// Those that are off too.
    pub fn all_names(&self) -> Vec<&'static str> {
        self.names().chain(self.dormant.iter().copied()).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.reconcilers.iter().map(|reconciler| reconciler.name())
    }

    /// The targets that a file of `schema` defines, and the reasons why it could not name others.
    pub(super) fn targets<'a>(&self, view: &View<'a>, file: Field<'a>, schema: &str) -> (Vec<Target>, Vec<Finding>) {
        let (mut targets, mut faults) = (Vec::new(), Vec::new());
        for reconciler in self.reconcilers.iter().filter(|reconciler| reconciler.defined_by().0 == schema) {
            match contained(|| reconciler.targets(view, file)) {
                Ok(names) if names.iter().any(|name| name.len() > Target::MAX_NAME_BYTES) => {
                    faults.push(file.invalid(&format!(
                        "gives a target a `name` longer than the limit of {} bytes",
                        Target::MAX_NAME_BYTES
                    )));
                }
                Ok(names) => targets.extend(names.iter().map(|name| Target::new(reconciler.name(), name))),
                Err(fault) if faults.contains(&fault) => {}
                Err(fault) => faults.push(fault),
            }
        }
        (targets, faults)
    }

    pub(super) fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, target: &Target, role: Role) -> Option<Desired> {
        let reconciler = self.named(&target.reconciler)?;
        let allowed = |runnable: Arc<dyn Runnable>| {
            let refusal = runnable.endpoints().iter().find_map(|endpoint| endpoint.refusal(&self.restrict));
            refusal.map_or(Ok(runnable), |refusal| Err(refusal.at(&file.place()).into()))
        };
        let read = |peers| {
            view.replace_switches(Switches::new(reconciler.name(), peers));
            let state = contained(|| reconciler.desired(view, file, &target.name)).and_then(allowed);
            (state, view.replace_switches(Switches::default()))
        };
        let role = if reconciler.writes() { role } else { Role::Shadow };
        let takes_over = role == Role::TakeOver;
        let (state, switches) = read(if takes_over { PeerSwitches::Ignored } else { PeerSwitches::Obeyed });
        let (off, on) = (switches.integrations(true), switches.integrations(false));
        let is_switched_off = matches!(state, Err(Halt::Disabled(_))) || !takes_over && !off.is_empty();
        let switched_off = is_switched_off.then(|| {
            view.replace_switches(Switches::all_ignored());
            let if_on = contained(|| reconciler.desired(view, file, &target.name));
            Arc::new(SwitchedOff { peer_integration: off.first().copied().filter(|_| reconciler.writes()), if_on })
        });
        let is_taken = takes_over && !off.is_empty();
        Some(Desired {
            is_applied: (role == Role::Apply || is_taken && on.is_empty())
                && state.as_ref().ok().is_none_or(|runnable| runnable.may_apply()),
            still_on: if is_taken { on } else { Vec::new() },
            switched_off,
            state,
        })
    }

    pub fn pace(&self, name: &str) -> Option<Pace> {
        self.named(name)?.pace()
    }

    pub fn is_monitor(&self, name: &str) -> bool {
        self.named(name).is_some_and(Registered::is_monitor)
    }

    /// The folders of the repository that are read.
    pub(super) fn folders(&self) -> impl Iterator<Item = &'static str> {
        let reads_resources =
            self.keeps_resources || self.reconcilers.iter().any(|reconciler| reconciler.reads_resources());
        ["data", ".trueup"].into_iter().chain(reads_resources.then_some("resources"))
    }

    fn named(&self, name: &str) -> Option<&dyn Registered> {
        self.reconcilers.iter().find(|reconciler| reconciler.name() == name).map(|reconciler| &**reconciler)
    }

    pub(super) fn hears(&self, name: &str, event: Event<'_>) -> bool {
        self.named(name).is_some_and(|reconciler| reconciler.hears(event))
    }

    pub(super) fn offered_endpoints(&self, trusted: &View<'_>) -> Vec<Endpoint> {
        self.reconcilers.iter().flat_map(|reconciler| reconciler.offered_endpoints(trusted)).collect()
    }
}

/// A panic over one file must not take the others with it.
fn contained<T, E: From<Finding>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(run::panicked().into()))
}

trait Registered: Send + Sync {
    fn name(&self) -> &'static str;
    fn defined_by(&self) -> Schema;
    fn writes(&self) -> bool;
    fn is_monitor(&self) -> bool;
    fn reads_resources(&self) -> bool;
    fn pace(&self) -> Option<Pace>;
    fn hears(&self, event: Event<'_>) -> bool;
    fn offered_endpoints(&self, trusted: &View<'_>) -> Vec<Endpoint>;
    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding>;
    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> Result<Arc<dyn Runnable>, Halt>;
}

impl<R: Reconciler> Registered for Arc<R> {
    fn name(&self) -> &'static str {
        R::NAME
    }

    fn defined_by(&self) -> Schema {
        R::DEFINED_BY
    }

    fn writes(&self) -> bool {
        R::WRITES
    }

    fn is_monitor(&self) -> bool {
        R::IS_MONITOR
    }

    fn reads_resources(&self) -> bool {
        R::READS_RESOURCES
    }

    fn pace(&self) -> Option<Pace> {
        R::pace(self)
    }

    fn hears(&self, event: Event<'_>) -> bool {
        R::hears(event)
    }

    fn offered_endpoints(&self, trusted: &View<'_>) -> Vec<Endpoint> {
        R::offered_endpoints(trusted)
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        R::targets(self, view, file)
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> Result<Arc<dyn Runnable>, Halt> {
        Ok(Arc::new(Bound { reconciler: self.clone(), want: R::desired(self, view, file, name)? }))
    }
}

/// A desired state together with the reconciler that can bring it about.
pub(super) trait Runnable: Any + Debug + Send + Sync {
    fn wants_the_same_as(&self, other: &dyn Runnable) -> bool;
    fn cluster(&self) -> Option<&str>;
    fn watches(&self) -> Vec<Watch>;
    fn may_apply(&self) -> bool;
    fn endpoints(&self) -> Vec<Endpoint>;
    fn is_woken_by(&self, event: Event<'_>) -> bool;
    fn run<'a>(
        &'a self,
        run: Run<'a>,
        trusted: Option<&'a dyn Runnable>,
        progress: &'a mut Progress,
    ) -> BoxFuture<'a, ()>;
}

struct Bound<R: Reconciler> {
    reconciler: Arc<R>,
    want: R::Desired,
}

impl<R: Reconciler> Runnable for Bound<R> {
    fn wants_the_same_as(&self, other: &dyn Runnable) -> bool {
        Self::want_of(other) == Some(&self.want)
    }

    fn cluster(&self) -> Option<&str> {
        R::cluster(&self.want)
    }

    fn watches(&self) -> Vec<Watch> {
        R::watches(&self.want)
    }

    fn may_apply(&self) -> bool {
        R::may_apply(&self.want)
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        R::endpoints(&self.want)
    }

    fn is_woken_by(&self, event: Event<'_>) -> bool {
        R::is_woken_by(&self.want, event)
    }

    fn run<'a>(
        &'a self,
        run: Run<'a>,
        trusted: Option<&'a dyn Runnable>,
        progress: &'a mut Progress,
    ) -> BoxFuture<'a, ()> {
        let origin = match run.mode {
            Mode::Preview(_) => Origin::Unmerged(trusted.and_then(Self::want_of)),
            _ => Origin::Merged,
        };
        steps::reconcile(
            &*self.reconciler,
            &self.want,
            Context { catalog: run.estate.catalog(), origin, is_dry_run: !matches!(run.mode, Mode::Apply(_)) },
            run,
            progress,
        )
        .boxed()
    }
}

impl<R: Reconciler> Bound<R> {
    fn want_of(other: &dyn Runnable) -> Option<&R::Desired> {
        (other as &dyn Any).downcast_ref::<Self>().map(|other| &other.want)
    }
}

impl<R: Reconciler> Debug for Bound<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.want.fmt(f)
    }
}
