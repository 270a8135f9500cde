//! Reads all that a deploy and its validation rest on: chooses the releases, renders them, and checks the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    builds,
    choose::{Chooser, Chosen, ReleaseInputs},
    cluster::ClusterCheck,
    jobs::{self, Runs},
    observed::{ClusterAnswers, Observed, Purpose},
    pool, prune,
    rights::SaasRights,
    running::{Fallback, only_repairs},
};
use crate::{
    clients::{
        Clients,
        function::Functions,
        kube::{Kube, KubeError},
        prometheus::Prometheus,
        registry::Registries,
        vault::Vault,
    },
    config::Config,
    framework::{
        Context,
        objects::{Leftovers, Neighbourhood, Neighbours},
    },
    k8s::jobs::runs_once,
    model::{Code, Finding},
    reads,
    reconcilers::deploy::{
        images::Images,
        ownership,
        record::Record,
        release::Terms,
        render::{Checkouts, RenderInputs, Renderer, Rendering, is_for_other_event},
        saas::Deploy,
        store::Stored,
    },
};

/// `deploy` and its validation share one checker, and with it the mirrors of the services' repositories.
pub struct Checker {
    pub kube: Arc<Kube>,
    vault: Arc<Vault>,
    functions: Arc<Functions>,
    prometheus: Arc<Prometheus>,
    renderer: Arc<Renderer>,
    registries: Registries,
    config: Config,
    neighbours: Arc<Neighbours>,
}

impl Checker {
    pub fn new(clients: &Clients, config: &Config, renderer: Arc<Renderer>, neighbours: Arc<Neighbours>) -> Self {
        let Clients { kube, vault, functions, prometheus, .. } = clients.clone();
        Self {
            kube,
            vault,
            functions,
            prometheus,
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
        let namespace = &deploy.namespace;
        let is_deploy = purpose == Purpose::Deploy;
        let (lacks_namespace, record) = tokio::join!(
            self.kube.lacks_namespace(&namespace.access, &namespace.name),
            Stored::read(&self.kube, namespace, &deploy.name)
        );
        if is_deploy && lacks_namespace.clone().map_err(|error| namespace_unreadable(deploy, &error))? {
            return Err(namespace.missing());
        }
        let record: Stored<Record> = match record {
            Ok(record) => record,
            Err(fault) if is_deploy || Code::INVALID_RECORD.is_of(&fault) => return Err(fault),
            // Validation goes on without a record that it cannot reach.
            Err(_) => Stored::absent(&deploy.name),
        };
        let have = Box::pin(self.read_with(deploy, context, purpose, &record, lacks_namespace.clone())).await?;
        if !have.has_later_deploy_of_peer() {
            return Ok(have);
        }
        // The target was handed back for a while, so this is a take-over again.
        Box::pin(self.read_with(deploy, context, purpose, &record.discarded(), lacks_namespace)).await
    }

    async fn read_with(
        &self,
        deploy: &Deploy,
        context: &Context<'_, Deploy>,
        purpose: Purpose,
        record: &Stored<Record>,
        lacks_namespace: Result<bool, KubeError>,
    ) -> Result<Observed, Finding> {
        let namespace = &deploy.namespace;
        let is_deploy = purpose == Purpose::Deploy;
        let checkouts = &self.renderer.mirrors.for_run(deploy, context, record.content.as_ref());
        let chooser = Chooser { kube: &self.kube, prometheus: &self.prometheus, deploy, context, checkouts };
        let release_inputs = Arc::new(Box::pin(chooser.release_inputs(record.content.as_ref())).await?);
        let is_writer = is_deploy || record.content.is_some();
        let is_review = !is_deploy && context.options.is_review;
        let peer_deploys = !is_writer && !context.management.rules().is_on(ownership::DEPLOY);
        let terms =
            Terms { renders_data: is_review, tolerates_unknown: is_review || peer_deploys, ignores_slos: peer_deploys };
        let neighbourhood = &self.neighbours.of(namespace, ownership::signature(&deploy.name), context);
        let run = Run { checker: self, context, purpose, record, lacks_namespace, checkouts, neighbourhood };
        let look = async |objections, terms| {
            let chosen = Box::pin(chooser.choose(&release_inputs, objections, terms)).await;
            Box::pin(run.look(release_inputs.clone(), chosen)).await
        };

        let mut have = look(BTreeMap::new(), terms).await?;
        // A commit that qontract-reconcile has put in place needs no gate, which only its rendering can show.
        if record.content.is_none() && have.chosen.has_closed_gate() && have.has_deployed_objects() {
            let trial = look(BTreeMap::new(), Terms { renders_data: true, ..terms }).await?;
            if trial.is_all_in_place() {
                have = trial;
            }
        }
        let unproven = if is_writer { builds::unproven(&have) } else { BTreeMap::new() };
        if !unproven.is_empty() {
            have = look(unproven, terms).await?;
        }
        // One bad push must not end the repair of what runs. Only a worker comes back to report on the new release.
        let repairs = is_deploy && context.options.is_followed_up && !context.is_dry_run;
        if repairs && let Some(Fallback { release_inputs, objections }) = Fallback::of(&have) {
            let chosen = Box::pin(chooser.choose(&release_inputs, objections, terms)).await;
            if let Ok(running) = Box::pin(run.look(Arc::new(release_inputs), chosen)).await
                && only_repairs(&running)
            {
                have = running;
            }
        }
        reads::forget_if_any_name(|name| have.mask.hide(name) != name);
        Ok(have)
    }
}

fn namespace_unreadable(deploy: &Deploy, error: &KubeError) -> Finding {
    error.finding("look at the namespace", &deploy.namespace.access)
}

/// What stays the same for one run, whichever releases it looks at.
struct Run<'a> {
    checker: &'a Checker,
    context: &'a Context<'a, Deploy>,
    purpose: Purpose,
    record: &'a Stored<Record>,
    lacks_namespace: Result<bool, KubeError>,
    checkouts: &'a Checkouts<'a>,
    neighbourhood: &'a Neighbourhood<'a>,
}

