//! What lives on when a target leaves the data. trueup deletes none of it, since a file can vanish by accident.

use super::{adoption::Management, desired_state::DesiredState};
use crate::{
    appdata,
    catalog::{Schema, View},
    clients::kube::{Kube, KubeError},
    model::{Code, Finding, Target},
};

const MAX_NAMED: usize = 50;

impl DesiredState {
    /// Returns what `target` owns here, and the finding to give once it is gone. Returns `None` if trueup has made
    /// nothing for it.
    pub fn leftovers_of(&self, target: &Target) -> Option<(Vec<String>, Finding)> {
        let mut owned = self.desired(target).filter(|desired| desired.is_applied)?.describe().owns;
        if owned.is_empty() {
            return None;
        }
        if owned.len() > MAX_NAMED {
            owned.splice(MAX_NAMED.., [format!("{} more", owned.len() - MAX_NAMED)]);
        }
        let cure = format!("to delete instead, put it back and {}", self.registry.info(&target.reconciler)?.to_delete);
        let finding =
            Code::LEFT_BEHIND.finding(format!("removing `{target}` leaves behind {}", owned.join(", "))).help(cure);
        Some((owned, finding))
    }

    /// Returns a finding for each target of `base` that is gone from here, and not merely hidden by a broken file.
    pub fn left_behind_since(&self, base: &Self, is_chosen: impl Fn(&Target) -> bool) -> Vec<Finding> {
        let is_hidden = |target: &Target| {
            base.file_of(target).is_some_and(|file| !self.faults_hiding_targets(file, &target.reconciler).is_empty())
        };
        let gone = self.changed_since(base).into_iter().filter(|target| {
            is_chosen(target)
                && self.rules().is_on(&target.reconciler)
                && !self.has_target(target)
                && !is_hidden(target)
        });
        gone.filter_map(|target| Some(base.leftovers_of(&target)?.1)).collect()
    }

    /// Whether the namespace of `target`, or each of `objects` in it, is known to be absent.
    pub async fn are_gone(&self, kube: &Kube, target: &Target, objects: &[String]) -> Result<bool, KubeError> {
        if self.registry.cluster_of(target).is_none() {
            return Ok(false);
        }
        let Some((cluster, namespace)) = target.namespace_path().split_once('/') else { return Ok(false) };
        let clusters = View::new(self.catalog()).all(Schema::CLUSTER).unwrap_or_default();
        let file = clusters.into_iter().find(|file| file.required("name") == Ok(cluster));
        let Some(access) = file.and_then(|file| appdata::access(file, false).ok()) else { return Ok(false) };
        if kube.lacks_namespace(&access, namespace).await? {
            return Ok(true);
        }
        let discovery = kube.discovery(&access, |_| true).await?;
        for object in objects {
            // The object may be of a group that does not answer.
            if !discovery.broken.is_empty() {
                return Ok(false);
            }
            let Some((kind, name)) = object.split_once('/') else {
                return Ok(false);
            };
            for resource in discovery.of_kind(kind) {
                if kube.object(&access, resource, namespace, name).await?.is_some() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
