//! The requests that find out what applying one object would do.

use jiff::Timestamp;
use kube::core::Status;
use serde_json::Value;

use super::{DryRunContext, DryRunResult, defines_namespaced, siblings};
use crate::{
    clients::kube::{Kind, Namespace, Resource},
    k8s::{
        diff, jobs,
        object::{Object, retain},
        ownership::Ownership,
        patch,
        pod::items,
        refusal::{self, Refusal},
        replacement,
        wanted::{self, Wanted},
        workloads,
        write::{Write, Writer},
    },
    model::{Action, Code, Difference, Finding, Verb},
    redact::PLACEHOLDER,
};

/// The verb and the differences of the action, or `None` if the object needs no write.
pub(super) type Outcome = Result<Option<(Verb, Vec<Difference>)>, Finding>;

pub(super) struct DryRun<'a> {
    cluster: &'a DryRunContext<'a>,
    object: &'a Object,
    pub namespace: &'a str,
    warnings: Vec<Finding>,
    pub live: Option<Value>,
    stored: Option<Value>,
    is_current: bool,
    has_same_checksum: bool,
    /// What trueup would send, if it is the writer.
    pub write: Option<Write>,
    pub claim_resizes: Vec<Write>,
    /// The server's answer, if it has refused the object.
    pub refusal: Option<Status>,
}

impl<'a> DryRun<'a> {
    pub fn new(cluster: &'a DryRunContext<'a>, object: &'a Object) -> Self {
        Self {
            cluster,
            object,
            namespace: &cluster.namespace.name,
            warnings: Vec::new(),
            live: None,
            stored: None,
            is_current: false,
            has_same_checksum: false,
            write: None,
            claim_resizes: Vec::new(),
            refusal: None,
        }
    }

    pub fn result(self, outcome: Outcome) -> DryRunResult {
        let Self { warnings: mut findings, live, stored, is_current, has_same_checksum, object, .. } = self;
        let action = match outcome {
            Ok(planned) => planned.map(|(verb, diff)| Action::new(verb, &object.id.kind, &object.id.name, diff)),
            Err(fault) => {
                findings.push(fault);
                None
            }
        };
        DryRunResult { action, findings, live, stored, is_current, has_same_checksum, ..DryRunResult::default() }
    }

    /// Reads the object, if its kind is served, and makes sure that it may be written.
    pub async fn find(&mut self) -> Result<Option<(&'a Resource, Ownership)>, Finding> {
        let DryRunContext { discovery, rights, .. } = self.cluster;
        let object = self.object;
        let Some(resource) = discovery.find(&object.api_version, &object.id.kind) else { return Ok(None) };
        self.require_scope(resource.is_namespaced)?;
        let live = self.read(resource).await?.as_ref().map(wanted::metadata);
        match rights.ownership(object, live.as_ref()).await {
            Ownership::Foreign(whose) => {
                let refusal = object.finding(Code::OWNED_BY_OTHER, format_args!("belongs to {whose}"));
                // The other writer may let it go without any change to this target.
                Err(Finding { waits: true, ..refusal })
            }
            ownership => Ok(Some((resource, ownership))),
        }
    }

    pub async fn run(&mut self) -> Outcome {
        let found = self.find().await?;
        let live = self.comparable_live();
        let wanted = self.cluster.rights.author().map(|author| Wanted::new(self.object, author, &live));
        let Some((resource, ownership)) = found else {
            self.write = wanted.as_ref().map(|wanted| self.creation(Some(wanted)));
            return self.unserved();
        };
        if live.is_null() {
            return self.create(resource, self.creation(wanted.as_ref())).await;
        }
        match wanted {
            Some(wanted) => self.mend(resource, &ownership, wanted).await,
            None => {
                let patch = patch::for_apply(self.object, &live);
                self.is_current = ownership == Ownership::Ours;
                self.update(resource, Write::Patch { name: self.object.id.name.to_string(), patch }, None).await
            }
        }
    }

