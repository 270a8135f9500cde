//! Drift that only a watch can tell of, since no push comes and the resync is far off.

use std::collections::BTreeSet;

use serde_json::json;

use super::{SHOP, extend_entries, least_rules, shop};
use crate::support::{
    bot::Bot,
    kube::{Kube, Namespace},
    process::Signal,
    relay::Relay,
    site::{Served, Site, Worker, api_values},
    until,
};

/// The first repair may still be the work of the watch's start. The later ones cannot be.
async fn assert_watched(namespace: &Namespace, bot: &Bot) {
    for round in 0..3 {
        namespace.comes_to_hold("api", &api_values()).await;
        bot.idle().await;
        match round {
            1 => namespace.patch("secrets/api", json!({"stringData": {"token": "edited"}})).await,
            _ => namespace.delete("secrets/api").await,
        }
    }
    namespace.comes_to_hold("api", &api_values()).await;
}

/// Adds a cluster like `prod` at `url`, and a namespace on it for each name.
fn add_cluster(site: &Site, cluster: &str, url: &str, namespaces: &[&str]) {
    let token = "automationToken: {path: secret/clusters/prod, field: token}";
    site.repo.write(
        &format!("{cluster}.yml"),
        format!("{{$schema: /openshift/cluster-1.yml, name: {cluster}, serverUrl: '{url}', {token}}}"),
    );
    for name in namespaces {
        let entries = "openshiftResources: [{provider: vault-secret, path: secret/shop/api}]";
        let file = format!(
            "{{$schema: /openshift/namespace-1.yml, name: {name}, cluster: {{$ref: /{cluster}.yml}}, {entries}}}"
        );
        site.repo.write(&format!("{cluster}/{name}.yml"), file);
    }
}

fn watched_by(worker: &Worker) -> BTreeSet<String> {
    let mut clusters = BTreeSet::new();
    for line in worker.process.log().lines().filter(|line| line.ends_with("watching")) {
        let cluster = line.split('"').nth(1).unwrap().to_owned();
        if line.ends_with("no longer watching") {
            clusters.remove(&cluster)
        } else {
            clusters.insert(cluster)
        };
    }
    clusters
}

#[tokio::test]
async fn drift_is_repaired_and_then_all_is_quiet() {
    let (site, namespace) = shop().await;
    let Served { workers, mut bot, site, broker: _broker } = site.served(2).await;
    assert_watched(&namespace, &bot).await;
    until("the look after the last write", async || bot.all().await.last().unwrap().data()["status"] == "in-sync")
        .await;
    bot.idle().await;
    assert_eq!(bot.matching("results", json!({"status": "applied"})).await.len(), 4);

    // A Secret with our marks and no entry wakes the target. The look after our write does not hide it from a summary.
    let mut stray = namespace.get("secrets/api").await.unwrap();
    stray["metadata"] = json!({"name": "stray", "annotations": stray["metadata"]["annotations"]});
    namespace.create("secrets", stray).await;
    namespace.comes_to_hold("stray", &json!(null)).await;
    extend_entries(&site, "  labels: {tier: web}\n");
    workers[0].announce(&site.repo.commit()).await;
    assert_eq!(bot.summary(&site.repo.head()).await["counts"], json!({"applied": 1}));
}

#[tokio::test]
async fn watches_follow_the_repository_and_a_namespace_that_appears() {
    let (site, first) = shop().await;
    site.also_configure("worker.recheck_interval = '1h'");
    let Served { workers, mut bot, site, broker: _broker } = site.served(1).await;
    let late = first.kube.plan_namespace();
    add_cluster(&site, "east", &first.kube.url, &[&late.name]);
    site.repo.write(SHOP, "");
    workers[0].announce(&site.repo.commit()).await;
    until("the watches to follow", async || watched_by(&workers[0]) == ["east".into()].into()).await;
    until("the runs that a new watch starts", async || {
        bot.matching("results", json!({"status": "waiting"})).await.len() > 1
    })
    .await;

    late.create_itself().await;
    late.comes_to_hold("api", &api_values()).await;
    first.delete("secrets/api").await;
    late.delete("secrets/api").await;
    late.comes_to_hold("api", &api_values()).await;
    assert!(first.values("api").await.is_null());
}

