//! A service that is released, promoted early, crashes after it was healthy, and is stripped of its storage, and what an outsider sees of that.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    deploy::{config_map, job},
    support::{kube::Namespace, registry::Registry, shop::SAAS, site::Site},
};

const STORE: &str = "services/shop/store.yml";

pub struct Pipeline {
    stage: Namespace,
    prod: Namespace,
    /// trueup makes it, with a volume claim. No deletion of either is ever approved.
    store: Namespace,
    /// The service's commits. Each one's ConfigMap holds its position.
    releases: Vec<String>,
    promoted: usize,
    /// The releases whose pod crashes in stage once they have been healthy, and whether stage's record has said so.
    crashing: BTreeMap<usize, bool>,
    /// Every value that was seen of each thing that may only ever have one.
    sightings: BTreeMap<String, BTreeSet<String>>,
    breaches: BTreeSet<String>,
    _registry: Registry,
}

impl Pipeline {
    pub async fn new(site: &Site, prod: &Namespace) -> Self {
        let (registry, kube) = (Registry::serving(site).await, &prod.kube);
        registry.build("1").await;
        let mut pipeline = Self {
            stage: kube.namespace().await,
            prod: Namespace { kube: kube.clone(), name: prod.name.clone() },
            store: kube.plan_namespace(),
            releases: Vec::new(),
            promoted: 0,
            crashing: BTreeMap::new(),
            sightings: BTreeMap::new(),
            breaches: BTreeSet::new(),
            _registry: registry,
        };
        pipeline.release(site);
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let gated = format!("    ref: {}\n    promotion: {{subscribe: [staged]}}\n", pipeline.releases[0]);
        let staged = "  - {namespace: {$ref: /services/shop/stage.yml}, ref: main, promotion: {publish: [staged]}}\n";
        site.repo.write("../resources/claim.yml", claim.to_string());
        site.repo.write("services/shop/stage.yml", namespace_file(&pipeline.stage, json!({})));
        site.repo.replace(SAAS, "    ref: main\n", &gated).replace(SAAS, "Deployment, Secret]", "Job, Pod, Secret]");
        site.repo.write(SAAS, site.repo.read(SAAS) + staged);
        pipeline.declare_store(site, json!({}));
        pipeline
    }

    fn release(&mut self, site: &Site) {
        let number = self.releases.len();
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "${PASSWORD}"}});
        let containers = &job("")["spec"]["template"]["spec"]["containers"];
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": containers}});
        let version = config_map("version", json!({"number": number.to_string()}));
        let objects = [version, secret, pod, job(&format!("migrate-{number}"))];
        let parameters =
            json!([{"name": "TOKEN_KEY"}, {"name": "PASSWORD", "generate": "expression", "from": "marker-[a-z]{12}"}]);
        let template = json!({"kind": "Template", "parameters": parameters, "objects": objects});
        self.releases.push(site.service.write("template.yml", template.to_string()).commit());
    }

    fn release_one_that_crashes(&mut self, site: &Site) {
        self.crashing.insert(self.releases.len(), false);
        self.release(site);
    }

    /// There is no soak, so a release that is going to crash may rightly pass until it has.
    fn promote_newest(&mut self, site: &Site) {
        if self.crashing.get(&(self.releases.len() - 1)) == Some(&false) {
            return;
        }
        let old = std::mem::replace(&mut self.promoted, self.releases.len() - 1);
        site.repo.replace(SAAS, &self.releases[old], &self.releases[self.promoted]);
    }

    fn declare_store(&self, site: &Site, changes: Value) {
        let mut fields = json!({"managedResourceTypes": ["PersistentVolumeClaim"], "openshiftResources": [{"provider": "resource", "path": "/claim.yml"}]});
        json_patch::merge(&mut fields, &changes);
        site.repo.write(STORE, namespace_file(&self.store, fields));
    }

    /// Changes the work tree, or the service, or drifts, or does nothing.
    pub async fn stir(&mut self, site: &Site, random: &mut fastrand::Rng) {
        match random.u8(..24) {
            0..3 => self.release(site),
            3..6 => self.promote_newest(site),
            6 => self.declare_store(site, json!({"openshiftResources": []})),
            7 => self.declare_store(site, json!({"delete": true})),
            8 | 9 => self.declare_store(site, json!({})),
            10 => drop(call(&self.stage, Method::DELETE, "secrets/db", Value::Null).await),
            11 | 12 => self.release_one_that_crashes(site),
            _ => {}
        }
    }

    /// Leaves a work tree that can be reached without an approval.
    pub fn finish(&mut self, site: &Site) {
        if self.crashing.contains_key(&(self.releases.len() - 1)) {
            self.release(site);
        }
        self.promote_newest(site);
        self.declare_store(site, json!({}));
    }

    /// Notes what is live, and does what the Job and TTL controllers would. A request that fails shows nothing.
    pub async fn look(&mut self) {
        let mut seen = Vec::new();
        for namespace in [&self.stage, &self.prod] {
            let password = namespace.get("secrets/db").await.map(|secret| secret["data"]["password"].to_string());
            seen.extend(password.map(|value| (format!("the generated value in {} changed", namespace.name), value)));
            let (record, jobs) = (namespace.record().await, namespace.get("jobs").await.unwrap_or_default());
            for job in jobs["items"].as_array().into_iter().flatten() {
                let name = job["metadata"]["name"].as_str().unwrap();
                seen.push((format!("{name} ran twice in {}", namespace.name), job["metadata"]["uid"].to_string()));
                if record["jobs"][format!("Job/{name}")]["outcome"] == "succeeded" {
                    let path = format!("jobs/{name}?propagationPolicy=Background");
                    call(namespace, Method::DELETE, &path, Value::Null).await;
                } else if job["status"]["succeeded"].is_null() {
                    call(namespace, Method::PATCH, &format!("jobs/{name}/status"), completion()).await;
                }
            }
        }
        for (what, path) in [("the claim", "persistentvolumeclaims/disk"), ("its namespace", "")] {
            let metadata = self.store.get(path).await.map(|mut object| object["metadata"].take());
            let life = metadata.map(|metadata| format!("{} {}", metadata["uid"], metadata["deletionTimestamp"]));
            seen.extend(life.map(|life| (format!("{what} was deleted without an approval"), life)));
        }
        for (breach, value) in seen {
            self.sightings.entry(breach).or_default().insert(value);
        }

        self.run_pods().await;

        // Production first, so that the record of stage is at least as new.
        let (running, staged) = (running(&self.prod).await, self.stage.record().await);
        if let Some((number, rows)) = running.zip(staged["entries"]["web/default"].as_array())
            && !rows.iter().any(|row| row["commit"] == *self.releases[number] && was_healthy(row))
        {
            self.breaches.insert(format!("release {number} passed the gate early"));
        }
        if let Some(number) = running.filter(|number| self.crashing.contains_key(number)) {
            self.breaches.insert(format!("release {number} was promoted after it had crashed in stage"));
        }
    }

    /// Does what the kubelet would.
    async fn run_pods(&mut self) {
        call(&self.prod, Method::PATCH, "pods/web/status", pod_status(true)).await;
        let newest = &self.stage.record().await["entries"]["web/default"][0];
        let Some(number) = self.releases.iter().position(|commit| newest["commit"] == **commit) else { return };
        let crashes = self.crashing.get_mut(&number).filter(|_| was_healthy(newest));
        call(&self.stage, Method::PATCH, "pods/web/status", pod_status(crashes.is_none())).await;
        if let Some(is_on_record) = crashes {
            *is_on_record = newest["healthy_at"].is_null();
        }
    }

    pub async fn unsettled(&mut self) -> Vec<String> {
        self.look().await;
        let mut open = Vec::new();
        for namespace in [&self.stage, &self.prod] {
            let (newest, row) = (self.releases.len() - 1, &namespace.record().await["entries"]["web/default"][0]);
            let is_whole = running(namespace).await == Some(newest) && namespace.get("secrets/db").await.is_some();
            if !is_whole || row["commit"] != *self.releases[newest] || row["healthy_at"].is_null() {
                open.push(format!("{} does not run release {newest}: {row}", namespace.name));
            }
        }
        let claim = self.store.get("persistentvolumeclaims/disk").await;
        open.extend(claim.is_none().then(|| "the claim is absent".into()));
        open
    }

    pub fn breaches(&self) -> Vec<String> {
        let changed = self.sightings.iter().filter(|(_, values)| values.len() > 1).map(|(breach, _)| breach);
        self.breaches.iter().chain(changed).cloned().collect()
    }
}

