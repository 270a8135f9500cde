//! Logs, traces and metrics.

mod metrics;
pub mod trace;

use std::{env, io};

use anyhow::{Context, Result};
pub use metrics::Metrics;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::{Level, Metadata, level_filters::LevelFilter};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Dropping this sends the spans that are still buffered.
pub struct Telemetry(SdkTracerProvider);

impl Telemetry {
    /// Sets up logs and traces. `level` applies unless `RUST_LOG` is set.
    pub fn start(format: LogFormat, level: LevelFilter) -> Result<Self> {
        let wanted =
            EnvFilter::builder().with_default_directive(level.into()).from_env().context("RUST_LOG cannot be read")?;
        let is_coloured = anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never;
        let logs = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let logs = match format {
            LogFormat::Text => logs.with_ansi(is_coloured).boxed(),
            LogFormat::Json => logs.json().flatten_event(true).with_current_span(false).boxed(),
        };
        let provider = tracer_provider()?;
        let traces = tracing_opentelemetry::layer().with_tracer(provider.tracer("trueup"));
        tracing_subscriber::registry()
            .with(logs.with_filter(wanted.and(filter_fn(may_be_logged))))
            .with(traces.with_filter(filter_fn(|meta| is_ours(meta) && *meta.level() <= Level::INFO)))
            .init();
        // A panic's own text is left out, since nobody has checked it for secrets.
        std::panic::set_hook(Box::new(|panic| {
            // The YAML parser's panics are caught, and reported as faults of the file.
            if let Some(place) = panic.location().filter(|place| !place.file().contains("libyaml-safer")) {
                tracing::error!(%place, "internal error");
            }
        }));
        Ok(Self(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.0.shutdown().ok();
    }
}

fn is_ours(meta: &Metadata<'_>) -> bool {
    meta.target().starts_with("trueup")
}

/// Client libraries log requests and replies, which hold secrets, so `RUST_LOG` cannot turn them on.
fn may_be_logged(meta: &Metadata<'_>) -> bool {
    let is_exporter_warning = meta.target().starts_with("opentelemetry") && *meta.level() <= Level::WARN;
    is_ours(meta) || is_exporter_warning
}

/// With no endpoint, spans still get ids, so that every message carries a `traceparent`.
fn tracer_provider() -> Result<SdkTracerProvider> {
    let is_set = |name| env::var(name).is_ok_and(|value| !value.is_empty());
    let equals = |name, value: &str| env::var(name).is_ok_and(|found| found.eq_ignore_ascii_case(value));
    let mut resource = Resource::builder();
    if !is_set("OTEL_SERVICE_NAME") {
        resource = resource.with_service_name("trueup");
    }
    let mut provider = SdkTracerProvider::builder().with_resource(resource.build());
    let has_endpoint = is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
    let is_turned_off = equals("OTEL_SDK_DISABLED", "true") || equals("OTEL_TRACES_EXPORTER", "none");
    if has_endpoint && !is_turned_off {
        let exporter = SpanExporter::builder().with_http().build().context("bad OTEL_* settings")?;
        provider = provider.with_batch_exporter(exporter);
    }
    Ok(provider.build())
}
