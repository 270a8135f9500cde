//! What OpenShift's controllers own. Custom resources stand in for its kinds, and the test plays the controllers.

use serde_json::{Value, json};

use super::{Written, gist};
use crate::support::kube::Kube;

async fn with_kind(api_version: &str, kind: &str) -> Written {
    let namespace = Kube::start().await.namespace().await;
    namespace.kube.define(api_version, kind, "Namespaced").await;
    Written::start(namespace).await
}

/// The controller's `patch` must be no change, and must outlive an update.
async fn assert_stays(written: &Written, mut manifest: Value, plural: &str, patch: Value) {
    assert_eq!(written.apply(&[manifest.clone()]).await["status"], "applied");
    written.edit(&manifest, plural, &patch).await;
    let patched = written.live(&manifest, plural).await;
    assert_eq!(gist(&written.apply(&[manifest.clone()]).await), "in-sync: ; ");

    manifest["metadata"]["labels"]["release"] = "next".into();
    assert_eq!(gist(&written.apply(&[manifest.clone()]).await), "applied: update web; ");
    let updated = written.live(&manifest, plural).await;
    assert_eq!([&updated["spec"], &updated["data"]], [&patched["spec"], &patched["data"]]);
}

fn pods(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}})
}

#[tokio::test]
async fn an_image_under_a_trigger_is_not_put_back() {
    let written = with_kind("apps.openshift.io/v1", "DeploymentConfig").await;
    let from = json!({"kind": "ImageStreamTag", "name": "web:latest"});
    let triggers = json!([{"type": "ImageChange", "imageChangeParams": {"automatic": true, "containerNames": ["web"], "from": from}}]);
    let config = json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": "web"},
        "spec": {"template": pods(" "), "triggers": triggers}});
    let mut fired = json!({"spec": {"template": pods("web@sha256:1"), "triggers": triggers}});
    fired["spec"]["triggers"][0]["imageChangeParams"]["lastTriggeredImage"] = "web@sha256:1".into();
    assert_stays(&written, config, "deploymentconfigs", fired).await;

    let triggers = json!([{"from": from, "fieldPath": "spec.template.spec.containers[?(@.name==\"web\")].image"}]);
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "web", "annotations": {"image.openshift.io/triggers": triggers.to_string()}},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": pods("web:1")}});
    assert_stays(&written, deployment, "deployments", json!({"spec": {"template": pods("web@sha256:1")}})).await;
}

#[tokio::test]
async fn an_injected_bundle_is_not_blanked() {
    let written = Written::start(Kube::shared().await.namespace().await).await;
    let mut map = crate::deploy::config_map("web", json!({"service-ca.crt": "", "note": "filled in later"}));
    map["metadata"]["annotations"] = json!({"service.beta.openshift.io/inject-cabundle": "true"});
    assert_stays(&written, map, "configmaps", json!({"data": {"service-ca.crt": "a bundle", "note": null}})).await;
}

#[tokio::test]
async fn a_legacy_binding_keeps_no_name_of_a_removed_subject() {
    let written = with_kind("authorization.openshift.io/v1", "RoleBinding").await;
    let binding = |users: &[&str]| {
        let subjects = Value::from_iter(users.iter().map(|name| json!({"kind": "User", "name": name})));
        json!({"apiVersion": "authorization.openshift.io/v1", "kind": "RoleBinding", "metadata": {"name": "web"},
            "roleRef": {"name": "edit"}, "subjects": subjects})
    };
    let both = binding(&["ada", "bob"]);
    written.apply(std::slice::from_ref(&both)).await;
    written.edit(&both, "rolebindings", &json!({"userNames": ["ada", "bob"], "groupNames": []})).await;
    assert_eq!(gist(&written.apply(std::slice::from_ref(&both)).await), "in-sync: ; ");

    assert_eq!(gist(&written.apply(&[binding(&["ada"])]).await), "applied: update web; ");
    let live = written.live(&both, "rolebindings").await;
    assert_eq!(live["subjects"], binding(&["ada"])["subjects"]);
    assert_eq!([live.get("userNames"), live.get("groupNames")], [None, None]);
}
