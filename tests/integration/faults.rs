//! Services that fail, and workers that are killed, frozen or told to stop.

use std::fs;

use async_nats::jetstream::message::PublishMessage;
use serde_json::json;

use crate::support::{
    ocm::Fault,
    process::Signal,
    site::{Served, Site},
    until,
};

#[tokio::test]
async fn a_failing_target_holds_up_no_other_and_recovers_by_itself() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    site.ocm.world().faults = vec![Fault { pattern: "/clusters/prod", status: 503, times: usize::MAX }];
    let commit = site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5").resize(6);
    workers[0].announce(&commit).await;
    assert_eq!(bot.summary(&commit).await["counts"], json!({"applied": 1, "failed": 1}));
    let asked = site.ocm.count("GET /clusters/prod/machine_pools");
    until("a retry", async || site.ocm.count("GET /clusters/prod/machine_pools") > asked).await;

    site.ocm.world().faults.clear();
    bot.hears("results.machine-pools.prod", json!({"commit": commit, "status": "applied"})).await;
}

#[tokio::test]
async fn a_run_that_hangs_is_stopped_and_tried_again() {
    let site = Site::new().await;
    site.configure("worker.run_timeout = '3s'");
    let Served { workers, mut bot, site, broker: _broker } = site.served(1).await;
    site.ocm.world().stalled = Some("/clusters/prod");
    let commit = site.repo.resize(6);
    workers[0].announce(&commit).await;
    assert_eq!(
        bot.hears("errors.machine-pools.prod", json!({"commit": commit})).await.data()["findings"][0]["code"],
        "timed-out"
    );
    site.ocm.world().stalled = None;
    until("the retry", async || site.ocm.replicas() == 6).await;
}

/// Pushes a resize, and returns once its run is waiting for OCM's list of pools.
async fn stall_a_run(served: &Served, replicas: u64) -> String {
    let (ocm, list) = (&served.site.ocm, "GET /clusters/prod/machine_pools");
    let (before, commit) = (ocm.count(list), served.site.repo.resize(replicas));
    ocm.world().stalled = Some(list);
    served.workers[0].announce(&commit).await;
    until("the run to start", async || ocm.count(list) > before).await;
    commit
}

#[tokio::test]
async fn the_task_of_a_killed_worker_is_finished_by_another() {
    let mut served = Site::new().await.served(1).await;
    let commit = stall_a_run(&served, 8).await;
    served.workers[0].process.kill();
    served.site.ocm.world().stalled = None;
    let _successor = served.site.worker(&served.broker).await;
    assert_eq!(served.bot.summary(&commit).await["counts"], json!({"applied": 1}));
}

#[tokio::test]
async fn a_frozen_worker_wakes_up_without_writing_its_old_plan() {
    let served = Site::new().await.served(1).await;
    stall_a_run(&served, 8).await;
    let Served { workers, site, broker, .. } = served;
    workers[0].process.freeze();
    site.ocm.world().stalled = None;
    let successor = site.worker(&broker).await;
    // A push before the takeover could be dispatched on either side of it, since the frozen worker's pulls are still open.
    until("the takeover", async || site.ocm.replicas() == 8).await;
    successor.announce(&site.repo.resize(9)).await;
    until("the newer write", async || site.ocm.replicas() == 9).await;

    workers[0].process.signal(Signal::CONT);
    until("the old run to end", async || workers[0].process.log().contains("lost the lease")).await;
    assert_eq!((site.ocm.replicas(), site.ocm.count("PATCH")), (9, 2));
}

