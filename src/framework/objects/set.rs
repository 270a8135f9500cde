//! The whole of a reconciler that only keeps a set of objects in a namespace, but for what those objects are.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, try_join_all},
    stream,
};
use kube::api::ObjectMeta;

use super::{
    neighbours::{Neighbourhood, Neighbours},
    steps::{Leftovers, Steps, written_from},
};
use crate::{
    appdata::Managed,
    catalog::{Field, View},
    clients::kube::{Discovery, Kube, Namespace},
    framework::{Context, Endpoint, Event, Halt, Info, Objects, Plan, Reconciler, TargetInfo, Watch},
    k8s::{
        change::Change,
        dry_run::{DryRunContext, DryRunResult, Rights},
        marks::{self, Author, Integration},
        object::{Identity, Object},
        ownership::{Ownership, Signature},
        prune::{Candidate, Reach, candidates},
        write::{Permit, Writer},
    },
    model::{Code, Facts, Finding},
    redact::Mask,
};

const AT_ONCE: usize = 8;

/// Says which objects a namespace should have. [`SetReconciler`] does the rest: dry runs, ownership, the order of the
/// writes, restarts, pruning and watches.
pub trait ObjectSet: Send + Sync + 'static {
    type Desired: AsRef<Scope> + PartialEq + Debug + Send + Sync + 'static;

    fn info(&self) -> Info;

    /// The marks by which it knows its objects.
    fn signature() -> Signature;

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding>;

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Self::Desired, Halt>;

    fn is_woken_by(_want: &Self::Desired, _event: Event<'_>) -> bool {
        false
    }

    fn render(
        &self,
        want: &Self::Desired,
        context: &Context<'_, Self::Desired>,
    ) -> impl Future<Output = Result<Rendering, Finding>> + Send;
}

/// What a target may write and prune, as far as the data alone tell.
#[derive(Debug, PartialEq)]
pub struct Scope {
    pub namespace: Namespace,
    pub parts: Box<[Part]>,
    /// The objects that the data name. They are watched, and never pruned.
    pub named: BTreeSet<Identity>,
    pub faults: Vec<Finding>,
    /// Reported only where the cluster is not asked.
    pub offline_findings: Vec<Finding>,
}

/// The objects that have the marks of one integration.
#[derive(Debug, PartialEq)]
pub struct Part {
    pub integration: Integration,
    pub managed: Managed,
    /// The data name none of them, so all that is left to do is to prune.
    pub is_empty: bool,
}

#[derive(Default)]
pub struct Rendering {
    pub members: Vec<Member>,
    /// False if an object is missing, which may be the one that a leftover is.
    pub is_whole: bool,
    pub findings: Vec<Finding>,
    pub mask: Mask,
    pub facts: Facts,
}

pub struct Member {
    pub object: Arc<Object>,
    pub integration: Integration,
    /// It is made of placeholders, which no server could judge.
    pub is_unread: bool,
}

pub struct SetReconciler<S> {
    pub set: S,
    pub kube: Arc<Kube>,
    pub neighbours: Arc<Neighbours>,
}

pub struct Observed {
    rendering: Rendering,
    /// One for each member, unless the namespace is absent.
    results: Vec<DryRunResult>,
    leftovers: Leftovers,
}

fn paired<'a>(rendering: &'a Rendering, results: &'a [DryRunResult]) -> Vec<(&'a Object, &'a DryRunResult)> {
    rendering.members.iter().map(|member| &*member.object).zip(results).collect()
}

impl<S: ObjectSet> Reconciler for SetReconciler<S> {
    type Desired = S::Desired;
    type Observed = Observed;
    type Change = Change;

    fn info(&self) -> Info {
        Info { is_on_cluster: true, has_noted_reads: true, ..self.set.info() }
    }

