//! Asks the cluster what applying one object would do. Each gets dry runs of its own, and so its own verdict.

use kube::{api::ObjectMeta, core::Status};
use serde::Deserialize;
use serde_json::Value;

use super::{
    diff, patch,
    refusal::{self, Refusal, UNKNOWN_KIND},
};
use crate::{
    catalog::{Snapshot, View},
    clients::kube::{Discovery, Kind, Kube, Resource, Write, pod::items},
    model::{Action, Code, Difference, Finding, Verb},
    reconcilers::deploy::{
        mask::{Mask, PLACEHOLDER},
        object::Object,
        ownership,
        saas::{self, Deploy},
    },
};

const CLUSTER_SCOPED: Code = Code::rejection("cluster-scoped");
const OWNED_BY_OTHER: Code = Code::rejection("owned-by-other");
const NOT_DRY_RUN: Code = Code::warning("not-dry-run");
const RECREATED: Code = Code::warning("recreated");
const SERVER_WARNING: Code = Code::warning("server-warning");

/// The kinds that the deploy deletes and creates again when an immutable field changes.
const RECREATABLE: [&str; 6] = ["Job", "Secret", "Service", "Route", "Deployment", "StatefulSet"];

#[derive(Default)]
pub struct Verdict {
    pub action: Option<Action>,
    pub findings: Vec<Finding>,
    pub live: Option<Value>,
    /// What the server would store, if it was asked.
    pub stored: Option<Value>,
}

/// All that the trials of one target share.
pub struct Court<'a> {
    pub kube: &'a Kube,
    pub deploy: &'a Deploy,
    pub catalog: &'a Snapshot,
    pub discovery: &'a Discovery,
    /// Every managed object of the target.
    pub objects: Vec<&'a Object>,
    pub lacks_namespace: bool,
    pub mask: &'a Mask,
}

impl Court<'_> {
    pub async fn verdict(&self, object: &Object) -> Verdict {
        let mut trial = Trial::new(self, object);
        let outcome = trial.run().await;
        trial.verdict(outcome)
    }

    /// For an object that Crossplane would apply, on the server's side, as `manager`.
    pub async fn composed_verdict(&self, object: &Object, manager: &str) -> Verdict {
        let mut trial = Trial::new(self, object);
        trial.namespace = object.body["metadata"]["namespace"].as_str().unwrap_or(trial.namespace);
        let outcome = trial.run_composed(manager).await;
        trial.verdict(outcome)
    }

    pub fn is_namespaced(&self, object: &Object) -> bool {
        let served = self.discovery.find(&object.api_version, &object.id.kind).map(|resource| resource.is_namespaced);
        served.unwrap_or_else(|| self.own_definition(object).is_none_or(defines_namespaced))
    }

    /// The definition, among the target's own objects, of the object's kind and version.
    fn own_definition(&self, object: &Object) -> Option<&Value> {
        let mut specs = self
            .objects
            .iter()
            .filter(|other| [Kind::DEFINITION.name, "CompositeResourceDefinition"].contains(&&*other.id.kind))
            .map(|definition| &definition.body["spec"]);
        specs.find(|spec| {
            let has_version = items(&spec["versions"])
                .any(|version| version["name"].as_str() == object.api_version.rsplit('/').next());
            spec["group"] == *object.id.group && spec["names"]["kind"] == *object.id.kind && has_version
        })
    }
}

fn defines_namespaced(definition: &Value) -> bool {
    !matches!(definition["scope"].as_str(), Some("Cluster" | "LegacyCluster"))
}

type Outcome = Result<Option<(Verb, Vec<Difference>)>, Finding>;

struct Trial<'a> {
    court: &'a Court<'a>,
    object: &'a Object,
    namespace: &'a str,
    warnings: Vec<Finding>,
    live: Option<Value>,
    stored: Option<Value>,
}

impl<'a> Trial<'a> {
    fn new(court: &'a Court<'a>, object: &'a Object) -> Self {
        Self { court, object, namespace: &court.deploy.namespace.name, warnings: Vec::new(), live: None, stored: None }
    }

