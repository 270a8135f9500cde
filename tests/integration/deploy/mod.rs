//! Deploys and their validation against a real kube-apiserver, git and helm.

mod cluster;
mod code_token;
mod compositions;
mod crashes;
mod gates;
mod hand_over;
mod ownership;
mod pruning;
mod reading;
mod refused;
mod registries;
mod replacing;
mod rollouts;
mod rules;
mod sources;
mod trust;
mod undoing;
mod updates;
mod wakes;
pub mod writes;

use serde_json::{Value, json};

use crate::support::{
    kube::{Kube, Namespace},
    site::{Site, api_values},
};

pub const SAAS: &str = "services/shop/saas.yml";

/// The example, with the Secret that its Deployment needs.
pub async fn shop() -> (Site, Namespace) {
    let namespace = Kube::shared().await.namespace().await;
    namespace.create("secrets", json!({"metadata": {"name": "api"}, "stringData": api_values()})).await;
    (Site { only: vec!["deploy-validation"], ..Site::on(&namespace).await }, namespace)
}

/// Replaces the service's template with one that has these objects, and the parameter `TOKEN_KEY`.
pub fn publish(site: &Site, objects: Value) -> String {
    site.service
        .write(
            "template.yml",
            json!({"kind": "Template", "parameters": [{"name": "TOKEN_KEY"}], "objects": objects}).to_string(),
        )
        .commit()
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// As the deploy of the example's saas file leaves it.
pub fn deployed(mut object: Value) -> Value {
    object["metadata"]["annotations"] = json!({
        "qontract.integration": "openshift-saas-deploy", "qontract.integration_version": "0.1.0", "qontract.caller_name": "web",
        "qontract.sha256sum": "0", "kubectl.kubernetes.io/last-applied-configuration": object.to_string(),
    });
    object
}

fn read_token_from_vault(site: &Site, path: &str) {
    site.repo.replace(
        SAAS,
        "    parameters:\n      TOKEN_KEY: token\n",
        &format!("    secretParameters: [{{name: TOKEN_KEY, secret: {{path: {path}, field: token}}}}]\n"),
    );
}

fn use_helm(site: &Site, chart: Value) {
    site.repo.replace(SAAS, "path: /template.yml", "path: /chart\n  provider: helm");
    let mut metadata = json!({"apiVersion": "v2", "name": "web", "version": "1.0.0"});
    json_patch::merge(&mut metadata, &chart);
    site.service.write("chart/Chart.yaml", metadata.to_string());
    site.service.write("chart/templates/map.yaml", config_map("from-chart", json!({})).to_string()).commit();
}

/// The only report of a `plan`, which holds no secret.
pub async fn plan(site: &Site, flags: &[&str]) -> Value {
    let ran = site.run(&[&["plan", "--json"], flags].concat()).await;
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("marker-"), "{}", ran.stdout);
    let [report] = &ran.reports()[..] else { panic!("{}{}", ran.stdout, ran.stderr) };
    report.clone()
}

/// The gist of the only report of an `apply`, which holds no secret.
pub async fn apply(site: &Site, flags: &[&str]) -> String {
    let ran = site.run(&[&["apply", "--json"], flags].concat()).await;
    assert!(!format!("{}{}", ran.stdout, ran.stderr).to_lowercase().contains("marker-"), "{}", ran.stdout);
    let [report] = &ran.reports()[..] else { panic!("{}{}", ran.stdout, ran.stderr) };
    assert_eq!(ran.code == 4, report["status"] == "held");
    gist(report)
}

pub fn job(name: &str) -> Value {
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "run", "image": "images.example.com/acme/shop:1"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}})
}

/// `STATUS: VERB NAME, …; CODE, …`
pub fn gist(report: &Value) -> String {
    let listed = |field: &str, keys: &[&str]| {
        let words = |item: &Value| keys.iter().map(|key| item[key].as_str().unwrap()).collect::<Vec<_>>().join(" ");
        report[field].as_array().unwrap().iter().map(words).collect::<Vec<_>>().join(", ")
    };
    format!(
        "{}: {}; {}",
        report["status"].as_str().unwrap(),
        listed("actions", &["verb", "name"]),
        listed("findings", &["code"])
    )
}
