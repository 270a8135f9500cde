//! Running beside qontract-reconcile, and taking over from it.

use serde_json::json;

use crate::support::{
    kube::Kube,
    site::{Site, api_values},
    until,
};

#[tokio::test]
async fn one_commit_cuts_a_cluster_over_and_its_revert_rolls_back() {
    let site = Site::new().await;
    site.configure(
        "[[adoption]]\ntarget = 'stage'\nmode = 'apply'\n[[adoption]]\nreconciler = 'machine-*'\nmode = 'take-over'",
    );
    let mut served = site.served(1).await;
    served.site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5").replace(
        "clusters/prod.yml",
        "replicas: 3",
        "replicas: 4",
    );
    assert_eq!((served.push().await.1, served.site.ocm.replicas()), (json!({"applied": 1, "planned": 1}), 3));

    let switch = "name: prod\ndisable: {integrations: [ocm-machine-pools]}\n";
    served.site.repo.replace("clusters/prod.yml", "name: prod\n", switch);
    assert_eq!((served.push().await.1, served.site.ocm.replicas()), (json!({"applied": 1}), 4));

    served.site.repo.replace("clusters/prod.yml", switch, "name: prod\n").replace(
        "clusters/prod.yml",
        "replicas: 4",
        "replicas: 5",
    );
    assert!(served.site.run(&["check", "--since", "main"]).await.stdout.contains("writing-ends"));
    assert_eq!((served.push().await.1, served.site.ocm.replicas()), (json!({"planned": 1}), 4));
}

#[tokio::test]
async fn shadow_holds_for_apply_too_and_new_rules_take_effect_with_the_first_new_worker() {
    let site = Site::new().await;
    site.configure("[[adoption]]\nreconciler = 'machine-pool'\nmode = 'shadow'");
    assert!(site.run(&["apply"]).await.stderr.contains("`machine-pool` matches no reconciler"));
    site.configure("[[adoption]]\nmode = 'shadow'");
    site.repo.resize(4);
    assert!(site.run(&["apply", "--json"]).await.verdicts().contains(&"prod planned".into()));

    let served = site.served(1).await;
    assert_eq!(served.site.ocm.replicas(), 3);
    served.site.configure("");
    let _newcomer = served.site.worker(&served.broker).await;
    until("the cut-over", async || served.site.ocm.replicas() == 4).await;
}

#[tokio::test]
async fn a_target_that_is_only_half_switched_off_says_what_is_left() {
    let site = Site { only: vec!["secret-sync"], ..Site::new().await };
    site.configure("[[adoption]]\nmode = 'take-over'");
    site.repo.replace(
        "clusters/prod.yml",
        "name: prod\n",
        "name: prod\ndisable: {integrations: [openshift-vault-secrets]}\n",
    );
    site.repo.replace("services/shop/prod.yml", "identifier: orders", "identifier: orders\n    managed_by_erv2: true");
    let said = site.run(&["check"]).await.stdout;
    assert!(said.contains("half-adopted") && said.contains("add `external-resources`"), "{said}");
}

const RULES: &str = "../.trueup/adoption.toml";

#[tokio::test]
async fn a_name_that_was_listed_before_any_rule_is_no_hand_over() {
    let site = Site::new().await;
    let switch_off = |cluster: &str| {
        let name = format!("name: {cluster}\n");
        let switch = format!("{name}disable: {{integrations: [ocm-machine-pools]}}\n");
        site.repo.replace(&format!("clusters/{cluster}.yml"), &name, &switch).commit();
    };
    switch_off("prod");
    site.repo.write(RULES, "[[adoption]]\nmode = 'take-over'\n").resize(4);
    site.repo.replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5");
    switch_off("stage");
    for flags in [&["--rev", "HEAD"][..], &[]] {
        let verdicts = site.run(&[&["apply", "--json", "--target", "prod"], flags].concat()).await.verdicts();
        assert_eq!(verdicts, ["prod skipped disabled"]);
    }
    assert_eq!(site.run(&["apply", "--json", "--target", "stage"]).await.verdicts(), ["stage applied"]);
    site.repo.write(RULES, "[[adoption]]\ntarget = 'prod'\nmode = 'take-over'\n").commit();
    assert_eq!(site.run(&["apply", "--json", "--target", "prod"]).await.verdicts(), ["prod applied"]);
}

#[tokio::test]
async fn a_review_judges_what_the_trusted_revision_turns_on_and_names_what_it_passes_over() {
    let site = Site::new().await;
    let review = async || {
        site.repo.branch("topic", |repo| {
            let file = repo.read("services/shop/prod.yml") + "managedResourceTypes: [Secret, ConfigMap]\n";
            let entry = "openshiftResources:\n- {provider: resource-template, type: jinja2, path: /broken.yml}\n";
            repo.write("services/shop/prod.yml", file.replace("openshiftResources:\n", entry))
                .write("../resources/broken.yml", "{{ nothing(")
                .write("user.yml", "{$schema: /access/user-1.yml, name: a}")
                .write(RULES, "enabled = []")
        });
        let ran = site.run(&["check", "--rev", "topic", "--since", "main"]).await;
        (ran.code, ran.stdout)
    };
    let (code, said) = review().await;
    for words in [
        "not-reviewed",
        "`resources` is off, so what this does to prod/shop is not judged",
        "data/user.yml affects no target",
    ] {
        assert!(code == 0 && said.contains(words), "{said}");
    }
    site.repo.write(RULES, "enabled = ['resources']").commit();
    let (code, said) = review().await;
    assert!(
        code == 1 && said.contains("template-error") && said.contains("is read from the trusted revision"),
        "{said}"
    );
}

#[tokio::test]
async fn workers_follow_the_repository_when_it_turns_a_reconciler_on_and_off() {
    let namespace = Kube::shared().await.plan_namespace();
    let site = Site { only: Vec::new(), ..Site::on(&namespace).await };
    let mut served = site.served(1).await;
    assert_eq!(served.command("status --json --only namespaces").await.verdicts(), [""; 0]);
    served.site.repo.write(RULES, "enabled = ['namespaces']\n[[adoption]]\nmode = 'apply'\n");
    served.push().await;
    namespace.comes_to_hold("api", &api_values()).await;
    served.site.repo.write(RULES, "[[adoption]]\nmode = 'apply'\n");
    served.push().await;
    assert_eq!(served.command("status --json --only namespaces").await.verdicts(), [""; 0]);
}
