//! What `/metrics` shows. No label takes its values from the data, so the number of series is bounded.

use std::time::Duration;

use anyhow::Result;
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, MeterProvider},
};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};

use crate::model::Report;

const SECONDS: [f64; 12] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

pub struct Metrics {
    registry: Registry,
    _provider: SdkMeterProvider,
    runs: Counter<u64>,
    run_duration: Histogram<f64>,
    dead_letters: Counter<u64>,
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
        Ok(Self {
            runs: counter("trueup.runs", "Finished runs."),
            run_duration: seconds("trueup.run.duration", "How long a run took."),
            dead_letters: counter("trueup.dead_letters", "Messages that could not be decoded."),
            registry,
            _provider: provider,
        })
    }

    pub fn ran(&self, report: &Report, took: Duration) {
        let reconciler = KeyValue::new("reconciler", report.target.reconciler.to_string());
        self.runs.add(1, &[reconciler.clone(), KeyValue::new("status", report.status.to_string())]);
        self.run_duration.record(took.as_secs_f64(), &[reconciler]);
    }

    pub fn dead_letter(&self) {
        self.dead_letters.add(1, &[]);
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}
