//! `apply` beside workers, and from a checkout that is behind.

use serde_json::json;

use crate::{
    deploy::{SAAS, apply, config_map, job, publish, writes::deploying},
    support::{
        kube::Kube,
        site::{Site, api_values},
        until,
    },
};

#[tokio::test]
async fn with_a_broker_it_obeys_pauses_and_the_workers_commit() {
    let mut served = Site::new().await.served(1).await;
    let old = served.site.repo.head();
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4");
    served.push().await;
    let stale = served.command(&format!("apply --json --target prod --rev {old}")).await;
    assert_eq!((stale.code, stale.verdicts()), (4, vec!["prod held stale-data".into()]));

    served.command("pause --reason freeze").await;
    served.site.repo.replace("clusters/prod.yml", "replicas: 4", "replicas: 5");
    let frozen = served.command("apply --json --target prod").await;
    assert_eq!((frozen.code, frozen.verdicts()), (4, vec!["prod held paused".into()]));
    assert_eq!(served.site.ocm.replicas(), 4);
    served.command("resume --global").await;
    served.bot.idle().await;
    assert_eq!(served.command("apply --json --target prod").await.verdicts(), ["prod applied"]);
}

#[tokio::test]
async fn with_a_broker_it_waits_for_the_run_of_a_worker() {
    let served = Site::new().await.served(1).await;
    let (read, commit) = ("GET /clusters/prod/machine_pools", served.site.repo.resize(4));
    let reads = served.site.ocm.count(read);
    served.site.ocm.world().stalled = Some(read);
    served.workers[0].announce(&commit).await;
    until("the run to begin", async || served.site.ocm.count(read) > reads).await;
    served.site.also_configure("worker.run_timeout = '1s'");
    let ran = served.command("apply --target prod").await;
    assert!(ran.code == 3 && ran.stdout.contains("a worker is still running this target"), "{}", ran.stdout);
}

#[tokio::test]
async fn a_stale_checkout_runs_no_old_migration_and_prunes_nothing_newer() {
    let (site, namespace, _registry) = deploying().await;
    let first = publish(&site, json!([job("old")]));
    let second = publish(&site, json!([job("new"), config_map("newer", json!({}))]));
    site.repo.replace(SAAS, "ref: main", &format!("ref: {first}")).commit();
    let clone = site.folder.path().join("clone");
    site.repo.git(&["clone", "-q", ".", clone.to_str().unwrap()]);
    site.repo.replace(SAAS, &first, &second).commit();
    assert_eq!(apply(&site, &[]).await, "applied: create newer, create new; ");

    // A commit of its own does not make the clone any fresher.
    site.repo.git(&["-C", clone.to_str().unwrap(), "commit", "-q", "--allow-empty", "-m", "Local"]);
    site.repo.git(&["branch", "fix", &site.repo.git(&["commit-tree", "-p", "HEAD~", "-m", "Fix", "HEAD~^{tree}"])]);
    for flags in [["--rev", "HEAD~"], ["--rev", "fix"], ["--repo", clone.to_str().unwrap()]] {
        assert!(apply(&site, &flags).await.ends_with("stale-data"));
    }
    assert!(namespace.get("jobs/old").await.is_none() && namespace.get("configmaps/newer").await.is_some());
    assert!(apply(&site, &["--rev", "HEAD~", "--allow-stale"]).await.contains("create old"));
    assert!(namespace.get("jobs/old").await.is_some());
}

#[tokio::test]
async fn a_stale_checkout_puts_no_old_secret_back() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.vault.write("shop/next", json!({"token": "marker-next"})).await;
    site.repo.replace("services/shop/prod.yml", "secret/shop/api", "secret/shop/next\n  name: api").commit();
    site.run(&["apply"]).await;
    assert_eq!(site.run(&["apply", "--rev", "HEAD~"]).await.code, 4);
    assert_ne!(namespace.values("api").await, api_values());
}
