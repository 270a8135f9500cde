//! What the roles want of one namespace or cluster, and the bindings that stand for that. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};
use smol_str::{SmolStr, format_smolstr};

use super::grants::{BindingScope, Expiry, Grant, Grants, Holder, ORG_LOGIN, Right, login_keys};
use crate::{
    appdata::{self, Managed, namespace},
    catalog::{Field, View},
    clients::kube::{Access, Kind},
    config::RoleKind,
    framework::{
        NotRunnable,
        objects::{Duty, Parts, Rendering, Scope},
    },
    k8s::{marks::Integration, object::Identity},
    model::{Code, Finding},
};

const RBAC: &str = "rbac.authorization.k8s.io";
const GROUPS: &str = "openshift-groups";
const OCM_GROUPS: [&str; 2] = ["dedicated-admins", "cluster-admins"];

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub scope: Scope,
    pub extent: BindingScope,
    pub role_kind: RoleKind,
    /// The grants of the parts that are on. Expired grants are among them.
    pub grants: Vec<Grant>,
    pub has_unknown_holder: bool,
    /// The Groups whose members this target keeps.
    pub groups: Vec<SmolStr>,
    /// The cluster's credentials that this target does not use. It must not take their rights either.
    pub other_access: Option<Access>,
}

impl BindingScope {
    pub fn kind(self) -> Kind {
        match self {
            Self::Namespace => Kind::v1(RBAC, "RoleBinding", "rolebindings"),
            Self::Cluster => Kind::v1(RBAC, "ClusterRoleBinding", "clusterrolebindings"),
        }
    }

    pub fn integration(self) -> Integration {
        match self {
            Self::Namespace => Integration { name: "openshift-rolebindings", version: "0.3.0" },
            Self::Cluster => Integration { name: "openshift-clusterrolebindings", version: "0.1.0" },
        }
    }

    /// The key of the place's file that turns its bindings on.
    pub fn switch(self) -> &'static str {
        match self {
            Self::Namespace => "managedRoles",
            Self::Cluster => "managedClusterRoles",
        }
    }

    /// A namespace or cluster is a target if its file turns a part on, or if some role gives something there.
    pub fn is_target<'a>(self, view: &View<'a>, file: Field<'a>) -> bool {
        if file.or_default(self.switch()) != Ok(false) {
            return true;
        }
        if self == Self::Cluster && !matches!(file.optional::<Field<'_>>("managedGroups"), Ok(None)) {
            return true;
        }
        !Grants::of(view, file, self, &[ORG_LOGIN]).all.is_empty()
    }
}

/// Says why a grant is not made in the namespace or cluster of `file`. The result is `None` for a grant that is made.
pub fn reason_to_ignore(grant: &Grant, file: Field<'_>, extent: BindingScope) -> Option<String> {
    let Right::Membership(group) = &grant.right else {
        let key = extent.switch();
        if file.or_default(key) == Ok(true) {
            return None;
        }
        return Some(format!("{} lacks `{key}: true`", file.place().file));
    };
    let is_listed = file.or_default::<Vec<SmolStr>>("managedGroups").is_ok_and(|groups| groups.contains(group));
    if is_listed {
        return None;
    }
    Some(format!("`{group}` is not among the `managedGroups` of {}", file.place().file))
}

