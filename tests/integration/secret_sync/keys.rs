//! No key of a live Secret is lost by a slip.

use serde_json::json;

use super::{SHOP, mounting, shop, verdict};
use crate::support::site::api_values;

#[tokio::test]
async fn an_empty_vault_version_is_refused() {
    let (site, namespace) = shop().await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    site.vault.write("shop/api", json!({})).await;
    assert_eq!(verdict(&site, "apply").await, "rejected empty-source");
    assert_eq!(namespace.values("api").await, api_values());
}

#[tokio::test]
async fn adopting_a_secret_keeps_the_keys_that_vault_lacks() {
    let (site, namespace) = shop().await;
    namespace
        .create("secrets", json!({"metadata": {"name": "api"}, "stringData": {"token": "old", "extra": "kept"}}))
        .await;
    assert!(verdict(&site, "apply").await.starts_with("applied"));
    site.vault.write("shop/api", json!({"token": "marker-next"})).await;
    assert!(verdict(&site, "apply").await.starts_with("applied"));
    assert_eq!(namespace.values("api").await, json!({"token": "marker-next", "extra": "kept"}));
    assert!(verdict(&site, "plan").await.starts_with("in-sync"));
}

#[tokio::test]
async fn a_key_that_a_workload_needs_is_neither_dropped_nor_deleted() {
    let (site, namespace) = shop().await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    let items = json!([{"key": "token", "path": "token"}]);
    namespace
        .workload(
            "deployments",
            "web",
            json!({"volumes": [{"name": "v", "secret": {"secretName": "api", "items": items}}]}),
        )
        .await;
    namespace.workload("deployments", "other", mounting("unrelated")).await;

    site.vault.write("shop/api", json!({"Token": "marker-next"})).await;
    let said = site.run(&["apply"]).await.stdout;
    assert!(said.contains("key-in-use") && said.contains("`token`, which Deployment/web needs"), "{said}");
    site.repo.replace(SHOP, "  path: secret/shop/api\n", "  path: secret/shop/api\n  name: renamed\n");
    assert_eq!(verdict(&site, "apply").await, "rejected key-in-use");
    assert_eq!(namespace.values("api").await, api_values());
}

#[tokio::test]
async fn a_slip_in_a_namespace_file_deletes_nothing() {
    let (site, namespace) = shop().await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    for (right, wrong, code) in [
        ("openshiftResources:", "openshiftResource:", "unknown-key"),
        ("openshiftResources:", "openshift_resources:", "unknown-key"),
        ("provider: vault-secret", "provider: vault-secrets", "invalid-data"),
        ("namespace-1.yml", "namespaces-1.yml", "invalid-data"),
    ] {
        site.repo.replace(SHOP, right, wrong);
        let ran = site.run(&["apply"]).await;
        assert!(
            ran.code == 1 && ran.stdout.contains(code) && ran.stdout.contains(&format!("{SHOP}:")),
            "{}",
            ran.stdout
        );
        site.repo.replace(SHOP, wrong, right);
    }
    assert_eq!(namespace.values("api").await, api_values());
}

#[tokio::test]
async fn what_is_left_out_or_will_be_dropped_is_said() {
    let (site, namespace) = shop().await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    namespace.patch("secrets/api", json!({"stringData": {"by-hand": "x"}})).await;
    assert_eq!(verdict(&site, "plan").await, "in-sync extra-keys");

    super::use_erv2(&site);
    let outputs = json!({"orders-rds__db_password": "marker-p", "scratch": "x"});
    namespace.create("secrets", json!({"metadata": {"name": super::OUTPUT_SECRET}, "stringData": outputs})).await;
    assert_eq!(verdict(&site, "plan").await, "planned extra-keys output-left-out");

    let format = "identifier: orders\n    output_format: {provider: generic-secret, data: {url: '{{ nothing }}'}}";
    site.repo.replace(SHOP, "identifier: orders", format);
    assert_eq!(verdict(&site, "plan").await, "rejected extra-keys template-error");
    super::extend_entries(&site, "managedResourceNames: [{resource: Secret, resourceNames: [other]}]\n");
    assert_eq!(verdict(&site, "plan").await, "rejected unmanaged-name template-error");
    site.repo.replace(SHOP, &namespace.name, "not-there-yet");
    assert!(verdict(&site, "plan").await.ends_with("namespace-missing"));
}

#[tokio::test]
async fn a_leftover_past_the_first_page_of_the_list_is_found() {
    let (site, namespace) = shop().await;
    site.repo.replace(SHOP, "secret/shop/api", "secret/shop/api\n  name: zz");
    assert_eq!(verdict(&site, "apply").await, "applied");
    let create = |number| namespace.create("secrets", json!({"metadata": {"name": format!("s{number}")}}));
    for start in (0..520).step_by(20) {
        futures::future::join_all((start..start + 20).map(create)).await;
    }
    assert_eq!(verdict(&site, "plan").await, "in-sync");
    site.repo.replace(SHOP, "name: zz", "name: api");
    assert_eq!((verdict(&site, "apply").await, namespace.get("secrets/zz").await), ("applied".into(), None));
}
