//! Keeps a set of objects: dry runs, ownership, the order of the writes, restarts and pruning.

use std::{collections::BTreeSet, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
    stream,
};
use kube::api::ObjectMeta;
use serde_json::Value;

use super::{
    neighbours::{Neighbourhood, Neighbours},
    scope::{Duty, Member, Part, Rendering, Scope},
    steps::{Leftovers, Steps, written_from},
};
use crate::{
    clients::kube::{Discovery, Kind, Kube, Namespace, Resource},
    framework::{Context, Plan},
    k8s::{
        change::Change,
        dry_run::{DryRunContext, DryRunResult, Rights},
        live::LiveObjects,
        marks::{self, Author, Integration},
        object::Object,
        ownership::{Ownership, Signature},
        prune::{Candidate, ListAccess, candidates},
        write::{Permit, Writer},
    },
    model::{Code, Finding},
};

const DRY_RUNS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct ObjectKeeper {
    pub kube: Arc<Kube>,
    pub neighbours: Arc<Neighbours>,
}

pub struct Observed {
    pub rendering: Rendering,
    /// There is one result for each member, unless the namespace is absent.
    pub results: Vec<DryRunResult>,
    pub leftovers: Leftovers,
    pub lacks_namespace: bool,
}

impl ObjectKeeper {
    /// `signature` has the marks by which the target knows its objects.
    pub async fn observe<D: Sync>(
        &self,
        scope: &Scope,
        mut rendering: Rendering,
        signature: Signature,
        context: &Context<'_, D>,
    ) -> Result<Observed, Finding> {
        let Namespace { access, name } = &scope.namespace;
        let kinds = || rendering.members.iter().map(|member| (&*member.object.api_version, &*member.object.id.kind));
        let discovery = self.kube.discovery(access, |known| known.serves_all(kinds()));
        let lacks_namespace = async { Ok(!scope.is_whole_cluster() && self.kube.lacks_namespace(access, name).await?) };
        let (discovery, lacks_namespace) = tokio::try_join!(discovery, lacks_namespace)
            .map_err(|error| error.finding("look at the namespace", access))?;
        if lacks_namespace {
            rendering.findings.push(scope.namespace.missing());
            return Ok(Observed { rendering, results: Vec::new(), leftovers: Leftovers::default(), lacks_namespace });
        }

        let neighbourhood = self.neighbours.of(&scope.namespace, signature, context);
        let objects = Vec::from_iter(rendering.members.iter().map(|member| &*member.object));
        let live = LiveObjects::new(&self.kube, &scope.namespace, listed_kinds(scope, &discovery), &objects);
        let cluster = Cluster { kube: &self.kube, discovery: &discovery, live, scope, neighbourhood: &neighbourhood };
        let (results, unnamed) = tokio::join!(cluster.results(&rendering), cluster.unnamed(&rendering));
        let leftovers = match unnamed {
            Ok(mut unnamed) if rendering.is_whole => {
                let orphans = unnamed.extract_if(.., |(duty, _)| *duty == Duty::PointOut);
                rendering.findings.extend(orphans.map(|(_, live)| orphan(&live)));
                Leftovers::among(&neighbourhood, unnamed.into_iter().map(|(_, live)| live).collect()).await
            }
            // Any of them may be the object that could not be rendered.
            Ok(_) => Leftovers::default(),
            Err(failure) => Leftovers { findings: vec![failure], ..Leftovers::default() },
        };
        Ok(Observed { rendering, results, leftovers, lacks_namespace })
    }

    /// Reads the serving pods, since an object that pods may use is pruned only once none of them needs it.
    pub async fn look_at_pods(&self, scope: &Scope, have: &mut Observed) -> Result<(), Finding> {
        let access = &scope.namespace.access;
        let discovery = self.kube.discovery(access, |_| true).await;
        let discovery = discovery.map_err(|error| error.finding("list the kinds", access))?;
        let results = paired(&have.rendering, &have.results);
        have.leftovers.read_serving(&self.kube, &scope.namespace, &discovery, &results).await;
        Ok(())
    }

