//! The ways of the big registries, played by a stand-in in front of a real one.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use serde_json::json;

use super::{SAAS, apply, config_map, writes::deploying};
use crate::support::{
    kube::Namespace,
    listener::Tripwire,
    relay::{answering, forward},
    site::Site,
};

const IMAGE: &str = "images.example.com/acme/shop";

/// Has the service put `REPO_DIGEST` of that image into a ConfigMap.
fn ask_for_digest(site: &Site, repository: &str, tag: &str) {
    site.repo.replace(SAAS, "TOKEN_KEY: token", &format!("REGISTRY_IMG: {repository}\n      IMAGE_TAG: '{tag}'"));
    let objects = [config_map("a", json!({"k": "${REPO_DIGEST}"}))];
    let template = json!({"kind": "Template", "parameters": [{"name": "REPO_DIGEST"}], "objects": objects});
    site.service.write("template.yml", template.to_string()).commit();
}

async fn deployed_image(namespace: &Namespace) -> String {
    namespace.get("configmaps/a").await.unwrap()["data"]["k"].as_str().unwrap().into()
}

fn challenge(header: &str) -> Response {
    (StatusCode::UNAUTHORIZED, [("www-authenticate", header)]).into_response()
}

/// The real registry, behind tokens that only those without a login get.
async fn public_registry(upstream: String) -> String {
    answering(move |mut request: Request| {
        let upstream = upstream.clone();
        async move {
            let proof = request.headers().get("authorization");
            match request.uri().path() {
                "/token" if proof.is_some() => return StatusCode::UNAUTHORIZED.into_response(),
                "/token" => return r#"{"token": "anonymous"}"#.into_response(),
                _ if proof.is_none_or(|proof| proof != "Bearer anonymous") => {
                    return challenge(r#"Bearer realm="/token",service="hub""#);
                }
                path if path.contains("/hidden/") => {
                    return (StatusCode::NOT_FOUND, r#"{"errors": [{"code": "NAME_UNKNOWN"}]}"#).into_response();
                }
                _ => {}
            }
            request.headers_mut().insert("authorization", crate::support::registry::login().parse().unwrap());
            forward(&upstream, request).await
        }
    })
    .await
}

#[tokio::test]
async fn a_redirect_is_followed_and_the_login_stays_with_its_host() {
    let (site, namespace, registry) = deploying().await;
    let digest = registry.build("2").await;
    let public = public_registry(registry.url.clone()).await;
    let heard = Arc::new(Mutex::new(Vec::new()));
    let proofs = heard.clone();
    let region = answering(move |request: Request| {
        proofs.lock().unwrap().extend(request.headers().get("authorization").cloned());
        let public = public.clone();
        async move { forward(&public, request).await }
    })
    .await;
    let wire = Tripwire::new();
    let forbidden = wire.url().replace("127.0.0.1", "localhost");
    let front = answering(move |request: Request| {
        let path = request.uri().path();
        let reply = match path.rsplit('/').next().unwrap() {
            _ if !request.headers().contains_key("authorization") => challenge("Basic"),
            "circle" => Redirect::temporary(path).into_response(),
            "away" => Redirect::temporary(&forbidden).into_response(),
            _ => Redirect::temporary(&format!("{region}{path}")).into_response(),
        };
        async { reply }
    })
    .await;
    registry.put_behind(&site, &front);
    site.also_configure("restrict.hosts = ['127.0.0.1', 'images.example.com']");

    for (tag, expected) in [
        ("circle", "failed: ; unreachable"),
        ("away", "rejected: ; not-allowed"),
        ("3", "waiting: ; image-not-found"),
        ("2", "applied: create a; "),
    ] {
        site.repo.git(&["checkout", "."]);
        ask_for_digest(&site, IMAGE, tag);
        assert_eq!(apply(&site, &[]).await, expected, "{tag}");
    }
    assert_eq!(deployed_image(&namespace).await, format!("{IMAGE}@{digest}"));
    assert!(heard.lock().unwrap().iter().all(|proof| proof == "Bearer anonymous"));
    assert!(!wire.was_dialled());
}

#[tokio::test]
async fn a_refused_login_hides_no_public_image_and_makes_no_private_one_absent() {
    let (site, _namespace, registry) = deploying().await;
    registry.put_behind(&site, &public_registry(registry.url.clone()).await);
    for (repository, tag, expected) in [
        ("images.example.com/acme/hidden", "1", "failed: ; unauthorized"),
        (IMAGE, "2", "waiting: ; image-not-found"),
        (IMAGE, "1", "applied: create a; "),
    ] {
        site.repo.git(&["checkout", "."]);
        ask_for_digest(&site, repository, tag);
        assert_eq!(apply(&site, &[]).await, expected, "{repository}:{tag}");
    }
}

#[tokio::test]
async fn a_registry_gets_the_wait_that_it_asks_for_and_need_not_state_a_digest() {
    let (site, namespace, registry) = deploying().await;
    let digest = registry.build("2").await;
    let upstream = registry.url.clone();
    let first_request = Arc::new(std::sync::OnceLock::new());
    let terse = answering(move |request: Request| {
        let upstream = upstream.clone();
        let is_busy = first_request.get_or_init(Instant::now).elapsed() < Duration::from_secs(2);
        async move {
            if is_busy {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response();
            }
            let mut reply = forward(&upstream, request).await;
            reply.headers_mut().remove("docker-content-digest");
            reply
        }
    })
    .await;
    registry.put_behind(&site, &terse);
    ask_for_digest(&site, IMAGE, "2");
    assert_eq!(apply(&site, &[]).await, "applied: create a; ");
    assert_eq!(deployed_image(&namespace).await, format!("{IMAGE}@{digest}"));
}

#[tokio::test]
async fn a_name_with_no_host_gets_the_login_and_is_spelt_out() {
    let (site, namespace, registry) = deploying().await;
    let digest = registry.build("2").await;
    site.configure(&format!(
        "kubernetes.ca_file = {:?}\ndeploy.mirrors = {{'docker.io' = '{}'}}",
        namespace.kube.tls.ca, registry.url
    ));
    site.repo.replace(SAAS, "[images.example.com/acme/]", "[acme/]");
    ask_for_digest(&site, "acme/shop", "2");
    assert_eq!(apply(&site, &[]).await, "applied: create a; ");
    assert_eq!(deployed_image(&namespace).await, format!("docker.io/acme/shop@{digest}"));
}
