//! The deletion brake, with a limit of three.

use serde_json::json;

use crate::support::{
    bot::Bot,
    ocm::Fault,
    site::{Served, Site},
    until,
};

/// Six clusters with two pools each.
async fn fleet() -> Site {
    let site = Site::new().await;
    site.configure("brake.max_deletions = 3\n");
    site.write_fleet(0..6, 2, 1);
    site.repo.commit();
    site
}

async fn deletes(served: &Served, count: usize) {
    until("the deletions", async || served.site.ocm.count("DELETE") == count).await;
    served.bot.idle().await;
    assert_eq!(served.site.ocm.count("DELETE"), count);
}

#[tokio::test]
async fn a_commit_within_the_limit_deletes_and_one_past_it_only_once_it_is_approved() {
    let mut served = fleet().await.served(2).await;
    served.site.write_fleet(0..2, 1, 1);
    assert_eq!(served.push().await.1, json!({"applied": 2}));

    served.site.write_fleet(2..6, 1, 5);
    let (commit, counts) = served.push().await;
    assert_eq!((counts, &served.site.ocm.pools("c5")[0]["replicas"]), (json!({"held": 4}), &json!(5)));
    served.bot.hears("transitions.machine-pools.c5", json!({"transition": "started", "status": "held"})).await;

    // Neither a later push, nor a file that breaks and is mended, nor a partial revert releases the rest.
    served.site.repo.write("fleet/c2.yml", "a: [");
    served.push().await;
    served.site.write_fleet(2..5, 1, 6);
    served.site.write_fleet(5..6, 2, 5);
    assert_eq!(served.push().await.1, json!({"applied": 1, "held": 3, "in-sync": 1}));
    deletes(&served, 2).await;

    assert!(served.command("status --failing").await.stdout.contains(&format!("trueup approve {commit}")));
    assert_eq!(served.command("approve 0000000").await.code, 2);
    assert_eq!(served.command(&format!("approve {commit:.8}")).await.code, 0);
    deletes(&served, 5).await;
    served.bot.hears("transitions.machine-pools.c5", json!({"transition": "ended"})).await;
}

#[tokio::test]
async fn nothing_is_deleted_while_a_target_has_not_counted_and_a_second_push_does_not_split_the_sum() {
    let mut served = fleet().await.served(1).await;
    served.site.ocm.world().faults =
        ["/clusters/c2", "/clusters/c3"].map(|pattern| Fault { pattern, status: 503, times: usize::MAX }).into();
    served.site.write_fleet(0..4, 1, 1);
    let commit = served.site.repo.commit();
    served.workers[0].announce(&commit).await;
    let held = served.bot.hears_first("results.machine-pools.c0", json!({"status": "held"})).await;
    assert_eq!(held.data()["findings"][0]["code"], "deletions-counting");

    served.site.write_fleet(2..4, 1, 2);
    served.push().await;
    served.site.ocm.world().faults.clear();
    until("four holds", async || {
        served.command("status --failing").await.stdout.matches(&format!("approve {commit}")).count() == 4
    })
    .await;
    deletes(&served, 0).await;
}

#[tokio::test]
async fn after_the_deadline_the_counted_deletions_go_and_late_ones_add_up() {
    let site = fleet().await;
    site.also_configure("worker.summary_deadline = '3s'");
    let mut served = site.served(1).await;
    served.site.ocm.world().faults = vec![Fault { pattern: "/clusters/c3", status: 503, times: usize::MAX }];
    served.site.write_fleet(0..4, 1, 1);
    served.push().await;
    until("the counted ones", async || served.site.ocm.count("DELETE") == 3).await;
    served.site.ocm.world().faults.clear();
    served.bot.hears("results.machine-pools.c3", json!({"status": "held"})).await;
    deletes(&served, 3).await;
}

#[tokio::test]
async fn with_no_record_of_an_earlier_commit_even_one_deletion_is_held() {
    let site = fleet().await;
    site.write_fleet(0..1, 1, 1);
    site.repo.commit();
    let mut served = site.served(1).await;
    served.bot.hears("results.machine-pools.c0", json!({"status": "held"})).await;
    served.command(&format!("approve {}", served.site.repo.head())).await;
    deletes(&served, 1).await;

    served.broker.lose_data();
    served.site.write_fleet(1..2, 1, 1);
    served.site.repo.commit();
    served.broker.restart().await;
    served.bot = Bot::connect(&served.broker.url()).await;
    served.bot.hears("results.machine-pools.c1", json!({"status": "held"})).await;
    assert_eq!(
        served.bot.hears("transitions.broker", json!({"transition": "notice"})).await.data()["findings"][0]["code"],
        "state-lost"
    );
    deletes(&served, 1).await;
}