#[tokio::test]
async fn a_run_that_outlasts_a_lease_keeps_it_and_sigterm_lets_it_finish() {
    let mut served = Site::new().await.served(1).await;
    let commit = stall_a_run(&served, 8).await;
    let reads = served.site.ocm.count("GET");
    let _rival = served.site.worker(&served.broker).await;
    served.workers[0].process.signal(Signal::TERM);
    until("the drain to start", async || !served.workers[0].is_ready().await).await;

    // Seven renewals take longer than a lease lasts, and longer than the broker waits for an ack.
    let leases = served.bot.jetstream().get_stream("KV_TRUEUP_LEASES").await.unwrap();
    let mut revisions = std::collections::HashSet::new();
    until("seven renewals", async || {
        revisions.insert(
            leases.get_last_raw_message_by_subject("$KV.TRUEUP_LEASES.machine-pools.prod").await.unwrap().sequence,
        );
        revisions.len() > 7
    })
    .await;
    served.site.ocm.world().stalled = None;

    assert!(served.workers[0].process.exit().await.success());
    assert_eq!(served.bot.summary(&commit).await["counts"], json!({"applied": 1}));
    assert_eq!(served.site.ocm.count("GET"), reads, "the target ran twice");
}

#[tokio::test]
async fn an_unreachable_remote_is_reported_and_so_is_its_return() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    let (commit, away) = (site.repo.resize(4), site.folder.path().join("away"));
    fs::rename(&site.repo.path, &away).unwrap();
    workers[0].announce(&commit).await;
    let error = bot.hears("errors.git.main", json!({"status": "failed"})).await;
    assert!(
        error.data()["findings"][0]["message"].as_str().unwrap().contains("does not appear to be a git repository")
    );

    fs::rename(&away, &site.repo.path).unwrap();
    bot.hears("results.git.main", json!({"status": "in-sync"})).await;
    assert_eq!(bot.summary(&commit).await["counts"], json!({"applied": 1}));
}

#[tokio::test]
async fn trouble_that_a_dying_worker_told_of_and_did_not_store_still_ends() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    bot.idle().await;
    let jetstream = bot.jetstream();
    let store = async |subject: String, value: serde_json::Value| {
        let message = PublishMessage::build().header("traceparent", "none").payload(value.to_string().into());
        jetstream.send_publish(subject, message).await.unwrap().await.unwrap();
    };
    for (job, reconciler, target) in [("dispatch", "git", "main"), ("machine-pools.prod", "machine-pools", "prod")] {
        let failed = json!({"reconciler": reconciler, "target": target, "commit": null, "dry_run": false, "status": "failed",
            "actions": [], "findings": [], "transition": "started", "since": jiff::Timestamp::now()});
        for family in ["results", "transitions"] {
            store(format!("trueup.{family}.{reconciler}.{target}"), json!({"data": failed})).await;
        }
        store(format!("$KV.TRUEUP_LEASES.{job}"), json!({"holder": "dead", "failures": 0})).await;
    }

    workers[0].announce(&site.repo.resize(4)).await;
    bot.hears("results.git.main", json!({"status": "in-sync"})).await;
    bot.hears("transitions.git.main", json!({"transition": "ended"})).await;
    bot.hears("transitions.machine-pools.prod", json!({"transition": "ended", "status": "applied"})).await;
}

#[tokio::test]
async fn a_damaged_mirror_is_rebuilt() {
    let Served { workers, site, broker: _broker, .. } = Site::new().await.served(1).await;
    let files = walkdir::WalkDir::new(site.folder.path().join(".cache/trueup")).into_iter().map(Result::unwrap);
    let objects: Vec<_> = files
        .filter(|file| file.file_type().is_file() && file.path().to_str().unwrap().contains("/objects/"))
        .collect();
    assert!(!objects.is_empty());
    for object in objects {
        fs::remove_file(object.path()).unwrap();
        fs::write(object.path(), "damaged").unwrap();
    }
    workers[0].announce(&site.repo.resize(4)).await;
    until("the resize", async || site.ocm.replicas() == 4).await;
}

#[tokio::test]
async fn everything_runs_when_the_old_head_is_gone_from_git() {
    let Served { mut workers, mut bot, site, broker } = Site::new().await.served(1).await;
    workers[0].process.signal(Signal::TERM);
    workers[0].process.exit().await;
    fs::remove_dir_all(site.folder.path().join(".cache")).unwrap();
    site.repo.git(&["rm", "-q", "data/clusters/stage.yml"]);
    site.repo.git(&["commit", "-q", "--amend", "-m", "Rewritten"]);

    let _successor = site.worker(&broker).await;
    let summary = bot.summary(&site.repo.head()).await;
    assert_eq!((&summary["counts"], &summary["removed"]), (&json!({"in-sync": 2}), &json!(1)));
    assert_eq!(site.ocm.pools("stage").len(), 1);
}

