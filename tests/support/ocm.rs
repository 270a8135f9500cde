//! A stand-in for OCM that starts out in agreement with the example repository.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use serde_json::{Value, json};

pub const CLIENT_SECRET: &str = "marker-ocm-client-secret";
pub const ACCESS_TOKEN: &str = "marker-ocm-access-token";

pub struct Cluster {
    pub state: &'static str,
    pub is_hosted: bool,
    pub pools: Vec<Value>,
}

/// Answers requests whose `METHOD PATH` contains `pattern` with `status`, so many `times`.
pub struct Fault {
    pub pattern: &'static str,
    pub status: u16,
    pub times: usize,
}

#[derive(Default)]
pub struct World {
    pub clusters: BTreeMap<String, Cluster>,
    pub faults: Vec<Fault>,
    /// Requests whose `METHOD PATH` contains this get no answer for as long as it stays set.
    pub stalled: Option<&'static str>,
    /// Every request as `METHOD PATH`, from when it arrives.
    pub requests: Vec<String>,
    /// Every write that took effect, with its body.
    pub writes: Vec<(String, Value)>,
    /// Raising it revokes all access tokens.
    pub token_series: u32,
    /// How long each answer takes, once the request has had its effect.
    pub latency: Duration,
    /// Every request about a cluster, in order of arrival.
    pub exchanges: Vec<Exchange>,
    logins: u32,
}

pub struct Exchange {
    pub cluster: String,
    /// Its access token, of which each login gets its own.
    pub caller: String,
    pub is_write: bool,
    /// Whether it came while another request about its cluster was open.
    pub overlaps: bool,
    is_open: bool,
}

/// Closes an exchange when its answer is given, or its caller has gone.
struct Open(Arc<Mutex<World>>, usize);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock().unwrap().exchanges[self.1].is_open = false;
    }
}

#[derive(Clone)]
pub struct Ocm {
    pub url: String,
    world: Arc<Mutex<World>>,
}

impl Ocm {
    pub async fn start() -> Self {
        let prod = vec![
            json!({"id": "worker", "instance_type": "m5.xlarge", "replicas": 3}),
            json!({"id": "infra", "instance_type": "r5.xlarge", "replicas": 2, "labels": {"role": "infra"},
                   "taints": [{"key": "role", "value": "infra", "effect": "NoSchedule"}]}),
        ];
        let stage =
            vec![json!({"id": "workers", "aws_node_pool": {"instance_type": "m6i.large"}, "subnet": "subnet-0a1",
                                "autoscaling": {"min_replica": 1, "max_replica": 4}})];
        let cluster =
            |(name, is_hosted, pools): (&str, _, _)| (name.to_owned(), Cluster { state: "ready", is_hosted, pools });
        let clusters = [("prod", false, prod), ("stage", true, stage)].map(cluster).into();
        let world = Arc::new(Mutex::new(World { clusters, ..World::default() }));
        Self { url: super::listen(Router::new().fallback(answer).with_state(world.clone())).await, world }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn pools(&self, cluster: &str) -> Vec<Value> {
        self.world().clusters[cluster].pools.clone()
    }

    /// The size of the pool `worker` of the cluster `prod`.
    pub fn replicas(&self) -> u64 {
        self.pools("prod")[0]["replicas"].as_u64().unwrap()
    }

    pub fn count(&self, pattern: &str) -> usize {
        self.world().requests.iter().filter(|request| request.contains(pattern)).count()
    }
}

async fn answer(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let request = format!("{method} {}", uri.path().trim_start_matches("/api/clusters_mgmt/v1"));
    world.lock().unwrap().requests.push(request.clone());
    let bearer = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    let searched = uri.query().and_then(|query| query.split("%27").nth(3));
    let _open = request
        .split('/')
        .nth(2)
        .or(searched)
        .map(|cluster| Open(world.clone(), world.lock().unwrap().open(cluster, bearer, method != Method::GET)));
    while world.lock().unwrap().stalled.is_some_and(|pattern| request.contains(pattern)) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let (status, reply) = world.lock().unwrap().answer(&request, uri.query().unwrap_or(&body), bearer, &body);
    let latency = world.lock().unwrap().latency;
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    (StatusCode::from_u16(status).unwrap(), reply.to_string())
}

impl World {
    fn open(&mut self, cluster: &str, caller: &str, is_write: bool) -> usize {
        let overlaps = self.exchanges.iter().any(|other| other.is_open && other.cluster == cluster);
        self.exchanges.push(Exchange {
            cluster: cluster.into(),
            caller: caller.into(),
            is_write,
            overlaps,
            is_open: true,
        });
        self.exchanges.len() - 1
    }

