//! What an update leaves of an object. `deploy` and `resources` share that code, and the second needs no registry.

mod controllers;
mod manifests;
mod random;

use reqwest::Method;
use serde_json::{Value, json};

use super::{gist, plan, publish, shop};
use crate::support::{
    kube::{Kube, Namespace},
    site::Site,
};

/// A namespace whose objects `resources` writes.
struct Written {
    site: Site,
    namespace: Namespace,
}

impl Written {
    async fn start(namespace: Namespace) -> Self {
        Self { site: Site { only: vec!["resources"], ..Site::on(&namespace).await }, namespace }
    }

    /// Makes these the namespace's objects, and returns the report.
    async fn apply(&self, objects: &[Value]) -> Value {
        let entry = |(number, object): (usize, &Value)| {
            self.site.repo.write(&format!("../resources/{number}.json"), object.to_string());
            json!({"provider": "resource", "path": format!("/{number}.json")})
        };
        let kinds: std::collections::BTreeSet<_> = objects.iter().map(managed_type).collect();
        let file = json!({
            "$schema": "/openshift/namespace-1.yml", "name": self.namespace.name, "cluster": {"$ref": "/clusters/prod.yml"},
            "managedResourceTypes": kinds, "openshiftResources": Value::from_iter(objects.iter().enumerate().map(entry)),
        });
        self.site.repo.write("services/shop/prod.yml", file.to_string());
        let ran = self.site.run(&["apply", "--json", "--approve-deletions"]).await;
        ran.reports().pop().unwrap_or_else(|| panic!("{}", ran.stderr))
    }

    fn collection(&self, manifest: &Value, plural: &str) -> String {
        let api_version = manifest["apiVersion"].as_str().unwrap();
        let root = if api_version == "v1" { "api" } else { "apis" };
        format!("/{root}/{api_version}/namespaces/{}/{plural}", self.namespace.name)
    }

    async fn call(&self, method: Method, manifest: &Value, plural: &str, body: &Value) -> Option<Value> {
        let path = format!("{}/{}", self.collection(manifest, plural), manifest["metadata"]["name"].as_str().unwrap());
        self.namespace.kube.call(method, &path, body).await
    }

    async fn live(&self, manifest: &Value, plural: &str) -> Value {
        self.call(Method::GET, manifest, plural, &Value::Null).await.unwrap_or_default()
    }

    /// Patches it as another manager.
    async fn edit(&self, manifest: &Value, plural: &str, patch: &Value) {
        self.call(Method::PATCH, manifest, plural, patch).await.unwrap_or_else(|| panic!("{patch} is refused"));
    }
}

fn managed_type(object: &Value) -> String {
    let kind = object["kind"].as_str().unwrap();
    match object["apiVersion"].as_str().unwrap().split_once('/') {
        Some((group, _)) => format!("{kind}.{group}"),
        None => kind.into(),
    }
}

#[tokio::test]
async fn validation_shows_the_key_that_a_large_object_drops() {
    let (site, namespace) = shop().await;
    let large = super::config_map("large", json!({"bulk": "x".repeat(300_000)}));
    let mut live = super::deployed(large.clone());
    live["metadata"]["annotations"].as_object_mut().unwrap().retain(|key, _| key.starts_with("qontract."));
    live["data"]["old"] = "1".into();
    namespace.kube.create(&format!("{}?fieldManager=kubectl-create", namespace.path("configmaps")), live).await;
    publish(&site, json!([large]));
    let report = plan(&site, &[]).await;
    assert_eq!(report["actions"][0]["diff"], json!([{"field": "data.old", "old": "(hidden)"}]));

    namespace.patch("configmaps/large", json!({"data": {"old": null}})).await;
    assert_eq!(gist(&plan(&site, &[]).await), "in-sync: ; ");
}

#[tokio::test]
async fn a_large_object_without_managed_fields_loses_its_dropped_key() {
    let written = Written::start(Kube::shared().await.namespace().await).await;
    let mut large = super::config_map("large", json!({"bulk": "x".repeat(300_000), "old": "1"}));
    written.apply(&[large.clone()]).await;
    written.edit(&large, "configmaps", &json!({"metadata": {"managedFields": [{}]}})).await;
    large["data"].as_object_mut().unwrap().remove("old");
    assert_eq!(gist(&written.apply(&[large.clone()]).await), "applied: update large; ");
    assert!(written.live(&large, "configmaps").await["data"] == large["data"]);
}

#[tokio::test]
async fn a_null_that_oc_has_dropped_returns_with_the_next_change_and_a_key_of_unknown_origin_stays() {
    let written = Written::start(Kube::shared().await.namespace().await).await;
    let mut map = super::config_map("settings", json!({"blank": null, "mode": "fast"}));
    written.apply(&[map.clone()]).await;
    // A second `oc apply` removes the null key, and a leftover has no place in last-applied.
    let path = written.namespace.path("configmaps/settings?fieldManager=kubectl-client-side-apply");
    written
        .namespace
        .kube
        .call(Method::PATCH, &path, &json!({"data": {"blank": null, "leftover": "1"}}))
        .await
        .unwrap();
    assert_eq!(gist(&written.apply(&[map.clone()]).await), "in-sync: ; ");

    map["data"]["mode"] = "slow".into();
    written.apply(&[map.clone()]).await;
    assert_eq!(written.live(&map, "configmaps").await["data"], json!({"blank": "", "leftover": "1", "mode": "slow"}));
}
