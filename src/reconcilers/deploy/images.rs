//! Which registry may be asked about a target's images, and with which credentials.

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::saas::Deploy;
use crate::{
    clients::{
        registry::{Image, Registries, RegistryError},
        vault::{Values, Vault},
    },
    config::Restrict,
    framework::{Context, Endpoint},
    model::{Code, Effect, Finding},
};

/// For one run.
pub struct Images<'a> {
    pub registries: &'a Registries,
    pub vault: &'a Vault,
    pub restrict: &'a Restrict,
    pub deploy: &'a Deploy,
    pub context: &'a Context<'a, Deploy>,
    pub credentials: OnceCell<Result<Values, Finding>>,
}

impl Images<'_> {
    /// The digest of an image that `imagePatterns` allow. A branch may be ahead of its build, and so `may_come`.
    pub async fn digest(&self, name: &str, may_come: bool) -> Result<String, Finding> {
        let image = Image::parse(name)
            .ok_or_else(|| Code::INVALID_OBJECT.finding(format!("`{name}` is not the name of an image")))?;
        let endpoint = Endpoint::Registry(image.host.as_str().into());
        endpoint.refusal(self.restrict).map_or(Ok(()), Err)?;
        if !(self.context.is_offered)(&endpoint) {
            return Err(Code::ENDPOINT_CHANGED
                .finding(format!("{endpoint} is in no `imagePatterns` of the trusted revision, so it is not asked")));
        }
        let cannot = |error: RegistryError| {
            let code = match error {
                RegistryError::Denied(_) => Code::UNAUTHORIZED,
                RegistryError::BadRealm(_) => Code::NOT_ALLOWED,
                RegistryError::Unreachable(_) => Code::UNREACHABLE,
            };
            code.finding(format!("cannot ask {endpoint} for `{name}`: {error}"))
                .of_service(format!("registry {}", image.host))
        };
        let absent = Code::IMAGE_NOT_FOUND.finding(format!("the registry has no image `{name}`"));
        let digest =
            self.registries.digest(&image, self.login(name, &image.host).await?.as_ref()).await.map_err(cannot)?;
        digest.ok_or(if may_come { absent.with_effect(Effect::Waits) } else { absent })
    }

    /// A service's repository chooses the image, so a host that a pattern only starts gets no credentials.
    async fn login(&self, name: &str, host: &str) -> Result<Option<SecretString>, Finding> {
        let names_host =
            |deploy: &Deploy| deploy.image_patterns.iter().any(|pattern| pattern.split('/').next() == Some(host));
        let Some((path, version)) = self.deploy.image_credentials.as_ref().filter(|_| names_host(self.deploy)) else {
            return Ok(None);
        };
        if !self
            .context
            .origin
            .vouches(|trusted| trusted.image_credentials == self.deploy.image_credentials && names_host(trusted))
        {
            return Err(Code::NOT_READ.finding(format!(
                "the trusted revision does not give {host} these credentials, so `{name}` goes unchecked"
            )));
        }
        let read = async || {
            self.vault.read(path, *version).await.map_err(|error| error.finding("no credentials for the registry"))
        };
        Ok(login_in(self.credentials.get_or_init(read).await.as_ref().map_err(Finding::clone)?, name, host)
            .map(SecretString::from))
    }
}

fn login_in(Values(entry): &Values, name: &str, host: &str) -> Option<String> {
    let bare = |url: &str| url.split("://").last().unwrap_or(url).trim_end_matches('/').to_owned();
    let encoded = |user: &str, password: &str| BASE64_STANDARD.encode(format!("{user}:{password}"));
    if let Some(json) = entry.get(".dockerconfigjson") {
        let config: Value = json.parse().ok()?;
        let starts_name = |key: &str| {
            name.strip_prefix(&bare(key))
                .is_some_and(|rest| rest.starts_with(['/', ':', '@']) && bare(key).len() >= host.len())
        };
        let found = config["auths"]
            .as_object()?
            .iter()
            .filter(|(key, _)| starts_name(key))
            .max_by_key(|(key, _)| bare(key).len());
        if let Some((_, login)) = found {
            return login["auth"]
                .as_str()
                .map(String::from)
                .or_else(|| Some(encoded(login["username"].as_str()?, login["password"].as_str()?)));
        }
    }
    let is_for_host = entry.get("url").is_none_or(|url| bare(url).split('/').next() == Some(host));
    Some(encoded(entry.get("user")?, entry.get("token")?)).filter(|_| is_for_host)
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
        assert_eq!(login_in(&docker, "quay.io/acme/web", "quay.io").unwrap(), "narrow");
        assert_eq!(login_in(&docker, "quay.io/acme2/web", "quay.io").unwrap(), "wide");
        assert_eq!(login_in(&docker, "quay.io:444/acme/web", "quay.io:444"), None);
        let plain = values(&[("user", "a"), ("token", "b"), ("url", "https://quay.io")]);
        assert_eq!(login_in(&plain, "quay.io/web", "quay.io").unwrap(), "YTpi");
        assert_eq!(login_in(&plain, "ghcr.io/web", "ghcr.io"), None);
    }
}
