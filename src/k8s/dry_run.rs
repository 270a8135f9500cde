//! Asks the cluster what applying one object would do. Each gets dry runs of its own, and so its own verdict.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{api::ObjectMeta, core::Status};
use serde_json::Value;

use super::{
    change::Change,
    diff,
    marks::{Author, RECYCLE, RESTART_PENDING, restart_time},
    object::Object,
    order::Stage,
    patch,
    pod::items,
    refusal::{self, Refusal},
    wanted::{self, Wanted},
    write::{Write, Writer},
};
use crate::{
    clients::kube::{Discovery, Kind, Kube, Namespace, Resource},
    model::{Action, Code, Difference, Finding, Verb},
    redact::{Mask, PLACEHOLDER},
};

/// Which objects a target may write.
pub trait Claim: Sync {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding>;
    /// False for one that would be adopted, and an error for one that is another's.
    fn is_ours(&self, object: &Object, live: &ObjectMeta) -> Result<bool, Finding>;
    /// Whether an object of this kind is deleted and created again when an immutable field changes.
    fn may_replace(&self, kind: &str) -> bool;
    /// Whose marks trueup gives the object. `None` predicts qontract-reconcile's `oc apply` instead.
    fn author(&self, object: &Object) -> Option<Author<'_>>;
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
    /// Its data change, or have changed, and its users are still to be restarted.
    pub restarts_users: bool,
}

/// All that the dry runs of one target share.
pub struct DryRunContext<'a> {
    pub kube: &'a Kube,
    pub namespace: &'a Namespace,
    pub claim: &'a dyn Claim,
    pub discovery: &'a Discovery,
    /// Every managed object of the target.
    pub objects: Vec<&'a Object>,
    pub lacks_namespace: bool,
    pub mask: &'a Mask,
}

impl DryRunContext<'_> {
    pub async fn result(&self, object: &Arc<Object>) -> DryRunResult {
        let mut dry_run = DryRun::new(self, object);
        let outcome = match dry_run.run().await {
            Err(refusal) if let Some(sibling) = dry_run.sibling_that_would_mend(&refusal).await => {
                let verb = match (&dry_run.live, &dry_run.write) {
                    (None, _) => Verb::Create,
                    (Some(_), Some(Write::Create(_))) => Verb::Replace,
                    (Some(_), _) => Verb::Update,
                };
                dry_run.untried(verb, &format!("{} changes too, and is written first", sibling.id))
            }
            outcome => outcome,
        };
        let (write, mut result) = (dry_run.write.take(), dry_run.result(outcome));
        let is_pending = |live: &Value| live["metadata"]["annotations"][RESTART_PENDING].is_string();
        result.restarts_users =
            result.live.as_ref().is_some_and(is_pending) && !result.findings.iter().any(Finding::is_error);
        if let Some((action, live)) = result.action.as_mut().zip(result.live.as_ref()).filter(|_| write.is_some()) {
            action.edited_by = super::marks::last_editor(&wanted::metadata(live));
        }
        let Some((action, mut write)) = result.action.as_ref().zip(write) else { return result };
        if recycles(object, action, &result) {
            wanted::annotate(write.body_mut(), [(RESTART_PENDING.into(), restart_time(Timestamp::now()).into())]);
            result.restarts_users = true;
        }
        result.stage = self.stage(object).await;
        let (object, live) = (object.clone(), result.live.clone().unwrap_or_default());
        result.change = (!self.is_partly_unknown(&object)).then(|| match write {
            Write::Create(body) if live.is_null() => Change::Create { object, body },
            Write::Create(body) => Change::Replace { object, body, live },
            write => Change::Update { object, write, live },
        });
        result
    }

    /// For an object that is made of placeholders, which no server could judge.
    pub async fn without_dry_run(&self, object: &Object) -> DryRunResult {
        let mut dry_run = DryRun::new(self, object);
        let outcome = dry_run
            .find()
            .await
            .map(|_| Some((if dry_run.live.is_some() { Verb::Update } else { Verb::Create }, Vec::new())));
        DryRunResult { stage: Stage::of(&object.id), ..dry_run.result(outcome) }
    }

    fn is_partly_unknown(&self, object: &Object) -> bool {
        self.mask.has_placeholders
            && crate::redact::texts_in(&object.body).into_iter().any(|text| self.mask.is_unknown(text))
    }

    /// Only an annotation can move a custom resource, so one that cannot be read leaves it where it is.
    async fn stage(&self, object: &Object) -> Stage {
        let (Namespace { access, name }, served) =
            (self.namespace, self.discovery.find(&object.api_version, &object.id.kind));
        match (Stage::of(&object.id), self.own_definition(object), served) {
            (Stage::CustomResource, Some(definition), _) => Stage::under(&definition.body),
            (Stage::CustomResource, None, Some(resource)) => {
                let definition = self.kube.object(access, &Kind::DEFINITION.into(), name, &resource.definition()).await;
                Stage::under(&definition.ok().flatten().unwrap_or_default())
            }
            (stage, ..) => stage,
        }
    }

    async fn is_autoscaled(&self, workload: &Object) -> Result<bool, Finding> {
        let Namespace { access, name } = self.namespace;
        let scales_it = |scaler: &Value| {
            let aim = &scaler["spec"]["scaleTargetRef"];
            aim["kind"] == *workload.id.kind && aim["name"] == *workload.id.name
        };
        if self.objects.iter().any(|other| other.id.kind == Kind::AUTOSCALER.name && scales_it(&other.body)) {
            return Ok(true);
        }
        let live = self.kube.objects(access, &Kind::AUTOSCALER.into(), name, &Default::default()).await;
        Ok(live.map_err(|error| error.finding("list the autoscalers", access))?.iter().any(scales_it))
    }

    /// For an object that Crossplane would apply, on the server's side, as `manager`.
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

