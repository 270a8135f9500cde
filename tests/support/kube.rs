//! A real kube-apiserver and etcd. No controller runs, so objects stay as they were written.

use std::{
    collections::BTreeMap,
    fs,
    process::Command,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::{
    http,
    process::{Process, free_port},
    tls::Certificates,
    until,
};

pub const ADMIN_TOKEN: &str = "marker-kube-admin-token";

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub struct Kube {
    pub url: String,
    pub tls: Certificates,
    api_server: Mutex<Option<Process>>,
    flags: Vec<String>,
    _etcd: Process,
    folder: TempDir,
}

impl Kube {
    /// Starting one takes seconds, so tests that run at the same time share it, each in namespaces of its own.
    pub async fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Kube>> = Mutex::const_new(Weak::new());
        let mut running = RUNNING.lock().await;
        let kube = match running.upgrade() {
            Some(kube) => kube,
            None => Self::start().await,
        };
        *running = Arc::downgrade(&kube);
        kube
    }

    pub async fn start() -> Arc<Self> {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let tls = Certificates::write_to(folder.path());
        let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client, "--listen-peer-urls", &peer]);
        etcd.args([
            "--initial-advertise-peer-urls",
            &peer,
            "--initial-cluster",
            &format!("default={peer}"),
            "--unsafe-no-fsync",
        ]);
        let etcd = Process::start(etcd.current_dir(&folder), &folder.path().join("etcd.log"));

        fs::write(folder.path().join("tokens.csv"), format!("{ADMIN_TOKEN},admin,admin,system:masters\n")).unwrap();
        let flags = format!(
            "--etcd-servers={client} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --tls-cert-file=cert.pem --tls-private-key-file=key.pem \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=cert.pem \
             --service-account-signing-key-file=key.pem --service-account-issuer=https://127.0.0.1 \
             --service-cluster-ip-range=10.96.0.0/16 --disable-admission-plugins=ServiceAccount"
        );
        let flags = flags.split(' ').map(String::from).collect();
        let kube = Self {
            url: format!("https://127.0.0.1:{port}"),
            tls,
            api_server: Mutex::default(),
            flags,
            _etcd: etcd,
            folder,
        };
        kube.restart().await;
        Arc::new(kube)
    }

    pub async fn stop(&self) {
        *self.api_server.lock().await = None;
    }

    pub async fn restart(&self) {
        let mut api_server = self.api_server.lock().await;
        *api_server = None;
        let log = self.folder.path().join("kube-apiserver.log");
        *api_server =
            Some(Process::start(Command::new("kube-apiserver").args(&self.flags).current_dir(&self.folder), &log));
        until("kube-apiserver", async || self.call(Method::GET, "/readyz", &Value::Null).await.is_some()).await;
    }

    /// The real controllers of Deployments and ReplicaSets. No kubelet runs, so pods stay as they were made.
    pub fn controllers(&self) -> Process {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": self.url, "certificate-authority": self.tls.ca}}],
            "users": [{"name": "c", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        });
        fs::write(self.folder.path().join("kubeconfig"), config.to_string()).unwrap();
        let mut command = Command::new("kube-controller-manager");
        command.args([
            "--kubeconfig=kubeconfig",
            "--controllers=deployment,replicaset,garbagecollector",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::start(command.current_dir(&self.folder), &self.folder.path().join("kube-controller-manager.log"))
    }

    /// Defines a kind that takes any fields, and waits until it is served.
    pub async fn define(&self, api_version: &str, kind: &str, scope: &str) {
        let ((group, version), plural) = (api_version.split_once('/').unwrap(), format!("{}s", kind.to_lowercase()));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec =
            json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions});
        self.create(DEFINITIONS, json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).await;
        until(kind, async || {
            self.call(Method::GET, &format!("/apis/{api_version}/{plural}"), &Value::Null).await.is_some()
        })
        .await;
    }

    /// `None` unless the call succeeds.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request =
            http().request(method, format!("{}{path}", self.url)).bearer_auth(ADMIN_TOKEN).header("Content-Type", kind);
        let request = if body.is_null() { request } else { request.body(body.to_string()) };
        Some(request.send().await.ok()?.error_for_status().ok()?.json().await.unwrap_or_default())
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.call(Method::POST, collection, &object)
            .await
            .unwrap_or_else(|| panic!("cannot create {object} in {collection}"))
    }

    /// A namespace with a name of its own, which does not exist yet.
    pub fn plan_namespace(self: &Arc<Self>) -> Namespace {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = match NEXT.fetch_add(1, Ordering::Relaxed) {
            0 => "shop".into(),
            number => format!("shop-{number}"),
        };
        Namespace { kube: self.clone(), name }
    }

    pub async fn namespace(self: &Arc<Self>) -> Namespace {
        let namespace = self.plan_namespace();
        namespace.create_itself().await;
        namespace
    }
}

#[derive(Clone)]
pub struct Namespace {
    pub kube: Arc<Kube>,
    pub name: String,
}

impl Namespace {
    pub async fn create_itself(&self) {
        self.kube.create("/api/v1/namespaces", json!({"metadata": {"name": self.name}})).await;
    }

