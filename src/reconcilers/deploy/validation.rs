//! The reconciler `deploy-validation`: tells what a deploy would do, and never writes.

use std::sync::Arc;

use super::{
    checks::{Checker, Observed, Purpose, Verdict, facts},
    ownership,
    saas::{self, Deploy},
};
use crate::{
    catalog::{Field, Schema, View},
    framework::{Context, Event, Halt, Info, Mandate, Objects, Plan, Reconciler, Risk, Step, TargetInfo, Watch},
    k8s::write::Permit,
    model::{Finding, Verb},
};

pub struct DeployValidation(pub Arc<Checker>);

impl Reconciler for DeployValidation {
    type Desired = Deploy;
    type Observed = Observed;
    type Change = ();

    fn info(&self) -> Info {
        Info {
            mandate: Mandate::Validator,
            is_on_cluster: true,
            has_noted_reads: true,
            follows: Some(ownership::DEPLOY),
            hears: |event| matches!(event, Event::Pushed(_)),
            offered_endpoints: saas::sources,
            ..Info::new("deploy-validation", Schema::SAAS_FILE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        saas::target_names(view, saas)
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Deploy, Halt> {
        Deploy::read(view, saas, name)
    }

    fn describe(want: &Deploy) -> TargetInfo {
        let mut info = want.describe();
        // So that a prediction ends once the deploy has made it true.
        info.watches.extend(
            want.managed.types.iter().map(|kind| Watch::within(&want.namespace, kind.clone(), Objects::Reported)),
        );
        info
    }

    fn is_woken_by(want: &Deploy, event: Event<'_>) -> bool {
        matches!(event, Event::Pushed(push) if want.follows(push))
    }

    async fn observe(&self, want: &Deploy, context: Context<'_, Deploy>) -> Result<Observed, Finding> {
        self.0.read_world(want, &context, Purpose::Validation).await
    }

    fn plan(want: &Deploy, have: &Observed) -> Plan<()> {
        let Verdict { steps, findings, remarks, unrelated_errors } = Verdict::of(have);
        let facts = facts(want, have, &have.grounds.record);
        let composed = have.cluster.composed.actions.iter().map(|action| have.mask.action(action.clone()));
        let own = steps.writes.into_iter().chain(steps.deletions).filter_map(|step| step.action);
        // Beside an error, all that passed is still shown, but for the deletions.
        let all = own.chain(composed).map(|action| Step::new(action, ()).with_risk(Risk::None));
        let (deletions, writes): (Vec<_>, Vec<_>) = all.partition(|step| step.has_verb(Verb::Delete));
        let mut plan = Plan { findings: [findings, remarks].concat(), unrelated_errors, facts, ..Plan::default() };
        plan.then([writes]);
        plan.then_on_success(deletions);
        plan
    }

    async fn apply(&self, _: &Deploy, _: &Observed, (): &(), _: Permit) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }
}
