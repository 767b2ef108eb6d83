//! Exports a span for each call over OTLP, as a child of the span that produced the record.
//!
//! `cargo run --example opentelemetry -- localhost:9092` reads `orders` and publishes to `invoices`. The spans go to
//! `OTEL_EXPORTER_OTLP_ENDPOINT`, which is `http://localhost:4318` unless set.

use std::collections::HashMap;

use keylane::{App, Failure, Listener, Outgoing, Record, Text, TraceContext, each};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Makes the call's span a child of its record's, and returns the span's own context for what the handler sends.
fn link_span(span: &Span, parents: &[TraceContext]) -> Option<TraceContext> {
    let propagator = TraceContextPropagator::new();
    let extract = |parent: &TraceContext| {
        let headers: HashMap<String, String> =
            parent.headers().map(|(name, value)| (name.into(), value.into())).collect();
        propagator.extract(&headers)
    };
    match parents {
        [parent] => span.set_parent(extract(parent)).ok()?,
        // A span has one parent, so a batch links to each of its records.
        _ => {
            for parent in parents {
                span.add_link(extract(parent).span().span_context().clone());
            }
        }
    }
    let mut headers = HashMap::new();
    propagator.inject_context(&span.context(), &mut headers);
    TraceContext::parse(headers.get("traceparent")?, headers.get("tracestate").map(String::as_str))
}

async fn publish_invoice(_: (), order: Record<String>) -> Result<(), Failure> {
    order.producer().send(Outgoing::to("invoices").value(format!("invoice for {}", order.value))).await?;
    Ok(())
}

fn build_traced_app(provider: &SdkTracerProvider) -> App<()> {
    // The client's spans last as long as a membership, and belong to no record's trace.
    let exported = Targets::new().with_default(LevelFilter::INFO).with_target("keylane_client", LevelFilter::OFF);
    let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("keylane")).with_filter(exported);
    tracing_subscriber::registry().with(LevelFilter::INFO).with(tracing_subscriber::fmt::layer()).with(spans).init();
    App::new("invoicing", ()).spans_with(link_span).listen(Listener::new("orders"), each(Text, publish_invoice))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name("invoicing").build())
        .with_batch_exporter(opentelemetry_otlp::SpanExporter::builder().with_http().build()?)
        .build();
    let brokers = std::env::args().nth(1).unwrap_or_else(|| "localhost:9092".into());
    let result = build_traced_app(&provider).run(brokers, keylane::signal()).await;
    provider.shutdown()?;
    println!("{}", result?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use keylane::testing::TestBroker;
    use opentelemetry::trace::SpanKind;
    use opentelemetry_sdk::trace::InMemorySpanExporter;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn exported_span_is_child_of_the_order_and_parent_of_the_invoice() {
        let (trace_id, parent_id) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        let kafka = TestBroker::new().topic("orders", 1).topic("invoices", 1);
        kafka
            .send(Outgoing::to("orders").value("a hat").header("traceparent", format!("00-{trace_id}-{parent_id}-01")));
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        build_traced_app(&provider).run(&kafka, kafka.caught_up("invoicing")).await.unwrap();

        let [span] = &exporter.get_finished_spans().unwrap()[..] else { panic!("one call is one span") };
        assert_eq!((&*span.name, &span.span_kind), ("process orders", &SpanKind::Consumer));
        assert_eq!(span.parent_span_id.to_string(), parent_id);
        let propagated = format!("00-{trace_id}-{}-01", span.span_context.span_id());
        assert_eq!(kafka.records("invoices")[0].header("traceparent"), Some(propagated.as_bytes()));
    }
}
