//! `init` and `doctor`, against the servers that an installation has.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    manifests::top,
    support::{
        kube::{ADMIN_TOKEN, Kube},
        nats::Broker,
        site::{Ran, Site},
    },
};

const INIT: &str = "--repo https://git.example.com/ops/data.git --vault https://vault.example.com:8200 --image images.example.com/trueup:1";

async fn init(site: &Site, folder: &Path, more: &str) -> Ran {
    let words = ["init", folder.to_str().unwrap()].into_iter().chain(INIT.split(' ')).chain(more.split_whitespace());
    site.run(&Vec::from_iter(words)).await
}

/// It must succeed with no warning.
fn kubectl(kube: &Kube, site: &Site, words: &[&str]) -> String {
    let mut command = Command::new("kubectl");
    command.args(["--server", &kube.url, "--token", ADMIN_TOKEN, "--insecure-skip-tls-verify", "--warnings-as-errors"]);
    let output = command.args(words).env("HOME", site.folder.path()).env_remove("KUBECONFIG").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_cluster_takes_what_init_has_written_and_git_gets_none_of_its_secrets() {
    let (site, kube) = (Site::new().await, Kube::start().await);
    for (namespace, flags) in [("plain", ""), ("open", "--openshift --webhook-host hooks.example.com")] {
        let folder = site.folder.path().join(namespace);
        let ran = init(&site, &folder, &format!("--namespace {namespace} {flags}")).await;
        assert!(ran.code == 0 && ran.stdout.contains("kubectl apply --kustomize"), "{}", ran.stderr);
        kubectl(&kube, &site, &["apply", "--kustomize", folder.to_str().unwrap()]);
        let get = |what| kubectl(&kube, &site, &["--namespace", namespace, "get", what, "--output", "json"]);
        let pod = |what| get(what).parse::<Value>().unwrap()["spec"]["template"]["spec"].take();
        let worker = pod("deployment/trueup-worker")["containers"][0].take();
        assert_eq!(worker["image"], "images.example.com/trueup:1");
        assert!(get("secrets").contains(worker["envFrom"][1]["secretRef"]["name"].as_str().unwrap()));
        assert!(get("configmaps").contains("https://git.example.com/ops/data.git"));
        assert_eq!(pod("statefulset/trueup-nats")["securityContext"]["runAsUser"].is_null(), namespace == "open");
        assert_eq!(get("ingresses").contains("hooks.example.com"), namespace == "open");

        let git = |words: &[&str]| Command::new("git").args(words).current_dir(&folder).output().unwrap().stdout;
        git(&["init"]);
        let listed = String::from_utf8(git(&["ls-files", "--others", "--exclude-standard"])).unwrap();
        assert!(listed.contains("kustomization.yaml") && !listed.contains("secrets/"), "{listed}");
        assert_eq!(fs::metadata(folder.join("secrets/tls.key")).unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(init(&site, &folder, "").await.code, 2);
    }
    assert_eq!(init(&site, &site.folder.path().join("other"), "--namespace a:b").await.code, 2);
}

#[tokio::test]
async fn a_broker_with_the_generated_credentials_lets_a_worker_and_an_operator_in() {
    let site = Site::new().await;
    let folder = site.folder.path().join("install");
    init(&site, &folder, "").await;
    let read = |path: &str| fs::read_to_string(folder.join(path)).unwrap();
    let tls = format!(
        "tls {{cert_file: {0}/tls.crt\", key_file: {0}/tls.key\"}}\n",
        format_args!("\"{}/secrets", folder.display())
    );
    let broker = Broker::start(&(read("secrets/nats.env") + &tls + &read("components/nats/users.conf"))).await;
    let address = broker.url().replace("nats://127.0.0.1", "@localhost");
    let url = |file: &str| read(file).split('@').next().unwrap().replace("NATS_URL=", "") + &address;
    let authority = folder.join("secrets/ca.crt");
    let _worker = site
        .spawn(|command| command.env("NATS_URL", url("secrets/worker.env")).env("NATS_CA", &authority))
        .ready()
        .await;
    let mut wait = site.command(&["wait", &site.repo.head(), "--nats", &url("secrets/operator.env")]);
    wait.env("NATS_CA", &authority);
    assert_eq!(Ran::of(wait).await.code, 0);
}

#[tokio::test]
async fn doctor_finds_a_right_a_path_and_a_broker_that_are_gone_and_changes_nothing() {
    let kube = Kube::start().await;
    let namespace = kube.namespace().await;
    let site = Site { only: vec!["secret-sync", "deploy-validation", "rollout-status"], ..Site::on(&namespace).await };
    kubectl(&kube, &site, &["apply", "--filename", top("deploy/managed-cluster").to_str().unwrap()]);
    let token = kubectl(&kube, &site, &["--namespace", "trueup-access", "create", "token", "trueup"]);
    site.vault.write("clusters/prod", json!({"token": token.trim()})).await;
    let mut broker = Broker::start("").await;
    let (repo, nats) = (site.repo.url(), broker.url());
    let only = ["--only", "secret-sync", "--only", "deploy-validation", "--only", "rollout-status"];
    let doctor = async || site.run(&[&["doctor", "--repo", &repo, "--nats", &nats], &only[..]].concat()).await;
    let well = doctor().await;
    assert!(well.code == 0 && well.stdout.matches(": ok\n").count() == 4, "{}{}", well.stdout, well.stderr);

    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/trueup-secret-sync";
    let mut role = kube.call(Method::GET, path, &Value::Null).await.unwrap();
    role["rules"][0]["verbs"].as_array_mut().unwrap().retain(|verb| verb != "delete");
    kube.call(Method::PUT, path, &role).await.unwrap();
    site.vault.call(Method::DELETE, "secret/metadata/shop/api", json!({})).await.unwrap();
    broker.kill();
    let ill = doctor().await;
    let right = format!("the token of cluster `prod` may not delete secrets in {}", namespace.name);
    for words in [&right, "bind the ClusterRole trueup-secret-sync", "secret/shop/api", "broker: not ok", "git: ok"] {
        assert!(ill.code == 3 && ill.stdout.contains(words), "{words}: {}", ill.stdout);
    }
    assert!(namespace.get("secrets/api").await.is_none());
}
