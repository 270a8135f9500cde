//! Turns dry runs and leftovers into the steps of a plan.

use std::collections::{BTreeSet, HashSet};

use super::neighbours::Neighbourhood;
use crate::{
    clients::kube::{Discovery, Kind, Kube, Namespace},
    framework::{Risk, Step},
    k8s::{
        change::Change,
        dry_run::DryRunResult,
        jobs, marks,
        object::{Identity, Object},
        order::Stage,
        ownership::{Successor, successor},
        pod::{PodSpec, Store},
        prune::{Candidate, may_hold_data},
        serving::Serving,
        wanted::metadata,
        workloads::RESTARTABLE,
    },
    model::{Action, Code, DataVersion, Finding, Verb},
    waves::Disruption,
};

/// The objects that a target no longer wants, and what stands in the way of deleting them.
#[derive(Default)]
pub struct Leftovers {
    /// No other writer wants these objects either.
    pub unwanted: Vec<Candidate>,
    pub serving: Serving,
    pub findings: Vec<Finding>,
}

impl Leftovers {
    /// Keeps back what another writer is about to take over.
    pub async fn among(neighbourhood: &Neighbourhood<'_>, candidates: Vec<Candidate>) -> Self {
        let mut leftovers = Self::default();
        if candidates.is_empty() {
            return leftovers;
        }
        let claims = neighbourhood.all().await;
        for live in candidates {
            let stays = |why: String| Code::NOT_PRUNED.finding(format!("{} is no longer wanted here, {why}", live.id));
            match successor(&live.id, &claims) {
                None => leftovers.unwanted.push(live),
                Some(Successor::Wants(writer)) => {
                    leftovers.findings.push(stays(format!("and stays for {writer} to take over")));
                }
                Some(Successor::MayWant(writer)) => {
                    let why = format!("and stays until {writer} can be rendered, since it may have moved there");
                    leftovers.findings.push(stays(why).into_wait());
                }
            }
        }
        leftovers
    }

    /// Looks at the pods, if the target would delete something or point a Service at other pods. A dry run does not
    /// call this, since it shows all that a change comes to.
    pub async fn read_serving(
        &mut self,
        kube: &Kube,
        namespace: &Namespace,
        discovery: &Discovery,
        results: &[(&Object, &DryRunResult)],
    ) {
        if self.unwanted.is_empty() && results.iter().all(|(_, result)| result.selector_change().is_none()) {
            return;
        }
        match Serving::read(kube, namespace, discovery, results).await {
            Ok(serving) => self.serving = serving,
            Err(error) => self.findings.push(error.finding("look at the pods that serve", &namespace.access)),
        }
    }
}

/// The versions of the data that a target's objects were last written from.
pub fn written_from(results: &[DryRunResult], leftovers: &Leftovers) -> BTreeSet<DataVersion> {
    let wanted = results.iter().filter_map(|result| marks::data_version(&metadata(result.live.as_ref()?)));
    wanted.chain(leftovers.unwanted.iter().filter_map(|live| marks::data_version(&live.metadata))).collect()
}

#[derive(Default)]
pub struct Steps {
    /// Creations, updates and replacements, in the order in which they are made.
    pub writes: Vec<Step<Change>>,
    pub restarts: Vec<Step<Change>>,
    pub deletions: Vec<Step<Change>>,
    /// The deletions that wait for the rollout to end.
    pub postponed: Vec<Step<Change>>,
    /// A write waits for the rollout, so not all is as it is wanted.
    pub withholds_writes: bool,
    pub disruption: Option<Disruption>,
    /// What waits, and why.
    pub findings: Vec<Finding>,
}

impl Steps {
    pub fn new(mut results: Vec<(&Object, &DryRunResult)>, leftovers: &Leftovers) -> Self {
        results.sort_by_key(|(_, result)| result.stage);
        let objects: Vec<&Object> = results.iter().map(|(object, _)| *object).collect();
        let dependents = Dependents::among(&results);
        let mut steps =
            Self { restarts: restarts(&results), disruption: disruption(&results, leftovers), ..Self::default() };
        for (object, result) in results {
            let Some(action) = result.action.clone() else { continue };
            if leftovers.serving.would_lose_endpoints(result, &objects) {
                let wait = object.finding(Code::ROLLOUT_UNDER_WAY, "keeps its selector until the new pods are ready");
                steps.findings.push(wait.missing(Kind::POD.name, "*"));
                steps.withholds_writes = true;
                continue;
            }
            let risk = if interrupts(object, result) {
                Risk::Destructive
            } else if dependents.includes(&object.id) {
                Risk::Dependent
            } else {
                Risk::None
            };
            steps.writes.push(Step::new(action, result.change.clone().unwrap_or(Change::Unknown)).with_risk(risk));
        }
        let unwanted = Vec::from_iter(&leftovers.unwanted);
        for live in &unwanted {
            if leftovers.serving.needs(live, &unwanted) {
                let wait = format!("{} is deleted once the rollout has ended, since serving pods need it", live.id);
                steps.findings.push(Code::ROLLOUT_UNDER_WAY.finding(wait).missing(Kind::POD.name, "*"));
                steps.postponed.push(Self::deletion(live));
            } else {
                steps.deletions.push(Self::deletion(live));
            }
        }
        steps
    }

