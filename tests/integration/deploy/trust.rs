//! Plans of unmerged data, and the settings that restrict all data.

use serde_json::json;

use super::{SAAS, config_map, deployed, gist, plan, publish, read_token_from_vault, shop, use_helm};
use crate::support::{listener::Tripwire, repo::SERVICE_URL, site::Site};

const AS_MERGE_REQUEST: [&str; 4] = ["--since", "main", "--trust", "main"];

#[tokio::test]
async fn a_changed_address_or_credential_is_never_dialled() {
    let (mut site, namespace) = shop().await;
    let wire = Tripwire::new();
    site.repo
        .write(
            "clusters/prod.yml",
            site.repo.read("clusters/prod.yml") + "clusterAdminAutomationToken: {path: secret/admin, field: token}\n",
        )
        .commit();
    let (token_url, elsewhere) = (format!("{}/token", site.ocm.url), format!("{}/x", wire.url()));
    for (reconciler, file, old, new) in [
        ("deploy-validation", SAAS, SERVICE_URL, &*elsewhere),
        ("deploy-validation", SAAS, "name: web\n", "name: web\nclusterAdmin: true\n"),
        ("deploy-validation", "clusters/prod.yml", &namespace.kube.url, &elsewhere),
        ("secret-sync", "clusters/prod.yml", &namespace.kube.url, &elsewhere),
        ("secret-sync", "clusters/prod.yml", "secret/clusters/prod", "secret/ocm"),
        ("secret-sync", "clusters/prod.yml", "serverUrl:", "insecureSkipTLSVerify: true\nserverUrl:"),
        ("machine-pools", "ocm/environment.yml", &token_url, &elsewhere),
        ("machine-pools", "ocm/environment.yml", &format!("url: {}", site.ocm.url), &format!("url: {elsewhere}")),
        ("machine-pools", "ocm/environment.yml", "secret/ocm", "secret/clusters/prod"),
    ] {
        site.only = vec![reconciler];
        site.repo.replace(file, old, new);
        let report = plan(&site, &[&AS_MERGE_REQUEST[..], &["--target", "prod*"]].concat()).await;
        assert_eq!(gist(&report).replace("unlisted-source, ", ""), "rejected: ; endpoint-changed", "{new}");
        site.repo.git(&["checkout", "."]);
    }
    assert!(!wire.was_dialled());
}

#[tokio::test]
async fn a_first_saas_file_may_use_a_known_cluster_and_the_repository_of_an_app() {
    let (site, _namespace) = shop().await;
    let saas = site.repo.read(SAAS);
    site.repo.write(SAAS, "").commit();
    site.repo.write(SAAS, saas);
    assert_eq!(gist(&plan(&site, &AS_MERGE_REQUEST).await), "planned: create web; ");
}

#[tokio::test]
async fn no_secret_is_read_and_nothing_tells_whether_a_path_exists() {
    let (site, namespace) = shop().await;
    let site = Site { only: vec!["deploy-validation", "secret-sync"], ..site };
    site.vault.write("shop/here", json!({"token": "marker-here"})).await;
    namespace.create("configmaps", deployed(config_map("settings", json!({"token": "marker-here"})))).await;
    publish(&site, json!([config_map("settings", json!({"token": "${TOKEN_KEY}"}))]));

    let mut outputs = Vec::new();
    for path in ["secret/shop/here", "secret/shop/absent"] {
        read_token_from_vault(&site, path);
        site.repo.replace("services/shop/prod.yml", "path: secret/shop/api", &format!("path: {path}\n  name: new"));
        outputs.push(site.run(&[&["plan", "--json"], &AS_MERGE_REQUEST[..]].concat()).await);
        site.repo.git(&["checkout", "."]);
    }
    assert_eq!(outputs[0].stdout, outputs[1].stdout);
    assert_eq!(
        outputs[0].reports().iter().map(gist).collect::<Vec<_>>(),
        ["in-sync: ; not-read", "planned: create new; not-read"]
    );
}