fn is_managed_by_ocm(cluster: Field<'_>, group: &str) -> bool {
    OCM_GROUPS.contains(&group) && matches!(cluster.optional::<Field<'_>>("ocm"), Ok(Some(_)))
}

impl Desired {
    pub fn read<'a>(
        view: &View<'a>,
        file: Field<'a>,
        extent: BindingScope,
        role_kind: RoleKind,
    ) -> Result<Self, NotRunnable> {
        let (cluster, managed, managed_groups) = match extent {
            BindingScope::Namespace => {
                NotRunnable::if_deleted(file)?;
                let cluster = namespace::cluster_of(view, file)?;
                let managed = Managed::named_of(file, &format!("RoleBinding.{RBAC}"))?;
                (cluster, managed, None)
            }
            BindingScope::Cluster => {
                let managed_groups = file.optional::<Vec<SmolStr>>("managedGroups")?;
                (file, Managed::all_of(file, &format!("ClusterRoleBinding.{RBAC}")), managed_groups)
            }
        };
        let has_bindings: bool = file.or_default(extent.switch())?;
        let mut parts = Parts::on(view, cluster);
        parts.add(extent.integration(), managed, if has_bindings { Duty::Keep } else { Duty::PointOut })?;
        let keeps_groups = managed_groups.is_some() && parts.is_enabled(GROUPS)?;
        let parts = parts.finish()?;

        let Grants { all: mut grants, mut findings, has_unknown_holder } =
            Grants::of(view, file, extent, &login_keys(cluster)?);
        grants.retain(|grant| !(grant.is_membership() && is_managed_by_ocm(cluster, grant.right.name())));
        drop_ignored(&mut grants, &mut findings, file, extent, managed_groups.is_some());
        if !has_bindings && managed_groups.is_none() {
            return Err(NotRunnable::Disabled(why_disabled(findings, file, extent).into()));
        }

        let mut scope = match extent {
            BindingScope::Namespace => {
                Scope::new(namespace::read(file, cluster, file.or_default("clusterAdmin")?)?, parts)
            }
            BindingScope::Cluster => Scope::of_cluster(appdata::access(file, false)?, parts),
        };
        grants.retain(|grant| if grant.is_membership() { keeps_groups } else { scope.writes(extent.integration()) });
        let lasting = grants.iter().filter(|grant| !grant.is_membership() && !matches!(grant.expiry, Expiry::On(_)));
        scope.named = lasting.map(|grant| identity(extent, grant)).collect();
        scope.faults = findings;
        let mut groups = if keeps_groups { managed_groups.unwrap_or_default() } else { Vec::new() };
        groups.retain(|group| !is_managed_by_ocm(cluster, group));
        groups.sort();
        groups.dedup();
        let other_access = other_access(cluster, &scope.namespace.access);
        let mut desired = Self { scope, extent, role_kind, grants, has_unknown_holder, groups, other_access };
        desired.scope.offline_findings = desired.bindings(Timestamp::MAX).findings;
        Ok(desired)
    }

    /// The place is written as `CLUSTER/NAMESPACE`, or as `CLUSTER`.
    pub fn place(&self) -> SmolStr {
        let namespace = &self.scope.namespace;
        match self.extent {
            BindingScope::Namespace => format_smolstr!("{}/{}", namespace.access.cluster, namespace.name),
            BindingScope::Cluster => namespace.access.cluster.clone(),
        }
    }

    pub fn bindings(&self, now: Timestamp) -> Rendering {
        let mut by_name = BTreeMap::<Identity, Vec<&Grant>>::new();
        for grant in self.grants.iter().filter(|grant| !grant.is_membership() && !grant.has_expired(now)) {
            by_name.entry(identity(self.extent, grant)).or_default().push(grant);
        }
        let mut rendering = Rendering::whole();
        let integration = self.extent.integration();
        for (id, grants) in by_name {
            let body = self.body(grants[0]);
            let rival = grants.iter().find(|other| self.body(other) != body);
            if let Some(rival) = rival {
                let [one, other] =
                    [grants[0], rival].map(|grant| format!("`{}` for {}", grant.right.name(), grant.holder));
                let words = format!("{id} would stand for both {one} and {other}, so it stays as it is");
                rendering.findings.push(Code::DUPLICATE_OBJECT.finding(words).at(&rival.holder_place));
            } else if let Some(grant) = grants.iter().find(|grant| grant.is_in_force(now)) {
                rendering.add(integration, self.scope.object(integration, body, &grant.item_place));
            }
            rendering.left_alone.insert(id);
        }
        rendering
    }

    /// A binding has no field more than qontract-reconcile's, since one would change the checksum.
    fn body(&self, grant: &Grant) -> Value {
        let subject = match &grant.holder {
            Holder::User(name) => json!({"kind": "User", "name": name}),
            Holder::Group(name) => json!({"kind": "Group", "name": name}),
            Holder::Account { namespace, name } => {
                json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
            }
        };
        let kind = if matches!(grant.right, Right::Role(_)) { self.role_kind } else { RoleKind::ClusterRole };
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": self.extent.kind().name,
            "metadata": {"name": identity(self.extent, grant).name},
            "roleRef": {"kind": kind, "name": grant.right.name()},
            "subjects": [subject],
        })
    }
}

/// Removes the grants that `file` has not turned on, and adds one finding for each role and right among them.
fn drop_ignored(
    grants: &mut Vec<Grant>,
    findings: &mut Vec<Finding>,
    file: Field<'_>,
    extent: BindingScope,
    has_managed_groups: bool,
) {
    let mut reported = BTreeSet::new();
    grants.retain(|grant| {
        let Some(why) = reason_to_ignore(grant, file, extent) else { return true };
        let code = if grant.is_membership() && has_managed_groups { Code::UNMANAGED_NAME } else { Code::GRANT_IGNORED };
        let words = format!("the role `{}` gives `{}` in vain, since {why}", grant.role, grant.right.name());
        if reported.insert(words.clone()) {
            findings.push(code.finding(words).at(&grant.item_place));
        }
        false
    });
}

/// A target with no part on is disabled. The last grant that it ignores explains that best, if there is one.
fn why_disabled(findings: Vec<Finding>, file: Field<'_>, extent: BindingScope) -> Finding {
    match findings.into_iter().rfind(|finding| Code::GRANT_IGNORED.is_of(finding)) {
        Some(ignored) => ignored,
        None => Code::GRANT_IGNORED.finding(format!("it lacks `{}: true`", extent.switch())).at(&file.place()),
    }
}

/// A cluster may have an ordinary token and an admin's token. This finds the one that is not `own`.
fn other_access(cluster: Field<'_>, own: &Access) -> Option<Access> {
    let mut both = [false, true].into_iter().filter_map(|as_admin| appdata::access(cluster, as_admin).ok());
    both.find(|access| access != own)
}

fn identity(extent: BindingScope, Grant { right, holder, .. }: &Grant) -> Identity {
    let name = match holder {
        Holder::User(login) | Holder::Group(login) => format_smolstr!("{}-{login}", right.name()),
        Holder::Account { namespace, name } => format_smolstr!("{}-{namespace}-{name}", right.name()),
    };
    Identity { group: RBAC.into(), kind: extent.kind().name.into(), name }
}
