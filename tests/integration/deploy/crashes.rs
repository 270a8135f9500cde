//! A deploy that is killed at any of its writes is finished by the next run.

use std::sync::{Arc, Mutex};

use axum::{body::Bytes, http::HeaderMap};
use reqwest::Method;
use serde_json::json;
use tokio::sync::Notify;

use super::{apply, config_map, job, writes::deploying};
use crate::support::{http, listen, process::Process};

#[derive(Default)]
struct Writes {
    /// Each write has two moments: before the server gets it, and before the client hears of it.
    moments_left: Option<usize>,
    jobs_created: usize,
    passwords: Vec<String>,
}

#[tokio::test]
async fn no_job_runs_twice_and_no_generated_value_changes() {
    let (site, first, _registry) = deploying().await;
    let (writes, reached, upstream) =
        (Arc::<Mutex<Writes>>::default(), Arc::new(Notify::new()), first.kube.url.clone());
    let (seen, tell) = (writes.clone(), reached.clone());
    let relay = async move |method: Method, uri: axum::http::Uri, headers: HeaderMap, body: Bytes| {
        let is_write = method != Method::GET && !uri.to_string().contains("dryRun") && !uri.path().ends_with("/events");
        let moment = async || {
            let is_last = is_write
                && seen
                    .lock()
                    .unwrap()
                    .moments_left
                    .as_mut()
                    .is_some_and(|left| std::mem::replace(left, left.saturating_sub(1)) == 0);
            if is_last {
                tell.notify_one();
                std::future::pending::<()>().await;
            }
        };
        moment().await;
        let reply =
            http().request(method, format!("{upstream}{uri}")).headers(headers).body(body).send().await.unwrap();
        let (status, headers, reply) = (reply.status(), reply.headers().clone(), reply.text().await.unwrap());
        if is_write && status.is_success() {
            let (object, mut seen) = (reply.parse::<serde_json::Value>().unwrap(), seen.lock().unwrap());
            seen.jobs_created += usize::from(object["kind"] == "Job");
            seen.passwords.extend(object["data"]["password"].as_str().map(String::from));
        }
        moment().await;
        (status, [("content-type", headers["content-type"].clone())], reply)
    };
    site.repo.replace("clusters/prod.yml", &first.kube.url, &listen(axum::Router::new().fallback(relay)).await);
    let secret = |name| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": "${PASSWORD}"}});
    let parameters =
        ["PASSWORD", "RUN"].map(|name| json!({"name": name, "generate": "expression", "from": "[a-z]{12}"}));
    let objects = [secret("one"), secret("two"), job("run-${RUN}"), config_map("last", json!({}))];
    let commit = site
        .service
        .write("template.yml", json!({"kind": "Template", "parameters": parameters, "objects": objects}).to_string())
        .commit();

    let mut name = first.name.clone();
    for moment in 0.. {
        let namespace = first.kube.namespace().await;
        site.repo.replace("services/shop/prod.yml", &format!("name: {name}\n"), &format!("name: {}\n", namespace.name));
        (*writes.lock().unwrap(), name) =
            (Writes { moments_left: Some(moment), ..Writes::default() }, namespace.name.clone());
        let mut run = Process::start(&mut site.command(&["apply"]), &site.folder.path().join("apply.log"));
        tokio::select! {
            () = reached.notified() => run.kill(),
            _ = run.exit() => return assert!(moment >= 16, "only {moment} moments: {}", run.log()),
        }
        writes.lock().unwrap().moments_left = None;
        apply(&site, &[]).await;
        assert_eq!(apply(&site, &[]).await, "waiting: ; rollout-under-way", "moment {moment}");
        assert_eq!(namespace.record().await["entries"]["web/default"][0]["commit"], commit);
        let Writes { jobs_created, passwords, .. } = &*writes.lock().unwrap();
        assert!(*jobs_created == 1 && passwords.len() == 2 && passwords[0] == passwords[1], "moment {moment}");
    }
}
