//! From dry runs and leftovers to the steps of a plan, for the reconcilers that write objects of any kind. Pure.

use super::plan::{Plan, Risk, Step};
use crate::{
    catalog::{Field, View},
    k8s::object::Identity,
    k8s::{change::Change, dry_run::DryRunResult, object::Object, pod::Store, prune::Candidate},
    model::Finding,
    model::{Action, Verb},
};

/// Tells one reconciler which objects another's entries in a namespace's file name.
pub type Named = std::sync::Arc<dyn for<'a> Fn(&View<'a>, Field<'a>) -> Result<Vec<Identity>, Finding> + Send + Sync>;

/// A step has no change if its object is not fully known, as in a plan for unmerged data.
pub type ObjectStep = Step<Option<Change>>;

#[derive(Default)]
pub struct Steps {
    /// In the order in which they are made.
    pub writes: Vec<ObjectStep>,
    pub restarts: Vec<Change>,
    /// Replacements that interrupt something, and deletions.
    pub braked: Vec<ObjectStep>,
}

impl Steps {
    pub fn new(mut results: Vec<(&Object, &DryRunResult)>, leftovers: &[&Candidate]) -> Self {
        results.sort_by_key(|(_, result)| result.stage);
        let gets_new_pods = |result: &DryRunResult| {
            let [old, new] =
                [&result.live, &result.stored].map(|side| side.as_ref().map(|side| &side["spec"]["template"]));
            result
                .action
                .as_ref()
                .is_some_and(|action| action.verb == Verb::Create || action.verb == Verb::Update && old != new)
        };
        let spared: Vec<_> =
            results.iter().filter(|(_, result)| gets_new_pods(result)).map(|(object, _)| object.id.clone()).collect();
        let mut steps = Self::default();
        for (Object { id, .. }, result) in results {
            if result.restarts_users {
                let store = if id.is_core("Secret") { Store::Secret } else { Store::ConfigMap };
                steps.restarts.push(Change::Restart { store, name: id.name.to_string(), spared: spared.clone() });
            }
            let Some(action) = result.action.clone() else { continue };
            let is_braked = action.verb == Verb::Replace && !matches!(&*id.kind, "Job" | "Secret");
            let list = if is_braked { &mut steps.braked } else { &mut steps.writes };
            list.push(Step::new(action, result.change.clone()));
        }
        steps.braked.extend(leftovers.iter().copied().map(deletion));
        steps
    }

    /// Each write stands alone, so one that fails stops no other.
    pub fn into_plan(self) -> Plan<Option<Change>> {
        Plan {
            groups: self.writes.into_iter().map(|step| vec![step]).collect(),
            follow_ups: self.restarts.into_iter().map(Some).collect(),
            prune: self.braked,
            ..Plan::default()
        }
    }
}

fn deletion(live: &Candidate) -> ObjectStep {
    let change =
        Change::Delete { id: live.id.clone(), resource: live.resource.clone(), uid: live.metadata.uid.clone() };
    let risk = match live.holds_data() {
        true => Risk::LosesData,
        false if live.is_finished => Risk::None,
        false => Risk::Destructive,
    };
    Step { action: Action::new(Verb::Delete, &live.id.kind, &live.id.name, Vec::new()), change: Some(change), risk }
}