    /// All the live objects of one kind, whoever has made them.
    pub async fn live(&self, scope: &Scope, kind: Kind) -> Result<Vec<Value>, Finding> {
        let Namespace { access, name } = &scope.namespace;
        let mut resource = Resource::from(kind);
        resource.is_namespaced = !scope.is_whole_cluster();
        let listed = self.kube.objects(access, &resource, name, &Default::default()).await;
        listed.map_err(|error| error.finding(&format!("list the {}", kind.plural), access))
    }

    pub fn writer<'a>(&'a self, namespace: &'a Namespace, permit: &'a Permit, reconciler: &'static str) -> Writer<'a> {
        Writer::real(&self.kube, namespace, permit).reporting_as(reconciler)
    }
}

fn orphan(live: &Candidate) -> Finding {
    let words = format!("{} stays, because the key of the data that it was made for is gone", live.id);
    Code::ORPHAN.finding(words).help("put the key back with nothing in it to have it deleted, or delete it by hand")
}

fn paired<'a>(rendering: &'a Rendering, results: &'a [DryRunResult]) -> Vec<(&'a Object, &'a DryRunResult)> {
    rendering.members.iter().map(|member| &*member.object).zip(results).collect()
}

impl Observed {
    pub fn results(&self) -> Vec<(&Object, &DryRunResult)> {
        paired(&self.rendering, &self.results)
    }

    /// Returns a plan that lacks only its phases, and the steps for those. Pure.
    pub fn outline<C>(&self) -> (Plan<C>, Steps) {
        let Rendering { findings, mask, facts, .. } = &self.rendering;
        let mut steps = Steps::new(self.results(), &self.leftovers);
        let of_objects = self.results.iter().flat_map(|result| &result.findings);
        let findings = findings.iter().chain(&self.leftovers.findings).chain(of_objects).chain(&steps.findings);
        let plan = Plan {
            findings: findings.map(|finding| mask.finding(finding.clone())).collect(),
            facts: facts.clone(),
            disruption: steps.disruption.take(),
            written_from: written_from(&self.results, &self.leftovers),
            ..Plan::default()
        };
        (plan, steps)
    }
}

impl Steps {
    /// Each write stands alone, so one that fails stops no other. The deletions follow if all has gone well.
    pub fn add_to<C: From<Change>>(self, plan: &mut Plan<C>) {
        plan.postponed.extend(self.postponed.into_iter().map(|step| step.map(C::from)));
        plan.then(self.writes.into_iter().chain(self.restarts).map(|step| vec![step.map(C::from)]));
        plan.then_on_success(self.deletions.into_iter().map(|step| step.map(C::from)));
    }
}

/// What one run asks of its cluster.
struct Cluster<'a> {
    kube: &'a Kube,
    discovery: &'a Discovery,
    live: LiveObjects<'a>,
    scope: &'a Scope,
    neighbourhood: &'a Neighbourhood<'a>,
}

