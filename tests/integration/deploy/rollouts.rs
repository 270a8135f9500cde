//! `rollout-status`, with the real controllers. The test plays the kubelet.

use serde_json::{Value, json};

use super::{deployed, gist, plan, read_token_from_vault};
use crate::{
    manifests::token_with,
    support::{
        eventually,
        kube::{Kube, Namespace},
        site::Site,
        until,
    },
};

/// Waits for the pod of an image, and gives its container a state.
async fn run_pod(namespace: &Namespace, image: &str, state: Value) -> String {
    let of_image = |pod: &&Value| pod["spec"]["containers"][0]["image"] == image;
    let name = eventually("the pod", async || {
        Some(
            namespace.get("pods").await?["items"].as_array()?.iter().find(of_image)?["metadata"]["name"]
                .as_str()?
                .to_owned(),
        )
    })
    .await;
    let is_ready = state.get("running").is_some();
    let container = json!({"name": "web", "image": image, "ready": is_ready, "restartCount": 1, "state": state, "lastState": {"terminated": {"exitCode": 3}}});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    namespace
        .patch(
            &format!("pods/{name}/status"),
            json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}}),
        )
        .await;
    name
}

#[tokio::test]
async fn a_healthy_a_crashing_and_a_timed_out_rollout_are_each_reported_once() {
    let namespace = Kube::start().await.namespace().await;
    let _controllers = namespace.kube.controllers();
    let site = Site { only: vec!["rollout-status"], ..Site::on(&namespace).await };
    site.also_configure("worker.recheck_interval = '1h'");
    site.vault.write("clusters/prod", json!({"token": token_with(&namespace, &["trueup-rollout-status"]).await})).await;
    let mut served = site.served(1).await;
    let template = |image: &str| json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}});
    let mut comes_to = async |status: &str| {
        eventually(status, async || {
            served.bot.matching("results", json!({})).await.pop().filter(|heard| heard.data()["status"] == status)
        })
        .await
        .data()
        .clone()
    };

    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template("web:1")});
    namespace.create("deployments", deployed(json!({"metadata": {"name": "web"}, "spec": spec}))).await;
    comes_to("waiting").await;
    run_pod(&namespace, "web:1", json!({"running": {}})).await;
    comes_to("in-sync").await;

    namespace.patch("deployments/web", json!({"spec": {"template": template("web:2")}})).await;
    comes_to("waiting").await;
    let pod = run_pod(&namespace, "web:2", json!({"waiting": {"reason": "CrashLoopBackOff"}})).await;
    let failure = comes_to("rejected").await["findings"][0].take();
    assert_eq!(
        failure["message"],
        "the rollout of Deployment/web has failed: CrashLoopBackOff, exit 3, in container `web`"
    );
    for noise in 0..10 {
        namespace.patch(&format!("pods/{pod}"), json!({"metadata": {"labels": {"noise": noise.to_string()}}})).await;
    }
    run_pod(&namespace, "web:2", json!({"running": {}})).await;
    comes_to("in-sync").await;

    namespace.patch("deployments/web", json!({"spec": {"template": template("web:3")}})).await;
    run_pod(&namespace, "web:3", json!({"waiting": {"reason": "ImagePullBackOff"}})).await;
    namespace.patch("deployments/web", json!({"spec": {"progressDeadlineSeconds": 1}})).await;
    let time_out = comes_to("rejected").await["findings"][0].take();
    assert_eq!((&failure["code"], &time_out["code"]), (&json!("rollout-failed"), &json!("rollout-timed-out")));
    assert!(
        time_out["message"]
            .as_str()
            .unwrap()
            .ends_with("ProgressDeadlineExceeded, container `web` cannot pull the image `web:3`")
    );

    until("three transitions", async || served.bot.matching("transitions", json!({})).await.len() >= 3).await;
    let turns: Vec<_> = served
        .bot
        .matching("transitions", json!({}))
        .await
        .iter()
        .map(|heard| heard.data()["transition"].clone())
        .collect();
    assert_eq!(turns, ["started", "ended", "started"]);
    let results = served.bot.matching("results", json!({})).await;
    assert!(results.windows(2).all(|pair| pair[0].data() != pair[1].data()), "a verdict was published twice");
}

#[tokio::test]
async fn a_secret_parameter_in_a_name_an_image_or_a_message_is_not_shown() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["rollout-status"], ..Site::on(&namespace).await };
    read_token_from_vault(&site, "secret/shop/api");
    let containers = json!([{"name": "web", "image": "web:marker-api-token"}]);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    namespace
        .create("deployments", deployed(json!({"metadata": {"name": "web-marker-api-token"}, "spec": spec})))
        .await;
    let conditions = json!([
        {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"},
        {"type": "ReplicaFailure", "status": "True", "message": "denied: marker-api-token"},
    ]);
    let status = json!({"status": {"observedGeneration": 1, "conditions": conditions}});
    namespace.patch("deployments/web-marker-api-token/status", status).await;
    assert_eq!(
        plan(&site, &[]).await["findings"][0]["message"],
        "the rollout of Deployment/web-(hidden) has run out of time: ProgressDeadlineExceeded, (hidden)"
    );
}

#[tokio::test]
async fn a_daemon_set_is_awaited_only_on_nodes_in_service() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["rollout-status"], ..Site::on(&namespace).await };
    site.repo.replace(super::SAAS, "[ConfigMap,", "[DaemonSet, ConfigMap,");
    let pod = json!({"containers": [{"name": "web", "image": "web"}]});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod}});
    let set = namespace.create("daemonsets", deployed(json!({"metadata": {"name": "web"}, "spec": spec}))).await;
    let counts =
        json!({"observedGeneration": 1, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberReady": 1});
    namespace.patch("daemonsets/web/status", json!({"status": counts})).await;
    let ready = |status: &str| json!({"conditions": [{"type": "Ready", "status": status}]});
    let node = |name: &str| format!("{}-{name}", namespace.name);
    for (name, is_ready) in [("sound", "True"), ("other", "False")] {
        namespace
            .kube
            .create("/api/v1/nodes", json!({"metadata": {"name": node(name)}, "status": ready("True")}))
            .await;
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "web", "uid": set["metadata"]["uid"]});
        let metadata = json!({"name": name, "labels": {"pod-template-generation": "1"}, "ownerReferences": [owner]});
        let spec = json!({"nodeName": node(name), "containers": pod["containers"]});
        namespace.create("pods", json!({"metadata": metadata, "spec": spec})).await;
        namespace.patch(&format!("pods/{name}/status"), json!({"status": ready(is_ready)})).await;
    }
    let verdict = async || gist(&plan(&site, &[]).await);
    assert_eq!(verdict().await, "waiting: ; rollout-under-way");
    let cordon = json!({"spec": {"unschedulable": true}});
    namespace.kube.call(reqwest::Method::PATCH, &format!("/api/v1/nodes/{}", node("other")), &cordon).await.unwrap();
    assert_eq!(verdict().await, "in-sync: ; ");

    site.vault.write("clusters/prod", json!({"token": token_with(&namespace, &["trueup-rollout-status"]).await})).await;
    assert_eq!(verdict().await, "waiting: ; rollout-under-way");
    let lost = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
    namespace.patch("pods/other/status", json!({"status": {"conditions": lost}})).await;
    assert_eq!(verdict().await, "in-sync: ; ");
}
