//! A worker makes no run that would only repeat another, and still hears of every change by somebody else.

use serde_json::{Value, json};

use crate::support::{
    kube::{Kube, Namespace},
    repo::SERVICE_URL,
    site::{Served, Site, api_values},
    until,
};

fn release(site: &Site, objects: Value) -> String {
    site.service.write("template.yml", json!({"kind": "Template", "objects": objects}).to_string()).commit()
}

fn config_map(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"k": value}})
}

/// The namespace does not exist until the worker creates it.
async fn onboarded() -> (Served, Namespace) {
    let namespace = Kube::start().await.plan_namespace();
    let only = vec!["namespaces", "secret-sync", "deploy", "deploy-validation"];
    let site = Site { only, ..Site::on(&namespace).await };
    release(&site, json!([config_map("first")]));
    let mut served = site.served(1).await;
    for reconciler in served.site.only.clone() {
        served.bot.hears(&format!("results.{reconciler}"), json!({"status": "in-sync"})).await;
    }
    served.bot.idle().await;
    (served, namespace)
}

async fn statuses(served: &mut Served, reconciler: &str) -> Vec<String> {
    let heard = served.bot.matching(&format!("results.{reconciler}"), json!({})).await;
    heard.iter().map(|heard| heard.data()["status"].as_str().unwrap().to_owned()).collect()
}

async fn runs(served: &Served, reconciler: &str) -> u64 {
    served.workers[0].metric_sum(&format!("trueup_runs_total{{reconciler=\"{reconciler}\"")).await
}

async fn announce(served: &Served) {
    let push = json!({"ref": "refs/heads/main", "repository": SERVICE_URL});
    served.bot.say("events.git.push", &push.to_string()).await;
}

#[tokio::test]
async fn the_targets_of_a_new_namespace_wait_for_it_and_leave_no_event() {
    let (mut served, namespace) = onboarded().await;
    for reconciler in ["secret-sync", "deploy"] {
        assert_eq!(statuses(&mut served, reconciler).await[..2], ["applied", "in-sync"], "{reconciler}");
    }
    assert_eq!(namespace.get("events").await.unwrap()["items"], json!([]));

    namespace.delete("secrets/api").await;
    namespace.comes_to_hold("api", &api_values()).await;
    until("the Event of the repair", async || {
        namespace.get("events").await.unwrap()["items"][0]["reason"] == "Created"
    })
    .await;
}

#[tokio::test]
async fn a_release_of_inert_objects_is_healthy_at_once_and_a_hand_edit_after_it_is_still_mended() {
    let (mut served, namespace) = onboarded().await;
    let commit = release(&served.site, json!([config_map("second")]));
    announce(&served).await;
    let is_applied_and_healthy = |report: &Value| {
        let release = &report["releases"][0];
        report["status"] == "applied" && release["deployed"] == commit && release["healthy"] == true
    };
    until("a healthy release", async || {
        served.bot.matching("results.deploy", json!({})).await.iter().any(|heard| is_applied_and_healthy(heard.data()))
    })
    .await;

    namespace.patch("configmaps/app", json!({"data": {"k": "by hand"}})).await;
    until("the repair", async || namespace.get("configmaps/app").await.unwrap()["data"]["k"] == "second").await;
}

#[tokio::test]
async fn an_edit_under_our_own_field_manager_is_not_taken_for_a_write_of_the_run() {
    let (served, namespace) = onboarded().await;
    let mut edited = namespace.get("configmaps/app").await.unwrap();
    edited["data"]["k"] = "by another installation".into();
    let path = namespace.path("configmaps/app") + "?fieldManager=trueup";
    namespace.kube.call(reqwest::Method::PUT, &path, &edited).await.unwrap();
    until("the repair", async || namespace.get("configmaps/app").await.unwrap()["data"]["k"] == "first").await;
    served.bot.idle().await;
}

#[tokio::test]
async fn validation_follows_the_deploy_without_a_run_of_its_own() {
    let (mut served, _namespace) = onboarded().await;
    let mut invalid = config_map("second");
    invalid["data"] = json!({"no key": ""});
    release(&served.site, json!([invalid]));
    announce(&served).await;
    let rejected = served.bot.hears("errors.deploy-validation", json!({"written_by": "deploy"})).await;
    assert_eq!(rejected.data()["findings"][0]["code"], "invalid-object");

    release(&served.site, json!([config_map("third")]));
    announce(&served).await;
    until("the recovery", async || statuses(&mut served, "deploy-validation").await.last().unwrap() == "in-sync").await;
    assert_eq!(runs(&served, "deploy-validation").await, 0);
}
