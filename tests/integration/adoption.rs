//! Running beside qontract-reconcile, and taking over from it.

use serde_json::json;

use crate::support::{site::Site, until};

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
