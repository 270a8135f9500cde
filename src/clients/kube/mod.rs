//! Kubernetes API servers: one cached client per cluster and token, with every call bounded in time.

mod access;
mod breaker;
mod discovery;
mod kind;
mod list;
pub mod names;
mod raw;
mod watch;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use access::{Access, Namespace};
use anyhow::ensure;
use breaker::Breaker;
pub use discovery::{Discovery, Resource};
pub use kind::{Kind, KindName};
use kube::{Client, client::ClientBuilder, core::Status};
pub use raw::{Answer, Caller, Stamp, encoded};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;
use tower::{BoxError, util::MapResultLayer};
use url::Url;
pub use watch::{ChangedObject, FIELD_MANAGER, LAST_APPLIED, WatchEvent};

use super::{
    http::{retry_after, root_cause},
    token::{Grant, TokenCache},
    vault::{Vault, VaultError},
};
use crate::{
    config,
    model::{Code, Finding},
    reads,
    retry::{LONGEST_ASKED_WAIT, Schedule},
};

/// A token is read again this often, so that a rotated one is picked up before the old one is refused.
const TOKEN_LIFETIME: Duration = Duration::from_secs(300);

const MAX_BUSY_ANSWERS: u32 = 5;

const NOT_JSON: &str = "the reply is not the JSON expected";

#[derive(Clone, Debug, thiserror::Error)]
pub enum KubeError {
    #[error("no token: {0}")]
    Token(VaultError),
    #[error("its token in `{0}` is for another `server` than `serverUrl`, so it is not sent")]
    ServerMismatch(String),
    /// The server's message is dropped, since it can quote a Secret whole.
    #[error("it answered {code} {reason}{}", .fields.iter().map(|field| format!(", for {field}")).collect::<String>())]
    Refused { code: u16, reason: String, fields: Vec<String> },
    /// A quota or an admission controller refuses the request, although the credentials are good.
    #[error("{0} refuses it")]
    NotAdmitted(&'static str),
    /// The server asks us to wait this long.
    #[error("it is too busy (429)")]
    Busy(Duration),
    #[error("{0}")]
    Unreachable(String),
}

impl KubeError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// `attempt` completes "cannot …".
    pub fn finding(&self, attempt: &str, access: &Access) -> Finding {
        let context = format!("cannot {attempt} on cluster `{}`", access.cluster);
        let code = match self {
            Self::Token(error) => return error.finding(format_args!("{context}: no token")),
            Self::ServerMismatch(_) => Code::SERVER_MISMATCH,
            Self::Refused { code: 401 | 403, .. } => Code::UNAUTHORIZED,
            Self::Refused { code: 409, .. } => Code::CONFLICT,
            Self::NotAdmitted(_) => Code::ADMISSION_DENIED,
            Self::Refused { .. } | Self::Busy(_) | Self::Unreachable(_) => Code::UNREACHABLE,
        };
        code.finding(format!("{context}: {self}")).of_service(format!("cluster {}", access.cluster))
    }
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 429 => {
                Self::Busy(Duration::from_secs(status.details.map_or(0, |details| details.retry_after_seconds).into()))
            }
            kube::Error::Api(status) if status.code == 403 && status.message.contains("exceeded quota") => {
                Self::NotAdmitted("a full ResourceQuota")
            }
            kube::Error::Api(status)
                if status.message.contains("denied the request") || status.message.contains("denied request") =>
            {
                Self::NotAdmitted("an admission webhook or policy")
            }
            kube::Error::Api(status) => {
                let causes = status.details.into_iter().flat_map(|details| details.causes);
                let fields = causes.map(|cause| cause.field).filter(|field| !field.is_empty()).collect();
                // A proxy's error page has no reason of its own.
                let reason = if status.reason.contains(' ') { String::new() } else { status.reason };
                Self::Refused { code: status.code, reason, fields }
            }
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Unreachable(NOT_JSON.into()),
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

#[derive(Default)]
struct Connection {
    token: TokenCache<KubeError>,
    client: Mutex<Option<(SecretString, Client)>>,
    breaker: Breaker,
    discovery: Mutex<Option<Arc<Discovery>>>,
}

pub struct Kube {
    vault: Arc<Vault>,
    /// The system's certificates and the private ones, if there are any of the latter.
    roots: Option<Vec<Vec<u8>>>,
    timeout: Duration,
    connections: Mutex<HashMap<Access, Arc<Connection>>>,
}

impl Kube {
    pub fn new(settings: &config::Kubernetes, vault: Arc<Vault>) -> anyhow::Result<Self> {
        let mut roots = None;
        if let Some(file) = &settings.ca_file {
            let private = rustls_native_certs::load_certs_from_paths(Some(file), None).certs;
            ensure!(!private.is_empty(), "kubernetes.ca_file: cannot read a PEM certificate from {}", file.display());
            roots = Some(
                private.iter().chain(&rustls_native_certs::load_native_certs().certs).map(|der| der.to_vec()).collect(),
            );
        }
        Ok(Self { vault, roots, timeout: settings.request_timeout.0, connections: Mutex::default() })
    }

    async fn call<T, F>(&self, access: &Access, request: impl Fn(Client) -> F) -> Result<T, KubeError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        // Boxed, or every caller up to the worker would hold room for a request on its stack.
        Box::pin(self.call_within(self.timeout, access, request)).await
    }