#[tokio::test]
async fn a_commit_whose_dispatch_died_before_it_stored_the_head_is_superseded() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    let (lost, next) = site.repo.at_once(|repo| (repo.resize(4), repo.resize(5)));
    let state = bot.jetstream().get_key_value("TRUEUP_STATE").await.unwrap();
    let mut head: serde_json::Value = serde_json::from_slice(&state.get("head").await.unwrap().unwrap()).unwrap();
    head["generation"]["number"] = json!(2);
    let summary = json!({"commit": lost, "targets": 0, "counts": {}, "removed": 0, "pending_count": 0, "pending": []});
    let ledger = json!({"generation": head["generation"], "lane": "changes", "opened": jiff::Timestamp::now(), "summary": summary, "published": false});
    bot.jetstream()
        .publish(format!("$KV.TRUEUP_LEDGERS.{lost}"), ledger.to_string().into())
        .await
        .unwrap()
        .await
        .unwrap();

    workers[0].announce(&lost).await;
    assert_eq!(bot.summary(&lost).await["superseded_by"], next);
}

#[tokio::test]
async fn a_dispatch_that_died_before_it_published_its_tasks_is_finished() {
    let Served { mut workers, mut bot, site, broker } = Site::new().await.served(1).await;
    workers[0].process.signal(Signal::TERM);
    workers[0].process.exit().await;
    let (base, commit) = (bot.all().await.len(), site.repo.resize(4));
    let jetstream = bot.jetstream();
    let state = jetstream.get_key_value("TRUEUP_STATE").await.unwrap();
    let mut head: serde_json::Value = serde_json::from_slice(&state.get("head").await.unwrap().unwrap()).unwrap();
    (head["commit"], head["generation"]["number"], head["dispatched"]) = (json!(commit), json!(2), json!(false));
    let summary =
        json!({"commit": commit, "targets": 1, "counts": {}, "removed": 0, "pending_count": 0, "pending": []});
    let ledger = json!({"generation": head["generation"], "lane": "changes", "opened": jiff::Timestamp::now(), "summary": summary, "published": false});
    let page = json!([{"reconciler": "machine-pools", "target": "prod"}]);
    for (key, value) in
        [(format!("LEDGERS.{commit}.2.0"), page), (format!("LEDGERS.{commit}"), ledger), ("STATE.head".into(), head)]
    {
        jetstream.publish(format!("$KV.TRUEUP_{key}"), value.to_string().into()).await.unwrap().await.unwrap();
    }

    let _successor = site.worker(&broker).await;
    assert_eq!(bot.summary(&commit).await["counts"], json!({"applied": 1}));
    assert_eq!(bot.all().await.len(), base + 2);
}

#[tokio::test]
async fn a_task_that_keeps_killing_its_workers_is_given_up_until_somebody_asks_again() {
    let mut served = Site::new().await.served(1).await;
    served.bot.idle().await;
    // As four workers leave the lease that have died in a row. The fifth dies for real.
    let leases = served.bot.jetstream().get_key_value("TRUEUP_LEASES").await.unwrap();
    leases.put("machine-pools.prod", json!({"failures": 4, "deaths": 4}).to_string().into()).await.unwrap();
    let (read, commit) = ("GET /clusters/prod/machine_pools", served.site.repo.resize(4));
    let reads = served.site.ocm.count(read);
    served.site.ocm.world().stalled = Some(read);
    served.workers[0].announce(&commit).await;
    until("the run to begin", async || served.site.ocm.count(read) > reads).await;
    served.workers.clear();
    served.site.ocm.world().stalled = None;

    let _successor = served.site.worker(&served.broker).await;
    let report = served.bot.hears("errors.machine-pools.prod", json!({"commit": commit})).await;
    assert_eq!((&report.data()["findings"][0]["code"], served.site.ocm.replicas()), (&json!("worker-died"), 3));
    served.command("retry").await;
    until("the run that was asked for", async || served.site.ocm.replicas() == 4).await;
}
