//! Load and outages: one slow thing holds up no other, and everything has a bound.

use std::time::Duration;

use futures::TryStreamExt;
use serde_json::json;

use crate::{
    deploy::{gist, plan, shop},
    secret_sync::least_rules,
    support::{
        answers,
        bot::Bot,
        http,
        kube::Kube,
        nats::Broker,
        ocm::Fault,
        site::{Served, Site, api_values},
        until,
    },
};

async fn fleet(clusters: usize, settings: &str) -> Served {
    let site = Site { only: vec!["machine-pools"], ..Site::new().await };
    site.configure(settings);
    site.write_fleet(0..clusters, 1, 1);
    site.repo.commit();
    site.served(1).await
}

async fn tasks(bot: &Bot, filter: &str) -> usize {
    let stream = bot.jetstream().get_stream("TRUEUP_TASKS").await.unwrap();
    stream
        .info_with_subjects(format!("trueup.tasks.{filter}"))
        .await
        .unwrap()
        .try_collect::<Vec<_>>()
        .await
        .unwrap()
        .len()
}

#[tokio::test]
async fn a_resync_that_outlasts_its_interval_reaches_every_target_and_repeats_no_report() {
    let mut served = fleet(12, "[worker]\nresync_interval = '1s'\nresync_slots = 1").await;
    served.site.ocm.world().latency = Duration::from_millis(100);
    for cluster in served.site.ocm.world().clusters.iter_mut().filter(|(name, _)| name.starts_with('c')) {
        cluster.1.pools[0]["replicas"] = json!(9);
    }
    until("every repair", async || served.site.ocm.count("PATCH") == 12).await;
    served.site.ocm.world().latency = Duration::ZERO;
    let reads = served.site.ocm.count("GET /clusters/prod/");
    until("more resyncs", async || served.site.ocm.count("GET /clusters/prod/") > reads + 2).await;
    assert_eq!(served.bot.matching("results.machine-pools.prod", json!({})).await.len(), 1);
}

#[tokio::test]
async fn in_an_outage_targets_wait_behind_one_probe_and_pushes_still_get_their_summaries() {
    let mut served = fleet(30, "worker.failure_grace = '1s'").await;
    served.site.ocm.world().faults = vec![Fault { pattern: "/clusters", status: 503, times: usize::MAX }];
    served.site.write_fleet(0..30, 1, 2);
    assert_eq!(served.push().await.1, json!({"failed": 30}));
    until("all but the probe to be parked", async || {
        tasks(&served.bot, "parked.>").await >= 29 && tasks(&served.bot, "changes.>").await <= 1
    })
    .await;
    until("every incident", async || {
        served.bot.matching("transitions", json!({"transition": "started"})).await.len() == 30
    })
    .await;
    served.site.write_fleet(0..1, 1, 3);
    assert_eq!(served.push().await.1, json!({"failed": 1}));
    assert_eq!(served.bot.matching("errors", json!({})).await.len(), 31);

    served.site.ocm.world().faults.clear();
    until("the recovery", async || {
        served.bot.matching("transitions", json!({"transition": "ended"})).await.len() == 30
    })
    .await;
    until("nothing to be parked", async || tasks(&served.bot, "parked.>").await == 0).await;
}

#[tokio::test]
async fn drift_is_mended_while_git_hangs_even_after_a_restart_of_the_broker() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["secret-sync", "deploy-validation"], ..Site::on(&namespace).await };
    site.also_configure("worker.cluster_slots = 1\n");
    let mut served = site.served(1).await;
    let (site, hang) =
        (&served.site, |url: String| format!("[remote {url:?}]\nurl = {url}\nuploadpack = sleep 100 && :\n"));
    let settings = std::fs::read_to_string(site.folder.path().join(".gitconfig")).unwrap();
    let service = hang(crate::support::repo::SERVICE_URL.into());
    site.file(".gitconfig", &(settings + &hang(site.repo.url()) + &service));
    served.command("retry --only deploy-validation").await;
    served.broker.restart().await;
    for _ in 0..2 {
        namespace.delete("secrets/api").await;
        namespace.comes_to_hold("api", &api_values()).await;
    }
    served.workers[0].process.signal(crate::support::process::Signal::TERM);
}

#[tokio::test]
async fn every_stream_has_a_size_and_one_that_had_none_gets_it_without_loss() {
    let mut served = Site::new().await.served(1).await;
    served.command("pause --reason kept").await;
    served.workers.clear();
    let jetstream = served.bot.jetstream();
    let configs = async || jetstream.streams().map_ok(|stream| stream.config).try_collect::<Vec<_>>().await.unwrap();
    for config in configs().await {
        assert!(config.max_bytes > 0, "{}", config.name);
        jetstream.update_stream(async_nats::jetstream::stream::Config { max_bytes: -1, ..config }).await.unwrap();
    }
    let state = jetstream.get_key_value("TRUEUP_STATE").await.unwrap();
    state.put("large", vec![b' '; 100_000].into()).await.unwrap();

    served.site.configure("nats.max_bytes = 1048576");
    let _worker = served.site.worker(&served.broker).await;
    assert!(configs().await.iter().all(|config| config.max_bytes > 0));
    assert!(state.get("large").await.unwrap().is_some() && served.command("status").await.stdout.contains("kept"));
}

