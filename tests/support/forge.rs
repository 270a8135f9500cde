//! A stand-in for the APIs of GitHub and GitLab, for the repository `ops/ai`. It refuses what they would.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use serde_json::{Value, json};

use super::{eventually, listen, site::Site};

const OWN_ID: u64 = 7;

#[derive(Default)]
pub struct World {
    /// The statuses of the next answers to writes.
    pub refusals: VecDeque<u16>,
    pub statuses: BTreeMap<String, Value>,
    /// Branch and tip, by number.
    pub requests: BTreeMap<u64, (String, String)>,
    /// The requests that are not open, and whether each was merged.
    pub closed: BTreeMap<u64, bool>,
    /// For a request with merged-results pipelines: the merge commit of its last one, and the tip that it has merged.
    pub merged_results: BTreeMap<u64, (String, String)>,
    /// A token that lacks the right gets a plain 403 for each status.
    pub forbids_statuses: bool,
    /// Number of the request, author and body, by id.
    pub comments: BTreeMap<u64, (u64, u64, String)>,
    /// The request that each commit has merged.
    pub merged: BTreeMap<String, u64>,
    /// The next new comment or request is stored, and answered with 502.
    pub loses_an_answer: bool,
}

#[derive(Clone, Default)]
pub struct Forge {
    pub url: String,
    world: Arc<Mutex<World>>,
}

impl Forge {
    pub async fn start() -> Self {
        let world = Arc::<Mutex<World>>::default();
        let shared = world.clone();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let (status, reply) = match headers.get("authorization") {
                Some(token) if token == "Bearer marker-forge" => {
                    shared.lock().unwrap().answer(&method, &uri, body.parse().unwrap_or_default())
                }
                _ => (401, Value::Null),
            };
            let limit = [
                ("x-ratelimit-remaining", if status == 403 && reply.is_null() { "0" } else { "9" }),
                ("x-ratelimit-reset", "0"),
            ];
            // Pages are short, so that a client has to follow them.
            let page = uri
                .query()
                .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("page=")?.parse().ok()))
                .unwrap_or(1usize);
            let has_next = reply.as_array().is_some_and(|all| all.len() > page * 2);
            let next = if uri.path().contains("/repos/") {
                ("link", "<https://elsewhere.invalid>; rel=\"next\"")
            } else {
                ("x-next-page", "next")
            };
            let reply =
                reply.as_array().map_or(reply.clone(), |all| all.iter().skip(page * 2 - 2).take(2).cloned().collect());
            (
                StatusCode::from_u16(status).unwrap(),
                limit,
                [(next.0, if has_next { next.1 } else { "" })],
                reply.to_string(),
            )
        };
        Self { url: listen(Router::new().fallback(answer)).await, world }
    }

    pub fn settings(&self, forge: &str, site: &Site) -> String {
        let token = site.file("token", "marker-forge\n");
        format!(
            "notify.commit_status = {{forge = '{forge}', api_url = '{}/api', repository = 'ops/ai', token_file = {token:?}, comment = true}}\n",
            self.url
        )
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Opens a merge request, or moves its tip.
    pub fn open(&self, number: u64, branch: &str, tip: &str) {
        self.world().requests.insert(number, (branch.into(), tip.into()));
    }

    /// Waits until a request has just one comment of ours, and that has `words`.
    pub async fn comment_with(&self, number: u64, words: &str) -> (u64, String) {
        let only = || match Vec::from_iter(
            self.world().comments.iter().filter(|(_, (on, by, _))| (*on, *by) == (number, OWN_ID)),
        )[..]
        {
            [(id, (_, _, body))] if body.contains(words) => Some((*id, body.clone())),
            _ => None,
        };
        eventually(&format!("one comment with {words}"), async || only()).await
    }

    pub async fn status_of(&self, commit: &str) -> Value {
        eventually("a commit status", async || self.world().statuses.get(commit).cloned()).await
    }
}

impl World {
    fn request(&self, is_github: bool, number: u64) -> Value {
        let tip = &self.requests[&number].1;
        let is_merged = self.closed.get(&number);
        let merged_at = (is_merged == Some(&true)).then_some("2026-01-01T00:00:00Z");
        if is_github {
            let state = if is_merged.is_some() { "closed" } else { "open" };
            return json!({"number": number, "head": {"sha": tip}, "state": state, "merged_at": merged_at});
        }
        let state = is_merged.map_or("opened", |is_merged| if *is_merged { "merged" } else { "closed" });
        json!({"iid": number, "sha": tip, "state": state, "merged_at": merged_at, "source_project_id": 1, "target_project_id": 1})
    }

