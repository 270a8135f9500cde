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

#[derive(Default)]
pub struct World {
    /// The statuses of the next answers to writes.
    pub refusals: VecDeque<u16>,
    statuses: BTreeMap<String, Value>,
    /// Branch and tip, by number.
    requests: BTreeMap<u64, (String, String)>,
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
            (StatusCode::from_u16(status).unwrap(), limit, reply.to_string())
        };
        Self { url: listen(Router::new().fallback(answer)).await, world }
    }

    pub fn settings(&self, forge: &str, site: &Site) -> String {
        let token = site.file("token", "marker-forge\n");
        format!(
            "notify.commit_status = {{forge = '{forge}', api_url = '{}/api', repository = 'ops/ai', token_file = {token:?}}}\n",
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
