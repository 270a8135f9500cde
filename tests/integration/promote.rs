//! The example bot that turns promotions into merge requests, against real git and stand-ins of both forges.

use std::process::Command;

use serde_json::json;

use crate::{
    manifests::top,
    support::{forge::Forge, process::Process, site::Site, until},
};

const FILE: &str = "data/refs.txt";
const CLUSTERS: usize = 4;

async fn all_clusters_of_a_promotion_share_one_request(name: &str) {
    let [old, new, declined] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    let forge = Forge::start().await;
    let served = Site::new().await.served(1).await;
    let repo = &served.site.repo;
    let entries = (0..CLUSTERS).map(|number| format!("- name: prod-{number}\n  ref: {old}\n"));
    repo.write("refs.txt", String::from_iter(entries)).commit();
    let clone = served.site.folder.path().join("clone");
    repo.git(&["clone", "-q", ".", clone.to_str().unwrap(), "-c", "user.name=bot", "-c", "user.email=bot@example.com"]);
    let mut python = Command::new(top(".tools/venv/bin/python"));
    python.arg(top("examples/promote.py")).arg(&clone).env("NATS_URL", served.broker.url());
    python.args(["--forge", name, "--api-url", &format!("{}/api", forge.url), "--repository", "ops/ai"]);
    python.arg("--token-file").arg(served.site.file("token", "marker-forge\n"));
    let bot = Process::start(&mut python, &clone.with_extension("log"));

    let results = served.bot.jetstream().get_stream("TRUEUP_RESULTS").await.unwrap();
    let promote = async |line: usize, to: &str| {
        let target = format!("prod-{line}/shop/web");
        let data = json!({"target": target, "file": FILE, "line": line, "from": old, "to": to, "auto": true, "promotion_data": []});
        served.bot.say("promotions.deploy.prod", &json!({"data": data}).to_string()).await;
        until("the bot to finish", async || {
            results.consumer_info("bot").await.is_ok_and(|info| info.num_pending == 0 && info.num_ack_pending == 0)
        })
        .await;
    };
    let branch = format!("promote/{new}");
    let promoted = |revision: &str| repo.git(&["show", &format!("{revision}:{FILE}")]).matches(&new).count();
    let requests = || forge.world().requests.len();

    // The first try at opening is refused, and the answer to the second is lost.
    forge.world().refusals.push_back(503);
    forge.world().loses_an_answer = true;
    promote(2, &new).await;
    repo.write("refs.txt", format!("# Every line moves down.\n{}", repo.read("refs.txt"))).commit();
    promote(5, &new).await;
    let tip = repo.git(&["rev-parse", &branch]);
    promote(5, &new).await;
    assert_eq!((requests(), promoted(&branch), repo.git(&["rev-parse", &branch])), (1, 2, tip));

    repo.git(&["merge", "--quiet", "--squash", &branch]);
    repo.commit();
    forge.world().closed.insert(1, true);
    promote(5, &new).await;
    assert_eq!((requests(), promoted("main")), (1, 2));
    promote(7, &new).await;
    assert_eq!((requests(), promoted(&branch)), (2, 3), "a cluster that comes after the merge gets a new request");

    promote(9, &declined).await;
    forge.world().closed.insert(3, false);
    repo.git(&["branch", "-D", &format!("promote/{declined}")]);
    promote(9, &declined).await;
    assert_eq!(requests(), 3);
    assert!(!bot.log().contains("marker-"));
}

#[tokio::test]
async fn on_github() {
    all_clusters_of_a_promotion_share_one_request("github").await;
}

#[tokio::test]
async fn on_gitlab() {
    all_clusters_of_a_promotion_share_one_request("gitlab").await;
}
