//! Renders a target, and puts every question about it to its cluster. Whatever fails, the other checks go on.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use super::{
    DeployValidation,
    claim::SaasClaim,
    composition::{self, Forecast},
    pool::{self, Member},
    uses::{self, Keys, Stores},
};
use crate::{
    clients::kube::{Discovery, KubeError, Resource},
    framework::{Context, Origin},
    k8s::{
        dry_run::{DryRunContext, DryRunResult},
        object::Identity,
        prune::{Candidate, Reach, candidates},
    },
    model::{Code, Finding},
    reconcilers::deploy::{render::Rendering, saas::Deploy},
    redact::Mask,
};

const REQUESTS_AT_ONCE: usize = 8;

pub struct Observed {
    pub members: Vec<Member>,
    /// Those that are about no one member.
    pub findings: Vec<Finding>,
    pub mask: Mask,
    pub cluster: Answers,
}

/// Empty if the cluster could not be asked.
#[derive(Default)]
pub struct Answers {
    /// One for each member, in order.
    pub results: Vec<DryRunResult>,
    /// What Crossplane would make of the members that are composites.
    pub composed: Forecast,
    pub live: Vec<Candidate>,
    /// The live Secrets and ConfigMaps that workloads need, and the deploy does not bring.
    pub stores: Stores,
    /// The members that belong to no namespace, whichever they name.
    pub cluster_scoped: BTreeSet<Identity>,
}

impl DeployValidation {
    pub(super) async fn read_world(&self, deploy: &Deploy, context: &Context<'_, Deploy>) -> Observed {
        let Rendering { objects, mut findings, mask } = self.renderer.render(deploy, &context.origin).await;
        let (members, dropped) = pool::members(deploy, objects, &mask);
        findings.extend(dropped);
        let cluster = self.ask(deploy, context, &members, &mask, &mut findings).await.unwrap_or_else(|error| {
            findings.push(error.finding("look at the namespace", &deploy.namespace.access));
            Answers::default()
        });
        Observed { members, findings, mask, cluster }
    }

    async fn ask(
        &self,
        deploy: &Deploy,
        context: &Context<'_, Deploy>,
        members: &[Member],
        mask: &Mask,
        findings: &mut Vec<Finding>,
    ) -> Result<Answers, KubeError> {
        let (access, objects) =
            (&deploy.namespace.access, members.iter().map(|member| &*member.object).collect::<Vec<_>>());
        let knows_all = |known: &Discovery| {
            known.broken.is_empty()
                && objects.iter().all(|object| known.find(&object.api_version, &object.id.kind).is_some())
        };
        let (discovery, lacks_namespace) = tokio::try_join!(
            self.kube.discovery(access, knows_all),
            self.kube.lacks_namespace(access, &deploy.namespace.name)
        )?;
        findings.extend(discovery.broken.iter().map(|version| {
            Code::DISCOVERY_INCOMPLETE.finding(format!("`{version}` does not answer on cluster `{}`", access.cluster))
        }));
        let (kinds, ambiguities) = deploy.managed.kinds(&discovery);
        findings.extend(ambiguities.into_iter().map(|fault| fault.at(&deploy.place)));

        let cluster = DryRunContext {
            kube: &self.kube,
            namespace: &deploy.namespace,
            claim: &SaasClaim { deploy, catalog: context.catalog },
            discovery: &discovery,
            objects,
            lacks_namespace,
            mask,
        };
        let (results, listed, read) = tokio::join!(
            all(members.iter().map(|member| cluster.result(&member.object).boxed()).collect()),
            all(kinds.iter().map(|resource| live_of(deploy, &cluster, resource).boxed()).collect()),
            all(needed(deploy, &cluster).into_iter().map(|id| store(&cluster, id).boxed()).collect()),
        );
        let live =
            listed.into_iter().filter_map(|list| list.map_err(|fault| findings.push(fault)).ok()).flatten().collect();
        let stores = read.into_iter().filter_map(|store| store.map_err(|fault| findings.push(fault)).ok()).collect();
        let sound = members
            .iter()
            .zip(&results)
            .filter(|(member, result)| member.faults.is_empty() && !result.findings.iter().any(Finding::is_error));
        let is_merged = matches!(context.origin, Origin::Merged);
        let composed = composition::forecast(
            &cluster,
            &self.functions,
            is_merged,
            sound.map(|(member, result)| (&*member.object, result)).collect(),
        )
        .await;
        let cluster_scoped = cluster
            .objects
            .iter()
            .filter(|object| !cluster.is_namespaced(object))
            .map(|object| object.id.clone())
            .collect();
        Ok(Answers { results, composed, live, stores, cluster_scoped })
    }
}

async fn all<T>(requests: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    stream::iter(requests).buffered(REQUESTS_AT_ONCE).collect().await
}

async fn live_of(deploy: &Deploy, cluster: &DryRunContext<'_>, resource: &Resource) -> Result<Vec<Candidate>, Finding> {
    let reach = match deploy.managed.names_of(&resource.group, &resource.kind) {
        _ if resource.is_namespaced && cluster.lacks_namespace => return Ok(Vec::new()),
        _ if resource.is_namespaced || deploy.is_cluster_admin => Reach::All,
        // An ordinary token may read the named ones, and not list them all.
        Some(names) => Reach::Named(names),
        None => Reach::Unknown,
    };
    candidates(cluster.kube, cluster.namespace, resource, reach).await
}

fn needed(deploy: &Deploy, cluster: &DryRunContext<'_>) -> BTreeSet<Identity> {
    let planned = uses::planned(cluster.objects.iter().map(|object| (*object, None)));
    let used = cluster.objects.iter().filter(|_| deploy.validates_planned_data).flat_map(|object| uses::needs(object));
    used.map(|(id, _)| id).filter(|id| !planned.contains_key(id) && !cluster.mask.is_unknown(&id.name)).collect()
}

async fn store(cluster: &DryRunContext<'_>, id: Identity) -> Result<(Identity, Option<Keys>), Finding> {
    let namespace = &cluster.namespace;
    let Some(resource) = cluster.discovery.find("v1", &id.kind).filter(|_| !cluster.lacks_namespace) else {
        return Ok((id, None));
    };
    let found = cluster.kube.object(&namespace.access, resource, &namespace.name, &id.name).await;
    let keys = found.map_err(|error| error.finding(&format!("read {id}"), &namespace.access))?.as_ref().map(Keys::of);
    Ok((id, keys))
}
