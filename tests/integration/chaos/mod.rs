//! Pushes and drift, while workers, brokers and services fail. A seed chooses the faults and their moments.

mod checker;
mod faults;
mod pipeline;
mod waves;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use self::{pipeline::Pipeline, waves::Changes};
use crate::support::{
    bot::Bot,
    http,
    kube::{Kube, Namespace},
    nats::Broker,
    repo::SERVICE_URL,
    site::{Site, WEBHOOK_SECRET, Worker, signature},
    until,
};

const CLUSTERS: usize = 6;
const SHOP: &str = "services/shop/prod.yml";
/// A seed that takes longer to settle leaves the workers' logs behind.
const SLOW_RECOVERY: Duration = Duration::from_secs(15);

/// What the pushes have asked for.
#[derive(Default)]
struct Intent {
    commits: Vec<String>,
    /// The size of each cluster's pools, which only ever grows, and how many pools it has, which only ever shrinks.
    clusters: BTreeMap<usize, (u64, usize)>,
    removed_pools: BTreeSet<String>,
    secret_label: u64,
    rotations: u64,
}

struct World {
    workers: Vec<Worker>,
    /// Those that were killed, for their logs.
    dead: Vec<Worker>,
    brokers: Vec<Broker>,
    site: Site,
    namespace: Namespace,
}

impl World {
    async fn new() -> (Self, Intent, Pipeline, Changes) {
        let namespace = Kube::start().await.namespace().await;
        let only = vec!["machine-pools", "secret-sync", "namespaces", "resources", "deploy"];
        let site = Site { only, ..Site::on(&namespace).await };
        let mut changes = Changes::new(&site, &namespace.kube).await;
        let mut pipeline = Pipeline::new(&site, &namespace).await;
        faults::let_git_hang(&site);
        site.vault.write("shop/api", Intent::default().secret_values()).await;
        site.also_configure("nats.replicas = 3\nworker.summary_deadline = '20s'\nbrake.max_deletions = 100\n");
        // A kubelet of the tests starts a pod as crashed or as ready, so no failure needs a bake to show.
        site.also_configure("waves.bake = '200ms'\n");
        site.write_fleet(0..CLUSTERS, 4, 1);
        site.repo.write(SHOP, site.repo.read(SHOP) + "  labels: {push: '0'}\n");
        namespace.create("secrets", json!({"metadata": {"name": "bystander"}})).await;
        site.ocm.world().latency = Duration::from_millis(40);
        let intent = Intent {
            commits: vec![site.repo.commit()],
            clusters: (0..CLUSTERS).map(|number| (number, (1, 4))).collect(),
            ..Intent::default()
        };

        let mut world =
            Self { workers: Vec::new(), dead: Vec::new(), brokers: Broker::cluster().await, site, namespace };
        world.workers = join_all([(); 3].map(|()| world.new_worker().ready())).await;
        Bot::connect(&world.broker_urls()).await.summary(&intent.commits[0]).await;
        until("the first release", async || pipeline.unsettled().await.is_empty()).await;
        until("the first pods", async || changes.unsettled().await.is_empty()).await;
        (world, intent, pipeline, changes)
    }

    fn broker_urls(&self) -> String {
        self.brokers.iter().map(Broker::url).collect::<Vec<_>>().join(",")
    }

    fn new_worker(&self) -> Worker {
        self.site.spawn(|command| command.env("NATS_URL", self.broker_urls()))
    }

    /// Writes the logs of all workers into one file, in the order of time, and returns its path.
    fn keep_logs(&self, seed: u64) -> PathBuf {
        let mut lines = Vec::new();
        for (number, worker) in self.workers.iter().chain(&self.dead).enumerate() {
            lines.extend(worker.process.log().lines().map(|line| format!("{line} worker={number}\n")));
        }
        lines.sort();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{seed}.log"));
        std::fs::write(&path, lines.concat()).unwrap();
        path
    }
}

impl Intent {
    fn secret_values(&self) -> Value {
        json!({"token": format!("marker-{}", self.rotations)})
    }

    /// A sealed Vault takes none.
    async fn rotate(&mut self, site: &Site) {
        self.rotations += 1;
        let stored = site.vault.call(Method::POST, "secret/data/shop/api", json!({"data": self.secret_values()})).await;
        self.rotations -= u64::from(stored.is_none());
    }

    fn push(&mut self, site: &Site, random: &mut fastrand::Rng) -> String {
        let next = self.commits.len() as u64 + 1;
        for number in [random.usize(..CLUSTERS), random.usize(..CLUSTERS)] {
            let (replicas, pools) = self.clusters.get_mut(&number).unwrap();
            if *pools > 1 && random.u8(..8) == 0 {
                *pools -= 1;
                self.removed_pools.insert(format!("/clusters/c{number}/machine_pools/p{pools}"));
            }
            *replicas = next;
            site.write_fleet(number..number + 1, *pools, next);
        }
        if random.u8(..4) == 0 {
            site.repo.replace(SHOP, &format!("push: '{}'", self.secret_label), &format!("push: '{next}'"));
            self.secret_label = next;
        }
        self.commits.push(site.repo.commit());
        site.repo.head()
    }
}

/// Returns whether the worker has taken it. A forge does not wait long, and a frozen worker never answers.
async fn announce(worker: &Worker, (commit, service): &(String, Option<&str>)) -> bool {
    let repository = service.map(|url| json!({"html_url": url, "clone_url": url}));
    let body = json!({"ref": "refs/heads/main", "after": commit, "repository": repository}).to_string();
    let request = http().post(format!("{}/webhooks/github", worker.url)).timeout(Duration::from_millis(500));
    let request =
        request.header("X-GitHub-Event", "push").header("X-Hub-Signature-256", signature(&body, WEBHOOK_SECRET));
    request.body(body).send().await.is_ok_and(|reply| reply.status() == 202)
}

