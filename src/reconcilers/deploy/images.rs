//! Which registry may be asked about a target's images, and with which credentials.

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::saas::Deploy;
use crate::{
    clients::{
        registry::{DOCKER_HUB, Image, Registries, RegistryError},
        vault::{Values, Vault},
    },
    config::Restrict,
    framework::{Context, Endpoint},
    model::{Code, Effect, Finding},
};

/// Looks up images for one run, which reads the registry's credentials at most once.
pub struct Images<'a> {
    pub registries: &'a Registries,
    pub vault: &'a Vault,
    pub restrict: &'a Restrict,
    pub deploy: &'a Deploy,
    pub context: &'a Context<'a, Deploy>,
    pub credentials: OnceCell<Result<Values, Finding>>,
}

impl Images<'_> {
    /// Returns the digest of an image that `imagePatterns` allow.
    ///
    /// With `may_come`, an absent image is a wait and no error, since a branch may be ahead of its build.
    pub async fn digest(&self, name: &str, may_come: bool) -> Result<String, Finding> {
        let image = Image::parse(name)
            .ok_or_else(|| Code::INVALID_OBJECT.finding(format!("`{name}` is not the name of an image")))?;
        let endpoint = Endpoint::Registry(image.host.as_str().into());
        if let Some(refusal) = endpoint.refusal(self.restrict) {
            return Err(refusal);
        }
        if !(self.context.is_offered)(&endpoint) {
            return Err(Code::ENDPOINT_CHANGED
                .finding(format!("{endpoint} is in no `imagePatterns` of the trusted revision, so it is not asked")));
        }
        let lookup_failed = |error: RegistryError| {
            let code = match error {
                RegistryError::Denied(_) => Code::UNAUTHORIZED,
                RegistryError::BadReferral(_) => Code::NOT_ALLOWED,
                RegistryError::Unreachable(_) => Code::UNREACHABLE,
            };
            code.finding(format!("cannot ask {endpoint} for `{name}`: {error}"))
                .of_service(format!("registry {}", image.host))
        };
        let login = self.login(name, &image).await?;
        if let Some(digest) = self.registries.digest(&image, login.as_ref()).await.map_err(lookup_failed)? {
            return Ok(digest);
        }
        let absent = Code::IMAGE_NOT_FOUND.finding(format!("the registry has no image `{name}`"));
        Err(if may_come { absent.with_effect(Effect::Waits) } else { absent })
    }

    /// A service's repository chooses the image, so only a host that a pattern names in full gets the credentials.
    async fn login(&self, name: &str, image: &Image) -> Result<Option<SecretString>, Finding> {
        let host = &image.host;
        let names_host = |deploy: &Deploy| deploy.image_patterns.iter().any(|pattern| is_named_by(host, pattern));
        let Some((path, version)) = &self.deploy.image_credentials else { return Ok(None) };
        if !names_host(self.deploy) {
            return Ok(None);
        }
        let gives_same_credentials =
            |trusted: &Deploy| trusted.image_credentials == self.deploy.image_credentials && names_host(trusted);
        if !self.context.origin.is_trusted(gives_same_credentials) {
            return Err(Code::NOT_READ.finding(format!(
                "the trusted revision does not give {host} these credentials, so `{name}` goes unchecked"
            )));
        }
        let read = async || {
            self.vault.read(path, *version).await.map_err(|error| error.finding("no credentials for the registry"))
        };
        let entry = self.credentials.get_or_init(read).await.as_ref().map_err(Finding::clone)?;
        Ok(login_in(entry, image).map(SecretString::from))
    }
}

/// A pattern such as `acme/` names Docker Hub. One such as `quay` may be the start of any host, and names none.
fn is_named_by(host: &str, pattern: &str) -> bool {
    let Some((start, _)) = pattern.split_once('/') else { return pattern == host };
    Image::parse(&format!("{start}/any")).is_some_and(|image| image.host == host)
}

/// Reduces the address that credentials are for, however it is spelt, to `HOST` or `HOST/FOLDER`.
fn scope(url: &str) -> String {
    let bare = url.split("://").last().unwrap_or(url).trim_end_matches('/');
    let (host, folder) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
    let is_docker_hub = matches!(host, "index.docker.io" | "registry-1.docker.io" | DOCKER_HUB);
    let is_whole_registry = matches!(folder, "" | "/v1" | "/v2");
    if is_docker_hub && is_whole_registry { DOCKER_HUB.into() } else { bare.into() }
}

/// Finds the login for an image in a Vault entry, which holds a `.dockerconfigjson`, or a `user` and a `token`.
fn login_in(Values(entry): &Values, image: &Image) -> Option<String> {
    let encoded = |user: &str, password: &str| BASE64_STANDARD.encode(format!("{user}:{password}"));
    if let Some(json) = entry.get(".dockerconfigjson") {
        let config: Value = json.parse().ok()?;
        let repository = format!("{}/", image.repository());
        let covers_image = |key: &str| repository.starts_with(&format!("{}/", scope(key)));
        let logins = config["auths"].as_object()?.iter().filter(|(key, _)| covers_image(key));
        if let Some((_, login)) = logins.max_by_key(|(key, _)| scope(key).len()) {
            if let Some(auth) = login["auth"].as_str() {
                return Some(auth.into());
            }
            return Some(encoded(login["username"].as_str()?, login["password"].as_str()?));
        }
    }
    let is_for_other_host = |url: &String| scope(url).split('/').next() != Some(&image.host);
    if entry.get("url").is_some_and(is_for_other_host) {
        return None;
    }
    Some(encoded(entry.get("user")?, entry.get("token")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_the_host_that_they_are_for() {
        let values = |pairs: &[(&str, &str)]| {
            Values(pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect())
        };
        let docker = values(&[(
            ".dockerconfigjson",
            r#"{"auths": {"quay.io": {"auth": "wide"}, "quay.io/acme": {"auth": "narrow"}}}"#,
        )]);
        let login = |entry: &Values, name: &str| login_in(entry, &Image::parse(name).unwrap());
        assert_eq!(login(&docker, "quay.io/acme/web").unwrap(), "narrow");
        assert_eq!(login(&docker, "quay.io/acme2/web").unwrap(), "wide");
        assert_eq!(login(&docker, "quay.io:444/acme/web"), None);
        assert_eq!(login(&docker, "acme/web"), None);
        let plain = values(&[("user", "a"), ("token", "b"), ("url", "https://quay.io")]);
        assert_eq!(login(&plain, "quay.io/web").unwrap(), "YTpi");
        assert_eq!(login(&plain, "ghcr.io/web"), None);
        let hub = values(&[(".dockerconfigjson", r#"{"auths": {"https://index.docker.io/v1/": {"auth": "hub"}}}"#)]);
        assert_eq!(login(&hub, "acme/web:1").unwrap(), "hub");
        assert_eq!(login(&hub, "quay.io/acme/web"), None);
    }

    #[test]
    fn a_pattern_names_a_host_only_whole() {
        for (host, pattern, is_named) in [
            ("quay.io", "quay.io", true),
            ("quay.io", "quay.io/acme", true),
            ("docker.io", "acme/", true),
            ("docker.io", "quay", false),
            ("docker.io", "quay.io/acme", false),
            ("quay.io.example.com", "quay.io", false),
        ] {
            assert_eq!(is_named_by(host, pattern), is_named, "{host} {pattern}");
        }
    }
}
