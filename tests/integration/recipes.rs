//! Runs the commands of each recipe in `docs/on-call.md`, as they stand there.

use serde_json::{Value, json};

use crate::{
    deploy::{config_map, job},
    support::{
        repo::SERVICE_URL,
        shop::{SAAS, Shop},
        site::Ran,
        until,
    },
};

/// The commands under that heading, for the test's own target.
fn recipe<const N: usize>(shop: &Shop, heading: &str) -> [String; N] {
    let section = include_str!("../../docs/on-call.md").split_once(&format!("### {heading}\n")).unwrap().1;
    let lines = section.split("\n##").next().unwrap().lines().filter_map(|line| line.strip_prefix("$ trueup "));
    let own = |line: &str| {
        // The test's helper splits at spaces.
        let unquoted = line.split('"').enumerate().map(|(position, part)| part.replace(' ', [" ", "-"][position % 2]));
        unquoted.collect::<String>().replace("prod/shop/web", &shop.target())
    };
    Vec::from_iter(lines.map(own)).try_into().unwrap()
}

#[track_caller]
fn assert_says(ran: &Ran, code: i32, words: &str) {
    assert!(ran.code == code && ran.stdout.contains(words), "{}: {}{}", ran.code, ran.stdout, ran.stderr);
}

async fn image(shop: &Shop) -> String {
    let deployment = shop.prod.get("deployments/web").await.unwrap();
    let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
    image.rsplit(':').next().unwrap().into()
}

async fn comes_to_fail(shop: &Shop) {
    until("the failure", async || {
        shop.prod.run_pods().await;
        shop.served.command("status --failing").await.stdout.contains("rollout-failed")
    })
    .await;
}

#[tokio::test]
async fn a_bad_commit() {
    let shop = Shop::start(&["deploy"]).await;
    let [look, roll_back, release] = recipe(&shop, "A bad commit");
    let good = shop.served.site.service.head();
    let bad = shop.push("bad", &[]).await;
    comes_to_fail(&shop).await;
    assert_says(&shop.served.command(&look).await, 0, &format!("web/default: {bad:.8} → {good:.8}"));
    assert_eq!(image(&shop).await, "bad");
    assert_says(&shop.command_while_pods_start(&roll_back).await, 0, "rolled back, and healthy");
    assert_eq!(image(&shop).await, "1");

    let fix = shop.push("2", &[]).await;
    assert!(shop.served.site.run(&["apply", "--json"]).await.stdout.contains("rolled-back"));
    assert_eq!(image(&shop).await, "1");
    assert_says(&shop.served.command(&release).await, 0, "released");
    shop.prod.comes_to_run(&fix).await;
}

#[tokio::test]
async fn a_bad_parameter_or_secret() {
    let mut shop = Shop::start(&["deploy"]).await;
    let [roll_back] = recipe(&shop, "A bad parameter");
    let site = &shop.served.site;
    site.vault.write("shop/key", json!({"value": "marker-first"})).await;
    let secret = "    secretParameters: [{name: KEY, secret: {path: secret/shop/key, field: value}}]\n    parameters:";
    site.repo.replace(SAAS, "    parameters:", secret).replace(SAAS, "TOKEN_KEY: token", "TAG: '1'");
    shop.served.push().await;
    let site = &shop.served.site;
    let mut template: Value = site.service.read("template.yml").replace("shop:1", "shop:${TAG}").parse().unwrap();
    template["parameters"] = json!([{"name": "TAG"}, {"name": "KEY"}]);
    let key = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"k": "${KEY}"}});
    template["objects"].as_array_mut().unwrap().push(key);
    let commit = site.service.write("template.yml", template.to_string()).commit();
    shop.served
        .bot
        .say("events.git.push", &json!({"ref": "refs/heads/main", "repository": SERVICE_URL}).to_string())
        .await;
    shop.prod.comes_to_run(&commit).await;

    shop.served.site.repo.replace(SAAS, "TAG: '1'", "TAG: bad");
    shop.served.push().await;
    comes_to_fail(&shop).await;
    assert_says(&shop.command_while_pods_start(&roll_back).await, 0, "with the parameter `TAG` as before");
    assert_eq!(image(&shop).await, "1");
    shop.served.site.repo.replace(SAAS, "TAG: bad", "TAG: '2'");
    shop.served.push().await;
    assert_eq!(image(&shop).await, "2");
    shop.prod.comes_to_run(&commit).await;

    shop.served.site.vault.write("shop/key", json!({"value": "marker-wrong"})).await;
    shop.prod.comes_to_hold("key", &json!({"k": "marker-wrong"})).await;
    assert_says(&shop.command_while_pods_start(&roll_back).await, 0, "healthy");
    assert_eq!(shop.prod.values("key").await, json!({"k": "marker-first"}));
    shop.served.site.vault.write("shop/key", json!({"value": "marker-right"})).await;
    shop.prod.comes_to_hold("key", &json!({"k": "marker-right"})).await;
    until("the rollback's end", async || shop.prod.record().await["rollback"].is_null()).await;
    assert!(!shop.prod.record().await.to_string().contains("marker-"));
}

