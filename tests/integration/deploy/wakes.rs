//! What runs a deploy or its validation again, with no push to app-interface.

use futures::TryStreamExt;
use serde_json::json;

use super::{SAAS, config_map, gist, publish, shop};
use crate::support::{
    bot::Bot,
    kube::Kube,
    repo::SERVICE_URL,
    site::{Served, Site, WEBHOOK_SECRET},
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

#[tokio::test]
async fn the_targets_of_one_push_share_one_fetch_and_a_dropped_connection_fails_none() {
    const TARGETS: usize = 12;
    let first = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["deploy"], ..Site::on(&first).await };
    site.also_configure("worker.slots = 1\nworker.resync_slots = 1\n");
    let mut namespaces = vec![first];
    for number in 1..TARGETS {
        let namespace = namespaces[0].kube.namespace().await;
        let file = json!({"$schema": "/openshift/namespace-1.yml", "name": namespace.name, "cluster": {"$ref": "/clusters/prod.yml"}});
        site.repo.write(&format!("{number}.yml"), file.to_string());
        site.repo
            .write(SAAS, site.repo.read(SAAS) + &format!("  - {{namespace: {{$ref: /{number}.yml}}, ref: main}}\n"));
        namespaces.push(namespace);
    }
    site.repo.commit();
    let release = |site: &Site, value: &str| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"k": value}});
        site.service.write("template.yml", json!({"kind": "Template", "objects": [map]}).to_string()).commit()
    };
    release(&site, "first");
    let (log, settings) = (site.file("fetches", ""), site.folder.path().join(".gitconfig"));
    let script = format!(
        "test -s {0} || {{ echo >>{0}; echo Connection reset by peer >&2; exit 1; }}\necho >>{0}\nexec git-upload-pack \"$@\"\n",
        log.display()
    );
    let flaky = format!(
        "[remote {SERVICE_URL:?}]\nurl = {SERVICE_URL}\nuploadpack = sh {}\n",
        site.file("flaky", &script).display()
    );
    std::fs::write(&settings, std::fs::read_to_string(&settings).unwrap() + &flaky).unwrap();
    let mut served = site.served(1).await;
    served.bot.idle().await;

    let fetches = || std::fs::read_to_string(&log).unwrap().lines().count();
    let (before, commit) = (fetches(), release(&served.site, "second"));
    served.bot.say("events.git.push", &json!({"ref": "refs/heads/main", "repository": SERVICE_URL}).to_string()).await;
    for namespace in &namespaces {
        namespace.comes_to_run(&commit).await;
    }
    served.bot.idle().await;
    assert_eq!(fetches() - before, 1);
    assert!(served.bot.matching("errors", json!({})).await.is_empty());
}

#[tokio::test]
async fn drift_needs_no_fetch_and_neither_hides_a_push_nor_takes_a_deploy_back() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["deploy"], ..Site::on(&namespace).await };
    site.repo.replace(SAAS, "Deployment, Secret]", "Deployment, Secret, ConfigMap]").commit();
    let release = |site: &Site, value: &str| publish(site, json!([config_map("app", json!({"k": value}))]));
    let value = async || namespace.get("configmaps/app").await.map(|live| live["data"]["k"].clone());
    let drift_ends_in = async |served: &Served, expected: &str| {
        served.bot.idle().await;
        namespace.delete("configmaps/app").await;
        until("the repair", async || value().await.is_some()).await;
        assert_eq!(value().await.unwrap(), expected);
    };
    release(&site, "first");
    let served = site.served(1).await;
    let commit = release(&served.site, "second");
    served.bot.say("events.git.push", &json!({"ref": "refs/heads/main", "repository": SERVICE_URL}).to_string()).await;
    namespace.comes_to_run(&commit).await;
    served.bot.idle().await;

    let settings = std::fs::read_to_string(served.site.folder.path().join(".gitconfig")).unwrap();
    let hang = format!("[remote {SERVICE_URL:?}]\nurl = {SERVICE_URL}\nuploadpack = sleep 100 && :\n");
    served.site.file(".gitconfig", &format!("{settings}{hang}"));
    drift_ends_in(&served, "second").await;
    served.bot.idle().await;
    served.site.file(".gitconfig", &settings);

    // As if the watch's task had replaced that of a push.
    release(&served.site, "third");
    let state = served.bot.jetstream().get_key_value("TRUEUP_STATE").await.unwrap();
    let keys: Vec<String> = state.keys().await.unwrap().try_collect().await.unwrap();
    let key = keys.iter().find(|key| key.starts_with("pushed.")).unwrap();
    state.put(key, state.get(key).await.unwrap().unwrap()).await.unwrap();
    drift_ends_in(&served, "third").await;
    served.bot.idle().await;

    // No worker hears of this commit but through the record.
    served.workers[0].process.signal(crate::support::process::Signal::STOP);
    release(&served.site, "fourth");
    assert_eq!(served.site.run(&["apply", "--only", "deploy"]).await.code, 0);
    served.workers[0].process.signal(crate::support::process::Signal::CONT);
    drift_ends_in(&served, "fourth").await;
}
