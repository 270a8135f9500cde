//! Vault as a source of events.

use serde_json::json;

use crate::support::{
    http,
    kube::Kube,
    site::{Site, WEBHOOK_SECRET},
    until,
};

#[tokio::test]
async fn a_rotation_is_noticed_with_no_set_up_in_either_engine() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.vault.post("sys/mounts/old", json!({"type": "kv"})).await;
    site.vault.post("old/plain", json!({"k": "marker-0"})).await;
    let file = "services/shop/prod.yml";
    site.repo.write(file, site.repo.read(file) + "- {provider: vault-secret, path: old/plain}\n").commit();
    let served = site.served(2).await;
    served.bot.idle().await;
    served.site.vault.write("shop/api", json!({"token": "marker-1"})).await;
    namespace.comes_to_hold("api", &json!({"token": "marker-1"})).await;

    served.site.vault.post("old/plain", json!({"k": "marker-1"})).await;
    namespace.comes_to_hold("plain", &json!({"k": "marker-1"})).await;
    let story = served.command(&format!("explain secret-sync prod/{}", namespace.name)).await.stdout;
    assert!(story.contains("`secret/shop/api` went from version 1 to 2") && !story.contains("put back"), "{story}");
}

#[tokio::test]
async fn a_hint_wakes_the_readers_of_its_path_at_once() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.also_configure("vault.polls_per_second = 0");
    let served = site.served(1).await;
    let hint = async |token: &str, path: &str| {
        let request = http().post(format!("{}/webhooks/vault", served.workers[0].url)).bearer_auth(token);
        request.json(&json!({"path": path})).send().await.unwrap().status().as_u16()
    };
    until("the head to be followed", async || hint(WEBHOOK_SECRET, "secret/other").await == 200).await;
    assert_eq!(hint("wrong", "secret/shop/api").await, 401);
    for by_webhook in [true, false] {
        served.bot.idle().await;
        let values = json!({"token": format!("marker-{by_webhook}")});
        served.site.vault.write("shop/api", values.clone()).await;
        match by_webhook {
            true => assert_eq!(hint(WEBHOOK_SECRET, "/secret/shop/api").await, 202),
            false => served.bot.say("events.vault.changed", r#"{"path": "secret/shop/api"}"#).await,
        }
        namespace.comes_to_hold("api", &values).await;
    }
}
