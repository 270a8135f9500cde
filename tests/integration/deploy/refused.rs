//! What a worker does for the running release while a newer one is refused.

use serde_json::{Value, json};

use crate::support::{
    eventually,
    repo::SERVICE_URL,
    shop::{SAAS, Shop, release},
    until,
};

fn invalid() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bad"}, "data": {"no key": ""}})
}

#[tokio::test]
async fn drift_is_repaired_at_the_running_release_while_a_new_one_is_rejected() {
    let mut shop = Shop::start(&["deploy"]).await;
    let bad = shop.push("2", &[invalid()]).await;
    shop.served.bot.hears("errors.deploy", json!({"status": "rejected"})).await;
    let running = shop.prod.get("deployments/web").await.unwrap();

    shop.prod.delete("deployments/web").await;
    let is_back = |live: Value| {
        live["metadata"]["uid"] != running["metadata"]["uid"] && live["spec"]["template"] == running["spec"]["template"]
    };
    until("the Deployment to be back", async || shop.prod.get("deployments/web").await.is_some_and(is_back)).await;
    assert_eq!(shop.served.command(&format!("wait {bad}")).await.code, 1);
    assert!(!shop.prod.record().await.to_string().contains(&bad));
}

/// Only watches wake its deploy.
async fn shop_without_rechecks() -> Shop {
    Shop::served_by(&["deploy"], async |site| {
        site.also_configure("worker.recheck_interval = '1h'\nbrake.max_deletions = 0\n");
        site.served(1).await
    })
    .await
}

/// Restarts the Deployment, and lets the new pod crash once its rollout has nothing more to tell.
async fn crash_in_a_restart(shop: &mut Shop) -> Value {
    let restart = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "2030-01-01T00:00:00Z"}});
    shop.prod.patch("deployments/web", json!({"spec": {"template": {"metadata": restart}}})).await;
    until("the Deployment to count its new pod", async || {
        shop.prod.get("deployments/web").await.unwrap()["status"]["replicas"] == 2
    })
    .await;
    shop.served.bot.hears("results.deploy", json!({"awaits_pods": true})).await;
    let pods = shop.prod.get("pods").await.unwrap();
    let new_pod = pods["items"].as_array().unwrap().iter().find(|pod| pod["status"]["phase"] == "Pending").unwrap();
    shop.prod.start_pod(new_pod, false).await;
    new_pod.clone()
}

async fn comes_to_say(shop: &Shop, words: &str) -> String {
    let status = async || shop.served.command("status --all").await.stdout;
    eventually(words, async || Some(status().await).filter(|said| said.contains(words))).await
}

#[tokio::test]
async fn a_crash_of_the_running_release_and_its_end_are_noticed_while_a_new_one_is_rejected() {
    let mut shop = shop_without_rechecks().await;
    shop.push("2", &[invalid()]).await;
    shop.served.bot.hears("errors.deploy", json!({"status": "rejected"})).await;

    let pod = crash_in_a_restart(&mut shop).await;
    let said = comes_to_say(&shop, "is failing").await;
    assert!(said.contains("CrashLoopBackOff") && said.contains("invalid-object"), "{said}");
    shop.prod.start_pod(&pod, true).await;
    assert!(comes_to_say(&shop, ", healthy").await.contains("change rejected"));
}

#[tokio::test]
async fn a_crash_of_the_running_release_is_noticed_while_a_replacement_waits_for_its_approval() {
    let mut shop = shop_without_rechecks().await;
    let service = &shop.served.site.service;
    let renamed = service.write("template.yml", service.read("template.yml").replace("\"app\"", "\"name\"")).commit();
    shop.served.command("retry --only deploy").await;
    comes_to_say(&shop, "deletions-held").await;

    crash_in_a_restart(&mut shop).await;
    assert!(comes_to_say(&shop, "is failing").await.contains("deletions-held"));
    let approved = shop.served.command(&format!("approve {}", shop.served.site.repo.head())).await;
    assert_eq!(approved.code, 0, "{}{}", approved.stdout, approved.stderr);
    shop.prod.comes_to_run(&renamed).await;
}

