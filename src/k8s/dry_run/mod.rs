//! Asks the cluster what applying an object would do. Each object gets dry runs of its own, and so its own verdict.

mod object;
mod siblings;

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::Value;

use self::object::DryRun;
use super::{
    change::Change,
    live::LiveObjects,
    marks::{Author, RECYCLE, RESTART_PENDING, last_editor, restart_time},
    object::Object,
    order::Stage,
    ownership::Ownership,
    pod::items,
    wanted,
    write::Write,
};
use crate::{
    clients::kube::{Discovery, Kind, Kube, Namespace},
    model::{Action, Finding, Verb},
    redact::Mask,
};

/// What a target may write, and in whose name.
pub trait Rights: Sync {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding>;
    /// `live` is `None` for an object that does not exist.
    fn ownership<'a>(&'a self, object: &'a Object, live: Option<&'a ObjectMeta>) -> BoxFuture<'a, Ownership>;
    /// Whether an object of this kind is deleted and created again when an immutable field changes.
    fn may_replace(&self, kind: &str) -> bool;
    /// Whose marks trueup gives the object. `None` predicts qontract-reconcile's `oc apply` instead.
    fn author(&self) -> Option<Author<'_>>;
    /// Whether a Job that has ended is replaced though nothing about it has changed.
    fn runs_again(&self, _: &Object) -> bool {
        false
    }
    /// Whether a Job is kept from being collected until its outcome is on record.
    fn records_jobs(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct DryRunResult {
    pub action: Option<Action>,
    pub findings: Vec<Finding>,
    pub live: Option<Value>,
    /// What the server would store, if it was asked.
    pub stored: Option<Value>,
    /// What carries out the action, if trueup is the writer and knows all of the object.
    pub change: Option<Change>,
    pub stage: Stage,
    /// The object's data change, or have changed, and its users are still to be restarted.
    pub restarts_users: bool,
    /// The live object was last written from this very rendering, though it may have drifted since.
    pub is_current: bool,
    /// The live object has this rendering's checksum, whichever writer has marked it.
    pub has_same_checksum: bool,
}

impl DryRunResult {
    pub fn has_verb(&self, verb: Verb) -> bool {
        self.action.as_ref().is_some_and(|action| action.verb == verb)
    }

    /// Whether the action on a workload starts new pods.
    pub fn makes_pods(&self) -> bool {
        let [old, new] = [&self.live, &self.stored].map(|side| side.as_ref().map(|side| &side["spec"]["template"]));
        self.action.is_some() && (!self.has_verb(Verb::Update) || old != new)
    }

    /// The old and the new selector of a Service whose update changes it.
    pub fn selector_change(&self) -> Option<(&Value, &Value)> {
        let live = self.live.as_ref()?;
        if live["kind"] != "Service" || !self.has_verb(Verb::Update) {
            return None;
        }
        let old = &live["spec"]["selector"];
        let new = &self.stored.as_ref()?["spec"]["selector"];
        if old == new { None } else { Some((old, new)) }
    }
}

/// All that the dry runs of one target share.
pub struct DryRunContext<'a> {
    pub kube: &'a Kube,
    pub namespace: &'a Namespace,
    pub rights: &'a dyn Rights,
    pub discovery: &'a Discovery,
    pub live: &'a LiveObjects<'a>,
    /// Every managed object of the target.
    pub objects: Vec<&'a Object>,
    pub lacks_namespace: bool,
    pub mask: &'a Mask,
}