    /// Makes one request, and repeats it after a 429, no sooner than the server asks. After a 401, reads the token from
    /// Vault again and tries once more.
    async fn call_within<T, F>(
        &self,
        limit: Duration,
        access: &Access,
        request: impl Fn(Client) -> F,
    ) -> Result<T, KubeError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let connection = self.connection(access).await;
        let mut refused = None;
        let mut busy_answers = 0;
        let mut patience = 2 * LONGEST_ASKED_WAIT;
        loop {
            let (token, client) = self.client(&connection, access, refused.as_ref()).await?;
            let bounded = async {
                let late = || KubeError::Unreachable(format!("no answer within {}", humantime::format_duration(limit)));
                Ok(tokio::time::timeout(limit, request(client)).await.map_err(|_| late())??)
            };
            match connection.breaker.pass(bounded).await {
                Err(error) if error.code() == Some(401) && refused.is_none() => refused = Some(token),
                Err(KubeError::Busy(asked)) if busy_answers < MAX_BUSY_ANSWERS && asked <= patience => {
                    busy_answers += 1;
                    patience -= asked;
                    tokio::time::sleep(Schedule::REQUEST.delay(busy_answers).max(asked)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn connection(&self, access: &Access) -> Arc<Connection> {
        self.connections.lock().await.entry(access.clone()).or_default().clone()
    }

    async fn client(
        &self,
        connection: &Connection,
        access: &Access,
        refused: Option<&SecretString>,
    ) -> Result<(SecretString, Client), KubeError> {
        // Boxed, or every request, and every caller of one, would hold room for a Vault login.
        let token = connection.token.get(refused, reads::unnoted(Box::pin(self.read_token(access)))).await?;
        let mut cached = connection.client.lock().await;
        if let Some(found) = cached.as_ref().filter(|(known, _)| known.expose_secret() == token.expose_secret()) {
            return Ok(found.clone());
        }
        let client = self.new_client(access, &token)?;
        Ok(cached.insert((token, client)).clone())
    }

    fn new_client(&self, access: &Access, token: &SecretString) -> Result<Client, KubeError> {
        let undiallable = |_| KubeError::Unreachable("`serverUrl` cannot be dialled".into());
        let server: http::Uri = access.server.as_str().parse().map_err(undiallable)?;
        let proxy_url = proxy_for(&server);
        let mut settings = kube::Config::new(server);
        settings.proxy_url = proxy_url;
        settings.auth_info.token = Some(token.clone());
        settings.accept_invalid_certs = access.skips_verification;
        // With no roots at all, kube does not load the system's, which takes longer than a repair should.
        settings.root_cert = if access.skips_verification { Some(Vec::new()) } else { self.roots.clone() };
        settings.connect_timeout = Some(self.timeout);
        // The retries of kube itself go on for minutes.
        settings.default_retry = false;
        Ok(ClientBuilder::try_from(settings)?.with_layer(&MapResultLayer::new(with_asked_wait)).build())
    }

    async fn read_token(&self, access: &Access) -> Result<Grant, KubeError> {
        let entry = self.vault.read(&access.token.path, access.token.version).await.map_err(KubeError::Token)?;
        if entry.0.get("server").is_some_and(|server| Url::parse(server).as_ref() != Ok(&access.server)) {
            return Err(KubeError::ServerMismatch(access.token.path.to_string()));
        }
        let token = access.token.pick(&entry).map_err(KubeError::Token)?;
        Ok(Grant { token: token.expose_secret().trim().into(), lifetime: Some(TOKEN_LIFETIME) })
    }
}

/// Priority and fairness answers 429 in plain text, with the wait in a header that kube would drop.
fn with_asked_wait<B>(outcome: Result<http::Response<B>, BoxError>) -> Result<http::Response<B>, BoxError> {
    let response = outcome?;
    if response.status() != 429 {
        return Ok(response);
    }
    let Some(wait) = retry_after(response.headers()) else { return Ok(response) };
    let seconds = wait.as_secs().try_into().unwrap_or(u32::MAX);
    let details = serde_json::from_value(serde_json::json!({"retryAfterSeconds": seconds}))?;
    Err(kube::Error::Api(Box::new(Status { code: 429, details: Some(details), ..Default::default() })).into())
}

/// Chooses the proxy as `oc` does: `HTTPS_PROXY`, unless `NO_PROXY` names the server.
fn proxy_for(server: &http::Uri) -> Option<http::Uri> {
    let found = hyper_util::client::proxy::matcher::Matcher::from_env().intercept(server)?;
    // The matcher takes a password out of the URL, and the client expects it there.
    if found.basic_auth().is_some()
        && let Some(written) = ["HTTPS_PROXY", "https_proxy"].into_iter().find_map(config::variable)
        && let Ok(url) = written.parse()
    {
        return Some(url);
    }
    Some(found.uri().clone())
}

/// Turns a 404, and nothing else, into `None`.
pub fn unless_absent<T>(outcome: Result<T, KubeError>) -> Result<Option<T>, KubeError> {
    match outcome {
        Err(KubeError::Refused { code: 404, reason, .. }) if reason == "NotFound" => Ok(None),
        other => other.map(Some),
    }
}
