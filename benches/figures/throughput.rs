//! How many tasks go through, with nothing to do and with a slow service.

use std::time::{Duration, Instant};

use async_nats::jetstream::{consumer::pull, message::PublishMessage, stream};
use futures::StreamExt;

use crate::{
    generated::{self, Generator},
    rig::{Rig, print},
    support::{bot::Bot, nats::Broker, site::Site},
};

const TASKS: usize = 10_000;
const SLOTS: usize = 32;

/// Runs all targets of a reconciler again. The clock starts at the first result.
async fn rate(rig: &mut Rig, reconciler: &str, targets: usize) -> f64 {
    let mut retry = rig.served.site.command(&["retry", "--only", reconciler, "--nats", &rig.served.broker.url()]);
    let mut retry = retry.stdout(std::process::Stdio::null()).spawn().unwrap();
    rig.result(|_| true).await;
    let started = Instant::now();
    for _ in 1..targets {
        rig.result(|_| true).await;
    }
    let rate = (targets - 1) as f64 / started.elapsed().as_secs_f64();
    assert!(retry.wait().unwrap().success());
    rate
}

pub async fn idle_tasks() {
    let site = Site { only: vec!["terraform-exclusions"], ..Site::new().await };
    site.configure(&format!("worker.resync_slots = {SLOTS}"));
    generated::commit(&site, (1..TASKS).map(generated::account));
    let ours = rate(&mut Rig::start(site, 1).await, "terraform-exclusions", TASKS).await;
    let bare = bare_cycle().await;
    print(
        "tasks with nothing to do",
        format!("{ours:.0} a second"),
        format!("{:.2} of the bare cycle ({bare:.0} a second); at least 0.7", ours / bare),
        ours >= 0.7 * bare,
    );
}

/// The least that the protocol takes: a task is stored and pulled, its lease read and taken, a result stored, the lease
/// given back, and the task acknowledged.
async fn bare_cycle() -> f64 {
    let broker = Broker::start("").await;
    let jetstream = &Bot::connect(&broker.url()).await.jetstream();
    let stream =
        |name: &str| stream::Config { name: name.into(), subjects: vec![format!("{name}.>")], ..Default::default() };
    jetstream.create_stream(stream("results")).await.unwrap();
    let leases =
        jetstream.create_stream(stream::Config { max_messages_per_subject: 1, ..stream("leases") }).await.unwrap();
    let tasks = stream::Config {
        max_messages_per_subject: 1,
        retention: stream::RetentionPolicy::WorkQueue,
        ..stream("tasks")
    };
    let consumer = pull::Config { durable_name: Some("all".into()), max_ack_pending: -1, ..Default::default() };
    let consumer = jetstream.create_stream(tasks).await.unwrap().create_consumer(consumer).await.unwrap();
    let store = async |subject: String, bytes: usize, revision: Option<u64>| {
        let message = revision.into_iter().fold(
            PublishMessage::build().payload(vec![b' '; bytes].into()),
            PublishMessage::expected_last_subject_sequence,
        );
        jetstream.send_publish(subject, message).await.unwrap().await.unwrap().sequence
    };
    let pass = async || {
        let produce = futures::stream::iter(0..TASKS).for_each_concurrent(64, async |number| {
            store(format!("tasks.{number}"), 128, None).await;
        });
        let tasks = consumer.stream().max_messages_per_batch(SLOTS).messages().await.unwrap().take(TASKS);
        let consume = tasks.for_each_concurrent(SLOTS, async |task| {
            let task = task.unwrap();
            let lease = format!("leases.{}", task.subject);
            let free = leases.get_last_raw_message_by_subject(&lease).await.map_or(0, |found| found.sequence);
            let taken = store(lease.clone(), 64, Some(free)).await;
            store(format!("results.{}", task.subject), 512, None).await;
            store(lease, 64, Some(taken)).await;
            task.double_ack().await.unwrap();
        });
        tokio::join!(produce, consume);
    };

    // As for the worker, the second pass is the one that counts.
    pass().await;
    let started = Instant::now();
    pass().await;
    TASKS as f64 / started.elapsed().as_secs_f64()
}

pub async fn more_workers() {
    const CLUSTERS: usize = 500;
    let mut alone = None;
    for workers in [1, 2, 4] {
        let (site, generator) = (Site { only: vec!["machine-pools"], ..Site::new().await }, Generator::offline(1));
        site.configure("worker.resync_slots = 4");
        generated::add_clusters(&site, CLUSTERS);
        generated::commit(&site, (2..CLUSTERS).map(|number| generator.cluster(number, 3)));
        let mut rig = Rig::start(site, workers).await;
        rig.served.site.ocm.world().latency = Duration::from_millis(50);
        let rate = rate(&mut rig, "machine-pools", CLUSTERS).await;
        let gain = rate / *alone.get_or_insert(rate);
        let least = 0.875 * workers as f64;
        print(
            &format!("{workers} x 4 slots, against a service that takes 50 ms"),
            format!("{rate:.0} runs a second"),
            format!("{gain:.2}x one worker; at least {least}x"),
            gain >= least,
        );
    }
}
