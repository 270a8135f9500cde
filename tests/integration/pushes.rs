//! From a push to reports and a summary.

use serde_json::json;

use crate::support::{
    bot::Bot,
    eventually,
    nats::Broker,
    site::{Served, Site},
    until,
};

#[tokio::test]
async fn a_push_runs_the_target_that_it_affects_and_no_other() {
    let Served { workers, mut bot, site, broker } = Site::new().await.served(1).await;
    assert_eq!(bot.summary(&site.repo.head()).await["counts"], json!({"in-sync": 3}));

    let commit = site.repo.resize(7);
    workers[0].announce(&commit).await;
    assert_eq!(bot.summary(&commit).await["counts"], json!({"applied": 1}));
    let results = bot.matching("results", json!({"commit": commit})).await;
    assert_eq!(results.iter().map(|heard| &heard.subject).collect::<Vec<_>>(), ["trueup.results.machine-pools.prod"]);
    assert_eq!(
        site.ocm.world().writes,
        [("PATCH /clusters/prod/machine_pools/worker".into(), json!({"id": "worker", "replicas": 7}))]
    );

    let status = site.run(&["status", "--json", "--nats", &broker.url()]).await;
    assert_eq!(status.verdicts(), ["prod applied", "stage in-sync", "main in-sync"]);

    let idle = site.repo.commit();
    workers[0].announce(&idle).await;
    assert_eq!(bot.summary(&idle).await["targets"], 0);
}

#[tokio::test]
async fn a_rejection_is_an_error_once_and_a_message_that_is_no_push_blocks_nothing() {
    let Served { workers: _workers, mut bot, site, broker } = Site::new().await.served(1).await;
    let broken = site.repo.replace("settings.yml", "msk", "rds").commit();
    bot.say("events.git.push", "not json").await;
    bot.say("tasks.changes.machine-pools.prod", "{}").await;
    bot.say("events.git.push", r#"{"ref": "refs/heads/main"}"#).await;
    let error = bot.hears("errors.terraform-exclusions.main", json!({"commit": broken, "status": "rejected"})).await;
    assert_eq!(error.data()["findings"][0]["file"], "data/services/shop/prod.yml");

    let tasks = bot.jetstream().get_stream("TRUEUP_TASKS").await.unwrap();
    let task = "trueup.tasks.changes.terraform-exclusions.main";
    until("the task to end", async || tasks.get_last_raw_message_by_subject(task).await.is_err()).await;
    let status = async || site.run(&["status", "--failing", "--nats", &broker.url()]).await;
    until("both dead letters", async || status().await.stdout.contains("could not be decoded: 2")).await;
    let failing = status().await;
    assert!(
        failing.code == 1 && failing.stdout.contains("provider-excluded") && !failing.stdout.contains("machine-pools")
    );

    let mended = site.repo.replace("settings.yml", "rds", "msk").commit();
    bot.say("events.git.push", r#"{"specversion": "1.0", "data": {"ref": "refs/heads/main"}}"#).await;
    bot.hears("results.terraform-exclusions.main", json!({"commit": mended, "status": "in-sync"})).await;
    assert_eq!(bot.matching("errors", json!({})).await.len(), 1);
}

#[tokio::test]
async fn a_broken_file_touches_nothing_and_is_reported_until_it_is_mended() {
    let Served { workers, mut bot, site, broker } = Site::new().await.served(1).await;
    let text = site.repo.read("clusters/prod.yml");
    let broken = site.repo.write("clusters/prod.yml", text.replace("- id: infra", "\t- id: infra")).commit();
    workers[0].announce(&broken).await;
    assert_eq!(bot.summary(&broken).await["counts"], json!({"rejected": 2}));
    bot.hears("results.catalog.data.clusters.prod=2Eyml", json!({"commit": broken})).await;
    let status = site.run(&["status", "--json", "--nats", &broker.url()]).await;
    assert_eq!(
        status.verdicts(),
        ["data/clusters/prod.yml rejected invalid-yaml", "prod rejected invalid-yaml", "stage in-sync", "main in-sync"]
    );

    let mended = site.repo.write("clusters/prod.yml", text).commit();
    workers[0].announce(&mended).await;
    assert_eq!(bot.summary(&mended).await["counts"], json!({"in-sync": 2}));
    assert!(site.ocm.world().writes.is_empty());
}

#[tokio::test]
async fn late_webhooks_write_nothing_and_a_force_push_back_does() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(2).await;
    let (old, new) = site.repo.at_once(|repo| (repo.resize(4), repo.resize(5)));
    workers[0].announce(&new).await;
    bot.summary(&new).await;
    for round in 0..10 {
        workers[round % 2].announce(if round < 5 { &new } else { &old }).await;
    }
    assert_eq!(bot.summary(&old).await["superseded_by"], new);
    assert_eq!(site.ocm.world().writes.len(), 1);

    site.repo.git(&["reset", "-q", "--hard", &old]);
    workers[1].announce(&old).await;
    bot.hears("summaries", json!({"commit": old, "counts": {"applied": 1}})).await;
    assert_eq!(site.ocm.replicas(), 4);
    assert_eq!(bot.matching("summaries", json!({"commit": new})).await.len(), 1);
}

#[tokio::test]
async fn an_overtaken_commit_gets_its_summary_though_one_fetch_follows_another() {
    let mut served = Site::new().await.served(1).await;
    let overtaken = served.site.repo.at_once(|repo| [repo.resize(4), repo.resize(5)])[0].clone();
    let (head, _) = served.push().await;

    // The test plays a worker whose fetches succeed, and that always has the next one queued.
    let jetstream = served.bot.jetstream();
    let fetch = async || {
        for (key, value) in
            [("LEASES.dispatch", json!({"holder": "busy", "failures": 0})), ("STATE.fetched", json!(head))]
        {
            jetstream.publish(format!("$KV.TRUEUP_{key}"), value.to_string().into()).await.unwrap().await.unwrap();
        }
    };
    fetch().await;
    served.workers[0].announce(&overtaken).await;
    let summary = eventually("its summary", async || {
        fetch().await;
        served.bot.matching("summaries", json!({"commit": overtaken})).await.pop()
    })
    .await;
    assert_eq!(summary.data()["superseded_by"], head);
}

#[tokio::test]
async fn pushes_during_a_run_wait_for_it_and_merge_into_one_more() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(3).await;
    site.ocm.world().stalled = Some("PATCH");
    let mut commits = vec![site.repo.resize(10)];
    workers[0].announce(&commits[0]).await;
    until("the first run to write", async || site.ocm.count("PATCH") == 1).await;
    let reads = site.ocm.count("GET");

    for replicas in 11..=25 {
        commits.push(site.repo.resize(replicas));
        workers[replicas as usize % 3].announce(commits.last().unwrap()).await;
    }
    // A push that affects nothing has its summary as soon as all before it are dispatched.
    let barrier = site.repo.replace("settings.yml", "msk", "kms").commit();
    workers[0].announce(&barrier).await;
    bot.hears("results.terraform-exclusions", json!({"commit": barrier})).await;
    assert_eq!(site.ocm.count("GET"), reads, "a second run overlapped the first");

    site.ocm.world().stalled = None;
    for commit in &commits {
        assert_eq!(bot.summary(commit).await["pending_count"], 0);
    }
    until("the last push", async || site.ocm.replicas() == 25).await;
    assert_eq!(site.ocm.world().writes.iter().map(|(_, body)| body["replicas"].clone()).collect::<Vec<_>>(), [10, 25]);
}

