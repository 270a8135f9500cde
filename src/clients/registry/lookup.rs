//! The way to one manifest, through redirects and challenges. Each origin gets only the credentials that are for it.

use std::collections::HashMap;

use reqwest::{
    Client, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::{Host, Origin, Url};

use super::error::{RegistryError, successful};
use crate::{
    clients::http::{Http, Reply},
    config::Restrict,
};

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const MAX_REDIRECTS: usize = 5;

/// The value of `Authorization` for each origin.
type Authorizations = HashMap<Origin, String>;

pub struct Lookup<'a> {
    http: &'a Http,
    restrict: &'a Restrict,
    url: Url,
    repository: &'a str,
    login: Option<&'a SecretString>,
    authorizations: Authorizations,
}

impl<'a> Lookup<'a> {
    pub fn new(
        http: &'a Http,
        restrict: &'a Restrict,
        url: Url,
        repository: &'a str,
        login: Option<&'a SecretString>,
    ) -> Self {
        Self { http, restrict, url, repository, login, authorizations: Authorizations::new() }
    }

    /// Answers one challenge of each origin on the way.
    pub async fn manifest(&mut self, method: Method) -> Result<Reply, RegistryError> {
        loop {
            let (url, reply) = self.follow(&method, self.url.clone(), MANIFESTS, &self.authorizations).await?;
            let may_answer = reply.status == StatusCode::UNAUTHORIZED
                && !self.authorizations.contains_key(&url.origin())
                && self.authorizations.len() <= MAX_REDIRECTS;
            if !may_answer {
                return Ok(reply);
            }
            let Some(challenge) = reply.header("www-authenticate") else { return Ok(reply) };
            let Some(authorization) = self.answer(&url, challenge).await? else { return Ok(reply) };
            self.authorizations.insert(url.origin(), authorization);
        }
    }

    /// Follows redirects, and returns the first other reply with the URL that it came from.
    async fn follow(
        &self,
        method: &Method,
        mut url: Url,
        accept: &str,
        authorizations: &Authorizations,
    ) -> Result<(Url, Reply), RegistryError> {
        for _ in 0..=MAX_REDIRECTS {
            let request = |client: &Client| {
                let request = client.request(method.clone(), url.clone()).header(ACCEPT, accept);
                match authorizations.get(&url.origin()) {
                    Some(authorization) => request.header(AUTHORIZATION, authorization),
                    None => request,
                }
            };
            let reply = self.http.read(request).await?;
            if !reply.status.is_redirection() {
                return Ok((url, reply));
            }
            let Some(location) = reply.header("location") else { return Ok((url, reply)) };
            url = referral(self.restrict, &url, location)?;
        }
        Err(RegistryError::Unreachable(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    /// Returns the value of `Authorization` that answers a challenge. The result is `None` if the challenge takes a
    /// login, and there is none for that origin.
    async fn answer(&self, challenger: &Url, challenge: &str) -> Result<Option<String>, RegistryError> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }

        let login = if challenger.origin() == self.url.origin() { self.login } else { None };
        let basic = login.map(|login| format!("Basic {}", login.expose_secret()));
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(basic);
        }
        let parameter = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let realm =
            parameter("realm").ok_or_else(|| RegistryError::Unreachable("its challenge names no realm".into()))?;
        let mut realm = referral(self.restrict, challenger, realm)?;
        // After a redirect, the repository may have another name.
        let scope = parameter("scope").map_or_else(|| format!("repository:{}:pull", self.repository), String::from);
        realm
            .query_pairs_mut()
            .append_pair("service", parameter("service").unwrap_or_default())
            .append_pair("scope", &scope);
        let authorizations = Authorizations::from_iter(basic.map(|basic| (realm.origin(), basic)));
        let (_, reply) = self.follow(&Method::GET, realm, "*/*", &authorizations).await?;
        let Grant { token, access_token } = successful(reply)?.json()?;
        let token =
            token.or(access_token).ok_or_else(|| RegistryError::Unreachable("its realm gives no token".into()))?;
        Ok(Some(format!("Bearer {token}")))
    }
}

/// Resolves the URL that a server names, if it may be dialled. Only a server on loopback may name loopback.
fn referral(restrict: &Restrict, server: &Url, named: &str) -> Result<Url, RegistryError> {
    let url = server.join(named).map_err(|_| RegistryError::Unreachable("it refers to what is no URL".into()))?;
    let is_safe = if is_loopback(&url) { is_loopback(server) } else { url.scheme() == "https" };
    let is_allowed = is_safe && restrict.allows_host(url.host_str().unwrap_or_default());
    if url.origin() == server.origin() || is_allowed {
        return Ok(url);
    }
    Err(RegistryError::BadReferral(url.origin().ascii_serialization()))
}

fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_refer_to_itself_and_to_allowed_hosts_over_https() {
        let restrict: Restrict = toml::from_str("hosts = ['*.example.com', '127.0.0.1']").unwrap();
        for (server, named, is_followed) in [
            ("https://a.example.com", "/v2/other", true),
            ("http://mirror.example.org", "/token", true),
            ("https://a.example.com", "https://b.example.com/v2", true),
            ("http://127.0.0.1:1", "http://127.0.0.1:2", true),
            ("https://a.example.com", "http://a.example.com/v2", false),
            ("https://a.example.com", "//b.example.org/v2", false),
            ("https://a.example.com", "https://127.0.0.1/v2", false),
            ("https://a.example.com", "file:///v2", false),
        ] {
            assert_eq!(referral(&restrict, &server.parse().unwrap(), named).is_ok(), is_followed, "{named}");
        }
    }
}
