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
    /// These findings tell what is failing or under way.
    pub findings: Vec<Finding>,
    /// These entries have a failing object. This is `None` if the failure cannot be traced to entries.
    failing_entries: Option<BTreeSet<String>>,
    /// The ReplicaSets of a replaced Deployment serve until the rollout has ended, and are deleted then.
    orphaned_replica_sets: Vec<Candidate>,
}

impl Rollout {
    pub async fn read(kube: &Kube, have: &Observed, work: &Work) -> Result<Self, KubeError> {
        let deploy = &have.chosen.deploy;
        let discovery = kube.discovery(&deploy.namespace.access, |_| true).await?;
        // A hook that is about to be replaced says nothing of this release.
        let upcoming: HashSet<_> = work.upcoming().map(|object| &object.id).collect();
        let members = have.members.iter().map(|member| &member.object.id).filter(|id| !upcoming.contains(id));
        let rendered: HashSet<_> = members.map(|id| (id.kind.as_str(), id.name.as_str())).collect();
        // If not all that runs was rendered, the target's objects are found by their marks.
        let goes_by_marks = work.is_blocked || work.writes_now() || have.chosen.is_partial();
        let has_old_jobs = have.release_inputs.record.has_restored_release();
        let mut kinds = deploy.managed.kinds(&discovery).0;
        kinds.retain(|resource| {
            let is_judged = if goes_by_marks {
                let runs_once = matches!(&*resource.kind, "Job" | "Pod");
                !(has_old_jobs && runs_once)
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

        let mut findings = health::findings(&world);
        if !work.is_blocked {
            // These findings are about the Jobs that are absent.
            findings.extend(have.runs.findings.iter().cloned());
        }
        // Any change to a pod may change the verdict.
        let for_report = |finding: Finding| have.mask.finding(finding.at(&deploy.place).missing(Kind::POD.name, "*"));
        let findings = findings.into_iter().map(for_report).collect();

        let entry_of = |id: &Identity| {
            let member = have.members.iter().find(|member| member.object.id == *id)?;
            Some(deploy.entries[member.entry].key.clone())
        };
        let failing_entries =
            if have.runs.findings.is_empty() { health::failing(&world).map(entry_of).collect() } else { None };
        Ok(Self { findings, failing_entries, orphaned_replica_sets: orphaned_replica_sets(&deploy.name, &world) })
    }

    pub fn has_ended(&self) -> bool {
        self.findings.iter().all(|finding| Code::INVALID_ANNOTATION.is_of(finding))
    }

    /// Whether a failure counts against `entry`. One that cannot be traced counts against all.
    pub fn blames(&self, entry: &str) -> bool {
        self.failing_entries.as_ref().is_none_or(|failing| failing.contains(entry))
    }

    pub fn is_failing(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    /// Deletes the orphaned ReplicaSets. The steps have no risk, since the brake has counted the replacement that left
    /// them.
    pub fn deletions(&self) -> impl Iterator<Item = Step<Change>> {
        self.orphaned_replica_sets.iter().map(|set| Steps::deletion(set).with_risk(Risk::None))
    }
}

fn orphaned_replica_sets(saas: &str, world: &World) -> Vec<Candidate> {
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
