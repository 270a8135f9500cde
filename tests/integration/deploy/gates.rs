//! From stage to production.

use std::process::Command;

use serde_json::json;

use super::{SAAS, config_map, gist, publish, writes::deploying};
use crate::{
    manifests::top,
    support::{eventually, process::Process, shop::Shop, until},
};

#[tokio::test]
async fn a_healthy_commit_is_promoted_by_the_example_bot_and_a_bad_one_is_stopped() {
    let mut shop = Shop::start(&["deploy"]).await;
    let stage = shop.add_stage().await;
    let (site, clone) = (&shop.served.site, shop.served.site.folder.path().join("clone"));
    site.repo.git(&[
        "clone",
        "--quiet",
        ".",
        clone.to_str().unwrap(),
        "-c",
        "user.name=bot",
        "-c",
        "user.email=bot@example.com",
    ]);
    let mut python = Command::new(top(".tools/venv/bin/python"));
    let bot = Process::start(
        python.arg(top("examples/promote.py")).arg(&clone).env("NATS_URL", shop.served.broker.url()),
        &clone.with_extension("log"),
    );

    let good = shop.push("2", &[]).await;
    stage.comes_to_run(&good).await;
    let branch = eventually("the bot's branch", async || {
        Some(bot.log().strip_prefix("pushed ")?.strip_suffix('\n')?.to_owned())
    })
    .await;
    site.repo.git(&["merge", "--quiet", &branch]);
    shop.served.workers[0].announce(&site.repo.head()).await;
    shop.prod.comes_to_run(&good).await;

    let bad = shop.push("bad", &[]).await;
    let in_stage = json!({"target": format!("prod/{}/web", stage.name), "status": "rejected"});
    until("the rollout to fail", async || {
        stage.run_pods().await;
        !shop.served.bot.matching("errors.deploy", in_stage.clone()).await.is_empty()
    })
    .await;
    shop.served.site.repo.replace(SAAS, &good, &bad);
    let (commit, _) = shop.served.push().await;
    let report = shop.served.bot.hears("results.deploy", json!({"target": shop.target(), "commit": commit})).await;
    assert_eq!(gist(report.data()), "waiting: ; not-promoted");
    let promotions = shop.served.bot.matching("promotions.deploy", json!({})).await;
    assert_eq!(Vec::from_iter(promotions.iter().map(|heard| &heard.data()["to"])), [&json!(good)]);
    let schema = include_str!("../../../schemas/promotion-event.json").parse().unwrap();
    assert!(jsonschema::is_valid(&schema, &promotions[0].event));
}

#[tokio::test]
async fn each_rule_of_a_gate_decides_in_its_turn() {
    let (site, prod, _registry) = deploying().await;
    let (stage, old) = (prod.kube.namespace().await, publish(&site, json!([config_map("a", json!({"k": "0"}))])));
    let commit = publish(&site, json!([config_map("a", json!({"k": "1"}))]));
    let file =
        json!({"$schema": "/openshift/namespace-1.yml", "name": stage.name, "cluster": {"$ref": "/clusters/prod.yml"}});
    site.repo.write("services/shop/stage.yml", file.to_string());
    let (saas, app) = (site.repo.read(SAAS), site.repo.read("services/shop/app.yml"));
    let publisher = saas.replace("name: web\n\n", "name: early\n\n").replace("shop/prod.yml", "shop/stage.yml")
        + "    promotion: {publish: [staged]}\n";
    site.repo.write("services/shop/early.yml", &publisher);
    let verdict = async |command: &str, reference: &str, promotion: &str| {
        site.repo.write(
            SAAS,
            saas.replace(
                "ref: main",
                &format!("ref: {reference}\n    promotion: {{subscribe: [staged], {promotion}}}"),
            ),
        );
        gist(site.run(&[command, "--json", "--target", &format!("prod/{}", prod.name)]).await.reports().last().unwrap())
    };

    assert_eq!(verdict("plan", &commit, "").await, "waiting: ; gate-unknown");
    for expected in ["waiting: ; not-promoted", "planned: create a; "] {
        site.run(&["apply", "--target", &format!("prod/{}", stage.name)]).await;
        assert_eq!(verdict("plan", &commit, "").await, expected);
    }
    assert_eq!(verdict("plan", &commit, "soakDays: 1").await, "waiting: ; soaking");
    let other_config = "promotion_data: [{channel: staged, data: [{target_config_hash: other}]}]";
    assert_eq!(verdict("plan", &commit, other_config).await, "waiting: ; not-promoted");
    assert_eq!(verdict("plan", &old, "").await, "waiting: ; not-promoted, promotion-ready");
    assert_eq!(verdict("plan", "main", "auto: true").await, "rejected: ; invalid-data");

    site.repo.write("services/shop/broken.yml", publisher + "\tbroken");
    assert_eq!(verdict("plan", &commit, "").await, "rejected: ; broken-ref");
    site.repo.write("services/shop/broken.yml", "");
    site.repo
        .write("services/shop/app.yml", format!("{app}  hotfixVersions: [{old}]\n  blockedVersions: [{commit}]\n"));
    assert_eq!(verdict("apply", &commit, "").await, "rejected: ; version-blocked");
    assert_eq!(verdict("apply", &old, "").await, "applied: create a; ");
}
