//! With 3,000 namespaces watched on a real API server: how soon a Secret is back, and what a resync does to a push.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    estate::{self, Estate},
    rig::{Rig, median, print},
    support::{
        kube::{Kube, Namespace},
        site::Site,
    },
};

const NAMESPACES: usize = 3000;
const SAMPLES: usize = 21;

pub async fn repair_and_resync() {
    let kube = Kube::start().await;
    let namespace = |number: usize| Namespace { kube: kube.clone(), name: format!("ns{number}") };
    stream::iter(0..NAMESPACES).for_each_concurrent(16, async |number| namespace(number).create_itself().await).await;
    let site = Site { only: vec!["machine-pools", "secret-sync"], ..Site::on(&kube.namespace().await).await };
    // One server plays all clusters. As 100 clusters, it would send every event 100 times.
    let estate = Estate { scale: 1, kube_url: kube.url.clone() };
    estate.create(&site);
    let on_one_cluster = |number| {
        let (path, text) = estate.namespace(number, 0);
        (path, text.replace(&format!("/clusters/c{}/", number % 100), "/clusters/c0/"))
    };
    estate::commit(&site, (0..NAMESPACES).map(on_one_cluster));
    let mut rig = Rig::start(site, 1).await;

    let mut repairs = Vec::new();
    for number in (0..SAMPLES).map(|sample| sample * 137) {
        let started = Instant::now();
        namespace(number).delete("secrets/api").await;
        rig.result(|report| report["status"] == "applied" && report["target"] == json!(format!("c0/ns{number}"))).await;
        repairs.push(started.elapsed());
        rig.served.bot.idle().await;
    }
    let took = median(repairs);
    print(
        "a deleted Secret is back, 3,000 namespaces watched",
        format!("{took:.0} ms"),
        "at most 100 ms".into(),
        took <= 100.0,
    );

    let idle = pushes(&mut rig, &estate, 10).await;
    assert_eq!(rig.served.command("retry --only secret-sync").await.code, 0);
    let busy = pushes(&mut rig, &estate, 100).await;
    let tasks = rig.served.bot.jetstream().get_stream("TRUEUP_TASKS").await.unwrap();
    assert!(tasks.cached_info().state.messages > 10, "the resync ended before the pushes did");
    print(
        "a push during a resync of 3,000 targets",
        format!("{busy:.0} ms"),
        format!("{:.2}x its idle latency ({idle:.0} ms); at most 3x", busy / idle),
        busy <= 3.0 * idle,
    );
}

async fn pushes(rig: &mut Rig, estate: &Estate, first_size: usize) -> f64 {
    let mut times: Vec<Duration> = Vec::new();
    for replicas in first_size..first_size + SAMPLES {
        let commit = estate::commit(&rig.served.site, [estate.cluster(1, replicas)]);
        times.push(rig.time_push(&commit, "machine-pools").await);
    }
    median(times)
}
