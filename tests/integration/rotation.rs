//! Vault as a source of events.

use std::sync::{Arc, Mutex};

use axum::{extract::Request, http::StatusCode, response::IntoResponse};
use reqwest::Method;
use serde_json::json;

use crate::support::{
    bot::Bot,
    http,
    kube::Kube,
    nats::Broker,
    relay::{answering, forward},
    site::{Site, WEBHOOK_SECRET, api_values},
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
        if by_webhook {
            assert_eq!(hint(WEBHOOK_SECRET, "/secret/shop/api").await, 202)
        } else {
            served.bot.say("events.vault.changed", r#"{"path": "secret/shop/api"}"#).await
        }
        namespace.comes_to_hold("api", &values).await;
    }
}

#[tokio::test]
async fn after_a_refused_token_the_poll_goes_back_to_reading_metadata() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    let upstream = site.vault.url.clone();
    let is_refusing = Arc::new(Mutex::new(false));
    let polls = Arc::new(Mutex::new(0));
    let switch = is_refusing.clone();
    let counted = polls.clone();
    let vault = answering(move |request: Request| {
        let upstream = upstream.clone();
        let is_refused = *switch.lock().unwrap();
        // While it refuses, a poll ends with its try at the values.
        let last_of_poll = if is_refused { "/v1/secret/data/shop/api" } else { "/v1/secret/metadata/shop/api" };
        *counted.lock().unwrap() += u32::from(request.uri().path() == last_of_poll);
        async move { if is_refused { StatusCode::FORBIDDEN.into_response() } else { forward(&upstream, request).await } }
    })
    .await;
    let broker = Broker::start("").await;
    let _worker = site.spawn(|command| command.env("NATS_URL", broker.url()).env("VAULT_ADDR", &vault));
    namespace.comes_to_hold("api", &api_values()).await;
    until("a poll", async || *polls.lock().unwrap() > 0).await;

    for refuses in [true, false] {
        *is_refusing.lock().unwrap() = refuses;
        *polls.lock().unwrap() = 0;
        // A refused request is sent twice.
        until("the next poll", async || *polls.lock().unwrap() > u32::from(refuses)).await;
    }
}

#[tokio::test]
async fn a_rotation_arrives_though_a_replica_lags_or_the_version_number_stays() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    let upstream = site.vault.url.clone();
    let stale_answer = Arc::new(Mutex::new(None::<String>));
    let replica = stale_answer.clone();
    let vault = answering(move |request: Request| {
        let upstream = upstream.clone();
        let stale = replica.lock().unwrap().take_if(|_| request.uri().path() == "/v1/secret/data/shop/api");
        async move {
            match stale {
                Some(answer) => answer.into_response(),
                None => forward(&upstream, request).await,
            }
        }
    })
    .await;
    let broker = Broker::start("").await;
    let _worker = site.spawn(|command| command.env("NATS_URL", broker.url()).env("VAULT_ADDR", &vault)).ready().await;
    let mut bot = Bot::connect(&broker.url()).await;
    bot.summary(&site.repo.head()).await;

    for is_made_anew in [true, false] {
        bot.idle().await;
        *stale_answer.lock().unwrap() = Some(json!({"data": site.vault.read("shop/api").await}).to_string());
        if is_made_anew {
            site.vault.call(Method::DELETE, "secret/metadata/shop/api", json!({})).await.unwrap();
        }
        let values = json!({"token": format!("marker-{is_made_anew}")});
        site.vault.write("shop/api", values.clone()).await;
        namespace.comes_to_hold("api", &values).await;
    }
}

#[tokio::test]
async fn a_resync_that_needs_no_run_keeps_what_the_poll_compares() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.also_configure("worker.resync_interval = '2s'");
    let served = site.served(1).await;
    until("two checks with no run", async || served.workers[0].metric_sum("trueup_runs_left_out_total").await > 1)
        .await;
    let state = served.bot.jetstream().get_key_value("TRUEUP_STATE").await.unwrap();
    let stored = state.get(format!("vault.secret-sync.prod.{}", namespace.name)).await.unwrap().unwrap();
    let reads: serde_json::Value = serde_json::from_slice(&stored).unwrap();
    let created = &served.site.vault.read("shop/api").await["metadata"]["created_time"];
    assert_eq!(&reads["created"]["secret/shop/api"], created);
}
