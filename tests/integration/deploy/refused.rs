//! What a worker does for the running release while a newer one is refused.

use serde_json::json;

use crate::support::{shop::Shop, until};

#[tokio::test]
async fn drift_is_repaired_at_the_running_release_while_a_new_one_is_rejected() {
    let mut shop = Shop::start(&["deploy"]).await;
    let invalid = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bad"}, "data": {"no key": ""}});
    let bad = shop.push("2", &[invalid]).await;
    shop.served.bot.hears("errors.deploy", json!({"status": "rejected"})).await;
    let running = shop.prod.get("deployments/web").await.unwrap();

    shop.prod.delete("deployments/web").await;
    let is_back = |live: serde_json::Value| {
        live["metadata"]["uid"] != running["metadata"]["uid"] && live["spec"]["template"] == running["spec"]["template"]
    };
    until("the Deployment to be back", async || shop.prod.get("deployments/web").await.is_some_and(is_back)).await;
    assert_eq!(shop.served.command(&format!("wait {bad}")).await.code, 1);
    assert!(!shop.prod.record().await.to_string().contains(&bad));
}

#[tokio::test]
async fn a_commit_that_was_announced_for_the_data_and_never_came_has_not_gone_out() {
    let mut served = crate::support::site::Site::new().await.served(1).await;
    let foreign = served.site.service.head();
    served.workers[0].announce(&foreign).await;
    served.bot.summary(&foreign).await;
    served.bot.idle().await;
    assert_eq!(served.command(&format!("wait {foreign} --timeout 1s")).await.code, 3);
}
