//! How the rollout of the newest releases stands. It is judged at every run that has nothing to write.

use std::collections::{BTreeSet, HashSet};

use super::work::Work;
use crate::{
    clients::kube::{Kind, Kube, KubeError},
    framework::{Risk, Step, objects::Steps},
    k8s::{
        change::Change,
        checksum::REVISION,
        health::{self, World},
        marks::{annotation, has_owner},
        object::Identity,
        prune::Candidate,
    },
    model::{Code, Finding},
    reconcilers::deploy::{checks::Observed, ownership},
};

pub struct Rollout {
    /// What is failing or under way.
    pub findings: Vec<Finding>,
    /// The entries that have a failing object. It is `None` if that cannot be told.
    pub culprits: Option<BTreeSet<String>>,
    /// Deletes the ReplicaSets of a replaced Deployment, which serve until the rollout has ended.
    pub clean_up: Vec<Candidate>,
}

impl Rollout {
    pub async fn read(kube: &Kube, have: &Observed, work: &Work) -> Result<Self, KubeError> {
        let deploy = &have.chosen.deploy;
        let discovery = kube.discovery(&deploy.namespace.access, |_| true).await?;
        // A hook that is about to be replaced says nothing of this release.
        let upcoming: HashSet<_> = work.upcoming().map(|object| &object.id).collect();
        let members = have.members.iter().map(|member| &member.object.id).filter(|id| !upcoming.contains(id));
        let rendered: HashSet<_> = members.map(|id| (id.kind.as_str(), id.name.as_str())).collect();
        // Where not all that runs was rendered, its marks tell it.
        let goes_by_marks = work.is_blocked || work.writes_now() || have.chosen.is_partial();
        let has_old_jobs = have.release_inputs.record.has_restored_release();
        let mut kinds = deploy.managed.kinds(&discovery).0;
        kinds.retain(|resource| {
            let is_judged = if goes_by_marks {
                !(has_old_jobs && matches!(&*resource.kind, "Job" | "Pod"))
            } else {
                rendered.iter().any(|(kind, _)| *kind == resource.kind)
            };
            is_judged && (resource.is_namespaced || deploy.is_cluster_admin)
        });
        let world = health::read(kube, &deploy.namespace, &discovery, kinds, |resource, live| {
            if goes_by_marks {
                ownership::deployer(live) == Some(&deploy.name) && !has_owner(live)
            } else {
                rendered.contains(&(&*resource.kind, live.name.as_deref().unwrap_or_default()))
            }
        })
        .await?;
        let of_absent_jobs = have.runs.findings.iter().filter(|_| !work.is_blocked).cloned();
        // Any change to a pod may change the verdict.
        let told = |finding: Finding| have.mask.finding(finding.at(&deploy.place).missing(Kind::POD.name, "*"));
        let findings = health::findings(&world).into_iter().chain(of_absent_jobs).map(told).collect();
        let entry_of = |id: &Identity| {
            let member = have.members.iter().find(|member| member.object.id == *id)?;
            Some(deploy.entries[member.entry].key.clone())
        };
        let culprits =
            if have.runs.findings.is_empty() { health::failing(&world).map(entry_of).collect() } else { None };
        Ok(Self { findings, culprits, clean_up: orphans(&deploy.name, &world) })
    }

    pub fn has_ended(&self) -> bool {
        self.findings.iter().all(|finding| Code::INVALID_ANNOTATION.is_of(finding))
    }

    pub fn is_failing(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    /// The brake has counted the replacement that left them.
    pub fn deletions(&self) -> impl Iterator<Item = Step<Change>> {
        self.clean_up.iter().map(|set| Steps::deletion(set).with_risk(Risk::None))
    }
}

fn orphans(saas: &str, world: &World) -> Vec<Candidate> {
    let all = world.replica_sets.iter().map(|set| &set.metadata);
    let orphaned = all.filter(|set| {
        ownership::deployer(set) == Some(saas)
            && annotation(set, REVISION).is_some()
            && !has_owner(set)
            && set.deletion_timestamp.is_none()
    });
    let resource = Kind::v1("apps", "ReplicaSet", "replicasets").into();
    orphaned.map(|set| Candidate::new(&resource, set.clone())).collect()
}
