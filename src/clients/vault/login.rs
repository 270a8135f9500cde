//! The ways to a Vault token.

use std::{path::Path, time::Duration};

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::{Vault, VaultError, refusal};
use crate::{
    clients::token::Grant,
    config::{self, VaultAuth},
};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Deserialize)]
struct LoggedIn {
    auth: Lease,
}

#[derive(Deserialize)]
struct Lease {
    client_token: SecretString,
    lease_duration: u64,
}

impl Vault {
    pub(super) async fn log_in(&self) -> Result<Grant, VaultError> {
        let from_file = |path: &Path| {
            config::secret_file(path).map_err(|cause| VaultError::Denied(format!("no Vault login: {cause:#}")))
        };
        let (mount, credentials) = match &self.settings.auth {
            None => {
                let unset =
                    || VaultError::Denied("no Vault login: set VAULT_TOKEN, or vault.auth in the settings".into());
                return Ok(Grant { token: config::secret_variable("VAULT_TOKEN").ok_or_else(unset)?, lifetime: None });
            }
            Some(VaultAuth::Token { token_file }) => {
                return Ok(Grant { token: from_file(token_file)?, lifetime: None });
            }
            Some(VaultAuth::AppRole { role_id, secret_id_file, mount }) => {
                let secret_id = from_file(secret_id_file)?;
                (
                    mount.as_deref().unwrap_or("approle"),
                    json!({"role_id": role_id, "secret_id": secret_id.expose_secret()}),
                )
            }
            Some(VaultAuth::Kubernetes { role, token_file, mount }) => {
                let jwt = from_file(token_file.as_deref().unwrap_or(Path::new(SERVICE_ACCOUNT_TOKEN)))?;
                (mount.as_deref().unwrap_or("kubernetes"), json!({"role": role, "jwt": jwt.expose_secret()}))
            }
        };
        let path = format!("auth/{}/login", mount.trim_matches('/'));
        let url = self.url(path.split('/'), &path)?;
        let reply = self.http.read(|client| self.request(client, Method::POST, &url).json(&credentials)).await?;
        match reply.status.as_u16() {
            200 => {
                let Lease { client_token, lease_duration } = reply.json::<LoggedIn>()?.auth;
                Ok(Grant {
                    token: client_token,
                    lifetime: (lease_duration > 0).then(|| Duration::from_secs(lease_duration)),
                })
            }
            400 | 401 | 403 => {
                Err(VaultError::Denied(format!("Vault refused the login at `{path}` ({})", reply.status)))
            }
            _ => Err(refusal(&reply, &path)),
        }
    }
}
