//! How soon a new value in Vault, and a service's new commit, are in the cluster.

use std::{process::Command, time::Instant};

use serde_json::{Value, json};

use crate::{
    generated,
    rig::{Rig, median, print},
    support::{
        kube::{ADMIN_TOKEN, Kube},
        repo::SERVICE_URL,
        site::Site,
    },
};

const PATHS: usize = 200;
const OBJECTS: usize = 50;

pub async fn rotation() {
    let kube = Kube::start().await;
    let (site, mut files) = (Site::on(&kube.namespace().await).await, Vec::new());
    for number in 1..PATHS {
        site.vault.write(&format!("shop/{number}"), json!({"token": "first"})).await;
        let file = json!({"$schema": "/openshift/namespace-1.yml", "name": kube.namespace().await.name, "cluster": {"$ref": "/clusters/prod.yml"},
            "openshiftResources": [{"provider": "vault-secret", "name": format!("s{number}"), "path": format!("secret/shop/{number}")}]});
        files.push((format!("services/{number}.yml"), file.to_string()));
    }
    generated::commit(&site, files);
    let (mut rig, mut times) = (Rig::start(site, 1).await, Vec::new());
    for number in (0..11).map(|_| fastrand::usize(1..PATHS)) {
        let started = Instant::now();
        rig.served.site.vault.write(&format!("shop/{number}"), json!({"token": times.len()})).await;
        rig.result(|report| report["actions"][0]["name"] == format!("s{number}")).await;
        times.push(started.elapsed());
    }
    let (worst, took) = (times.iter().max().unwrap().as_secs_f64(), median(times) / 1000.0);
    let limit = format!("{worst:.1} s at worst; a round takes 10 s");
    print("a rotation reaches its Secret, 200 paths polled", format!("{took:.1} s"), limit, worst <= 15.0);
}

pub async fn deploy() {
    let namespace = Kube::start().await.namespace().await;
    let (site, by_hand) =
        (Site { only: vec!["deploy"], ..Site::on(&namespace).await }, namespace.kube.namespace().await);
    let release = |site: &Site, round: usize| {
        let map = |number| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{number}")}, "data": {"round": round.to_string()}});
        let objects: Value = (0..OBJECTS).map(map).collect();
        site.file("objects.json", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        site.service.write("template.yml", json!({"kind": "Template", "objects": objects}).to_string()).commit()
    };
    release(&site, 0);
    let mirror = site.folder.path().join("mirror").to_str().unwrap().to_owned();
    site.service.git(&["clone", "-q", "--mirror", &site.service.url(), &mirror]);
    let mut kubectl = Command::new("kubectl");
    kubectl.current_dir(&site.folder).env("HOME", site.folder.path()).env_remove("KUBECONFIG");
    kubectl.args(["apply", "--validate=false", "-f", "objects.json", "-n", &by_hand.name, "--token", ADMIN_TOKEN]);
    kubectl.args(["--server", &namespace.kube.url, "--certificate-authority"]).arg(&namespace.kube.tls.ca);

    let (mut rig, mut ours, mut bare) = (Rig::start(site, 1).await, Vec::new(), Vec::new());
    for round in 1..=21 {
        let (commit, started) = (release(&rig.served.site, round), Instant::now());
        rig.served.site.service.git(&["-C", &mirror, "fetch", "-q"]);
        assert!(kubectl.output().expect("this figure needs kubectl").status.success());
        bare.push(started.elapsed());

        let (push, started) = (json!({"ref": "refs/heads/main", "repository": SERVICE_URL}), Instant::now());
        rig.served.bot.say("events.git.push", &push.to_string()).await;
        rig.result(|report| report["status"] == "applied" && report["releases"][0]["wanted"]["commit"] == commit).await;
        ours.push(started.elapsed());
        rig.served.bot.idle().await;
    }
    let (ours, bare) = (median(ours), median(bare));
    let baseline = format!("{:.2}x a bare git fetch and kubectl apply ({bare:.0} ms); at most 1x", ours / bare);
    print("a service's push to its 50 objects written", format!("{ours:.0} ms"), baseline, ours <= bare);
}
