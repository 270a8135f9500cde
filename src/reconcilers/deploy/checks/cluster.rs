//! Puts every question about a rendered target to its cluster. Whatever fails, the other checks go on.

use std::collections::BTreeSet;

use futures::FutureExt;

use super::{
    composition,
    observed::{ClusterAnswers, Observed, Purpose},
    requests::all,
    rights::SaasRights,
    uses::{self, Keys},
};
use crate::{
    clients::{
        function::Functions,
        kube::{Kube, KubeError, Resource},
    },
    k8s::{
        dry_run::DryRunContext,
        live::LiveObjects,
        object::Identity,
        prune::{ListAccess, candidates},
    },
    model::{Code, Finding},
    reconcilers::deploy::saas::Deploy,
};

pub struct ClusterCheck<'a> {
    pub kube: &'a Kube,
    pub functions: &'a Functions,
    pub rights: &'a SaasRights<'a>,
    pub lacks_namespace: bool,
    pub is_merged: bool,
}

impl ClusterCheck<'_> {
    pub async fn ask(&self, have: &Observed, findings: &mut Vec<Finding>) -> Result<ClusterAnswers, KubeError> {
        let Self { kube, rights, lacks_namespace, is_merged, .. } = *self;
        let Observed { members, mask, .. } = have;
        let deploy = &have.chosen.deploy;
        let access = &deploy.namespace.access;
        let objects: Vec<_> = members.iter().map(|member| &*member.object).collect();
        let discovery = kube
            .discovery(access, |known| {
                known.serves_all(objects.iter().map(|object| (&*object.api_version, &*object.id.kind)))
            })
            .await?;
        findings.extend(discovery.broken.iter().map(|version| {
            Code::DISCOVERY_INCOMPLETE.finding(format!("`{version}` does not answer on cluster `{}`", access.cluster))
        }));
        let (mut kinds, ambiguities) = deploy.managed.kinds(&discovery);
        findings.extend(ambiguities.into_iter().map(|fault| fault.at(&deploy.place)));
        kinds.retain(|resource| !(resource.is_namespaced && lacks_namespace));
        let kinds = Vec::from_iter(kinds.into_iter().map(|resource| (resource, reach(deploy, resource))));

        let listed = kinds.iter().filter(|(_, reach)| reach.lists()).map(|(resource, _)| *resource);
        let live = &LiveObjects::new(kube, &deploy.namespace, listed, &objects);
        let cluster = DryRunContext {
            kube,
            namespace: &deploy.namespace,
            rights,
            discovery: &discovery,
            live,
            objects,
            lacks_namespace,
            mask,
        };
        let (results, listed, read) = tokio::join!(
            all(members.iter().map(|member| cluster.result(&member.object).boxed()).collect()),
            all(kinds.iter().map(|(resource, reach)| candidates(live, resource, reach).boxed()).collect()),
            all(needed_stores(deploy, &cluster).into_iter().map(|id| read_store(&cluster, id).boxed()).collect()),
        );
        let live = successes(listed, findings).into_iter().flatten().collect();
        let stores = successes(read, findings).into_iter().collect();

        let mut to_forecast = Vec::new();
        for (member, result) in members.iter().zip(&results) {
            let is_sound = member.faults.is_empty() && !result.findings.iter().any(Finding::is_error);
            // A function's verdict must not keep a settled deploy from mending something else.
            let is_in_question = have.purpose == Purpose::Validation || result.action.is_some();
            if is_sound && is_in_question {
                to_forecast.push((&*member.object, result));
            }
        }
        let composed = composition::forecast(&cluster, self.functions, is_merged, to_forecast).await;
        let cluster_scoped = cluster
            .objects
            .iter()
            .filter(|object| !cluster.is_namespaced(object))
            .map(|object| object.id.clone())
            .collect();
        Ok(ClusterAnswers { results, composed, live, stores, cluster_scoped })
    }
}

/// Returns what was read, and adds the failures to `findings`.
fn successes<T>(outcomes: Vec<Result<T, Finding>>, findings: &mut Vec<Finding>) -> Vec<T> {
    let mut values = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(value) => values.push(value),
            Err(failure) => findings.push(failure),
        }
    }
    values
}

fn reach<'a>(deploy: &'a Deploy, resource: &Resource) -> ListAccess<'a> {
    if resource.is_namespaced || deploy.is_cluster_admin {
        ListAccess::All
    } else if let Some(names) = deploy.managed.names_of(&resource.group, &resource.kind) {
        // An ordinary token may read the named ones, and not list them all.
        ListAccess::Named(names)
    } else {
        ListAccess::Unknown
    }
}

/// Returns the Secrets and ConfigMaps that the workloads use, and that the deploy does not bring.
fn needed_stores(deploy: &Deploy, cluster: &DryRunContext<'_>) -> BTreeSet<Identity> {
    if !deploy.validates_planned_data {
        return BTreeSet::new();
    }
    let planned = uses::planned(cluster.objects.iter().map(|object| (*object, None)));
    let used = cluster.objects.iter().flat_map(|object| uses::needs(object));
    used.map(|(id, _)| id).filter(|id| !planned.contains_key(id) && !cluster.mask.is_unknown(&id.name)).collect()
}

async fn read_store(cluster: &DryRunContext<'_>, id: Identity) -> Result<(Identity, Option<Keys>), Finding> {
    let namespace = &cluster.namespace;
    if cluster.lacks_namespace {
        return Ok((id, None));
    }
    let Some(resource) = cluster.discovery.find("v1", &id.kind) else {
        return Ok((id, None));
    };
    let found = cluster.live.object(resource, &id.name).await;
    let keys = found.map_err(|error| error.finding(&format!("read {id}"), &namespace.access))?.as_ref().map(Keys::of);
    Ok((id, keys))
}
