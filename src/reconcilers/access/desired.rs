//! What the roles want of one namespace or cluster, and the bindings that stand for that. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};
use smol_str::{SmolStr, format_smolstr};

use super::grants::{Expiry, Extent, Grant, Grants, Holder, Right, login_keys};
use crate::{
    appdata::{self, Managed, namespace},
    catalog::{Field, View},
    clients::kube::Access,
    clients::kube::Kind,
    config::RoleKind,
    framework::{
        Halt,
        objects::{Duty, Parts, Rendering, Scope},
    },
    k8s::{marks::Integration, object::Identity},
    model::Code,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const GROUPS: &str = "openshift-groups";
const GROUPS_OF_OCM: [&str; 2] = ["dedicated-admins", "cluster-admins"];

#[derive(Debug, PartialEq, Hash)]
pub struct Desired {
    pub scope: Scope,
    pub extent: Extent,
    pub role_kind: RoleKind,
    /// Those of the parts that are on, expired or not.
    pub grants: Vec<Grant>,
    pub has_unknown_holder: bool,
    /// The Groups whose members it keeps.
    pub groups: Vec<SmolStr>,
    /// The cluster's credentials that this target does not use. It must not take their rights either.
    pub other_access: Option<Access>,
}

impl Extent {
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

    /// The place's file turns a part on, or some role gives something there.
    pub fn is_target<'a>(self, view: &View<'a>, file: Field<'a>) -> bool {
        file.or_default(self.switch()) != Ok(false)
            || self == Self::Cluster && !matches!(file.optional::<Field<'_>>("managedGroups"), Ok(None))
            || !Grants::of(view, file, self, &[super::grants::ORG_LOGIN]).all.is_empty()
    }
}

/// Why a grant is not made in the place of `file`, if it is not.
pub fn reason_to_ignore(grant: &Grant, file: Field<'_>, extent: Extent) -> Option<String> {
    let Right::Membership(group) = &grant.right else {
        let key = extent.switch();
        return (file.or_default(key) != Ok(true)).then(|| format!("{} lacks `{key}: true`", file.place().file));
    };
    let is_listed = file.or_default::<Vec<SmolStr>>("managedGroups").is_ok_and(|groups| groups.contains(group));
    (!is_listed).then(|| format!("`{group}` is not among the `managedGroups` of {}", file.place().file))
}

fn is_of_ocm(cluster: Field<'_>, group: &str) -> bool {
    GROUPS_OF_OCM.contains(&group) && matches!(cluster.optional::<Field<'_>>("ocm"), Ok(Some(_)))
}

impl Desired {
    pub fn read<'a>(view: &View<'a>, file: Field<'a>, extent: Extent, role_kind: RoleKind) -> Result<Self, Halt> {
        let (cluster, managed, listed) = match extent {
            Extent::Namespace => {
                Halt::if_deleted(file)?;
                (namespace::cluster_of(view, file)?, Managed::named_of(file, &format!("RoleBinding.{RBAC}"))?, None)
            }
            Extent::Cluster => {
                let listed = file.optional::<Vec<SmolStr>>("managedGroups")?;
                (file, Managed::all_of(file, &format!("ClusterRoleBinding.{RBAC}")), listed)
            }
        };
        let has_bindings: bool = file.or_default(extent.switch())?;
        let mut parts = Parts::on(view, cluster);
        parts.add(extent.integration(), managed, if has_bindings { Duty::Keep } else { Duty::PointOut })?;
        let keeps_groups = listed.is_some() && parts.is_enabled(GROUPS)?;
        let parts = parts.finish()?;

        let Grants { all: mut grants, mut findings, has_unknown_holder } =
            Grants::of(view, file, extent, &login_keys(cluster)?);
        grants.retain(|grant| !(grant.is_membership() && is_of_ocm(cluster, grant.right.name())));
        let mut told = BTreeSet::new();
        grants.retain(|grant| {
            let Some(why) = reason_to_ignore(grant, file, extent) else { return true };
            let code =
                if grant.is_membership() && listed.is_some() { Code::UNMANAGED_NAME } else { Code::GRANT_IGNORED };
            let words = format!("the role `{}` gives `{}` in vain, since {why}", grant.role, grant.right.name());
            findings.extend(told.insert(words.clone()).then(|| code.finding(words).at(&grant.item_place)));
            false
        });
        if !has_bindings && listed.is_none() {
            let ignored = findings.into_iter().rfind(|finding| Code::GRANT_IGNORED.is_of(finding));
            let unmanaged =
                || Code::GRANT_IGNORED.finding(format!("it lacks `{}: true`", extent.switch())).at(&file.place());
            return Err(Halt::Disabled(ignored.unwrap_or_else(unmanaged).into()));
        }

        let mut scope = match extent {
            Extent::Namespace => Scope::new(namespace::read(file, cluster, file.or_default("clusterAdmin")?)?, parts),
            Extent::Cluster => Scope::of_cluster(appdata::access(file, false)?, parts),
        };
        grants.retain(|grant| if grant.is_membership() { keeps_groups } else { scope.writes(extent.integration()) });
        let lasting = grants.iter().filter(|grant| !grant.is_membership() && !matches!(grant.expiry, Expiry::On(_)));
        scope.named = lasting.map(|grant| identity(extent, grant)).collect();
        scope.faults = findings;
        let groups = listed.into_iter().flatten().filter(|group| keeps_groups && !is_of_ocm(cluster, group));
        let groups = Vec::from_iter(BTreeSet::from_iter(groups));
        let mut both = [false, true].into_iter().filter_map(|as_admin| appdata::access(cluster, as_admin).ok());
        let other_access = both.find(|access| *access != scope.namespace.access);
        let mut desired = Self { scope, extent, role_kind, grants, has_unknown_holder, groups, other_access };
        desired.scope.offline_findings = desired.bindings(Timestamp::MAX).findings;
        Ok(desired)
    }

    /// `CLUSTER/NAMESPACE`, or `CLUSTER`.
    pub fn place(&self) -> SmolStr {
        let namespace = &self.scope.namespace;
        match self.extent {
            Extent::Namespace => format_smolstr!("{}/{}", namespace.access.cluster, namespace.name),
            Extent::Cluster => namespace.access.cluster.clone(),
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
            match (rival, grants.iter().find(|grant| grant.is_in_force(now))) {
                (Some(rival), _) => {
                    let [one, other] = [grants[0], rival].map(|it| format!("`{}` for {}", it.right.name(), it.holder));
                    let words = format!("{id} would stand for both {one} and {other}, so it stays as it is");
                    rendering.findings.push(Code::DUPLICATE_OBJECT.finding(words).at(&rival.holder_place));
                }
                (None, Some(grant)) => {
                    rendering.add(integration, self.scope.object(integration, body, &grant.item_place))
                }
                (None, None) => {}
            }
            rendering.left_alone.insert(id);
        }
        rendering
    }

    /// It has no field more than qontract-reconcile's, since one would change the checksum.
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

fn identity(extent: Extent, Grant { right, holder, .. }: &Grant) -> Identity {
    let name = match holder {
        Holder::User(login) | Holder::Group(login) => format_smolstr!("{}-{login}", right.name()),
        Holder::Account { namespace, name } => format_smolstr!("{}-{namespace}-{name}", right.name()),
    };
    Identity { group: RBAC.into(), kind: extent.kind().name.into(), name }
}
