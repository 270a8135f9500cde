//! Renders a target, and puts every question about it to its cluster. Whatever fails, the other checks go on.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::{
    DeployValidation,
    composition::{self, Forecast},
    pool::{self, Member},
    prune::Live,
    trial::{Court, Verdict},
    uses::{self, Keys, Stores},
};
use crate::{
    clients::kube::{Discovery, KubeError, Resource, unless_absent},
    model::{Code, Finding},
    reconcile::{Context, Origin},
    reconcilers::deploy::{
        mask::{Mask, PLACEHOLDER},
        object::Identity,
        render::Rendering,
        saas::Deploy,
    },
};

const DISCOVERY_INCOMPLETE: Code = Code::warning("discovery-incomplete");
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
    pub verdicts: Vec<Verdict>,
    /// What Crossplane would make of the members that are composites.
    pub composed: Forecast,
    pub live: Vec<Live>,
    /// The live Secrets and ConfigMaps that workloads need, and the deploy does not bring.
    pub stores: Stores,
}

impl DeployValidation {
    pub(super) async fn read_world(&self, deploy: &Deploy, context: &Context<'_, Deploy>) -> Observed {
        let Rendering { objects, mut findings, mask } = self.renderer.render(deploy, &context.origin).await;
        let (members, dropped) = pool::members(deploy, objects);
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
            (&deploy.namespace.access, members.iter().map(|member| &member.object).collect::<Vec<_>>());
        let knows_all = |known: &Discovery| {
            known.broken.is_empty()
                && objects.iter().all(|object| known.find(&object.api_version, &object.id.kind).is_some())
        };
        let (discovery, lacks_namespace) = tokio::try_join!(
            self.kube.discovery(access, knows_all),
            self.kube.lacks_namespace(access, &deploy.namespace.name)
        )?;
        findings.extend(discovery.broken.iter().map(|version| {
            DISCOVERY_INCOMPLETE.finding(format!("`{version}` does not answer on cluster `{}`", access.cluster))
        }));
        let (kinds, ambiguities) = deploy.managed.kinds(&discovery);
        findings.extend(ambiguities.into_iter().map(|fault| fault.at(&deploy.place)));

        let court = Court {
            kube: &self.kube,
            deploy,
            catalog: context.catalog,
            discovery: &discovery,
            objects,
            lacks_namespace,
            mask,
        };
        let (verdicts, listed, read) = tokio::join!(
            all(court.objects.iter().map(|object| court.verdict(object).boxed()).collect()),
            all(kinds.iter().map(|resource| live_of(&court, resource).boxed()).collect()),
            all(needed(&court).into_iter().map(|id| store(&court, id).boxed()).collect()),
        );
        let live =
            listed.into_iter().filter_map(|list| list.map_err(|fault| findings.push(fault)).ok()).flatten().collect();
        let stores = read.into_iter().filter_map(|store| store.map_err(|fault| findings.push(fault)).ok()).collect();
        let sound = members
            .iter()
            .zip(&verdicts)
            .filter(|(member, verdict)| member.faults.is_empty() && !verdict.findings.iter().any(Finding::is_error));
        let is_merged = matches!(context.origin, Origin::Merged);
        let composed = composition::forecast(
            &court,
            &self.functions,
            is_merged,
            sound.map(|(member, verdict)| (&member.object, verdict)).collect(),
        )
        .await;
        Ok(Answers { verdicts, composed, live, stores })
    }
}

async fn all<T>(requests: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    stream::iter(requests).buffered(REQUESTS_AT_ONCE).collect().await
}

async fn live_of(court: &Court<'_>, resource: &Resource) -> Result<Vec<Live>, Finding> {
    let (deploy, namespace) = (court.deploy, &court.deploy.namespace);
    let failure =
        |error: KubeError| error.finding(&format!("list the objects of kind {}", resource.kind), &namespace.access);
    let mut found = Vec::new();
    if resource.is_namespaced && court.lacks_namespace {
        return Ok(Vec::new());
    } else if resource.is_namespaced || deploy.is_cluster_admin {
        found = unless_absent(court.kube.metadata(&namespace.access, resource, &namespace.name).await)
            .map_err(failure)?
            .unwrap_or_default();
    } else if let Some(names) = deploy.managed.names_of(&resource.group, &resource.kind) {
        // An ordinary token may read the named ones, and not list them all.
        for name in names {
            let object =
                court.kube.object(&namespace.access, resource, &namespace.name, name).await.map_err(failure)?;
            found.extend(object.and_then(|object| ObjectMeta::deserialize(&object["metadata"]).ok()));
        }
    } else {
        // None of these is ever pruned, so a token that may not list them only goes without a warning.
        found = court.kube.metadata(&namespace.access, resource, &namespace.name).await.unwrap_or_default();
    }
    let live = |metadata: ObjectMeta| {
        let id = Identity {
            group: resource.group.clone(),
            kind: resource.kind.clone(),
            name: metadata.name.clone().unwrap_or_default().into(),
        };
        Live { id, is_namespaced: resource.is_namespaced, metadata }
    };
    Ok(found.into_iter().map(live).collect())
}

fn needed(court: &Court<'_>) -> BTreeSet<Identity> {
    let planned = uses::planned(court.objects.iter().copied());
    let used =
        court.objects.iter().filter(|_| court.deploy.validates_planned_data).flat_map(|object| uses::needs(object));
    used.map(|(id, _)| id).filter(|id| !planned.contains_key(id) && !id.name.contains(PLACEHOLDER)).collect()
}

async fn store(court: &Court<'_>, id: Identity) -> Result<(Identity, Option<Keys>), Finding> {
    let namespace = &court.deploy.namespace;
    let Some(resource) = court.discovery.find("v1", &id.kind).filter(|_| !court.lacks_namespace) else {
        return Ok((id, None));
    };
    let found = court.kube.object(&namespace.access, resource, &namespace.name, &id.name).await;
    let keys = found.map_err(|error| error.finding(&format!("read {id}"), &namespace.access))?.as_ref().map(Keys::of);
    Ok((id, keys))
}
