//! OpenShift Cluster Manager: its token endpoint, clusters, and their pools.

mod pool;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use pool::{Effect, Flavor, Pool, PoolPatch, Size, Taint};
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use smol_str::SmolStr;
use tokio::sync::Mutex;
use url::Url;

use super::{
    http::{self, Http, NoAnswer, Reply},
    token::{Grant, TokenCache},
    vault::{SecretRef, Vault, VaultError},
};
use crate::redact::Mask;

const MAX_PAGES: u32 = 100;

#[derive(Clone, Debug, thiserror::Error)]
pub enum OcmError {
    #[error("{0}")]
    Unauthorized(String),
    #[error("no client secret: {0}")]
    NoSecret(VaultError),
    /// A write that OCM will never take, with its reason.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
}

impl From<NoAnswer> for OcmError {
    fn from(cause: NoAnswer) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

/// Where an organization's API is, and how to log in to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub url: Url,
    pub token_url: Url,
    pub client_id: SmolStr,
    pub client_secret: SecretRef,
}

#[derive(Debug, Deserialize)]
pub struct Cluster {
    pub id: String,
    name: String,
    #[serde(default)]
    pub state: String,
    #[serde(default)]
    pub product: Product,
    #[serde(default)]
    pub hypershift: Hypershift,
    #[serde(default)]
    pub multi_az: bool,
}

#[derive(Debug, Default, Deserialize)]
pub struct Product {
    pub id: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Hypershift {
    #[serde(default)]
    pub enabled: bool,
}

pub struct Ocm {
    http: Http,
    vault: Arc<Vault>,
    tokens: Mutex<HashMap<Access, Arc<TokenCache<OcmError>>>>,
}

/// Says whether `text` can stand in a search and mean only itself. No id or name in OCM holds a quote, a backslash or a
/// control character.
pub fn is_searchable(text: &str) -> bool {
    !text.contains(['\'', '\\']) && !text.contains(char::is_control)
}

impl Ocm {
    pub fn new(vault: Arc<Vault>) -> Self {
        Self { http: Http::default(), vault, tokens: Mutex::default() }
    }

    /// Both names must be [searchable](is_searchable).
    pub async fn cluster(&self, access: &Access, organization: &str, name: &str) -> Result<Option<Cluster>, OcmError> {
        let mut url = route(access, &[])?;
        url.query_pairs_mut().append_pair("search", &format!("organization.id='{organization}' and name='{name}'"));
        let mut found: Vec<Cluster> = self.list(access, url).await?;
        found.retain(|cluster| cluster.name == name);
        match found.len() {
            0 | 1 => Ok(found.pop()),
            count => Err(OcmError::Unreachable(format!("the organization has {count} clusters of this name"))),
        }
    }

    pub async fn pools(&self, access: &Access, cluster: &str, flavor: Flavor) -> Result<Vec<Pool>, OcmError> {
        let listed: Vec<pool::Wire> = self.list(access, route(access, &[cluster, flavor.collection()])?).await?;
        Ok(listed.into_iter().map(Pool::from).collect())
    }

    pub async fn create_pool(
        &self,
        access: &Access,
        cluster: &str,
        flavor: Flavor,
        pool: &Pool,
    ) -> Result<(), OcmError> {
        let url = route(access, &[cluster, flavor.collection()])?;
        self.call(access, Method::POST, &url, Some(&pool::Wire::whole(pool, flavor))).await.map(drop)
    }

    pub async fn update_pool(
        &self,
        access: &Access,
        cluster: &str,
        flavor: Flavor,
        patch: &PoolPatch,
    ) -> Result<(), OcmError> {
        let url = route(access, &[cluster, flavor.collection(), &patch.id])?;
        self.call(access, Method::PATCH, &url, Some(&pool::Wire::patch(patch, flavor))).await.map(drop)
    }

    pub async fn delete_pool(&self, access: &Access, cluster: &str, flavor: Flavor, id: &str) -> Result<(), OcmError> {
        self.call(access, Method::DELETE, &route(access, &[cluster, flavor.collection(), id])?, None).await.map(drop)
    }

