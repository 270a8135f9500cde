//! The reconciler `deploy-validation`: tells what a deploy would do, and never writes.

use std::sync::Arc;

use super::{
    checks::{Checker, Observed, Purpose, Verdict, facts},
    ownership,
    saas::{self, Deploy},
};
use crate::{
    catalog::{Field, Schema, View},
    framework::{
        Context, Info, Layer, NotRunnable, Objects, Plan, Reconciler, ReconcilerKind, Risk, Step, TargetInfo, Topic,
        Watch,
    },
    k8s::write::Permit,
    model::{Code, Facts, Finding, Release, Report, Status, Target, Verb},
};

pub struct DeployValidation(pub Arc<Checker>);

impl Reconciler for DeployValidation {
    type Desired = Deploy;
    type Observed = Observed;
    type Change = ();

    fn info(&self) -> Info {
        Info {
            kind: ReconcilerKind::Validator,
            is_on_cluster: true,
            has_noted_reads: true,
            layer: Layer::Workloads,
            follows: Some(ownership::DEPLOY),
            derive: Some(derive),
            offered_endpoints: saas::sources,
            ..Info::new("deploy-validation", Schema::SAAS_FILE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        saas::target_names(view, saas)
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Deploy, NotRunnable> {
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

    fn topics(want: &Deploy) -> Vec<Topic> {
        want.branches().collect()
    }

    async fn observe(&self, want: &Deploy, context: Context<'_, Deploy>) -> Result<Observed, Finding> {
        self.0.read_world(want, &context, Purpose::Validation).await
    }

    fn plan(want: &Deploy, have: &Observed) -> Plan<()> {
        let Verdict { steps, findings, remarks, unrelated_errors } = Verdict::of(have);
        let facts = facts(want, have, &have.release_inputs.record);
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

/// These findings of a deploy tell of its writes, of what holds them back or of its rollout, and not of the release.
const NOT_OF_VALIDATION: [Code; 14] = [
    Code::DELETIONS_COUNTING,
    Code::DELETIONS_HELD,
    Code::FIGHT,
    Code::INVALID_ANNOTATION,
    Code::NOT_RESTARTED,
    Code::PAUSED,
    Code::RESTARTED,
    Code::ROLLBACK_ENDED,
    Code::ROLLOUT_FAILED,
    Code::ROLLOUT_TIMED_OUT,
    Code::ROLLOUT_UNDER_WAY,
    Code::STALE_DATA,
    Code::WAVE_HALTED,
    Code::WAVE_WAITING,
];

/// A deploy makes every check that its validation would. Returns `None` if the deploy may not have come that far.
fn derive(target: Target, deployed: &Report) -> Option<Report> {
    let was_cut_short = deployed.status == Status::Failed || deployed.has(Code::WORKER_DIED);
    if was_cut_short || deployed.has(Code::NAMESPACE_MISSING) || deployed.omitted.is_some() {
        return None;
    }
    let mut findings = deployed.findings.clone();
    findings.retain(|finding| !NOT_OF_VALIDATION.iter().any(|code| code.is_of(finding)));
    let actions = Vec::from_iter(deployed.actions.iter().filter(|action| !action.done).cloned());
    let status = if findings.iter().any(Finding::is_error) {
        Status::Rejected
    } else if !actions.is_empty() {
        Status::Planned
    } else if findings.iter().any(|finding| finding.waits) {
        Status::Waiting
    } else {
        Status::InSync
    };
    let release = |release: &Release| Release { parameters: None, previous: None, ..release.clone() };
    let facts = Facts { releases: deployed.facts.releases.iter().map(release).collect(), ..Facts::default() };
    Some(Report { status, facts, ..Report::new(target, deployed.commit.clone(), true, actions, findings) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Action;

    #[test]
    fn a_validation_says_what_the_deploy_has_found_of_the_release_alone() {
        let update = |done| vec![Action { done, ..Action::new(Verb::Update, "Deployment", "web", Vec::new()) }];
        for (actions, code, expected) in [
            (update(true), None, Some(Status::InSync)),
            (update(false), Some(Code::PAUSED), Some(Status::Planned)),
            (Vec::new(), Some(Code::ROLLOUT_FAILED), Some(Status::InSync)),
            (Vec::new(), Some(Code::IMAGE_NOT_ALLOWED), Some(Status::Rejected)),
            (Vec::new(), Some(Code::SOAKING), Some(Status::Waiting)),
            (Vec::new(), Some(Code::NAMESPACE_MISSING), None),
            (update(false), Some(Code::UNREACHABLE), None),
        ] {
            let findings = Vec::from_iter(code.map(|code| code.finding("")));
            let deployed = Report::new(Target::new("deploy", "t"), None, false, actions, findings);
            let derived = derive(Target::new("deploy-validation", "t"), &deployed);
            assert_eq!(derived.map(|report| report.status), expected, "{code:?}");
        }
    }
}
