//! `make demo`: two workers, real servers on loopback, a few pushes, and what a bot hears.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use anstream::println;
use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};
use support::{
    bot::Heard,
    fleet::{self, Fleet},
    kube::Kube,
    ocm::Fault,
    site::{Served, Site, api_values},
    slack::Slack,
    until,
};

use support::shop::{SAAS, Shop};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

struct Demo {
    served: Served,
    shown: usize,
}

#[tokio::main]
async fn main() {
    if std::env::args().nth(1).as_deref() == Some("tutorial") {
        let sandbox = support::sandbox::Sandbox::start().await;
        println!("The servers are running. Follow docs/tutorial.md in this shell, and type `exit` to stop them.");
        tokio::process::Command::from(sandbox.shell()).status().await.unwrap();
        return;
    }
    tokio::select! {
        () = async { play().await; rotate_wrongly().await; promote().await } => println!("\nAll servers are stopped, and their files removed."),
        _ = tokio::signal::ctrl_c() => {}
    }
}

async fn play() {
    scene("Two workers start beside nats-server, Vault, kube-apiserver and a stand-in for OCM, and run every target.");
    let shop = Kube::start().await.namespace().await;
    let site = Site { only: Vec::new(), ..Site::on(&shop).await };
    site.also_configure("namespaces.enabled = true\nresources.enabled = true\n");
    site.also_configure("access.enabled = true\nnamespace_policies.enabled = true\n");
    let mut demo = Demo { served: site.served(2).await, shown: 0 };
    demo.settle(0).await;

    scene(
        "One push adds an app, its namespace, a Secret, a ConfigMap, its quota, its network policy and its team's access.",
    );
    let (billing, repo) = (shop.kube.plan_namespace(), &demo.site().repo);
    repo.write("services/billing/app.yml", "$schema: /app-sre/app-1.yml\nname: billing\n");
    repo.write("../resources/billing.yml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}");
    let here = json!({"$ref": "/services/billing/prod.yml"});
    let quota = json!({"$schema": "/openshift/quota-1.yml", "quotas": [{"name": "small", "resources": {"pods": 10}}]});
    let role = json!({"$schema": "/access/role-1.yml", "name": "billing-dev", "access": [{"namespace": here, "role": "edit"}]});
    let user = json!({"$schema": "/access/user-1.yml", "github_username": "user-a", "roles": [{"$ref": "/roles/billing.yml"}]});
    for (path, file) in [("quotas/small.yml", quota), ("roles/billing.yml", role), ("users/a.yml", user)] {
        repo.write(path, file.to_string());
    }
    let file = json!({
        "managedRoles": true, "quota": {"$ref": "/quotas/small.yml"}, "networkPoliciesAllow": [here],
        "$schema": "/openshift/namespace-1.yml", "name": billing.name, "managedResourceTypes": ["ConfigMap"],
        "app": {"$ref": "/services/billing/app.yml"}, "cluster": {"$ref": "/clusters/prod.yml"},
        "openshiftResources": [{"provider": "vault-secret", "path": "secret/shop/api"}, {"provider": "resource", "path": "/billing.yml"}],
    });
    let (commit, started) = (repo.write("services/billing/prod.yml", file.to_string()).commit(), Instant::now());
    demo.served.workers[0].announce(&commit).await;
    billing.comes_to_hold("api", &api_values()).await;
    until("the ConfigMap", async || billing.get("configmaps/settings").await.is_some()).await;
    for subject in ["results.access", "results.namespace-policies"] {
        demo.served.bot.hears(subject, json!({"status": "applied"})).await;
    }
    println!("  {DIM}$ git push    # all exist after {} ms{DIM:#}", started.elapsed().as_millis());
    demo.settle(demo.shown).await;

    scene("Someone deletes a Secret in the cluster. A watch notices, and it comes back with no push.");
    let (heard, started) = (demo.shown, Instant::now());
    shop.delete("secrets/api").await;
    shop.comes_to_hold("api", &api_values()).await;
    println!("  {DIM}$ kubectl -n shop delete secret api    # back after {} ms{DIM:#}", started.elapsed().as_millis());
    demo.settle(heard).await;

    scene("Someone rotates that secret in Vault. Both namespaces get the new value, with no push and no set-up.");
    let (heard, rotated, started) = (demo.shown, json!({"token": "marker-rotated"}), Instant::now());
    demo.site().vault.write("shop/api", rotated.clone()).await;
    tokio::join!(shop.comes_to_hold("api", &rotated), billing.comes_to_hold("api", &rotated));
    println!(
        "  {DIM}$ vault kv put secret/shop/api token=…    # live after {} ms{DIM:#}",
        started.elapsed().as_millis()
    );
    demo.settle(heard).await;

    scene("Someone scales a pool. Before the push, `trueup plan` shows what will happen.");
    demo.site().repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 5");
    demo.run(&["plan", "--since", "main"]).await;
    demo.push().await;

    scene("A merge request makes a Deployment read a key that its Secret does not have. It is planned, and rejected.");
    let typo = demo
        .site()
        .repo
        .branch("typo", |repo| repo.replace("services/shop/saas.yml", "TOKEN_KEY: token", "TOKEN_KEY: tokn"));
    println!("  {DIM}$ git push origin typo    # {typo:.8}{DIM:#}");
    demo.served.bot.say("events.git.push", r#"{"ref": "refs/heads/typo"}"#).await;
    demo.served.bot.summary(&typo).await;
    demo.listen().await;

    scene(
        "The settings exclude RDS from Terraform, while a namespace still has a database there. Slack hears it once.",
    );
    let slack = Slack::start().await;
    let _notifier = demo.site().notifier(&demo.served.broker.url(), &slack).await;
    demo.site().repo.replace("settings.yml", "provider: msk", "provider: rds");
    demo.push().await;
    demo.run(&["retry"]).await;
    chat(&slack, 1).await;
    demo.served.bot.idle().await;
    demo.listen().await;
    demo.run(&["explain", "terraform-exclusions", "main"]).await;

    scene("A revert mends it, and Slack hears that too.");
    demo.site().repo.replace("settings.yml", "provider: rds", "provider: msk");
    demo.push().await;
    chat(&slack, 2).await;

    scene("A push breaks a cluster's file. Its live pools are left alone.");
    let stage = demo.site().repo.read("clusters/stage.yml");
    demo.site().repo.replace("clusters/stage.yml", "  subnet", "\tsubnet");
    demo.push().await;

    scene("The file is mended and the pool grows, but OCM fails. The retry needs no new push.");
    demo.site().ocm.world().faults = vec![Fault { pattern: "PATCH", status: 503, times: 1 }];
    demo.site().repo.write("clusters/stage.yml", stage.replace("max_replicas: 4", "max_replicas: 8"));
    demo.push().await;
    demo.served.bot.hears("results.machine-pools.stage", json!({"status": "applied"})).await;
    demo.listen().await;
}

async fn rotate_wrongly() {
    scene(
        "On a second site, an app runs in stage and in three namespaces of production. A wrong secret is written to Vault.",
    );
    let (site, fleet, _registry) = fleet::site("bake = '2s'").await;
    let (demo, slack) = (Demo { served: site.served(2).await, shown: 0 }, Slack::start().await);
    let _notifier = demo.site().notifier(&demo.served.broker.url(), &slack).await;
    until("its pods", async || demo.served.command("status --all").await.stdout.matches(", healthy").count() == 4)
        .await;
    println!("  {DIM}$ vault kv put secret/{} value=…{DIM:#}", fleet::SECRET_PATH);
    demo.site().vault.write(fleet::SECRET_PATH, Fleet::secret(fleet::WRONG)).await;
    fleet.comes_to_have("secret", "wrong 0 0 0").await;

    scene("Stage restarts with it, and crashes. Production is spared, and Slack says so once.");
    chat(&slack, 1).await;

    scene("One command undoes it, until a newer version is written.");
    demo.run(&["rollback", "--app", "till", "--reason", "wrong password"]).await;
    until("stage to recover", async || fleet.is_healthy().await).await;
    println!("  All four namespaces are healthy.");
}

async fn promote() {
    scene("On a third site, trueup deploys. A commit of the service goes to stage, turns healthy, and is promoted.");
    let mut shop = Shop::start(&["deploy", "rollout-status", "secret-sync", "machine-pools"]).await;
    let (stage, running) = (shop.add_stage().await, shop.served.site.service.head());
    let mut shown = shop.served.bot.all().await.len();
    let mut tell = async |shop: &mut Shop| {
        let heard = shop.served.bot.all().await;
        heard[shown..].iter().filter(|heard| heard.subject.contains(".deploy.")).for_each(show);
        shown = heard.len();
    };
    let good = shop.push("2", &[]).await;
    stage.comes_to_run(&good).await;
    shop.served.bot.hears("promotions", json!({"to": good})).await;
    tell(&mut shop).await;

    scene("A bot moves production's ref, and the commit reaches production.");
    shop.served.site.repo.replace(SAAS, &running, &good);
    shop.served.push().await;
    shop.prod.comes_to_run(&good).await;
    tell(&mut shop).await;

    scene("The next commit crashes in stage. Someone moves production's ref all the same, and the gate stops it.");
    let bad = shop.push("bad", &[]).await;
    until("the rollout to fail", async || {
        stage.run_pods().await;
        !shop.served.bot.matching("errors.deploy", json!({})).await.is_empty()
    })
    .await;
    shop.served.site.repo.replace(SAAS, &good, &bad);
    shop.served.push().await;
    tell(&mut shop).await;

    let page = shop.served.site.page(&shop.served.broker.url()).await;
    scene(&format!("The status page is at {}", page.url));
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        println!("  It stays up until you press Ctrl-C.");
        std::future::pending::<()>().await;
    }
}

