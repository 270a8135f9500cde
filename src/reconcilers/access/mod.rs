//! `access` and `cluster-access`: who may do what in a namespace, and in a whole cluster.
//!
//! ```text
//! roles, users and bots ─▶ grants ─▶ bindings, and members of Groups
//! ```

mod desired;
mod doubts;
mod grants;
mod live;
mod plan;
pub mod who;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

pub use self::grants::BindingScope;
use self::{
    desired::Desired,
    doubts::Doubts,
    plan::{Change, Observed},
};
use crate::{
    appdata::namespace,
    catalog::{Field, Schema, View},
    clients::kube::{KindName, Namespace},
    config::RoleKind,
    framework::{
        Context, Info, NotRunnable, Objects, Origin, Plan, Reconciler, TargetInfo,
        objects::{self, ObjectKeeper},
    },
    k8s::write::Permit,
    model::{Code, Finding},
    reads,
};

pub struct Access {
    pub keeper: ObjectKeeper,
    pub extent: BindingScope,
    pub role_kind: RoleKind,
}

impl Reconciler for Access {
    type Desired = Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        let info = match self.extent {
            BindingScope::Namespace => Info::new("access", Schema::NAMESPACE),
            BindingScope::Cluster => Info::new("cluster-access", Schema::CLUSTER),
        };
        Info { is_on_cluster: true, has_noted_reads: true, to_delete: "take its grants out of the roles first", ..info }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        if !self.extent.is_target(view, file) {
            return Ok(Vec::new());
        }
        match self.extent {
            BindingScope::Namespace => Ok(vec![namespace::target_name(view, file)?]),
            BindingScope::Cluster => Ok(vec![file.name("name")?.into()]),
        }
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<Desired, NotRunnable> {
        Desired::read(view, file, self.extent, self.role_kind)
    }

    fn describe(want: &Desired) -> TargetInfo {
        let mut info = want.scope.describe();
        if !want.groups.is_empty() {
            let groups = Objects::Chosen { names: want.groups.clone(), integrations: Vec::new() };
            info.watches.push(want.scope.watch(KindName::parse("Group.user.openshift.io"), groups));
            info.owns.extend(want.groups.iter().map(|group| format!("the members of Group/{group}")));
        }
        info
    }

    async fn observe(&self, want: &Desired, context: Context<'_, Desired>) -> Result<Observed, Finding> {
        let scope = &want.scope;
        let kube = &self.keeper.kube;
        let now = Timestamp::now();
        if want.grants.iter().any(|grant| grant.ends_at() > Some(now)) {
            // The clock changes what is wanted, so no resync may leave the run out.
            reads::note_unverifiable();
        }
        let mut objects = self.keeper.observe(scope, want.bindings(now), scope.signature(), &context).await?;
        name_the_right_to_bind(&mut objects);
        let has_bindings = scope.writes(self.extent.integration()) && !objects.lacks_namespace;
        let bindings = if has_bindings { self.keeper.live(scope, self.extent.kind()).await? } else { Vec::new() };
        let by_name = |live: Value| (live["metadata"]["name"].as_str().unwrap_or_default().into(), live);
        let version = context.options.history.and_then(|(history, commit)| history.version(commit).ok());
        let mut have = Observed {
            now,
            committed_at: version.map(|version| version.committed_at),
            bindings: bindings.into_iter().map(by_name).collect(),
            groups: live::groups(kube, &scope.namespace, &want.groups).await,
            missing_roles: self.missing_roles(&scope.namespace, &objects).await,
            objects,
            doubts: Doubts::default(),
            callers: Vec::new(),
        };
        if plan::takes_access_away(want, &have) {
            let access = &scope.namespace.access;
            have.doubts = Doubts::of(context.catalog, want.has_unknown_holder);
            let caller = kube.caller(access).await.map_err(|error| error.finding("ask whom trueup acts as", access))?;
            have.callers.push(caller);
            // Unmerged data could name any path for the other token.
            if let Some(other) = &want.other_access
                && !matches!(context.origin, Origin::Unmerged(_))
            {
                have.callers.push(kube.caller(other).await.ok().flatten());
            }
        }
        Ok(have)
    }

    fn plan(want: &Desired, have: &Observed) -> Plan<Change> {
        plan::plan(want, have)
    }

    async fn apply(
        &self,
        want: &Desired,
        have: &Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let writer = self.keeper.writer(&want.scope.namespace, &permit, self.info().name);
        match change {
            Change::Binding(change) => return change.make(writer, &have.objects.rendering.mask).await,
            Change::NewGroup(name) => live::create_group(writer, name).await?,
            Change::Member { group, login, is_member } => live::set_member(writer, group, login, *is_member).await?,
        }
        Ok(Vec::new())
    }
}

impl Access {
    /// A token that may not read roles cannot tell, and gets no warning.
    async fn missing_roles(&self, Namespace { access, name }: &Namespace, objects: &objects::Observed) -> Vec<Finding> {
        let kube = &self.keeper.kube;
        let Ok(discovery) = kube.discovery(access, |_| true).await else { return Vec::new() };
        let mut asked = BTreeSet::new();
        let mut findings = Vec::new();
        for (binding, _) in objects.results() {
            let [kind, role] = ["kind", "name"].map(|key| binding.body["roleRef"][key].as_str().unwrap_or_default());
            if asked.insert((kind, role))
                && let Some(resource) = discovery.find(&binding.api_version, kind)
                && let Ok(None) = kube.object(access, resource, name, role).await
            {
                findings.push(
                    binding.finding(Code::ROLE_MISSING, format_args!("names {kind}/{role}, which the cluster lacks")),
                );
            }
        }
        findings
    }
}

/// The server's own refusal lists every rule of the role, and not the one verb that would do.
fn name_the_right_to_bind(objects: &mut objects::Observed) {
    for (member, result) in objects.rendering.members.iter().zip(&mut objects.results) {
        let role = member.object.body["roleRef"]["name"].as_str().unwrap_or_default();
        for finding in &mut result.findings {
            if Code::UNAUTHORIZED.is_of(finding) && finding.service.is_none() {
                let words =
                    format_args!("is refused; trueup needs the right to write it, and `bind` on the role `{role}`");
                *finding = member.object.finding(Code::UNAUTHORIZED, words);
            }
        }
    }
}
