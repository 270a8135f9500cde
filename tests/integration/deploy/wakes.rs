//! What runs a deploy's validation again, with no push to app-interface.

use serde_json::json;

use super::{SAAS, config_map, gist, publish, shop};
use crate::support::{
    bot::Bot,
    repo::SERVICE_URL,
    site::{Served, WEBHOOK_SECRET},
    until,
};

async fn comes_to(bot: &mut Bot, expected: &str) {
    until(expected, async || {
        bot.matching("results", json!({})).await.last().is_some_and(|heard| gist(heard.data()) == expected)
    })
    .await;
    bot.idle().await;
}

#[tokio::test]
async fn a_push_to_the_branch_of_a_service_wakes_its_targets() {
    let (site, _namespace) = shop().await;
    let Served { workers, mut bot, site, broker: _broker } = site.served(1).await;
    let push = |branch: &str, url: &str| {
        json!({"ref": format!("refs/heads/{branch}"), "repository": {"clone_url": url}}).to_string()
    };
    for (branch, url) in [("other", SERVICE_URL), ("main", "https://127.0.0.1:1/acme/other")] {
        assert_eq!(workers[0].github("push", &push(branch, url), WEBHOOK_SECRET).await.0, 200);
    }

    publish(&site, json!([config_map("by-webhook", json!({}))]));
    assert_eq!(workers[0].github("push", &push("main", &format!("{SERVICE_URL}.git")), WEBHOOK_SECRET).await.0, 202);
    comes_to(&mut bot, "planned: create by-webhook; ").await;
    publish(&site, json!([config_map("by-subject", json!({}))]));
    bot.say("events.git.push", &json!({"ref": "refs/heads/main", "repository": SERVICE_URL}).to_string()).await;
    comes_to(&mut bot, "planned: create by-subject; ").await;
}

#[tokio::test]
async fn a_rejected_target_is_woken_by_the_secret_key_config_map_and_definition_that_it_lacks() {
    let (site, namespace) = shop().await;
    let group = format!("{}.example.com", namespace.name);
    let container = json!({"name": "c", "image": "images.example.com/acme/c", "envFrom": [{"configMapRef": {"name": "flags"}}],
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "api", "key": "late"}}}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"containers": [container]}});
    publish(
        &site,
        json!([pod, {"apiVersion": format!("{group}/v1"), "kind": "Gadget", "metadata": {"name": "gadget"}}]),
    );
    site.repo.replace(SAAS, "[ConfigMap,", "[Pod, Gadget, ConfigMap,").commit();
    let Served { workers: _workers, mut bot, site: _site, broker: _broker } = site.served(1).await;
    comes_to(&mut bot, "rejected: ; missing-reference, missing-key, unknown-kind").await;

    namespace.create("configmaps", config_map("flags", json!({}))).await;
    comes_to(&mut bot, "rejected: ; missing-key, unknown-kind").await;
    namespace.patch("secrets/api", json!({"stringData": {"late": "x"}})).await;
    comes_to(&mut bot, "rejected: create pod; unknown-kind").await;
    namespace.kube.define(&format!("{group}/v1"), "Gadget", "Namespaced").await;
    comes_to(&mut bot, "planned: create pod, create gadget; ").await;
}
