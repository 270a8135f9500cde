//! Workers that differ, a repository that lags, and stored values that are damaged.

use serde_json::json;

use crate::support::{site::Site, until};

#[tokio::test]
async fn workers_on_different_branches_do_not_move_the_head_back_and_forth() {
    let site = Site::new().await;
    site.configure("git.poll_interval = '1s'");
    let other = site.repo.branch("other", |repo| repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4"));
    let mut served = site.served(1).await;
    let _newer = served.site.spawn(|command| command.args(["--branch", "other"]).env("NATS_URL", served.broker.url()));
    served.bot.summary(&other).await;
    for _ in 0..5 {
        served.workers[0].announce(&served.site.repo.head()).await;
    }
    until("it to stand by", async || served.workers[0].process.log().contains("differs in --repo or --branch")).await;
    served.bot.idle().await;
    assert_eq!((served.site.ocm.replicas(), served.site.ocm.count("PATCH")), (4, 1));
}

#[tokio::test]
async fn a_replica_that_lags_is_not_taken_for_a_force_push() {
    let site = Site::new().await;
    let (old, new) = (site.repo.head(), site.repo.resize(4));
    let mut served = site.served(1).await;
    served.bot.idle().await;
    // One fetch sees the old commit, and moves the branch on again as it ends.
    let once = format!(
        "#!/bin/sh\ngit upload-pack \"$@\"\ngit -C {:?} update-ref refs/heads/main {new}\n",
        served.site.repo.path
    );
    let script = served.site.file("lagging", &once);
    let url = served.site.repo.url();
    served.site.file(".gitconfig", &format!("[remote {url:?}]\nurl = {url}\nuploadpack = sh {}\n", script.display()));
    served.site.repo.git(&["update-ref", "refs/heads/main", &old]);
    served.workers[0].announce(&old).await;
    until("the replica to catch up", async || served.site.repo.head() == new).await;
    served.site.file(".gitconfig", "");

    served.site.repo.replace("settings.yml", "msk", "sqs");
    served.push().await;
    assert_eq!((served.site.ocm.replicas(), served.site.ocm.count("PATCH")), (4, 1));
}

#[tokio::test]
async fn a_damaged_stored_state_stops_nothing_and_releases_no_deletion() {
    let served = Site::new().await.served(1).await;
    served.bot.idle().await;
    let bucket = served.bot.jetstream().get_key_value("TRUEUP_STATUS").await.unwrap();
    bucket.put("machine-pools.prod", "{".into()).await.unwrap();
    assert_eq!(served.command("status --json").await.verdicts(), ["stage in-sync", "main in-sync"]);

    let (mut served, pool) = (served, json!({"id": "extra", "instance_type": "m5.xlarge", "replicas": 1}));
    served.site.ocm.world().clusters.get_mut("prod").unwrap().pools.push(pool);
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4");
    assert_eq!(served.push().await.1, json!({"held": 1}));
    assert_eq!((served.site.ocm.replicas(), served.site.ocm.count("DELETE")), (4, 0));
}

#[tokio::test]
async fn a_worker_with_other_settings_says_so_and_a_reconciler_that_is_off_leaves_status() {
    let site = Site { only: Vec::new(), ..Site::new().await };
    site.configure("git.poll_interval = '1s'\nterraform.modules.rds = '/'\n");
    let served = site.served(1).await;
    let has_terraform = async || served.command("status").await.stdout.contains("terraform-resources");
    assert!(has_terraform().await);

    served.site.configure("git.poll_interval = '1s'\n");
    let _newer = served.site.worker(&served.broker).await;
    until("its removal", async || !has_terraform().await).await;
    let metrics = async || {
        crate::support::http()
            .get(format!("{}/metrics", served.workers[0].url))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    until("the metric", async || metrics().await.contains("trueup_worker_disagrees 1\n")).await;
    assert!(served.workers[0].process.log().contains("differs in the settings"));
}
