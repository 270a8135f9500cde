//! Asks each cluster whether its token has the rights of the shipped roles, as far as the targets use them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use serde::Deserialize;

use super::Problem;
use crate::{
    clients::kube::{Access, Discovery, Kube, Resource},
    framework::{DesiredState, Watch},
    model::Target,
    waves::listed,
    yaml::{self, Syntax},
};

const SHIPPED: [&str; 2] = [
    include_str!("../../../deploy/managed-cluster/rbac.yaml"),
    include_str!("../../../deploy/managed-cluster/writers/rbac.yaml"),
];
const AT_ONCE: usize = 16;

#[derive(Deserialize)]
struct Role {
    metadata: Metadata,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    verbs: Vec<String>,
    #[serde(default)]
    resource_names: Vec<String>,
}

impl Rule {
    /// Whether the rule is for every object of the resource.
    fn covers(&self, group: &String, plural: &String) -> bool {
        self.resource_names.is_empty() && self.api_groups.contains(group) && self.resources.contains(plural)
    }
}

/// One verb on one resource, in one namespace or else across the cluster.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    role: String,
    group: String,
    plural: String,
    namespace: Option<String>,
    verb: String,
}

/// Returns the permissions that are denied. A cluster that does not answer is left out, since the plans have said so.
pub(super) async fn check(kube: &Kube, desired_state: &DesiredState, targets: &[&Target]) -> Result<Vec<Problem>> {
    let roles = shipped_roles()?;
    let mut by_token = HashMap::<Access, BTreeSet<Permission>>::new();
    for target in targets {
        let Some(role) = roles.iter().find(|role| role.metadata.name == format!("trueup-{}", target.reconciler)) else {
            continue;
        };
        let watches = desired_state.desired(target).map(|desired| desired.describe().watches).unwrap_or_default();
        let Some(Watch { access, .. }) = watches.first() else { continue };
        let Ok(discovery) = kube.discovery(access, |_| true).await else { continue };
        let namespace = target.namespace_path().split_once('/').map(|(_, namespace)| namespace);
        by_token.entry(access.clone()).or_default().extend(needs(role, &watches, &discovery, namespace));
    }
    let mut problems = Vec::new();
    for (access, needs) in by_token {
        let ask = async |need: Permission| {
            let answer = kube.may(&access, &need.verb, &need.group, &need.plural, need.namespace.as_deref()).await;
            (need, answer)
        };
        let mut answers = stream::iter(needs).map(ask).buffered(AT_ONCE);
        let mut denied = Vec::new();
        while let Some((need, answer)) = answers.next().await {
            match answer {
                Ok(true) => {}
                Ok(false) => denied.push(need),
                Err(error) => {
                    let what = error.finding("ask which rights the token has", &access).message;
                    problems.push(Problem { what, cure: "let it create selfsubjectaccessreviews".into() });
                    break;
                }
            }
        }
        problems.extend(described(&access, denied));
    }
    problems.sort_by(|one, other| one.what.cmp(&other.what));
    Ok(problems)
}

fn shipped_roles() -> Result<Vec<Role>> {
    let mut roles = Vec::new();
    for text in SHIPPED {
        let documents = yaml::parse_all(text.as_bytes(), Syntax::of("rbac.yaml")).ok().context("a role is not YAML")?;
        for document in documents {
            let mut unlimited = usize::MAX;
            if let Some(json) = document.to_json(&mut unlimited) {
                roles.push(serde_json::from_value(json)?);
            }
        }
    }
    Ok(roles)
}

fn needs(role: &Role, watches: &[Watch], discovery: &Discovery, namespace: Option<&str>) -> Vec<Permission> {
    let is_watched =
        |resource: &Resource| watches.iter().any(|watch| watch.kind.covers(&resource.group, &resource.kind));
    // On OpenShift, namespaces are made and removed as projects.
    let is_openshift = discovery.find("project.openshift.io/v1", "Project").is_some();
    let mut needs = Vec::new();
    for resource in discovery.resources() {
        let group = resource.group.to_string();
        let plural = resource.plural().to_owned();
        let applies = |rule: &&Rule| {
            // The rules that write list many kinds, and a target writes only those that it watches.
            let is_used = is_watched(resource) || rule.verbs.iter().all(|verb| verb != "create");
            is_used && rule.covers(&group, &plural)
        };
        let mut verbs =
            BTreeSet::from_iter(role.rules.iter().filter(applies).flat_map(|it| &it.verbs).map(String::as_str));
        if is_watched(resource) && resource.is_namespaced {
            verbs.extend(["list", "watch"]);
        }
        if is_openshift && plural == "namespaces" {
            verbs.remove("create");
            verbs.remove("delete");
        }
        let namespace = if resource.is_namespaced { namespace } else { None };
        needs.extend(verbs.into_iter().map(|verb| Permission {
            role: role.metadata.name.clone(),
            group: group.clone(),
            plural: plural.clone(),
            namespace: namespace.map(String::from),
            verb: verb.into(),
        }));
    }
    needs
}

/// Groups the denied permissions into one problem for each role and resource.
fn described(access: &Access, denied: Vec<Permission>) -> Vec<Problem> {
    let mut grouped = BTreeMap::<_, (BTreeSet<String>, BTreeSet<String>)>::new();
    for Permission { role, group, plural, namespace, verb } in denied {
        let resource = if group.is_empty() { plural } else { format!("{plural}.{group}") };
        let (verbs, namespaces) = grouped.entry((role, resource)).or_default();
        verbs.insert(verb);
        namespaces.extend(namespace);
    }
    let problem = |((role, resource), (verbs, namespaces)): (
        (String, String),
        (BTreeSet<String>, BTreeSet<String>),
    )| {
        let verbs = Vec::from_iter(verbs).join(", ");
        let namespaces = Vec::from_iter(namespaces);
        let place =
            if namespaces.is_empty() { "across the cluster".into() } else { format!("in {}", listed(&namespaces)) };
        Problem {
            what: format!("the token of cluster `{}` may not {verbs} {resource} {place}", access.cluster),
            cure: format!(
                "bind the ClusterRole {role} of managed-cluster/ or its writers/ to it there, and add {resource} if the role lacks it"
            ),
        }
    };
    grouped.into_iter().map(problem).collect()
}
