//! What happens when nobody has asked for anything else.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::support::{
    eventually,
    listener::Tripwire,
    process::Signal,
    site::{Site, Worker},
    until,
};

const RULES: &str = "../.trueup/adoption.toml";
const SWITCHED_OFF: &str = "name: prod\ndisable: {integrations: [ocm-machine-pools]}\n";

async fn private_url(worker: &Worker) -> String {
    eventually("its URL", async || Some(worker.process.log().split_once("--nats ")?.1.split('`').next()?.to_owned()))
        .await
}

#[tokio::test]
async fn a_private_broker_is_private_shadows_and_keeps_its_data() {
    let site = Site::new().await;
    site.repo.resize(4);
    let mut worker = site.spawn(|command| command).ready().await;
    let url = private_url(&worker).await;
    let says = async |url: &str, verdict: &str| {
        site.run(&["status", "--json", "--nats", url]).await.verdicts().contains(&verdict.into())
    };
    until("the plan", async || says(&url, "prod planned").await).await;
    assert!(worker.process.log().contains("[[adoption]]") && site.ocm.world().writes.is_empty());
    assert!(async_nats::connect(&url).await.is_err(), "it takes a password");
    let state = site.folder.path().join(".local/state/trueup");
    assert_eq!(fs::metadata(state).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(site.run(&["pause", "--target", "stage", "--reason", "kept", "--nats", &url]).await.code, 0);

    worker.process.signal(Signal::INT);
    assert!(worker.process.exit().await.success());
    assert!(std::net::TcpStream::connect(url.trim_start_matches("nats://")).is_err());

    site.repo.write(RULES, "[[adoption]]\ntarget = 'prod'\nmode = 'apply'\n").commit();
    let mut worker = site.spawn(|command| command).ready().await;
    until("the resize", async || site.ocm.replicas() == 4).await;
    assert!(site.run(&["status", "--nats", &private_url(&worker).await]).await.stdout.contains("kept"));
    worker.process.signal(Signal::INT);
    assert!(worker.process.exit().await.success());
}

#[tokio::test]
async fn review_takes_its_adoption_rules_from_the_trusted_revision() {
    let site = Site::new().await;
    site.repo.replace("clusters/prod.yml", "name: prod\n", SWITCHED_OFF).commit();
    let review = async || {
        site.repo.branch("topic", |repo| {
            repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4")
                .write(RULES, "[[adoption]]\nmode = 'shadow'\n")
        });
        site.run(&["plan", "--json", "--rev", "topic", "--since", "main"]).await
    };
    let blind = review().await;
    assert_eq!((blind.code, blind.verdicts()), (2, vec!["prod skipped disabled".into()]));
    assert!(blind.stderr.contains(".trueup/adoption.toml"), "{}", blind.stderr);

    site.repo.write(RULES, "[[adoption]]\ntarget = 'prod'\nmode = 'take-over'\n").commit();
    let seeing = review().await;
    assert_eq!((seeing.code, seeing.verdicts()), (0, vec!["prod planned".into()]));
}

#[tokio::test]
async fn a_target_that_no_rule_matches_is_shadowed_and_our_own_name_switches_one_off() {
    let site = Site::new().await;
    site.repo.write(RULES, "[[adoption]]\ntarget = 'prd'\nmode = 'shadow'\n").resize(4);
    assert!(site.run(&["apply", "--json"]).await.verdicts().contains(&"prod planned".into()));
    site.repo.write(RULES, "[[adoption]]\nmode = 'apply'\n");
    site.repo.replace("clusters/prod.yml", "name: prod\n", "name: prod\ndisable: {integrations: [machine-pools]}\n");
    assert!(site.run(&["apply", "--json"]).await.verdicts().contains(&"prod skipped disabled".into()));
    assert!(site.ocm.world().writes.is_empty());
}

#[tokio::test]
async fn plan_since_sends_no_credential_to_an_address_that_the_branch_has_changed() {
    let (site, wire) = (Site::new().await, Tripwire::new());
    site.repo.replace("ocm/environment.yml", &site.ocm.url, &wire.url());
    assert!(
        site.run(&["plan", "--json", "--since", "main"])
            .await
            .verdicts()
            .contains(&"prod rejected endpoint-changed".into())
    );
    assert!(!wire.was_dialled());

    site.repo.replace("ocm/environment.yml", &wire.url(), "http://ocm.example.com");
    let ran = site.run(&["check"]).await;
    assert!(ran.code == 1 && ran.stdout.contains("https"), "{}", ran.stdout);
}

#[tokio::test]
async fn a_target_whose_file_is_unreadable_stays_rejected_with_its_owner_until_the_file_goes() {
    let mut served = Site::new().await.served(1).await;
    served.bot.idle().await;
    let text = served.site.repo.read("clusters/stage.yml");
    served.site.repo.write("clusters/stage.yml", text + "\ta: b\n");
    served.push().await;
    let listed = async || served.command("status --json --only machine-pools").await.verdicts();
    assert_eq!(listed().await, ["prod in-sync", "stage rejected invalid-yaml"]);

    served.site.repo.git(&["rm", "-q", "data/clusters/stage.yml"]);
    served.workers[0].announce(&served.site.repo.commit()).await;
    until("its removal", async || listed().await == ["prod in-sync"]).await;
}

#[tokio::test]
async fn a_commit_with_no_data_files_is_never_followed() {
    let mut served = Site::new().await.served(1).await;
    served.site.repo.git(&["mv", "data", "date"]);
    served.workers[0].announce(&served.site.repo.commit()).await;
    let heard = served.bot.hears("errors.git", json!({})).await;
    assert!(heard.data().to_string().contains("no data files"));
    assert!(served.command("status --json").await.verdicts().contains(&"prod in-sync".into()));

    let mut first = served.site.spawn(|command| command);
    assert_eq!(first.process.exit().await.code(), Some(2), "{}", first.process.log());
}

#[tokio::test]
async fn a_running_worker_puts_back_the_pauses_that_the_broker_has_lost() {
    let mut served = Site::new().await.served(1).await;
    for line in ["pause --target stage --reason over", "resume --target stage", "pause --target prod --reason incident"]
    {
        assert_eq!(served.command(line).await.code, 0);
    }
    served.site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4");
    let (commit, _) = served.push().await;
    assert_eq!(served.command(&format!("wait {commit}")).await.code, 4);

    served.broker.lose_data();
    served.broker.restart().await;
    until("the held report", async || {
        served.command("status --json").await.verdicts().contains(&"prod held paused".into())
    })
    .await;
    assert!(served.site.ocm.replicas() == 3 && !served.command("status").await.stdout.contains("over"));
    served.command("resume --target prod").await;
    until("the resize", async || served.site.ocm.replicas() == 4).await;
}

#[tokio::test]
async fn resume_ends_only_what_it_is_told_to() {
    let served = Site::new().await.served(1).await;
    for line in ["pause --reason freeze", "pause --target prod --reason one", "pause --target stage --reason two"] {
        served.command(line).await;
    }
    for line in ["resume", "resume --target *"] {
        let ran = served.command(line).await;
        assert!(ran.code == 2 && ran.stdout.matches("to end it").count() == 3, "{}", ran.stdout);
    }
    assert!(
        served.command("resume --global").await.stdout.starts_with("Pauses ended: 1.\n  everything paused by on-call")
    );
    let all = served.command("resume --all").await.stdout;
    assert!(all.contains("  prod paused") && all.contains("  stage paused"), "{all}");
    for line in ["resume --target prd", "retry --target prd", "status --target prd", "pause --reason x --target prd"] {
        assert_eq!(served.command(line).await.code, 2, "{line}");
    }
    assert_eq!(served.command("resume").await.stdout, "Nothing is paused.\n");
}

#[tokio::test]
async fn pools_scaled_to_zero_count_as_deletions_and_apply_then_exits_4() {
    let site = Site::new().await;
    site.configure("brake.max_deletions = 3\n");
    site.write_fleet(0..4, 2, 1);
    for number in 0..4 {
        site.repo.replace(
            &format!("fleet/c{number}.yml"),
            r#""id":"p1","instance_type":"m5.xlarge","replicas":1"#,
            r#""id":"p1","instance_type":"m5.xlarge","replicas":0"#,
        );
    }
    assert_eq!((site.run(&["apply"]).await.code, site.ocm.count("PATCH")), (4, 0));
    assert_eq!((site.run(&["apply", "--approve-deletions"]).await.code, site.ocm.count("PATCH")), (0, 4));
}

#[tokio::test]
async fn schemas_judge_check_and_the_plans_of_serve() {
    let site = Site::new().await;
    let schemas = site.folder.path().join("team");
    for file in walkdir::WalkDir::new(site.repo.path.join("data"))
        .into_iter()
        .flatten()
        .filter(|file| file.file_type().is_file())
    {
        let text = fs::read_to_string(file.path()).unwrap();
        let name = text.lines().find_map(|line| line.strip_prefix("$schema: /")).unwrap();
        let path = schemas.join("schemas").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "type: object\nproperties: {description: {type: string}}\n").unwrap();
    }
    fs::create_dir(schemas.join("graphql-schemas")).unwrap();
    fs::write(schemas.join("graphql-schemas/schema.yml"), "confs: []\n").unwrap();
    let folder = schemas.to_str().unwrap();
    assert_eq!(site.run(&["check", "--schemas", folder]).await.code, 0);

    let topic =
        site.repo.branch("topic", |repo| repo.replace("aws/main.yml", "name: main", "name: main\ndescription: 5"));
    let ran = site.run(&["check", "--json", "--schemas", folder, "--rev", "topic", "--since", "main"]).await;
    assert_eq!(ran.verdicts(), ["data/aws/main.yml rejected invalid-data"]);
    site.configure(&format!("plans.schemas = {folder:?}"));
    let mut served = site.served(1).await;
    served.bot.say("events.git.push", r#"{"ref": "refs/heads/topic"}"#).await;
    assert_eq!(served.bot.summary(&topic).await["counts"], json!({"rejected": 1}));
}
