//! `trueup guard`.

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use serde_json::{Value, json};

use super::{ACCOUNT, with_keys};
use crate::support::{
    listen,
    site::{Ran, Site},
};

/// The parameter that blue/green needs is on the second page. Only the database `orders` exists.
async fn rds(scopes: Arc<Mutex<Vec<String>>>) -> String {
    let answer = async move |headers: HeaderMap, body: String| {
        let form: HashMap<String, String> = url::form_urlencoded::parse(body.as_bytes()).into_owned().collect();
        scopes
            .lock()
            .unwrap()
            .push(headers["authorization"].to_str().unwrap().split('/').skip(2).take(2).collect::<Vec<_>>().join("/"));
        let refusal = |status, code| {
            (
                status,
                format!(
                    "<ErrorResponse><Error><Code>{code}</Code><Message>marker-quote</Message></Error></ErrorResponse>"
                ),
            )
        };
        let parameter = |name| {
            format!(
                "<Parameters><Parameter><ParameterName>{name}</ParameterName><ParameterValue>1</ParameterValue></Parameter></Parameters>"
            )
        };
        let result = match (&*form["Action"], form.get("DBInstanceIdentifier").or(form.get("Marker")).map(String::as_str)) {
            ("DescribeDBInstances", Some("orders")) => "<DBInstances><DBInstance><PendingModifiedValues><MultiAZ>true</MultiAZ></PendingModifiedValues></DBInstance></DBInstances>".into(),
            ("DescribeDBInstances", Some("private")) => return refusal(StatusCode::FORBIDDEN, "AccessDenied"),
            ("DescribeDBInstances", _) => return refusal(StatusCode::NOT_FOUND, "DBInstanceNotFound"),
            ("DescribeDBParameters", Some("a+b=")) => parameter("rds.logical_replication"),
            ("DescribeDBParameters", _) => parameter("work_mem") + "<Marker>a+b=</Marker>",
            _ if form["EngineVersion"] == "9.6" => "<DBEngineVersions/>".into(),
            _ => "<DBEngineVersions><DBEngineVersion><ValidUpgradeTarget><UpgradeTarget><EngineVersion>16.4</EngineVersion>\
                <IsMajorVersionUpgrade>true</IsMajorVersionUpgrade></UpgradeTarget></ValidUpgradeTarget></DBEngineVersion></DBEngineVersions>".into(),
        };
        (
            StatusCode::OK,
            format!("<{0}Response><{0}Result>{result}</{0}Result><ResponseMetadata/></{0}Response>", form["Action"]),
        )
    };
    listen(Router::new().fallback(answer)).await
}

/// The verdict on a plan that comes through standard input.
async fn verdict(site: &Site, aws: &str, plan: &str) -> String {
    let mut command = site.command(&["guard", "-", "--account", "main", "--json"]);
    command.env("AWS_ENDPOINT_URL", aws).stdin(File::open(site.file("plan.json", plan)).unwrap());
    let ran = Ran::of(command).await;
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("marker-"), "{}", ran.stdout);
    ran.verdicts().remove(0).replace("main ", "")
}

fn plan_of(change: Value) -> String {
    let resource = json!({"address": "aws_db_instance.db", "mode": "managed", "type": "aws_db_instance", "name": "db", "change": change});
    json!({"format_version": "1.2", "planned_values": {}, "resource_changes": [resource]}).to_string()
}

#[tokio::test]
async fn a_database_is_judged_by_what_aws_says() {
    let (site, scopes) = (with_keys(Site::new().await).await, Arc::new(Mutex::new(Vec::new())));
    let aws = rds(scopes.clone()).await;
    let blue_green =
        json!({"engine_version": "16", "allow_major_version_upgrade": true, "blue_green_update": [{"enabled": true}]});
    for (live, wanted, expected) in [
        (json!({}), blue_green.clone(), "planned"),
        (json!({"replicas": ["r"]}), blue_green, "rejected blue-green-unsupported"),
        (json!({"engine_version_actual": "9.6"}), json!({"engine_version": "16.4"}), "rejected invalid-upgrade"),
        (json!({}), json!({"engine_version": "15.4"}), "rejected invalid-upgrade"),
        (json!({}), json!({"multi_az": true}), "in-sync"),
        (json!({}), json!({"multi_az": true, "iops": 3000}), "planned"),
        (json!({"identifier": "gone"}), json!({"multi_az": true}), "planned"),
        (json!({"identifier": "private"}), json!({"multi_az": true}), "failed unauthorized"),
        (json!({"region": "marker-x.example.com/"}), json!({"multi_az": true}), "rejected invalid-plan"),
    ] {
        let mut before = json!({"identifier": "orders", "engine": "postgres", "engine_version": "15.8", "parameter_group_name": "pg", "availability_zone": "eu-west-1b", "password": "marker-password"});
        json_patch::merge(&mut before, &live);
        let mut after = before.clone();
        json_patch::merge(&mut after, &wanted);
        assert_eq!(
            verdict(&site, &aws, &plan_of(json!({"actions": ["update"], "before": before, "after": after}))).await,
            expected,
            "{live} {wanted}"
        );
    }
    assert!(scopes.lock().unwrap().iter().all(|scope| scope == "eu-west-1/rds"));
}