    /// Returns the live object, or null. A lifetime that trueup has raised is shown as declared, since it is no drift.
    fn comparable_live(&self) -> Value {
        let mut live = self.live.clone().unwrap_or_default();
        if let Some(declared) = self.withheld_lifetime() {
            live["spec"][jobs::LIFETIME] = declared.into();
        }
        live
    }

    fn withheld_lifetime(&self) -> Option<i64> {
        if !self.cluster.rights.records_jobs() {
            return None;
        }
        jobs::withheld_lifetime(self.object, self.live.as_ref()?)
    }

    fn creation(&self, wanted: Option<&Wanted<'_>>) -> Write {
        let mut body = wanted.map_or_else(|| self.object.body.clone(), |wanted| wanted.whole(Timestamp::now()));
        if self.cluster.rights.records_jobs() && jobs::short_lifetime(self.object).is_some() {
            body["spec"][jobs::LIFETIME] = jobs::MIN_LIFETIME_SECONDS.into();
        }
        Write::Create(body)
    }

    /// Plans the write to an object that exists, where trueup is the writer.
    async fn mend(&mut self, resource: &Resource, ownership: &Ownership, mut wanted: Wanted<'_>) -> Outcome {
        let object = self.object;
        if self.live.as_ref().is_some_and(|live| !live["metadata"]["deletionTimestamp"].is_null()) {
            let wait = "is being deleted, and is created again once it has gone";
            return Err(object.finding(Code::ROLLOUT_UNDER_WAY, wait));
        }
        wanted.is_autoscaled = wanted.changes_replicas() && self.cluster.is_autoscaled(object).await?;
        self.is_current =
            *ownership == Ownership::Ours && (wanted.is_marked() || self.cluster.is_partly_unknown(object));
        self.has_same_checksum = wanted.has_same_checksum;
        if self.cluster.rights.runs_again(object)
            && let Some(live) = self.live.clone()
            && workloads::outcome(&live).is_some()
        {
            return self.replace(resource, self.creation(Some(&wanted)), &live, "it is to run again").await;
        }
        if self.is_current && wanted.is_met() {
            return self.unchanged();
        }
        if let Some(warning) = adoption_warning(object, ownership) {
            self.warnings.push(warning);
        }
        let mut update = wanted.update(Timestamp::now());
        if self.withheld_lifetime().is_some() {
            retain(update.body_mut(), "/spec", |key, _| key != jobs::LIFETIME);
        }
        self.update(resource, update, Some(&wanted)).await
    }

    fn unchanged(&mut self) -> Outcome {
        self.stored.clone_from(&self.live);
        Ok(None)
    }

    /// `wanted` is `None` where qontract-reconcile is the writer.
    async fn update(&mut self, resource: &Resource, update: Write, wanted: Option<&Wanted<'_>>) -> Outcome {
        let object = self.object;
        let live = self.live.clone().unwrap_or_default();
        let is_writer = wanted.is_some();
        let next = match self.send(resource, &update).await? {
            Ok(next) => next,
            Err(status) => return self.update_refused(resource, &status, &live, wanted).await,
        };
        if is_writer
            && !self.is_current
            && self.may_replace()
            && let Some(why) = replacement::futile_update(object, &live, &next)
        {
            return self.replace(resource, self.creation(wanted), &live, why).await;
        }
        let diff = diff::between(&live, &next, &object.body, self.cluster.mask);
        let diff = diff::without_secrets(object, diff);
        if diff.is_empty() && self.is_current {
            return Ok(None);
        }
        Ok(Some((Verb::Update, diff)))
    }

    /// An object whose immutable field has changed is replaced, if its kind may be.
    async fn update_refused(
        &mut self,
        resource: &Resource,
        status: &Status,
        live: &Value,
        wanted: Option<&Wanted<'_>>,
    ) -> Outcome {
        if Refusal::of(status) != Refusal::Immutable || !self.may_replace() {
            return self.refused(Verb::Update, status);
        }
        // The server or a webhook has added to the object, and would do so to each successor.
        if self.is_current && wanted.is_some() && matches!(&*self.object.id.kind, "Job" | "Pod") {
            return self.unchanged();
        }
        let why = refusal::shown_message(status, self.object, self.cluster.mask);
        self.replace(resource, self.creation(wanted), live, &why).await
    }

