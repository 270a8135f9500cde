//! What an engineer needs at three in the morning.

use serde_json::json;

use crate::{
    deploy::{gist, job},
    messages::assert_valid,
    support::{
        eventually, http,
        kube::Kube,
        shop::{SAAS, Shop},
        site::{Site, api_values},
        slack::Slack,
        until,
    },
};

/// Fails unless `text` has each of `parts`, in this order.
#[track_caller]
fn assert_tells(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` where it belongs in:\n{text}")).1
    });
}

async fn hears(slack: &Slack, words: &str) -> String {
    eventually(&format!("Slack to hear {words}"), async || {
        slack.texts(0).await.into_iter().find(|text| text.contains(words))
    })
    .await
}

#[tokio::test]
async fn an_incident_from_the_bad_commit_to_the_release() {
    let (mut shop, slack) = (Shop::start(&["deploy", "rollout-status"]).await, Slack::start().await);
    let (target, good) = (shop.target(), shop.served.site.service.head());
    let notifier = shop.served.site.notifier(&shop.served.broker.url(), &slack).await;
    until("its consumer", async || notifier.process.log().contains("notify-activity")).await;
    let early = shop.served.command(&format!("rollback {target} --reason early")).await;
    assert!(early.code == 1 && early.stdout.contains("nothing was rolled back"), "{}{}", early.stdout, early.stderr);

    let bad = shop.push("bad", &[job("migrate")]).await;
    until("the rollout to fail", async || {
        shop.prod.run_pods().await;
        slack.texts(0).await.iter().any(|text| text.contains("rollout-failed"))
    })
    .await;
    assert!(!hears(&slack, "rollout-failed").await.contains("dry run"));
    let waited = shop.served.command(&format!("wait {bad:.8}")).await;
    assert!(waited.code == 1 && waited.stdout.contains("rollout-failed"), "{}{}", waited.stdout, waited.stderr);
    let metrics =
        http().get(format!("{}/metrics", shop.served.workers[0].url)).send().await.unwrap().text().await.unwrap();
    assert_tells(
        &metrics,
        &[r#"trueup_troubled_targets{app="shop",cluster="prod",reconciler="deploy",status="rejected"} 1"#],
    );
    let explain = async |shop: &Shop| shop.served.command(&format!("explain deploy {target}")).await.stdout;
    assert_tells(
        &explain(&shop).await,
        &["logs web-", "--previous", "began with", &format!("service commit {bad:.8} by "), "trueup rollback"],
    );

    assert_eq!(shop.command_while_pods_start(&format!("rollback {target} --reason crashing")).await.code, 0);
    assert_eq!(shop.prod.record().await["entries"]["web/default"][0]["commit"], good);
    hears(&slack, &format!("on-call rolled back deploy {target}: crashing")).await;
    assert_tells(
        &shop.served.command("status").await.stdout,
        &["rolled-back", "crashing", "trueup rollback --release"],
    );
    assert!(
        shop.prod.get("jobs/migrate").await.is_some()
            && shop.prod.record().await["entries"]["web/default"][1]["rolled_back"] == true
    );

    assert_eq!(shop.served.command(&format!("wait {bad:.8}")).await.code, 4);

    let fix = shop.push("2", &[]).await;
    shop.served.command(&format!("rollback {target} --release --by ada --reason fixed")).await;
    shop.prod.comes_to_run(&fix).await;
    assert_eq!(shop.served.command(&format!("wait {fix:.8}")).await.code, 0);
    let story = [
        &format!("service commit {fix:.8}"),
        "ada released the rollback",
        "on-call rolled back",
        "rollout-failed",
        &format!("service commit {bad:.8}"),
    ];
    assert_tells(explain(&shop).await.split_once("history of").unwrap().1, &story);
    shop.served
        .bot
        .hears("results.rollout-status", json!({"images": ["images.example.com/acme/shop:2"], "status": "in-sync"}))
        .await;

    // A change of the data's ref ends a rollback too.
    shop.command_while_pods_start(&format!("rollback {target} --to {good:.7} --reason again")).await;
    shop.prod.comes_to_run(&good).await;
    shop.served.site.repo.replace(SAAS, "ref: main", &format!("ref: {fix}"));
    let (commit, _) = shop.served.push().await;
    let report = shop.served.bot.hears_first("results.deploy", json!({"commit": commit})).await;
    assert_eq!(gist(report.data()), "applied: update web; rollback-ended");
    shop.prod.comes_to_run(&fix).await;
    hears(&slack, "have another 'ref'").await;
    for heard in shop.served.bot.matching("activity", json!({})).await {
        assert_valid("activity-event", &heard.event);
    }
}

#[tokio::test]
async fn a_hand_edit_that_is_put_back_is_told_with_its_editor_and_leaves_an_event() {
    let namespace = Kube::shared().await.namespace().await;
    let mut served = Site::on(&namespace).await.served(1).await;
    served.bot.hears("results.secret-sync", json!({"status": "in-sync"})).await;
    namespace.patch("secrets/api?fieldManager=kubectl-edit", json!({"stringData": {"token": "by hand"}})).await;
    namespace.comes_to_hold("api", &api_values()).await;
    served.bot.hears("activity.repair", json!({"by": "kubectl-edit", "objects": ["Secret/api"]})).await;
    let events = namespace.get("events").await.unwrap();
    let reasons = Vec::from_iter(events["items"].as_array().unwrap().iter().map(|event| &event["reason"]));
    assert_eq!(reasons, ["Updated"]);
}

#[tokio::test]
async fn an_approval_and_the_brakes_message_name_what_goes() {
    let (site, slack) = (Site::new().await, Slack::start().await);
    site.write_fleet(0..1, 13, 1);
    site.repo.commit();
    let mut served = site.served(1).await;
    let notifier = served.site.notifier(&served.broker.url(), &slack).await;
    until("its consumer", async || notifier.process.log().contains("notify-activity")).await;
    served.site.write_fleet(0..1, 1, 1);
    let (commit, _) = served.push().await;
    assert_eq!(hears(&slack, "would go").await.matches("delete MachinePool/").count(), 12);
    served.command(&format!("approve {commit} --reason planned")).await;
    assert_tells(&hears(&slack, "on-call approved").await, &["MachinePool/p1", ": planned"]);
    served.bot.hears("results.machine-pools.c0", json!({"status": "applied"})).await;
    served.bot.idle().await;
    assert_tells(
        &served.command("explain machine-pools c0").await.stdout,
        &["and 11 more", "on-call approved", &format!("commit {commit:.8} by ")],
    );
}

#[tokio::test]
async fn an_exemption_from_a_freeze_leaves_a_colleagues_pause_until_it_is_named() {
    let mut served = Site::new().await.served(1).await;
    served.command("pause --reason freeze").await;
    served.command("pause --target prod --reason migration --by dba").await;
    let said = served.command("exempt --target prod --reason hotfix").await.stdout;
    assert_tells(
        &said,
        &["Lifted for these targets: everything paused by on-call", "Not lifted: prod", "--pause-by 'dba'"],
    );
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 5");
    assert_eq!(served.push().await.1, json!({"held": 1}));
    served.command("exempt --target prod --reason hotfix --pause-by dba").await;
    served.bot.hears("results.machine-pools.prod", json!({"status": "applied"})).await;
}

#[tokio::test]
async fn one_target_is_let_out_of_a_freeze_until_a_newer_pause() {
    let mut served = Site::new().await.served(1).await;
    served.command("pause --reason freeze").await;
    served.site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5").replace(
        "clusters/prod.yml",
        "replicas: 3",
        "replicas: 5",
    );
    let (commit, _) = served.push().await;
    assert_tells(&served.command("explain machine-pools prod").await.stdout, &["writing", "paused by on-call"]);
    served.command("exempt --target prod --reason hotfix --for 10m").await;
    served.bot.hears("results.machine-pools.prod", json!({"status": "applied"})).await;
    served.bot.idle().await;
    let waited = served.command(&format!("wait {commit:.8}")).await;
    assert!(
        waited.code == 4 && waited.stdout.contains("machine-pools stage: held") && !waited.stdout.contains("prod"),
        "{}",
        waited.stdout
    );

    served.command("pause --target prod --reason stop").await;
    served.site.repo.resize(6);
    assert_eq!(served.push().await.1, json!({"held": 1}));
    served.command("resume --all").await;
    until("the present to be well", async || served.command(&format!("wait {commit:.8}")).await.code == 0).await;
}

#[tokio::test]
async fn wait_follows_a_commit_of_a_merged_branch() {
    let served = Site::new().await.served(1).await;
    let (repo, tip) = (
        &served.site.repo,
        served.site.repo.branch("topic", |repo| repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 5")),
    );
    repo.git(&["merge", "--quiet", "--no-ff", "-m", "Merge", "topic"]);
    served.workers[0].announce(&repo.head()).await;
    assert_eq!(
        served.command(&format!("wait {tip}")).await.stdout,
        format!("{:.8}: 1 target: 1 applied\n", repo.head())
    );
}

#[tokio::test]
async fn a_shadowed_target_says_so_pages_nobody_and_its_cut_over_is_announced() {
    let (site, slack) = (Site::new().await, Slack::start().await);
    site.repo.write("../.trueup/adoption.toml", "[[adoption]]\nmode = 'take-over'\n").resize(5);
    let mut served = site.served(1).await;
    let _notifier = served.site.notifier(&served.broker.url(), &slack).await;
    assert_tells(
        &served.command("status --only machine-pools --target prod").await.stdout,
        &["planned", "shadowed", "1 target"],
    );
    let agreement = [
        "prod: 0 applied, 1 shadowed; they differ on 1 target",
        "replicas: 3 → 5",
        "stage: 0 applied, 1 shadowed; both tools have agreed for",
    ];
    assert_tells(&served.command("status --adoption").await.stdout, &agreement);

    served.site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: many");
    served.push().await;
    served.site.repo.replace("settings.yml", "msk", "rds");
    served.push().await;
    hears(&slack, "terraform-exclusions").await;
    assert_eq!(slack.texts(0).await.len(), 1);

    let file = "clusters/prod.yml";
    served.site.repo.write(file, served.site.repo.read(file) + "disable: {integrations: [ocm-machine-pools]}\n");
    assert_eq!(
        served.site.run(&["plan", "--since", "HEAD", "--json"]).await.verdicts(),
        ["prod planned writing-begins"]
    );
}

#[tokio::test]
async fn what_a_removed_file_leaves_behind_is_listed_until_it_is_gone_or_dismissed() {
    let namespace = Kube::shared().await.namespace().await;
    let mut served = Site::on(&namespace).await.served(1).await;
    let (file, whole) = ("services/shop/prod.yml", served.site.repo.read("services/shop/prod.yml"));
    for is_dismissed in [true, false] {
        served.site.repo.write(file, "");
        assert_tells(
            &served.site.run(&["plan", "--since", "HEAD"]).await.stdout,
            &["left-behind", "Secret/api", "to delete instead"],
        );
        if !is_dismissed {
            served.site.repo.write(file, format!("{whole}\tbroken"));
            served.push().await;
            served.site.repo.write(file, "");
        }
        served.push().await;
        assert_tells(&served.command("status --app shop").await.stdout, &["left-behind", "Secret/api"]);
        if !is_dismissed {
            namespace.delete("secrets/api").await;
        }
        served.command(if is_dismissed { "dismiss --target prod" } else { "retry --target prod" }).await;
        until("the listing to end", async || !served.command("status").await.stdout.contains("left-behind")).await;
        assert_eq!(namespace.get("secrets/api").await.is_some(), is_dismissed);
        served.site.repo.write(file, &whole);
        served.push().await;
    }
}

#[tokio::test]
async fn a_prediction_ends_once_another_tool_has_deployed_it() {
    let (site, namespace) = crate::deploy::shop().await;
    let map = crate::deploy::config_map("a", json!({"k": "v"}));
    site.repo.replace(SAAS, "[ConfigMap,", "[ServiceAccount,").commit();
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": map["metadata"]});
    crate::deploy::publish(&site, json!([account]));
    let mut served = site.served(1).await;
    served.bot.idle().await;
    namespace.create("serviceaccounts", crate::deploy::deployed(account)).await;
    served.bot.hears("results.deploy-validation", json!({"status": "in-sync"})).await;
}

#[tokio::test]
async fn a_rollback_that_a_pause_has_kept_back_ends_with_a_new_ref() {
    let mut shop = Shop::start(&["deploy"]).await;
    shop.prod.comes_to_run(&shop.push("2", &[]).await).await;
    shop.served.command("pause --reason incident").await;
    assert_eq!(shop.served.command(&format!("rollback {} --reason slow", shop.target())).await.code, 4);
    let fix = crate::support::shop::release(&shop.served.site, "2", &[crate::deploy::config_map("fix", json!({}))]);
    shop.served.site.repo.replace(SAAS, "ref: main", &format!("ref: {fix}"));
    shop.served.push().await;
    shop.served.command("resume --global").await;
    shop.prod.comes_to_run(&fix).await;
}
