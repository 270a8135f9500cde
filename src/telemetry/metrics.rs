//! What `/metrics` shows. The number of series is bounded, whatever the data says.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge, Histogram, MeterProvider},
};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};

use crate::model::{Report, Status, Target};

const SECONDS: [f64; 12] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

/// Beyond this many, apps and clusters are counted together as `other`.
const MAX_TROUBLED_SERIES: usize = 200;

pub struct Metrics {
    /// This gauge is not an instrument of OpenTelemetry, since those cannot drop a series.
    troubled: prometheus::IntGaugeVec,
    registry: Registry,
    _provider: SdkMeterProvider,
    runs: Counter<u64>,
    runs_left_out: Counter<u64>,
    run_duration: Histogram<f64>,
    dead_letters: Counter<u64>,
    push_latency: Histogram<f64>,
    queue_depth: Gauge<f64>,
    oldest_task: Gauge<f64>,
    commit_lag: Gauge<f64>,
    failing_targets: Gauge<f64>,
    pauses: Gauge<f64>,
    lingering: Gauge<f64>,
    undecodable: Gauge<f64>,
    oldest_check: Gauge<f64>,
    broker_refusing: Gauge<f64>,
    disagrees: Gauge<f64>,
    clock_skew: Gauge<f64>,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let exporter =
            opentelemetry_prometheus::exporter().with_registry(registry.clone()).scope_info_enabled(false).build()?;
        let provider = SdkMeterProvider::builder().with_reader(exporter).build();
        let meter = provider.meter("trueup");
        let seconds = |name, help| {
            meter.f64_histogram(name).with_description(help).with_unit("s").with_boundaries(SECONDS.into()).build()
        };
        let counter = |name, help| meter.u64_counter(name).with_description(help).build();
        let gauge = |name, unit, help| meter.f64_gauge(name).with_description(help).with_unit(unit).build();
        let described = prometheus::Opts::new(
            "trueup_troubled_targets",
            "Like trueup_failing_targets without the shadowed ones, by app and cluster.",
        );
        let troubled = prometheus::IntGaugeVec::new(described, &["reconciler", "status", "app", "cluster"])?;
        registry.register(Box::new(troubled.clone()))?;
        let metrics = Self {
            troubled,
            runs: counter("trueup.runs", "Finished runs."),
            runs_left_out: counter(
                "trueup.runs_left_out",
                "Checks that found a target's inputs unchanged, and so needed no run.",
            ),
            run_duration: seconds("trueup.run.duration", "How long a run took."),
            dead_letters: counter("trueup.dead_letters", "Messages that could not be decoded."),
            push_latency: seconds(
                "trueup.push.latency",
                "From the announcement of a push to the report of a target that it affects.",
            ),
            queue_depth: gauge("trueup.queue.depth", "", "Tasks that wait, run, or are put off."),
            oldest_task: gauge("trueup.oldest_task.age", "s", "How long the oldest change has waited for a worker."),
            commit_lag: gauge(
                "trueup.commit.lag",
                "s",
                "How long ago the head was last found to be the tip of the branch.",
            ),
            failing_targets: gauge(
                "trueup.failing_targets",
                "",
                "Targets that are rejected, failed, or held by the deletion brake.",
            ),
            lingering: gauge("trueup.lingering_access", "", "Targets in which a revocation of access is kept back."),
            pauses: gauge("trueup.pauses", "", "Pauses in force."),
            undecodable: gauge("trueup.undecodable_values", "", "Stored values that this worker has passed over."),
            oldest_check: gauge(
                "trueup.oldest_check.age",
                "s",
                "How long ago the least recently checked target was checked.",
            ),
            broker_refusing: gauge(
                "trueup.broker.refusing",
                "",
                "1 while the broker refuses to store what this worker sends.",
            ),
            disagrees: gauge(
                "trueup.worker.disagrees",
                "",
                "1 while this worker's settings differ from the newest worker's.",
            ),
            clock_skew: gauge("trueup.clock.skew", "s", "How far this worker's clock is ahead of the broker's."),
            registry,
            _provider: provider,
        };
        // The series starts at 0, so that the first dead letter shows as an increase.
        metrics.dead_letters.add(0, &[]);
        Ok(metrics)
    }

    pub fn ran(&self, report: &Report, took: Duration) {
        let reconciler = KeyValue::new("reconciler", report.target.reconciler.to_string());
        self.runs.add(1, &[reconciler.clone(), KeyValue::new("status", report.status.to_string())]);
        self.run_duration.record(took.as_secs_f64(), &[reconciler]);
    }

    pub fn left_out(&self, target: &Target) {
        self.runs_left_out.add(1, &[KeyValue::new("reconciler", target.reconciler.to_string())]);
    }

    pub fn answered_push(&self, after: Duration) {
        self.push_latency.record(after.as_secs_f64(), &[]);
    }

    pub fn installation(&self, tasks: u64, longest_wait: Duration, commit_lag: Duration, pauses: usize) {
        self.queue_depth.record(tasks as f64, &[]);
        self.oldest_task.record(longest_wait.as_secs_f64(), &[]);
        self.commit_lag.record(commit_lag.as_secs_f64(), &[]);
        self.pauses.record(pauses as f64, &[]);
    }

    pub fn failing(&self, reconciler: &'static str, status: Status, targets: usize) {
        self.failing_targets.record(
            targets as f64,
            &[KeyValue::new("reconciler", reconciler), KeyValue::new("status", status.to_string())],
        );
    }

    pub fn troubled<'a>(&self, reports: impl Iterator<Item = &'a Report>) {
        let mut counts = BTreeMap::<[String; 4], i64>::new();
        for Report { target, status, owner, cluster, .. } in reports {
            let labels = |app: &str, cluster: &str| {
                [target.reconciler.to_string(), status.to_string(), app.into(), cluster.into()]
            };
            let own = labels(owner.as_ref().map_or("", |owner| &owner.app), cluster.as_deref().unwrap_or_default());
            let has_room = counts.len() < MAX_TROUBLED_SERIES || counts.contains_key(&own);
            let series = if has_room { own } else { labels("other", "other") };
            *counts.entry(series).or_default() += 1;
        }
        self.troubled.reset();
        for (labels, count) in counts {
            self.troubled.with_label_values(&labels).set(count);
        }
    }

    pub fn worker(&self, is_refused: bool, disagrees: bool, clock_skew_seconds: f64) {
        self.broker_refusing.record(is_refused.into(), &[]);
        self.disagrees.record(disagrees.into(), &[]);
        self.clock_skew.record(clock_skew_seconds, &[]);
    }

    pub fn lingering(&self, targets: usize) {
        self.lingering.record(targets as f64, &[]);
    }

    pub fn oldest_check(&self, age: Duration) {
        self.oldest_check.record(age.as_secs_f64(), &[]);
    }

    pub fn undecodable(&self, values: u64) {
        self.undecodable.record(values as f64, &[]);
    }

    pub fn dead_letter(&self) {
        self.dead_letters.add(1, &[]);
    }

    /// Renders all metrics in Prometheus's text format.
    pub fn render(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}
