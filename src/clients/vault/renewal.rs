//! Keeps a plain token alive. One that came from a login is replaced by the next login instead.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tracing::warn;

use super::{Data, Vault, VaultError, refusal};
use crate::retry::Schedule;

/// The token's file may get a new token at any time, whose lifetime we do not know.
const LONGEST_REST: Duration = Duration::from_secs(60);
const SHORTEST_REST: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Lifetime {
    /// The seconds that are left. It is 0 for a token that never runs out.
    ttl: u64,
    #[serde(default)]
    creation_ttl: u64,
    #[serde(default)]
    renewable: bool,
}

impl Vault {
    /// Renews the token for ever. It does not wait for a read, since a worker may need none for longer than the token
    /// lasts.
    pub async fn keep_token_alive(&self) {
        if !self.has_plain_token() || self.settings.address.is_none() {
            return std::future::pending().await;
        }
        let mut failures = 0;
        loop {
            let outcome = self.renew_if_due().await;
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            if failures == 1
                && let Err(error) = &outcome
            {
                warn!("cannot renew the Vault token: {error}");
            }
            let rest = match outcome {
                Ok(rest) => rest,
                Err(VaultError::Unreachable(_)) => Schedule::FAILURE.delay(failures),
                Err(_) => LONGEST_REST,
            };
            tokio::time::sleep(rest.clamp(SHORTEST_REST, LONGEST_REST)).await;
        }
    }

    /// Renews once half of the lifetime has passed, and returns when to look again.
    async fn renew_if_due(&self) -> Result<Duration, VaultError> {
        let token = self.log_in().await?.token;
        let call = async |method: Method, path: &str| {
            let url = self.url(path.split('/'), path)?;
            let request = |client: &_| self.request(client, method.clone(), &url).bearer_auth(token.expose_secret());
            let reply = self.http.read(request).await?;
            if reply.status == StatusCode::OK { Ok(reply) } else { Err(refusal(&reply, path)) }
        };
        let lifetime = call(Method::GET, "auth/token/lookup-self").await?.json::<Data<Lifetime>>()?.data;
        if !lifetime.renewable {
            return Ok(LONGEST_REST);
        }
        if lifetime.ttl <= lifetime.creation_ttl / 2 {
            call(Method::POST, "auth/token/renew-self").await?;
        }
        Ok(Duration::from_secs(lifetime.ttl) / 4)
    }
}