async fn chat(slack: &Slack, number: usize) {
    slack.texts(number).await[number - 1].lines().for_each(|line| println!("  {BOLD}Slack │{BOLD:#} {line}"));
}

fn scene(title: &str) {
    println!("\n{BOLD}{title}{BOLD:#}");
}

impl Demo {
    fn site(&self) -> &Site {
        &self.served.site
    }

    async fn run(&self, words: &[&str]) {
        println!("  {DIM}$ trueup {}{DIM:#}", words.join(" "));
        let mut command = self.site().command(words);
        command.env("NATS_URL", self.served.broker.url()).env("CLICOLOR_FORCE", "1");
        for line in support::site::Ran::of(command).await.stdout.lines().filter(|line| !line.is_empty()) {
            println!("  {line}");
        }
    }

    async fn push(&mut self) {
        let (commit, started) = (self.site().repo.commit(), Instant::now());
        self.served.workers[self.shown % 2].announce(&commit).await;
        self.served.bot.summary(&commit).await;
        println!("  {DIM}$ git push    # {commit:.8}, summary after {} ms{DIM:#}", started.elapsed().as_millis());
        self.listen().await;
    }

    /// Waits until the watches have seen the Secret in place, in a message after the first `earlier` ones.
    async fn settle(&mut self, earlier: usize) {
        let is_settled = |heard: &Heard| heard.subject.contains("secret-sync") && heard.data()["status"] == "in-sync";
        until("the Secret to be in sync", async || self.served.bot.all().await[earlier..].iter().any(is_settled)).await;
        self.served.bot.idle().await;
        self.listen().await;
    }

