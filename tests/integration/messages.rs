//! What leaves the process: messages and their schemas, traces, logs and metrics.

use std::{
    collections::HashSet,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, routing::post};
use serde_json::{Value, json};

use crate::support::{
    bot::Bot,
    eventually, http, listen,
    nats::Broker,
    ocm::Fault,
    process::Signal,
    site::{Ran, Served, Site, WEBHOOK_SECRET, signature, trueup},
    until,
};

/// Keeps what is exported over OTLP.
pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Vec<u8>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let sink = received.clone();
        let keep = post(async move |body: Bytes| sink.lock().unwrap().extend(body));
        Self { url: listen(Router::new().route("/v1/traces", keep)).await, received }
    }

    pub fn received(&self) -> Vec<u8> {
        self.received.lock().unwrap().clone()
    }
}

fn schemas() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("schemas")
}

#[track_caller]
pub fn assert_valid(schema: &str, message: &Value) {
    let schema: Value = serde_json::from_slice(&fs::read(schemas().join(format!("{schema}.json"))).unwrap()).unwrap();
    jsonschema::validate(&schema, message).unwrap_or_else(|error| panic!("{error}, in {message}"));
}

#[tokio::test]
async fn the_schemas_are_what_the_types_generate() {
    let schema = async |name: &str| {
        let mut command = trueup();
        command.args(["schema", name]);
        Ran::of(command).await
    };
    let refusal = schema("?").await.stderr;
    let names: Vec<_> =
        refusal.split_once("possible values: ").unwrap().1.split_once(']').unwrap().0.split(", ").collect();
    assert_eq!(schemas().read_dir().unwrap().count(), names.len());
    for name in names {
        let committed = fs::read_to_string(schemas().join(format!("{name}.json"))).unwrap();
        assert!(schema(name).await.stdout == committed, "schemas/{name}.json has drifted; run `make schemas`");
    }
}

#[tokio::test]
async fn real_messages_fit_their_schemas_and_have_ids_of_their_own() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    site.ocm.world().faults = vec![Fault { pattern: "/clusters/stage", status: 500, times: usize::MAX }];
    site.repo.write("odd name/*.yml", "a: [").replace("clusters/stage.yml", "max_replicas: 4", "max_replicas: 5");
    let commit = site.repo.resize(4);
    bot.say("events.unknown", "{}").await;
    workers[0].announce(&commit).await;
    bot.summary(&commit).await;

    let error = bot.hears("errors.catalog.data.odd=20name.=2A=2Eyml", json!({})).await;
    assert_eq!(error.event, bot.hears("results.catalog", json!({})).await.event);
    let mut ids = HashSet::new();
    for heard in bot.all().await {
        let family = heard.subject.split('.').nth(1).unwrap();
        let schema = match family {
            "summaries" => "summary-event",
            "transitions" => "transition-event",
            _ => "report-event",
        };
        assert_valid(schema, &heard.event);
        assert!(family == "errors" || ids.insert(heard.event["id"].to_string()));
    }
    for (stream, subject, schema) in
        [("DEAD_LETTERS", "dead-letters.events", "dead-letter"), ("TASKS", "tasks.changes.machine-pools.stage", "task")]
    {
        let stream = bot.jetstream().get_stream(format!("TRUEUP_{stream}")).await.unwrap();
        let message = stream.get_last_raw_message_by_subject(&format!("trueup.{subject}")).await.unwrap();
        assert_valid(schema, &serde_json::from_slice(&message.payload).unwrap());
    }
    site.run(&["check", "--json"]).await.reports().iter().for_each(|report| assert_valid("report", report));
    assert_valid("push", &json!({"ref": "refs/heads/main", "after": commit}));
}

