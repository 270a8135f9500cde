//! Asks a container registry whether it has an image.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use reqwest::{
    StatusCode,
    header::{ACCEPT, AUTHORIZATION},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::http::{Http, NoAnswer, Reply};
use crate::config::{Config, Restrict};

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_HUB: &str = "docker.io";

/// A name with Docker's defaults filled in.
#[derive(Debug, PartialEq)]
pub struct Image {
    /// With its port.
    pub host: String,
    name: String,
    /// A digest, or else a tag.
    version: String,
}

impl Image {
    pub fn parse(text: &str) -> Option<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let host = r"localhost(?::\d+)?|[[:alnum:]-]+(?:(?:\.[[:alnum:]-]+)+(?::\d+)?|:\d+)";
            let part = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
            Regex::new(&format!(
                r"(?-u)\A(?:({host})/)?({part}(?:/{part})*)(?::(\w[\w.-]{{0,127}}))?(?:@([a-z0-9]+:[0-9a-f]{{32,}}))?\z"
            ))
            .expect("the pattern is a constant")
        });
        let parts = FORM.captures(text)?;
        let host = parts.get(1).map_or(DOCKER_HUB, |host| host.as_str());
        let folder = if host == DOCKER_HUB && !parts[2].contains('/') { "library/" } else { "" };
        let version = parts.get(4).or(parts.get(3)).map_or("latest", |version| version.as_str());
        Some(Self { host: host.into(), name: format!("{folder}{}", &parts[2]), version: version.into() })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("it refuses access ({0})")]
    Denied(StatusCode),
    #[error("its token comes from {0}, which is not https or not among restrict.hosts")]
    BadRealm(String),
    #[error("{0}")]
    Unreachable(String),
}

impl From<NoAnswer> for RegistryError {
    fn from(cause: NoAnswer) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

pub struct Registries {
    http: Http,
    mirrors: BTreeMap<String, Url>,
    restrict: Restrict,
}

impl Registries {
    pub fn new(config: &Config) -> Self {
        Self { http: Http::default(), mirrors: config.deploy.mirrors.clone(), restrict: config.restrict.clone() }
    }

    /// `None` only if the registry says that it has no such image; the digest is empty if it gives none.
    /// `login` is `USER:PASSWORD` in base64, and is sent only in answer to a challenge.
    pub async fn digest(&self, image: &Image, login: Option<&SecretString>) -> Result<Option<String>, RegistryError> {
        crate::reads::note_unverifiable();
        let Image { host, name, version } = image;
        let own = format!("https://{}", if host == DOCKER_HUB { "registry-1.docker.io" } else { host });
        let base = self.mirrors.get(host).map_or(&*own, |mirror| mirror.as_str().trim_end_matches('/'));
        let url = format!("{base}/v2/{name}/manifests/{version}");
        let ask = async |proof: Option<&str>| {
            let request = |client: &reqwest::Client| {
                proof.iter().fold(client.head(&url).header(ACCEPT, MANIFESTS), |request, proof| {
                    request.header(AUTHORIZATION, *proof)
                })
            };
            self.http.read(request).await
        };
        let mut reply = ask(None).await?;
        if let Some(challenge) = reply.header("www-authenticate").filter(|_| reply.status == StatusCode::UNAUTHORIZED) {
            let basic = login.map(|login| format!("Basic {}", login.expose_secret()));
            let proof = match challenge.to_lowercase().starts_with("bearer") {
                true => Some(format!("Bearer {}", self.token(challenge, image, basic.as_deref()).await?)),
                false => basic,
            };
            if proof.is_some() {
                reply = ask(proof.as_deref()).await?;
            }
        }
        match reply.status {
            StatusCode::NOT_FOUND => Ok(None),
            _ => Ok(Some(successful(reply)?.header("docker-content-digest").unwrap_or_default().into())),
        }
    }

    async fn token(&self, challenge: &str, image: &Image, basic: Option<&str>) -> Result<String, RegistryError> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }

        let parameter = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let realm = parameter("realm").and_then(|realm| Url::parse(realm).ok());
        let realm = realm.ok_or_else(|| RegistryError::Unreachable("its challenge names no realm".into()))?;
        let is_mirror = self.mirrors.get(&image.host).is_some_and(|mirror| mirror.origin() == realm.origin());
        if !(is_mirror || realm.scheme() == "https" && self.restrict.allows_host(realm.host_str().unwrap_or_default()))
        {
            return Err(RegistryError::BadRealm(realm.origin().ascii_serialization()));
        }
        let scope = format!("repository:{}:pull", image.name);
        let query = [("service", parameter("service").unwrap_or_default()), ("scope", &scope)];
        let request = |client: &reqwest::Client| {
            basic
                .iter()
                .fold(client.get(realm.clone()).query(&query), |request, basic| request.header(AUTHORIZATION, *basic))
        };
        let Grant { token, access_token } = successful(self.http.read(request).await?)?.json()?;
        token.or(access_token).ok_or_else(|| RegistryError::Unreachable("its realm gives no token".into()))
    }
}

fn successful(reply: Reply) -> Result<Reply, RegistryError> {
    match reply.status {
        StatusCode::OK => Ok(reply),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(RegistryError::Denied(status)),
        status => Err(RegistryError::Unreachable(format!("it answered {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_dockers_defaults_and_cannot_leave_its_path() {
        let parsed =
            |text: &str| Image::parse(text).map(|image| format!("{} {} {}", image.host, image.name, image.version));
        let digest = format!("sha256:{:064}", 1);
        assert_eq!(parsed("redis").unwrap(), "docker.io library/redis latest");
        assert_eq!(parsed("acme/web:1.2").unwrap(), "docker.io acme/web 1.2");
        assert_eq!(parsed(&format!("localhost:5000/a/b:1@{digest}")).unwrap(), format!("localhost:5000 a/b {digest}"));
        for odd in ["quay.io/../x", "quay.io/a?b", "quay.io/a:b/c", "a@quay.io/b", "quay.io/A", ""] {
            assert_eq!(parsed(odd), None, "{odd}");
        }
    }
}
