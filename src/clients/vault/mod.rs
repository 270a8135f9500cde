//! Vault's KV engines, versions 1 and 2.

mod login;
mod renewal;
mod secret;

use std::collections::HashMap;

use anyhow::Context;
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
pub use secret::{SecretRef, Values};
use serde::Deserialize;
use serde_json::json;
use smol_str::SmolStr;
use tokio::sync::RwLock;
use url::Url;

use super::{
    http::{self, Http, NoAnswer, Reply},
    token::TokenCache,
};
use crate::{
    config,
    model::{Code, Finding, UndoneRotations, VaultVersion, VaultVersions},
    reads::{self, Source, Version},
};

/// The newest version of each entry that one run has followed, and the ones that it reads in their place.
#[derive(Default)]
pub struct Versions {
    undone: UndoneRotations,
    newest: std::sync::Mutex<VaultVersions>,
}

impl Versions {
    pub fn undoing(undone: UndoneRotations) -> Self {
        Self { undone, ..Self::default() }
    }

    pub fn note(&self, path: String, newest: VaultVersion) {
        self.newest.lock().unwrap_or_else(std::sync::PoisonError::into_inner).insert(path, newest);
    }

    pub fn newest(&self) -> VaultVersions {
        self.newest.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }

    /// The version that is read while the newest of `path` is `newest`.
    pub fn used(&self, path: &str, newest: u32) -> u32 {
        self.undone.get(path).map_or(newest, |undone| undone.in_place_of(newest))
    }

    /// Returns a copy that undoes the same rotations, and keeps its own notes of what it follows.
    pub fn apart(&self) -> Self {
        Self::undoing(self.undone.clone())
    }
}

pub const SERVICE: &str = "Vault";
/// The kind of an action that writes an entry. Its name is the path.
pub const ENTRY: &str = "VaultSecret";

#[derive(Clone, Debug, thiserror::Error)]
pub enum VaultError {
    /// Vault itself has said that there is no such thing. Nothing else counts as absent.
    #[error("Vault has no {0}")]
    Absent(String),
    #[error("{0}")]
    Denied(String),
    #[error("`{0}` is outside restrict.vault_prefixes")]
    NotAllowed(String),
    #[error("Vault cannot be reached: {0}")]
    Unreachable(String),
}

impl VaultError {
    /// `context` is followed by a colon and the error.
    pub fn finding(&self, context: impl std::fmt::Display) -> Finding {
        self.code().finding(format!("{context}: {self}")).of_service(SERVICE)
    }

    fn code(&self) -> Code {
        match self {
            Self::Absent(_) => Code::VAULT_NOT_FOUND,
            Self::Denied(_) => Code::UNAUTHORIZED,
            Self::NotAllowed(_) => Code::NOT_ALLOWED,
            Self::Unreachable(_) => Code::UNREACHABLE,
        }
    }
}

impl From<NoAnswer> for VaultError {
    fn from(cause: NoAnswer) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

/// One version of an entry. The default, with the number 0, stands for a deleted one, and for any in KV v1.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Revision {
    #[serde(rename = "version")]
    pub number: u32,
    /// The numbers start again when an entry is deleted with its metadata, and written anew.
    #[serde(default)]
    pub created_time: String,
}