impl Cluster<'_> {
    async fn results(&self, rendering: &Rendering) -> Vec<DryRunResult> {
        let asked: Vec<_> = rendering.members.iter().map(|member| self.result(member, rendering).boxed()).collect();
        stream::iter(asked).buffered(DRY_RUNS_AT_ONCE).collect().await
    }

    async fn result(&self, Member { object, integration, is_unread }: &Member, all: &Rendering) -> DryRunResult {
        let context = DryRunContext {
            kube: self.kube,
            namespace: &self.scope.namespace,
            rights: &MemberRights { cluster: self, integration: *integration },
            discovery: self.discovery,
            live: &self.live,
            objects: all.members.iter().map(|member| &*member.object).collect(),
            lacks_namespace: false,
            mask: &all.mask,
        };
        if let Some(fault) = object.misplacement(&self.scope.namespace.name)
            && context.is_namespaced(object)
        {
            return DryRunResult { findings: vec![fault], ..DryRunResult::default() };
        }
        if *is_unread { context.without_dry_run(object).await } else { context.result(object).await }
    }

    /// The live objects of each part that are provably ours, and that neither the data nor the rendering name.
    async fn unnamed(&self, rendering: &Rendering) -> Result<Vec<(Duty, Candidate)>, Finding> {
        let rendered = rendering.members.iter().map(|member| &member.object.id).chain(&rendering.left_alone);
        let wanted = BTreeSet::from_iter(rendered.chain(&self.scope.named));
        let found = try_join_all(self.scope.parts.iter().map(|part| self.prunable(part))).await?;
        let by_duty =
            self.scope.parts.iter().zip(found).flat_map(|(part, all)| all.into_iter().map(|live| (part.duty, live)));
        Ok(by_duty.filter(|(_, live)| !wanted.contains(&live.id)).collect())
    }

    async fn prunable(&self, part: &Part) -> Result<Vec<Candidate>, Finding> {
        let (kinds, mut ambiguities) = part.managed.kinds(self.discovery);
        if part.duty.writes()
            && let Some(ambiguity) = ambiguities.pop()
        {
            return Err(ambiguity);
        }
        let mut lists = Vec::new();
        for resource in kinds {
            if let Some(reach) = reach(self.scope, part, resource) {
                lists.push(async move { candidates(&self.live, resource, &reach).await });
            }
        }
        let mut found = try_join_all(lists).await?.concat();
        found.retain(|live| self.may_prune(part, live));
        Ok(found)
    }

    fn may_prune(&self, part: &Part, live: &Candidate) -> bool {
        let Part { integration, managed, duty } = part;
        let Candidate { id, metadata, .. } = live;
        let is_stray = *duty == Duty::KeepAlone && marks::annotation(metadata, marks::INTEGRATION).is_none();
        let is_named = self.scope.is_whole_cluster() || managed.names_of(&id.group, &id.kind).is_some();
        (integration.has_written(metadata) || is_stray)
            && managed.includes(id)
            && !marks::is_argo_cds(metadata)
            && metadata.deletion_timestamp.is_none()
            && live.reason_to_stay(is_named).is_none()
    }
}

/// A namespace's target looks at a cluster-scoped kind only if the data name objects of it.
fn reach<'p>(scope: &Scope, part: &'p Part, resource: &Resource) -> Option<ListAccess<'p>> {
    if !resource.is_namespaced && !scope.is_whole_cluster() {
        return part.managed.names_of(&resource.group, &resource.kind).map(ListAccess::Named);
    }
    Some(if part.duty.writes() { ListAccess::All } else { ListAccess::Unknown })
}

fn listed_kinds<'a>(scope: &'a Scope, discovery: &'a Discovery) -> impl Iterator<Item = &'a Resource> {
    scope.parts.iter().flat_map(move |part| {
        let (kinds, _) = part.managed.kinds(discovery);
        kinds.into_iter().filter(move |resource| reach(scope, part, resource).is_some_and(|reach| reach.lists()))
    })
}

struct MemberRights<'a> {
    cluster: &'a Cluster<'a>,
    integration: Integration,
}

impl Rights for MemberRights<'_> {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding> {
        let mut own = self.cluster.scope.parts.iter().filter(|part| part.integration == self.integration);
        let is_named = own.any(|part| part.managed.names_of(&object.id.group, &object.id.kind).is_some());
        if is_named || self.cluster.scope.is_whole_cluster() {
            return Ok(());
        }
        Err(object.finding(Code::CLUSTER_SCOPED, "belongs to no namespace").help("name it in `managedResourceNames`"))
    }

    fn ownership<'a>(&'a self, object: &'a Object, live: Option<&'a ObjectMeta>) -> BoxFuture<'a, Ownership> {
        self.cluster.neighbourhood.ownership(&object.id, live, false).boxed()
    }

    fn may_replace(&self, kind: &str) -> bool {
        ["ClusterRoleBinding", "Job", "ResourceQuota", "RoleBinding", "Route", "Secret", "Service"].contains(&kind)
    }

    fn author(&self) -> Option<Author<'_>> {
        Some(Author { integration: self.integration, caller: None })
    }
}
