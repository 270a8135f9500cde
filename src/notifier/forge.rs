//! The API of GitHub or GitLab, for one repository.

use anyhow::Context;
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::warn;

use super::post::{self, Setback};
use crate::{
    clients::http::{Http, Reply, below},
    config::{self, CommitStatus, Forge},
};

const WHOM: &str = "the forge";

/// An error says whether to try again, and when.
pub type ForgeResult<T> = Result<T, Setback>;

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
    #[serde(default, rename = "ref")]
    pub reference: String,
    pub source: Option<String>,
}

impl ForgeApi<'_> {
    pub async fn write(&self, method: Method, path: &[&str], body: Option<&Value>) -> ForgeResult<()> {
        post::accepted(WHOM, self.call(method, path, &[], body).await?).map(drop)
    }

    /// Sends a request to `path`, which is below the repository's own URL.
    async fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> ForgeResult<Reply> {
        let CommitStatus { forge, api_url, repository, .. } = self.settings;
        let home: Vec<&str> = match forge {
            Forge::GitHub => ["repos"].into_iter().chain(repository.split('/')).collect(),
            Forge::GitLab => vec!["projects", repository],
        };
        // Creating a comment twice would make two, so whoever tries again lists them first.
        let creates_comment = method == Method::POST && path.first() != Some(&"statuses");
        let tries = if creates_comment { 1 } else { post::TRIES };
        self.send(method, below(api_url, [&home, path].concat()), query, body, tries).await
    }

    /// The id of the token's user. GitHub tells an app only through GraphQL.
    pub async fn own_id(&self) -> ForgeResult<u64> {
        let unnamed = || {
            warn!("the forge does not say whose the token is");
            Setback::Dropped
        };
        let api = &self.settings.api_url;
        let user = self.send(Method::GET, below(api, ["user"]), &[], None, post::TRIES).await?;
        if user.status.is_success() || matches!(self.settings.forge, Forge::GitLab) {
            return decoded::<Value>(user)?["id"].as_u64().ok_or_else(unnamed);
        }
        let home = api.as_str().trim_end_matches('/').trim_end_matches("/v3").parse().ok();
        let graphql = home.and_then(|home| below(&home, ["graphql"]));
        let query = serde_json::json!({"query": "{viewer {databaseId}}"});
        let viewer = self.send(Method::POST, graphql, &[], Some(&query), post::TRIES).await?;
        decoded::<Value>(viewer)?["data"]["viewer"]["databaseId"].as_u64().ok_or_else(unnamed)
    }

    /// Reads every page of a list. We build the pages' URLs ourselves, so that the token follows no link.
    pub async fn list<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> ForgeResult<Vec<T>> {
        const MAX_PAGES: u32 = 100;
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let page = page.to_string();
            let query = [query, &[("per_page", "100"), ("page", &page)]].concat();
            let reply = self.call(Method::GET, path, &query, None).await?;
            let has_next = reply.header("link").is_some_and(|links| links.contains("rel=\"next\""))
                || reply.header("x-next-page").is_some_and(|next| !next.is_empty());
            all.extend(decoded::<Vec<T>>(reply)?);
            if !has_next {
                return Ok(all);
            }
        }
        warn!("a list of the forge has more than {MAX_PAGES} pages");
        Err(Setback::Dropped)
    }

    async fn send(
        &self,
        method: Method,
        url: Option<url::Url>,
        query: &[(&str, &str)],
        body: Option<&Value>,
        tries: u32,
    ) -> ForgeResult<Reply> {
        let url = url.context("notify.commit_status.repository cannot stand in a URL").map_err(post::retry_later)?;
        let token = config::secret_file(&self.settings.token_file).map_err(post::retry_later)?;
        let sent = post::try_times(tries, self.http, WHOM, |client| {
            let request = client.request(method.clone(), url.clone()).query(query).bearer_auth(token.expose_secret());
            match body {
                Some(body) => request.json(body),
                None => request,
            }
        });
        Ok(sent.await?)
    }

    /// Reads one object. Returns `None` if the forge says that there is no such thing.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> ForgeResult<Option<T>> {
        let reply = self.call(Method::GET, path, &[], None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        decoded(reply).map(Some)
    }

    /// GitLab's open merge requests for a branch of this repository, or the one that a fork's ref names.
    pub async fn merge_requests(&self, reference: &str) -> ForgeResult<Vec<MergeRequest>> {
        let numbers: Vec<String> = match reference.strip_prefix("refs/heads/") {
            None => Vec::from_iter(reference.split('/').nth(2).map(String::from)),
            Some(branch) => {
                let listed: Vec<MergeRequest> =
                    self.list(&["merge_requests"], &[("source_branch", branch), ("state", "opened")]).await?;
                let own = listed.into_iter().filter(|request| request.source_project_id == request.target_project_id);
                own.map(|request| request.iid.to_string()).collect()
            }
        };
        // A list leaves out the pipelines, so each request is read by itself.
        let mut requests = Vec::new();
        for number in numbers {
            requests.extend(self.get::<MergeRequest>(&["merge_requests", &number]).await?);
        }
        Ok(requests)
    }
}

fn decoded<T: DeserializeOwned>(reply: Reply) -> ForgeResult<T> {
    post::accepted(WHOM, reply)?.json().map_err(|cause| {
        warn!("{WHOM} cannot be understood: {cause}");
        Setback::Dropped
    })
}