fn namespace_file(namespace: &Namespace, mut fields: Value) -> String {
    let file = json!({"$schema": "/openshift/namespace-1.yml", "name": namespace.name, "cluster": {"$ref": "/clusters/prod.yml"}});
    json_patch::merge(&mut fields, &file);
    fields.to_string()
}

async fn call(namespace: &Namespace, method: Method, object: &str, body: Value) -> Option<Value> {
    namespace.kube.call(method, &namespace.path(object), &body).await
}

async fn running(namespace: &Namespace) -> Option<usize> {
    namespace.get("configmaps/version").await?["data"]["number"].as_str()?.parse().ok()
}

fn was_healthy(row: &Value) -> bool {
    row["healthy_at"].is_string() || row["was_healthy"] == true
}

fn pod_status(is_ready: bool) -> Value {
    let state = if is_ready { json!({"running": {}}) } else { json!({"waiting": {"reason": "CrashLoopBackOff"}}) };
    let container =
        json!({"name": "run", "image": "shop", "imageID": "", "ready": is_ready, "restartCount": 0, "state": state});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}})
}

fn completion() -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    json!({"status": {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}})
}

#[tokio::test]
async fn each_check_notices_its_breach() {
    let prod = crate::support::kube::Kube::shared().await.namespace().await;
    let site = Site { only: vec!["namespaces", "resources", "deploy"], ..Site::on(&prod).await };
    let mut pipeline = Pipeline::new(&site, &prod).await;
    site.repo.commit();
    let mut served = site.served(1).await;
    crate::support::until("the first release", async || pipeline.unsettled().await.is_empty()).await;
    pipeline.release_one_that_crashes(&served.site);
    served.command("retry --only deploy").await;
    crate::support::until("the crash to be on record", async || {
        pipeline.look().await;
        pipeline.crashing[&1]
    })
    .await;
    pipeline.promote_newest(&served.site);
    let (commit, _) = served.push().await;
    served.bot.hears("results.deploy", json!({"commit": commit, "status": "waiting"})).await;
    served.workers[0].process.kill();
    pipeline.look().await;
    assert!(pipeline.breaches().is_empty());

    prod.patch("configmaps/version", json!({"data": {"number": "1"}})).await;
    pipeline.look().await;
    pipeline.release(&served.site);
    prod.patch("configmaps/version", json!({"data": {"number": "2"}})).await;
    prod.patch("secrets/db", json!({"stringData": {"password": "another"}})).await;
    prod.create("jobs", job("migrate-0")).await;
    pipeline.store.delete("persistentvolumeclaims/disk").await;
    pipeline.store.delete("").await;
    pipeline.look().await;
    let found = pipeline.breaches().join("\n");
    for words in
        ["passed the gate early", "had crashed", "ran twice", "generated value", "the claim was", "its namespace was"]
    {
        assert!(found.contains(words), "{words}: {found}");
    }
}
