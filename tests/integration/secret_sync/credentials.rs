//! Logins, certificates and refusals. No failed read deletes anything.

use serde_json::json;

use super::{SHOP, shop, verdict};
use crate::{
    support::{kube::ADMIN_TOKEN, site::api_values},
    vault_login::app_role,
};

#[tokio::test]
async fn a_certificate_is_verified_unless_the_clusters_file_says_otherwise() {
    let (site, _namespace) = shop().await;
    assert_eq!(verdict(&site, "plan").await, "planned");
    site.configure("");
    assert!(site.run(&["plan"]).await.stdout.contains("invalid peer certificate"));
    site.repo.replace("clusters/prod.yml", "serverUrl", "insecureSkipTLSVerify: true\nserverUrl");
    assert_eq!(verdict(&site, "plan").await, "planned");
}

#[tokio::test]
async fn a_refused_or_misdirected_token_and_a_sealed_vault_delete_nothing() {
    let (site, namespace) = shop().await;
    verdict(&site, "apply").await;
    site.repo.replace(SHOP, "secret/shop/api\n", "secret/shop/api\n  name: renamed\n");
    let powerless = namespace.service_account("powerless", json!([])).await;
    for (entry, expected) in [
        (json!({"token": "marker-revoked"}), "failed unauthorized"),
        (json!({"token": powerless}), "failed unauthorized"),
        (json!({"token": ADMIN_TOKEN, "server": "https://127.0.0.1:1"}), "rejected server-mismatch"),
        (json!({"other": ADMIN_TOKEN}), "rejected vault-not-found"),
    ] {
        site.vault.write("clusters/prod", entry).await;
        assert_eq!(verdict(&site, "apply").await, expected);
    }

    site.vault.write("clusters/prod", json!({"token": ADMIN_TOKEN})).await;
    site.also_configure(&app_role(&site, "1h").await);
    site.vault.allow(&[("secret/data/clusters/*", &["read"])]).await;
    assert_eq!(verdict(&site, "apply").await, "failed unauthorized");
    site.vault.post("sys/seal", json!({})).await;
    assert_eq!(verdict(&site, "apply").await, "failed unreachable");
    assert_eq!(namespace.values("api").await, api_values());
}

#[tokio::test]
async fn a_service_account_logs_in_to_vault() {
    let (site, namespace) = shop().await;
    let ca = std::fs::read_to_string(&namespace.kube.tls.ca).unwrap();
    let reviewer = namespace.service_account("reviewer", json!([])).await;
    let subjects = json!([{"kind": "ServiceAccount", "name": "reviewer", "namespace": namespace.name}]);
    let binding = json!({"metadata": {"name": namespace.name}, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "system:auth-delegator"}});
    namespace.kube.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    site.vault.post("sys/auth/clusters/prod", json!({"type": "kubernetes"})).await;
    let cluster = json!({"kubernetes_host": namespace.kube.url, "kubernetes_ca_cert": ca, "token_reviewer_jwt": reviewer, "disable_local_ca_jwt": true});
    site.vault.post("auth/clusters/prod/config", cluster).await;
    let role = json!({"bound_service_account_names": "trueup", "bound_service_account_namespaces": namespace.name, "token_policies": "trueup"});
    site.vault.post("auth/clusters/prod/role/trueup", role).await;
    site.vault.allow(&[("secret/data/*", &["read"])]).await;

    let file = site.file("token", &reviewer);
    site.also_configure(&format!(
        "vault.auth = {{method = 'kubernetes', role = 'trueup', mount = 'clusters/prod', token_file = {file:?}}}"
    ));
    assert_eq!(verdict(&site, "apply").await, "failed unauthorized");
    site.file("token", &namespace.service_account("trueup", json!([])).await);
    assert_eq!(verdict(&site, "apply").await, "applied");
}

#[tokio::test]
async fn a_vault_token_that_runs_out_in_the_middle_of_a_run_is_replaced() {
    let (site, namespace) = shop().await;
    site.also_configure(&app_role(&site, "2s").await);
    // Each token dies after two requests, well before the end of its lease and of the run.
    site.vault.post("auth/approle/role/trueup", json!({"token_num_uses": 2})).await;
    site.vault.allow(&[("secret/data/*", &["read"])]).await;
    assert_eq!(verdict(&site, "apply").await, "applied");
    assert_eq!(namespace.values("api").await, crate::support::site::api_values());
}
