//! Objects that several writers of one namespace want, or that move between them.

use serde_json::{Value, json};

use super::{SAAS, apply, config_map, gist, publish, writes::deploying};
use crate::support::{kube::Namespace, site::Site};

const EXTRA: &str = "services/shop/extra.yml";
const NAMESPACE: &str = "services/shop/prod.yml";

fn maps(names: &[&str]) -> Value {
    names.iter().map(|name| config_map(name, json!({"k": "v"}))).collect()
}

/// Gives the namespace a second saas file, `extra`, with these objects.
fn publish_extra(site: &Site, objects: Value) {
    let saas = site.repo.read(SAAS).replace("name: web\n\n", "name: extra\n\n").replace("/template.yml", "/extra.yml");
    site.repo.write(EXTRA, saas);
    site.service.write("extra.yml", json!({"kind": "Template", "objects": objects}).to_string()).commit();
}

async fn apply_to(site: &Site, reconciler: &str, namespace: &Namespace, saas: &str) -> String {
    let target = format!("prod/{}/{saas}", namespace.name);
    let reports = site.run(&["apply", "--json", "--target", target.trim_end_matches('/')]).await.reports();
    gist(reports.iter().find(|report| report["reconciler"] == reconciler).unwrap())
}

async fn uid(namespace: &Namespace, name: &str) -> Value {
    namespace.get(&format!("configmaps/{name}")).await.unwrap()["metadata"]["uid"].clone()
}

#[tokio::test]
async fn an_object_that_moves_to_another_saas_file_is_never_deleted() {
    let (site, namespace, _registry) = deploying().await;
    let apply = async |saas| apply_to(&site, "deploy", &namespace, saas).await;
    publish(&site, maps(&["a", "moved"]));
    assert_eq!(apply("web").await, "applied: create a, create moved; ");
    let before = uid(&namespace, "moved").await;

    publish_extra(&site, maps(&["b", "moved"]));
    assert_eq!(apply("extra").await, "rejected: ; owned-by-other");
    site.repo.write(EXTRA, site.repo.read(EXTRA) + "takeover: true\n");
    assert_eq!(apply("extra").await, "rejected: ; not-pruned, owned-by-other");

    publish(&site, maps(&["a"]));
    site.service.write("extra.yml", "broken: [").commit();
    assert_eq!(apply("web").await, "waiting: ; not-pruned");
    publish_extra(&site, maps(&["b", "moved"]));
    assert_eq!(apply("web").await, "in-sync: ; not-pruned");
    assert_eq!(apply("extra").await, "applied: create b, update moved; adopted");
    assert_eq!(apply("web").await, "in-sync: ; ");
    assert_eq!(uid(&namespace, "moved").await, before);
}

#[tokio::test]
async fn an_object_moves_between_a_saas_file_and_the_namespaces_file_in_both_directions() {
    let (site, namespace, _registry) = deploying().await;
    let site = Site { only: vec!["deploy", "resources"], ..site };
    let without = site
        .repo
        .read(NAMESPACE)
        .replace("openshiftResources:", "managedResourceTypes: [ConfigMap]\nopenshiftResources:");
    site.repo.write("../resources/moved.yml", maps(&["moved"])[0].to_string());
    let with = format!("{without}- {{provider: resource, path: /moved.yml}}\n");
    let settle = async |file: &str, deployed: &[&str]| {
        site.repo.write(NAMESPACE, file);
        publish(&site, maps(deployed));
        for _ in 0..2 {
            let ran = site.run(&["apply"]).await;
            assert!(ran.code == 0 && !ran.stdout.contains("- delete"), "{}", ran.stdout);
        }
        namespace.get("configmaps/moved").await.unwrap()["metadata"]["annotations"]["qontract.integration"].clone()
    };
    assert_eq!(settle(&with, &["a"]).await, "openshift_resources");
    let before = uid(&namespace, "moved").await;
    assert_eq!(settle(&without, &["a", "moved"]).await, "openshift-saas-deploy");
    assert_eq!(settle(&with, &["a"]).await, "openshift_resources");
    assert_eq!(uid(&namespace, "moved").await, before);

    site.repo.write(NAMESPACE, &without);
    assert_eq!(apply_to(&site, "resources", &namespace, "").await, "applied: delete moved; ");
}

#[tokio::test]
async fn a_service_cannot_take_a_secret_that_secret_sync_names() {
    let (site, namespace, _registry) = deploying().await;
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "api"}, "stringData": {"token": "x"}});
    publish(&site, json!([secret]));
    assert_eq!(apply(&site, &[]).await, "rejected: ; owned-by-other");
    namespace.delete("secrets/api").await;
    assert_eq!(apply(&site, &[]).await, "rejected: ; owned-by-other");
}

#[tokio::test]
async fn takeover_prunes_only_what_nobody_claims_and_what_is_older_than_the_deploy() {
    let (site, namespace, _registry) = deploying().await;
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]);
    for metadata in [
        json!({"name": "by-hand"}),
        json!({"name": "owned", "ownerReferences": owner}),
        json!({"name": "marked", "annotations": {"qontract.integration": "openshift-limitranges"}}),
        json!({"name": "kept", "annotations": {"helm.sh/resource-policy": "keep"}}),
    ] {
        namespace.create("configmaps", json!({"metadata": metadata})).await;
    }
    publish(&site, maps(&["a"]));
    site.repo.write(SAAS, site.repo.read(SAAS) + "takeover: true\n");
    // The Secret `api` has no marks yet either, and secret-sync names it.
    assert_eq!(apply(&site, &[]).await, "applied: create a, delete by-hand; not-pruned, not-pruned");

    let mut record = namespace.record().await;
    record["entries"]["web/default"][0]["deployed_at"] = "2020-01-01T00:00:00Z".into();
    namespace.patch("configmaps/trueup-deploy-web", json!({"data": {"record": record.to_string()}})).await;
    namespace.create("configmaps", json!({"metadata": {"name": "later"}})).await;
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");
}
