//! Where a cluster is, and which token opens it.

use smol_str::SmolStr;
use url::Url;

use crate::clients::vault::SecretRef;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub cluster: SmolStr,
    pub server: Url,
    pub skips_verification: bool,
    pub token: SecretRef,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub access: Access,
    pub name: SmolStr,
}
