//! `namespace-policies`: what a namespace may use, and who may reach it.

mod amounts;
mod desired;
mod traffic;

use serde_json::Value;

use self::desired::{Desired, KEYS, LIMITS, NETWORK};
use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    framework::{
        Context, Info, NotRunnable, Plan, Reconciler, TargetInfo,
        objects::{ObjectKeeper, Observed},
    },
    k8s::{change::Change, write::Permit},
    model::Finding,
};

pub struct Policies(pub ObjectKeeper);

impl Reconciler for Policies {
    type Desired = Desired;
    /// The list holds every live network policy if one of ours would change, and is empty otherwise.
    type Observed = (Observed, Vec<Value>);
    type Change = Change;

    fn info(&self) -> Info {
        Info {
            is_on_cluster: true,
            has_noted_reads: true,
            to_delete: "empty its lists of quotas and sources first, or set `delete: true` on the namespace",
            ..Info::new("namespace-policies", Schema::NAMESPACE)
        }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        let has_part = KEYS.iter().any(|key| !matches!(file.optional::<Field<'_>>(key), Ok(None)));
        if has_part { Ok(vec![namespace::target_name(view, file)?]) } else { Ok(Vec::new()) }
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<Desired, NotRunnable> {
        Desired::read(view, file)
    }

    fn describe(want: &Desired) -> TargetInfo {
        want.scope.describe()
    }

    async fn observe(&self, want: &Desired, context: Context<'_, Desired>) -> Result<Self::Observed, Finding> {
        let scope = &want.scope;
        let mut have = self.0.observe(scope, want.rendering(), scope.signature(), &context).await?;
        for (member, result) in have.rendering.members.iter().zip(&mut have.results) {
            if member.integration == LIMITS && amounts::differs_only_in_zeros(result) {
                result.action = None;
            }
        }
        let (_, steps) = have.outline::<Change>();
        let changes_traffic =
            steps.writes.iter().chain(&steps.deletions).any(|step| traffic::policy_name(step).is_some());
        let live = if changes_traffic && scope.writes(NETWORK) {
            self.0.live(scope, traffic::POLICY).await?
        } else {
            Vec::new()
        };
        Ok((have, live))
    }

    fn plan(want: &Desired, (have, policies): &Self::Observed) -> Plan<Change> {
        let (mut plan, mut steps) = have.outline();
        plan.findings
            .extend(have.results().into_iter().flat_map(|(object, result)| amounts::below_use(object, result)));
        plan.findings.extend(traffic::judge(want, have, policies, &mut steps));
        steps.add_to(&mut plan);
        plan
    }

    async fn apply(
        &self,
        want: &Desired,
        (have, _): &Self::Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        change.make(self.0.writer(&want.scope.namespace, &permit, self.info().name), &have.rendering.mask).await
    }
}