    pub fn deletion(live: &Candidate) -> Step<Change> {
        let risk = if may_hold_data(&live.id) {
            Risk::LosesData
        } else if live.is_finished {
            Risk::Dependent
        } else {
            Risk::Destructive
        };
        let action = Action::new(Verb::Delete, &live.id.kind, &live.id.name, Vec::new());
        Step::new(action, Change::Delete { resource: live.resource.clone(), live: live.metadata.clone().into() })
            .with_risk(risk)
    }
}

/// Whether the write is a replacement that somebody may notice. What runs once is meant to be replaced, and a Secret is
/// back before a pod misses it.
fn interrupts(object: &Object, result: &DryRunResult) -> bool {
    result.has_verb(Verb::Replace) && !jobs::runs_once(object) && !object.id.is_core("Secret")
}

/// The pods that are replaced for something new. A first creation and a repair of drift do not count.
fn disruption(results: &[(&Object, &DryRunResult)], leftovers: &Leftovers) -> Option<Disruption> {
    let is_workload = |id: &Identity| RESTARTABLE.iter().any(|kind| kind.group == id.group && kind.name == id.kind);
    let has_predecessor = leftovers.unwanted.iter().any(|live| is_workload(&live.id));
    let mut found: Option<Disruption> = None;
    for (object, result) in results.iter().filter(|(_, result)| result.action.is_some() && !result.is_current) {
        let is_created = result.has_verb(Verb::Create);
        let gets_new_pods = if is_created {
            has_predecessor
        } else {
            result.makes_pods() && (result.stored.is_some() || result.change.is_some())
        };
        let rewrites_workload = is_workload(&object.id) && gets_new_pods;
        if rewrites_workload || (result.restarts_users && !is_created) {
            let disruption = found.get_or_insert_default();
            disruption.pods.add(&object.id.kind, &object.id.name);
            disruption.rewrites_workload |= rewrites_workload;
        }
    }
    found
}

fn restarts(results: &[(&Object, &DryRunResult)]) -> Vec<Step<Change>> {
    // A StatefulSet that is replaced may keep its pods.
    let gets_new_pods = |result: &DryRunResult| result.makes_pods() && !result.has_verb(Verb::Replace);
    let spared: Vec<_> =
        results.iter().filter(|(_, result)| gets_new_pods(result)).map(|(object, _)| object.id.clone()).collect();
    let restart = |id: &Identity| {
        let store = if id.is_core("Secret") { Store::Secret } else { Store::ConfigMap };
        Step::bookkeeping(Change::Restart { store, name: id.name.to_string(), spared: spared.clone() })
    };
    results.iter().filter(|(_, result)| result.restarts_users).map(|(object, _)| restart(&object.id)).collect()
}

/// The objects that must not change while the brake holds a replacement: the pods, what leads traffic to them, and what
/// they use.
#[derive(Default)]
struct Dependents {
    has_replacement: bool,
    replaces_workload: bool,
    used: HashSet<Identity>,
}

impl Dependents {
    fn among(results: &[(&Object, &DryRunResult)]) -> Self {
        fn pod_spec(object: &Object) -> Option<PodSpec<'_>> {
            PodSpec::of(&object.id.kind, &object.body)
        }

        let replaced = Vec::from_iter(results.iter().filter(|(object, result)| interrupts(object, result)));
        if replaced.is_empty() {
            return Self::default();
        }
        Self {
            has_replacement: true,
            replaces_workload: replaced.iter().any(|(object, _)| pod_spec(object).is_some()),
            used: results.iter().filter_map(|(object, _)| pod_spec(object)).flat_map(|spec| spec.needs()).collect(),
        }
    }

    fn includes(&self, id: &Identity) -> bool {
        match Stage::of(id) {
            Stage::Definition => false,
            Stage::Foundation(_) if ["NetworkPolicy", "Role", "RoleBinding"].contains(&&*id.kind) => {
                self.replaces_workload
            }
            Stage::Foundation(_) => self.used.contains(id),
            Stage::CustomResource => self.replaces_workload,
            Stage::Pod | Stage::Rest => self.has_replacement,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Place;

    #[test]
    fn what_would_break_the_old_pods_waits_with_a_replacement() {
        let pods = json!({"template": {"spec": {"volumes": [{"configMap": {"name": "used"}}]}}});
        let objects = [
            ("v1", "ConfigMap", "used"),
            ("v1", "ConfigMap", "unused"),
            ("v1", "Service", "web"),
            ("apps/v1", "Deployment", "web"),
            ("batch/v1", "Job", "migrate"),
            ("example.com/v1", "Monitor", "web"),
        ]
        .map(|(version, kind, name)| {
            let body = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": pods});
            Object::new(body, &Place { file: "f".into(), line: 1 }).unwrap()
        });
        use Risk::{Dependent as Waits, Destructive as Counts, None as Goes};
        for (replaced, expected) in [
            ("Deployment", [Waits, Goes, Waits, Counts, Waits, Waits]),
            ("Service", [Waits, Goes, Counts, Waits, Waits, Goes]),
            ("Job", [Goes; 6]),
        ] {
            let results = objects.each_ref().map(|Object { id, .. }| {
                let verb = if id.kind == replaced { Verb::Replace } else { Verb::Update };
                DryRunResult { action: Some(Action::new(verb, &id.kind, &id.name, Vec::new())), ..Default::default() }
            });
            let steps = Steps::new(objects.iter().zip(&results).collect(), &Leftovers::default());
            assert_eq!(Vec::from_iter(steps.writes.iter().map(|step| step.risk)), expected, "{replaced}");
        }
    }
}
