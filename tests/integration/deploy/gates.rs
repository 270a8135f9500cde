//! From stage to production.

use std::process::Command;

use serde_json::json;

use super::{SAAS, apply, config_map, gist, job, publish, writes::deploying};
use crate::{
    manifests::top,
    support::{
        eventually,
        process::Process,
        prometheus::{self, Prometheus},
        shop::{Shop, release},
        until,
    },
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
    assert_eq!(verdict("plan", &commit, other_config).await, "planned: create a; unknown-config-hash");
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

#[tokio::test]
async fn a_take_over_runs_no_job_again_and_what_the_old_tool_has_deployed_passes_the_gate() {
    let (site, namespace, _registry) = deploying().await;
    let [last_week, current, unproven] = ["a", "b", "c"].map(|name| publish(&site, json!([job(name)])));
    let saas = site.repo.read(SAAS)
        + "  - {namespace: {$ref: /services/shop/stage.yml}, ref: main, promotion: {publish: [staged]}}\n";
    let stage =
        json!({"$schema": "/openshift/namespace-1.yml", "name": "absent", "cluster": {"$ref": "/clusters/prod.yml"}});
    site.repo.write("services/shop/stage.yml", stage.to_string());
    let pin = |commit: &str| {
        let gated = format!("    ref: {commit}\n    promotion: {{subscribe: [staged]}}\n");
        site.repo.write(SAAS, saas.replace("    ref: main\n", &gated)).commit();
    };
    let target = format!("prod/{}", namespace.name);
    pin(&last_week);
    pin(&current);
    site.also_configure("[[adoption]]\nmode = 'take-over'\n");
    site.repo
        .replace("clusters/prod.yml", "name: prod\n", "name: prod\ndisable: {integrations: [openshift-saas-deploy]}\n")
        .commit();
    assert_eq!(apply(&site, &["--target", &target]).await, "in-sync: ; ");
    for _ in 0..2 {
        pin(&unproven);
        assert_eq!(apply(&site, &["--target", &target]).await, "waiting: ; gate-unknown");
        pin(&current);
    }
    pin(&last_week);
    assert_eq!(apply(&site, &["--target", &target]).await, "applied: create a; ");
}

#[tokio::test]
async fn an_entry_with_upstream_gets_only_a_commit_that_has_an_image_of_its_own() {
    let (site, _namespace, registry) = deploying().await;
    site.repo.replace(SAAS, "ref: main", "ref: main\n    upstream: {name: build}");
    release(&site, "1", &[]);
    assert_eq!(apply(&site, &[]).await, "waiting: ; upstream-unproven");
    let template = site.service.read("template.yml").replace("shop:1", "shop:${IMAGE_TAG}");
    let template = template.replacen('{', r#"{"parameters": [{"name": "IMAGE_TAG"}], "#, 1);
    let commit = site.service.write("template.yml", template).commit();
    assert_eq!(apply(&site, &[]).await, "waiting: ; image-not-found");
    registry.build(&commit[..7]).await;
    assert_eq!(apply(&site, &[]).await, "applied: create web; ");
}

#[tokio::test]
async fn a_missed_slo_keeps_a_new_release_out_but_no_repair_and_no_hotfix() {
    let ((site, namespace, _registry), prometheus) = tokio::join!(deploying(), Prometheus::start());
    let path = "secret/prometheus";
    site.vault.write("prometheus", json!({"user": prometheus::USER, "password": prometheus::PASSWORD})).await;
    let measure = |value: &str| {
        let access = json!({
            "url": prometheus.url,
            "username": {"path": path, "field": "user"},
            "password": {"path": path, "field": "password"},
        });
        let document = json!({
            "$schema": "/app-sre/slo-document-1.yml",
            "name": "web",
            "namespaces": [{"namespace": {"$ref": "/services/shop/prod.yml"}, "prometheusAccess": access}],
            "slos": [{"name": "up", "expr": value, "SLOTarget": 0.99, "SLOParameters": {"window": "1d"}}],
        });
        site.repo.write("services/shop/slo.yml", document.to_string());
    };
    site.repo.replace(SAAS, "ref: main", "ref: main\n    slos: [{$ref: /services/shop/slo.yml}]");
    measure("vector(0.99)");
    publish(&site, json!([config_map("a", json!({"k": "1"}))]));
    assert_eq!(apply(&site, &[]).await, "applied: create a; ");

    let fix = publish(&site, json!([config_map("a", json!({"k": "2"}))]));
    for value in ["vector(0.98)", "absent_series", "("] {
        measure(value);
        assert_eq!(apply(&site, &[]).await, "waiting: ; slo-not-met");
    }
    namespace.delete("configmaps/a").await;
    assert_eq!(apply(&site, &[]).await, "applied: create a; slo-not-met");
    assert_eq!(namespace.get("configmaps/a").await.unwrap()["data"]["k"], "1");

    let app = site.repo.read("services/shop/app.yml");
    site.repo.write("services/shop/app.yml", format!("{app}  hotfixVersions: [{fix}]\n"));
    assert_eq!(apply(&site, &[]).await, "applied: update a; ");
}
