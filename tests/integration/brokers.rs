//! Brokers of every kind: restarted, emptied, clustered, secured and shared.

use std::future::ready;

use async_nats::jetstream::stream::Config;
use futures::StreamExt;
use serde_json::json;

use crate::support::{
    bot::Bot,
    nats::Broker,
    ocm::Fault,
    site::{Served, Site, WEBHOOK_SECRET},
    tls::Certificates,
    until,
};

#[tokio::test]
async fn workers_outlive_a_restart_and_rebuild_from_git_when_the_data_is_lost() {
    let Served { workers, mut bot, site, mut broker } = Site::new().await.served(2).await;
    let first_id = bot.hears("summaries", json!({})).await.event["id"].clone();
    broker.kill();
    until("the worker to notice", async || !workers[0].is_ready().await).await;
    assert_eq!(workers[0].github("push", r#"{"ref": "refs/heads/main"}"#, WEBHOOK_SECRET).await.0, 503);
    let missed = site.repo.resize(5);
    broker.restart().await;
    assert_eq!(Bot::connect(&broker.url()).await.summary(&missed).await["counts"], json!({"applied": 1}));

    broker.lose_data();
    site.repo.git(&["reset", "-q", "--hard", "HEAD~"]);
    broker.restart().await;
    let summary =
        Bot::connect(&broker.url()).await.hears("summaries", json!({"commit": site.repo.head(), "targets": 3})).await;
    assert_eq!(site.ocm.replicas(), 3);
    assert_ne!(summary.event["id"], first_id, "a bot would drop it as a duplicate");
}

#[tokio::test]
async fn a_worker_waits_for_a_broker_that_is_not_up_yet() {
    let (site, mut broker) = (Site::new().await, Broker::start("").await);
    broker.kill();
    let worker = site.spawn(|command| command.env("NATS_URL", broker.url()));
    until("the complaint", async || worker.process.log().contains("cannot connect to the broker")).await;
    assert!(!worker.is_ready().await);
    broker.restart().await;
    worker.ready().await;
}

#[tokio::test]
async fn three_replicas_survive_the_loss_of_a_leader() {
    let (site, mut brokers) = (Site::new().await, Broker::cluster().await);
    site.configure("nats.replicas = 3");
    let urls = brokers.iter().map(Broker::url).collect::<Vec<_>>().join(",");
    let spawn = || site.spawn(|command| command.env("NATS_URL", &urls)).ready();
    let workers = [spawn().await, spawn().await];
    let mut bot = Bot::connect(&brokers[0].url()).await;
    bot.summary(&site.repo.head()).await;

    let tasks = bot.jetstream().get_stream("TRUEUP_TASKS").await.unwrap().cached_info().clone();
    assert_eq!(tasks.config.num_replicas, 3);
    let leader = tasks.cluster.unwrap().leader.unwrap();
    brokers.retain(|broker| broker.name() != leader);
    assert_eq!(brokers.len(), 2);

    let commit = site.repo.resize(5);
    workers[0].announce(&commit).await;
    Bot::connect(&brokers[0].url()).await.summary(&commit).await;
    until("the resize", async || site.ocm.replicas() == 5).await;
}

#[tokio::test]
async fn a_password_mutual_tls_and_a_prefix_are_settings() {
    let site = Site::new().await;
    let Certificates { ca, cert, key } = Certificates::write_to(site.folder.path());
    let tls = format!("tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}, verify: true }}");
    let broker = Broker::start(&format!("{tls}\nauthorization {{ user: worker, password: \"tulip/9\" }}")).await;
    let url = |password| format!("tls://worker:{password}@127.0.0.1:{}", broker.port);

    let refused = async |password| {
        let mut worker = site.spawn(|command| command.env("NATS_URL", url(password)));
        assert_eq!(worker.process.exit().await.code(), Some(2), "{}", worker.process.log());
        worker.process.log()
    };
    assert!(refused("tulip%2F9").await.contains("certificate"));
    site.configure(&format!("[nats]\nprefix = 'team-b'\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}"));
    assert!(refused("wrong").await.contains("authorization violation"));

    let worker = site.spawn(|command| command.env("NATS_URL", url("tulip%2F9")).env("RUST_LOG", "trace")).ready().await;
    let options = async_nats::ConnectOptions::with_user_and_password("worker".into(), "tulip/9".into());
    let mut bot = Bot::on(
        options.add_root_certificates(ca).add_client_certificate(cert, key).connect(broker.url()).await.unwrap(),
    );
    bot.stream = "TEAM-B_RESULTS".into();
    assert_eq!(bot.hears("results.machine-pools.prod", json!({})).await.subject, "team-b.results.machine-pools.prod");
    assert!(!worker.process.log().contains("tulip"));
}

#[tokio::test]
async fn a_broker_that_comes_back_with_older_data_brings_back_no_older_commit() {
    let Served { workers, mut bot, site, mut broker } = Site::new().await.served(1).await;
    // A task that keeps failing is sure to be in the backup.
    site.ocm.world().faults = vec![Fault { pattern: "PATCH", status: 503, times: usize::MAX }];
    workers[0].announce(&site.repo.resize(4)).await;
    bot.hears("errors.machine-pools.prod", json!({})).await;
    broker.back_up().await;
    workers[0].announce(&site.repo.resize(5)).await;
    bot.hears("errors.machine-pools.prod", json!({"commit": site.repo.head()})).await;

    broker.kill();
    site.ocm.world().faults.clear();
    let away = site.folder.path().join("away");
    std::fs::rename(&site.repo.path, &away).unwrap();
    broker.restore().await;
    let mut bot = Bot::connect(&broker.url()).await;
    until("some failed fetches", async || bot.matching("errors.git", json!({})).await.len() > 4).await;
    std::fs::rename(&away, &site.repo.path).unwrap();
    until("the newest commit", async || site.ocm.replicas() == 5).await;
    assert_eq!(site.ocm.world().writes.len(), 1);
}

/// Server 2.9.10 crashes if it is asked while it creates the stream.
#[tokio::test]
async fn a_stream_is_not_asked_for_a_message_before_it_has_held_one() {
    let (site, broker) = (Site::new().await, Broker::start("").await);
    let client = async_nats::connect(broker.url()).await.unwrap();
    let mut asked = client.subscribe("$JS.API.STREAM.MSG.GET.>").await.unwrap();
    let jetstream = async_nats::jetstream::new(client.clone());
    // Also a round trip, after which the subscription stands.
    assert_eq!(jetstream.stream_names().count().await, 0);
    let mut status_asks = async || {
        site.run(&["status", "--nats", &broker.url()]).await;
        client.publish("$JS.API.STREAM.MSG.GET.LAST", "".into()).await.unwrap();
        asked.by_ref().take_while(|request| ready(!request.subject.ends_with("LAST"))).count().await
    };
    assert_eq!(status_asks().await, 0);

    for bucket in ["TRUEUP_STATE", "TRUEUP_STATUS"] {
        let config =
            Config { name: format!("KV_{bucket}"), subjects: vec![format!("$KV.{bucket}.>")], ..Config::default() };
        jetstream.create_stream(config).await.unwrap();
    }
    assert_eq!(status_asks().await, 0);

    jetstream.publish("$KV.TRUEUP_STATE.other", "1".into()).await.unwrap().await.unwrap();
    assert!(status_asks().await > 0);
}