    fn targets<'a>(&self, view: &View<'a>, file: Field<'a>) -> Result<Vec<String>, Finding> {
        self.set.targets(view, file)
    }

    fn desired<'a>(&self, view: &View<'a>, file: Field<'a>, _: &str) -> Result<S::Desired, Halt> {
        self.set.desired(view, file)
    }

    fn describe(want: &S::Desired) -> TargetInfo {
        let Scope { namespace, parts, named, faults, offline_findings } = want.as_ref();
        let mut watches = vec![Watch::of(namespace)];
        for Part { integration, managed, .. } in parts.iter().filter(|part| !part.is_empty) {
            watches.extend(managed.types.iter().map(|kind| {
                let names = named.iter().filter(|id| kind.covers(&id.group, &id.kind)).map(|id| id.name.clone());
                let chosen = Objects::Chosen { names: names.collect(), integrations: vec![integration.name] };
                Watch::within(namespace, kind.clone(), chosen)
            }));
        }
        TargetInfo {
            findings: faults.clone(),
            owns: named.iter().map(ToString::to_string).collect(),
            offline_findings: offline_findings.clone(),
            watches,
            ..TargetInfo::dialling(vec![Endpoint::Cluster(namespace.access.clone())])
        }
    }

    fn is_woken_by(want: &S::Desired, event: Event<'_>) -> bool {
        S::is_woken_by(want, event)
    }

    async fn observe(&self, want: &S::Desired, context: Context<'_, S::Desired>) -> Result<Observed, Finding> {
        let scope: &Scope = want.as_ref();
        let Namespace { access, name } = &scope.namespace;
        let mut rendering = self.set.render(want, &context).await?;
        let kinds = || rendering.members.iter().map(|member| (&*member.object.api_version, &*member.object.id.kind));
        let (discovery, lacks_namespace) = tokio::try_join!(
            self.kube.discovery(access, |known| known.serves_all(kinds())),
            self.kube.lacks_namespace(access, name)
        )
        .map_err(|error| error.finding("look at the namespace", access))?;
        if lacks_namespace {
            rendering.findings.push(scope.namespace.missing());
            return Ok(Observed { rendering, results: Vec::new(), leftovers: Leftovers::default() });
        }

        let neighbourhood = self.neighbours.of(&scope.namespace, S::signature(), &context);
        let cluster = Cluster { kube: &self.kube, discovery: &discovery, scope, neighbourhood: &neighbourhood };
        let (results, unnamed) = tokio::join!(cluster.results(&rendering), cluster.unnamed(&rendering));
        let mut leftovers = match unnamed {
            Ok(unnamed) if rendering.is_whole => Leftovers::among(&neighbourhood, unnamed).await,
            other => Leftovers { findings: Vec::from_iter(other.err()), ..Leftovers::default() },
        };
        if !context.is_dry_run {
            let results = paired(&rendering, &results);
            leftovers.read_serving(&self.kube, &scope.namespace, &discovery, &results).await;
        }
        Ok(Observed { rendering, results, leftovers })
    }

    fn plan(_: &S::Desired, have: &Observed) -> Plan<Change> {
        let Rendering { findings, mask, facts, .. } = &have.rendering;
        let steps = Steps::new(paired(&have.rendering, &have.results), &have.leftovers);
        let of_objects = have.results.iter().flat_map(|result| &result.findings);
        let findings = findings.iter().chain(&have.leftovers.findings).chain(of_objects).chain(&steps.findings);
        let mut plan = Plan {
            findings: findings.map(|finding| mask.finding(finding.clone())).collect(),
            facts: facts.clone(),
            postponed: steps.postponed,
            disruption: steps.disruption,
            written_from: written_from(&have.results, &have.leftovers),
            ..Plan::default()
        };
        // Each write stands alone, so one that fails stops no other.
        plan.then(steps.writes.into_iter().chain(steps.restarts).map(|step| vec![step]));
        plan.then_on_success(steps.deletions);
        plan
    }

    async fn apply(
        &self,
        want: &S::Desired,
        have: &Observed,
        change: &Change,
        permit: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        let writer = Writer::real(&self.kube, &want.as_ref().namespace, &permit).reporting_as(self.set.info().name);
        change.make(writer, &have.rendering.mask).await
    }
}

