//! How a deploy reads its live objects.

use axum::{extract::Request, response::IntoResponse};
use serde_json::{Value, json};

use super::{SAAS, apply, config_map, publish, writes::deploying};
use crate::support::{
    http,
    kube::{ADMIN_TOKEN, Kube},
    relay::{Relay, answering, forward},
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

#[tokio::test]
async fn a_neighbours_objects_that_take_too_long_to_list_whole_do_not_fail_a_deploy() {
    let (site, namespace, _registry) = deploying().await;
    let relay = Relay::to(&namespace.kube.url).await;
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &relay.url).commit();
    site.also_configure("kubernetes.request_timeout = '3s'\n");
    relay.swallow(Some(["/configmaps?", "limit=33&"]));
    publish(&site, config_maps(&["a"], "old"));
    assert_eq!(apply(&site, &[]).await, "applied: create a; ");
    assert!(relay.swallowed() > 0);
}

/// OpenShift applies the limit of such a list to the image streams, and gives no token for the next page.
#[tokio::test]
async fn an_image_stream_tag_is_found_although_its_list_ends_early() {
    let namespace = Kube::start().await.namespace().await;
    namespace.kube.define("image.openshift.io/v1", "ImageStreamTag", "Namespaced").await;
    let upstream = namespace.kube.url.clone();
    let openshift = answering(move |request: Request| {
        let upstream = upstream.clone();
        async move {
            let is_list = request.method() == "GET" && request.uri().path().ends_with("/imagestreamtags");
            let reply = forward(&upstream, request).await;
            if is_list { r#"{"items": []}"#.into_response() } else { reply }
        }
    })
    .await;
    let site = Site { only: vec!["deploy"], ..Site::on(&namespace).await };
    site.repo.replace("clusters/prod.yml", &namespace.kube.url, &openshift);
    site.repo.replace(SAAS, "Deployment, Secret]", "ImageStreamTag]").commit();
    let tag = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStreamTag", "metadata": {"name": "web"}});
    publish(&site, json!([tag]));
    assert!(apply(&site, &[]).await.starts_with("applied: create web"));
    assert_eq!(apply(&site, &[]).await, "in-sync: ; ");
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
