//! A week of releases, crashes and rollbacks. After each, `status`, `wait`, `explain`, Slack and the page must agree with
//! each other and with the cluster.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    eventually,
    kube::Namespace,
    shop::{SAAS, Shop, release},
    site::{Served, Worker},
    slack::{NO_SUCH_CHANNEL, Slack},
    until,
};

const ALL: [&str; 4] = ["deploy", "deploy-validation", "rollout-status", "secret-sync"];

struct Week<'a> {
    shop: &'a Shop,
    page: Worker,
    slack: Slack,
}

impl Week<'_> {
    async fn said(&self, line: &str) -> String {
        self.shop.served.command(line).await.stdout
    }

    async fn push_data(&self) -> String {
        let commit = self.shop.served.site.repo.commit();
        self.shop.served.workers[0].announce(&commit).await;
        commit
    }

    /// `wait` and the page give the commit this verdict.
    async fn came_of(&self, commit: &str, verdict: &str) -> String {
        let waited = self.shop.served.command(&format!("wait {commit} --timeout 50s")).await;
        let code = match verdict {
            "done" => 0,
            "rejected" => 1,
            _ => 4,
        };
        assert_eq!(waited.code, code, "{}{}", waited.stdout, waited.stderr);
        let path = format!("/commits/{commit}");
        until(&format!("the page to say {verdict}"), async || self.page.json(&path).await["verdict"] == verdict).await;
        waited.stdout
    }

    /// The cluster, `status`, `explain` and the page all have this commit there, in this health. Returns the line of `status`.
    async fn runs(&self, environment: &str, namespace: &Namespace, commit: &str, tag: &str, health: &str) -> String {
        let is_its_line = |line: &&str| {
            line.split_whitespace().take(4).eq(["shop", environment, "prod", &commit[..8]])
                && line.contains(&format!("  {health}"))
        };
        let what = format!("{environment} to run {commit}, {health}");
        let line =
            eventually(&what, async || self.said("status").await.lines().find(is_its_line).map(String::from)).await;
        let live = namespace.get("deployments/web").await.unwrap();
        let image = live["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
        assert!(image.ends_with(&format!(":{tag}")), "{image}");
        assert_eq!(live["status"]["unavailableReplicas"].is_null(), health == "healthy");
        let explained = self.said(&format!("explain prod/{}", namespace.name)).await;
        let words = if health == "healthy" { ", healthy" } else { " is failing" };
        assert!(explained.contains(&format!("at {commit:.8}{words}")), "{explained}");
        let agrees = |place: &Value| {
            place["environment"] == environment && place["health"] == health && place["runs"].get(commit).is_some()
        };
        until("the page", async || self.page.json("/apps/shop").await["places"].as_array().unwrap().iter().any(agrees))
            .await;
        line
    }

    fn posts(&self, start: &str) -> Vec<String> {
        let posted = self.slack.posted.lock().unwrap();
        assert!(posted.iter().all(|post| post.body["channel"] == "shop-deploys"));
        posted
            .iter()
            .map(|post| post.body["text"].as_str().unwrap().to_owned())
            .filter(|it| it.starts_with(start))
            .collect()
    }

    async fn hears(&self, start: &str, words: &str) -> String {
        eventually(&format!("{start} {words}"), async || self.posts(start).into_iter().find(|it| it.contains(words)))
            .await
    }
}

fn with_bot(served: &Served, slack: &Slack) {
    let token = served.site.file("bot-token", "marker-bot-token");
    let bot = format!("notify.slack_bot = {{token_file = '{}', api_url = '{}'}}\n", token.display(), slack.url);
    served.site.also_configure(&bot);
}