#[tokio::test]
async fn a_worker_that_cannot_store_is_not_ready_and_says_why() {
    let served = Site::new().await.served(1).await;
    served.bot.idle().await;
    let (jetstream, url) = (served.bot.jetstream(), &served.workers[0].url);
    let config = jetstream.get_stream("TRUEUP_RESULTS").await.unwrap().cached_info().config.clone();
    jetstream
        .update_stream(async_nats::jetstream::stream::Config { max_message_size: 10, ..config.clone() })
        .await
        .unwrap();
    served.workers[0].announce(&served.site.repo.resize(4)).await;
    let text = async |route: &str| http().get(format!("{url}/{route}")).send().await.unwrap().text().await.unwrap();
    until("the refusal", async || text("readyz").await.starts_with("the broker refuses to store")).await;
    assert!(text("metrics").await.contains("trueup_broker_refusing 1\n"));
    jetstream.update_stream(config).await.unwrap();
    until("readiness", async || served.workers[0].is_ready().await).await;
}

#[tokio::test]
async fn namespaces_past_the_limit_of_watches_are_polled() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.also_configure("kubernetes.max_watches = 0\nworker.recheck_interval = '200ms'\n");
    site.vault.write("clusters/prod", json!({"token": namespace.service_account("narrow", least_rules()).await})).await;
    let _served = site.served(1).await;
    for _ in 0..2 {
        namespace.delete("secrets/api").await;
        namespace.comes_to_hold("api", &api_values()).await;
    }
}

#[tokio::test]
async fn idle_connections_are_closed_and_keep_no_push_out() {
    use tokio::io::AsyncReadExt;
    let mut served = Site::new().await.served(1).await;
    let mut idle = Vec::new();
    for _ in 0..530 {
        idle.push(tokio::net::TcpStream::connect(served.workers[0].url.trim_start_matches("http://")).await.unwrap());
    }
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4");
    assert_eq!(served.push().await.1, json!({"applied": 1}));
    for mut connection in idle {
        connection.read_to_end(&mut Vec::new()).await.ok();
    }
    assert!(answers(&format!("{}/healthz", served.workers[0].url)).await);
}

#[tokio::test]
async fn a_damaged_mirror_of_a_service_is_rebuilt() {
    let (site, _namespace) = shop().await;
    let sound = gist(&plan(&site, &[]).await);
    let blob = site.service.git(&["rev-parse", "HEAD:template.yml"]);
    let files = walkdir::WalkDir::new(site.folder.path().join(".cache")).into_iter().flatten();
    let copies: Vec<_> = files.filter(|file| file.path().ends_with(&blob[2..])).collect();
    assert_eq!(copies.len(), 1);
    std::fs::remove_file(copies[0].path()).unwrap();
    std::fs::write(copies[0].path(), "damaged").unwrap();
    plan(&site, &[]).await;
    assert_eq!(gist(&plan(&site, &[]).await), sound);
}

#[tokio::test]
async fn the_brake_asks_the_broker_no_more_for_each_target_of_a_larger_push() {
    let requests_for_each = async |clusters: usize| {
        let site = Site { only: vec!["machine-pools"], ..Site::new().await };
        site.write_fleet(0..clusters, 2, 1);
        site.repo.commit();
        let mut served = site.served(1).await;
        served.bot.idle().await;
        let client = async_nats::connect(served.broker.url()).await.unwrap();
        let _pages = client.subscribe("$JS.API.STREAM.MSG.GET.KV_TRUEUP_LEDGERS").await.unwrap();
        served.site.write_fleet(0..clusters, 1, 1);
        assert_eq!(served.push().await.1, json!({"held": clusters}));
        client.statistics().in_messages.load(std::sync::atomic::Ordering::Relaxed) as f64 / clusters as f64
    };
    let (small, large) = (requests_for_each(110).await, requests_for_each(440).await);
    assert!(large < small + 2.0, "{small} and {large}");
}

#[tokio::test]
async fn a_login_that_the_broker_refuses_later_is_logged() {
    let mut broker = Broker::start("authorization { user: a, password: b }").await;
    let site = Site::new().await;
    let worker = site.spawn(|command| command.env("NATS_URL", broker.url().replace("//", "//a:b@"))).ready().await;
    broker.reconfigure("password: b", "password: c").await;
    until("the warning", async || worker.process.log().contains("authorization violation")).await;
}
