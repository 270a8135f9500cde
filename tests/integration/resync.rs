//! A resync leaves out the runs whose inputs have not changed, and no others.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    kube::{Kube, Namespace},
    repo::Repo,
    site::{Served, Site, api_values},
    until,
};

const ON_CLUSTERS: [&str; 6] =
    ["namespaces", "secret-sync", "resources", "deploy", "deploy-validation", "rollout-status"];
const NAMESPACE_FILE: &str = "services/shop/prod.yml";

fn release(service: &Repo, value: &str) {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"k": value}});
    service.write("template.yml", json!({"kind": "Template", "objects": [map]}).to_string()).commit();
}

/// With a Secret, a template that reads Vault, and a deploy that follows a branch.
async fn shop(settings: &str) -> (Served, Namespace) {
    // On the shared server, other tests can add more Secrets than the one page that a lone target may list.
    let namespace = Kube::start().await.namespace().await;
    let site = Site { only: ON_CLUSTERS.into(), ..Site::on(&namespace).await };
    site.also_configure(&format!("worker.resync_interval = '1s'\n{settings}\n"));
    site.vault.post("sys/mounts/old", json!({"type": "kv"})).await;
    site.vault.write("shop/plain", json!({"k": "marker-0"})).await;
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {k: '{{ vault('secret/shop/plain', 'k') }}'}}";
    site.repo.write("../resources/plain.yml.j2", template);
    let more = "- {provider: resource-template, path: /plain.yml.j2}\nmanagedResourceTypes: [ConfigMap]\n";
    site.repo.write(NAMESPACE_FILE, site.repo.read(NAMESPACE_FILE) + more).commit();
    release(&site.service, "first");
    (site.served(1).await, namespace)
}

async fn count(served: &Served, metric: &str, reconciler: &str) -> u64 {
    served.workers[0].metric_sum(&format!("trueup_{metric}_total{{reconciler=\"{reconciler}\"")).await
}

/// Until each reconciler has been checked twice in a row with no run.
async fn comes_to_rest(served: &Served) {
    let counts = async |metric| futures::future::join_all(ON_CLUSTERS.map(|name| count(served, metric, name))).await;
    let (mut runs, mut checks) = (counts("runs").await, counts("runs_left_out").await);
    until("resyncs without runs", async || {
        let (checks_now, runs_now) = (counts("runs_left_out").await, counts("runs").await);
        if runs_now != runs {
            (runs, checks) = (runs_now, checks_now);
            return false;
        }
        checks.iter().zip(checks_now).all(|(before, now)| now >= before + 2)
    })
    .await;
}

/// Takes the cluster's watches away from the worker, as a fellow would whose events all get lost.
async fn deafen(served: &Served) -> AbortOnDropHandle<()> {
    let leases = served.bot.jetstream().get_key_value("TRUEUP_LEASES").await.unwrap();
    let holder = tokio::spawn(async move {
        loop {
            leases.put("watch.prod", r#"{"holder": "another", "failures": 0}"#.into()).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    until("the watches to end", async || served.workers[0].process.log().contains("no longer watching")).await;
    AbortOnDropHandle::new(holder)
}

async fn comes_to_say(namespace: &Namespace, map: &str, value: &str) {
    let says =
        async || namespace.get(&format!("configmaps/{map}")).await.is_some_and(|live| live["data"]["k"] == value);
    until(&format!("{map} to say {value}"), says).await;
}

#[tokio::test]
async fn no_change_hides_behind_a_lost_event() {
    let (served, namespace) = shop("vault.polls_per_second = 0").await;
    let _deaf = deafen(&served).await;

    comes_to_rest(&served).await;
    namespace.delete("secrets/api").await;
    namespace.patch("configmaps/app", json!({"data": {"k": "by hand"}})).await;
    namespace.comes_to_hold("api", &api_values()).await;
    comes_to_say(&namespace, "app", "first").await;

    comes_to_rest(&served).await;
    release(&served.site.service, "second");
    comes_to_say(&namespace, "app", "second").await;

    comes_to_rest(&served).await;
    served.site.vault.write("shop/plain", json!({"k": "marker-1"})).await;
    served.site.vault.write("shop/api", json!({"token": "marker-1"})).await;
    comes_to_say(&namespace, "plain", "marker-1").await;
    namespace.comes_to_hold("api", &json!({"token": "marker-1"})).await;

    comes_to_rest(&served).await;
    write_anew(&served.site, "marker-2").await;
    comes_to_rest(&served).await;
    write_anew(&served.site, "marker-3").await;
    namespace.comes_to_hold("api", &json!({"token": "marker-3"})).await;

    // KV version 1 has no versions to compare, whatever the entry is pinned to.
    let mut served = served;
    served.site.vault.post("old/pinned", json!({"k": "marker-0"})).await;
    let entry = "- {provider: vault-secret, path: old/pinned, version: 1}\nmanagedResourceTypes";
    served.site.repo.replace(NAMESPACE_FILE, "managedResourceTypes", entry);
    served.push().await;
    let runs = count(&served, "runs", "secret-sync").await;
    until("some resyncs", async || count(&served, "runs", "secret-sync").await > runs + 2).await;
    served.site.vault.post("old/pinned", json!({"k": "marker-1"})).await;
    namespace.comes_to_hold("pinned", &json!({"k": "marker-1"})).await;
}

#[tokio::test]
async fn a_full_check_finds_what_no_version_tells_of() {
    let (mut served, _namespace) = shop("worker.full_check_interval = '10s'").await;
    served.site.vault.write("shop/pinned", json!({"k": "marker-0"})).await;
    let entry = "- {provider: vault-secret, path: secret/shop/pinned, version: 1}\nmanagedResourceTypes";
    served.site.repo.replace(NAMESPACE_FILE, "managedResourceTypes", entry);
    served.push().await;
    let left_out = count(&served, "runs_left_out", "secret-sync").await;
    until("a run to be left out", async || count(&served, "runs_left_out", "secret-sync").await > left_out).await;

    served.site.vault.call(Method::PUT, "secret/destroy/shop/pinned", json!({"versions": [1]})).await;
    let report = served.bot.hears("errors.secret-sync", json!({})).await;
    assert_eq!(report.data()["findings"][0]["code"], "vault-not-found");
}

#[tokio::test]
async fn a_vault_path_that_is_made_of_a_secret_is_not_stored() {
    let (mut served, namespace) = shop("").await;
    served.site.vault.write("shop/marker-0", json!({"k": "found"})).await;
    let lookup = "vault('secret/shop/' ~ vault('secret/shop/plain', 'k'), 'k')";
    served.site.repo.replace("../resources/plain.yml.j2", "vault('secret/shop/plain', 'k')", lookup);
    served.push().await;
    comes_to_say(&namespace, "plain", "found").await;
    let runs = count(&served, "runs", "resources").await;
    until("some resyncs", async || count(&served, "runs", "resources").await > runs + 2).await;

    let states = served.bot.jetstream().get_key_value("TRUEUP_STATUS").await.unwrap();
    let state = states.get(format!("resources.prod.{}", namespace.name)).await.unwrap().unwrap();
    let state = String::from_utf8_lossy(&state);
    assert!(state.contains("in-sync") && !state.contains("marker-"), "{state}");
}

/// As version 1 again.
async fn write_anew(site: &Site, token: &str) {
    site.vault.call(Method::DELETE, "secret/metadata/shop/api", json!({})).await;
    site.vault.write("shop/api", json!({"token": token})).await;
}
