//! Which objects a saas file may write.

use std::collections::BTreeMap;

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::{
    catalog::{Snapshot, View},
    framework::objects::Neighbourhood,
    k8s::{
        dry_run::Rights,
        jobs,
        marks::Author,
        object::{Identity, Object},
        ownership::Ownership,
    },
    model::{Code, Finding},
    reconcilers::deploy::{
        ownership,
        saas::{self, Deploy},
    },
};

pub struct SaasRights<'a> {
    pub deploy: &'a Deploy,
    pub catalog: &'a Snapshot,
    /// Whether trueup is the one that deploys.
    pub is_writer: bool,
    /// The neighbourhood is `None` where qontract-reconcile's rule of ownership is predicted.
    pub neighbourhood: Option<&'a Neighbourhood<'a>>,
    /// The Jobs that are to run again.
    pub reruns: &'a BTreeMap<Identity, Timestamp>,
}

impl SaasRights<'_> {
    /// qontract-reconcile takes any object but those of another saas file that is still in use.
    fn ownership_for_peer(&self, live: &ObjectMeta) -> Ownership {
        let Some(caller) = ownership::caller(live) else { return Ownership::Nobodys };
        if caller == self.deploy.name {
            return if ownership::INTEGRATION.has_written(live) { Ownership::Ours } else { Ownership::Nobodys };
        }
        if !self.deploy.takes_over && saas::is_active(&View::new(self.catalog), caller) {
            return Ownership::Foreign(ownership::described(caller));
        }
        Ownership::Nobodys
    }
}

impl Rights for SaasRights<'_> {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding> {
        if self.deploy.is_cluster_admin || self.deploy.managed.names_of(&object.id.group, &object.id.kind).is_some() {
            return Ok(());
        }
        Err(object
            .finding(Code::CLUSTER_SCOPED, "belongs to no namespace")
            .help("name it in `managedResourceNames`, or set `clusterAdmin: true`"))
    }

    fn ownership<'a>(&'a self, object: &'a Object, live: Option<&'a ObjectMeta>) -> BoxFuture<'a, Ownership> {
        // A Job that has been collected is absent at every run.
        let is_collected = live.is_none() && jobs::runs_once(object);
        if !is_collected && let Some(neighbourhood) = self.neighbourhood {
            return neighbourhood.ownership(&object.id, live, self.deploy.takes_over).boxed();
        }
        let ownership = live.map_or(Ownership::Ours, |live| self.ownership_for_peer(live));
        std::future::ready(ownership).boxed()
    }

    fn author(&self) -> Option<Author<'_>> {
        self.is_writer.then_some(Author { integration: ownership::INTEGRATION, caller: Some(&self.deploy.name) })
    }

    fn may_replace(&self, kind: &str) -> bool {
        match kind {
            "Job" | "Secret" | "Service" | "Route" | "Deployment" | "StatefulSet" => true,
            // qontract-reconcile does not replace these.
            "Pod" | "RoleBinding" | "ClusterRoleBinding" => self.is_writer,
            _ => false,
        }
    }

    fn runs_again(&self, object: &Object) -> bool {
        self.reruns.contains_key(&object.id)
    }

    fn records_jobs(&self) -> bool {
        self.is_writer
    }
}
