//! What `deploy/` holds, put to the servers that it is for.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::bot::Heard;
use regex::Regex;
use serde_json::{Value, json};

use crate::{
    deploy::{deployed, gist, publish},
    support::{
        bot::Bot,
        http,
        kube::{ADMIN_TOKEN, Kube, Namespace},
        nats::Broker,
        process::Process,
        site::{Site, api_values},
        slack::Slack,
        tls::Certificates,
        until,
    },
};

/// Each is the first letter of its user.
pub const PASSWORDS: &str =
    "WORKER_PASSWORD: w\nNOTIFIER_PASSWORD: n\nBOT_PASSWORD: b\nREADER_PASSWORD: r\nOPERATOR_PASSWORD: o\n";

pub fn top(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Applies an object as an administrator would, and insists on no warning.
async fn apply(namespace: &Namespace, mut object: Value, query: &str) {
    let (version, kind) =
        (object["apiVersion"].as_str().unwrap().to_owned(), object["kind"].as_str().unwrap().to_lowercase());
    let (root, plural) = (
        if version == "v1" { "api" } else { "apis" },
        format!("{kind}s").replace("cys", "cies").replace("sss", "sses"),
    );
    let scope = if kind == "clusterrole" { String::new() } else { format!("namespaces/{}/", namespace.name) };
    object["metadata"].as_object_mut().unwrap().remove("namespace");
    let url = format!(
        "{}/{root}/{version}/{scope}{plural}/{}?fieldManager=test&fieldValidation=Strict{query}",
        namespace.kube.url,
        object["metadata"]["name"].as_str().unwrap()
    );
    let request = http().patch(url).bearer_auth(ADMIN_TOKEN).header("Content-Type", "application/apply-patch+yaml");
    let reply = request.body(object.to_string()).send().await.unwrap();
    let warning = reply.headers().get("warning").cloned();
    assert!(reply.status().is_success() && warning.is_none(), "{kind}: {warning:?} {}", reply.text().await.unwrap());
}

/// The token of a service account that has just these of the shipped roles, in this namespace alone.
pub async fn token_with(namespace: &Namespace, roles: &[&str]) -> String {
    let files = ["rbac.yaml", "writers/rbac.yaml"]
        .map(|file| fs::read_to_string(top(&format!("deploy/managed-cluster/{file}"))).unwrap());
    for role in serde_saphyr::from_multiple::<Value>(&files.join("---\n")).unwrap() {
        apply(namespace, role, "").await;
    }
    for role in roles {
        let subjects = json!([{"kind": "ServiceAccount", "name": "trueup", "namespace": namespace.name}]);
        namespace.create("rolebindings", json!({"metadata": {"name": role}, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": role}})).await;
    }
    namespace.service_account("trueup", json!([])).await
}

#[tokio::test]
async fn the_api_server_takes_every_overlay_under_restricted_pod_security() {
    let namespace = Kube::shared().await.plan_namespace();
    let labels =
        json!({"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"});
    namespace.kube.create("/api/v1/namespaces", json!({"metadata": {"name": namespace.name, "labels": labels}})).await;
    let mut pods = 0;
    for overlay in top("deploy/overlays").read_dir().unwrap() {
        let built = Command::new("kustomize").arg("build").arg(overlay.unwrap().path()).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        for object in serde_saphyr::from_multiple::<Value>(str::from_utf8(&built.stdout).unwrap()).unwrap() {
            pods += usize::from(object["spec"]["template"].is_object());
            // These need the definitions of KEDA and of the Prometheus operator.
            if !["ScaledObject", "ServiceMonitor", "PrometheusRule"].contains(&object["kind"].as_str().unwrap()) {
                apply(&namespace, object, "&dryRun=All").await;
            }
        }
    }
    assert_eq!(pods, 6);
}

#[tokio::test]
async fn secret_sync_and_deploy_validation_work_with_just_their_roles() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site::on(&namespace).await;
    site.vault.write("clusters/prod", json!({"token": token_with(&namespace, &["trueup-secret-sync"]).await})).await;
    site.repo
        .write(
            "services/shop/prod.yml",
            site.repo.read("services/shop/prod.yml") + "  annotations: {qontract.recycle: 'true'}\n",
        )
        .commit();
    namespace
        .workload("deployments", "user", json!({"volumes": [{"name": "v", "secret": {"secretName": "api"}}]}))
        .await;
    let served = site.served(1).await;
    until("the restart", async || namespace.restarts("deployments/user").await == 1).await;
    served.bot.idle().await;
    namespace.delete("secrets/api").await;
    namespace.comes_to_hold("api", &api_values()).await;

    let namespace = namespace.kube.namespace().await;
    let site = Site { only: vec!["deploy-validation"], ..Site::on(&namespace).await };
    site.vault
        .write("clusters/prod", json!({"token": token_with(&namespace, &["trueup-deploy-validation"]).await}))
        .await;
    let map = |name, value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"k": value}});
    for name in ["changed", "leftover"] {
        namespace.create("configmaps", deployed(map(name, "old"))).await;
    }
    let mut served = site.served(1).await;
    let warnings = |heard: &Heard| heard.data()["findings"].as_array().unwrap().len();
    assert_eq!(warnings(&served.bot.hears("results", json!({"status": "planned"})).await), 1);
    namespace.create("secrets", json!({"metadata": {"name": "api"}, "stringData": api_values()})).await;
    served.bot.hears("results", json!({"status": "planned", "findings": []})).await;
    publish(&served.site, json!([map("changed", "new"), map("new", "new")]));
    assert_eq!(
        gist(&crate::deploy::plan(&served.site, &[]).await),
        "planned: update changed, create new, delete leftover; "
    );
}

