//! Which objects a saas file may write. Pure.

use crate::k8s::marks::Author;
use kube::api::ObjectMeta;

use crate::{
    catalog::{Snapshot, View},
    k8s::{dry_run::Claim, object::Object},
    model::{Code, Finding},
    reconcilers::deploy::{
        ownership,
        saas::{self, Deploy},
    },
};

pub struct SaasClaim<'a> {
    pub deploy: &'a Deploy,
    pub catalog: &'a Snapshot,
    /// Whether trueup is the one that deploys.
    pub is_writer: bool,
}

impl Claim for SaasClaim<'_> {
    fn allow_cluster_scoped(&self, object: &Object) -> Result<(), Finding> {
        if self.deploy.is_cluster_admin || self.deploy.managed.names_of(&object.id.group, &object.id.kind).is_some() {
            return Ok(());
        }
        Err(object
            .finding(Code::CLUSTER_SCOPED, "belongs to no namespace")
            .help("name it in `managedResourceNames`, or set `clusterAdmin: true`"))
    }

    /// One that is not ours is adopted, unless another saas file still deploys it.
    fn is_ours(&self, object: &Object, live: &ObjectMeta) -> Result<bool, Finding> {
        match ownership::caller(live) {
            Some(caller) if caller == self.deploy.name => Ok(ownership::INTEGRATION.has_written(live)),
            Some(other) if !self.deploy.takes_over && saas::is_active(&View::new(self.catalog), other) => Err(object
                .finding(Code::OWNED_BY_OTHER, format_args!("is deployed by the saas file `{other}`"))
                .help("deprecate that file, or set `takeover: true` in this one")),
            _ => Ok(false),
        }
    }

    fn author(&self, _: &Object) -> Option<Author<'_>> {
        self.is_writer.then_some(Author { integration: ownership::INTEGRATION, caller: Some(&self.deploy.name) })
    }

    fn may_replace(&self, kind: &str) -> bool {
        ["Job", "Secret", "Service", "Route", "Deployment", "StatefulSet"].contains(&kind)
    }
}