/// What one run asks of its cluster.
struct Cluster<'a> {
    kube: &'a Kube,
    discovery: &'a Discovery,
    scope: &'a Scope,
    neighbourhood: &'a Neighbourhood<'a>,
}

impl Cluster<'_> {
    async fn results(&self, rendering: &Rendering) -> Vec<DryRunResult> {
        let asked: Vec<_> = rendering.members.iter().map(|member| self.result(member, rendering).boxed()).collect();
        stream::iter(asked).buffered(AT_ONCE).collect().await
    }

    async fn result(&self, Member { object, integration, is_unread }: &Member, all: &Rendering) -> DryRunResult {
        let context = DryRunContext {
            kube: self.kube,
            namespace: &self.scope.namespace,
            rights: &MemberRights { cluster: self, integration: *integration },
            discovery: self.discovery,
            objects: all.members.iter().map(|member| &*member.object).collect(),
            lacks_namespace: false,
            mask: &all.mask,
        };
        match object.misplacement(&self.scope.namespace.name).filter(|_| context.is_namespaced(object)) {
            Some(fault) => DryRunResult { findings: vec![fault], ..DryRunResult::default() },
            None if *is_unread => context.without_dry_run(object).await,
            None => context.result(object).await,
        }
    }

    /// The live objects that are provably ours, and that neither the data nor the rendering name.
    async fn unnamed(&self, rendering: &Rendering) -> Result<Vec<Candidate>, Finding> {
        let rendered: BTreeSet<_> = rendering.members.iter().map(|member| &member.object.id).collect();
        let mut found: Vec<_> = try_join_all(self.scope.parts.iter().map(|part| self.prunable(part))).await?.concat();
        found.retain(|live| !self.scope.named.contains(&live.id) && !rendered.contains(&live.id));
        Ok(found)
    }

    async fn prunable(&self, Part { integration, managed, is_empty }: &Part) -> Result<Vec<Candidate>, Finding> {
        let (kinds, mut ambiguities) = managed.kinds(self.discovery);
        ambiguities.pop().filter(|_| !is_empty).map_or(Ok(()), Err)?;
        let lists = kinds.into_iter().filter_map(|resource| {
            let reach = match resource.is_namespaced {
                true if *is_empty => Reach::Unknown,
                true => Reach::All,
                false => Reach::Named(managed.names_of(&resource.group, &resource.kind)?),
            };
            Some(candidates(self.kube, &self.scope.namespace, resource, reach))
        });
        let mut found = try_join_all(lists).await?.concat();
        found.retain(|live| {
            let Candidate { id, metadata, .. } = live;
            integration.has_written(metadata)
                && managed.includes(id)
                && !marks::is_argo_cds(metadata)
                && metadata.deletion_timestamp.is_none()
                && live.reason_to_stay(managed.names_of(&id.group, &id.kind).is_some()).is_none()
        });
        Ok(found)
    }
}

struct MemberRights<'a> {
    cluster: &'a Cluster<'a>,
    integration: Integration,
}

impl Rights for MemberRights<'_> {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding> {
        let mut own = self.cluster.scope.parts.iter().filter(|part| part.integration == self.integration);
        if own.any(|part| part.managed.names_of(&object.id.group, &object.id.kind).is_some()) {
            return Ok(());
        }
        Err(object.finding(Code::CLUSTER_SCOPED, "belongs to no namespace").help("name it in `managedResourceNames`"))
    }

    fn ownership<'a>(&'a self, object: &'a Object, live: Option<&'a ObjectMeta>) -> BoxFuture<'a, Ownership> {
        self.cluster.neighbourhood.ownership(&object.id, live, false).boxed()
    }

    fn may_replace(&self, kind: &str) -> bool {
        ["ClusterRoleBinding", "Job", "RoleBinding", "Route", "Secret", "Service"].contains(&kind)
    }

    fn author(&self) -> Option<Author<'_>> {
        Some(Author { integration: self.integration, caller: None })
    }
}