#[tokio::test]
async fn the_bots_work_with_just_their_permissions_and_can_publish_nothing() {
    let passwords = PASSWORDS;
    let broker =
        Broker::start(&(passwords.to_owned() + &fs::read_to_string(top("deploy/components/nats/users.conf")).unwrap()))
            .await;
    let url = |user: &str| broker.url().replace("//", &format!("//{user}:{user:.1}@"));
    let (site, slack) = (Site::new().await, Slack::start().await);
    let token = site.file("token", "t");
    site.configure(&format!(
        "notify.commit_status = {{forge = 'github', api_url = '{}', repository = 'a/b', token_file = {token:?}}}",
        slack.url
    ));
    let worker = site.spawn(|command| command.env("NATS_URL", url("worker"))).ready().await;
    let notifier = site.notifier(&url("notifier"), &slack).await;
    until("its consumer", async || notifier.process.log().contains("notify-summaries")).await;
    let mut python = Command::new(top(".tools/venv/bin/python"));
    let example = Process::start(
        python.arg(top("examples/bot.py")).env("NATS_URL", url("bot")),
        &site.folder.path().join("bot.log"),
    );

    worker.announce(&site.repo.replace("settings.yml", "msk", "rds").commit()).await;
    until("the example bot", async || example.log() == "started terraform-exclusions main rejected\n").await;
    slack.accepted(2).await;
    assert!(!notifier.process.log().contains("WARN"), "{}", notifier.process.log());

    let connect = async |user: &str| {
        async_nats::ConnectOptions::with_user_and_password(user.into(), user[..1].into())
            .connect(broker.url())
            .await
            .unwrap()
    };
    for user in ["bot", "notifier"] {
        let client = connect(user).await;
        for subject in [
            "trueup.events.forged",
            "trueup.results.forged",
            "$KV.TRUEUP_STATE.pauses",
            "$JS.API.STREAM.PURGE.TRUEUP_RESULTS",
        ] {
            client.publish(subject, "".into()).await.unwrap();
        }
        client.flush().await.unwrap();
    }
    until("eight refusals", async || broker.log().matches("Publish Violation").count() == 8).await;
    assert!(!Bot::on(connect("worker").await).all().await.is_empty());
}

