//! Runs each call in a `tracing` span, and propagates the W3C trace context of its records.
//!
//! This is one [wrapper](crate::App::wrap), so an app that does not enable spans runs none of it.

use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::failure::Failure;
use crate::handler::Call;
use crate::record::RawRecord;
use crate::trace_context::{TRACEPARENT, TRACESTATE, TraceContext};

impl TraceContext {
    /// Parses the context in the headers of `record`.
    pub fn of(record: &RawRecord) -> Option<Self> {
        let get_text = |name| str::from_utf8(record.header(name)?).ok();
        Self::parse(get_text(TRACEPARENT)?, get_text(TRACESTATE))
    }
}

/// Returns the context of the first record, if all of `parents` belong to one trace. Without an exporter a new span id
/// would never be reported, so the context is propagated unchanged.
pub(crate) fn select_shared_context(_: &Span, parents: &[TraceContext]) -> Option<TraceContext> {
    let (first, others) = parents.split_first()?;
    others.iter().all(|other| other.trace_id() == first.trace_id()).then(|| first.clone())
}

/// Runs a call in a span whose fields follow OpenTelemetry's conventions for messaging.
pub(crate) fn run_in_span<L>(call: Call, link: &L) -> impl Future<Output = Result<(), Failure>> + use<L>
where
    L: Fn(&Span, &[TraceContext]) -> Option<TraceContext>,
{
    let (record, record_count) = (call.record(), call.records().len());
    let span = tracing::info_span!(
        parent: None,
        "process",
        otel.name = %format_args!("process {}", record.topic()),
        otel.kind = "consumer",
        otel.status_code = Empty,
        messaging.system = "kafka",
        messaging.consumer.group.name = record.group(),
        messaging.destination.name = record.topic(),
        messaging.destination.partition.id = %record.partition(),
        messaging.kafka.offset = record.offset(),
        messaging.batch.message_count = (record_count > 1).then_some(record_count as i64),
        attempt = i64::from(record.attempt()),
        trace_id = Empty,
        "error.type" = Empty,
    );
    let parents: Vec<_> = call.records().iter().filter_map(TraceContext::of).collect();
    let context = link(&span, &parents);
    span.record("trace_id", context.as_ref().map(TraceContext::trace_id));
    async move {
        let result = TraceContext::scope(context, call.run()).instrument(span.clone()).await;
        if let Err(failure) = &result {
            span.record("otel.status_code", "ERROR").record("error.type", failure.cause());
        }
        result
    }
}
