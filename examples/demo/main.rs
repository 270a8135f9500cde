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
    kube::Kube,
    ocm::Fault,
    site::{Served, Site, api_values},
    slack::Slack,
    until,
};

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
        () = play() => println!("\nAll servers are stopped, and their files removed."),
        _ = tokio::signal::ctrl_c() => {}
    }
}

async fn play() {
    scene("Two workers start beside nats-server, Vault, kube-apiserver and a stand-in for OCM, and run every target.");
    let shop = Kube::start().await.namespace().await;
    let site = Site { only: Vec::new(), ..Site::on(&shop).await };
    let mut demo = Demo { served: site.served(2).await, shown: 0 };
    demo.settle(0).await;

    scene("Someone deletes a Secret in the cluster. A watch notices, and it comes back with no push.");
    let (heard, started) = (demo.shown, Instant::now());
    shop.delete("secrets/api").await;
    shop.comes_to_hold("api", &api_values()).await;
    println!("  {DIM}$ kubectl -n shop delete secret api    # back after {} ms{DIM:#}", started.elapsed().as_millis());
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