#[tokio::test]
async fn clusters_spread_over_workers_and_a_survivor_takes_over_what_it_missed() {
    let (site, west) = shop().await;
    let east = west.kube.namespace().await;
    add_cluster(&site, "east", &east.kube.url, &[&east.name]);
    site.repo.commit();
    let Served { mut workers, bot, site, broker } = site.served(2).await;
    let is_spread = |one: &Worker, other: &Worker| {
        watched_by(one).len() == 1 && watched_by(one).symmetric_difference(&watched_by(other)).count() == 2
    };
    until("one cluster each", async || is_spread(&workers[0], &workers[1])).await;
    assert_watched(&east, &bot).await;
    assert_watched(&west, &bot).await;

    bot.idle().await;
    workers[0].process.kill();
    for namespace in [&east, &west] {
        namespace.delete("secrets/api").await;
    }
    for namespace in [&east, &west] {
        namespace.comes_to_hold("api", &api_values()).await;
    }

    let newcomer = site.worker(&broker).await;
    until("the newcomer to get its share", async || is_spread(&newcomer, &workers[1])).await;
    workers[1].process.signal(Signal::TERM);
    until("the hand-over", async || watched_by(&newcomer).len() == 2).await;
}

#[tokio::test]
async fn a_narrow_token_is_enough_and_survives_its_rotation_and_a_restart_of_the_api_server() {
    let namespace = Kube::start().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.vault.write("clusters/prod", json!({"token": namespace.service_account("old", least_rules()).await})).await;
    let Served { workers: _workers, bot, site, broker: _broker } = site.served(1).await;
    assert_watched(&namespace, &bot).await;

    site.vault.write("clusters/prod", json!({"token": namespace.service_account("new", least_rules()).await})).await;
    namespace.delete("serviceaccounts/old").await;
    namespace.kube.restart().await;
    assert_watched(&namespace, &bot).await;
}

#[tokio::test]
async fn what_was_deleted_before_a_watch_ended_with_410_is_noticed() {
    let (site, namespace) = shop().await;
    let relay = Relay::to(&namespace.kube.url).await;
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &relay.url).commit();
    let Served { workers: _workers, mut bot, site: _site, broker: _broker } = site.served(1).await;
    assert_watched(&namespace, &bot).await;
    until("the look after the last write", async || bot.all().await.last().unwrap().data()["status"] == "in-sync")
        .await;
    bot.idle().await;

    relay.expire_watches_after(namespace.delete("secrets/api")).await;
    assert_watched(&namespace, &bot).await;
}

#[tokio::test]
async fn a_fight_with_another_controller_is_reported_and_slowed_down() {
    let (site, namespace) = shop().await;
    let Served { workers: _workers, mut bot, site: _site, broker: _broker } = site.served(1).await;
    for _ in 0..12 {
        namespace.comes_to_hold("api", &api_values()).await;
        namespace.patch("secrets/api", json!({"stringData": {"token": "theirs"}})).await;
    }
    namespace.comes_to_hold("api", &api_values()).await;
    until("every report", async || bot.matching("results", json!({"status": "applied"})).await.len() == 13).await;

    let repairs = bot.matching("results", json!({"status": "applied"})).await;
    let warned: Vec<bool> = repairs.iter().map(|heard| heard.data()["findings"][0]["code"] == "fight").collect();
    assert_eq!(warned, [[false; 9].as_slice(), &[true; 4]].concat());
    let time = |index: usize| repairs[index].event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(12).duration_since(time(11)).as_secs() >= 2, "the third repair of a fight waits about four seconds");
}

#[tokio::test]
async fn a_cluster_that_never_answers_takes_few_slots_and_holds_up_no_other() {
    let (site, namespace) = shop().await;
    site.also_configure("kubernetes.request_timeout = '1h'\nworker.run_timeout = '1h'");
    let Served { workers, bot: _bot, site, broker: _broker } = site.served(1).await;
    let dead = Relay::to("http://127.0.0.1:1").await;
    dead.swallow(Some(["GET", "/"]));
    let names: Vec<String> = (0..60).map(|n| format!("dead-{n}")).collect();
    add_cluster(&site, "dead", &dead.url, &names.iter().map(String::as_str).collect::<Vec<_>>());
    workers[0].announce(&site.repo.commit()).await;
    until("its runs and its two watches to hang", async || dead.swallowed() == 4 + 2).await;

    for _ in 0..3 {
        namespace.delete("secrets/api").await;
        namespace.comes_to_hold("api", &api_values()).await;
    }
    assert_eq!(dead.swallowed(), 4 + 2);
}
