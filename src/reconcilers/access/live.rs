//! What the live bindings and Groups give, and to whom.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use smol_str::SmolStr;

use super::grants::Holder;
use crate::{
    clients::kube::{Caller, Discovery, Kind, Kube, KubeError, Namespace, Resource},
    k8s::{
        pod::items,
        write::{Write, Writer},
    },
    model::{Code, Finding},
};

pub const GROUP: Kind = Kind::v1("user.openshift.io", "Group", "groups");

/// Lists each holder that a binding names, with the name of the binding's role.
pub fn rights(binding: &Value) -> BTreeSet<(Holder, SmolStr)> {
    let text = |value: &Value| SmolStr::new(value.as_str().unwrap_or_default());
    let holder = |subject: &Value| match subject["kind"].as_str() {
        Some("ServiceAccount") => {
            Holder::Account { namespace: text(&subject["namespace"]), name: text(&subject["name"]) }
        }
        Some("Group") => Holder::Group(text(&subject["name"])),
        _ => Holder::User(text(&subject["name"])),
    };
    items(&binding["subjects"]).map(|subject| (holder(subject), text(&binding["roleRef"]["name"]))).collect()
}

/// Says whether `holder` is the user that trueup acts as, or one of that user's groups.
pub fn is_caller(holder: &Holder, caller: &Caller) -> bool {
    match holder {
        Holder::User(login) => caller.username == *login,
        Holder::Account { namespace, name } => caller.username == format!("system:serviceaccount:{namespace}:{name}"),
        Holder::Group(name) => caller.groups.iter().flatten().any(|group| group == name),
    }
}

/// The members of each Group, by its name. `None` stands for one that does not exist.
pub type Groups = BTreeMap<SmolStr, Option<BTreeSet<SmolStr>>>;

pub async fn groups(kube: &Kube, cluster: &Namespace, names: &[SmolStr]) -> Result<Groups, Finding> {
    let access = &cluster.access;
    let resource = group_resource();
    let unread = |error: KubeError| error.finding("read the Groups", access);
    let mut groups = Groups::new();
    if names.is_empty() {
        return Ok(groups);
    }
    let is_served = |known: &Discovery| known.find(&resource.api_version, GROUP.name).is_some();
    if !is_served(&*kube.discovery(access, is_served).await.map_err(unread)?) {
        let words = format!(
            "cluster `{}` has no Groups of {}, which `managedGroups` needs",
            access.cluster, resource.api_version
        );
        return Err(Code::UNKNOWN_KIND.finding(words));
    }
    for name in names {
        let live = kube.object(access, &resource, &cluster.name, name).await.map_err(unread)?;
        let members = |live: Value| items(&live["users"]).filter_map(Value::as_str).map(SmolStr::new).collect();
        groups.insert(name.clone(), live.map(members));
    }
    Ok(groups)
}

fn group_resource() -> Resource {
    let mut resource = Resource::from(GROUP);
    resource.is_namespaced = false;
    resource
}

pub async fn create_group(writer: Writer<'_>, name: &str) -> Result<(), Finding> {
    let resource = group_resource();
    let body = json!({"apiVersion": resource.api_version, "kind": GROUP.name, "metadata": {"name": name}, "users": []});
    let made = writer.make(&resource, &Write::Create(body)).await;
    made.map(drop).map_err(|error| error.finding(&format!("create Group/{name}"), writer.access))
}

/// The Group is read anew, and written only at that version, so the other members stay as they are.
pub async fn set_member(writer: Writer<'_>, group: &str, login: &str, is_member: bool) -> Result<(), Finding> {
    let resource = group_resource();
    let failure = |error: KubeError| error.finding(&format!("update Group/{group}"), writer.access);
    let live = writer.kube.object(writer.access, &resource, writer.namespace, group).await.map_err(failure)?;
    let live = live.ok_or_else(|| Code::CONFLICT.finding(format!("Group/{group} has gone since it was read")))?;
    let others = items(&live["users"]).filter(|member| *member != login).cloned();
    let mut users: Vec<Value> = others.collect();
    if is_member {
        users.push(login.into());
    }
    let patch = Write::Patch { name: group.into(), patch: json!({"users": users}) }.at_version_of(&live);
    writer.make(&resource, &patch).await.map(drop).map_err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_a_user_unless_its_kind_says_otherwise() {
        let account = Holder::Account { namespace: "ci".into(), name: "a".into() };
        for (subject, holder) in [
            (json!({"kind": "User", "name": "a"}), Holder::User("a".into())),
            (json!({"name": "a"}), Holder::User("a".into())),
            (json!({"kind": "Group", "name": "a"}), Holder::Group("a".into())),
            (json!({"kind": "ServiceAccount", "namespace": "ci", "name": "a"}), account),
        ] {
            let binding = json!({"roleRef": {"name": "edit"}, "subjects": [subject]});
            assert_eq!(rights(&binding), BTreeSet::from([(holder, SmolStr::new("edit"))]));
        }
    }
}
