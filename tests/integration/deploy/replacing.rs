//! What must survive when `deploy` replaces, adopts or waits.

use serde_json::{Value, json};

use super::{SAAS, apply, config_map, job, publish, writes::deploying};
use crate::support::{
    shop::{Shop, release},
    until,
};

fn quota(limit: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "limits"}, "spec": {"hard": {"services": limit}}})
}

#[tokio::test]
async fn a_replacement_that_needs_a_larger_quota_is_still_a_deletion() {
    let (site, namespace, _registry) = deploying().await;
    site.repo.replace(SAAS, "Job, ", "Service, ResourceQuota, ");
    let service = |address: Value| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"clusterIP": address, "ports": [{"port": 80}]}});
    publish(&site, json!([quota("1"), service(json!(""))]));
    assert_eq!(apply(&site, &[]).await, "applied: create limits, create web; ");
    let full = json!({"hard": {"services": "1"}, "used": {"services": "1"}});
    namespace.patch("resourcequotas/limits/status", json!({"status": full})).await;
    publish(&site, json!([quota("2"), service(json!("None"))]));
    site.also_configure("brake.max_deletions = 0\n");
    assert_eq!(apply(&site, &[]).await, "held: update limits, replace web; not-dry-run, deletions-held");
}

#[tokio::test]
async fn a_job_that_the_server_adds_to_runs_once() {
    let (site, _namespace, _registry) = deploying().await;
    let mut once = job("run");
    once["spec"]["template"]["metadata"] = json!({"labels": null});
    publish(&site, json!([once]));
    assert_eq!(apply(&site, &[]).await, "applied: create run; ");
    assert_eq!(apply(&site, &[]).await, "waiting: ; rollout-under-way");
}

#[tokio::test]
async fn a_successor_keeps_the_size_that_the_manifest_leaves_open() {
    let (site, namespace, _registry) = deploying().await;
    release(&site, "1", &[]);
    let template = site.service.read("template.yml").replace("\"replicas\":1,", "");
    site.service.write("template.yml", &template).commit();
    assert_eq!(apply(&site, &[]).await, "applied: create web; ");
    namespace.patch("deployments/web", json!({"spec": {"replicas": 7}})).await;
    let _controllers = namespace.kube.controllers();
    site.service.write("template.yml", template.replace("\"app\"", "\"name\"")).commit();
    assert_eq!(apply(&site, &[]).await, "applied: replace web; recreated");
    assert_eq!(namespace.get("deployments/web").await.unwrap()["spec"]["replicas"], 7);
}

#[tokio::test]
async fn a_renamed_saas_file_keeps_its_generated_values() {
    let (site, namespace, _registry) = deploying().await;
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "${PW}"}});
    let parameter = json!({"name": "PW", "generate": "expression", "from": "[a-z]{20}"});
    let template = json!({"kind": "Template", "parameters": [parameter], "objects": [secret]});
    site.service.write("template.yml", template.to_string()).commit();
    assert_eq!(apply(&site, &[]).await, "applied: create db; ");
    let before = namespace.values("db").await;
    site.repo.replace(SAAS, "name: web\n\n", "name: renamed\n\n");
    assert_eq!(apply(&site, &[]).await, "applied: update db; adopted");
    assert_eq!(namespace.values("db").await, before);
}

#[tokio::test]
async fn a_held_deletion_is_still_held_after_a_wait_for_an_image() {
    let mut shop = Shop::start(&["deploy"]).await;
    let maps = Vec::from_iter((0..12).map(|number| config_map(&format!("m{number}"), json!({}))));
    let commit = shop.push("1", &maps).await;
    shop.prod.comes_to_run(&commit).await;
    let comes_to = async |shop: &Shop, status: &str| {
        until(status, async || shop.served.command("status").await.stdout.contains(&format!("1 {status}"))).await
    };
    shop.push("1", &[]).await;
    comes_to(&shop, "held").await;
    shop.push("not-built", &[]).await;
    comes_to(&shop, "waiting").await;
    shop.served.site.repo.resize(4);
    shop.served.push().await;
    // Five would pass the brake by themselves.
    shop.push("1", &maps[5..]).await;
    comes_to(&shop, "held").await;
    assert!(shop.prod.get("configmaps/m0").await.is_some());
}
