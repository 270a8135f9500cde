//! What the cluster is asked, and what is made of its answers.

use std::sync::{Arc, Mutex};

use axum::{Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{SAAS, config_map, deployed, gist, plan, publish, read_token_from_vault, shop};
use crate::support::{eventually, kube::Kube, listener::listen_tls, site::Site};

#[tokio::test]
async fn an_update_shows_its_fields_and_not_even_apply_writes() {
    let (site, namespace) = shop().await;
    assert_eq!(gist(&plan(&site, &[]).await), "planned: create web; ");

    let web = |replicas: u32, tag: u32| {
        let container = json!({"name": "web", "image": format!("images.example.com/acme/web:{tag}"), "resources": {"limits": {"memory": "1024Mi"}}});
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}})
    };
    let mut live = deployed(web(1, 1));
    live["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "injected", "image": "proxy"}));
    let live = namespace.create("deployments", live).await;
    publish(&site, json!([web(1, 1)]));
    assert_eq!(gist(&plan(&site, &[]).await), "in-sync: ; ");

    publish(&site, json!([web(3, 2)]));
    let report = site.run(&["apply", "--json"]).await.reports().remove(0);
    let image = json!({"field": "spec.template.spec.containers[0].image", "old": "images.example.com/acme/web:1", "new": "images.example.com/acme/web:2"});
    assert_eq!(report["actions"][0]["diff"], json!([{"field": "spec.replicas", "old": "1", "new": "3"}, image]));
    assert_eq!((&report["status"], &report["dry_run"]), (&json!("planned"), &json!(true)));
    assert_eq!(namespace.get("deployments/web").await.unwrap(), live);
}

#[tokio::test]
async fn a_real_webhook_gives_each_object_its_own_verdict() {
    let (site, namespace) = shop().await;
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let review = post(async move |body: String| {
        let request = body.parse::<Value>().unwrap()["request"].take();
        log.lock().unwrap().push(request["dryRun"].clone());
        let patch = BASE64_STANDARD
            .encode(json!([{"op": "add", "path": "/metadata/labels", "value": {"stamped": "yes"}}]).to_string());
        let mut response = match request["name"].as_str().unwrap() {
            "denied" | "door" => {
                json!({"allowed": false, "status": {"message": format!("not on Fridays: {}", request["object"]["data"]["k"])}})
            }
            "warned" => json!({"allowed": true, "warnings": ["mind the \"gap\""]}),
            _ => json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}),
        };
        response["uid"] = request["uid"].clone();
        (
            [("content-type", "application/json")],
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string(),
        )
    });
    let tls = &namespace.kube.tls;
    let hook = json!({
        "name": "fridays.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun",
        "clientConfig": {"url": listen_tls(Router::new().fallback(review), tls).await, "caBundle": BASE64_STANDARD.encode(std::fs::read(&tls.ca).unwrap())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps", "secrets"], "operations": ["CREATE", "UPDATE"]}],
    });
    let mut stamped = deployed(config_map("stamped", json!({})));
    stamped["metadata"]["labels"] = json!({"stamped": "yes"});
    namespace.create("configmaps", stamped).await;
    namespace.create("configmaps", deployed(config_map("leftover", json!({})))).await;
    namespace
        .kube
        .create(
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
            json!({"metadata": {"name": namespace.name}, "webhooks": [hook]}),
        )
        .await;

    let door =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "door"}, "stringData": {"k": "marker-door"}});
    publish(
        &site,
        json!([
            config_map("denied", json!({"k": "v"})),
            config_map("warned", json!({})),
            config_map("stamped", json!({})),
            door
        ]),
    );
    let expected = "rejected: create warned; admission-denied, server-warning, admission-denied";
    let report = eventually("the webhook to take effect", async || {
        Some(plan(&site, &[]).await).filter(|report| gist(report) == expected)
    })
    .await;
    let messages: Vec<_> = (0..3).map(|index| report["findings"][index]["message"].as_str().unwrap()).collect();
    assert!(
        messages[0].ends_with("not on Fridays: \"v\"") && messages[1].ends_with("mind the \"gap\""),
        "{messages:?}"
    );
    assert_eq!(messages[2], "Secret/door is refused: 400, webhook \"fridays.example.com\"");
    assert!(heard.lock().unwrap().iter().all(|dry_run| *dry_run == true));
}