    /// A custom resource with a well-known kind may stand for something in a cloud, which would go with it.
    fn may_replace(&self) -> bool {
        let id = &self.object.id;
        let groups = ["", "apps", "batch", "rbac.authorization.k8s.io", "route.openshift.io"];
        groups.contains(&&*id.group) && self.cluster.rights.may_replace(&id.kind)
    }

    pub async fn run_composed(&mut self, manager: &str) -> Outcome {
        let object = self.object;
        let Some(resource) = self.cluster.discovery.find(&object.api_version, &object.id.kind) else {
            return self.unserved();
        };
        let apply = Write::Apply { manager: manager.into(), object: object.body.clone() };
        let Some(live) = self.read(resource).await? else { return self.create(resource, apply).await };
        match self.send(resource, &apply).await? {
            Ok(next) => {
                let diff = diff::between(&live, &next, &object.body, self.cluster.mask);
                Ok(if diff.is_empty() { None } else { Some((Verb::Update, diff)) })
            }
            Err(status) => self.refused(Verb::Update, &status),
        }
    }

    fn lacks_namespace(&self, resource: &Resource) -> bool {
        self.cluster.lacks_namespace && resource.is_namespaced && self.namespace == self.cluster.namespace.name
    }

    async fn read(&mut self, resource: &Resource) -> Result<Option<Value>, Finding> {
        let access = &self.cluster.namespace.access;
        let Object { id, place, .. } = self.object;
        if !self.lacks_namespace(resource) {
            // Only a composed object can be in another namespace than the target's.
            let live = if self.namespace == self.cluster.namespace.name {
                self.cluster.live.object(resource, &id.name).await
            } else {
                self.cluster.kube.object(access, resource, self.namespace, &id.name).await
            };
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
            // The peer has created the object since it was read. The server checks the name last, so all else passed.
            Err(status) if Refusal::of(&status) == Refusal::AlreadyExists && self.cluster.rights.author().is_none() => {
                Ok(Some((Verb::Create, Vec::new())))
            }
            Err(status) => self.refused(Verb::Create, &status),
        }
    }

    /// `why` says what an update cannot do.
    async fn replace(&mut self, resource: &Resource, successor: Write, live: &Value, why: &str) -> Outcome {
        if let Some(obstacle) = replacement::dead_end(self.object, live) {
            let refusal = self.object.finding(Code::IMMUTABLE_FIELD, format_args!("cannot be replaced: {obstacle}"));
            return Err(
                refusal.help("add the new labels to the pod template first, and change the selector afterwards")
            );
        }
        if self.object.id.kind == Kind::STATEFUL_SET.name {
            self.claim_resizes = self.try_growths().await?;
        }
        if let Err(status) = self.send(resource, &successor).await?
            && !replacement::is_only_in_the_way(live, &status)
        {
            return self.refused(Verb::Replace, &status);
        }
        let warning = self.object.finding(Code::RECREATED, format_args!("would be deleted and created again: {why}"));
        self.warnings.push(warning);
        Ok(Some((Verb::Replace, Vec::new())))
    }