    async fn list<T: DeserializeOwned>(&self, access: &Access, url: Url) -> Result<Vec<T>, OcmError> {
        #[derive(Deserialize)]
        struct Page<T> {
            total: usize,
            items: Option<Vec<T>>,
        }

        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let mut url = url.clone();
            url.query_pairs_mut().append_pair("page", &number.to_string()).append_pair("size", "100");
            let page: Page<T> = self.call(access, Method::GET, &url, None).await?.json()?;
            let before = all.len();
            all.extend(page.items.unwrap_or_default());
            if all.len() >= page.total {
                return Ok(all);
            }
            if all.len() == before {
                break;
            }
        }
        Err(OcmError::Unreachable("a list ended short of its own total".into()))
    }

    /// A write is sent again only after a 401, which proves that it had no effect.
    async fn call(
        &self,
        access: &Access,
        method: Method,
        url: &Url,
        body: Option<&pool::Wire>,
    ) -> Result<Reply, OcmError> {
        let tokens = self.tokens.lock().await.entry(access.clone()).or_default().clone();
        let is_read = method == Method::GET;
        let mut refused = None;
        loop {
            let token = tokens.get(refused.as_ref(), self.log_in(access)).await?;
            let request = |client: &reqwest::Client| {
                let request = client.request(method.clone(), url.clone()).bearer_auth(token.expose_secret());
                match body {
                    Some(body) => request.json(body),
                    None => request,
                }
            };
            let reply = if is_read { self.http.read(request).await? } else { self.http.send(request).await? };
            match reply.status.as_u16() {
                200..300 => return Ok(reply),
                401 if refused.is_none() => refused = Some(token),
                401 | 403 => return Err(OcmError::Unauthorized(reason(&reply, &token))),
                400 | 422 if !is_read => return Err(OcmError::Refused(reason(&reply, &token))),
                _ => return Err(OcmError::Unreachable(reason(&reply, &token))),
            }
        }
    }

    async fn log_in(&self, access: &Access) -> Result<Grant, OcmError> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: SecretString,
            expires_in: Option<u64>,
        }

        let secret = self.vault.field(&access.client_secret).await;
        let secret = secret.map_err(OcmError::NoSecret)?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &access.client_id),
            ("client_secret", secret.expose_secret()),
        ];
        let endpoint = format!("the token endpoint {}", access.token_url.origin().ascii_serialization());
        let unreachable = |cause| OcmError::Unreachable(format!("{endpoint}: {cause}"));
        let reply =
            self.http.read(|client| client.post(access.token_url.clone()).form(&form)).await.map_err(unreachable)?;
        match reply.status {
            StatusCode::OK => {
                let granted: Granted = reply.json().map_err(unreachable)?;
                Ok(Grant { token: granted.access_token, lifetime: granted.expires_in.map(Duration::from_secs) })
            }
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Err(OcmError::Unauthorized(format!(
                "{endpoint} refused client `{}` with the secret in `{}` ({})",
                access.client_id, access.client_secret.path, reply.status
            ))),
            status => Err(OcmError::Unreachable(format!("{endpoint} answered {status}"))),
        }
    }
}

fn route(access: &Access, below_clusters: &[&str]) -> Result<Url, OcmError> {
    http::below(&access.url, ["api", "clusters_mgmt", "v1", "clusters"].iter().chain(below_clusters).copied())
        .ok_or_else(|| OcmError::Unreachable("OCM gave an id that cannot stand in a URL".into()))
}

fn reason(reply: &Reply, token: &SecretString) -> String {
    #[derive(Deserialize)]
    struct Refusal {
        reason: String,
    }

    match reply.json::<Refusal>() {
        Ok(refusal) => format!("{} ({})", Mask::of([token.expose_secret()]).hide(&refusal.reason), reply.status),
        Err(_) => format!("it answered {}", reply.status),
    }
}