#[tokio::test]
async fn neither_the_new_nor_the_old_value_of_a_secret_parameter_is_shown() {
    let (site, namespace) = shop().await;
    read_token_from_vault(&site, "secret/shop/api");
    namespace
        .create("configmaps", deployed(config_map("settings", json!({"url": "db://marker-old", "gone": "marker-old"}))))
        .await;
    let mut misspelt = config_map("misspelt", json!({}));
    namespace.create("configmaps", deployed(config_map("misspelt", json!({"k": "marker-old"})))).await;
    misspelt["dta"] = json!("${TOKEN_KEY}");
    publish(&site, json!([config_map("settings", json!({"url": "db://${TOKEN_KEY}"})), misspelt]));

    let report = plan(&site, &[]).await;
    assert_eq!(gist(&report), "rejected: update settings; invalid-object");
    assert_eq!(
        report["actions"][0]["diff"],
        json!([{"field": "data.gone", "old": "(hidden)"}, {"field": "data.url", "old": "(hidden)", "new": "(hidden)"}])
    );
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("unknown field \"dta\""));
}

#[tokio::test]
async fn only_its_own_leftovers_are_pruned_and_never_after_an_empty_rendering() {
    let (site, namespace) = shop().await;
    let mut child = deployed(config_map("child", json!({})));
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Widget", "name": "w", "uid": "1"}]);
    let mut foreign = deployed(config_map("foreign", json!({})));
    foreign["metadata"]["annotations"]["qontract.caller_name"] = json!("other");
    for object in [deployed(config_map("leftover", json!({}))), child, foreign] {
        namespace.create("configmaps", object).await;
    }
    assert_eq!(gist(&plan(&site, &[]).await), "planned: create web, delete leftover; not-pruned");
    publish(&site, json!([]));
    assert_eq!(gist(&plan(&site, &[]).await), "rejected: ; nothing-rendered");
}

#[tokio::test]
async fn a_broken_api_group_fails_only_its_own_objects() {
    let namespace = Kube::start().await.namespace().await;
    let site = Site { only: vec!["deploy-validation"], ..Site::on(&namespace).await };
    let spec = json!({"group": "gone.example.com", "version": "v1", "groupPriorityMinimum": 9, "versionPriority": 9, "insecureSkipTLSVerify": true, "service": {"namespace": "none", "name": "none"}});
    namespace
        .kube
        .create(
            "/apis/apiregistration.k8s.io/v1/apiservices",
            json!({"metadata": {"name": "v1.gone.example.com"}, "spec": spec}),
        )
        .await;
    site.repo.replace(SAAS, "[ConfigMap,", "[Service, ConfigMap,");
    let service = |api_version| json!({"apiVersion": api_version, "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    publish(&site, json!([service("v1"), service("gone.example.com/v1")]));
    eventually("the group to be listed", async || {
        (gist(&plan(&site, &[]).await) == "failed: create web; discovery-incomplete, unreachable").then_some(())
    })
    .await;
}

#[tokio::test]
async fn ordinary_oddities_of_a_manifest_get_the_verdict_of_the_deploy() {
    let (site, namespace) = shop().await;
    site.repo.replace(SAAS, "managedResourceTypes:", "managedResourceTypes: [ConfigMap, Service]\nunused:");
    let service = |address: &str| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": 30777}]}});
    let live = namespace.create("services", deployed(service(""))).await;
    let other_address = format!("{}.9", live["spec"]["clusterIP"].as_str().unwrap().rsplit_once('.').unwrap().0);

    let mut bare = config_map("bare", json!({"k": "v"}));
    let mut annotated = deployed(bare.clone());
    annotated["metadata"]["annotations"]["of-another-tool"] = "yes".into();
    namespace.create("configmaps", annotated).await;
    bare["metadata"]["annotations"] = Value::Null;

    publish(&site, json!([service(&other_address), bare, config_map("a/b", json!({}))]));
    site.service
        .write(
            "template.yml",
            std::fs::read_to_string(site.service.path.join("template.yml"))
                .unwrap()
                .replace(r#""k":"#, r#""k":"first","k":"#),
        )
        .commit();
    assert_eq!(gist(&plan(&site, &[]).await), "rejected: replace web; invalid-object, recreated");
}
