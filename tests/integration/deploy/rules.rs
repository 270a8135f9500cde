//! The rules about single objects and about a saas file's data, each with the code that it gives.

use serde_json::{Value, json};

use super::{SAAS, config_map, deployed, gist, plan, publish, shop};
use crate::support::site::Site;

fn with_metadata(mut object: Value, metadata: Value) -> Value {
    json_patch::merge(&mut object["metadata"], &metadata);
    object
}

#[tokio::test]
async fn each_fault_of_an_object_has_its_code() {
    let (site, namespace) = shop().await;
    let (map, mut theirs) = (config_map("a", json!({})), deployed(config_map("theirs", json!({}))));
    theirs["metadata"]["annotations"]["qontract.caller_name"] = json!("rival");
    namespace.create("configmaps", theirs).await;
    site.repo.write("rival.yml", "{$schema: /app-sre/saas-file-2.yml, name: rival}");
    site.repo.replace(SAAS, "Secret]", "Secret, PriorityClass]");
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1});
    for (objects, expected) in [
        (json!([map, map]), "rejected: ; duplicate-object"),
        (json!([with_metadata(map.clone(), json!({"namespace": "${TOKEN_KEY}"}))]), "rejected: ; wrong-namespace"),
        (
            json!([map, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}}]),
            "planned: create a; not-managed",
        ),
        (json!([config_map("theirs", json!({}))]), "rejected: ; owned-by-other"),
        (json!([class]), "rejected: ; cluster-scoped"),
    ] {
        publish(&site, objects);
        assert_eq!(gist(&plan(&site, &[]).await), expected);
    }

    publish(&site, json!([map]));
    site.repo.replace(SAAS, "TOKEN_KEY: token", "TOKEN_KEY: null");
    site.repo.replace("services/shop/prod.yml", &namespace.name, "not-there-yet");
    assert_eq!(gist(&plan(&site, &[]).await), "planned: create a; suspect-parameter, not-dry-run");
}

#[tokio::test]
async fn a_kind_of_two_groups_a_blocked_image_and_another_apps_namespace_are_rejected() {
    let (site, namespace) = shop().await;
    let has = async |site: &Site, code: &str| assert!(gist(&plan(site, &[]).await).contains(code), "{code}");
    for group in ["one", "two"] {
        namespace.kube.define(&format!("{group}.example.com/v1"), "Twin", "Namespaced").await;
    }
    site.repo.replace(SAAS, "Secret]", "Secret, Twin]");
    crate::support::until("discovery", async || gist(&plan(&site, &[]).await).contains("ambiguous-kind")).await;
    site.repo.replace(
        "settings.yml",
        "name: settings",
        "name: settings\nimagePatternsBlockRules: [{imagePatterns: [images.example.com]}]",
    );
    has(&site, "image-blocked").await;
    site.repo.write("other.yml", "{$schema: /app-sre/app-1.yml, name: other}");
    site.repo.replace(SAAS, "/services/shop/app.yml", "/other.yml\nvalidateTargetsInApp: true");
    has(&site, "target-outside-app").await;
}

#[tokio::test]
async fn a_rollout_with_an_unreadable_annotation_says_so() {
    let (site, namespace) = shop().await;
    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let mut web = deployed(
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": pod}}),
    );
    web["metadata"]["annotations"]["krane.shopify.io/timeout-override"] = json!("soon");
    namespace.create("deployments", web).await;
    let site = Site { only: vec!["rollout-status"], ..site };
    assert_eq!(gist(&plan(&site, &[]).await), "waiting: ; rollout-under-way, invalid-annotation");
}

fn service(name: &str, ports: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"type": "NodePort", "ports": ports}})
}

fn web(pod: Value) -> Value {
    let mut spec = json!({"containers": [{"name": "web", "image": "images.example.com/acme/web"}]});
    json_patch::merge(&mut spec, &pod);
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": spec}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

#[tokio::test]
async fn objects_are_judged_as_the_cluster_will_be_and_as_oc_will_really_apply_them() {
    let (site, namespace) = shop().await;
    site.repo.replace(SAAS, "Secret]", "Secret, Service]");
    let (map, port) =
        (config_map("a", json!({})), |number: u32| json!([{"name": "a", "port": 80, "nodePort": number}]));
    let unnamed = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "hook-"}});
    let driver = json!({"volumes": [{"name": "v", "csi": {"driver": "d", "nodePublishSecretRef": {"name": "login"}}}]});
    let trust = with_metadata(
        config_map("trust", json!({})),
        json!({"labels": {"config.openshift.io/inject-trusted-cabundle": "true"}}),
    );
    let trusting = json!({"volumes": [{"name": "v", "configMap": {"name": "trust", "items": [{"key": "ca-bundle.crt", "path": "p"}]}}]});
    for (objects, expected) in [
        (json!([map, unnamed]), "planned: create a; not-managed"),
        (json!([map, {"approvers": []}]), "rejected: ; render-error"),
        (json!([service("one", port(31_411)), service("two", port(31_411))]), "rejected: create one; invalid-object"),
        (json!([web(driver)]), "rejected: ; missing-reference"),
        (json!([trust, web(trusting)]), "planned: create trust, create web; "),
    ] {
        publish(&site, objects);
        assert_eq!(gist(&plan(&site, &[]).await), expected);
    }

    let held = with_metadata(service("one", port(31_412)), json!({"finalizers": ["example.com/ours"]}));
    namespace.create("services", deployed(held.clone())).await;
    namespace
        .patch("services/one", json!({"metadata": {"finalizers": ["example.com/theirs", "example.com/ours"]}}))
        .await;
    let two_protocols = json!([port(31_412)[0], {"name": "b", "port": 80, "protocol": "UDP"}]);
    for (objects, expected) in [
        (json!([held]), "in-sync: ; "),
        (
            json!([service("one", port(31_413)), service("two", port(31_412))]),
            "planned: update one, create two; not-dry-run",
        ),
        (json!([service("one", two_protocols)]), "planned: update one; apply-differs"),
    ] {
        publish(&site, objects);
        assert_eq!(gist(&plan(&site, &[]).await), expected);
    }
}

#[tokio::test]
async fn a_charts_metadata_keeps_the_types_that_helm_gives_it() {
    let (site, _namespace) = shop().await;
    super::use_helm(&site, json!({}));
    site.service.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\nappVersion: 1:30\n");
    site.service
        .write(
            "chart/templates/map.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'v{{ .Chart.AppVersion | replace \":\" \"-\" }}'}}",
        )
        .commit();
    assert_eq!(gist(&plan(&site, &[]).await), "planned: create v1-30; ");
}