    fn answer(&mut self, request: &str, form: &str, bearer: &str, body: &str) -> (u16, Value) {
        let form: HashMap<String, String> = url::form_urlencoded::parse(form.as_bytes()).into_owned().collect();
        let token = format!("{ACCESS_TOKEN}-{}-", self.token_series);
        if let Some(fault) = self.faults.iter_mut().find(|fault| fault.times > 0 && request.contains(fault.pattern)) {
            fault.times -= 1;
            return refusal(fault.status, &format!("injected fault, for {bearer}"));
        }
        let (method, path) = request.split_once(' ').unwrap();
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["token"] if form["client_secret"] == CLIENT_SECRET => {
                self.logins += 1;
                (200, json!({"access_token": format!("{token}{}", self.logins), "expires_in": 900}))
            }
            _ if !bearer.starts_with(&format!("Bearer {token}")) => refusal(401, "unauthorized"),
            ["clusters"] => {
                let sought = form["search"]
                    .strip_prefix("organization.id='org-acme' and name='")
                    .and_then(|rest| rest.strip_suffix('\''));
                let found = sought.and_then(|name| self.clusters.get_key_value(name)).into_iter().map(|(name, cluster)| {
                    let product = if cluster.is_hosted { "rosa" } else { "osd" };
                    json!({"id": name, "name": name, "state": cluster.state, "product": {"id": product}, "hypershift": {"enabled": cluster.is_hosted}})
                });
                page(&found.collect::<Vec<_>>(), &form)
            }
            ["clusters", name, collection, ref id @ ..] => {
                let cluster = self.clusters.get_mut(name).unwrap();
                if cluster.is_hosted != (collection == "node_pools") {
                    return refusal(400, "wrong kind of pool");
                } else if method == "GET" {
                    return page(&cluster.pools, &form);
                }
                let sent = serde_json::from_str(body).unwrap_or_default();
                let outcome = cluster.write(method, id.first().copied(), &sent);
                self.writes.extend(outcome.is_ok().then(|| (request.into(), sent)));
                outcome.map_or_else(|reason| refusal(400, reason), |()| (200, json!({})))
            }
            _ => refusal(404, "no such route"),
        }
    }
}

impl Cluster {
    fn write(&mut self, method: &str, id: Option<&str>, sent: &Value) -> Result<(), &'static str> {
        let has = |field| sent.get(field).is_some();
        match (method, self.pools.iter().position(|pool| pool["id"].as_str() == id.or(sent["id"].as_str()))) {
            _ if has("replicas") && has("autoscaling") => return Err("replicas and autoscaling exclude each other"),
            ("POST", None) => self.pools.push(sent.clone()),
            ("DELETE", Some(index)) if self.pools.len() > 1 => drop(self.pools.remove(index)),
            ("PATCH", Some(index)) if !(has("instance_type") || has("aws_node_pool") || has("subnet")) => {
                let pool = self.pools[index].as_object_mut().unwrap();
                if has("replicas") || has("autoscaling") {
                    pool.retain(|field, _| field != "replicas" && field != "autoscaling");
                }
                pool.extend(sent.as_object().unwrap().clone());
                pool.retain(|_, value| *value != json!([]) && *value != json!({}));
            }
            _ => return Err("this write is not allowed"),
        }
        Ok(())
    }
}

fn page(items: &[Value], query: &HashMap<String, String>) -> (u16, Value) {
    let number: usize = query["page"].parse().unwrap();
    (200, json!({"total": items.len(), "items": items.chunks(100).nth(number - 1)}))
}

fn refusal(status: u16, reason: &str) -> (u16, Value) {
    (status, json!({"reason": reason}))
}