#[tokio::test]
async fn a_failed_migration() {
    let shop = Shop::start(&["deploy"]).await;
    let [explain, rerun] = recipe(&shop, "A failed migration");
    let hook = |name: &str, event: &str, weight: &str| {
        let mut hook = job(name);
        hook["metadata"]["annotations"] = json!({"helm.sh/hook": event, "helm.sh/hook-weight": weight});
        hook["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
        hook
    };
    let hooks =
        [hook("backup", "pre-upgrade", "10"), hook("migrate", "pre-upgrade", "2"), hook("warm", "post-upgrade", "0")];
    shop.push("2", &[&hooks[..], &[config_map("settings", json!({}))]].concat()).await;
    let uid = async |name: &str| Some(shop.prod.get(&format!("jobs/{name}")).await?["metadata"]["uid"].clone());
    until("the migration", async || uid("migrate").await.is_some()).await;
    let first = uid("migrate").await;
    shop.prod.end_job("migrate", false).await;
    comes_to_fail(&shop).await;
    assert_says(&shop.served.command(&explain).await, 1, "Job/migrate");
    assert_eq!((image(&shop).await, uid("backup").await), ("1".into(), None));
    assert_says(&shop.served.command(&rerun.replace("migrate", "typo")).await, 1, "nothing was run");

    let controllers = async {
        until("the second run", async || uid("migrate").await.is_some_and(|now| Some(now) != first)).await;
        shop.prod.end_job("migrate", true).await;
        until("the next hook", async || uid("backup").await.is_some()).await;
        assert_eq!(image(&shop).await, "1");
        shop.prod.end_job("backup", true).await;
        until("the workload", async || image(&shop).await == "2").await;
        assert_eq!(uid("warm").await, None);
        until("the last hook", async || {
            shop.prod.run_pods().await;
            uid("warm").await.is_some()
        })
        .await;
        shop.prod.end_job("warm", true).await;
    };
    assert_says(&tokio::join!(shop.served.command(&rerun), controllers).0, 0, "has succeeded");
}

#[tokio::test]
async fn a_hotfix_in_a_freeze() {
    let mut shop = Shop::start(&["deploy"]).await;
    let [exempt, wait] = recipe(&shop, "A hotfix in a freeze");
    let stage = shop.add_stage().await;
    let running = shop.served.site.service.head();
    assert_eq!(shop.served.command("pause --reason freeze").await.code, 0);
    let fix = shop.push("2", &[]).await;
    let repo = &shop.served.site.repo;
    repo.write("services/shop/app.yml", repo.read("services/shop/app.yml") + &format!("  hotfixVersions: [{fix}]\n"));
    repo.replace(SAAS, &running, &fix);
    shop.served.push().await;
    assert_eq!(image(&shop).await, "1");
    assert_says(&shop.served.command(&exempt).await, 0, "let out of the pauses");
    assert_says(&shop.command_while_pods_start(&wait.replace("4f1c0de", &fix)).await, 0, "in-sync");
    assert_eq!(image(&shop).await, "2");
    assert_eq!(stage.record().await["entries"]["web/default"][0]["commit"], running);
}
