//! Publishing, from a standalone producer and from a handler.

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Listener, Outgoing, Producer, Record, Settings, each};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Purchase {
    quantity: u64,
    unit_cents: u64,
}

/// The purchase is finished only after Kafka has acknowledged its invoice.
async fn publish_invoice(_: (), purchase: Record<Purchase>) -> Result<(), Failure> {
    let cents = purchase.value.quantity * purchase.value.unit_cents;
    // A crash can repeat a call. The record's id is the same then, so a reader can drop the second invoice.
    purchase.producer().send(Outgoing::to("invoices").key(purchase.id()).json(&cents)).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("purchases", 3).topic("invoices", 3);

    let mut settings = Settings::default();
    settings.set("compression.type", "lz4")?;
    let producer = Producer::connect_with(&kafka, settings).await?;
    let make_purchase = |quantity: u64| {
        let value = Purchase { quantity, unit_cents: 100 };
        Outgoing::to("purchases").key(format!("customer-{quantity}")).header("type", "Purchase").json(&value)
    };
    for delivered in producer.send_all((1..=4).map(make_purchase)).await? {
        println!("stored at offset {} of partition {}", delivered.offset, delivered.partition);
    }

    let app = App::new("billing", ()).listen(Listener::new("purchases"), each(Json, publish_invoice));
    app.run(&kafka, kafka.caught_up("billing")).await?;
    assert_eq!(kafka.records("invoices").iter().map(|invoice| invoice.json::<u64>()).sum::<u64>(), 1000);
    Ok(())
}
