//! One service in hundreds of namespaces, each with a Secret and a resource: what the services are asked, and how a push scales.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use crate::{
    generated,
    rig::{Rig, median, print},
    support::{
        http,
        kube::{ADMIN_TOKEN, Kube, Namespace},
        repo::SERVICE_URL,
        shop::SAAS,
        site::Site,
    },
};

const NAMESPACES: usize = 200;
const API_DELAY: Duration = Duration::from_millis(50);

async fn fleet(namespaces: usize) -> (Site, Namespace) {
    let first = Kube::start().await.namespace().await;
    let site = Site { only: vec!["namespaces", "secret-sync", "resources", "deploy"], ..Site::on(&first).await };
    let (mut files, mut saas) = (Vec::new(), site.repo.read(SAAS));
    for number in 1..namespaces {
        site.vault.write(&format!("shop/{number}"), json!({"token": "first"})).await;
        let entries = json!([{"provider": "vault-secret", "name": "api", "path": format!("secret/shop/{number}"), "version": 1},
            {"provider": "resource", "path": "/settings.yml"}]);
        let file = json!({"$schema": "/openshift/namespace-1.yml", "name": format!("ns{number}"), "cluster": {"$ref": "/clusters/prod.yml"},
            "managedResourceTypes": ["ConfigMap"], "openshiftResources": entries});
        files.push((format!("services/{number}.yml"), file.to_string()));
        saas += &format!("  - {{namespace: {{$ref: /services/{number}.yml}}, ref: main}}\n");
    }
    site.repo.write("../resources/settings.yml", config_map("settings", 0).to_string()).commit();
    release(&site, 0);
    generated::commit(&site, files.into_iter().chain([(SAAS.into(), saas)]));

    let (settings, log) = (site.folder.path().join(".gitconfig"), site.folder.path().join("fetches"));
    let counting = format!(
        "[remote {SERVICE_URL:?}]\nurl = {SERVICE_URL}\nuploadpack = echo >>{} && git-upload-pack\n",
        log.display()
    );
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + &counting).unwrap();
    (site, first)
}

fn config_map(name: &str, round: usize) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"round": round.to_string()}})
}

fn release(site: &Site, round: usize) -> String {
    let objects = ["a", "b", "c"].map(|name| config_map(name, round));
    site.service.write("template.yml", json!({"kind": "Template", "objects": objects}).to_string()).commit()
}

fn lines(site: &Site, log: &str) -> usize {
    fs::read_to_string(site.folder.path().join(log)).unwrap_or_default().lines().count()
}

/// API requests by the server's own metrics, Vault requests by its audit log, and calls of git's server side.
async fn requests(site: &Site, kube: &Kube) -> [f64; 3] {
    let metrics = http().get(format!("{}/metrics", kube.url)).bearer_auth(ADMIN_TOKEN).send().await.unwrap();
    let is_counted = |line: &&str| {
        let is_servers_own =
            ["leases", "endpoints", "endpointslices", ""].map(|plural| format!(",resource=\"{plural}\""));
        line.starts_with("apiserver_request_total{") && !is_servers_own.iter().any(|label| line.contains(label))
    };
    let metrics = metrics.text().await.unwrap();
    let api = metrics.lines().filter(is_counted).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    // The audit log has a line for the request and one for the response.
    [api.sum(), lines(site, "vault-audit") as f64 / 2.0, lines(site, "fetches") as f64]
}

