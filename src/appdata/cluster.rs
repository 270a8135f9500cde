//! Where a cluster is and which token opens it, as its file says.

use crate::{
    catalog::Field,
    clients::{kube::Access, vault::SecretRef},
    model::{Code, Finding},
};

/// `as_admin` chooses the cluster-admin token instead of the ordinary one.
pub fn access(cluster: Field<'_>, as_admin: bool) -> Result<Access, Finding> {
    let name = cluster.name("name")?;
    let lacks = |key| Code::NO_CREDENTIALS.finding(format!("cluster `{name}` has no `{key}`")).at(&cluster.place());
    if cluster.or_default::<&str>("serverUrl")?.is_empty() {
        return Err(lacks("serverUrl"));
    }
    let list = if as_admin { "clusterAdminAutomationTokens" } else { "automationTokens" };
    let single = if as_admin { "clusterAdminAutomationToken" } else { "automationToken" };
    let token = match first_active(cluster.or_default(list)?)? {
        Some(token) => token,
        None => cluster.optional(single)?.ok_or_else(|| lacks(single))?,
    };
    let server = cluster.required("serverUrl")?;
    let skips_verification = cluster.or_default("insecureSkipTLSVerify")?;
    Ok(Access { cluster: name, server, skips_verification, token })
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
