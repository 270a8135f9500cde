//! With 3,000 namespaces watched on a real API server: how soon a Secret is back, and what a resync does to a push.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    generated::{self, Generator},
    rig::{Rig, median, print},
    support::{
        kube::{Kube, Namespace},
        site::Site,
    },
};

const NAMESPACES: usize = 3000;
const OTHER_SECRETS: usize = 10_000;
const SAMPLES: usize = 21;

pub async fn repair_and_resync() {
    let kube = Kube::start().await;
    let namespace = |number: usize| Namespace { kube: kube.clone(), name: format!("ns{number}") };
    stream::iter(0..NAMESPACES).for_each_concurrent(16, async |number| namespace(number).create_itself().await).await;
    let site = Site { only: vec!["machine-pools", "secret-sync"], ..Site::on(&kube.namespace().await).await };
    // One server plays all clusters. As 100 clusters, it would send every event 100 times.
    let generator = Generator { scale: 1, kube_url: kube.url.clone() };
    generator.create(&site);
    let on_one_cluster = |number| {
        let (path, text) = generator.namespace(number, 0);
        (path, text.replace(&format!("/clusters/c{}/", number % 100), "/clusters/c0/"))
    };
    generated::commit(&site, (0..NAMESPACES).map(on_one_cluster));
    let mut rig = Rig::start(site, 1).await;

    let mut repairs = Vec::new();
    for number in (0..SAMPLES).map(|sample| sample * 137) {
        repairs.push(time_repair(&mut rig, &namespace(number)).await);
    }
    let took = median(repairs);
    print(
        "a deleted Secret is back, 3,000 namespaces watched",
        format!("{took:.0} ms"),
        "at most 100 ms".into(),
        took <= 100.0,
    );

    let before = rig.memory("VmRSS");
    let add = async |number: usize| {
        let secret = json!({"metadata": {"name": format!("other{number}")}, "stringData": {"key": "x".repeat(1024)}});
        namespace(number % NAMESPACES).create("secrets", secret).await;
    };
    stream::iter(0..OTHER_SECRETS).for_each_concurrent(16, add).await;
    // Events come in order, so by the repair the worker has seen all the others.
    time_repair(&mut rig, &namespace(1)).await;
    let after = rig.memory("VmRSS");
    let each = (after - before) * 1024.0 * 1024.0 / OTHER_SECRETS as f64;
    let baseline = format!("{before:.1} MiB before 10,000 more Secrets of 1 KiB, {after:.1} after");
    print("memory for each watched object", format!("{each:.0} bytes"), baseline, each < 1024.0);

    let idle = pushes(&mut rig, &generator, 10).await;
    assert_eq!(rig.served.command("retry --only secret-sync").await.code, 0);
    let busy = pushes(&mut rig, &generator, 100).await;
    let tasks = rig.served.bot.jetstream().get_stream("TRUEUP_TASKS").await.unwrap();
    assert!(tasks.cached_info().state.messages > 10, "the resync ended before the pushes did");
    print(
        "a push during a resync of 3,000 targets",
        format!("{busy:.0} ms"),
        format!("{:.2}x its idle latency ({idle:.0} ms); at most 3x", busy / idle),
        busy <= 3.0 * idle,
    );
}

async fn time_repair(rig: &mut Rig, namespace: &Namespace) -> Duration {
    let (target, started) = (format!("c0/{}", namespace.name), Instant::now());
    namespace.delete("secrets/api").await;
    rig.result(|report| report["status"] == "applied" && report["target"] == target).await;
    let took = started.elapsed();
    rig.served.bot.idle().await;
    took
}

async fn pushes(rig: &mut Rig, generator: &Generator, first_size: usize) -> f64 {
    let mut times: Vec<Duration> = Vec::new();
    for replicas in first_size..first_size + SAMPLES {
        let commit = generated::commit(&rig.served.site, [generator.cluster(1, replicas)]);
        times.push(rig.time_push(&commit, "machine-pools").await);
    }
    median(times)
}