    fn verdict(self, outcome: Outcome) -> Verdict {
        let Self { warnings: mut findings, live, stored, object: Object { id, .. }, .. } = self;
        findings.extend(outcome.as_ref().err().cloned());
        Verdict {
            action: outcome.ok().flatten().map(|(verb, diff)| Action::new(verb, &id.kind, &id.name, diff)),
            findings,
            live,
            stored,
        }
    }

    async fn run(&mut self) -> Outcome {
        let object = self.object;
        let Some(resource) = self.court.discovery.find(&object.api_version, &object.id.kind) else {
            return self.unserved();
        };
        self.require_scope(resource.is_namespaced)?;
        let Some(live) = self.read(resource).await? else { return self.create(resource, Write::Create).await };
        let is_ours = self.is_ours(&ObjectMeta::deserialize(&live["metadata"]).unwrap_or_default())?;
        match self.dry_run(resource, Write::Patch(&object.id.name), &patch::for_apply(object, &live)).await? {
            Ok(next) => Ok(Some((Verb::Update, diff::between(&live, &next, &object.body, self.court.mask)))
                .filter(|(_, diff)| !diff.is_empty() || !is_ours)),
            Err(status) if Refusal::of(&status) == Refusal::Immutable && RECREATABLE.contains(&&*object.id.kind) => {
                self.replace(resource, &status).await
            }
            Err(status) => self.refused(Verb::Update, &status),
        }
    }

    async fn run_composed(&mut self, manager: &str) -> Outcome {
        let object = self.object;
        let Some(resource) = self.court.discovery.find(&object.api_version, &object.id.kind) else {
            return self.unserved();
        };
        let apply = Write::Apply { name: &object.id.name, manager };
        let Some(live) = self.read(resource).await? else { return self.create(resource, apply).await };
        match self.dry_run(resource, apply, &object.body).await? {
            Ok(next) => Ok(Some((Verb::Update, diff::between(&live, &next, &object.body, self.court.mask)))
                .filter(|(_, diff)| !diff.is_empty())),
            Err(status) => self.refused(Verb::Update, &status),
        }
    }

    fn lacks_namespace(&self, resource: &Resource) -> bool {
        self.court.lacks_namespace && resource.is_namespaced && self.namespace == self.court.deploy.namespace.name
    }

    async fn read(&mut self, resource: &Resource) -> Result<Option<Value>, Finding> {
        let (access, Object { id, place, .. }) = (&self.court.deploy.namespace.access, self.object);
        if !self.lacks_namespace(resource) {
            let live = self.court.kube.object(access, resource, self.namespace, &id.name).await;
            self.live = live.map_err(|error| error.finding(&format!("read {id}"), access).at(place))?;
        }
        Ok(self.live.clone())
    }

    async fn create(&mut self, resource: &Resource, write: Write<'_>) -> Outcome {
        if self.lacks_namespace(resource) {
            return self.untried(Verb::Create, &format!("the namespace `{}` does not exist yet", self.namespace));
        }
        match self.dry_run(resource, write, &self.object.body).await? {
            Ok(_) => Ok(Some((Verb::Create, Vec::new()))),
            Err(status) => self.refused(Verb::Create, &status),
        }
    }

    /// The server validates and admits a new object before it finds that the name is taken.
    async fn replace(&mut self, resource: &Resource, immutable: &Status) -> Outcome {
        if let Err(status) = self.dry_run(resource, Write::Create, &self.object.body).await?
            && Refusal::of(&status) != Refusal::AlreadyExists
            && !self.live.as_ref().is_some_and(|live| refusal::is_for_own_ports(&status, live))
        {
            return self.refused(Verb::Replace, &status);
        }
        let why = refusal::told(immutable, &self.object.id, self.court.mask);
        self.warnings.push(self.object.finding(RECREATED, format_args!("would be deleted and created again: {why}")));
        Ok(Some((Verb::Replace, Vec::new())))
    }

