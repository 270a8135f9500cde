//! `terraform-resources`, with a local backend and a module that needs no provider.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{ACCOUNT, SHOP, extend_spec, with_keys};
use crate::{
    deploy::gist,
    support::{
        kube::Kube,
        process::{Process, Signal},
        site::Site,
        until,
    },
};

const APPLY: &str = "apply = ['main']\n";
const STORED: &str = "outputs/terraform-resources/prod/shop/database";

async fn with_terraform(site: Site, settings: &str) -> Site {
    let (module, states) = (site.folder.path().join("module"), site.folder.path().join("states"));
    fs::create_dir(&module).unwrap();
    fs::write(module.join("main.tf"), include_str!("module.tf")).unwrap();
    site.also_configure(&format!(
        "[terraform]\nmodules.rds = {module:?}\nstate_dir = {states:?}\noutputs_path = 'secret/outputs'\n{settings}"
    ));
    with_keys(Site { only: vec!["terraform-resources"], ..site }).await
}

fn state_file(site: &Site) -> PathBuf {
    site.folder.path().join("states/main.tfstate")
}

fn resources(site: &Site) -> usize {
    let state: Value = serde_json::from_slice(&fs::read(state_file(site)).unwrap_or_default()).unwrap_or_default();
    state["resources"].as_array().map_or(0, Vec::len)
}

async fn report(site: &Site, words: &[&str]) -> Value {
    let ran = site.run(&[words, &["--json"]].concat()).await;
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("marker-"), "{}", ran.stdout);
    ran.reports().pop().unwrap_or_else(|| panic!("{}", ran.stderr))
}

async fn apply(site: &Site) -> String {
    gist(&report(site, &["apply"]).await).replace(&format!("secret/{STORED}"), "outputs")
}

fn remove_database(site: &Site) {
    site.repo.replace(SHOP, "managedExternalResources: true", "managedExternalResources: false");
}

#[tokio::test]
async fn one_push_makes_a_database_and_its_secret_and_a_deletion_needs_its_approval() {
    let namespace = Kube::shared().await.namespace().await;
    let site = with_terraform(Site::on(&namespace).await, APPLY).await;
    site.also_configure("[worker]\nrecheck_interval = '1h'");
    let wanted = site.repo.read(SHOP).replace("identifier: orders\n", "identifier: orders\n    defaults: /db.yml\n");
    remove_database(&site);
    site.repo.write("../resources/db.yml", "note: ${file(\"/x\")} %{if}").commit();
    let mut served = Site { only: vec!["terraform-resources", "secret-sync"], ..site }.served(1).await;

    served.site.repo.write(SHOP, wanted);
    served.push().await;
    namespace
        .comes_to_hold(
            "database",
            &json!({"db.password": "marker-orders", "db.port": "5432", "note": "${file(\"/x\")} %{if}"}),
        )
        .await;
    let marks = namespace.get("secrets/database").await.unwrap()["metadata"]["annotations"].take();
    assert_eq!(
        (&marks["qontract.integration"], &marks["qontract.caller_name"]),
        (&json!("terraform_resources"), &json!("main"))
    );
    served.site.repo.write("../resources/db.yml", "note: second");
    assert_eq!(served.push().await.1, json!({"applied": 1}));
    until("the new output", async || namespace.values("database").await["note"] == "second").await;

    remove_database(&served.site);
    let (commit, _) = served.push().await;
    let refusal = served.bot.hears("errors.terraform-resources.main", json!({"commit": commit})).await;
    assert_eq!((gist(refusal.data()), resources(&served.site)), ("rejected: ; deletion-not-approved".into(), 1));

    let approval = "deletionApprovals: [{type: terraform_data, name: orders-rds, expiration: 2999-01-01}]\n";
    served.site.repo.write(ACCOUNT, served.site.repo.read(ACCOUNT) + approval);
    assert_eq!((served.push().await.1, resources(&served.site)), (json!({"applied": 1}), 0));
    let said = served.workers[0].process.log() + &String::from_utf8_lossy(&served.broker.stored_bytes());
    assert!(!said.contains("marker-"));
}

#[tokio::test]
async fn it_only_plans_until_the_settings_say_more_and_hands_over_on_every_run() {
    let site = with_terraform(Site::new().await, "").await;
    assert_eq!((apply(&site).await, resources(&site)), ("planned: create this; ".into(), 0));
    site.also_configure(APPLY);
    assert_eq!(apply(&site).await, "applied: create this, create outputs; ");
    assert_eq!(apply(&site).await, "in-sync: ; ");
    site.vault.write(STORED, json!({"db.password": "edited"})).await;
    assert_eq!(apply(&site).await, "applied: update outputs; ");
    assert_eq!(site.vault.read(STORED).await["data"]["db.password"], "marker-orders");

    extend_spec(&site, &["size: 2"]);
    let unmerged = ["plan", "--trust", "main"];
    assert_eq!(gist(&report(&site, &unmerged).await), "waiting: ; not-planned");
    site.also_configure("plan_unmerged = true");
    assert_eq!(gist(&report(&site, &unmerged).await), "planned: update this; ");
    site.repo.replace(ACCOUNT, "secret/aws/main", "secret/aws/other");
    assert_eq!(gist(&report(&site, &unmerged).await), "rejected: ; endpoint-changed");
}