    fn answer(&mut self, method: &Method, uri: &Uri, body: Value) -> (u16, Value) {
        let query: HashMap<_, _> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        let (is_github, path) =
            match (uri.path().strip_prefix("/api/repos/ops/ai/"), uri.path().strip_prefix("/api/projects/ops%2Fai/")) {
                (Some(path), _) => (true, path),
                (_, Some(path)) => (false, path),
                _ if uri.path() == "/api/user" => return (200, json!({"id": OWN_ID})),
                _ => return (404, Value::Null),
            };
        if method != Method::GET
            && let Some(status) = self.refusals.pop_front()
        {
            return (status, Value::Null);
        }
        match (is_github, method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            (_, "POST", ["statuses", _]) if self.forbids_statuses => (403, json!({"message": "403 Forbidden"})),
            (_, "POST", ["statuses", commit]) => {
                let states =
                    if is_github { ["success", "failure", "error"] } else { ["success", "failed", "canceled"] };
                let is_placed = is_github || body["ref"].is_string() != body["pipeline_id"].is_number();
                if !is_placed || !states.iter().any(|state| body["state"] == *state) {
                    return (422, Value::Null);
                }
                self.statuses.insert((*commit).into(), body);
                (201, json!({}))
            }
            (true, "GET", ["pulls"]) | (false, "GET", ["merge_requests"]) => {
                let branch =
                    if is_github { query["head"].strip_prefix("ops:").unwrap() } else { &query["source_branch"] };
                let is_listed = |number: &u64| query["state"] == "all" || !self.closed.contains_key(number);
                let listed = self.requests.iter().rev().filter(|(number, (own, _))| own == branch && is_listed(number));
                (200, listed.map(|(number, _)| self.request(is_github, *number)).collect())
            }
            (true, "POST", ["pulls"]) | (false, "POST", ["merge_requests"]) => {
                let [branch, base] = if is_github { ["head", "base"] } else { ["source_branch", "target_branch"] };
                let Some(branch) = body[branch].as_str().filter(|_| body[base] == "main" && body["title"].is_string())
                else {
                    return (422, Value::Null);
                };
                if self.requests.iter().any(|(number, (own, _))| own == branch && !self.closed.contains_key(number)) {
                    return (if is_github { 422 } else { 409 }, Value::Null);
                }
                self.requests.insert(self.requests.len() as u64 + 1, (branch.into(), String::new()));
                (if std::mem::take(&mut self.loses_an_answer) { 502 } else { 201 }, json!({}))
            }
            (true, "GET", ["commits", commit, "pulls"])
            | (false, "GET", ["repository", "commits", commit, "merge_requests"]) => {
                let key = if is_github { "number" } else { "iid" };
                (
                    200,
                    self.merged
                        .get(*commit)
                        .map(|number| json!({key: number, "merged_at": "2026-01-01T00:00:00Z"}))
                        .into_iter()
                        .collect(),
                )
            }
            (true, "GET", ["issues", number, "comments"]) | (false, "GET", ["merge_requests", number, "notes"]) => {
                let (key, all) = (
                    if is_github { "user" } else { "author" },
                    self.comments.iter().filter(|(_, (on, ..))| on.to_string() == *number),
                );
                (200, all.map(|(id, (_, by, body))| json!({"id": id, key: {"id": by}, "body": body})).collect())
            }
            // GitLab would run a line that starts with a slash.
            _ if body["body"].as_str().is_some_and(|text| {
                text.chars().count() > 65_536 || text.lines().any(|line| line.starts_with('/'))
            }) =>
            {
                (422, Value::Null)
            }
            (true, "POST", ["issues", number, "comments"]) | (false, "POST", ["merge_requests", number, "notes"]) => {
                self.comments.insert(
                    self.comments.len() as u64 + 1,
                    (number.parse().unwrap(), OWN_ID, body["body"].as_str().unwrap().into()),
                );
                (if std::mem::take(&mut self.loses_an_answer) { 502 } else { 201 }, json!({}))
            }
            (true, "PATCH", ["issues", "comments", id]) | (false, "PUT", ["merge_requests", _, "notes", id]) => {
                self.comments.get_mut(&id.parse().unwrap()).unwrap().2 = body["body"].as_str().unwrap().into();
                (200, json!({}))
            }
            (false, "GET", ["merge_requests", number])
                if let Some((number, (_, tip))) = self.requests.get_key_value(&number.parse().unwrap()) =>
            {
                let mut request = self.request(false, *number);
                let (commit, end) =
                    self.merged_results.get(number).map_or((tip, "head"), |(merge, _)| (merge, "merge"));
                let reference = format!("refs/merge-requests/{number}/{end}");
                request["head_pipeline"] =
                    json!({"id": number * 100, "sha": commit, "ref": reference, "project_id": 1});
                (200, request)
            }
            (false, "GET", ["repository", "commits", commit])
                if let Some((_, tip)) = self.merged_results.values().find(|(merge, _)| merge == commit) =>
            {
                (200, json!({"parent_ids": ["target", tip]}))
            }
            _ => (404, Value::Null),
        }
    }
}
