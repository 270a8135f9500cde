//! Writes, replacements, pruning and restarts, through `apply`.

use serde_json::json;

use super::{SHOP, extend_entries, least_rules, mounting, shop, verdict};
use crate::support::site::{Ran, api_values};

#[tokio::test]
async fn values_of_any_type_and_size_arrive_and_a_second_apply_writes_nothing() {
    let (site, namespace) = shop().await;
    let large = "x".repeat(300_000);
    site.vault.write("shop/api", json!({"id": 31415926535u64, "on": false, "map": {"a": [1]}, "none": null, "b_QB64": "aG\nk=", "large": large})).await;
    assert_eq!(verdict(&site, "plan").await, "planned");
    assert!(namespace.values("api").await.is_null());

    assert_eq!(verdict(&site, "apply").await, "applied");
    let expected =
        json!({"id": "31415926535", "on": "false", "map": "{\"a\":[1]}", "none": "", "b": "hi", "large": large});
    assert!(namespace.values("api").await == expected);
    let written = namespace.get("secrets/api").await;
    assert_eq!(verdict(&site, "apply").await, "in-sync");
    assert!(namespace.get("secrets/api").await == written);
}

#[tokio::test]
async fn an_entry_fails_alone_and_stops_the_pruning_until_it_is_mended() {
    let (site, namespace) = shop().await;
    site.repo.replace(SHOP, "secret/shop/api\n", "secret/shop/api\n  name: retired\n");
    verdict(&site, "apply").await;
    site.repo.replace(SHOP, "  name: retired\n", "");
    extend_entries(&site, "- {provider: vault-secret, path: secret/shop/mail, version: 2}\n");
    for password in ["marker-old", "marker-new"] {
        site.vault.write("shop/mail", json!({"password": password})).await;
    }
    site.vault.post("secret/delete/shop/mail", json!({"versions": [2]})).await;

    assert_eq!(verdict(&site, "apply").await, "rejected vault-not-found");
    assert_eq!([namespace.values("api").await, namespace.values("retired").await], [api_values(), api_values()]);
    assert!(namespace.values("mail").await.is_null());

    site.vault.post("secret/undelete/shop/mail", json!({"versions": [2]})).await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    assert!(namespace.values("retired").await.is_null());
}

#[tokio::test]
async fn a_replacement_is_tried_on_the_server_before_anything_is_deleted() {
    let (site, namespace) = shop().await;
    verdict(&site, "apply").await;
    namespace.patch("secrets/api", json!({"immutable": true, "metadata": {"labels": {"backup": "daily"}}})).await;
    site.vault.write("shop/api", json!({"token": "marker-next"})).await;
    let sound = site.repo.read(SHOP);

    extend_entries(&site, &format!("  annotations: {{oversized: {}}}\n", "x".repeat(300_000)));
    assert_eq!(verdict(&site, "apply").await, "rejected invalid-secret");
    assert_eq!(namespace.values("api").await, api_values());

    site.repo.write(SHOP, sound);
    assert_eq!(site.run(&["apply", "--json"]).await.reports()[0]["actions"][0]["verb"], "replace");
    assert_eq!(namespace.values("api").await, json!({"token": "marker-next"}));
    assert_eq!(namespace.get("secrets/api").await.unwrap()["metadata"]["labels"]["backup"], "daily");
}

#[tokio::test]
async fn new_data_restart_every_kind_of_user_once_even_after_a_failed_try() {
    let (site, namespace) = shop().await;
    extend_entries(&site, "  annotations: {qontract.recycle: 'true'}\n");
    let variable = json!({"name": "init", "image": "app", "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}}]});
    let users = [
        ("deployments", "mounts", mounting("api")),
        (
            "deployments",
            "imports",
            json!({"containers": [{"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": "api"}}]}]}),
        ),
        (
            "statefulsets",
            "projects",
            json!({"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "api"}}]}}]}),
        ),
        ("daemonsets", "starts", json!({"initContainers": [variable]})),
    ];
    for (plural, name, pod) in users.iter().cloned().chain([("deployments", "other", mounting("other"))]) {
        namespace.workload(plural, name, pod).await;
    }

    let mut rules = least_rules();
    rules[1]["resources"] = json!(["deployments", "daemonsets"]);
    site.vault.write("clusters/prod", json!({"token": namespace.service_account("narrow", rules).await})).await;
    assert_eq!(verdict(&site, "apply").await, "failed restarted restarted unauthorized restarted");

    site.vault.write("clusters/prod", json!({"token": namespace.service_account("enough", least_rules()).await})).await;
    assert_eq!(verdict(&site, "apply").await, "in-sync restarted");
    extend_entries(&site, "  labels: {tier: web}\n");
    assert_eq!(verdict(&site, "apply").await, "applied");
    for (plural, name, _) in users {
        assert_eq!(namespace.restarts(&format!("{plural}/{name}")).await, 1, "{name}");
    }
    assert_eq!(namespace.restarts("deployments/other").await, 0);
}

#[tokio::test]
async fn an_alertmanager_configuration_must_be_yaml_and_pass_amtool() {
    let (site, _namespace) = shop().await;
    extend_entries(&site, "  validate_alertmanager_config: true\n");
    let (good, bad) = ("route: {receiver: marker-a}\nreceivers: [{name: marker-a}]\n", "route: {receiver: marker-b}\n");
    for (key, config, has_amtool, expected) in [
        ("other.yaml", good, true, "rejected invalid-secret"),
        ("alertmanager.yaml", "marker-key: 1\nmarker-key: 2\n", true, "rejected invalid-secret"),
        ("alertmanager.yaml", good, false, "failed unreachable"),
        ("alertmanager.yaml", bad, true, "rejected invalid-secret"),
        ("alertmanager.yaml", good, true, "planned"),
    ] {
        site.vault.write("shop/api", json!({key: config})).await;
        let mut plan = site.command(&["plan", "--json"]);
        if !has_amtool {
            plan.env("PATH", site.folder.path());
        }
        let ran = Ran::of(plan).await;
        assert!(ran.verdicts()[0].ends_with(expected) && !ran.stdout.contains("marker-"), "{config}: {}", ran.stdout);
    }
}