impl DryRunContext<'_> {
    pub async fn result(&self, object: &Arc<Object>) -> DryRunResult {
        let mut dry_run = DryRun::new(self, object);
        let mut outcome = dry_run.run().await;
        if outcome.is_err()
            && let Some(status) = &dry_run.refusal
            && let Some(sibling) = siblings::that_would_mend(self, object, status).await
        {
            let verb = match (&dry_run.live, &dry_run.write) {
                (None, _) => Verb::Create,
                (Some(_), Some(Write::Create(_))) => Verb::Replace,
                (Some(_), _) => Verb::Update,
            };
            outcome = dry_run.untried(verb, &format!("{} changes too, and is written first", sibling.id));
        }
        let write = dry_run.write.take();
        let claim_resizes = std::mem::take(&mut dry_run.claim_resizes);
        let mut result = dry_run.result(outcome);
        let is_pending = |live: &Value| live["metadata"]["annotations"][RESTART_PENDING].is_string();
        result.restarts_users =
            result.live.as_ref().is_some_and(is_pending) && !result.findings.iter().any(Finding::is_error);
        let Some(mut write) = write else { return result };
        if let Some(action) = &mut result.action
            && let Some(live) = &result.live
        {
            action.edited_by = last_editor(&wanted::metadata(live));
        }
        let Some(action) = &result.action else { return result };
        if recycles(object, action, &result) {
            wanted::annotate(write.body_mut(), [(RESTART_PENDING.into(), restart_time(Timestamp::now()).into())]);
            result.restarts_users = true;
        }
        result.stage = self.stage(object).await;
        if self.is_partly_unknown(object) {
            return result;
        }
        let object = object.clone();
        let live = result.live.clone().unwrap_or_default();
        result.change = Some(match write {
            Write::Create(body) if live.is_null() => Change::Create { object, body },
            Write::Create(body) => Change::Replace { object, body, live, claim_resizes },
            write => Change::Update { object, write, live },
        });
        result
    }

    /// Predicts the action for an object that is made of placeholders, which no server could judge.
    pub async fn without_dry_run(&self, object: &Object) -> DryRunResult {
        let mut dry_run = DryRun::new(self, object);
        let found = dry_run.find().await;
        let verb = if dry_run.live.is_some() { Verb::Update } else { Verb::Create };
        let outcome = found.map(|_| Some((verb, Vec::new())));
        DryRunResult { stage: Stage::of(&object.id), ..dry_run.result(outcome) }
    }

    fn is_partly_unknown(&self, object: &Object) -> bool {
        self.mask.has_placeholders
            && crate::redact::texts_in(&object.body).into_iter().any(|text| self.mask.is_unknown(text))
    }

    /// An annotation on its definition can move a custom resource to a later stage. If the definition cannot be read,
    /// the resource stays in its stage.
    async fn stage(&self, object: &Object) -> Stage {
        let stage = Stage::of(&object.id);
        if stage != Stage::CustomResource {
            return stage;
        }
        if let Some(definition) = self.own_definition(object) {
            return Stage::under(&definition.body);
        }
        let Some(resource) = self.discovery.find(&object.api_version, &object.id.kind) else { return stage };
        let Namespace { access, name } = self.namespace;
        let definition = self.kube.object(access, &Kind::DEFINITION.into(), name, &resource.definition()).await;
        Stage::under(&definition.ok().flatten().unwrap_or_default())
    }

    async fn is_autoscaled(&self, workload: &Object) -> Result<bool, Finding> {
        let Namespace { access, name } = self.namespace;
        let scales_it = |scaler: &Value| {
            let target = &scaler["spec"]["scaleTargetRef"];
            target["kind"] == *workload.id.kind && target["name"] == *workload.id.name
        };
        if self.objects.iter().any(|other| other.id.kind == Kind::AUTOSCALER.name && scales_it(&other.body)) {
            return Ok(true);
        }
        let live = self.kube.objects(access, &Kind::AUTOSCALER.into(), name, &Default::default()).await;
        Ok(live.map_err(|error| error.finding("list the autoscalers", access))?.iter().any(scales_it))
    }

    /// Dry-runs the server-side apply that Crossplane would make of an object, as `manager`.
    pub async fn of_composed(&self, object: &Object, manager: &str) -> DryRunResult {
        let mut dry_run = DryRun::new(self, object);
        dry_run.namespace = object.body["metadata"]["namespace"].as_str().unwrap_or(dry_run.namespace);
        let outcome = dry_run.run_composed(manager).await;
        dry_run.result(outcome)
    }

    pub fn is_namespaced(&self, object: &Object) -> bool {
        let served = self.discovery.find(&object.api_version, &object.id.kind).map(|resource| resource.is_namespaced);
        served.unwrap_or_else(|| self.own_definition(object).is_none_or(defines_namespaced))
    }

    /// The definition, among the target's own objects, of the object's kind and version.
    fn own_definition(&self, object: &Object) -> Option<&Object> {
        let mut definitions = self
            .objects
            .iter()
            .copied()
            .filter(|other| [Kind::DEFINITION.name, "CompositeResourceDefinition"].contains(&&*other.id.kind));
        definitions.find(|definition| {
            let spec = &definition.body["spec"];
            let has_version = items(&spec["versions"])
                .any(|version| version["name"].as_str() == object.api_version.rsplit('/').next());
            spec["group"] == *object.id.group && spec["names"]["kind"] == *object.id.kind && has_version
        })
    }
}

/// Whether the action gives new data to a Secret or ConfigMap that asks for its users to be restarted.
fn recycles(object: &Object, action: &Action, result: &DryRunResult) -> bool {
    let data =
        |object: &Option<Value>| object.as_ref().map(|object| [object["data"].clone(), object["binaryData"].clone()]);
    (object.id.is_core("Secret") || object.id.is_core("ConfigMap"))
        && object.body["metadata"]["annotations"][RECYCLE] == "true"
        && (action.verb != Verb::Update || data(&result.live) != data(&result.stored))
}

fn defines_namespaced(definition: &Object) -> bool {
    !matches!(definition.body["spec"]["scope"].as_str(), Some("Cluster" | "LegacyCluster"))
}
