//! Carries a trace from one process to the next, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::{TraceId, propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub const HEADER: &str = "traceparent";

/// The header's value for the current span.
pub fn current() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(HEADER)
}

pub fn current_id() -> Option<String> {
    let id = Span::current().context().span().span_context().trace_id();
    (id != TraceId::INVALID).then(|| id.to_string())
}

/// Makes `span`, which has not been entered yet, a child of the span that a header names.
pub fn continued(span: Span, header: Option<&str>) -> Span {
    if let Some(value) = header {
        let carrier = HashMap::from([(HEADER.to_owned(), value.to_owned())]);
        span.set_parent(TraceContextPropagator::new().extract(&carrier)).ok();
    }
    span
}
