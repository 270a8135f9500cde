//! The reconciler `rollout-status`: whether what a saas file has deployed is healthy.

use std::{convert::Infallible, sync::Arc};

use super::{
    ownership,
    record::Record,
    saas::{self, Destination, Monitored},
    store::Stored,
};
use crate::{
    catalog::{Field, Schema, View},
    clients::kube::{Kind, Kube, KubeError},
    framework::{
        Context, Endpoint, Info, NotRunnable, Objects, Origin, Plan, Reconciler, ReconcilerKind, TargetInfo, Watch,
    },
    k8s::{
        health::{self, Disclosure, World},
        marks,
        pod::PodSpec,
        write::Permit,
    },
    model::{Facts, Finding, Release},
};

pub struct RolloutStatus {
    pub kube: Arc<Kube>,
}

impl RolloutStatus {
    async fn read_world(&self, want: &Destination, record: Option<&Record>) -> Result<World, KubeError> {
        let discovery = self.kube.discovery(&want.namespace.access, |_| true).await?;
        let mut kinds = want.managed.kinds(&discovery).0;
        kinds.retain(|resource| resource.is_namespaced || want.is_cluster_admin);
        if record.is_some_and(Record::has_restored_release) {
            // A rollback runs no Job, so those that are there belong to another release.
            kinds.retain(|resource| !matches!(&*resource.kind, "Job" | "Pod"));
        }
        health::read(&self.kube, &want.namespace, &discovery, kinds, |_, live| {
            ownership::deployer(live) == Some(&want.name) && !marks::has_owner(live)
        })
        .await
    }
}

impl Reconciler for RolloutStatus {
    type Desired = Monitored;
    type Observed = (World, Option<Record>);
    type Change = Infallible;

    fn info(&self) -> Info {
        Info {
            kind: ReconcilerKind::Monitor,
            follows: Some(ownership::DEPLOY),
            is_on_cluster: true,
            has_noted_reads: true,
            ..Info::new("rollout-status", Schema::SAAS_FILE)
        }
    }

    /// The entries that land nowhere are deploy validation's to report.
    fn targets<'a>(&self, view: &View<'a>, saas: Field<'a>) -> Result<Vec<String>, Finding> {
        Ok(saas::target_names(view, saas)?.into_iter().filter(|name| saas.place().file != name).collect())
    }

    fn desired<'a>(&self, view: &View<'a>, saas: Field<'a>, name: &str) -> Result<Monitored, NotRunnable> {
        Monitored::read(view, saas, name)
    }

    fn describe(Monitored { destination: want, .. }: &Monitored) -> TargetInfo {
        let watch = |kind: Kind, objects| {
            let namespace = if kind == Kind::DEFINITION { None } else { Some(want.namespace.name.clone()) };
            Watch { access: want.namespace.access.clone(), kind: kind.into(), namespace, objects }
        };
        let deployed = || Objects::Signed(ownership::signature(&want.name));
        let managed = health::WATCHED.into_iter().filter(|kind| want.managed.has_type(kind.group, kind.name));
        let watches = managed.map(|kind| watch(kind, deployed())).chain([watch(Kind::POD, Objects::All)]).collect();
        TargetInfo { watches, ..TargetInfo::with_endpoints(vec![Endpoint::Cluster(want.namespace.access.clone())]) }
    }

    async fn observe(
        &self,
        Monitored { destination: want, .. }: &Monitored,
        context: Context<'_, Monitored>,
    ) -> Result<Self::Observed, Finding> {
        // What is live is not a branch's doing, and must not fail its plan.
        if matches!(context.origin, Origin::Unmerged(_)) {
            return Ok(Default::default());
        }
        let mut record: Option<Record> = None;
        // What is wrong with the record is for `deploy` to report.
        if context.management.rules().is_on(ownership::DEPLOY)
            && let Ok(stored) = Stored::read(&self.kube, &want.namespace, &want.name).await
        {
            record = stored.content;
        }
        let world = self.read_world(want, record.as_ref()).await;
        let world = world.map_err(|error| error.finding("read what is deployed", &want.namespace.access))?;
        Ok((world, record))
    }

    fn plan(
        Monitored { destination: want, disclosure }: &Monitored,
        (world, record): &Self::Observed,
    ) -> Plan<Infallible> {
        let is_failing = health::failing(world).next().is_some();
        let newest =
            record.iter().flat_map(|record| &record.entries).filter_map(|(entry, rows)| Some((entry, rows.first()?)));
        let releases = newest.map(|(entry, row)| Release {
            entry: entry.clone(),
            deployed: Some(row.commit.clone()),
            healthy: row.is_good() && !is_failing,
            failing: is_failing,
            ..Release::default()
        });
        let mut facts = Facts { releases: releases.collect(), ..Facts::default() };
        if *disclosure == Disclosure::All {
            for live in &world.deployed {
                let workload = serde_json::json!({"spec": live.spec});
                if let Some(pod) = PodSpec::of(&live.id.kind, &workload) {
                    facts.images.extend(pod.images().map(String::from));
                }
            }
        }
        Plan {
            facts,
            findings: health::findings_within(world, disclosure)
                .into_iter()
                .map(|finding| finding.at(&want.place))
                .collect(),
            ..Plan::default()
        }
    }

    async fn apply(
        &self,
        _: &Monitored,
        _: &Self::Observed,
        change: &Infallible,
        _: Permit,
    ) -> Result<Vec<Finding>, Finding> {
        match *change {}
    }
}