#[tokio::test]
async fn no_fault_becomes_a_deletion_and_a_move_to_erv2_lets_go() {
    let site = with_terraform(Site::new().await, &format!("{APPLY}[brake]\nmax_deletions = 0")).await;
    site.repo.write(ACCOUNT, site.repo.read(ACCOUNT) + "enableDeletion: true\n").commit();
    apply(&site).await;
    for (old, new, expected) in [
        ("name: shop", "name: [", "rejected: ; deletion-unsafe"),
        ("namespace-1.yml", "namespace-1.yaml", "rejected: ; deletion-unsafe"),
        ("/aws/main.yml", "/aws/mian.yml", "rejected: ; deletion-unsafe"),
        ("identifier: orders", "identifer: orders", "rejected: ; unknown-key"),
        ("identifier: orders", "identifer: orders\n    managed_by_erv2: true", "rejected: ; unknown-key"),
        ("identifier: orders", "identifier: orders\n    defaults: /absent.yml", "rejected: ; broken-ref"),
        ("provider: rds", "provider: sqs", "rejected: ; no-module"),
        ("managedExternalResources: true", "managedExternalResources: false", "held: delete this; deletions-held"),
    ] {
        site.repo.replace(SHOP, old, new);
        assert_eq!((apply(&site).await, resources(&site)), (expected.into(), 1), "{new}");
        site.repo.git(&["checkout", "."]);
    }
    let [folder, moved] = ["data/services", "moved"].map(|path| site.repo.path.join(path));
    fs::rename(&folder, &moved).unwrap();
    std::os::unix::fs::symlink("../moved", &folder).unwrap();
    assert_eq!((apply(&site).await, resources(&site)), ("rejected: ; deletion-unsafe".into(), 1));
    fs::remove_file(&folder).and_then(|()| fs::rename(moved, folder)).unwrap();

    extend_spec(&site, &["managed_by_erv2: true"]);
    assert_eq!(apply(&site).await, "applied: update this; resource-forgotten");
}

#[tokio::test]
async fn a_flat_state_is_refused_and_a_failure_is_told_without_values() {
    let site = with_terraform(Site::new().await, APPLY).await;
    extend_spec(&site, &["size: 100", "note: marker-note"]);
    assert_eq!(
        report(&site, &["apply"]).await["findings"][0]["message"],
        "`plan` has failed: Invalid value for variable (That is too large.)"
    );

    site.repo.replace(SHOP, "size: 100", "on_create: echo marker-output; false");
    assert!(
        report(&site, &["apply"]).await["findings"][0]["message"]
            .as_str()
            .unwrap()
            .ends_with("(module.orders-rds.terraform_data.this)")
    );
    assert!(report(&site, &["apply"]).await["findings"][0]["message"].as_str().unwrap().contains("left it tainted"));

    let state = fs::read_to_string(state_file(&site))
        .unwrap()
        .replace("\"module\":\"module.orders-rds\",", "")
        .replace("\"module\": \"module.orders-rds\",", "");
    fs::write(state_file(&site), state).unwrap();
    assert_eq!(apply(&site).await, "rejected: ; foreign-state");
}

#[tokio::test]
async fn a_run_is_private_holds_the_lock_and_frees_it_when_it_is_stopped() {
    let site = with_terraform(Site::new().await, APPLY).await;
    let [seen, scratch, lock] =
        ["seen", "scratch", "states/.main.tfstate.lock.info"].map(|name| site.folder.path().join(name));
    fs::create_dir(&scratch).unwrap();
    extend_spec(
        &site,
        &[&format!(
            "on_create: (env; stat -c mode=%a .; cat *.json) > {0}.part; mv {0}.part {0}; exec sleep 600",
            seen.display()
        )],
    );
    let mut first =
        Process::start(site.command(&["apply"]).env("TMPDIR", &scratch), &site.folder.path().join("apply.log"));
    until("the apply to hang", async || seen.exists()).await;
    let seen = fs::read_to_string(seen).unwrap();
    assert!(
        seen.contains("mode=700")
            && seen.contains("AWS_SECRET_ACCESS_KEY=marker-aws-key")
            && seen.matches("marker-").count() == 1,
        "{seen}"
    );
    assert_eq!(apply(&site).await, "failed: ; state-locked");

    assert!(lock.exists());
    first.signal(Signal::TERM);
    assert_eq!(first.exit().await.code(), Some(3));
    assert!(!lock.exists() && scratch.read_dir().unwrap().next().is_none());
}

#[tokio::test]
async fn a_command_that_fails_and_an_account_with_no_state_each_have_their_code() {
    let site = with_terraform(Site::new().await, APPLY).await;
    extend_spec(&site, &["overrides: {size: 100}"]);
    assert_eq!(apply(&site).await, "failed: ; terraform-failed");
    let settings = fs::read_to_string(site.folder.path().join("trueup.toml")).unwrap();
    site.configure(&settings.replace("state_dir", "# state_dir"));
    assert_eq!(apply(&site).await, "rejected: ; no-state");
}