/// Whether `live` has all that `wanted` says.
fn is_part_of(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_part_of(value, &live[key])),
        Value::Array(list) => {
            list.len() == items(live).count() && list.iter().zip(items(live)).all(|(one, other)| is_part_of(one, other))
        }
        Value::Number(number) if let Some(text) = live.as_str() => number.to_string() == text,
        scalar => scalar.is_null() || scalar == live,
    }
}

fn defines_namespaced(definition: &Object) -> bool {
    !matches!(definition.body["spec"]["scope"].as_str(), Some("Cluster" | "LegacyCluster"))
}

type Outcome = Result<Option<(Verb, Vec<Difference>)>, Finding>;

struct DryRun<'a> {
    cluster: &'a DryRunContext<'a>,
    object: &'a Object,
    namespace: &'a str,
    warnings: Vec<Finding>,
    live: Option<Value>,
    stored: Option<Value>,
    /// What trueup would send, if it is the writer.
    write: Option<Write>,
}

impl<'a> DryRun<'a> {
    fn new(cluster: &'a DryRunContext<'a>, object: &'a Object) -> Self {
        Self {
            cluster,
            object,
            namespace: &cluster.namespace.name,
            warnings: Vec::new(),
            live: None,
            stored: None,
            write: None,
        }
    }

    fn result(self, outcome: Outcome) -> DryRunResult {
        let Self { warnings: mut findings, live, stored, object: Object { id, .. }, .. } = self;
        findings.extend(outcome.as_ref().err().cloned());
        DryRunResult {
            action: outcome.ok().flatten().map(|(verb, diff)| Action::new(verb, &id.kind, &id.name, diff)),
            findings,
            live,
            stored,
            ..DryRunResult::default()
        }
    }

    /// Reads the object, if its kind is served, and says whether it is ours.
    async fn find(&mut self) -> Result<Option<(&'a Resource, bool)>, Finding> {
        let (DryRunContext { discovery, claim, .. }, object) = (self.cluster, self.object);
        let Some(resource) = discovery.find(&object.api_version, &object.id.kind) else { return Ok(None) };
        self.require_scope(resource.is_namespaced)?;
        let live = self.read(resource).await?;
        Ok(Some((resource, live.map_or(Ok(true), |live| claim.is_ours(object, &wanted::metadata(&live)))?)))
    }

