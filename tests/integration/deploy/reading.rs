//! How a deploy reads its live objects.

use serde_json::{Value, json};

use super::{apply, config_map, publish, writes::deploying};
use crate::support::{
    http,
    kube::{ADMIN_TOKEN, Kube},
    site::Site,
};

fn config_maps(names: &[&str], value: &str) -> Value {
    names.iter().map(|name| config_map(name, json!({"k": value}))).collect()
}

#[tokio::test]
async fn objects_are_found_before_and_behind_a_crowd_of_strangers() {
    let (site, namespace, _registry) = deploying().await;
    for number in 0..60 {
        namespace.create("configmaps", config_map(&format!("m{number}"), json!({}))).await;
    }
    publish(&site, config_maps(&["a", "y", "z"], "old"));
    assert_eq!(apply(&site, &[]).await, "applied: create a, create y, create z; ");
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");

    publish(&site, config_maps(&["a", "x", "z"], "new"));
    assert_eq!(apply(&site, &[]).await, "applied: update a, create x, update z, delete y; ");
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");
    assert!(namespace.get("configmaps/m59").await.is_some());
}

/// Counts the reads of single ConfigMaps by the API server's own metrics.
async fn single_reads(kube: &Kube) -> u64 {
    let reply = http().get(format!("{}/metrics", kube.url)).bearer_auth(ADMIN_TOKEN).send().await.unwrap();
    let is_read = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains("resource=\"configmaps\"")
            && line.contains("verb=\"GET\"")
    };
    let metrics = reply.text().await.unwrap();
    metrics.lines().filter(is_read).map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn only_the_record_is_read_by_itself_however_many_objects_there_are() {
    let namespace = Kube::start().await.namespace().await;
    let site = Site { only: vec!["deploy"], ..Site::on(&namespace).await };
    publish(&site, (0..50).map(|number| config_map(&format!("m{number}"), json!({}))).collect());
    let before = single_reads(&namespace.kube).await;
    assert!(apply(&site, &[]).await.starts_with("applied"));
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");
    assert_eq!(single_reads(&namespace.kube).await - before, 2);
}
