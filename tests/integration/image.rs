//! The container image serves a push that needs helm, amtool and OpenTofu. `make test-image` runs this.

use std::{env, fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::json;

use crate::support::{
    bot::Bot,
    kube::Kube,
    nats::Broker,
    process::{Process, Signal, free_port},
    shop::SAAS,
    site::{Site, WEBHOOK_SECRET, Worker},
    until,
    vault::ROOT_TOKEN,
};

const NAMESPACE_FILE: &str = "services/shop/prod.yml";

/// The container shares the host's network, and has the site's folder as its home.
async fn serve_from_image(site: &Site, broker: &Broker) -> Worker {
    let home = site.folder.path().display();
    site.file(".gitconfig", &(fs::read_to_string(format!("{home}/.gitconfig")).unwrap() + "[safe]\ndirectory = *\n"));
    assert!(Command::new("chmod").args(["-R", "a+rwX"]).arg(site.folder.path()).status().unwrap().success());
    let variables = [
        format!("HOME={home}"),
        format!("TRUEUP_CONFIG={home}/trueup.toml"),
        format!("TRUEUP_WEBHOOK_SECRET={WEBHOOK_SECRET}"),
        format!("NATS_URL={}", broker.url()),
        format!("VAULT_ADDR={}", site.vault.url),
        format!("VAULT_TOKEN={ROOT_TOKEN}"),
        "AWS_EC2_METADATA_DISABLED=true".into(),
        "CHECKPOINT_DISABLE=1".into(),
    ];
    let [runner, image] = ["RUNNER", "IMAGE"].map(|name| env::var(name).expect("run this with `make test-image`"));
    let mut runner = runner.split_whitespace();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new(runner.next().unwrap());
    command.args(runner).arg(format!("--volume={home}:{home}"));
    command.args(variables.map(|variable| format!("--env={variable}"))).args(image.split_whitespace());
    command.args(["serve", "--repo", &site.repo.url(), "--listen", &address]);
    command.args(["deploy", "secret-sync", "terraform-resources"].map(|name| format!("--only={name}")));
    let process = Process::start(&mut command, &site.folder.path().join("worker.log"));
    Worker { url: format!("http://{address}"), process }.ready().await
}

#[tokio::test]
#[ignore = "it needs the image, and a container engine"]
async fn the_image_serves_a_push_with_helm_amtool_and_opentofu() {
    let namespace = Kube::start().await.namespace().await;
    let site = Site::on(&namespace).await;
    let ca = site.file("ca.pem", &fs::read_to_string(&namespace.kube.tls.ca).unwrap());
    let [module, states] = ["module", "states"].map(|name| site.folder.path().join(name));
    fs::create_dir(&module).unwrap();
    fs::write(module.join("main.tf"), include_str!("terraform/module.tf")).unwrap();
    site.configure(&format!(
        "kubernetes.ca_file = {ca:?}\n[terraform]\nmodules.rds = {module:?}\nstate_dir = {states:?}\n\
         outputs_path = 'secret/outputs'\napply = ['main']\n"
    ));
    site.vault.write("aws/main", json!({"aws_access_key_id": "KEYID", "aws_secret_access_key": "marker-aws"})).await;
    let alerts = json!({"alertmanager.yaml": "route: {receiver: none}\nreceivers: [{name: none}]\n"});
    site.vault.write("shop/alerts", alerts.clone()).await;
    site.service.write("template.yml", "{kind: Template, objects: []}");
    site.service.write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    site.service
        .write("chart/templates/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: chart}}")
        .commit();
    let with_database = site.repo.read(NAMESPACE_FILE);
    site.repo.replace(NAMESPACE_FILE, "managedExternalResources: true", "managedExternalResources: false").commit();

    let broker = Broker::start("").await;
    let mut bot = Bot::connect(&broker.url()).await;
    let mut worker = serve_from_image(&site, &broker).await;
    bot.summary(&site.repo.head()).await;
    let checked = "- {provider: vault-secret, path: secret/shop/alerts, validate_alertmanager_config: true}\n";
    site.repo.write(NAMESPACE_FILE, with_database + checked);
    site.repo.replace(SAAS, "path: /template.yml", "path: /chart\n  provider: helm");
    worker.announce(&site.repo.commit()).await;

    namespace.comes_to_hold("alerts", &alerts).await;
    namespace.comes_to_hold("database", &json!({"db.password": "marker-orders", "db.port": "5432", "note": ""})).await;
    until("the chart's ConfigMap", async || namespace.get("configmaps/chart").await.is_some()).await;
    let owner = fs::metadata(states.join("main.tfstate")).unwrap().uid();
    assert_ne!(owner, 0, "the worker has run as root");
    // A container engine passes this signal on, and would leave the container running if it were killed.
    worker.process.signal(Signal::TERM);
    worker.process.exit().await;
}