    /// `object` is `PLURAL`, `PLURAL/NAME`, or empty for the namespace itself, here and in the other methods.
    pub fn path(&self, object: &str) -> String {
        let group = match object.split('/').next().unwrap() {
            "deployments" | "statefulsets" | "daemonsets" | "replicasets" => "apis/apps",
            "jobs" => "apis/batch",
            "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io",
            _ => "api",
        };
        format!("/{group}/v1/namespaces/{}/{object}", self.name).trim_end_matches('/').into()
    }

    pub async fn create(&self, plural: &str, object: Value) -> Value {
        self.kube.create(&self.path(plural), object).await
    }

    pub async fn get(&self, object: &str) -> Option<Value> {
        self.kube.call(Method::GET, &self.path(object), &Value::Null).await
    }

    pub async fn patch(&self, object: &str, patch: Value) {
        self.kube.call(Method::PATCH, &self.path(object), &patch).await.unwrap();
    }

    pub async fn delete(&self, object: &str) {
        self.kube.call(Method::DELETE, &self.path(object), &Value::Null).await.unwrap();
    }

    /// A Secret's data as text, or null.
    pub async fn values(&self, secret: &str) -> Value {
        let Some(secret) = self.get(&format!("secrets/{secret}")).await else { return Value::Null };
        let data: BTreeMap<String, String> = serde_json::from_value(secret["data"].clone()).unwrap_or_default();
        data.into_iter()
            .map(|(key, value)| (key, String::from_utf8(BASE64_STANDARD.decode(value).unwrap()).unwrap()))
            .collect()
    }

    pub async fn comes_to_hold(&self, secret: &str, values: &Value) {
        until(&format!("Secret {secret} to hold {values}"), async || self.values(secret).await == *values).await;
    }

    /// The token of a new service account, which may do what `rules` say in this namespace, and nothing elsewhere.
    pub async fn service_account(&self, name: &str, rules: Value) -> String {
        let metadata = json!({"name": name});
        self.create("serviceaccounts", json!({"metadata": metadata})).await;
        self.create("roles", json!({"metadata": metadata, "rules": rules})).await;
        let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": self.name}]);
        self.create(
            "rolebindings",
            json!({"metadata": metadata, "subjects": subjects, "roleRef": {"kind": "Role", "name": name}}),
        )
        .await;
        self.create(&format!("serviceaccounts/{name}/token"), json!({"spec": {}})).await["status"]["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// A workload with one container, whose pod's spec also has `pod`.
    pub async fn workload(&self, plural: &str, name: &str, mut pod: Value) {
        pod.as_object_mut().unwrap().entry("containers").or_insert(json!([{"name": "app", "image": "app"}]));
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        self.create(plural, json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    /// Does what a kubelet would for each pod: those whose image has the tag `bad` crash, and the others become ready.
    pub async fn run_pods(&self) {
        for pod in self.get("pods").await.unwrap()["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Pending")
        {
            self.start_pod(pod, !pod["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(":bad")).await;
        }
    }

    pub async fn start_pod(&self, pod: &Value, is_good: bool) {
        let container = &pod["spec"]["containers"][0];
        let state = if is_good { json!({"running": {}}) } else { json!({"waiting": {"reason": "CrashLoopBackOff"}}) };
        let last = if is_good { json!({}) } else { json!({"terminated": {"exitCode": 1}}) };
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": if is_good { "True" } else { "False" }}],
            "containerStatuses": [{"name": container["name"], "image": container["image"], "imageID": "", "ready": is_good,
                "restartCount": if is_good { 0 } else { 5 }, "state": state, "lastState": last}],
        });
        let path = self.path(&format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap()));
        self.kube.call(Method::PATCH, &path, &json!({"status": status})).await;
    }

    /// Does what the Job controller does when a Job has ended.
    pub async fn end_job(&self, name: &str, has_succeeded: bool) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let kinds = if has_succeeded { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
        let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"}));
        let status =
            json!({"startTime": now, "completionTime": has_succeeded.then_some(&now), "conditions": conditions});
        self.patch(&format!("jobs/{name}/status"), json!({"status": status})).await;
    }

    /// The deploy record of the example's saas file, or null.
    pub async fn record(&self) -> Value {
        let map = self.get("configmaps/trueup-deploy-web").await.unwrap_or_default();
        map["data"]["record"].as_str().map_or(Value::Null, |json| json.parse().unwrap())
    }

    /// Runs the pods until the record has `commit` as its newest, and as healthy.
    pub async fn comes_to_run(&self, commit: &str) {
        until(&format!("{commit} to be healthy"), async || {
            self.run_pods().await;
            let newest = &self.record().await["entries"]["web/default"][0];
            newest["commit"] == commit && newest["healthy_at"].is_string()
        })
        .await;
    }

    /// How often a workload's spec has changed.
    pub async fn restarts(&self, workload: &str) -> u64 {
        self.get(workload).await.unwrap()["metadata"]["generation"].as_u64().unwrap() - 1
    }
}