    /// Shows what the bot has heard since the last time. An error is also a result, and is shown once.
    async fn listen(&mut self) {
        let heard = self.served.bot.all().await;
        heard[self.shown..].iter().for_each(show);
        self.shown = heard.len();
    }
}

fn show(heard: &Heard) {
    let (subject, data) = (&heard.subject, heard.data());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let is_error = matches!(data["status"].as_str(), Some("rejected" | "failed"));
    if subject.starts_with("trueup.summaries.") {
        println!("  {subject:.25}…  {}", data["counts"]);
    } else if subject.starts_with("trueup.promotions.") {
        println!("  {subject}  {:.8} → {:.8}", text(&data["from"]), text(&data["to"]));
    } else if subject.starts_with("trueup.activity.") {
        println!("  {subject}  {}", data["objects"]);
    } else if subject.starts_with("trueup.transitions.") {
        println!("  {subject}  {}", text(&data["transition"]));
    } else if !(is_error && subject.starts_with("trueup.results.")) {
        let colour = if is_error { AnsiColor::Red } else { AnsiColor::Green }.on_default();
        println!("  {subject}  {colour}{}{colour:#}", text(&data["status"]));
        for action in data["actions"].as_array().into_iter().flatten().filter(|action| action["done"] == true) {
            println!("      {} {}/{}", text(&action["verb"]), text(&action["kind"]), text(&action["name"]));
        }
        for finding in data["findings"].as_array().into_iter().flatten() {
            let place = finding["file"].as_str().map(|file| format!("{file}:{}: ", finding["line"]));
            println!("      {}{}", place.unwrap_or_default(), text(&finding["message"]));
        }
    }
}
