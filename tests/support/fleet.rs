//! One app in a namespace of stage and three of production, on a cluster whose controllers run.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    kube::{Kube, Namespace},
    process::Process,
    registry::Registry,
    repo::SERVICE_URL,
    site::Site,
    until,
};

pub const SAAS: &str = "services/till/saas.yml";
pub const SECRET_PATH: &str = "till/db";
/// A pod crashes if its parameter, its ConfigMap or its Secret holds this when it starts.
pub const WRONG: &str = "wrong";

pub struct Fleet {
    /// Stage, and then production in the order of the waves.
    pub namespaces: Vec<Arc<Namespace>>,
    controllers: Process,
    _kubelets: Vec<AbortOnDropHandle<()>>,
}

/// A site that has only this app, with its first commit made. `waves` are the settings of that table.
pub async fn site(waves: &str) -> (Site, Fleet, Registry) {
    let unused = Kube::start().await.namespace().await;
    let site = Site { only: vec!["deploy", "resources", "secret-sync"], ..Site::on(&unused).await };
    let registry = Registry::serving(&site).await;
    registry.build("1").await;
    site.also_configure(&format!("[waves]\n{waves}\n"));
    site.repo.git(&["rm", "-q", "data/services/shop/saas.yml", "data/services/shop/prod.yml"]);
    let fleet = Fleet::new(&site, &unused.kube).await;
    site.repo.commit();
    (site, fleet, registry)
}

impl Fleet {
    /// Writes the app `till` into the work tree. All three kinds of value start as `0`.
    pub async fn new(site: &Site, kube: &Arc<Kube>) -> Self {
        let mut namespaces = Vec::new();
        for _ in 0..4 {
            namespaces.push(Arc::new(kube.namespace().await));
        }
        // Stage has the last name, so only its phase can put it first.
        namespaces.sort_by(|one, other| one.name.cmp(&other.name));
        namespaces.rotate_right(1);
        let app = json!({"$ref": "/services/till/app.yml"});
        site.repo.write("services/till/app.yml", json!({"$schema": "/app-sre/app-1.yml", "name": "till"}).to_string());
        for (position, namespace) in namespaces.iter().enumerate() {
            let phase = if position == 0 { "stage" } else { "prod" };
            let environment = json!({"$schema": "/app-sre/environment-1.yml", "name": phase, "servicePhase": phase});
            site.repo.write(&format!("services/till/{phase}.yml"), environment.to_string());
            let secret = json!({"provider": "vault-secret", "path": format!("secret/{SECRET_PATH}"), "annotations": {"qontract.recycle": "true"}});
            let file = json!({
                "$schema": "/openshift/namespace-1.yml", "name": namespace.name, "app": app, "cluster": {"$ref": "/clusters/prod.yml"},
                "environment": {"$ref": format!("/services/till/{phase}.yml")}, "managedResourceTypes": ["ConfigMap"],
                "openshiftResources": [secret, {"provider": "resource", "path": "/till.yml"}],
            });
            site.repo.write(&format!("services/till/{position}.yml"), file.to_string());
        }
        Self::set_parameter(site, "0");
        Self::set_resource(site, "0");
        Self::release(site, "0");
        site.vault.write(SECRET_PATH, Self::secret("0")).await;
        let kubelets = namespaces.iter().map(|it| AbortOnDropHandle::new(tokio::spawn(kubelet(it.clone())))).collect();
        Self { namespaces, controllers: kube.controllers(), _kubelets: kubelets }
    }

    /// After an outage of the API server, the controllers would wait for up to a minute before they watch again.
    pub fn restart_controllers(&mut self) {
        self.controllers.kill();
        self.controllers = self.namespaces[0].kube.controllers();
    }

    pub fn set_parameter(site: &Site, value: &str) {
        let target = |position| json!({"namespace": {"$ref": format!("/services/till/{position}.yml")}, "ref": "till"});
        let template = json!({"name": "web", "url": SERVICE_URL, "path": "/till.yml", "targets": Vec::from_iter((0..4).map(target))});
        let saas = json!({
            "$schema": "/app-sre/saas-file-2.yml", "name": "till", "app": {"$ref": "/services/till/app.yml"}, "imagePatterns": ["images.example.com/acme/"],
            "authentication": {"image": {"path": "secret/shop/pull", "field": "all"}},
            "managedResourceTypes": ["Deployment"], "parameters": {"MODE": value}, "resourceTemplates": [template],
        });
        site.repo.write(SAAS, saas.to_string());
    }

    pub fn set_resource(site: &Site, value: &str) {
        let metadata = json!({"name": "settings", "annotations": {"qontract.recycle": "true"}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}});
        site.repo.write("../resources/till.yml", map.to_string());
    }

    /// Commits to the service's branch `till`.
    pub fn release(site: &Site, value: &str) -> String {
        let container = json!({
            "name": "web", "image": "images.example.com/acme/shop:1", "env": [{"name": "MODE", "value": "${MODE}"}, {"name": "CODE", "value": value}],
            "envFrom": [{"secretRef": {"name": "db"}}, {"configMapRef": {"name": "settings"}}],
        });
        let pod = json!({"metadata": {"labels": {"app": "till"}}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "till"}}, "template": pod});
        let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "till"}, "spec": spec});
        let template = json!({"kind": "Template", "parameters": [{"name": "MODE"}], "objects": [web]});
        let commit = site.service.write("till.yml", template.to_string()).commit();
        site.service.git(&["branch", "-f", "till"]);
        commit
    }

    pub fn secret(value: &str) -> Value {
        json!({"value": format!("marker-{value}")})
    }

    /// What each namespace has of `what`, which is `parameter`, `code`, `resource` or `secret`. The last ones are read
    /// first, so an earlier wave is never shown older than a later one.
    pub async fn has(&self, what: &str) -> Vec<String> {
        let mut found = Vec::new();
        for namespace in self.namespaces.iter().rev() {
            found.insert(0, value(namespace, what).await);
        }
        found
    }

    pub async fn comes_to_have(&self, what: &str, values: &str) {
        until(&format!("the {what} to be {values}"), async || self.has(what).await.join(" ") == values).await;
    }

    pub async fn is_healthy(&self) -> bool {
        for namespace in &self.namespaces {
            let live = namespace.get("deployments/till").await.unwrap_or_default();
            let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|count| &live["status"][count]);
            if counts != [&json!(1); 3] || live["status"]["observedGeneration"] != live["metadata"]["generation"] {
                return false;
            }
        }
        true
    }
}

async fn value(namespace: &Namespace, what: &str) -> String {
    let variable = async |position: usize| {
        let live = namespace.get("deployments/till").await.unwrap_or_default();
        live["spec"]["template"]["spec"]["containers"][0]["env"][position]["value"].clone()
    };
    let found = match what {
        "parameter" => variable(0).await,
        "code" => variable(1).await,
        "resource" => namespace.get("configmaps/settings").await.unwrap_or_default()["data"]["value"].clone(),
        _ => namespace.values("db").await["value"].clone(),
    };
    found.as_str().unwrap_or("-").trim_start_matches("marker-").into()
}

async fn kubelet(namespace: Arc<Namespace>) {
    loop {
        let pods = namespace.get("pods").await.unwrap_or_default();
        for pod in pods["items"].as_array().into_iter().flatten().filter(|pod| pod["status"]["phase"] == "Pending") {
            let (resource, secret) = (value(&namespace, "resource").await, value(&namespace, "secret").await);
            let inputs = format!("{} {resource} {secret}", pod["spec"]["containers"][0]["env"]);
            namespace.start_pod(pod, !inputs.contains(WRONG)).await;
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
}
