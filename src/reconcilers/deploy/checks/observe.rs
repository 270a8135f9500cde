//! Renders a target, and puts every question about it to its cluster. Whatever fails, the other checks go on.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use jiff::Timestamp;

use super::{
    composition,
    gates::Records,
    jobs::{self, Runs},
    observed::{Answers, Observed, Purpose},
    pool::{self, Member},
    prune,
    rights::SaasRights,
    uses::{self, Keys},
};
use crate::{
    clients::{
        Clients,
        function::Functions,
        kube::{Kube, KubeError, Resource},
        registry::Registries,
        vault::Vault,
    },
    config::Config,
    framework::{
        Context,
        objects::{Leftovers, Neighbourhood, Neighbours},
    },
    k8s::{
        dry_run::DryRunContext,
        jobs::runs_once,
        object::Identity,
        prune::{Candidate, Reach, candidates},
    },
    model::{Code, Effect, Finding},
    reads,
    reconcilers::deploy::{
        images::Images,
        ownership,
        record::Record,
        render::{Renderer, Rendering, Supplies, is_for_other_event},
        rollback::Hold,
        saas::Deploy,
        store::Stored,
    },
};

const REQUESTS_AT_ONCE: usize = 8;

/// Both reconcilers share one, and with it the mirrors of the services.
pub struct Checker {
    pub kube: Arc<Kube>,
    vault: Arc<Vault>,
    functions: Arc<Functions>,
    renderer: Arc<Renderer>,
    registries: Registries,
    config: Config,
    neighbours: Arc<Neighbours>,
}

impl Checker {
    pub fn new(clients: &Clients, config: &Config, renderer: Arc<Renderer>, neighbours: Arc<Neighbours>) -> Self {
        let Clients { kube, vault, functions, .. } = clients.clone();
        Self {
            kube,
            vault,
            functions,
            renderer,
            registries: Registries::new(config),
            config: config.clone(),
            neighbours,
        }
    }

    pub async fn read_world(
        &self,
        deploy: &Deploy,
        context: &Context<'_, Deploy>,
        purpose: Purpose,
    ) -> Result<Observed, Finding> {
        let (kube, namespace, is_deploy) = (&*self.kube, &deploy.namespace, purpose == Purpose::Deploy);
        let unseen = |error: KubeError| error.finding("look at the namespace", &namespace.access);
        let (lacks_namespace, record) = tokio::join!(
            kube.lacks_namespace(&namespace.access, &namespace.name),
            Stored::read(kube, namespace, &deploy.name)
        );
        let record: Stored<Record> = match record {
            _ if is_deploy && lacks_namespace.clone().map_err(unseen)? => return Err(namespace.missing()),
            Err(fault) if is_deploy || Code::INVALID_RECORD.is_of(&fault) => return Err(fault),
            read => read.unwrap_or_else(|_| Stored::absent(&deploy.name)),
        };
        let (hold, empty) = (Hold::of(context.rollback, deploy, record.content.as_ref())?, Record::default());
        let images = Images {
            registries: &self.registries,
            vault: &self.vault,
            restrict: &self.config.restrict,
            deploy,
            context,
            credentials: Default::default(),
        };
        let images = Some(&images).filter(|_| is_deploy || self.config.deploy.validate_images);
        let known = record.content.as_ref().or(is_deploy.then_some(&empty));
        let supplies = Supplies {
            kube,
            deploy,
            context,
            record: known,
            pins: hold.pins(),
            images,
            versions: Default::default(),
            generated: Default::default(),
        };
        let (Rendering { mut objects, entries, mut findings, mask }, publishers) =
            tokio::join!(self.renderer.render(&supplies), self.publishers(deploy));

        let (mut left_alone, mut with_skipped_jobs) = (Vec::new(), BTreeSet::new());
        // A rollback runs no old Job again.
        for (entry, object) in objects.extract_if(.., |(_, object)| {
            known.is_some() && is_for_other_event(object) || hold.pins().is_some() && runs_once(object)
        }) {
            findings.extend(is_for_other_event(&object).then(|| {
                object
                    .finding(Code::NOT_MANAGED, "is a hook for neither an install nor an upgrade, so it is left alone")
            }));
            with_skipped_jobs.extend((!is_for_other_event(&object)).then_some(entry));
            left_alone.push(object.id);
        }
        let (members, dropped) = pool::members(deploy, objects, &mask);
        findings.extend(dropped);
        let publishers = publishers.map_err(|fault| findings.push(fault)).unwrap_or_default();
        let vault_versions = supplies.versions.into_inner().unwrap_or_default();
        let (generated, now) = (
            supplies.generated.into_inner().and_then(Result::ok),
            Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
        );
        let mut have = Observed {
            purpose,
            now,
            record,
            generated,
            publishers,
            hold,
            entries,
            members,
            left_alone,
            with_skipped_jobs,
            findings: Vec::new(),
            mask,
            cluster: Answers::default(),
            leftovers: Leftovers::default(),
            runs: Runs::default(),
            vault_versions,
            promised: BTreeSet::new(),
        };
        let neighbourhood = self.neighbours.of(namespace, ownership::signature(&deploy.name), context);
        let own_rule = Some(&neighbourhood).filter(|_| have.is_writer() || self.config.deploy.enabled);
        let answers = match lacks_namespace {
            Ok(lacks_namespace) => self.ask(deploy, context, &have, own_rule, lacks_namespace, &mut findings).await,
            Err(error) => Err(error),
        };
        have.cluster = answers.map_err(|error| findings.push(unseen(error))).unwrap_or_default();
        have.findings = findings;
        if have.is_writer() {
            let mut results: Vec<_> =
                have.members.iter().map(|member| &*member.object).zip(&mut have.cluster.results).collect();
            have.runs = jobs::settle(&mut results, have.record.content.as_ref(), now);
        }
        if let Some(images) = images {
            require_images(deploy, images, &mut have).await;
        }
        have.leftovers = self.leftovers(deploy, context, &have, own_rule).await.map_err(unseen)?;
        if !is_deploy && have.cluster.stores.values().any(Option::is_none) {
            have.promised = neighbourhood.declared().iter().flat_map(|claim| claim.objects.clone()).collect();
            have.promised.retain(|id| matches!(have.cluster.stores.get(id), Some(None)));
        }
        reads::forget_if_any_name(|name| have.mask.hide(name) != name);
        Ok(have)
    }