#[tokio::test]
async fn every_metric_that_alerts_and_dashboard_name_exists_and_tells_the_truth() {
    let mut served = Site::new().await.served(1).await;
    served.site.repo.replace("settings.yml", "msk", "rds");
    served.push().await;
    served.bot.idle().await;
    let metrics = http().get(format!("{}/metrics", served.workers[0].url)).send().await.unwrap().text().await.unwrap();

    let notifier = served.site.notifier(&served.broker.url(), &Slack::start().await).await;
    let metrics =
        metrics + &http().get(format!("{}/metrics", notifier.url)).send().await.unwrap().text().await.unwrap();
    let files = walkdir::WalkDir::new(top("deploy/components")).into_iter().flatten();
    let text: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    let names: Vec<&str> = Regex::new(r"trueup_\w+").unwrap().find_iter(&text).map(|name| name.as_str()).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "there is no {name}");
    }
    for line in [
        "trueup_failing_targets{reconciler=\"terraform-exclusions\",status=\"rejected\"} 1\n",
        "trueup_push_latency_seconds_count 1\n",
        "trueup_troubled_targets{app=\"\",cluster=\"\",reconciler=\"terraform-exclusions\",status=\"rejected\"} 1\n",
        "trueup_oldest_task_age_seconds 0\n",
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
}

#[test]
fn the_shipped_modules_refuse_what_they_do_not_know() {
    for (module, values, refusal) in [
        ("rds", json!({"deletion_protection": false, "engine": null}), None),
        ("rds", json!({"deletion_protecton": true}), Some("deletion_protecton")),
        ("rds", json!({"publicly_accessible": true}), Some("not public")),
        ("s3", json!({"versioning": false}), None),
        ("s3", json!({"bucket_policy": {}}), Some("bucket_policy")),
        ("s3", json!({"acl": "public-read"}), Some("private buckets")),
    ] {
        let folder = tempfile::TempDir::new().unwrap();
        fs::copy(top(&format!("deploy/terraform/{module}/values.tf")), folder.path().join("values.tf")).unwrap();
        fs::write(folder.path().join("terraform.tfvars.json"), json!({"values": values}).to_string()).unwrap();
        let ran = Command::new("tofu")
            .args(["plan", "-no-color"])
            .env("TF_CLI_CONFIG_FILE", "/dev/null")
            .current_dir(&folder)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(refusal.map_or(ran.status.success(), |words| said.contains(words)), "{values}: {said}");
    }
}

#[tokio::test]
async fn the_shipped_broker_settings_insist_on_tls() {
    let site = Site::new().await;
    let Certificates { ca, cert, key } = Certificates::write_to(site.folder.path());
    fs::create_dir(site.folder.path().join("tls")).unwrap();
    for (file, name) in [(&ca, "ca.crt"), (&cert, "tls.crt"), (&key, "tls.key")] {
        fs::copy(file, site.folder.path().join("tls").join(name)).unwrap();
    }
    let mut check = Command::new("nats-server");
    check.arg("-t").arg("-c").arg(top("deploy/components/nats/server.conf")).current_dir(&site.folder);
    let variables =
        ["POD_NAME", "WORKER_PASSWORD", "NOTIFIER_PASSWORD", "BOT_PASSWORD", "READER_PASSWORD", "OPERATOR_PASSWORD"];
    let checked = check.envs(variables.map(|name| (name, "x"))).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));

    let tls = fs::read_to_string(top("deploy/components/nats/tls.conf")).unwrap();
    let broker = Broker::start(&format!(
        "tls {{\n{}}}",
        tls.replace(" tls/", &format!(" {}/tls/", site.folder.path().display()))
    ))
    .await;
    site.spawn(|command| command.env("NATS_URL", broker.url()).env("NATS_CA", ca)).ready().await;
    assert!(async_nats::connect(broker.url()).await.is_err());
}