#[tokio::test]
async fn the_dependencies_of_a_chart_that_is_not_trusted_are_not_fetched() {
    let (site, _namespace) = shop().await;
    let wire = Tripwire::new();
    use_helm(&site, json!({"Dependencies": [{"name": "a", "version": "1.0.0", "REPOSITORY": wire.url()}]}));
    assert_eq!(gist(&plan(&site, &AS_MERGE_REQUEST).await), "rejected: ; endpoint-changed");
    assert!(!wire.was_dialled());
}

#[tokio::test]
async fn settings_restrict_the_hosts_and_vault_paths_of_merged_data_too() {
    let (site, _namespace) = shop().await;
    let wire = Tripwire::new();
    site.also_configure("restrict = {hosts = ['127.0.0.*'], vault_prefixes = ['secret/clusters']}");
    assert_eq!(gist(&plan(&site, &[]).await), "planned: create web; ");
    read_token_from_vault(&site, "secret/shop/api");
    assert_eq!(gist(&plan(&site, &[]).await), "rejected: ; not-allowed");

    site.repo.git(&["checkout", "."]);
    site.repo.replace(SAAS, "https://127.0.0.1:1", &wire.url().replace("127.0.0.1", "localhost"));
    assert_eq!(gist(&plan(&site, &[]).await), "rejected: ; not-allowed");
    assert!(!wire.was_dialled());
}

#[tokio::test]
async fn a_comment_marks_what_the_base_has_already() {
    let (site, _namespace) = shop().await;
    site.repo.replace(SAAS, "images.example.com/acme/", "images.example.com/other/").commit();
    site.repo.replace(SAAS, "TOKEN_KEY: token", "TOKEN_KEY: tokn");
    let ran = site.run(&[&["plan", "--format", "markdown"], &AS_MERGE_REQUEST[..]].concat()).await;
    assert!(ran.stdout.starts_with("### trueup: 1 target: 1 rejected\n\n#### Findings\n"), "{}", ran.stdout);
    assert!(ran.stdout.contains("(already in the base) `` image-not-allowed: Deployment/web"), "{}", ran.stdout);
    assert!(
        ran.stdout
            .contains("**error** `` missing-key: Deployment/web uses the key `tokn`, which Secret/api does not have")
    );
    assert_eq!(ran.code, 1);
}

#[tokio::test]
async fn helm_cannot_find_a_dependency_or_a_schema_where_trueup_does_not_look() {
    let (site, _namespace) = shop().await;
    let wire = Tripwire::new();
    let url = wire.url().replace("https", "http");
    use_helm(&site, json!({}));
    site.service.write("lib/Chart.yaml", "{apiVersion: v2, name: lib, version: 1.0.0}");
    let dependency =
        format!("- name: lib\n  version: 1.0.0\n  repository: file://../lib\n  <<: {{repository: '{url}'}}");
    site.service
        .write("chart/Chart.yaml", format!("apiVersion: v2\nname: web\nversion: 1.0.0\ndependencies:\n{dependency}"));
    site.service.write("chart/values.schema.json", json!({"$ref": url}).to_string()).commit();
    assert_eq!(gist(&plan(&site, &AS_MERGE_REQUEST).await), "planned: create from-chart; ");

    site.service.git(&["archive", "--output", "chart.tar.gz", "HEAD", "chart"]);
    site.service.commit();
    site.repo.replace(SAAS, "path: /chart", "path: /chart.tar.gz");
    assert_eq!(gist(&plan(&site, &AS_MERGE_REQUEST).await), "rejected: ; render-error");
    assert!(!wire.was_dialled());
}

#[tokio::test]
async fn an_image_or_a_name_made_of_an_unread_secret_is_not_judged() {
    let (site, namespace) = shop().await;
    namespace.create("configmaps", deployed(config_map("db-marker-name", json!({})))).await;
    let map = config_map("db-${TOKEN_KEY}", json!({}));
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "web", "image": "${TOKEN_KEY}/web:1"}]}});
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}});
    publish(&site, json!([map, web]));
    read_token_from_vault(&site, "secret/shop/api");
    assert_eq!(gist(&plan(&site, &AS_MERGE_REQUEST).await), "planned: create db-unreadsecret, create web; not-read");
}
