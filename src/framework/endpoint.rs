//! What a run dials. Pure.

use std::fmt;

use smol_str::SmolStr;

use crate::{
    clients::{kube, ocm, prometheus},
    config::Restrict,
    model::{Code, Finding},
    repo::Remote,
};

/// An address together with the credentials that go there, since either half can be changed to steal the other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Cluster(kube::Access),
    Ocm(Box<ocm::Access>),
    Prometheus(Box<prometheus::Access>),
    Repository(Remote),
    /// The host of a container registry.
    Registry(SmolStr),
    /// The Vault path of an AWS account's keys, and where its Terraform state is.
    Account {
        name: SmolStr,
        keys: SmolStr,
        state: String,
    },
}

impl Endpoint {
    pub fn refusal(&self, restrict: &Restrict) -> Option<Finding> {
        let hosts = match self {
            Self::Cluster(access) => vec![access.server.host_str()],
            Self::Ocm(access) => vec![access.url.host_str(), access.token_url.host_str()],
            Self::Prometheus(access) => vec![access.url.host_str()],
            Self::Repository(remote) => vec![Some(remote.host())],
            Self::Registry(host) => vec![host.split(':').next()],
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
            Self::Registry(host) => write!(f, "the registry {host}"),
            Self::Ocm(access) => write!(f, "OCM at {}", access.url),
            Self::Prometheus(access) => write!(f, "Prometheus at {}", access.url),
            Self::Account { name, .. } => write!(f, "the account `{name}`"),
            Self::Repository(remote) => write!(f, "the repository {remote}"),
        }
    }
}
