//! The shipped modules, with the real AWS provider and the S3 backend, against moto.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use super::{ACCOUNT, SHOP, extend_spec, with_keys};
use crate::support::{
    answers, http,
    process::{Process, free_port},
    site::{Ran, Site},
    until,
};

#[tokio::test]
#[ignore = "takes minutes and 1.3 GB of providers; `make test-aws` runs it"]
async fn a_database_and_a_bucket_are_made_and_their_outputs_stored() {
    let (top, port) = (Path::new(env!("CARGO_MANIFEST_DIR")), free_port().to_string());
    let (site, url) = (
        with_keys(Site { only: vec!["terraform-resources"], ..Site::new().await }).await,
        format!("http://127.0.0.1:{port}"),
    );
    let mut moto = Command::new(top.join(".tools/venv/bin/moto_server"));
    let _moto = Process::start(moto.args(["-H", "127.0.0.1", "-p", &port]), &site.folder.path().join("moto.log"));
    until("moto", async || answers(&format!("{url}/moto-api/")).await).await;
    http().put(format!("{url}/states")).send().await.unwrap().error_for_status().unwrap();

    // The mirror names its providers by another registry than OpenTofu's default.
    let (plugins, mirror) = (top.join(".tools/conda/providers/plugins"), site.folder.path().join("mirror"));
    fs::create_dir(&mirror).unwrap();
    let host = plugins.read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(
        Command::new("cp").arg("-as").arg(host).arg(mirror.join("registry.opentofu.org")).status().unwrap().success()
    );
    let tofu =
        site.file("tofurc", &format!("provider_installation {{\n filesystem_mirror {{\n path = {mirror:?}\n }}\n}}"));
    let provider =
        site.file("provider.tf", "provider \"aws\" {\n s3_use_path_style = true\n skip_metadata_api_check = true\n}");
    let [rds, s3] = ["rds", "s3"].map(|name| top.join("deploy/terraform").join(name));
    site.configure(&format!("[terraform]\nmodules = {{rds = {rds:?}, s3 = {s3:?}}}\napply = ['*']\noutputs_path = 'secret/outputs'\nroot_files = [{provider:?}]"));

    let state = "terraformState: {bucket: states, region: us-east-1, integrations: [{integration: terraform-resources, key: main.tfstate}]}\n";
    site.repo.write(ACCOUNT, site.repo.read(ACCOUNT) + state + "enableDeletion: true\n");
    extend_spec(&site, &["overrides: {engine_version: '16.4', name: orders}"]);
    site.repo.replace(SHOP, "  resources:\n", "  resources:\n  - {provider: s3, identifier: assets}\n");
    let apply = async || {
        let mut command = site.command(&["apply", "--json"]);
        // Bucket tags are read from a host that does not resolve, and the proxy takes those requests to moto too.
        command
            .env("TF_CLI_CONFIG_FILE", &tofu)
            .env("AWS_ENDPOINT_URL", &url)
            .env("HTTP_PROXY", &url)
            .env("NO_PROXY", "127.0.0.1");
        let ran = Ran::of(command).await;
        println!("{}{}", ran.stdout, ran.stderr);
        ran.verdicts().remove(0)
    };
    assert_eq!(apply().await, "main applied");
    // moto loses the tags of a new bucket, so that may take a second apply.
    assert!(apply().await == "main in-sync" || apply().await == "main in-sync");

    let outputs =
        async |name| site.vault.read(&format!("outputs/terraform-resources/prod/shop/{name}")).await["data"].take();
    let (database, bucket) = (outputs("database").await, outputs("assets-s3").await);
    assert_eq!(
        (&database["db.name"], &database["db.port"], database["db.password"].as_str().unwrap().len()),
        (&json!("orders"), &json!("5432"), 20)
    );
    assert_eq!((&bucket["bucket"], &bucket["endpoint"]), (&json!("assets"), &json!("s3.us-east-1.amazonaws.com")));
    assert!(bucket["aws_secret_access_key"].is_string() && database["db.host"].is_string());

    site.repo.replace(SHOP, "identifier: orders", "identifier: renamed");
    assert_eq!(apply().await, "main rejected deletion-protected");
}
