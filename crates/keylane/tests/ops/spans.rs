//! Propagation of a record's trace context to the records that its handler sends.

use keylane::testing::TestBroker;
use keylane::{App, Failure, Listener, Outgoing, Record, Text, TraceContext, batch, blocking, each};

const INCOMING: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const EXPORTED: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
const OTHER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";

fn create_broker(traceparents: &[&str]) -> TestBroker {
    let kafka = TestBroker::new().topic("orders", 1).topic("invoices", 1);
    for (index, traceparent) in traceparents.iter().enumerate() {
        let order = Outgoing::to("orders").key(index.to_string()).value("order");
        kafka.send(order.raw_header("traceparent", *traceparent).raw_header("tracestate", "shop=1"));
    }
    kafka
}

fn read_header_values(kafka: &TestBroker, topic: &str, name: &str) -> Vec<String> {
    let records = kafka.records(topic);
    records.iter().map(|record| String::from_utf8_lossy(record.header(name).unwrap_or_default()).into()).collect()
}

/// Publishes one record in the call's trace and one in another trace, and then fails permanently.
async fn publish_invoices((): (), order: Record<String>) -> Result<(), Failure> {
    order
        .producer()
        .send_all([Outgoing::to("invoices"), Outgoing::to("invoices").header("traceparent", OTHER)])
        .await?;
    Err(Failure::permanent("out of stock"))
}

async fn run_app(kafka: &TestBroker, app: App<()>) {
    let app = app.listen(Listener::new("orders").dead_letter("orders.dlq"), each(Text, publish_invoices));
    app.run(kafka, kafka.caught_up("shop")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn context_propagates_to_published_records_and_dead_letters() {
    let kafka = create_broker(&[INCOMING]);
    run_app(&kafka, App::new("shop", ()).spans()).await;
    assert_eq!(read_header_values(&kafka, "invoices", "traceparent"), [INCOMING, OTHER]);
    assert_eq!(read_header_values(&kafka, "invoices", "tracestate"), ["shop=1", ""]);
    assert_eq!(read_header_values(&kafka, "orders.dlq", "traceparent"), [INCOMING]);
}

#[tokio::test(start_paused = true)]
async fn context_is_not_propagated_by_default_or_from_an_invalid_header() {
    for (traceparent, app) in [(INCOMING, App::new("shop", ())), ("nonsense", App::new("shop", ()).spans())] {
        let kafka = create_broker(&[traceparent]);
        run_app(&kafka, app).await;
        assert_eq!(read_header_values(&kafka, "invoices", "traceparent"), ["", OTHER]);
    }
}

#[tokio::test(start_paused = true)]
async fn exporter_span_becomes_the_parent_of_published_records() {
    let kafka = create_broker(&[INCOMING]);
    let app = App::new("shop", ()).spans_with(|_, parents| {
        assert_eq!(parents, [TraceContext::parse(INCOMING, Some("shop=1")).unwrap()]);
        TraceContext::parse(EXPORTED, None)
    });
    run_app(&kafka, app).await;
    assert_eq!(read_header_values(&kafka, "invoices", "traceparent"), [EXPORTED, OTHER]);
}

#[tokio::test(start_paused = true)]
async fn batch_from_several_traces_has_no_parent_trace() {
    for (traceparents, expected) in [([INCOMING, EXPORTED], INCOMING), ([INCOMING, OTHER], "")] {
        let kafka = create_broker(&traceparents);
        let publish_summary = async |(), orders: Vec<Record<String>>| -> Result<(), Failure> {
            orders[0].producer().send(Outgoing::to("invoices")).await?;
            Ok(())
        };
        let app =
            App::new("shop", ()).spans().listen(Listener::new("orders"), batch(Text, publish_summary).max_records(2));
        app.run(&kafka, kafka.caught_up("shop")).await.unwrap();
        assert_eq!(read_header_values(&kafka, "invoices", "traceparent"), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn blocking_handler_has_the_context_on_its_thread() {
    let kafka = create_broker(&[INCOMING]);
    let assert_context = |(), order: Record<String>| {
        assert_eq!(TraceContext::current(), TraceContext::of(&order));
        Ok(())
    };
    let app = App::new("shop", ()).spans().listen(Listener::new("orders"), blocking(Text, assert_context));
    assert_eq!(app.run(&kafka, kafka.calls_ended(1)).await.unwrap().handled, 1);
}