#[tokio::test]
async fn the_settings_in_the_manual_are_accepted_and_fit_their_schema() {
    let docs = schemas().with_file_name("docs").read_dir().unwrap();
    let pages = docs.map(|page| page.unwrap().path()).filter(|page| page.extension().is_some_and(|it| it == "md"));
    let manual: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let site = Site::new().await;
    let examples: Vec<_> = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!examples.is_empty());
    for example in examples.into_iter().chain([include_str!("../../deploy/base/trueup.toml")]) {
        // An example of a file in the repository starts with that file's path.
        match example.strip_prefix("# .trueup/").and_then(|rest| rest.lines().next()) {
            Some(file) => drop(site.repo.write(&format!("../.trueup/{file}"), example)),
            None => {
                assert_valid("config", &toml::from_str(example).unwrap());
                site.configure(example);
            }
        }
        let checked = site.run(&["check"]).await;
        assert!(checked.stderr.is_empty() && !checked.stdout.contains(".trueup/"), "{example}");
    }
}

#[tokio::test]
async fn a_report_too_large_for_the_broker_is_shortened_and_delivered() {
    let Served { workers, mut bot, site, broker: _broker } = Site::new().await.served(1).await;
    let specs: String = (0..5000).map(|n| format!("  - {{provider: msk, identifier: k{n}}}\n")).collect();
    let commit =
        site.repo.replace("services/shop/prod.yml", "  resources:\n", &format!("  resources:\n{specs}")).commit();
    workers[0].announce(&commit).await;
    let report = bot.hears("errors.terraform-exclusions", json!({})).await.data().clone();
    assert_eq!(report["findings"].as_array().unwrap().len() as u64 + report["omitted"].as_u64().unwrap(), 5000);
}

#[tokio::test]
async fn one_trace_runs_from_the_webhook_to_the_result_and_nothing_holds_a_secret() {
    let collector = Collector::start().await;
    let (site, broker) = (Site::new().await, Broker::start("").await);
    let settings = [
        ("NATS_URL", &*broker.url()),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url),
        ("TRUEUP_LOG_FORMAT", "json"),
        ("RUST_LOG", "trace"),
    ];
    let mut worker = site.spawn(|command| command.envs(settings)).ready().await;
    let mut bot = Bot::connect(&broker.url()).await;
    bot.summary(&site.repo.head()).await;

    // A poll that finds a commit before its webhook does has a trace of its own. Then it takes another push.
    let mut pushes = 0;
    let trace = eventually("a result and a summary in their webhook's trace", async || {
        pushes += 1;
        let (trace, commit) = (format!("4bf92f3577b34da6{pushes:016x}"), site.repo.resize(3 + pushes));
        site.ocm.world().faults = vec![Fault { pattern: "PATCH", status: 500, times: 1 }];
        let body = json!({"ref": "refs/heads/main", "after": commit}).to_string();
        let (signed, parent) = (signature(&body, WEBHOOK_SECRET), format!("00-{trace}-00f067aa0ba902b7-01"));
        let headers = [("X-GitHub-Event", "push"), ("X-Hub-Signature-256", &signed), ("traceparent", &parent)];
        worker.post("github", &headers, &body).await;
        let result = bot.hears("results", json!({"commit": commit, "status": "applied"})).await;
        let summary = bot.hears("summaries", json!({"commit": commit})).await;
        [result, summary].iter().all(|heard| heard.traceparent.contains(&trace)).then_some(trace)
    })
    .await;

    let metrics = async || http().get(format!("{}/metrics", worker.url)).send().await.unwrap().text().await.unwrap();
    let applied = format!("trueup_runs_total{{reconciler=\"machine-pools\",status=\"applied\"}} {pushes}");
    until("the metric", async || metrics().await.contains(&applied)).await;
    worker.process.signal(Signal::TERM);
    worker.process.exit().await;

    // In OTLP's protobuf, a span is its trace id, a few bytes of other ids, and then its name.
    let (spans, id) = (collector.received(), hex::decode(trace).unwrap());
    let in_trace: Vec<_> =
        spans.windows(56).filter(|window| window.starts_with(&id)).map(String::from_utf8_lossy).collect();
    for name in ["webhook", "task", "fetch", "load", "observe", "apply"] {
        assert!(in_trace.iter().any(|span| span.contains(name)), "the trace has no span `{name}`");
    }
    let log = worker.process.log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string())),
        "{log}"
    );
    assert!(!format!("{log} {} {:?}", String::from_utf8_lossy(&spans), bot.all().await).contains("marker-"));
}
