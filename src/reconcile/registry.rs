//! The reconcilers of this build, with their associated types hidden.

use std::{
    any::Any,
    fmt::{self, Debug},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};

use super::{
    Desired, Halt, Mode, Reconciler, Watch,
    run::{self, Progress},
};
use crate::{
    catalog::{Field, Schema, View},
    model::{Action, Finding, Target},
};

#[derive(Default)]
pub struct Registry(Vec<Box<dyn Registered>>);

impl Registry {
    pub fn add(&mut self, reconciler: impl Reconciler) {
        self.0.push(Box::new(Arc::new(reconciler)));
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|reconciler| reconciler.name())
    }

    /// The targets that a file of `schema` defines, and the reasons why it could not name others.
    pub(super) fn targets<'a>(&self, view: &View<'a>, file: Field<'a>, schema: &str) -> (Vec<Target>, Vec<Finding>) {
        let (mut targets, mut faults) = (Vec::new(), Vec::new());
        for reconciler in self.0.iter().filter(|reconciler| reconciler.defined_by().0 == schema) {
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

    pub(super) fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, target: &Target) -> Option<Desired> {
        let reconciler = self.0.iter().find(|reconciler| reconciler.name() == target.reconciler)?;
        Some(Desired(contained(|| reconciler.desired(view, file, &target.name))))
    }
}

/// A panic over one file must not take the others with it.
fn contained<T, E: From<Finding>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(run::panicked().into()))
}

trait Registered: Send + Sync {
    fn name(&self) -> &'static str;
    fn defined_by(&self) -> Schema;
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

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        R::targets(view, file)
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, name: &str) -> Result<Arc<dyn Runnable>, Halt> {
        Ok(Arc::new(Bound { reconciler: self.clone(), want: R::desired(view, file, name)? }))
    }
}

/// A desired state together with the reconciler that can bring it about.
pub(super) trait Runnable: Any + Debug + Send + Sync {
    fn wants_the_same_as(&self, other: &dyn Runnable) -> bool;
    fn cluster(&self) -> Option<&str>;
    fn watches(&self) -> Vec<Watch>;
    fn is_woken_by(&self, action: &Action) -> bool;
    fn run<'a>(&'a self, mode: Mode<'a>, progress: &'a mut Progress) -> BoxFuture<'a, ()>;
}

struct Bound<R: Reconciler> {
    reconciler: Arc<R>,
    want: R::Desired,
}

impl<R: Reconciler> Runnable for Bound<R> {
    fn wants_the_same_as(&self, other: &dyn Runnable) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| self.want == other.want)
    }

    fn cluster(&self) -> Option<&str> {
        R::cluster(&self.want)
    }

    fn watches(&self) -> Vec<Watch> {
        R::watches(&self.want)
    }

    fn is_woken_by(&self, action: &Action) -> bool {
        R::is_woken_by(&self.want, action)
    }

    fn run<'a>(&'a self, mode: Mode<'a>, progress: &'a mut Progress) -> BoxFuture<'a, ()> {
        run::reconcile(&*self.reconciler, &self.want, mode, progress).boxed()
    }
}

impl<R: Reconciler> Debug for Bound<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.want.fmt(f)
    }
}