impl Run<'_> {
    async fn look(&self, release_inputs: Arc<ReleaseInputs>, chosen: Chosen) -> Result<Observed, Finding> {
        let Checker { registries, vault, config, .. } = self.checker;
        let chosen = Arc::new(chosen);
        let deploy = &chosen.deploy;
        let images = Images {
            registries,
            vault,
            restrict: &config.restrict,
            deploy,
            context: self.context,
            credentials: Default::default(),
        };
        let checks_images = self.purpose == Purpose::Deploy || config.deploy.validate_images;
        let images = checks_images.then_some(&images);
        let mut have = self.render(release_inputs, chosen.clone(), images).await;
        // Where trueup deploys nothing, qontract-reconcile's rule of ownership is predicted.
        let trueup_deploys = have.is_writer() || self.context.management.rules().is_on(ownership::DEPLOY);
        let neighbourhood = trueup_deploys.then_some(self.neighbourhood);
        self.ask_cluster(&mut have, neighbourhood).await;
        if let Some(images) = images {
            builds::require_images(images, &mut have).await;
        }
        let leftovers = self.leftovers(&have, neighbourhood).await;
        have.leftovers = leftovers.map_err(|error| namespace_unreadable(deploy, &error))?;
        if self.purpose == Purpose::Validation && have.cluster.stores.values().any(Option::is_none) {
            have.promised = self.neighbourhood.declared().iter().flat_map(|claim| claim.objects.clone()).collect();
            have.promised.retain(|id| matches!(have.cluster.stores.get(id), Some(None)));
        }
        Ok(have)
    }

    async fn render(
        &self,
        release_inputs: Arc<ReleaseInputs>,
        chosen: Arc<Chosen>,
        images: Option<&Images<'_>>,
    ) -> Observed {
        let is_writer = self.purpose == Purpose::Deploy || self.record.content.is_some();
        let inputs = RenderInputs {
            kube: &self.checker.kube,
            deploy: &chosen.deploy,
            context: self.context,
            record: is_writer.then_some(&release_inputs.record),
            checkouts: self.checkouts,
            images,
            versions: Default::default(),
            generated: Default::default(),
        };
        let Rendering { mut objects, entries, findings, mask } = self.checker.renderer.render(&inputs).await;
        let mut have = Observed {
            purpose: self.purpose,
            is_review: self.purpose == Purpose::Validation && self.context.options.is_review,
            is_dry_run: self.context.is_dry_run,
            record: self.record.clone(),
            generated: inputs.generated.into_inner().and_then(Result::ok),
            vault_versions: inputs.versions.newest(),
            release_inputs,
            chosen,
            entries,
            members: Vec::new(),
            left_alone: Vec::new(),
            with_skipped_jobs: BTreeSet::new(),
            findings,
            mask,
            cluster: ClusterAnswers::default(),
            leftovers: Leftovers::default(),
            runs: Runs::default(),
            promised: BTreeSet::new(),
        };
        for (_, hook) in objects.extract_if(.., |(_, object)| is_writer && is_for_other_event(object)) {
            let why = "is a hook for neither an install nor an upgrade, so it is left alone";
            have.findings.push(hook.finding(Code::NOT_MANAGED, why));
            have.left_alone.push(hook.id);
        }
        // A rollback runs no old Job again.
        let old_jobs =
            Vec::from_iter(objects.extract_if(.., |(entry, object)| runs_once(object) && have.is_restored(*entry)));
        for (entry, job) in old_jobs {
            have.with_skipped_jobs.insert(entry);
            have.left_alone.push(job.id);
        }
        let (members, dropped) = pool::members(&have.chosen.deploy, objects, &have.mask);
        have.members = members;
        have.findings.extend(dropped);
        have
    }

    async fn ask_cluster(&self, have: &mut Observed, neighbourhood: Option<&Neighbourhood<'_>>) {
        let Checker { kube, functions, .. } = self.checker;
        let chosen = have.chosen.clone();
        let deploy = &chosen.deploy;
        let reruns = jobs::reruns(
            self.context.options.orders,
            have.members.iter().map(|one| &*one.object),
            &have.release_inputs.record,
        );
        let rights = &SaasRights {
            deploy,
            catalog: self.context.catalog,
            is_writer: have.is_writer(),
            neighbourhood,
            reruns: &reruns.due,
        };
        let mut findings = Vec::new();
        let answers = match self.lacks_namespace.clone() {
            Ok(lacks_namespace) => {
                let is_merged = self.context.origin.is_merged();
                ClusterCheck { kube, functions, rights, lacks_namespace, is_merged }.ask(have, &mut findings).await
            }
            Err(error) => Err(error),
        };
        have.cluster = match answers {
            Ok(answers) => answers,
            Err(error) => {
                findings.push(namespace_unreadable(deploy, &error));
                ClusterAnswers::default()
            }
        };
        have.findings.extend(findings);
        if have.is_writer() {
            let is_handed_over = have.is_handed_over();
            let objects = have.members.iter().map(|member| &*member.object);
            let mut results = Vec::from_iter(objects.zip(&mut have.cluster.results));
            have.runs = jobs::settle(
                &mut results,
                &have.release_inputs.record,
                reruns,
                is_handed_over,
                &have.mask,
                have.release_inputs.now,
            );
        }
    }

    async fn leftovers(
        &self,
        have: &Observed,
        neighbourhood: Option<&Neighbourhood<'_>>,
    ) -> Result<Leftovers, KubeError> {
        let kube = &self.checker.kube;
        let namespace = &have.chosen.deploy.namespace;
        let (unrendered, findings) = prune::unrendered(have);
        let mut leftovers = match neighbourhood {
            Some(neighbourhood) => Leftovers::among(neighbourhood, unrendered).await,
            None => Leftovers { unwanted: unrendered, ..Leftovers::default() },
        };
        leftovers.findings.extend(findings);
        if !self.context.is_dry_run && !have.cluster.results.is_empty() {
            let discovery = kube.discovery(&namespace.access, |_| true).await?;
            leftovers.read_serving(kube, namespace, &discovery, &have.results().collect::<Vec<_>>()).await;
        }
        Ok(leftovers)
    }
}
