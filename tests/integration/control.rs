//! The commands of whoever is on call.

use serde_json::json;

use crate::support::{ocm::Fault, site::Site, until};

#[tokio::test]
async fn a_pause_reports_drift_and_ends_by_resume_or_by_itself() {
    let mut served = Site::new().await.served(1).await;

    served.command("pause --only machine-pools --target pr* --reason incident").await;
    served.site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5").replace(
        "clusters/prod.yml",
        "replicas: 3",
        "replicas: 4",
    );
    assert_eq!(served.push().await.1, json!({"applied": 1, "held": 1}));
    let status = served.command("status").await.stdout;
    assert!(
        status.contains("update MachinePool/worker (not done)")
            && status.contains("paused by on-call")
            && status.contains("incident"),
        "{status}"
    );

    assert_eq!(served.command("resume --target prod").await.code, 2);
    assert_eq!(served.site.ocm.replicas(), 3);
    served.command("resume --target pr*").await;
    until("the resumed target", async || served.site.ocm.replicas() == 4).await;

    served.command("pause --reason window --for 1h").await;
    served.site.repo.replace("clusters/prod.yml", "replicas: 4", "replicas: 5");
    assert_eq!(served.push().await.1, json!({"held": 1}));
    served.command("pause --reason mine --by colleague --for 1s").await;
    assert!(served.command("status").await.stdout.contains("window"), "a colleague's pause has replaced ours");
    served.command("pause --reason window --for 2s").await;
    until("the pause to expire", async || served.site.ocm.replicas() == 5).await;
    assert!(served.bot.matching("transitions", json!({})).await.is_empty(), "a pause is no trouble");
}

#[tokio::test]
async fn a_pause_holds_a_run_that_is_still_reading_and_its_expiry_lets_it_go() {
    let mut served = Site::new().await.served(1).await;
    served.bot.idle().await;
    let (read, commit) = ("GET /clusters/prod/machine_pools", served.site.repo.resize(4));
    let reads = served.site.ocm.count(read);
    served.site.ocm.world().stalled = Some(read);
    served.workers[0].announce(&commit).await;
    until("the run to begin", async || served.site.ocm.count(read) > reads).await;
    served.command("pause --reason freeze --for 1h").await;
    served.site.ocm.world().stalled = None;

    let held = served.bot.hears("results", json!({"commit": commit, "reconciler": "machine-pools"})).await;
    assert_eq!((&held.data()["status"], served.site.ocm.count("PATCH")), (&json!("held"), 0));
    served.command("pause --reason freeze --for 2s").await;
    until("the pause to expire", async || served.site.ocm.replicas() == 4).await;
}

#[tokio::test]
async fn explain_tells_the_story_and_retry_runs_a_target_again() {
    let mut served = Site::new().await.served(1).await;
    let good = served.site.repo.head();
    served.site.ocm.world().faults = vec![Fault { pattern: "PATCH", status: 400, times: 2 }];
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4");
    let (bad, _) = served.push().await;
    served.site.repo.replace("clusters/prod.yml", "replicas: 4", "replicas: 5");
    let (last, _) = served.push().await;

    let trace = served.bot.hears("errors", json!({"commit": last})).await.traceparent[3..35].to_owned();
    let ran = served.command("explain machine-pools prod").await;
    for fact in [
        "error[ocm-refused]",
        "in trouble since",
        &format!("first bad commit  {bad}"),
        &format!("last good commit  {good}"),
        "triggered by      a push",
        &trace,
    ] {
        assert!(ran.stdout.contains(fact), "{fact} is not in {}", ran.stdout);
    }
    assert_eq!((ran.code, served.command("explain machine-pools nothing").await.code), (1, 2));

    served.site.ocm.world().faults = vec![Fault { pattern: "PATCH", status: 503, times: usize::MAX }];
    assert_eq!(served.command("retry").await.stdout, "Woke 1 target.\n");
    until("two attempts", async || {
        served.command("explain machine-pools prod").await.stdout.contains("failed attempts   2\nnext run          in ")
    })
    .await;
}

#[tokio::test]
async fn wait_exits_as_the_summary_says_and_follows_a_commit_that_was_overtaken() {
    let served = Site::new().await.served(1).await;
    let (overtaken, head) =
        served.site.repo.at_once(|repo| (repo.resize(4), repo.replace("settings.yml", "msk", "rds").commit()));
    let line = format!("wait {overtaken}");
    let (ran, ()) = tokio::join!(served.command(&line), served.workers[0].announce(&overtaken));
    assert_eq!(ran.code, 1);
    assert!(ran.stdout.contains("terraform-exclusions"), "{}", ran.stdout);
    assert!(ran.stdout.ends_with(&format!("\n{head:.8}: 2 targets: 1 applied, 1 rejected\n")), "{}", ran.stdout);

    let topic = served.site.repo.branch("topic", |repo| repo.replace("settings.yml", "rds", "msk"));
    served.bot.say("events.git.push", r#"{"ref": "refs/heads/topic"}"#).await;
    assert_eq!(served.command("wait topic --plan").await.code, 0);
    assert_eq!(served.command(&format!("wait {topic} --timeout 1s")).await.code, 3);
    assert!(served.command("completions bash").await.stdout.contains("--approve-deletions"));
}

#[tokio::test]
async fn status_lists_each_target_once_while_new_ones_are_being_stored() {
    let mut served = Site::new().await.served(1).await;
    served.bot.summary(&served.site.repo.head()).await;
    served.bot.idle().await;
    let list = async || served.command("status --json").await.verdicts();
    let expected = list().await;
    assert!(!expected.is_empty());

    // Each sorts before the real targets, and so pushes the last of those onto a further page of the listing.
    let bucket = served.bot.jetstream().get_key_value("TRUEUP_STATUS").await.unwrap();
    let store_more = async {
        for number in 0.. {
            bucket.put(format!("a.{number}"), "{}".into()).await.unwrap();
        }
    };
    tokio::select! {
        lists = futures::future::join_all([list(), list(), list()]) => assert_eq!(lists, [expected.as_slice(); 3]),
        () = store_more => unreachable!(),
    }
}