    fn unserved(&mut self) -> Outcome {
        let (Court { deploy, discovery, .. }, Object { id, api_version, .. }) = (self.court, self.object);
        let cluster = &deploy.namespace.access.cluster;
        if discovery.broken.contains(api_version) {
            return Err(self.object.finding(
                Code::UNREACHABLE,
                format_args!("cannot be judged, since `{api_version}` does not answer on cluster `{cluster}`"),
            ));
        } else if let Some(definition) = self.court.own_definition(self.object) {
            self.require_scope(defines_namespaced(definition))?;
            return self.untried(Verb::Create, "its definition comes with this deploy");
        }
        let served: Vec<&str> = discovery.of_kind(&id.kind).map(|resource| &*resource.api_version).collect();
        let instead =
            if served.is_empty() { String::new() } else { format!("; it has the kind in {}", served.join(", ")) };
        let finding = self.object.finding(
            UNKNOWN_KIND,
            format_args!("is of `{api_version}`, in which cluster `{cluster}` has no such kind{instead}"),
        );
        Err(finding.missing(Kind::DEFINITION.name, &format!("*.{}", id.group)))
    }

    fn require_scope(&self, is_namespaced: bool) -> Result<(), Finding> {
        let (deploy, id) = (self.court.deploy, &self.object.id);
        if is_namespaced || deploy.is_cluster_admin || deploy.managed.names_of(&id.group, &id.kind).is_some() {
            return Ok(());
        }
        Err(self
            .object
            .finding(CLUSTER_SCOPED, "belongs to no namespace")
            .help("name it in `managedResourceNames`, or set `clusterAdmin: true`"))
    }

    /// One that is not ours is adopted, unless another saas file still deploys it.
    fn is_ours(&self, live: &ObjectMeta) -> Result<bool, Finding> {
        match ownership::caller(live) {
            Some(caller) if caller == self.court.deploy.name => Ok(ownership::is_stamped(live)),
            Some(other) if !self.court.deploy.takes_over && saas::is_active(&View::new(self.court.catalog), other) => {
                Err(self
                    .object
                    .finding(OWNED_BY_OTHER, format_args!("is deployed by the saas file `{other}`"))
                    .help("deprecate that file, or set `takeover: true` in this one"))
            }
            _ => Ok(false),
        }
    }

    async fn dry_run(
        &mut self,
        resource: &Resource,
        write: Write<'_>,
        body: &Value,
    ) -> Result<Result<Value, Box<Status>>, Finding> {
        let (Court { kube, deploy, mask, .. }, object) = (self.court, self.object);
        let access = &deploy.namespace.access;
        let answer = kube.dry_run(access, resource, self.namespace, write, body).await;
        let answer =
            answer.map_err(|error| error.finding(&format!("dry-run {}", object.id), access).at(&object.place))?;
        for text in answer.warnings {
            let text = if object.id.is_core("Secret") {
                "(hidden, since it may quote the Secret)".into()
            } else {
                refusal::without_objects(&text, mask)
            };
            let warning = object.finding(SERVER_WARNING, format_args!("gets a warning: {text}"));
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.stored = answer.outcome.as_ref().ok().cloned();
        Ok(answer.outcome)
    }

    fn refused(&mut self, verb: Verb, status: &Status) -> Outcome {
        let (refusal, told) = (Refusal::of(status), refusal::told(status, &self.object.id, self.court.mask));
        let needs_sibling = || {
            self.court.objects.iter().any(|other| {
                other.id != self.object.id && status.message.ends_with(&format!("\"{}\" not found", other.id.name))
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
            Refusal::Invalid if blames_placeholder() => {
                self.untried(verb, &format!("it needs the real value of a secret parameter: {told}"))
            }
            _ => Err(self.object.finding(refusal.code(), format_args!("is refused: {told}"))),
        }
    }

    fn untried(&mut self, verb: Verb, why: &str) -> Outcome {
        self.warnings.push(self.object.finding(NOT_DRY_RUN, format_args!("cannot be tried: {why}")));
        Ok(Some((verb, Vec::new())))
    }
}