/// Returns how long it took to settle once the last fault had ended.
async fn run(seed: u64, faults: usize) -> Duration {
    let (mut world, mut intent, mut pipeline, mut changes) = World::new().await;
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut unannounced, mut story) = (Vec::new(), Vec::new());
    let mut ongoing: Vec<(usize, faults::Fault)> = Vec::new();
    for tick in 0.. {
        if tick % 8 == 0 && story.len() < faults {
            let (fault, ticks) = faults::choose(&mut random, &ongoing);
            story.push((fault, ticks));
            ongoing.push((tick + ticks, fault.begin(&mut world).await));
        }
        for (_, fault) in ongoing.extract_if(.., |(end, _)| *end <= tick).collect::<Vec<_>>() {
            fault.end(&mut world).await;
            if matches!(fault, faults::Fault::ApiServerDown) {
                changes.fleet.restart_controllers();
            }
        }
        if ongoing.is_empty() && story.len() == faults {
            break;
        }
        let released = world.site.service.head();
        pipeline.stir(&world.site, &mut random).await;
        changes.stir(&world.site, &mut random).await;
        if world.site.service.head() != released {
            unannounced.push((world.site.service.head(), Some(SERVICE_URL)));
        }
        unannounced.push((intent.push(&world.site, &mut random), None));
        // As a forge's redelivery would, a webhook that has failed comes again.
        let worker = &world.workers[random.usize(..3)];
        while let Some(commit) = unannounced.last()
            && announce(worker, commit).await
        {
            unannounced.pop();
        }
        let (secret, drift) = (format!("/api/v1/namespaces/{}/secrets/api", world.namespace.name), random.u8(..8));
        match drift {
            0 => drop(world.namespace.kube.call(Method::DELETE, &secret, &Value::Null).await),
            1 => drop(
                world.namespace.kube.call(Method::PATCH, &secret, &json!({"stringData": {"token": "edited"}})).await,
            ),
            2 => intent.rotate(&world.site).await,
            _ => {}
        }
        pipeline.look().await;
        changes.look().await;
        sleep(Duration::from_millis(400)).await;
    }

    faults::confirm_ends(&world, story.iter().map(|(fault, _)| *fault)).await;
    let story: Vec<_> = story.iter().map(|(fault, ticks)| format!("{fault:?} for {ticks}")).collect();
    println!("seed {seed}: {} pushes, {}", intent.commits.len(), story.join(", "));
    pipeline.finish(&world.site);
    changes.finish(&world.site).await;
    unannounced.push((world.site.service.head(), Some(SERVICE_URL)));
    unannounced.push((intent.push(&world.site, &mut random), None));
    let healed = Instant::now();
    for commit in unannounced {
        until("an accepted webhook", async || announce(&world.workers[0], &commit).await).await;
    }
    let mut bot = Bot::connect(&world.broker_urls()).await;
    let mut unsettled = Vec::new();
    let mut slowest = String::new();
    while healed.elapsed() < Duration::from_secs(120) {
        unsettled = [pipeline.unsettled().await, checker::unsettled(&world, &intent, &mut bot).await].concat();
        unsettled.extend(changes.unsettled().await);
        let Some(open) = unsettled.first() else { break };
        slowest = open.chars().take(100).collect();
        sleep(Duration::from_millis(100)).await;
    }
    let recovery = healed.elapsed();
    if recovery > SLOW_RECOVERY {
        let began = jiff::Timestamp::now() - recovery;
        println!("seed {seed}: the last fault ended at {began}; see {}", world.keep_logs(seed).display());
    }
    let breaches = [
        unsettled,
        pipeline.breaches(),
        changes.breaches.into_iter().collect(),
        checker::overlaps(&world.site),
        checker::breaches(&world, &intent, &mut bot).await,
    ]
    .concat();
    assert!(breaches.is_empty(), "seed {seed}: {breaches:#?}; see {}", world.keep_logs(seed).display());
    println!("seed {seed}: settled after {:.1} s; until then, {slowest}", recovery.as_secs_f64());
    recovery
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_short_seed_keeps_every_promise() {
    run(1, 3).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
#[ignore = "takes many minutes; `make chaos` runs it"]
async fn many_seeds_keep_every_promise() {
    let range = std::env::var("SEEDS").expect("SEEDS is FIRST-LAST, or one seed");
    let (first, last) = range.split_once('-').unwrap_or((&range, &range));
    let runs = stream::iter(first.parse::<u64>().unwrap()..=last.parse().unwrap())
        .map(async |seed| AssertUnwindSafe(run(seed, 7)).catch_unwind().await.map_err(|_| seed));
    let outcomes: Vec<Result<Duration, u64>> = runs.buffer_unordered(3).collect().await;
    let failed: Vec<u64> = outcomes.iter().filter_map(|outcome| outcome.err()).collect();
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    println!(
        "worst recovery of {} seeds: {:.1} s",
        outcomes.len(),
        outcomes.iter().flatten().max().unwrap().as_secs_f64()
    );
}

#[tokio::test]
async fn the_checker_notices_when_a_lease_is_taken_away() {
    let served = Site::new().await.served(2).await;
    assert!(checker::overlaps(&served.site).is_empty());
    served.site.ocm.world().stalled = Some("GET /clusters/prod/machine_pools");
    let mut replicas = 3..;
    until("an overlap", async || {
        served.bot.jetstream().publish("$KV.TRUEUP_LEASES.machine-pools.prod", "".into()).await.unwrap().await.unwrap();
        served.workers[0].announce(&served.site.repo.resize(replicas.next().unwrap())).await;
        !checker::overlaps(&served.site).is_empty()
    })
    .await;
}
