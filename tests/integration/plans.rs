//! `serve` plans unmerged branches and merge requests.

use serde_json::json;

use crate::support::{
    listener::Tripwire,
    repo::Repo,
    site::{Served, Site, WEBHOOK_SECRET},
    until,
};

fn scaled(repo: &Repo, replicas: u32) -> &Repo {
    repo.replace("clusters/prod.yml", "replicas: 3", &format!("replicas: {replicas}"))
}

#[tokio::test]
async fn a_branch_is_planned_against_its_merge_base_and_nothing_is_written() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    let topic = site.repo.branch("topic/a", |repo| scaled(repo, 9).write("bad.yml", "a: ["));
    workers[0].announce(&site.repo.replace("settings.yml", "msk", "rds").commit()).await;
    bot.summary(&site.repo.head()).await;

    bot.say("events.git.push", r#"{"ref": "refs/heads/topic/a"}"#).await;
    let summary = bot.summary(&topic).await;
    assert_eq!(
        (&summary["plan_of"], &summary["counts"]),
        (&json!("refs/heads/topic/a"), &json!({"planned": 1, "rejected": 1}))
    );
    bot.hears("plans.machine-pools.prod", json!({"commit": topic, "dry_run": true})).await;
    assert!(
        bot.matching("results", json!({"commit": topic})).await.is_empty()
            && bot.matching("errors.catalog", json!({})).await.is_empty()
    );
    assert!(site.ocm.world().writes.is_empty());
}

#[tokio::test]
async fn a_merge_request_from_a_fork_is_read_from_our_repository_and_only_checked() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    let wire = Tripwire::new();
    let repository = |id: u32, url: &str| json!({"id": id, "clone_url": url, "git_http_url": url});
    let (ours, fork) = (repository(1, &site.repo.url()), repository(2, &wire.url()));

    let commit = site.repo.branch("fork", |repo| repo.replace("ocm/environment.yml", &site.ocm.url, &wire.url()));
    site.repo.git(&["update-ref", "refs/pull/7/head", &commit]);
    let request = json!({"head": {"ref": "main", "repo": fork}, "base": {"ref": "main", "repo": ours}});
    for (action, expected) in [("closed", 200), ("synchronize", 202)] {
        let event = json!({"action": action, "number": 7, "pull_request": request, "repository": ours});
        assert_eq!(workers[0].github("pull_request", &event.to_string(), WEBHOOK_SECRET).await.0, expected);
    }
    assert_eq!(bot.summary(&commit).await["counts"], json!({"in-sync": 2}));
    bot.idle().await;
    let requests = site.ocm.count("GET");

    let commit = site.repo.branch("fork", |repo| scaled(repo, 4));
    site.repo.git(&["update-ref", "refs/merge-requests/8/head", &commit]);
    let request = json!({"iid": 8, "action": "open", "source_branch": "main", "source_project_id": 2, "target_project_id": 1, "source": fork});
    let headers = [("X-Gitlab-Event", "Merge Request Hook"), ("X-Gitlab-Token", WEBHOOK_SECRET)];
    assert_eq!(
        workers[0]
            .post("gitlab", &headers, &json!({"project": ours, "object_attributes": request}).to_string())
            .await
            .0,
        202
    );
    assert_eq!(bot.summary(&commit).await["plan_of"], "refs/merge-requests/8/head");
    assert!(!wire.was_dialled() && site.ocm.count("GET") == requests);
}

#[tokio::test]
async fn a_slow_plan_delays_no_push_and_a_newer_one_supersedes_it() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    let (list, announcement) = ("GET /clusters/stage/node_pools", r#"{"ref": "refs/heads/topic"}"#);
    let (before, slow) = (
        site.ocm.count(list),
        site.repo.branch("topic", |repo| repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5")),
    );
    site.ocm.world().stalled = Some(list);
    bot.say("events.git.push", announcement).await;
    until("the plan to hang", async || site.ocm.count(list) > before).await;

    let newer = site.repo.branch("topic", |repo| scaled(repo, 9));
    workers[0].announce(&site.repo.resize(5)).await;
    assert_eq!(bot.summary(&site.repo.head()).await["counts"], json!({"applied": 1}));
    bot.say("events.git.push", announcement).await;
    assert_eq!(bot.summary(&slow).await["superseded_by"], newer);
    assert_eq!(bot.summary(&newer).await["counts"], json!({"planned": 1}));
}