#[tokio::test]
async fn apply_counts_its_own_run() {
    let site = fleet().await;
    let held = async |flags: &[&str]| {
        site.run(&[&["apply", "--json"], flags].concat())
            .await
            .verdicts()
            .iter()
            .filter(|verdict| verdict.ends_with("held deletions-held"))
            .count()
    };
    site.write_fleet(0..6, 1, 2);
    assert_eq!((held(&[]).await, site.ocm.count("DELETE"), site.ocm.count("PATCH")), (6, 0, 6));
    assert_eq!((held(&["--target", "c[01]"]).await, site.ocm.count("DELETE")), (0, 2));
    assert_eq!((held(&["--approve-deletions"]).await, site.ocm.count("DELETE")), (0, 6));
}

#[tokio::test]
async fn the_deletions_of_a_rejected_target_still_count_against_the_commit_that_asked_for_them() {
    let mut served = fleet().await.served(1).await;
    served.site.write_fleet(0..6, 1, 1);
    for number in 3..6 {
        served.site.repo.replace(&format!("fleet/c{number}.yml"), "replicas", "unknown");
    }
    assert_eq!(served.push().await.1, json!({"applied": 3, "rejected": 3}));
    served.site.write_fleet(3..6, 1, 1);
    assert_eq!(served.push().await.1, json!({"held": 3}));
    deletes(&served, 3).await;
}

#[tokio::test]
async fn a_pause_that_outlasts_the_tally_releases_nothing() {
    let mut served = fleet().await.served(1).await;
    served.command("pause --reason freeze").await;
    served.site.write_fleet(0..6, 1, 1);
    let (commit, _) = served.push().await;
    served.bot.idle().await;
    served.bot.jetstream().get_stream("KV_TRUEUP_LEDGERS").await.unwrap().purge().await.unwrap();

    served.command("resume --all").await;
    until("six holds", async || {
        served.command("status --failing").await.stdout.matches(&format!("approve {commit}")).count() == 6
    })
    .await;
    deletes(&served, 0).await;
    served.command(&format!("approve {commit}")).await;
    deletes(&served, 6).await;
}

#[tokio::test]
async fn deletions_that_come_to_light_after_their_push_is_forgotten_are_held() {
    let mut served = fleet().await.served(1).await;
    served.site.ocm.world().faults = vec![Fault { pattern: "/clusters/c0", status: 503, times: usize::MAX }];
    served.site.write_fleet(0..1, 1, 1);
    let (commit, _) = served.push().await;
    served.bot.jetstream().get_stream("KV_TRUEUP_LEDGERS").await.unwrap().purge().await.unwrap();
    served.site.ocm.world().faults.clear();
    served.bot.hears("transitions.machine-pools.c0", json!({"status": "held"})).await;
    deletes(&served, 0).await;
    served.command(&format!("approve {commit}")).await;
    deletes(&served, 1).await;
}

#[tokio::test]
async fn a_revert_stops_the_deletions_that_have_not_begun() {
    let site = fleet().await;
    site.write_fleet(6..7, 4, 1);
    site.repo.commit();
    let mut served = site.served(1).await;
    served.site.ocm.world().stalled = Some("DELETE");
    served.site.write_fleet(6..7, 1, 1);
    served.workers[0].announce(&served.site.repo.commit()).await;
    until("the first deletion", async || served.site.ocm.count("DELETE") > 0).await;

    served.site.write_fleet(6..7, 4, 1);
    let revert = served.site.repo.commit();
    served.workers[0].announce(&revert).await;
    let state = served.bot.jetstream().get_key_value("TRUEUP_STATE").await.unwrap();
    until("the new head", async || {
        String::from_utf8_lossy(&state.get("head").await.unwrap().unwrap()).contains(&revert)
    })
    .await;
    served.site.ocm.world().stalled = None;
    served.bot.summary(&revert).await;
    deletes(&served, 1).await;
    assert_eq!(served.site.ocm.pools("c6").len(), 4);
}

#[tokio::test]
async fn a_pause_stops_the_deletions_of_a_run_that_is_under_way() {
    let served = fleet().await.served(1).await;
    served.bot.idle().await;
    served.site.ocm.world().stalled = Some("PATCH");
    served.site.write_fleet(0..1, 1, 2);
    served.workers[0].announce(&served.site.repo.commit()).await;
    until("the run to write", async || served.site.ocm.count("PATCH") > 0).await;
    served.command("pause --reason freeze").await;
    served.site.ocm.world().stalled = None;
    until("the pause to show", async || served.command("status").await.stdout.contains("[paused]")).await;
    assert_eq!(served.site.ocm.count("DELETE"), 0);
}
