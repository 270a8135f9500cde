//! The last release fills a broker and a cluster, and this build takes over while pushes go on.

use std::process::Command;

use serde_json::json;

use crate::support::{
    bot::Bot,
    kube::Kube,
    nats::Broker,
    process::{Process, Signal, free_port},
    shop::{SAAS, Shop},
    site::{Ran, Served, Site, Worker, api_values},
    until,
};

const SHOP: &str = "services/shop/prod.yml";

/// The same command line and environment, for the released binary.
fn released(command: &Command) -> Command {
    let mut old = Command::new(std::env::var_os("RELEASED").expect("RELEASED is the path of the released binary"));
    old.args(command.get_args()).current_dir(command.get_current_dir().unwrap()).env_clear();
    old.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    old
}

async fn released_worker(site: &Site, broker: &Broker) -> Worker {
    let address = format!("127.0.0.1:{}", free_port());
    let serve = site.command(&["serve", "--repo", &site.repo.url(), "--listen", &address, "--nats", &broker.url()]);
    let process = Process::start(&mut released(&serve), &site.folder.path().join(format!("old-{address}.log")));
    Worker { url: format!("http://{address}"), process }.ready().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a build of the last release; `make upgrade` runs it"]
async fn a_rolling_upgrade_loses_nothing_and_writes_nothing_twice() {
    let (namespace, broker) = (Kube::start().await.namespace().await, Broker::start("").await);
    let site = Site { only: vec!["machine-pools", "secret-sync"], ..Site::on(&namespace).await };
    site.repo.write(SHOP, site.repo.read(SHOP) + "  annotations: {qontract.recycle: 'true'}\n");
    site.write_fleet(0..2, 13, 1);
    let mut commits = vec![site.repo.commit()];
    let mut workers = vec![released_worker(&site, &broker).await, released_worker(&site, &broker).await];
    let (mut bot, nats) = (Bot::connect(&broker.url()).await, broker.url());
    bot.summary(&commits[0]).await;
    namespace
        .workload("deployments", "web", json!({"volumes": [{"name": "api", "secret": {"secretName": "api"}}]}))
        .await;
    let secret = namespace.get("secrets/api").await.unwrap();

    let pause = site.command(&["pause", "--target", "c1", "--reason", "kept", "--nats", &nats]);
    assert_eq!(Ran::of(released(&pause)).await.code, 0);
    site.write_fleet(0..1, 1, 1);
    site.write_fleet(1..2, 13, 2);
    let shrinking = site.repo.commit();
    workers[0].announce(&shrinking).await;
    assert_eq!(bot.summary(&shrinking).await["counts"]["held"], 2);
    let before = bot.all().await.len();

    for replicas in 4..44 {
        match replicas {
            10 | 25 => workers.push(site.worker(&broker).await),
            17 | 32 => workers[0].process.signal(Signal::TERM),
            20 | 35 => assert!(workers.remove(0).process.exit().await.success()),
            _ => {}
        }
        commits.push(site.repo.resize(replicas));
        workers[1].announce(&site.repo.head()).await;
        // Two pushes in three do not wait, so that each change of workers meets tasks that are under way.
        if replicas % 3 == 0 {
            bot.summary(&site.repo.head()).await;
        }
    }
    for commit in &commits {
        bot.summary(commit).await;
    }
    assert_eq!(site.run(&["retry", "--nats", &nats]).await.code, 0);
    bot.idle().await;

    let writes = site.ocm.world().writes.clone();
    assert!(writes.iter().all(|(request, _)| request.starts_with("PATCH /clusters/prod/")), "{writes:?}");
    let sizes: Vec<_> = writes.iter().map(|(_, body)| body["replicas"].as_u64().unwrap()).collect();
    assert!(sizes.is_sorted_by(|one, next| one < next) && sizes.last() == Some(&43), "{sizes:?}");
    assert_eq!((namespace.get("secrets/api").await.unwrap(), namespace.restarts("deployments/web").await), (secret, 0));
    let mut latecomer = Bot::connect(&nats).await;
    assert_eq!(latecomer.all().await[before - 1].event, bot.all().await[before - 1].event);

    assert!(site.run(&["status", "--nats", &nats]).await.stdout.contains("kept"));
    assert_eq!(site.run(&["approve", &shrinking, "--nats", &nats]).await.code, 0);
    assert_eq!(site.run(&["resume", "--all", "--nats", &nats]).await.code, 0);
    until("what was held and paused", async || {
        site.ocm.pools("c0").len() == 1 && site.ocm.pools("c1")[0]["replicas"] == 2
    })
    .await;
    namespace.delete("secrets/api").await;
    namespace.comes_to_hold("api", &api_values()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a build of the last release; `make upgrade` runs it"]
async fn a_deploy_a_soak_and_a_rollback_go_on_across_an_upgrade() {
    let serve = async |site: Site| {
        let broker = Broker::start("").await;
        let workers = vec![released_worker(&site, &broker).await];
        Served { workers, bot: Bot::connect(&broker.url()).await, broker, site }
    };
    let mut shop = Shop::served_by(&["deploy"], serve).await;
    let first = shop.served.site.service.head();
    let second = shop.push("2", &[]).await;
    shop.prod.comes_to_run(&second).await;
    let stage = shop.add_stage().await;
    shop.served.site.repo.replace(SAAS, "auto: true,", "auto: true, soakDays: 1,");
    shop.served.push().await;
    let (target, nats) = (shop.target(), shop.served.broker.url());
    let rollback = shop.served.site.command(&["rollback", &target, "--reason", "kept", "--nats", &nats]);
    assert_eq!(Ran::of(released(&rollback)).await.code, 0);
    shop.prod.comes_to_run(&first).await;
    let soaking = shop.push("1", &[]).await;
    stage.comes_to_run(&soaking).await;
    let soak = stage.record().await["entries"]["web/default"][0]["healthy_at"].take();
    let before = shop.prod.get("deployments/web").await.unwrap()["metadata"]["generation"].take();

    let mut old = shop.served.workers.remove(0);
    shop.served.workers.push(shop.served.site.worker(&shop.served.broker).await);
    old.process.signal(Signal::TERM);
    assert!(old.process.exit().await.success());
    shop.served.command("retry --only deploy").await;
    shop.served.bot.idle().await;
    assert_eq!(shop.prod.get("deployments/web").await.unwrap()["metadata"]["generation"], before);
    assert!(!soak.is_null() && stage.record().await["entries"]["web/default"][0]["healthy_at"] == soak);
    let status = shop.served.command("status").await.stdout;
    assert!(status.contains(&format!("{first:.8}  healthy; rolled back")) && status.contains("kept"), "{status}");

    let next = shop.push("2", &[]).await;
    stage.comes_to_run(&next).await;
    assert_eq!(shop.served.command(&format!("wait {next}")).await.code, 0);
}
