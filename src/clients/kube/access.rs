//! Where a cluster is and which token opens it, as its file says.

use smol_str::SmolStr;
use url::Url;

use crate::{
    catalog::Field,
    clients::vault::SecretRef,
    model::{Code, Finding},
};

const NO_CREDENTIALS: Code = Code::rejection("no-credentials");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub cluster: SmolStr,
    pub server: Url,
    pub(super) skips_verification: bool,
    pub(super) token: SecretRef,
}

impl Access {
    /// `as_admin` chooses the cluster-admin token instead of the ordinary one.
    pub fn read(cluster: Field<'_>, as_admin: bool) -> Result<Self, Finding> {
        let name = cluster.name("name")?;
        let lacks = |key| NO_CREDENTIALS.finding(format!("cluster `{name}` has no `{key}`")).at(&cluster.place());
        if cluster.or_default::<&str>("serverUrl")?.is_empty() {
            return Err(lacks("serverUrl"));
        }
        let (list, single) = match as_admin {
            true => ("clusterAdminAutomationTokens", "clusterAdminAutomationToken"),
            false => ("automationTokens", "automationToken"),
        };
        let token = match first_active(cluster.or_default(list)?)? {
            Some(token) => token,
            None => cluster.optional(single)?.ok_or_else(|| lacks(single))?,
        };
        let (server, skips_verification) =
            (cluster.required("serverUrl")?, cluster.or_default("insecureSkipTLSVerify")?);
        Ok(Self { cluster: name, server, skips_verification, token })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub access: Access,
    pub name: SmolStr,
}

impl Namespace {
    pub fn read(namespace: Field<'_>, cluster: Field<'_>, as_admin: bool) -> Result<Self, Finding> {
        let name = namespace.name("name")?;
        if !super::names::is_dns_label(&name) {
            return Err(namespace
                .required::<Field<'_>>("name")?
                .mismatch("a name that Kubernetes allows for a namespace"));
        }
        Ok(Self { access: Access::read(cluster, as_admin)?, name })
    }
}

fn first_active(tokens: Vec<Field<'_>>) -> Result<Option<SecretRef>, Finding> {
    for token in tokens {
        if token.or_default::<bool>("active")?
            && !token.or_default::<bool>("delete")?
            && let Some(secret) = token.optional("secret")?
        {
            return Ok(Some(secret));
        }
    }
    Ok(None)
}
