//! The ways to a Vault token.

use std::{
    path::Path,
    time::{Duration, Instant},
};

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

/// Vault locks an AppRole for 15 minutes, and for all its users, after five refused logins.
const APPROLE_LOCKOUT: Duration = Duration::from_secs(16 * 60);
const PAUSE: Duration = Duration::from_secs(30);

/// Each login may spend a use of the secret id, so none is repeated in vain.
#[derive(Default)]
pub(super) struct Logins {
    /// A digest of the credentials that were last refused, and until when they are not sent again.
    refused: Option<(String, Instant, VaultError)>,
    /// The last time that a new token could not look itself up either, since its policies forbid that.
    lookup_denied_at: Option<Instant>,
}

impl Vault {
    /// Whether the token is given to trueup, and does not come from a login.
    pub(super) fn has_plain_token(&self) -> bool {
        matches!(self.settings.auth, None | Some(VaultAuth::Token { .. }))
    }

    /// Tells whether a 403 may mean that the token has expired, since a policy's denial is a 403 too. `is_new` says
    /// that the token has only just been fetched for this request.
    pub(super) async fn may_have_expired(&self, token: &SecretString, is_new: bool) -> Result<bool, VaultError> {
        if self.has_plain_token() {
            return Ok(!is_new);
        }
        if self.logins.lock().await.lookup_denied_at.is_some_and(|at| at.elapsed() < PAUSE) {
            return Ok(false);
        }
        let url = self.url(["auth", "token", "lookup-self"], "auth/token/lookup-self")?;
        let reply =
            self.http.read(|client| self.request(client, Method::GET, &url).bearer_auth(token.expose_secret())).await?;
        let is_unknown = reply.status == reqwest::StatusCode::FORBIDDEN;
        if is_unknown && is_new {
            self.logins.lock().await.lookup_denied_at = Some(Instant::now());
        }
        Ok(is_unknown && !is_new)
    }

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
        self.exchange_for_token(mount, credentials).await
    }

    /// Logs in at `mount`, unless Vault has lately refused the same credentials.
    async fn exchange_for_token(&self, mount: &str, credentials: serde_json::Value) -> Result<Grant, VaultError> {
        let path = format!("auth/{}/login", mount.trim_matches('/'));
        let url = self.url(path.split('/'), &path)?;
        let digest = crate::model::digest(credentials.to_string());
        if let Some((known, until, refusal)) = &self.logins.lock().await.refused
            && *known == digest
            && Instant::now() < *until
        {
            return Err(refusal.clone());
        }
        let reply = self.http.read(|client| self.request(client, Method::POST, &url).json(&credentials)).await?;
        match reply.status.as_u16() {
            200 => {
                let Lease { client_token, lease_duration } = reply.json::<LoggedIn>()?.auth;
                let lifetime = if lease_duration > 0 { Some(Duration::from_secs(lease_duration)) } else { None };
                Ok(Grant { token: client_token, lifetime })
            }
            400 | 401 | 403 => {
                let refusal = VaultError::Denied(format!("Vault refused the login at `{path}` ({})", reply.status));
                let pause =
                    if matches!(self.settings.auth, Some(VaultAuth::AppRole { .. })) { APPROLE_LOCKOUT } else { PAUSE };
                self.logins.lock().await.refused = Some((digest, Instant::now() + pause, refusal.clone()));
                Err(refusal)
            }
            _ => Err(refusal(&reply, &path)),
        }
    }
}