    /// The patches for the claims of a StatefulSet, each of which has passed a dry run.
    async fn try_growths(&self) -> Result<Vec<Write>, Finding> {
        let DryRunContext { kube, namespace: Namespace { access, .. }, mask, .. } = self.cluster;
        if items(&self.object.body["spec"]["volumeClaimTemplates"]).next().is_none() {
            return Ok(Vec::new());
        }
        let resource = &Kind::CLAIM.into();
        let claims = kube.objects(access, resource, self.namespace, &Default::default()).await;
        let claims = claims.map_err(|error| error.finding("list the claims", access))?;
        let mut claim_resizes = Vec::new();
        for (name, growth) in replacement::claim_resizes(self.object, &claims) {
            let answer = Writer::dry(kube, access, self.namespace).send(resource, &growth).await;
            match answer.map_err(|error| error.finding(&format!("dry-run the claim `{name}`"), access))?.outcome {
                Ok(_) => claim_resizes.push(growth),
                // Only the server can compare quantities. A claim that is already larger keeps its size.
                Err(status) if status.message.contains("can not be less than") => {}
                Err(status) => {
                    let told = refusal::shown_message(&status, self.object, mask);
                    let cannot = format_args!("has the claim `{name}`, which cannot grow: {told}");
                    return Err(self.object.finding(Refusal::of(&status).code(), cannot));
                }
            }
        }
        Ok(claim_resizes)
    }

    /// Judges an object whose kind the cluster does not serve.
    fn unserved(&mut self) -> Outcome {
        let DryRunContext { namespace, discovery, .. } = self.cluster;
        let Object { id, api_version, .. } = self.object;
        let cluster = &namespace.access.cluster;
        if discovery.broken.contains(api_version) {
            return Err(self.object.finding(
                Code::UNREACHABLE,
                format_args!("cannot be judged, since `{api_version}` does not answer on cluster `{cluster}`"),
            ));
        }
        if let Some(definition) = self.cluster.own_definition(self.object) {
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
        if is_namespaced { Ok(()) } else { self.cluster.rights.allow_cluster_scoped(self.object) }
    }

    async fn send(&mut self, resource: &Resource, write: &Write) -> Result<Result<Value, Box<Status>>, Finding> {
        let DryRunContext { kube, namespace: Namespace { access, .. }, mask, .. } = self.cluster;
        let object = self.object;
        self.write = self.cluster.rights.author().map(|_| write.clone());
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
        let refusal = Refusal::of(status);
        let told = refusal::shown_message(status, self.object, self.cluster.mask);
        self.refusal = Some(status.clone());
        if refusal == Refusal::NotDryRun {
            return self.untried(verb, &told);
        }
        if siblings::is_one_missing(self.cluster, self.object, status) {
            return self.untried(verb, &format!("it needs another object of this deploy: {told}"));
        }
        let is_invalid = refusal == Refusal::Invalid;
        if is_invalid && self.cluster.mask.has_placeholders && blames_placeholder(self.object, status) {
            return self.untried(verb, &format!("it needs the real value of a secret parameter: {told}"));
        }
        let finding = self.object.finding(refusal.code(), format_args!("is refused: {told}"));
        if is_invalid && told.contains("unknown field") {
            return Err(finding.help("mend or remove the field, which `oc` would drop in silence"));
        }
        Err(finding)
    }

    /// Plans the action with a warning that no dry run has confirmed it.
    pub fn untried(&mut self, verb: Verb, why: &str) -> Outcome {
        self.warnings.push(self.object.finding(Code::NOT_DRY_RUN, format_args!("cannot be tried: {why}")));
        Ok(Some((verb, Vec::new())))
    }
}

fn adoption_warning(object: &Object, ownership: &Ownership) -> Option<Finding> {
    match ownership {
        Ownership::Nobodys => Some(object.finding(Code::ADOPTED, "exists without our marks, and is taken over")),
        Ownership::ReleasedBy(writer) => {
            Some(object.finding(Code::ADOPTED, format_args!("is no longer wanted by {writer}, and is taken over")))
        }
        Ownership::Ours | Ownership::Foreign(_) => None,
    }
}

/// Whether the server may have refused the object only because a placeholder stands for one of its secrets.
fn blames_placeholder(object: &Object, status: &Status) -> bool {
    let says = |words: &str| status.message.contains(words);
    if status.code == 422 && says(&format!("\"{PLACEHOLDER}\"")) && !says("unknown field") {
        return true;
    }
    let may_be_unparsable = object.id.is_core("Secret") || says("cannot unmarshal string");
    may_be_unparsable && object.body.to_string().contains(PLACEHOLDER)
}
