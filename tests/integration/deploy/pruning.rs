//! What `deploy` deletes, and when.

use serde_json::{Value, json};

use super::{SAAS, apply, config_map, publish, writes::deploying};
use crate::support::{eventually, kube::Namespace, site::Site, until};

pub fn web(name: &str, label: &str, mut pod: Value) -> Value {
    pod["containers"] = json!([{"name": "web", "image": "images.example.com/acme/shop:1"}]);
    let template = json!({"metadata": {"labels": {"app": label}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": label}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

pub fn service(spec: Value) -> Value {
    let mut service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
    service["spec"]["ports"] = json!([{"port": 80}]);
    service
}

/// Lets pods start, and applies until there is nothing left to do.
pub async fn settle(site: &Site, namespace: &Namespace) {
    until("the deploy to settle", async || {
        namespace.run_pods().await;
        apply(site, &[]).await.starts_with("in-sync")
    })
    .await;
}

#[tokio::test]
async fn what_serving_pods_need_is_deleted_only_after_the_rollout() {
    let (site, namespace, _registry) = deploying().await;
    let _controllers = namespace.kube.controllers();
    let using = |name: &str| {
        let volumes = json!([{"name": "v", "configMap": {"name": name}}]);
        json!([config_map(name, json!({})), web(name, name, json!({"volumes": volumes}))])
    };
    publish(&site, using("old"));
    settle(&site, &namespace).await;
    publish(&site, using("new"));
    assert!(apply(&site, &[]).await.starts_with("applied: create new, create new; rollout-under-way"));
    assert!(apply(&site, &[]).await.starts_with("waiting: ; "));
    assert!(namespace.get("configmaps/old").await.is_some() && namespace.get("deployments/old").await.is_some());
    settle(&site, &namespace).await;
    assert_eq!((namespace.get("configmaps/old").await, namespace.get("deployments/old").await), (None, None));
}

#[tokio::test]
async fn a_service_keeps_its_pods_while_their_label_is_renamed() {
    let (site, namespace, _registry) = deploying().await;
    let _controllers = namespace.kube.controllers();
    site.repo.replace(SAAS, "Job, ", "Service, ");
    let labelled = |label: &str| json!([service(json!({"selector": {"app": label}})), web("web", label, json!({}))]);
    let selected = async || namespace.get("services/web").await.unwrap()["spec"]["selector"]["app"].clone();
    publish(&site, labelled("old"));
    settle(&site, &namespace).await;

    publish(&site, labelled("new"));
    site.also_configure("brake.max_deletions = 0\n");
    assert!(apply(&site, &[]).await.starts_with("held: replace web; "));
    assert!(apply(&site, &["--approve-deletions"]).await.starts_with("applied: replace web; "));
    eventually("the new pod", async || namespace.get("pods").await?["items"].get(1).cloned()).await;
    assert!(apply(&site, &[]).await.starts_with("waiting: ; rollout-under-way"));
    assert_eq!(selected().await, "old");
    settle(&site, &namespace).await;
    assert_eq!(selected().await, "new");
    assert_eq!(namespace.get("replicasets").await.unwrap()["items"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_custom_resource_goes_only_with_an_approval_and_one_that_helm_keeps_stays() {
    let (site, namespace, _registry) = deploying().await;
    namespace.kube.define("pruning.example.com/v1", "Database", "Namespaced").await;
    site.repo.replace(SAAS, "Job, ", "Database, ");
    let database = json!({"apiVersion": "pruning.example.com/v1", "kind": "Database", "metadata": {"name": "orders"}});
    let mut kept = config_map("kept", json!({}));
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    publish(&site, json!([config_map("a", json!({})), kept, database]));
    assert_eq!(apply(&site, &[]).await, "applied: create a, create kept, create orders; ");
    publish(&site, json!([config_map("a", json!({}))]));
    assert_eq!(apply(&site, &[]).await, "held: delete orders; not-pruned, deletions-held");
    assert_eq!(apply(&site, &["--approve-deletions"]).await, "applied: delete orders; not-pruned");
}
