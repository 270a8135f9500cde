//! What `deploy` writes, with a real registry.

use serde_json::{Value, json};

use super::{SAAS, apply, config_map, gist, job, plan, publish, shop};
use crate::{
    manifests::token_with,
    support::{
        kube::{Kube, Namespace},
        registry::Registry,
        repo::Repo,
        shop::{Shop, release},
        site::Site,
        until,
    },
};

pub async fn deploying() -> (Site, Namespace, Registry) {
    let (site, namespace) = shop().await;
    let registry = Registry::serving(&site).await;
    registry.build("1").await;
    site.repo.replace(SAAS, "Deployment, Secret]", "Deployment, Secret, Job, PersistentVolumeClaim]").commit();
    (Site { only: vec!["deploy"], ..site }, namespace, registry)
}

#[tokio::test]
async fn a_branch_waits_for_its_image_whose_digest_then_stays() {
    let (site, namespace, registry) = deploying().await;
    site.vault.write("clusters/prod", json!({"token": token_with(&namespace, &["trueup-deploy"]).await})).await;
    site.repo.replace(SAAS, "TOKEN_KEY: token", "REGISTRY_IMG: images.example.com/acme/shop");
    let template = json!({"kind": "Template", "parameters": [{"name": "IMAGE_DIGEST"}], "objects": [config_map("a", json!({"k": "${IMAGE_DIGEST}"}))]});
    let commit = site.service.write("template.yml", template.to_string()).commit();
    assert_eq!(apply(&site, &[]).await, "waiting: ; image-not-found");
    let digest = registry.build(&commit[..7]).await;
    assert_eq!(apply(&site, &[]).await, "applied: create a; ");
    registry.build(&commit[..7]).await;
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");
    assert_eq!(namespace.get("configmaps/a").await.unwrap()["data"]["k"], digest);

    let commit = release(&site, "never-built", &[]);
    site.repo.replace(SAAS, "ref: main", &format!("ref: {commit}"));
    assert_eq!(apply(&site, &[]).await, "rejected: ; image-not-found");
    site.vault.write("shop/pull", json!({"user": "robot", "token": "marker-wrong"})).await;
    assert_eq!(apply(&site, &[]).await, "failed: ; unauthorized");
}

#[tokio::test]
async fn nothing_is_written_beside_an_error_and_a_claim_goes_only_with_an_approval() {
    let (site, namespace, _registry) = deploying().await;
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    publish(&site, json!([config_map("a", json!({})), config_map("b", json!({"no key": ""}))]));
    assert_eq!(apply(&site, &[]).await, "rejected: ; invalid-object");
    assert_eq!((namespace.get("configmaps/a").await, namespace.record().await), (None, Value::Null));

    publish(&site, json!([job("run"), claim, config_map("a", json!({}))]));
    assert_eq!(apply(&site, &[]).await, "applied: create a, create disk, create run; ");
    namespace.delete("jobs/run?propagationPolicy=Background").await;
    publish(&site, json!([job("run"), config_map("a", json!({}))]));
    assert_eq!(apply(&site, &[]).await, "held: delete disk; deletions-held");
    assert_eq!(apply(&site, &["--approve-deletions"]).await, "applied: delete disk; ");
    assert_eq!(apply(&site, &[]).await, "rejected: ; rollout-failed");

    let record = namespace.record().await.to_string();
    namespace.patch("configmaps/trueup-deploy-web", json!({"data": {"record": r#"{"version": 2}"#}})).await;
    assert_eq!(apply(&site, &[]).await, "rejected: ; invalid-record");
    namespace.patch("configmaps/trueup-deploy-web", json!({"data": {"record": record}})).await;
    site.repo.replace(SAAS, "ref: main", "ref: main\n    delete: true");
    assert_eq!((apply(&site, &[]).await, namespace.record().await), ("applied: delete a; ".into(), Value::Null));
}

#[tokio::test]
async fn a_charts_delete_hook_is_left_alone_and_a_random_chart_is_refused() {
    let (site, _namespace, _registry) = deploying().await;
    let mut hook = config_map("hook", json!({}));
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-delete"});
    site.service.write("chart/templates/hook.yaml", hook.to_string());
    super::use_helm(&site, json!({}));
    assert_eq!(apply(&site, &[]).await, "applied: create from-chart; not-managed");
    site.service
        .write(
            "chart/templates/hook.yaml",
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  k: x{{ randAlpha 20 }}",
        )
        .commit();
    assert_eq!(apply(&site, &[]).await, "rejected: ; render-error");
}

#[tokio::test]
async fn a_deployment_with_a_new_selector_is_replaced_while_its_old_pods_serve() {
    let shop = Shop::start(&["deploy"]).await;
    let (service, count) = (&shop.served.site.service, async || {
        shop.prod.get("replicasets").await.unwrap()["items"].as_array().unwrap().len()
    });
    let commit = service.write("template.yml", service.read("template.yml").replace("\"app\"", "\"name\"")).commit();
    shop.served.command("retry --only deploy").await;
    until("the old and the new ReplicaSet", async || count().await == 2).await;
    shop.prod.comes_to_run(&commit).await;
    assert_eq!(count().await, 1);
}

#[tokio::test]
async fn a_merge_request_may_bring_a_namespace_its_secret_and_its_first_deploy_together() {
    let namespace = Kube::shared().await.plan_namespace();
    let site = Site { only: vec!["deploy-validation"], ..Site::on(&namespace).await };
    let files = [SAAS, "services/shop/prod.yml"].map(|file| (file, site.repo.read(file)));
    site.repo.write(SAAS, "").write("services/shop/prod.yml", "").commit();
    files.iter().fold(&site.repo, |repo, (file, text)| repo.write(file, text));
    let report = plan(&site, &["--since", "HEAD"]).await;
    assert!(
        report["status"] == "planned"
            && report["findings"].as_array().unwrap().iter().all(|found| found["code"] == "not-dry-run"),
        "{report}"
    );

    let other = Repo::service(site.folder.path().join("new"));
    site.file(".gitconfig", &format!("[url {:?}]\ninsteadOf = https://127.0.0.1:1/acme/new\n", other.url()));
    site.repo.replace(SAAS, "acme/shop\n", "acme/new\n");
    let report = plan(&site, &["--since", "HEAD"]).await;
    assert!(gist(&report).starts_with("planned: create"), "{report}");
    std::fs::remove_dir_all(&other.path).unwrap();
    assert_eq!(gist(&plan(&site, &["--since", "HEAD"]).await), "in-sync: ; unlisted-source, not-read");

    site.repo.replace("services/shop/prod.yml", "secret/shop/api", "secret/shop/apo");
    let site = Site { only: vec!["secret-sync"], ..site };
    assert_eq!(gist(&plan(&site, &["--since", "HEAD"]).await), "rejected: ; vault-not-found");
}
