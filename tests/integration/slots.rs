//! Who gets a worker's slots while something is slow.

use serde_json::json;

use crate::{
    deploy::{SAAS, config_map, publish, writes::deploying},
    support::{
        kube::Kube,
        relay::Relay,
        repo::SERVICE_URL,
        shop::release,
        site::{Site, api_values},
        until,
    },
};

#[tokio::test]
async fn a_registry_that_hangs_holds_up_no_repair_in_its_cluster() {
    let (site, namespace, registry) = deploying().await;
    let relay = Relay::to(&registry.url).await;
    registry.put_behind(&site, &relay.url);
    site.also_configure("worker.cluster_slots = 1\n");
    let pinned = publish(&site, json!([config_map("a", json!({}))]));
    let other = site.repo.read(SAAS).replace("name: web\n\n", "name: other\n\n");
    site.repo.write("services/shop/other.yml", other.replace("ref: main", &format!("ref: {pinned}"))).commit();
    publish(&site, json!([config_map("b", json!({}))]));
    let mut served = site.served(1).await;

    relay.swallow(Some(["HEAD", "/manifests/"]));
    release(&served.site, "1", &[]);
    let push = json!({"ref": "refs/heads/main", "repository": SERVICE_URL});
    served.bot.say("events.git.push", &push.to_string()).await;
    until("the registry to be asked", async || relay.swallowed() > 0).await;
    namespace.delete("configmaps/a").await;
    until("the repair", async || namespace.get("configmaps/a").await.is_some()).await;
    assert!(
        served.bot.matching("errors", json!({})).await.is_empty(),
        "the repair came only after the registry's time-out"
    );
}

#[tokio::test]
async fn a_worker_that_alone_cannot_fetch_leaves_pushes_and_repairs_to_the_other() {
    let namespace = Kube::shared().await.namespace().await;
    let mut served = Site::on(&namespace).await.served(1).await;
    let (settings, url) = (served.site.file("cut-off", ""), served.site.repo.url());
    let cut_off =
        served.site.spawn(|command| command.env("NATS_URL", served.broker.url()).env("GIT_CONFIG_GLOBAL", &settings));
    let cut_off = cut_off.ready().await;
    served.site.file("cut-off", &format!("[remote {url:?}]\nurl = {url}\nuploadpack = sleep 200 && :\n"));
    for _ in 0..2 {
        served.push().await;
    }
    for _ in 0..6 {
        namespace.delete("secrets/api").await;
        namespace.comes_to_hold("api", &api_values()).await;
    }
    cut_off.process.signal(crate::support::process::Signal::TERM);
}
