//! Asks a container registry whether it has an image.

mod error;
mod image;
mod lookup;

use std::collections::BTreeMap;

pub use error::RegistryError;
use error::successful;
pub use image::{DOCKER_HUB, Image};
use lookup::Lookup;
use reqwest::{Method, StatusCode};
use secrecy::SecretString;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::http::{Http, Reply};
use crate::config::{Config, Restrict};

pub struct Registries {
    http: Http,
    mirrors: BTreeMap<String, Url>,
    restrict: Restrict,
}

impl Registries {
    pub fn new(config: &Config) -> Self {
        Self { http: Http::default(), mirrors: config.deploy.mirrors.clone(), restrict: config.restrict.clone() }
    }

    /// The result is `None` only if the registry says that it has no such image. The digest is empty if none can be
    /// told.
    /// `login` is `USER:PASSWORD` in base64, and is sent only in answer to a challenge of the registry itself.
    pub async fn digest(&self, image: &Image, login: Option<&SecretString>) -> Result<Option<String>, RegistryError> {
        crate::reads::note_unverifiable();
        crate::slots::waiting_for(&image.host, self.ask(image, login)).await
    }

    async fn ask(&self, image: &Image, login: Option<&SecretString>) -> Result<Option<String>, RegistryError> {
        let refusal = match digest_of(&mut self.lookup(image, login)?).await {
            Err(refusal @ RegistryError::Denied(_)) if login.is_some() => refusal,
            outcome => return outcome,
        };
        // Docker Hub refuses another registry's login even for a public image.
        let mut anonymous = self.lookup(image, None)?;
        match digest_of(&mut anonymous).await? {
            // Some registries tell a stranger that a private repository does not exist.
            None if anonymous.manifest(Method::GET).await?.says("NAME_UNKNOWN") => Err(refusal),
            digest => Ok(digest),
        }
    }

    fn lookup<'a>(&'a self, image: &'a Image, login: Option<&'a SecretString>) -> Result<Lookup<'a>, RegistryError> {
        let Image { host, name, version } = image;
        let own = format!("https://{}", if host == DOCKER_HUB { "registry-1.docker.io" } else { host });
        let base = self.mirrors.get(host).map_or(&*own, |mirror| mirror.as_str().trim_end_matches('/'));
        let url = Url::parse(&format!("{base}/v2/{name}/manifests/{version}"))
            .map_err(|cause| RegistryError::Unreachable(format!("it has no address: {cause}")))?;
        Ok(Lookup::new(&self.http, &self.restrict, url, name, login))
    }
}

/// HEAD comes first, since Docker Hub counts each GET as a pull.
async fn digest_of(lookup: &mut Lookup<'_>) -> Result<Option<String>, RegistryError> {
    #[derive(Deserialize)]
    struct Manifest {
        #[serde(rename = "schemaVersion")]
        schema_version: Option<u32>,
    }

    let head = lookup.manifest(Method::HEAD).await?;
    if head.status == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    if let Some(digest) = stated_digest(&successful(head)?) {
        return Ok(Some(digest));
    }
    let reply = lookup.manifest(Method::GET).await?;
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    let reply = successful(reply)?;
    // The digest of a manifest in the first format leaves out its signatures, so it is not that of the bytes.
    let is_hashed_whole = reply.json::<Manifest>()?.schema_version == Some(2);
    if let Some(digest) = stated_digest(&reply) {
        return Ok(Some(digest));
    }
    if !is_hashed_whole {
        return Ok(Some(String::new()));
    }
    Ok(Some(format!("sha256:{}", hex::encode(Sha256::digest(reply.bytes())))))
}

fn stated_digest(reply: &Reply) -> Option<String> {
    reply.header("docker-content-digest").filter(|digest| !digest.is_empty()).map(String::from)
}