    async fn publishers(&self, deploy: &Deploy) -> Result<Records, Finding> {
        let distinct: std::collections::BTreeMap<_, _> =
            deploy.publishers().map(|publisher| (publisher.to_string(), publisher)).collect();
        let reads = distinct
            .values()
            .map(|publisher| Stored::<Record>::read(&self.kube, &publisher.namespace, &publisher.saas).boxed());
        let stored = all(reads.collect()).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(distinct.into_keys().zip(stored).filter_map(|(target, stored)| Some((target, stored.content?))).collect())
    }

    async fn leftovers(
        &self,
        deploy: &Deploy,
        context: &Context<'_, Deploy>,
        have: &Observed,
        neighbourhood: Option<&Neighbourhood<'_>>,
    ) -> Result<Leftovers, KubeError> {
        let (unrendered, findings) = prune::unrendered(deploy, have);
        let mut leftovers = match neighbourhood {
            Some(neighbourhood) => Leftovers::among(neighbourhood, unrendered).await,
            None => Leftovers { unwanted: unrendered, ..Leftovers::default() },
        };
        leftovers.findings.extend(findings);
        if !context.is_dry_run && !have.cluster.results.is_empty() {
            let discovery = self.kube.discovery(&deploy.namespace.access, |_| true).await?;
            let results: Vec<_> =
                have.members.iter().map(|member| &*member.object).zip(&have.cluster.results).collect();
            leftovers.read_serving(&self.kube, &deploy.namespace, &discovery, &results).await;
        }
        Ok(leftovers)
    }

    async fn ask(
        &self,
        deploy: &Deploy,
        context: &Context<'_, Deploy>,
        have: &Observed,
        neighbourhood: Option<&Neighbourhood<'_>>,
        lacks_namespace: bool,
        findings: &mut Vec<Finding>,
    ) -> Result<Answers, KubeError> {
        let (Observed { members, mask, .. }, access) = (have, &deploy.namespace.access);
        let objects: Vec<_> = members.iter().map(|member| &*member.object).collect();
        let discovery = self
            .kube
            .discovery(access, |known| {
                known.serves_all(objects.iter().map(|object| (&*object.api_version, &*object.id.kind)))
            })
            .await?;
        findings.extend(discovery.broken.iter().map(|version| {
            Code::DISCOVERY_INCOMPLETE.finding(format!("`{version}` does not answer on cluster `{}`", access.cluster))
        }));
        let (kinds, ambiguities) = deploy.managed.kinds(&discovery);
        findings.extend(ambiguities.into_iter().map(|fault| fault.at(&deploy.place)));

        let cluster = DryRunContext {
            kube: &self.kube,
            namespace: &deploy.namespace,
            rights: &SaasRights { deploy, catalog: context.catalog, is_writer: have.is_writer(), neighbourhood },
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
        // A function's verdict must not keep a settled deploy from mending something else.
        let sound = sound.filter(|(_, result)| have.purpose == Purpose::Validation || result.action.is_some());
        let is_merged = context.origin.is_merged();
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

/// Each allowed image of an object that is to be written must exist.
async fn require_images(deploy: &Deploy, images: &Images<'_>, have: &mut Observed) {
    let mut needs = std::collections::BTreeMap::<&str, Vec<usize>>::new();
    for (position, (member, result)) in have.members.iter().zip(&have.cluster.results).enumerate() {
        let named = pool::images(&member.object).into_iter().filter(|image| !have.mask.is_unknown(image));
        for image in named.filter(|_| member.faults.is_empty() && result.action.is_some()) {
            needs.entry(image).or_default().push(position);
        }
    }
    let answers = all(needs.keys().map(|image| images.digest(image, false).boxed()).collect()).await;
    for (positions, fault) in
        needs.into_values().zip(answers).filter_map(|(positions, answer)| Some((positions, answer.err()?)))
    {
        for position in positions {
            let Member { object, entry, .. } = &have.members[position];
            let may_come = Code::IMAGE_NOT_FOUND.is_of(&fault)
                && have.hold.pins().is_none()
                && deploy.entries[*entry].source.reference.is_branch();
            let fault = fault.clone().about(&object.id).at(&object.place);
            have.cluster.results[position].findings.push(if may_come {
                fault.with_effect(Effect::Waits)
            } else {
                fault
            });
        }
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
