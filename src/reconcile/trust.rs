//! Which addresses and credentials unmerged data may use: those that a trusted revision has already. Pure.

use std::{collections::HashSet, fmt, sync::OnceLock};

use smol_str::SmolStr;

use super::{Desired, Estate};
use crate::{
    catalog::{Schema, View},
    clients::{kube, ocm},
    config::Restrict,
    model::{Code, Finding, Target},
    repo::Remote,
};

/// An address together with the credentials that go there, since either half can be changed to steal the other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Cluster(kube::Access),
    Ocm(Box<ocm::Access>),
    Repository(Remote),
    /// The Vault path of an AWS account's keys, and where its Terraform state is.
    Account {
        name: SmolStr,
        keys: SmolStr,
        state: String,
    },
}

impl Endpoint {
    pub(super) fn refusal(&self, restrict: &Restrict) -> Option<Finding> {
        let hosts = match self {
            Self::Cluster(access) => vec![access.server.host_str()],
            Self::Ocm(access) => vec![access.url.host_str(), access.token_url.host_str()],
            Self::Repository(remote) => vec![Some(remote.host())],
            Self::Account { .. } => Vec::new(),
        };
        let host = hosts.into_iter().map(Option::unwrap_or_default).find(|host| !restrict.allows_host(host))?;
        Some(Code::NOT_ALLOWED.finding(format!("{self} is on the host `{host}`, which is not among restrict.hosts")))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(access) => write!(f, "cluster `{}`", access.cluster),
            Self::Ocm(access) => write!(f, "OCM at {}", access.url),
            Self::Account { name, .. } => write!(f, "the account `{name}`"),
            Self::Repository(remote) => write!(f, "the repository {remote}"),
        }
    }
}

pub struct Trust {
    estate: Estate,
    offered: OnceLock<HashSet<Endpoint>>,
}

impl Trust {
    pub fn new(estate: Estate) -> Self {
        Self { estate, offered: OnceLock::new() }
    }

    pub(super) fn desired(&self, target: &Target) -> Option<&Desired> {
        self.estate.desired(target)
    }

    /// One finding for each endpoint that the trusted revision neither gives this target nor offers to all.
    pub(super) fn refusals(&self, target: &Target, wanted: &Desired) -> Vec<Finding> {
        let own = self.desired(target).map(Desired::endpoints).unwrap_or_default();
        let refusal = |endpoint| {
            Code::ENDPOINT_CHANGED
                .finding(format!("the address or credentials of {endpoint} are not those of the trusted revision, so nothing is dialled"))
                .help("have a reviewer merge that change by itself; or rebase, if the branch is behind")
        };
        let mut refusals: Vec<_> = wanted
            .endpoints()
            .into_iter()
            .filter(|endpoint| !own.contains(endpoint) && !self.offered().contains(endpoint))
            .map(refusal)
            .collect();
        refusals.dedup();
        refusals
    }

    /// A cluster's ordinary token is offered to all. Its cluster-admin token is not.
    fn offered(&self) -> &HashSet<Endpoint> {
        self.offered.get_or_init(|| {
            let view = View::new(self.estate.catalog());
            let clusters =
                view.all(Schema::CLUSTER).into_iter().flatten().filter_map(|file| kube::Access::read(file, false).ok());
            clusters.map(Endpoint::Cluster).chain(self.estate.registry.offered_endpoints(&view)).collect()
        })
    }
}
