//! `plan` and `apply` against the OCM stand-in.

use serde_json::json;

use crate::support::{
    ocm::{ACCESS_TOKEN, Fault},
    site::{Ran, Site},
};

const NEW_POOL: &str = "machinePools:\n- {id: batch, instance_type: c5.large, replicas: 0}\n";

async fn prod(site: &Site, verb: &str) -> Ran {
    site.run(&[verb, "--json", "--target", "prod"]).await
}

#[tokio::test]
async fn a_plan_reads_like_a_diff_and_an_apply_carries_it_out_once() {
    let site = Site::new().await;
    site.ocm
        .world()
        .clusters
        .get_mut("prod")
        .unwrap()
        .pools
        .push(json!({"id": "old", "instance_type": "t3.large", "replicas": 1}));
    site.repo.replace("clusters/prod.yml", "machinePools:\n", NEW_POOL).replace(
        "clusters/prod.yml",
        "replicas: 3",
        "replicas: 5",
    );
    site.repo.replace("clusters/prod.yml", "  - {key: role, value: infra, effect: NoSchedule}\n", "");
    site.repo.replace("clusters/stage.yml", "machinePools:\n", NEW_POOL).replace(
        "clusters/stage.yml",
        "max_replicas: 4",
        "max_replicas: 6",
    );

    assert_eq!(site.run(&["plan"]).await.stdout, include_str!("../golden/plan.txt"));
    assert!(site.ocm.world().writes.is_empty());

    assert_eq!(
        site.run(&["apply", "--json"]).await.verdicts(),
        ["stage applied", "main in-sync", "prod applied new-nodes-only"]
    );
    let prod = json!([
        {"id": "worker", "instance_type": "m5.xlarge", "replicas": 5},
        {"id": "infra", "instance_type": "r5.xlarge", "replicas": 2, "labels": {"role": "infra"}},
        {"id": "batch", "instance_type": "c5.large", "replicas": 0},
    ]);
    assert_eq!(json!(site.ocm.pools("prod")), prod);
    assert_eq!(site.ocm.pools("stage")[0]["autoscaling"], json!({"min_replica": 1, "max_replica": 6}));
    assert_eq!(
        site.ocm.pools("stage")[1],
        json!({"id": "batch", "aws_node_pool": {"instance_type": "c5.large"}, "replicas": 0})
    );
    assert_eq!(site.run(&["apply", "--json"]).await.verdicts(), ["prod in-sync", "stage in-sync", "main in-sync"]);
    assert_eq!(site.ocm.count("/token"), 3, "one login a process, not one a target");
}

#[tokio::test]
async fn pools_beyond_the_first_page_are_seen() {
    let site = Site::new().await;
    let spares = (0..150).map(|n| json!({"id": format!("spare-{n}"), "instance_type": "t3.large"}));
    site.ocm.world().clusters.get_mut("prod").unwrap().pools.splice(0..0, spares);
    let actions = prod(&site, "plan").await.reports()[0]["actions"].as_array().unwrap().clone();
    assert!(actions.len() == 150 && actions.iter().all(|action| action["verb"] == "delete"));
}

#[tokio::test]
async fn each_bad_answer_gets_its_own_verdict_and_no_delete_follows_it() {
    let site = Site::new().await;
    site.repo.replace("clusters/prod.yml", "id: infra", "id: successor");
    for (pattern, status, verdict, exit, tries) in [
        ("GET /clusters/prod", 500, "prod failed unreachable", 3, 3),
        ("GET /clusters/prod", 404, "prod failed unreachable", 3, 1),
        ("GET /clusters/prod", 401, "prod failed unauthorized", 3, 2),
        ("GET /clusters/prod", 403, "prod failed unauthorized", 3, 1),
        ("POST /token", 400, "prod failed unauthorized", 3, 1),
        ("POST /clusters", 503, "prod failed unreachable", 3, 1),
        ("POST /clusters", 422, "prod rejected ocm-refused", 1, 1),
    ] {
        site.ocm.world().faults = vec![Fault { pattern, status, times: 99 }];
        site.ocm.world().requests.clear();
        let ran = prod(&site, "apply").await;
        assert_eq!(
            (&*ran.verdicts()[0], ran.code, site.ocm.count(pattern)),
            (verdict, exit, tries),
            "{pattern} {status}"
        );
        assert!(site.ocm.world().writes.is_empty() && !ran.stdout.contains(ACCESS_TOKEN));
    }

    site.ocm.world().faults = vec![Fault { pattern: "GET", status: 429, times: 2 }];
    assert_eq!(prod(&site, "apply").await.verdicts(), ["prod applied"]);
}

#[tokio::test]
async fn a_refused_create_does_not_hold_up_an_update() {
    let site = Site::new().await;
    site.repo.replace("clusters/prod.yml", "machinePools:\n", NEW_POOL).resize(5);
    site.ocm.world().faults = vec![Fault { pattern: "POST /clusters", status: 400, times: 1 }];
    assert_eq!(prod(&site, "apply").await.verdicts(), ["prod rejected ocm-refused"]);
    assert_eq!(site.ocm.replicas(), 5);
}

#[tokio::test]
async fn a_subnet_of_a_machine_pool_is_ignored_and_an_apply_leaves_nothing_to_plan() {
    let site = Site { only: vec!["machine-pools"], ..Site::new().await };
    site.repo.replace("clusters/prod.yml", "replicas: 3", "replicas: 4\n  subnet: subnet-1");
    assert_eq!(site.run(&["apply", "--json"]).await.verdicts()[0], "prod applied subnet-ignored");
    assert_eq!(site.run(&["plan", "--json"]).await.verdicts()[0], "prod in-sync subnet-ignored");
}
