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
        let CommitStatus { forge, api_url, repository, token_file, .. } = self.settings;
        let home: Vec<&str> = match forge {
            Forge::GitHub => ["repos"].into_iter().chain(repository.split('/')).collect(),
            Forge::GitLab => vec!["projects", repository],
        };
        let url =
            below(api_url, [&home, path].concat()).context("notify.commit_status.repository cannot stand in a URL");
        let (url, token) = url.and_then(|url| Ok((url, config::secret_file(token_file)?))).map_err(|error| {
            warn!("{error:#}");
            post::LATER
        })?;
        post::send(self.http, "the forge", |client| {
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
