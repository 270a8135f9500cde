//! `token-sync`: copies the token of a service account to another namespace, on any cluster, and to Vault.

mod desired;
mod source;

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde_json::json;

use self::{
    desired::{Desired, Entry, TOKENS},
    source::Source,
};
use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    clients::{
        kube::{Kind, Namespace},
        vault::{self, Values, Vault},
    },
    framework::{
        Context, Endpoint, Info, ManagedBy, NotRunnable, Objects, Plan, Reconciler, Step, TargetInfo, Watch,
        objects::{self, Declared, Leftovers, ObjectKeeper, Rendering},
    },
    k8s::{
        change,
        pod::{Store, Use},
        workloads::{self, Workload},
        write::Permit,
    },
    model::{Action, Code, Finding, Target, Verb},
};

const NAME: &str = "token-sync";

pub struct TokenSync {
    pub keeper: ObjectKeeper,
    pub vault: Arc<Vault>,
    pub vault_path: Option<String>,
    /// The claim of secret-sync, whose Secrets no entry may give.
    pub synced: Declared,
}

#[derive(Clone)]
pub enum Change {
    Copy(change::Change),
    /// Asks the source's cluster for a token.
    Request(Box<Namespace>, change::Change),
    Store {
        path: String,
        values: Values,
    },
}

impl From<change::Change> for Change {
    fn from(change: change::Change) -> Self {
        Self::Copy(change)
    }
}

pub struct Observed {
    copies: objects::Observed,
    /// The writes outside the target's namespace.
    elsewhere: Vec<(Action, Change)>,
}

impl Reconciler for TokenSync {
    type Desired = Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        let to_delete = "set `openshiftServiceAccountTokens: []`";
        Info { is_on_cluster: true, has_noted_reads: true, to_delete, ..Info::new(NAME, Schema::NAMESPACE) }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        let has_key = !matches!(desired::items(view, file), Ok(None));
        if has_key { Ok(vec![namespace::target_name(view, file)?]) } else { Ok(Vec::new()) }
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<Desired, NotRunnable> {
        Desired::read(view, file, &self.synced)
    }

    fn describe(want: &Desired) -> TargetInfo {
        let mut info = want.scope.describe();
        for Entry { source, .. } in &want.entries {
            info.endpoints.push(Endpoint::Cluster(source.access.clone()));
            info.watches.push(Watch::within(source, Kind::SECRET, Objects::All));
        }
        info
    }

    async fn observe(&self, want: &Desired, context: Context<'_, Desired>) -> Result<Observed, Finding> {
        let scope = &want.scope;
        let mut elsewhere = Vec::new();
        let target_name = format!("{}/{}", scope.namespace.access.cluster, scope.namespace.name);
        let is_kept_by_peer = context.management.managed_by(&Target::new(NAME, &target_name)) == Some(ManagedBy::Peer);
        let mut rendering = Rendering { is_whole: scope.faults.is_empty(), ..Rendering::default() };
        for entry in &want.entries {
            if is_kept_by_peer && entry.is_source_handed_over {
                let name = &entry.name;
                let cluster = &entry.source.access.cluster;
                let words =
                    format!("`{cluster}` disables `{}`, so qontract-reconcile deletes Secret/{name}", TOKENS.name);
                rendering
                    .findings
                    .push(Code::HALF_ADOPTED.finding(words).help("hand this cluster over too").at(&entry.place));
            }
            if !context.origin.is_trusted(|trusted| trusted.entries.iter().any(|known| known.is_same_token(entry))) {
                let words = format!(
                    "Secret/{} would get the token of {}, which is not read for unmerged data",
                    entry.name,
                    entry.described()
                );
                rendering.findings.push(Code::NOT_READ.finding(words).at(&entry.place));
            } else if let Err(fault) = self.render(want, entry, &target_name, &mut rendering, &mut elsewhere).await {
                rendering.findings.push(fault);
            }
        }
        let mut copies = self.keeper.observe(scope, rendering, scope.signature(), &context).await?;
        if !copies.leftovers.unwanted.is_empty() {
            keep_copies_in_use(&mut copies.leftovers, &workloads::live(&self.keeper.kube, &scope.namespace).await?);
        }
        if copies.lacks_namespace {
            elsewhere.clear();
        }
        Ok(Observed { copies, elsewhere })
    }

    fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
        let (mut plan, steps) = have.copies.outline();
        let created =
            steps.writes.iter().filter(|step| step.has_verb(Verb::Create)).filter_map(|step| step.action.as_ref());
        for entry in created.filter_map(|action| want.entries.iter().find(|entry| entry.name == action.name)) {
            let Namespace { access, name } = &want.scope.namespace;
            let words =
                format!("{}/{name} gains the token of {}, as Secret/{}", access.cluster, entry.described(), entry.name);
            plan.findings.push(Code::ACCESS_GRANTED.finding(words).at(&entry.place));
        }
        plan.then(have.elsewhere.iter().cloned().map(|(action, change)| vec![Step::new(action, change)]));
        steps.add_to(&mut plan);
        plan
    }

    async fn apply(
        &self,
        want: &Desired,
        have: &Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let (namespace, change) = match change {
            Change::Copy(change) => (&want.scope.namespace, change),
            Change::Request(source, change) => (&**source, change),
            Change::Store { path, values } => {
                let stored = self.vault.write(path, values).await;
                return stored.map(|()| Vec::new()).map_err(|error| error.finding("cannot store the token"));
            }
        };
        change.make(self.keeper.writer(namespace, &permit, NAME), &have.copies.rendering.mask).await
    }
}

/// A pod that needs a Secret cannot start without it.
fn keep_copies_in_use(leftovers: &mut Leftovers, workloads: &[Workload]) {
    leftovers.unwanted.retain(|copy| {
        let needs_it = |used: &Use<'_>| used.store == Store::Secret && used.name == copy.id.name && !used.is_optional;
        let user = workloads.iter().find(|workload| workload.uses().iter().any(needs_it));
        let Some(Workload { kind, name, .. }) = user else { return true };
        let words = format!("no entry names {}, but {kind}/{name} needs it, so it is not deleted", copy.id);
        leftovers.findings.push(Finding { waits: true, ..Code::DELETION_UNSAFE.finding(words) });
        false
    });
}

impl TokenSync {
    /// Adds the entry's copy to `rendering`, and its writes to the source's cluster and to Vault to `elsewhere`.
    async fn render(
        &self,
        want: &Desired,
        entry: &Entry,
        target_name: &str,
        rendering: &mut Rendering,
        elsewhere: &mut Vec<(Action, Change)>,
    ) -> Result<(), Finding> {
        let token = match source::read(&self.keeper.kube, entry).await? {
            Source::Token(token) => token.expose_secret().to_owned(),
            Source::Pending(wait, request) => {
                rendering.findings.push(wait);
                // Several entries may want one token, and only the first asks for it.
                let is_first = want.entries.iter().find(|other| other.is_same_token(entry)) == Some(entry);
                if is_first && let Some(object) = request {
                    let action = Action::new(Verb::Create, "Secret", &object.id.name, Vec::new());
                    let creation = change::Change::Create { body: object.body.clone(), object };
                    elsewhere.push((action, Change::Request(entry.source.clone().into(), creation)));
                }
                return Ok(());
            }
        };
        rendering.mask.add(&token);
        let data = json!({"token": BASE64_STANDARD.encode(&token)});
        let metadata = json!({"name": entry.name});
        let body = json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": metadata, "data": data});
        rendering.add(TOKENS, Ok(want.scope.object(TOKENS, body, &entry.place)?));

        let Some(folder) = self.vault_path.as_deref().map(|folder| folder.trim_matches('/')) else { return Ok(()) };
        let values = Values([("token".into(), token)].into());
        for middle in [target_name, "shared-resources"] {
            let path = format!("{folder}/{}/{middle}/{}", TOKENS.name, entry.name);
            let stored = self
                .vault
                .read_if_present(&path)
                .await
                .map_err(|error| error.finding("cannot read the stored token"))?;
            if stored.as_ref() != Some(&values) {
                let verb = if stored.is_some() { Verb::Update } else { Verb::Create };
                let action = Action::new(verb, vault::ENTRY, &path, Vec::new());
                elsewhere.push((action, Change::Store { path, values: values.clone() }));
            }
        }
        Ok(())
    }
}
