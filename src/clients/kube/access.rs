//! Where a cluster is, and which token opens it.

use smol_str::SmolStr;
use url::Url;

use crate::{
    clients::vault::SecretRef,
    model::{Code, Finding},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub cluster: SmolStr,
    pub server: Url,
    pub skips_verification: bool,
    pub token: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Namespace {
    pub access: Access,
    pub name: SmolStr,
}

impl Namespace {
    /// Returns the finding for a namespace that is absent, or is being deleted.
    pub fn missing(&self) -> Finding {
        Code::NAMESPACE_MISSING
            .finding(format!("cluster `{}` has no namespace `{}` yet", self.access.cluster, self.name))
    }
}
