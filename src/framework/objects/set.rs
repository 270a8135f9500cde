//! A reconciler that only keeps a set of objects in a namespace. An [`ObjectSet`] says what those objects are.

use std::{fmt::Debug, hash::Hash};

use super::{
    keeper::{ObjectKeeper, Observed},
    scope::{Rendering, Scope},
};
use crate::{
    catalog::{Field, View},
    framework::{Context, Info, NotRunnable, Plan, Reconciler, TargetInfo, Topic},
    k8s::{change::Change, ownership::Signature, write::Permit},
    model::Finding,
};

/// Says which objects a namespace should have. [`SetReconciler`] does the rest. A reconciler that has rules of its own
/// for its plan uses the [`ObjectKeeper`] itself.
pub trait ObjectSet: Send + Sync + 'static {
    type Desired: AsRef<Scope> + Hash + Debug + Send + Sync + 'static;

    fn info(&self) -> Info;

    /// Returns the marks by which the reconciler knows its objects.
    fn signature() -> Signature;

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding>;

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Self::Desired, NotRunnable>;

    fn topics(_want: &Self::Desired) -> Vec<Topic> {
        Vec::new()
    }

    fn render(
        &self,
        want: &Self::Desired,
        context: &Context<'_, Self::Desired>,
    ) -> impl Future<Output = Result<Rendering, Finding>> + Send;
}

pub struct SetReconciler<S> {
    pub set: S,
    pub keeper: ObjectKeeper,
}

impl<S: ObjectSet> Reconciler for SetReconciler<S> {
    type Desired = S::Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        Info { is_on_cluster: true, has_noted_reads: true, ..self.set.info() }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        self.set.targets(view, file)
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<S::Desired, NotRunnable> {
        self.set.desired(view, file)
    }

    fn describe(want: &S::Desired) -> TargetInfo {
        want.as_ref().describe()
    }

    fn topics(want: &S::Desired) -> Vec<Topic> {
        S::topics(want)
    }

    async fn observe(&self, want: &S::Desired, context: Context<'_, S::Desired>) -> Result<Observed, Finding> {
        let rendering = self.set.render(want, &context).await?;
        let mut have = self.keeper.observe(want.as_ref(), rendering, S::signature(), &context).await?;
        if !context.is_dry_run {
            self.keeper.look_at_pods(want.as_ref(), &mut have).await?;
        }
        Ok(have)
    }

    fn plan(_: &S::Desired, have: &Observed) -> Plan<Change> {
        let (mut plan, steps) = have.outline();
        steps.add_to(&mut plan);
        plan.settles()
    }

    async fn apply(
        &self,
        want: &S::Desired,
        have: &Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let writer = self.keeper.writer(&want.as_ref().namespace, &permit, self.set.info().name);
        change.make(writer, &have.rendering.mask).await
    }
}