    async fn run(&mut self) -> Outcome {
        let (object, now, found) = (self.object, Timestamp::now(), self.find().await?);
        let live = self.live.clone().unwrap_or_default();
        let mut wanted = self.cluster.claim.author(object).map(|author| Wanted::new(object, author, &live));
        let whole = |wanted: &Option<Wanted<'_>>| {
            Write::Create(wanted.as_ref().map_or_else(|| object.body.clone(), |wanted| wanted.whole(now)))
        };
        let (resource, is_ours) = match found {
            None => {
                self.write = wanted.is_some().then(|| whole(&wanted));
                return self.unserved();
            }
            Some((resource, _)) if live.is_null() => return self.create(resource, whole(&wanted)).await,
            Some(found) => found,
        };
        let (update, is_marked) = match &mut wanted {
            None => {
                (Write::Patch { name: object.id.name.to_string(), patch: patch::for_apply(object, &live) }, is_ours)
            }
            Some(_) if !live["metadata"]["deletionTimestamp"].is_null() => {
                return Err(
                    object.finding(Code::ROLLOUT_UNDER_WAY, "is being deleted, and is created again once it has gone")
                );
            }
            Some(wanted) => {
                wanted.is_autoscaled = wanted.changes_replicas() && self.cluster.is_autoscaled(object).await?;
                let is_marked = is_ours && (wanted.is_marked() || self.cluster.is_partly_unknown(object));
                if is_marked && wanted.is_met() {
                    self.stored = Some(live.clone());
                    return Ok(None);
                } else if !is_ours {
                    self.warnings.push(object.finding(Code::ADOPTED, "exists without our marks, and is taken over"));
                }
                (wanted.update(now), is_marked)
            }
        };
        match self.send(resource, &update).await? {
            Ok(next) => {
                let diff = diff::without_secrets(object, diff::between(&live, &next, &object.body, self.cluster.mask));
                Ok((!diff.is_empty() || !is_marked).then_some((Verb::Update, diff)))
            }
            Err(status) if Refusal::of(&status) == Refusal::Immutable && self.may_replace() => {
                // The server or a webhook has added to it, and would do so to each successor.
                if is_marked && wanted.is_some() && object.id.kind == "Job" {
                    self.stored = Some(live.clone());
                    return Ok(None);
                }
                self.replace(resource, whole(&wanted), &status).await
            }
            Err(status) => self.refused(Verb::Update, &status),
        }
    }

    /// A custom resource with a well-known kind may stand for something in a cloud, which would go with it.
    fn may_replace(&self) -> bool {
        let id = &self.object.id;
        ["", "apps", "batch", "route.openshift.io"].contains(&&*id.group) && self.cluster.claim.may_replace(&id.kind)
    }

    async fn run_composed(&mut self, manager: &str) -> Outcome {
        let object = self.object;
        let Some(resource) = self.cluster.discovery.find(&object.api_version, &object.id.kind) else {
            return self.unserved();
        };
        let apply = Write::Apply { manager: manager.into(), object: object.body.clone() };
        let Some(live) = self.read(resource).await? else { return self.create(resource, apply).await };
        match self.send(resource, &apply).await? {
            Ok(next) => Ok(Some((Verb::Update, diff::between(&live, &next, &object.body, self.cluster.mask)))
                .filter(|(_, diff)| !diff.is_empty())),
            Err(status) => self.refused(Verb::Update, &status),
        }
    }

    /// Another object of the target that stands in the way as it is live, and not as it is wanted.
    async fn sibling_that_would_mend(&self, refusal: &Finding) -> Option<&'a Object> {
        let (DryRunContext { kube, namespace, discovery, objects, .. }, says) =
            (self.cluster, |words: &str| refusal.message.contains(words));
        let definition = self.cluster.own_definition(self.object).filter(|_| Code::INVALID_OBJECT.is_of(refusal));
        let is_blamed = |other: &&Object| {
            other.id.is_core("ResourceQuota") && says(&format!("exceeded quota: {},", other.id.name))
                || other.id.is_core("Service")
                    && other.id != self.object.id
                    && says("provided port is already allocated")
        };
        for other in definition.into_iter().chain(objects.iter().copied().filter(is_blamed)) {
            let resource = discovery.find(&other.api_version, &other.id.kind)?;
            let Some(live) = kube.object(&namespace.access, resource, &namespace.name, &other.id.name).await.ok()?
            else {
                continue;
            };
            let would_mend = match other.id.is_core("Service") {
                false => !is_part_of(&other.body["spec"], &live["spec"]),
                true => refusal::gives_up_port(&other.body, &live, |port| says(&format!(" {port}: provided port"))),
            };
            if would_mend {
                return Some(other);
            }
        }
        None
    }

    fn lacks_namespace(&self, resource: &Resource) -> bool {
        self.cluster.lacks_namespace && resource.is_namespaced && self.namespace == self.cluster.namespace.name
    }

    async fn read(&mut self, resource: &Resource) -> Result<Option<Value>, Finding> {
        let (access, Object { id, place, .. }) = (&self.cluster.namespace.access, self.object);
        if !self.lacks_namespace(resource) {
            let live = self.cluster.kube.object(access, resource, self.namespace, &id.name).await;
            self.live = live.map_err(|error| error.finding(&format!("read {id}"), access).at(place))?;
        }
        Ok(self.live.clone())
    }

    async fn create(&mut self, resource: &Resource, write: Write) -> Outcome {
        if self.lacks_namespace(resource) {
            return self.untried(Verb::Create, &format!("the namespace `{}` does not exist yet", self.namespace));
        }
        match self.send(resource, &write).await? {
            Ok(_) => Ok(Some((Verb::Create, Vec::new()))),
            Err(status) => self.refused(Verb::Create, &status),
        }
    }

    /// The server validates and admits a new object before it finds that the name is taken.
    async fn replace(&mut self, resource: &Resource, successor: Write, immutable: &Status) -> Outcome {
        if let Err(status) = self.send(resource, &successor).await?
            && Refusal::of(&status) != Refusal::AlreadyExists
            && !self.live.as_ref().is_some_and(|live| refusal::is_for_own_ports(&status, live))
        {
            return self.refused(Verb::Replace, &status);
        }
        let why = refusal::told(immutable, self.object, self.cluster.mask);
        self.warnings
            .push(self.object.finding(Code::RECREATED, format_args!("would be deleted and created again: {why}")));
        Ok(Some((Verb::Replace, Vec::new())))
    }

    fn unserved(&mut self) -> Outcome {
        let (DryRunContext { namespace, discovery, .. }, Object { id, api_version, .. }) = (self.cluster, self.object);
        let cluster = &namespace.access.cluster;
        if discovery.broken.contains(api_version) {
            return Err(self.object.finding(
                Code::UNREACHABLE,
                format_args!("cannot be judged, since `{api_version}` does not answer on cluster `{cluster}`"),
            ));
        } else if let Some(definition) = self.cluster.own_definition(self.object) {
            self.require_scope(defines_namespaced(definition))?;
            return self.untried(Verb::Create, "its definition comes with this deploy");
        }
        let served: Vec<&str> = discovery.of_kind(&id.kind).map(|resource| &*resource.api_version).collect();
        let instead =
            if served.is_empty() { String::new() } else { format!("; it has the kind in {}", served.join(", ")) };
        let finding = self.object.finding(
            Code::UNKNOWN_KIND,
            format_args!("is of `{api_version}`, in which cluster `{cluster}` has no such kind{instead}"),
        );
        Err(finding.missing(Kind::DEFINITION.name, &format!("*.{}", id.group)))
    }

    fn require_scope(&self, is_namespaced: bool) -> Result<(), Finding> {
        if is_namespaced { Ok(()) } else { self.cluster.claim.allow_cluster_scoped(self.object) }
    }

    async fn send(&mut self, resource: &Resource, write: &Write) -> Result<Result<Value, Box<Status>>, Finding> {
        let (DryRunContext { kube, namespace: Namespace { access, .. }, mask, .. }, object) =
            (self.cluster, self.object);
        self.write = self.cluster.claim.author(object).map(|_| write.clone());
        let answer = Writer::dry(kube, access, self.namespace).send(resource, write).await;
        let answer =
            answer.map_err(|error| error.finding(&format!("dry-run {}", object.id), access).at(&object.place))?;
        for text in answer.warnings {
            let text = if object.is_secret() {
                "(hidden, since it may quote a secret)".into()
            } else {
                refusal::without_objects(&text, mask)
            };
            let warning = object.finding(Code::SERVER_WARNING, format_args!("gets a warning: {text}"));
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.stored = answer.outcome.as_ref().ok().cloned();
        Ok(answer.outcome)
    }

    fn refused(&mut self, verb: Verb, status: &Status) -> Outcome {
        let (refusal, told) = (Refusal::of(status), refusal::told(status, self.object, self.cluster.mask));
        let needs_sibling = || {
            self.cluster.objects.iter().any(|other| {
                let endings = [
                    format!("\"{}\" not found", other.id.name),
                    format!("no {} with name {} was found", other.id.kind, other.id.name),
                ];
                other.id != self.object.id && endings.iter().any(|ending| status.message.ends_with(ending))
            })
        };
        let blames_placeholder = || {
            status.message.contains(&format!("\"{PLACEHOLDER}\""))
                && status.code == 422
                && !status.message.contains("unknown field")
                || (self.object.id.is_core("Secret") || status.message.contains("cannot unmarshal string"))
                    && self.object.body.to_string().contains(PLACEHOLDER)
        };
        match refusal {
            Refusal::NotDryRun => self.untried(verb, &told),
            _ if matches!(status.code, 403 | 404) && needs_sibling() => {
                self.untried(verb, &format!("it needs another object of this deploy: {told}"))
            }
            Refusal::Invalid if self.cluster.mask.has_placeholders && blames_placeholder() => {
                self.untried(verb, &format!("it needs the real value of a secret parameter: {told}"))
            }
            Refusal::Invalid if told.contains("unknown field") => Err(self
                .object
                .finding(refusal.code(), format_args!("is refused: {told}"))
                .help("mend or remove the field, which `oc` would drop in silence")),
            _ => Err(self.object.finding(refusal.code(), format_args!("is refused: {told}"))),
        }
    }

    fn untried(&mut self, verb: Verb, why: &str) -> Outcome {
        self.warnings.push(self.object.finding(Code::NOT_DRY_RUN, format_args!("cannot be tried: {why}")));
        Ok(Some((verb, Vec::new())))
    }
}
