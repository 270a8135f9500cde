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
    statuses: BTreeMap<String, Value>,
    /// Branch and tip, by number.
    requests: BTreeMap<u64, (String, String)>,
    /// Number of the request, author and body, by id.
    pub comments: BTreeMap<u64, (u64, u64, String)>,
    /// The request that each commit has merged.
    pub merged: BTreeMap<String, u64>,
    /// The next new comment is stored, and answered with 502.
    pub loses_an_answer: bool,
}

#[derive(Clone, Default)]
pub struct Forge {
    url: String,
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
            let limit = [("x-ratelimit-remaining", if status == 403 { "0" } else { "9" }), ("x-ratelimit-reset", "0")];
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
        let merge_request = |number: &u64, tip: &str| json!({"iid": number, "sha": tip, "source_project_id": 1, "target_project_id": 1});
        match (is_github, method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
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
            (true, "GET", ["pulls"]) => {
                let open = self.requests.iter().filter(|(_, (branch, _))| format!("ops:{branch}") == query["head"]);
                (200, open.map(|(number, (_, tip))| json!({"number": number, "head": {"sha": tip}})).collect())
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
            (false, "GET", ["merge_requests"]) => {
                let open = self.requests.iter().filter(|(_, (branch, _))| *branch == query["source_branch"]);
                (200, open.map(|(number, (_, tip))| merge_request(number, tip)).collect())
            }
            (false, "GET", ["merge_requests", number])
                if let Some((number, (_, tip))) = self.requests.get_key_value(&number.parse().unwrap()) =>
            {
                let mut request = merge_request(number, tip);
                request["head_pipeline"] = json!({"id": number * 100, "sha": tip, "project_id": 1});
                (200, request)
            }
            _ => (404, Value::Null),
        }
    }
}
