//! What must survive when `deploy` replaces, adopts or waits.

use serde_json::{Value, json};

use super::{
    SAAS, apply, config_map, job,
    pruning::{service, settle, web},
    publish,
    writes::deploying,
};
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
    let service = |address: Value| service(json!({"clusterIP": address}));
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

#[tokio::test]
async fn what_an_update_cannot_change_is_replaced() {
    let (site, namespace, _registry) = deploying().await;
    site.repo.replace(SAAS, "Job, ", "Service, Pod, RoleBinding, ");
    let objects = |address: Value, word: &str, role: &str| {
        let mut pod = job("setup")["spec"]["template"].clone();
        pod["spec"]["containers"][0]["args"] = json!([word]);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "setup"}, "spec": pod["spec"]});
        let group = "rbac.authorization.k8s.io";
        let binding = json!({"apiVersion": format!("{group}/v1"), "kind": "RoleBinding", "metadata": {"name": "team"},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role}});
        json!([service(address), pod, binding])
    };
    publish(&site, objects(json!({"clusterIP": "None"}), "up", "view"));
    assert_eq!(apply(&site, &[]).await, "applied: create team, create setup, create web; ");
    publish(&site, objects(json!({}), "seed", "edit"));
    assert!(apply(&site, &[]).await.starts_with("applied: replace team, replace setup, replace web; "));
    assert_ne!(namespace.get("services/web").await.unwrap()["spec"]["clusterIP"], "None");
    assert_eq!(apply(&site, &[]).await, "waiting: ; rollout-under-way");
}

#[tokio::test]
async fn a_stateful_set_that_could_not_converge_is_refused_before_any_write() {
    let (site, namespace, _registry) = deploying().await;
    site.repo.replace(SAAS, "Job, ", "StatefulSet, ");
    let claim = |name: &str, size: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let store = |label: &str, size: &str| {
        let mut set = web("db", label, json!({}));
        set["kind"] = "StatefulSet".into();
        set["spec"]["volumeClaimTemplates"] = json!([claim("data", size)]);
        set
    };
    publish(&site, json!([store("db", "1Gi")]));
    assert_eq!(apply(&site, &[]).await, "applied: create db; ");
    namespace.create("persistentvolumeclaims", claim("data-db-0", "1Gi")).await;
    for set in [store("renamed", "1Gi"), store("db", "2Gi")] {
        publish(&site, json!([config_map("a", json!({})), set]));
        assert_eq!(apply(&site, &[]).await, "rejected: ; immutable-field");
    }
}

#[tokio::test]
async fn the_old_pods_of_a_deployment_that_recreates_are_gone_before_its_successor_exists() {
    let (site, namespace, _registry) = deploying().await;
    let _controllers = namespace.kube.controllers();
    let single = |label: &str| {
        let mut deployment = web("web", label, json!({}));
        deployment["spec"]["strategy"] = json!({"type": "Recreate"});
        json!([deployment])
    };
    publish(&site, single("old"));
    settle(&site, &namespace).await;
    publish(&site, single("new"));
    until("the replacement", async || apply(&site, &[]).await.starts_with("applied")).await;
    let pods = namespace.get("pods").await.unwrap();
    assert!(pods["items"].as_array().unwrap().iter().all(|pod| pod["metadata"]["labels"]["app"] == "new"));
}

#[tokio::test]
async fn a_job_is_not_collected_before_its_outcome_is_on_record() {
    let (site, namespace, _registry) = deploying().await;
    let mut brief = job("run");
    brief["spec"]["ttlSecondsAfterFinished"] = 0.into();
    publish(&site, json!([brief]));
    let lifetime = async || namespace.get("jobs/run").await.unwrap()["spec"]["ttlSecondsAfterFinished"].clone();
    assert_eq!(apply(&site, &[]).await, "applied: create run; ");
    assert_eq!((apply(&site, &[]).await, lifetime().await), ("waiting: ; rollout-under-way".into(), json!(86400)));
    namespace.end_job("run", true).await;
    assert_eq!((apply(&site, &[]).await, lifetime().await), ("in-sync: ; ".into(), json!(0)));
    namespace.delete("jobs/run?propagationPolicy=Background").await;
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");
}
