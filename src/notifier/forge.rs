//! The API of GitHub or GitLab, for one repository.

use std::time::Duration;

use anyhow::Context;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::warn;

use super::post;
use crate::{
    clients::http::{Http, Reply, below},
    config::{self, CommitStatus, Forge},
};

/// An error says when to try again.
pub type Later<T> = Result<T, Duration>;

pub struct ForgeApi<'a> {
    pub http: &'a Http,
    pub settings: &'a CommitStatus,
}

#[derive(Deserialize)]
pub struct MergeRequest {
    pub iid: u64,
    pub sha: Option<String>,
    source_project_id: Option<u64>,
    pub target_project_id: Option<u64>,
    pub head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
pub struct Pipeline {
    pub id: u64,
    pub sha: String,
    pub project_id: Option<u64>,
}

impl ForgeApi<'_> {
    /// `path` is below the repository's own.
    pub async fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Later<Reply> {
        let CommitStatus { forge, api_url, repository, .. } = self.settings;
        let home: Vec<&str> = match forge {
            Forge::GitHub => ["repos"].into_iter().chain(repository.split('/')).collect(),
            Forge::GitLab => vec!["projects", repository],
        };
        // Creating a comment twice would make two, so whoever tries again lists them first.
        let tries = if method == Method::POST && path.first() != Some(&"statuses") { 1 } else { post::TRIES };
        self.send(method, below(api_url, [&home, path].concat()), query, body, tries).await
    }

    /// The id of the token's user. GitHub tells an app only through GraphQL.
    pub async fn own_id(&self) -> Later<Option<u64>> {
        let api = &self.settings.api_url;
        let user = self.send(Method::GET, below(api, ["user"]), &[], None, post::TRIES).await?;
        if user.status.is_success() || matches!(self.settings.forge, Forge::GitLab) {
            return Ok(user.json::<Value>().ok().and_then(|user| user["id"].as_u64()));
        }
        let graph = api
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/v3")
            .parse()
            .ok()
            .and_then(|home| below(&home, ["graphql"]));
        let viewer = self
            .send(Method::POST, graph, &[], Some(&serde_json::json!({"query": "{viewer {databaseId}}"})), post::TRIES)
            .await?;
        Ok(viewer.json::<Value>().ok().and_then(|reply| reply["data"]["viewer"]["databaseId"].as_u64()))
    }

    /// Every page. We build their URLs, so that the token follows no link.
    pub async fn list<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Later<Option<Vec<T>>> {
        const MAX_PAGES: u32 = 100;
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let reply = self
                .call(Method::GET, path, &[query, &[("per_page", "100"), ("page", &page.to_string())]].concat(), None)
                .await?;
            let Some(items) = reply.status.is_success().then(|| reply.json::<Vec<T>>().ok()).flatten() else { break };
            all.extend(items);
            let has_next = reply.header("link").is_some_and(|links| links.contains("rel=\"next\""))
                || reply.header("x-next-page").is_some_and(|next| !next.is_empty());
            if !has_next {
                return Ok(Some(all));
            }
        }
        Ok(None)
    }

    async fn send(
        &self,
        method: Method,
        url: Option<url::Url>,
        query: &[(&str, &str)],
        body: Option<&Value>,
        tries: u32,
    ) -> Later<Reply> {
        let url = url.context("notify.commit_status.repository cannot stand in a URL");
        let (url, token) =
            url.and_then(|url| Ok((url, config::secret_file(&self.settings.token_file)?))).map_err(|error| {
                warn!("{error:#}");
                post::LATER
            })?;
        post::try_times(tries, self.http, "the forge", |client| {
            let request = client.request(method.clone(), url.clone()).query(query).bearer_auth(token.expose_secret());
            body.into_iter().fold(request, reqwest::RequestBuilder::json)
        })
        .await
    }

    /// `None` if the forge refuses for good, as it does for what does not exist.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Later<Option<T>> {
        let reply = self.call(Method::GET, path, query, None).await?;
        Ok(reply.status.is_success().then(|| reply.json().ok()).flatten())
    }

    /// GitLab's open merge requests for a branch of this repository, or the one that a fork's ref names.
    pub async fn merge_requests(&self, reference: &str) -> Later<Vec<MergeRequest>> {
        let numbers: Vec<String> = match reference.strip_prefix("refs/heads/") {
            None => Vec::from_iter(reference.split('/').nth(2).map(String::from)),
            Some(branch) => {
                let listed: Option<Vec<MergeRequest>> =
                    self.get(&["merge_requests"], &[("source_branch", branch), ("state", "opened")]).await?;
                let own = listed
                    .into_iter()
                    .flatten()
                    .filter(|request| request.source_project_id == request.target_project_id);
                own.map(|request| request.iid.to_string()).collect()
            }
        };
        // Only a single one has its pipeline.
        let mut requests = Vec::new();
        for number in numbers {
            requests.extend(self.get::<MergeRequest>(&["merge_requests", &number], &[]).await?);
        }
        Ok(requests)
    }
}