#[test]
fn the_alerts_fire_when_they_should_and_each_has_a_section_in_the_runbook() {
    let folder = tempfile::TempDir::new().unwrap();
    let rule: Value =
        serde_saphyr::from_str(&fs::read_to_string(top("deploy/components/monitoring/alerts.yaml")).unwrap()).unwrap();
    fs::write(folder.path().join("rules.yml"), rule["spec"].to_string()).unwrap();
    fs::copy(top("tests/alerts.yml"), folder.path().join("alerts.yml")).unwrap();
    let ran = Command::new("promtool").args(["test", "rules", "alerts.yml"]).current_dir(&folder).output().unwrap();
    assert!(ran.status.success(), "{}{}", String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    for alert in rule["spec"]["groups"][0]["rules"].as_array().unwrap() {
        assert!(
            include_str!("../../docs/on-call.md").contains(&format!("\n### {}\n", alert["alert"].as_str().unwrap())),
            "{alert}"
        );
    }
}

#[tokio::test]
async fn a_reader_only_reads_and_an_operator_cannot_move_the_head() {
    let broker =
        Broker::start(&(PASSWORDS.to_owned() + &fs::read_to_string(top("deploy/components/nats/users.conf")).unwrap()))
            .await;
    let (site, url) = (Site::new().await, |user: &str| broker.url().replace("//", &format!("//{user}:{user:.1}@")));
    let _worker = site.spawn(|command| command.env("NATS_URL", url("worker"))).ready().await;
    let run = async |user: &str, line: &str| {
        site.run(&[&line.split(' ').collect::<Vec<_>>()[..], &["--nats", &url(user)]].concat()).await.code
    };
    let head = site.repo.head();
    for line in [&format!("wait {head:.8}"), "status", "status --adoption", "explain machine-pools prod"] {
        assert_eq!(run("reader", line).await, 0, "{line}");
    }
    for line in [
        "pause --reason x",
        "exempt --target prod --reason x",
        "resume --all",
        "apply",
        "retry --target prod",
        &format!("approve {head}"),
    ] {
        assert_eq!(run("operator", line).await, 0, "{line}");
    }
    let history = site.run(&["explain", "machine-pools", "prod", "--nats", &url("reader")]).await.stdout;
    assert!(history.contains("someone (as operator) paused everything"), "{history}");
    let page = site.page(&url("reader")).await;
    until("the page", async || page.json("/").await["total"] == 3).await;
    assert!(!broker.log().contains("Violation"), "{}", broker.log());

    for (user, subject) in [
        ("reader", "$KV.TRUEUP_STATE.pauses"),
        ("operator", "$KV.TRUEUP_STATE.head"),
        ("operator", "trueup.results.forged"),
    ] {
        let client = async_nats::ConnectOptions::with_user_and_password(user.into(), user[..1].into())
            .connect(broker.url())
            .await
            .unwrap();
        client.publish(subject, "".into()).await.unwrap();
        client.flush().await.unwrap();
    }
    until("three refusals", async || broker.log().matches("Publish Violation").count() == 3).await;
}

#[tokio::test]
async fn a_worker_does_its_job_under_the_shipped_vault_policy() {
    let namespace = Kube::shared().await.namespace().await;
    let site = Site { only: vec!["secret-sync", "machine-pools"], ..Site::on(&namespace).await };
    site.vault
        .post("sys/policies/acl/trueup", json!({"policy": fs::read_to_string(top("deploy/vault/policy.hcl")).unwrap()}))
        .await;
    let granted =
        site.vault.post("auth/token/create", json!({"policies": ["trueup"], "no_default_policy": true})).await;
    let broker = Broker::start("").await;
    let _worker = site.spawn(|command| {
        command.env("NATS_URL", broker.url()).env("VAULT_TOKEN", granted["auth"]["client_token"].as_str().unwrap())
    });
    assert_eq!(
        Bot::connect(&broker.url()).await.summary(&site.repo.head()).await["counts"],
        json!({"applied": 1, "in-sync": 2})
    );
    site.vault.write("shop/api", json!({"token": "marker-rotated"})).await;
    namespace.comes_to_hold("api", &json!({"token": "marker-rotated"})).await;
}