#[tokio::test]
async fn a_summary_names_what_is_pending_at_its_deadline() {
    let site = Site::new().await;
    site.configure("worker.summary_deadline = '3s'");
    let Served { workers, mut bot, site, broker: _broker } = site.served(1).await;
    site.ocm.world().stalled = Some("PATCH");
    let commit = site.repo.resize(4);
    workers[0].announce(&commit).await;
    assert_eq!(bot.summary(&commit).await["pending"], json!([{"reconciler": "machine-pools", "target": "prod"}]));
}

#[tokio::test]
async fn timers_find_a_lost_push_drift_and_a_cluster_that_became_ready() {
    for setting in ["git.poll_interval", "worker.resync_interval", "worker.recheck_interval"] {
        let site = Site::new().await;
        site.configure(&format!(
            "{setting} = '1s'\n{}",
            if setting.starts_with("git") { "" } else { "git.poll_interval = '1h'" }
        ));
        let prod = |change: fn(&mut crate::support::ocm::Cluster), site: &Site| {
            change(site.ocm.world().clusters.get_mut("prod").unwrap())
        };
        if setting == "worker.recheck_interval" {
            prod(|cluster| cluster.state = "installing", &site);
        }
        let Served { workers: _workers, mut bot, site, broker: _broker } = site.served(1).await;
        if setting == "git.poll_interval" {
            site.repo.resize(9);
        } else {
            prod(|cluster| (cluster.state, cluster.pools[0]["replicas"]) = ("ready", 9.into()), &site);
        }
        bot.hears("results.machine-pools.prod", json!({"status": "applied"})).await;
    }
}

#[tokio::test]
async fn a_dry_run_changes_nothing_and_the_first_real_worker_catches_up() {
    let (site, broker) = (Site::new().await, Broker::start("").await);
    let commit = site.repo.resize(6);
    let _rehearsal = site.spawn(|command| command.args(["--dry-run", "--nats", &broker.url()])).ready().await;
    let mut bot = Bot::connect(&broker.url()).await;
    bot.hears("results.machine-pools.prod", json!({"status": "planned", "dry_run": true})).await;
    bot.summary(&commit).await;
    assert!(site.ocm.world().writes.is_empty());

    // As in a rolling deploy, the two overlap.
    let _worker = site.worker(&broker).await;
    until("the real run", async || site.ocm.replicas() == 6).await;
}

#[tokio::test]
async fn a_rehearsal_beside_a_real_worker_stands_by() {
    let mut served = Site::new().await.served(1).await;
    let rehearsal = served.site.spawn(|command| command.args(["--dry-run", "--nats", &served.broker.url()]));
    until("the rehearsal to stand by", async || rehearsal.process.log().contains("so this one runs no targets")).await;
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 6");
    assert_eq!((served.push().await.1, served.site.ocm.replicas()), (json!({"applied": 1}), 6));
}

#[tokio::test]
async fn workers_that_serve_different_reconcilers_share_one_broker() {
    let mut site = Site::new().await;
    site.only = vec!["terraform-exclusions"];
    let Served { workers, mut bot, mut site, broker } = site.served(1).await;
    let unserved = site.repo.resize(4);
    workers[0].announce(&unserved).await;
    assert_eq!(bot.summary(&unserved).await["targets"], 0);

    site.only = vec!["machine-pools"];
    let _newcomer = site.worker(&broker).await;
    until("the newcomer to catch up", async || site.ocm.replicas() == 4).await;
    let both = site.repo.replace("settings.yml", "msk", "rds").resize(5);
    workers[0].announce(&both).await;
    assert_eq!(bot.summary(&both).await["counts"], json!({"applied": 1, "rejected": 1}));
}