pub async fn cost(namespaces: usize) {
    let (site, first) = fleet(namespaces).await;
    site.also_configure(&format!("worker.resync_interval = '{}s'\n", 60 + namespaces / 8));
    let audit = json!({"type": "file", "options": {"file_path": site.folder.path().join("vault-audit")}});
    site.vault.call(Method::PUT, "sys/audit/file", audit).await.unwrap();
    let mut before = requests(&site, &first.kube).await;
    let rig = Rig::start(site, 1).await;
    let mut settled = async |work: &str, limits: [f64; 3]| {
        tokio::time::sleep(Duration::from_secs(3)).await;
        rig.served.bot.idle().await;
        let after = requests(&rig.served.site, &first.kube).await;
        let each = [0, 1, 2].map(|service| (after[service] - before[service]) / namespaces as f64);
        print(
            &format!("{work}, each of {namespaces}: API, Vault, git"),
            format!("{each:.3?}"),
            format!("at most {limits:?}; the worker holds {:.0} MiB", rig.memory("VmRSS")),
            each.iter().zip(limits).all(|(figure, limit)| *figure <= limit),
        );
        before = after;
    };
    let resyncs = || rig.served.workers[0].process.log().matches(" resync targets=").count();
    settled("the first sync", [20.0, 4.0, 1.0]).await;
    let runs = rig.served.workers[0].metric_sum("trueup_runs_total{").await as f64 / namespaces as f64;
    print(
        &format!("the first sync, each of {namespaces}: runs"),
        format!("{runs:.1}"),
        "4 targets; at most 5".into(),
        runs <= 5.0,
    );
    assert_eq!(resyncs(), 0, "the first sync has run into a resync");
    // The first one still runs the targets whose lists the other reconcilers have added to.
    for (before, work) in ["the first resync", "a resync with no change"].into_iter().enumerate() {
        while resyncs() == before {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        settled(work, [2.0, 1.0, 0.1]).await;
    }
}

pub async fn wide_push() {
    let mut alone = None;
    for workers in [1, 4] {
        let (site, first) = fleet(NAMESPACES).await;
        site.also_configure("worker.cluster_slots = 4\n");
        let far = site.repo.read("clusters/prod.yml").replace(&first.kube.url, &delayed(&first.kube.url).await);
        generated::commit(&site, [("clusters/prod.yml".into(), far)]);
        let mut rig = Rig::start(Site { only: vec!["namespaces", "deploy"], ..site }, workers).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        rig.served.bot.idle().await;

        let fetched = lines(&rig.served.site, "fetches");
        let took = time_service_push(&mut rig, 1, NAMESPACES).await.as_secs_f64();
        let fetches = lines(&rig.served.site, "fetches") - fetched;
        let gain = *alone.get_or_insert(took) / took;
        print(
            &format!("a service's push to 200 namespaces, {workers} x 4 slots"),
            format!("{took:.1} s"),
            format!("{gain:.2}x one worker; {fetches} calls of git"),
            gain >= 0.875 * workers as f64 && fetches <= workers,
        );
    }
}

/// The bare requests go to copies of the objects, which no target watches.
pub async fn push_beside_bare_writes() {
    const NAMESPACES: usize = 300;
    const ROUNDS: usize = 3;
    let (site, first) = fleet(NAMESPACES).await;
    let only = vec!["namespaces", "deploy", "deploy-validation", "rollout-status"];
    let mut rig = Rig::start(Site { only, ..site }, 1).await;
    let names = Vec::from_iter((1..NAMESPACES).map(|number| format!("ns{number}")).chain([first.name.clone()]));
    send_bare(&first.kube, &names, 0).await;

    let mut ours = Vec::new();
    let mut bare = Vec::new();
    for round in 1..=ROUNDS {
        tokio::time::sleep(Duration::from_secs(1)).await;
        rig.served.bot.idle().await;
        let started = Instant::now();
        send_bare(&first.kube, &names, round).await;
        bare.push(started.elapsed());
        ours.push(time_service_push(&mut rig, round, NAMESPACES).await);
    }
    let ours = median(ours) / 1000.0;
    let bare = median(bare) / 1000.0;
    let baseline = format!("{:.2}x the same dry runs and writes sent bare ({bare:.1} s); at most 2x", ours / bare);
    print("a service's push to 300 namespaces of one cluster", format!("{ours:.1} s"), baseline, ours <= 2.0 * bare);
}

/// Makes the dry runs of a namespace at once and then its writes in order, as a run does, in four namespaces at a time.
async fn send_bare(kube: &Kube, namespaces: &[String], round: usize) {
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
    let send = async |namespace: &str, name: &str, query: &str| {
        let url = format!("{}/api/v1/namespaces/{namespace}/configmaps", kube.url);
        let request = match round {
            0 => client.post(format!("{url}?{query}")),
            _ => client.patch(format!("{url}/{name}?{query}")).header("content-type", "application/merge-patch+json"),
        };
        let reply = request.bearer_auth(ADMIN_TOKEN).json(&config_map(name, round)).send().await.unwrap();
        reply.error_for_status().unwrap().bytes().await.unwrap();
    };
    let names = ["bare-a", "bare-b", "bare-c"];
    let deploy = async |namespace: &String| {
        join_all(names.map(|name| send(namespace, name, "dryRun=All"))).await;
        for name in names {
            send(namespace, name, "").await;
        }
    };
    futures::stream::iter(namespaces).for_each_concurrent(4, deploy).await;
}

/// Measures from the hint of a new release to the last of its reports.
async fn time_service_push(rig: &mut Rig, round: usize, namespaces: usize) -> Duration {
    let commit = release(&rig.served.site, round);
    let started = Instant::now();
    let push = json!({"ref": "refs/heads/main", "repository": SERVICE_URL});
    rig.served.bot.say("events.git.push", &push.to_string()).await;
    for _ in 0..namespaces {
        rig.result(|report| report["status"] == "applied" && report["releases"][0]["wanted"]["commit"] == commit).await;
    }
    started.elapsed()
}

/// An address at which all that is sent to `url` arrives [`API_DELAY`] late.
async fn delayed(url: &str) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), url.replace("https://", ""));
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            if let Ok(server) = TcpStream::connect(&server).await {
                tokio::spawn(relay(client, server));
            }
        }
    });
    format!("https://{address}")
}

async fn relay(mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let take = async move {
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
            sender.send((tokio::time::Instant::now() + API_DELAY, buffer[..length].to_vec())).ok();
        }
        Ok(())
    };
    let deliver = async {
        while let Some((due, bytes)) = under_way.recv().await {
            tokio::time::sleep_until(due).await;
            to_server.write_all(&bytes).await?;
        }
        to_server.shutdown().await
    };
    tokio::try_join!(take, deliver, tokio::io::copy(&mut from_server, &mut to_client)).map(drop)
}
