//! Several kinds of event on one topic: routes by header and by predicate, and a filter. All share one order per key.

use std::sync::mpsc::{self, Sender};

use keylane::testing::TestBroker;
use keylane::{App, Bytes, Failure, Json, Listener, Outgoing, Raw, Record, Text, Unmatched, by_header, each};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Placed {
    cents: u64,
}

async fn handle_placed(log: Sender<String>, order: Record<Placed>) -> Result<(), Failure> {
    Ok(log.send(format!("placed for {} cents", order.value.cents))?)
}

async fn handle_shipped(log: Sender<String>, carrier: Record<String>) -> Result<(), Failure> {
    Ok(log.send(format!("shipped by {}", carrier.value))?)
}

async fn handle_erased(log: Sender<String>, _: Record<Option<Bytes>>) -> Result<(), Failure> {
    Ok(log.send("erased".into())?)
}

async fn audit_event(_: Sender<String>, event: Record<Option<Bytes>>) -> Result<(), Failure> {
    println!("audit: offset {}", event.offset());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("orders", 3);
    let make_event = || Outgoing::to("orders").key("order-1");
    kafka.send(make_event().header("type", "OrderPlaced").json(&Placed { cents: 1250 }));
    kafka.send(make_event().header("type", "OrderPlaced").header("dry-run", "true").value("never decoded"));
    kafka.send(make_event().header("type", "OrderViewed").value("has no route"));
    kafka.send(make_event().header("type", "\"OrderShipped\"").value("post"));
    kafka.send(make_event());

    let handler = by_header("type")
        .always(each(Raw, audit_event))
        .on("OrderPlaced", each(Json, handle_placed))
        .on("OrderShipped", each(Text, handle_shipped))
        .when(|record| record.raw_value().is_none(), each(Raw, handle_erased))
        .otherwise(Unmatched::Skip)
        .filter(|record| record.header("dry-run").is_none());
    let (log, logged) = mpsc::channel();
    App::new("shop", log).listen(Listener::new("orders"), handler).run(&kafka, kafka.caught_up("shop")).await?;

    assert_eq!(logged.try_iter().collect::<Vec<_>>(), ["placed for 1250 cents", "shipped by post", "erased"]);
    Ok(())
}