impl Revision {
    pub fn version(&self) -> Version {
        Version::of(format_args!("{} {}", self.number, self.created_time))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Engine {
    V1,
    V2,
}

pub struct Vault {
    settings: config::Vault,
    allowed_prefixes: Option<Vec<String>>,
    http: Http,
    token: TokenCache<VaultError>,
    /// The engine of each known mount, by its path without slashes at the ends.
    engines: RwLock<HashMap<SmolStr, Engine>>,
    logins: tokio::sync::Mutex<login::Logins>,
}

#[derive(Deserialize)]
struct Data<T> {
    data: T,
}

#[derive(Deserialize)]
struct VersionMetadata {
    #[serde(default)]
    created_time: String,
    destroyed: bool,
    deletion_time: String,
}

impl VersionMetadata {
    /// A `deletion_time` may lie in the future, and the version can be read until then.
    fn is_gone(&self) -> bool {
        self.destroyed || self.deletion_time.parse().is_ok_and(|time: jiff::Timestamp| time < jiff::Timestamp::now())
    }
}

impl Vault {
    pub fn new(settings: &config::Vault, allowed_prefixes: Option<Vec<String>>) -> anyhow::Result<Self> {
        let http = Http::trusting(settings.ca_file.as_deref()).context("bad CA file for Vault")?;
        Ok(Self {
            settings: settings.clone(),
            allowed_prefixes,
            http,
            token: TokenCache::default(),
            engines: RwLock::default(),
            logins: Default::default(),
        })
    }

    /// The entry at `path`. KV v1 has no versions, and ignores `version`.
    pub async fn read(&self, path: &str, version: Option<u32>) -> Result<Values, VaultError> {
        Ok(self.read_versioned(path, version).await?.0)
    }

    /// Like [`Self::read`], and notes in `seen` which version an entry that is not pinned was found at.
    pub async fn follow(&self, path: &str, version: Option<u32>, seen: &Versions) -> Result<Values, VaultError> {
        let read = self.read_versioned(path, version).await;
        let follows_newest = matches!(version, None | Some(0));
        let has_answer = matches!(read, Ok(_) | Err(VaultError::Absent(_)));
        if follows_newest && has_answer {
            let found = read.as_ref().map(|(_, found)| found.clone()).unwrap_or_default();
            let name = path.trim_matches('/');
            seen.note(name.into(), VaultVersion { number: found.number, created: found.created_time });
            let used = seen.used(name, found.number);
            if used != found.number {
                return self.read(path, Some(used)).await;
            }
        }
        Ok(read?.0)
    }

    pub async fn read_versioned(&self, path: &str, version: Option<u32>) -> Result<(Values, Revision), VaultError> {
        let read = self.fetch(path, version).await;
        match &read {
            Ok((_, Revision { number: 0, .. })) | Err(_) => reads::note_unverifiable(),
            Ok(_) if version.is_some_and(|pinned| pinned > 0) => {}
            Ok((_, found)) => reads::note(Source::Vault(path.trim_matches('/').into()), found.version()),
        }
        read
    }

    async fn fetch(&self, path: &str, version: Option<u32>) -> Result<(Values, Revision), VaultError> {
        #[derive(Deserialize)]
        struct Versioned {
            data: Values,
            metadata: Option<Revision>,
        }

        let (mut url, engine) = self.locate(path).await?;
        let version = version.filter(|version| *version > 0 && engine == Engine::V2);
        if let Some(version) = version {
            url.query_pairs_mut().append_pair("version", &version.to_string());
        }
        let reply = self.call(Method::GET, &url, None).await?;
        match (reply.status, engine) {
            (StatusCode::OK, Engine::V1) => Ok((reply.json::<Data<Values>>()?.data, Revision::default())),
            (StatusCode::OK, Engine::V2) => {
                let Versioned { data, metadata } = reply.json::<Data<Versioned>>()?.data;
                Ok((data, metadata.unwrap_or_default()))
            }
            (StatusCode::NOT_FOUND, _) => {
                #[derive(Deserialize)]
                struct NotFound {
                    errors: Option<Vec<String>>,
                    warnings: Option<Vec<String>>,
                }
                // Vault warns when a path is of the wrong form, as it is once a mount has been upgraded.
                let NotFound { errors, warnings } = reply.json()?;
                if !errors.unwrap_or_default().is_empty() || !warnings.unwrap_or_default().is_empty() {
                    self.engines.write().await.clear();
                    return Err(refusal(&reply, path));
                }
                Err(VaultError::Absent(match version {
                    Some(version) => format!("version {version} of `{path}`"),
                    None => format!("entry `{path}`"),
                }))
            }
            _ => Err(refusal(&reply, path)),
        }
    }

    /// Reads the newest version of a KV v2 entry from its metadata, which hold no value. Returns `None` in KV v1.
    pub async fn newest_version(&self, path: &str) -> Result<Option<Revision>, VaultError> {
        #[derive(Deserialize)]
        struct Metadata {
            current_version: u32,
            versions: HashMap<u32, VersionMetadata>,
        }

        let (url, Engine::V2) = self.locate_in("metadata", path).await? else { return Ok(None) };
        let reply = self.call(Method::GET, &url, None).await?;
        match reply.status {
            StatusCode::OK => {
                let Metadata { current_version, versions } = reply.json::<Data<Metadata>>()?.data;
                match versions.get(&current_version) {
                    Some(current) if !current.is_gone() => {
                        Ok(Some(Revision { number: current_version, created_time: current.created_time.clone() }))
                    }
                    _ => Ok(Some(Revision::default())),
                }
            }
            StatusCode::NOT_FOUND => Err(VaultError::Absent(format!("entry `{path}`"))),
            _ => Err(refusal(&reply, path)),
        }
    }

    /// Reads the newest version. Returns `None` only if Vault itself says that there is none.
    pub async fn read_if_present(&self, path: &str) -> Result<Option<Values>, VaultError> {
        match self.read(path, None).await {
            Err(VaultError::Absent(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn field(&self, secret: &SecretRef) -> Result<SecretString, VaultError> {
        secret.pick(&self.read(&secret.path, secret.version).await?)
    }

    /// Replaces the entry whole.
    pub async fn write(&self, path: &str, values: &Values) -> Result<(), VaultError> {
        let (url, engine) = self.locate(path).await?;
        let body = match engine {
            Engine::V1 => json!(values.0),
            // A mount may insist on the version that is replaced. A deleted one still has its number.
            Engine::V2 => {
                let current = self.call(Method::GET, &url, None).await?;
                if !current.status.is_success() && current.status != 404 {
                    return Err(refusal(&current, path));
                }
                let current: serde_json::Value = current.json()?;
                let replaced = current["data"]["metadata"]["version"].as_u64().unwrap_or(0);
                json!({"data": values.0, "options": {"cas": replaced}})
            }
        };
        let reply = self.call(Method::POST, &url, Some(&body)).await?;
        if reply.status.is_success() { Ok(()) } else { Err(refusal(&reply, path)) }
    }

    async fn locate(&self, path: &str) -> Result<(Url, Engine), VaultError> {
        self.locate_in("data", path).await
    }

    /// `part` is the folder that KV v2 puts after the mount.
    async fn locate_in(&self, part: &str, path: &str) -> Result<(Url, Engine), VaultError> {
        if self.allowed_prefixes.as_ref().is_some_and(|allowed| !allowed.iter().any(|folder| is_within(path, folder))) {
            return Err(VaultError::NotAllowed(path.into()));
        }
        let whole = path.trim_start_matches('/');
        let (mount, engine) = self.mount_of(whole).await?;
        let mut segments = whole.split('/');
        let data = if engine == Engine::V2 { Some(part) } else { None };
        let mount: Vec<_> = segments.by_ref().take(mount.split('/').count()).collect();
        Ok((self.url(mount.into_iter().chain(data).chain(segments), path)?, engine))
    }

    async fn mount_of(&self, path: &str) -> Result<(SmolStr, Engine), VaultError> {
        #[derive(Deserialize)]
        struct Mount {
            path: String,
            #[serde(rename = "type")]
            kind: String,
            options: Option<HashMap<String, String>>,
        }

        // No mount lies within another.
        if let Some((mount, engine)) = self.engines.read().await.iter().find(|(mount, _)| is_within(path, mount)) {
            return Ok((mount.clone(), *engine));
        }
        let url = self.url(["sys", "internal", "ui", "mounts"].into_iter().chain(path.split('/')), path)?;
        let reply = self.call(Method::GET, &url, None).await?;
        match reply.status {
            StatusCode::OK => {}
            StatusCode::FORBIDDEN => {
                return Err(VaultError::Denied(format!("Vault denies access to `{path}`, or has no mount there")));
            }
            _ => return Err(refusal(&reply, path)),
        }
        let Mount { path: mount, kind, options } = reply.json::<Data<Mount>>()?.data;
        let mount = SmolStr::new(mount.trim_matches('/'));
        // Other engines answer a read by minting credentials, or by showing our own token.
        if !matches!(kind.as_str(), "kv" | "generic") {
            return Err(VaultError::Absent(format!("KV engine at `{mount}`, for `{path}`")));
        }
        let is_v2 = options.unwrap_or_default().get("version").is_some_and(|version| version == "2");
        let engine = if is_v2 { Engine::V2 } else { Engine::V1 };
        self.engines.write().await.insert(mount.clone(), engine);
        Ok((mount, engine))
    }

    /// After a 403 for a token that Vault no longer knows, logs in again and tries once more.
    async fn call(&self, method: Method, url: &Url, body: Option<&serde_json::Value>) -> Result<Reply, VaultError> {
        let mut refused = None;
        loop {
            let token = self.token.get(refused.as_ref(), self.log_in()).await?;
            let request = |client: &reqwest::Client| {
                let request = self.request(client, method.clone(), url).bearer_auth(token.expose_secret());
                match body {
                    Some(body) => request.json(body),
                    None => request,
                }
            };
            let reply =
                if method == Method::GET { self.http.read(request).await? } else { self.http.send(request).await? };
            if reply.status != StatusCode::FORBIDDEN || !self.may_have_expired(&token, refused.is_some()).await? {
                return Ok(reply);
            }
            refused = Some(token);
        }
    }

    fn request(&self, client: &reqwest::Client, method: Method, url: &Url) -> reqwest::RequestBuilder {
        let request = client.request(method, url.clone());
        match &self.settings.namespace {
            Some(namespace) => request.header("X-Vault-Namespace", namespace),
            None => request,
        }
    }

    fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>, path: &str) -> Result<Url, VaultError> {
        let unset = || VaultError::Denied(format!("`{path}` is needed from Vault, and VAULT_ADDR is not set"));
        http::below(self.settings.address.as_ref().ok_or_else(unset)?, ["v1"].into_iter().chain(segments))
            .ok_or_else(|| VaultError::Absent(format!("entry `{path}`: a path has no empty, `.` or `..` part")))
    }
}

/// Whether `path` is `folder` or lies below it, by whole segments.
pub fn is_within(path: &str, folder: &str) -> bool {
    let path = path.trim_start_matches('/');
    let folder = folder.trim_matches('/');
    let is_below = path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    is_below && !path.split('/').any(|segment| segment == "..")
}

/// Vault's own words are left out, since the error about a write can quote what was written.
fn refusal(reply: &Reply, path: &str) -> VaultError {
    match reply.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            VaultError::Denied(format!("Vault denies access to `{path}`"))
        }
        StatusCode::SERVICE_UNAVAILABLE => VaultError::Unreachable(format!("it is sealed or down (503), for `{path}`")),
        status => VaultError::Unreachable(format!("it answered {status} for `{path}`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_within_a_folder_only_by_whole_segments() {
        for (path, folder, expected) in [
            ("secret/shop", "secret/shop", true),
            ("/secret/shop/db", "/secret/shop/", true),
            ("secret/shop-2/db", "secret/shop", false),
            ("secret", "secret/shop", false),
            ("secret/shop/../other", "secret/shop", false),
        ] {
            assert_eq!(is_within(path, folder), expected, "{path} in {folder}");
        }
    }
}