#[tokio::test]
async fn a_rollback_after_a_refused_push_leaves_the_good_release_unless_it_is_forced() {
    let mut shop = Shop::start(&["deploy"]).await;
    let first = shop.served.site.service.head();
    let good = shop.push("2", &[]).await;
    shop.prod.comes_to_run(&good).await;
    shop.push("bad", &[invalid()]).await;
    shop.served.bot.hears("errors.deploy", json!({"status": "rejected"})).await;
    shop.served.bot.idle().await;

    for selection in [shop.target(), "--app shop".into()] {
        let ran = shop.command_while_pods_start(&format!("rollback {selection} --reason red")).await;
        assert!(ran.code == 1 && ran.stdout.contains("was refused and has never arrived"), "{}", ran.stdout);
        assert_eq!(shop.prod.record().await["rollback"], Value::Null);
    }
    let forced = shop.command_while_pods_start(&format!("rollback {} --force --reason slow", shop.target())).await;
    assert_eq!(forced.code, 0, "{}", forced.stdout);
    shop.prod.comes_to_run(&first).await;
}

#[tokio::test]
async fn a_rollback_leaves_the_good_release_after_a_refused_parameter_or_an_unreadable_template() {
    let mut shop = Shop::start(&["deploy"]).await;
    let mut keyed = invalid();
    keyed["data"] = json!({"${TOKEN_KEY}": ""});
    let template = json!({"kind": "Template", "parameters": [{"name": "TOKEN_KEY"}], "objects": [keyed]});
    let good = shop.served.site.service.write("template.yml", template.to_string()).commit();
    shop.served.command("retry --only deploy").await;
    shop.prod.comes_to_run(&good).await;
    let line = format!("rollback {} --reason red", shop.target());

    shop.served.site.repo.replace(SAAS, "TOKEN_KEY: token", "TOKEN_KEY: no key");
    assert_eq!(shop.served.push().await.1, json!({"rejected": 1}));
    let ran = shop.command_while_pods_start(&line).await;
    assert!(ran.code == 1 && ran.stdout.contains("was refused"), "{}", ran.stdout);

    shop.served.site.repo.replace(SAAS, "TOKEN_KEY: no key", "TOKEN_KEY: token");
    shop.served.push().await;
    let broken = shop.served.site.service.write("template.yml", "objects: [").commit();
    shop.served.command("retry --only deploy").await;
    assert_eq!(shop.served.command(&format!("wait {broken}")).await.code, 1);
    let ran = shop.command_while_pods_start(&line).await;
    assert!(ran.code == 1 && ran.stdout.contains("was refused"), "{}", ran.stdout);
    assert_eq!(shop.prod.record().await["rollback"], Value::Null);
}

#[tokio::test]
async fn a_blocked_version_of_one_entry_does_not_keep_another_from_going_back() {
    let mut shop = Shop::start(&["deploy"]).await;
    let site = &shop.served.site;
    let first = site.service.head();
    let blocked = site.service.write("worker.yml", json!({"kind": "Template", "objects": []}).to_string()).commit();
    let slow = release(site, "2", &[]);
    let app = "services/shop/app.yml";
    site.repo.write(app, format!("{}  blockedVersions: [{blocked}]\n", site.repo.read(app)));
    let namespace = json!({"$ref": "/services/shop/prod.yml"});
    let target = json!({"namespace": namespace, "ref": blocked, "promotion": {"subscribe": ["running"]}});
    let worker = json!({"name": "worker", "url": SERVICE_URL, "path": "/worker.yml", "targets": [target]});
    site.repo.write(SAAS, format!("{}    promotion: {{publish: [running]}}\n- {worker}\n", site.repo.read(SAAS)));
    shop.served.push().await;
    shop.prod.comes_to_run(&slow).await;
    shop.served.bot.hears("errors.deploy", json!({"status": "rejected"})).await;
    shop.served.bot.idle().await;

    let ran = shop.command_while_pods_start(&format!("rollback {} --reason slow", shop.target())).await;
    assert!(!ran.stdout.contains("was refused"), "{}", ran.stdout);
    shop.prod.comes_to_run(&first).await;
}

#[tokio::test]
async fn a_commit_that_was_announced_for_the_data_and_never_came_has_not_gone_out() {
    let mut served = crate::support::site::Site::new().await.served(1).await;
    let foreign = served.site.service.head();
    served.workers[0].announce(&foreign).await;
    served.bot.summary(&foreign).await;
    served.bot.idle().await;
    assert_eq!(served.command(&format!("wait {foreign} --timeout 1s")).await.code, 3);
}