#[tokio::test]
async fn deletions_and_what_is_no_plan_are_judged_with_no_service() {
    let site = Site::new().await;
    let judge = async |plan: &str| verdict(&site, "http://127.0.0.1:1", plan).await;
    let doing = |actions: Value| plan_of(json!({"actions": actions, "before": {"password": "marker-password"}}));
    for (plan, expected) in [
        (doing(json!(["delete", "create"])), "rejected deletion-not-approved"),
        (format!("\u{feff}{}\r\n", doing(json!(["create", "delete"]))), "rejected deletion-not-approved"),
        (doing(json!(["forget"])), "planned resource-forgotten"),
        (doing(json!(["purge"])), "rejected unknown-action"),
        (doing(json!("marker-word")), "rejected invalid-plan"),
        ("[\"1.2\", {}]".into(), "rejected invalid-plan"),
        (String::new(), "rejected invalid-plan"),
    ] {
        assert_eq!(judge(&plan).await, expected, "{plan}");
    }
    site.repo.write(
        ACCOUNT,
        site.repo.read(ACCOUNT) + "deletionApprovals: [{type: aws_db_instance, name: db, expiration: 2999-01-01}]\n",
    );
    assert_eq!(judge(&doing(json!(["delete"]))).await, "planned");
    for words in [["../plan.json", "--account", "other"], ["absent.json", "--account", "main"]] {
        assert_eq!(site.run(&[&["guard"], &words[..]].concat()).await.code, 2);
    }
}

#[tokio::test]
async fn a_later_format_a_major_upgrade_and_a_bad_approval_each_have_their_code() {
    let (site, aws) = (with_keys(Site::new().await).await, rds(Arc::default()).await);
    let database = |version| json!({"identifier": "orders", "engine": "postgres", "engine_version": version});
    let upgrade = plan_of(json!({"actions": ["update"], "before": database("15.8"), "after": database("16.4")}));
    assert_eq!(verdict(&site, &aws, &upgrade).await, "rejected major-upgrade-not-allowed");
    assert_eq!(verdict(&site, &aws, &upgrade.replace("\"1.2\"", "\"2.0\"")).await, "rejected unsupported-plan-format");
    site.repo.write(ACCOUNT, site.repo.read(ACCOUNT) + "deletionApprovals: [{type: a, name: b, expiration: soon}]\n");
    assert_eq!(verdict(&site, &aws, &plan_of(json!({"actions": ["no-op"]}))).await, "in-sync invalid-approval");
}

#[tokio::test]
async fn the_rules_hold_for_a_resources_whole_family() {
    let (site, aws) = (with_keys(Site::new().await).await, rds(Arc::default()).await);
    site.repo.write(ACCOUNT, site.repo.read(ACCOUNT) + "enableDeletion: true\n");
    let database = |version| json!({"identifier": "gone", "engine": "postgres", "engine_version": version, "engine_version_actual": "15.12"});
    for (kind, change, expected) in [
        (
            "aws_docdb_cluster",
            json!({"actions": ["delete"], "before": {"deletion_protection": true}}),
            "rejected deletion-protected",
        ),
        (
            "aws_dynamodb_table",
            json!({"actions": ["delete"], "before": {"deletion_protection_enabled": true}}),
            "rejected deletion-protected",
        ),
        ("aws_rds_cluster", json!({"actions": ["delete"], "before": {"deletion_protection": false}}), "planned"),
        ("aws_sqs_queue", json!({"actions": ["forget", "create"]}), "planned resource-forgotten"),
        (
            "aws_db_instance",
            json!({"actions": ["update"], "before": database("15"), "after": database("15.12")}),
            "planned",
        ),
    ] {
        assert_eq!(verdict(&site, &aws, &plan_of(change).replace("aws_db_instance", kind)).await, expected, "{kind}");
    }
}