#[tokio::test]
async fn every_surface_tells_the_same_story() {
    let mut shop = Shop::start(&ALL).await;
    let stage = shop.add_stage().await;
    let repo = &shop.served.site.repo;
    for name in ["stage", "prod"] {
        repo.write(&format!("{name}.yml"), json!({"$schema": "/app-sre/environment-1.yml", "name": name}).to_string());
    }
    repo.replace("services/shop/stage.yml", r#""name""#, r#""environment":{"$ref":"/stage.yml"},"name""#);
    repo.write("services/shop/prod.yml", repo.read("services/shop/prod.yml") + "environment: {$ref: /prod.yml}\n");
    shop.served.push().await;
    let slack = Slack::start().await;
    with_bot(&shop.served, &slack);
    let _notifier = shop.served.site.notifier(&shop.served.broker.url(), &slack).await;
    let week = Week { shop: &shop, page: shop.served.site.page(&shop.served.broker.url()).await, slack };
    let kubelet = async {
        loop {
            tokio::join!(stage.run_pods(), shop.prod.run_pods(), tokio::time::sleep(Duration::from_millis(300)));
        }
    };
    tokio::select! { () = Box::pin(play(&week, &stage)) => {}, never = kubelet => never }
}

async fn play(week: &Week<'_>, stage: &Namespace) {
    let (shop, site) = (week.shop, &week.shop.served.site);
    let (prod, first) = (&shop.prod, site.service.head());

    // A release overtakes another, reaches stage, and is promoted.
    let overtaken = release(site, "bad", &[]);
    let good = shop.push("2", &[]).await;
    week.came_of(&good, "done").await;
    assert!(week.came_of(&overtaken, "done").await.contains(&format!("included in service commit {good:.8}")));
    week.runs("stage", stage, &good, "2", "healthy").await;
    week.hears(":rocket:", &good[..8]).await;
    until("the promotion", async || week.said("status").await.contains(&format!("next: {good:.8} is ready"))).await;
    week.runs("prod", prod, &first, "1", "healthy").await;
    assert_eq!(week.page.json(&format!("/commits/{good}")).await["not_yet"][0]["target"], shop.target());
    site.repo.replace(SAAS, &first, &good);
    let promotion = week.push_data().await;
    week.came_of(&promotion, "done").await;
    week.runs("prod", prod, &good, "2", "healthy").await;
    let status = week.said("status").await;
    assert!(status.matches("\nshop ").count() == 2 && !status.contains("deploy"), "{status}");

    // One crashes in stage, and is rolled back.
    let bad = shop.push("bad", &[]).await;
    week.came_of(&bad, "rejected").await;
    week.runs("stage", stage, &bad, "bad", "failing").await;
    let undo = format!("trueup rollback prod/{}/web --reason TEXT", stage.name);
    for told in [week.said("status").await, week.hears(":red_circle:", "is failing").await] {
        assert!(told.contains(&format!("service commit {bad:.8} by ")) && told.contains(&undo), "{told}");
        assert!(told.contains("CrashLoopBackOff") && !told.contains(&promotion[..8]), "{told}");
    }
    week.came_of(&good, "done").await;
    let follower = format!("/target?reconciler=rollout-status&name=prod/{}/web", stage.name);
    assert!(week.page.json(&follower).await["commands"].to_string().contains(&undo));
    assert_eq!(shop.served.command(undo.trim_start_matches("trueup ")).await.code, 0);
    week.came_of(&bad, "rolled-back").await;
    assert!(week.runs("stage", stage, &good, "2", "healthy").await.contains("rolled back by on-call"));
    week.hears(":large_green_circle:", &stage.name).await;

    // Of three commits in one push, the second takes that release past its gate.
    site.repo.write("../README.md", "one").commit();
    site.repo.replace(SAAS, &good, &bad).replace(SAAS, "    promotion: {auto: true, subscribe: [staged]}\n", "");
    let guilty = site.repo.commit();
    site.repo.write("../README.md", "two");
    let head = week.push_data().await;
    week.came_of(&head, "rejected").await;
    week.runs("prod", prod, &bad, "bad", "failing").await;
    let explained = week.said(&format!("explain prod/{}", prod.name)).await;
    assert!(explained.contains(&format!("first bad commit  {guilty}")), "{explained}");
    week.hears(":red_circle:", &format!("commit {guilty:.8} by")).await;
    week.came_of(&promotion, "done").await;
    assert_eq!(shop.served.command(&format!("rollback {} --reason test", shop.target())).await.code, 0);
    week.came_of(&head, "rolled-back").await;
    week.runs("prod", prod, &good, "2", "healthy").await;
    week.hears(":large_green_circle:", &shop.target()).await;
    assert_eq!((week.posts(":red_circle:").len(), week.posts(":large_green_circle:").len()), (2, 2));
}

#[tokio::test]
async fn one_unreadable_file_is_one_trouble_and_one_post_even_if_its_channel_is_wrong() {
    let mut shop = Shop::start(&ALL).await;
    shop.served.site.repo.replace(SAAS, "shop-deploys", NO_SUCH_CHANNEL);
    shop.served.push().await;
    let slack = Slack::start().await;
    with_bot(&shop.served, &slack);
    let _notifier = shop.served.site.notifier(&shop.served.broker.url(), &slack).await;
    let repo = &shop.served.site.repo;
    repo.write("clusters/prod.yml", repo.read("clusters/prod.yml") + "\tkey: value\n");
    let commit = shop.served.push().await.0;
    let status = shop.served.command("status").await.stdout;
    assert!(
        status.matches("error[").count() == 1 && status.contains(&format!("git revert -m 1 {commit:.8}")),
        "{status}"
    );

    assert!(status.contains(&shop.served.site.service.head()[..8]), "what runs is still known: {status}");

    let on_hook = || {
        let posted = slack.posted.lock().unwrap();
        Vec::from_iter(posted.iter().filter(|post| post.path == "/marker-hook").map(|post| post.body.to_string()))
    };
    until("a post for the file, and one for the team", async || on_hook().len() >= 2).await;
    let posts = on_hook();
    assert!(posts.len() == 2 && posts.iter().any(|post| post.contains("a tab is used")), "{posts:?}");
    assert!(posts.iter().all(|post| post.contains(&commit[..8]) && !post.contains("rollout-status")), "{posts:?}");
}

#[tokio::test]
async fn every_command_selects_by_app_and_no_advice_ends_a_whole_freeze() {
    let mut shop = Shop::start(&["deploy", "machine-pools"]).await;
    let plan = shop.served.site.run(&["plan", "--app", "shop", "--json"]).await;
    assert_eq!(plan.verdicts(), [format!("{} in-sync", shop.target())]);
    assert_eq!(shop.served.command("pause --app none --reason test").await.code, 2);
    assert!(shop.served.command("pause --app shop --reason test").await.stdout.starts_with("1 target paused"));
    assert!(shop.served.command("status").await.stdout.contains("healthy; paused by on-call: test"));
    shop.served.site.repo.resize(5);
    shop.served.workers[0].announce(&shop.served.site.repo.head()).await;
    until("the other team's change", async || shop.served.site.ocm.replicas() == 5).await;
    assert!(shop.served.command("resume --app shop").await.stdout.starts_with("Pauses ended: 1"));

    shop.served.command("pause --reason freeze").await;
    let commit = shop.push("2", &[]).await;
    let held = shop.served.command(&format!("wait {commit}")).await;
    assert!(
        held.code == 4 && held.stdout.contains("trueup exempt") && !held.stdout.contains("trueup resume"),
        "{}",
        held.stdout
    );
    assert_eq!(shop.served.command("exempt --app shop --reason fix").await.code, 0);
    assert_eq!(shop.command_while_pods_start(&format!("wait {commit}")).await.code, 0);
    shop.served.command("exempt --app shop --end").await;
    shop.served.bot.hears("activity.exemption-end", json!({"app": "shop"})).await;
}

#[tokio::test]
async fn status_says_when_rotations_are_not_being_seen() {
    let shop = Shop::start(&["deploy", "secret-sync"]).await;
    let says_so = async || shop.served.command("status").await.stdout.contains("Rotations in Vault have not been seen");
    shop.served.site.vault.post("sys/seal", json!({})).await;
    until("the outage", says_so).await;
    shop.served.site.vault.unseal().await;
    until("its end", async || !says_so().await).await;
}

#[tokio::test]
async fn a_sound_onboarding_warns_of_nothing_and_an_invalid_object_names_its_template_once() {
    let shop = Shop::start(&[&ALL[..], &["namespaces", "resources"]].concat()).await;
    let (site, repo) = (&shop.served.site, &shop.served.site.repo);
    let include = |name: &str| {
        let file = json!({
            "$schema": "/openshift/namespace-1.yml", "name": name, "cluster": {"$ref": "/clusters/prod.yml"},
            "managedResourceTypes": ["ConfigMap"], "openshiftResources": [{"provider": "resource", "path": "/map.yml"}],
        });
        repo.write(&format!("services/shop/{name}.yml"), file.to_string());
    };
    let map = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": data});
    repo.write("../resources/map.yml", map(json!({"key": "value"})).to_string());
    include("new");
    repo.write(SAAS, repo.read(SAAS) + "  - {namespace: {$ref: /services/shop/new.yml}, ref: main}\n");
    let plan = site.run(&["plan", "--since", "HEAD"]).await;
    assert!(plan.code == 0 && plan.stdout.contains("+ create Namespace/new"), "{}", plan.stdout);
    assert!(!plan.stdout.contains("warning["), "{}", plan.stdout);

    for _ in 0..3 {
        include(&shop.prod.kube.namespace().await.name);
    }
    repo.write("../resources/map.yml", map(json!({"no key": "value"})).to_string());
    let comment = site.run(&["plan", "--since", "HEAD", "--only", "resources", "--format", "markdown"]).await.stdout;
    assert!(comment.matches("invalid-object").count() == 1 && comment.contains("resources/map.yml"), "{comment}");
}

#[tokio::test]
async fn status_says_what_soaks_and_that_a_removed_service_is_not_managed() {
    let mut shop = Shop::start(&ALL).await;
    let stage = shop.add_stage().await;
    shop.served.site.repo.replace(SAAS, "auto: true,", "auto: true, soakDays: 1,");
    shop.served.push().await;
    let next = shop.push("2", &[]).await;
    stage.comes_to_run(&next).await;
    let soaks = |line: &str| line.contains(&format!("healthy; next: {next:.8}")) && line.contains("soak");
    until("the soak", async || shop.served.command("status").await.stdout.lines().any(soaks)).await;

    shop.served.site.repo.git(&["rm", "-q", &format!("data/{SAAS}")]);
    shop.served.push().await;
    until("its end", async || !shop.served.command("status").await.stdout.contains("healthy")).await;
}
