//! Batches: one that succeeds or fails as a whole, and one with a result for each record.

use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Listener, Outgoing, Record, batch};

/// Like one SQL `INSERT`: an invalid row fails all of them. keylane bisects the batch until that row is isolated.
async fn insert_rows(_: (), prices: Vec<Record<i64>>) -> Result<(), Failure> {
    println!("inserting {} rows", prices.len());
    if prices.iter().any(|price| price.value < 0) {
        return Err(Failure::permanent("a row violates the constraint price >= 0"));
    }
    Ok(())
}

/// Like a search index's bulk request: it returns a result per record, and only the failed records are retried.
async fn index_documents(_: (), prices: Vec<Record<i64>>) -> Vec<Result<(), Failure>> {
    println!("indexing {} documents", prices.len());
    let is_rejected = |price: &Record<i64>| price.value % 10 == 0 && price.attempt() == 1;
    prices.iter().map(|price| if is_rejected(price) { Err("the shard is busy".into()) } else { Ok(()) }).collect()
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("prices", 1);
    for item in 1..=40 {
        kafka.send(Outgoing::to("prices").key(format!("item-{item}")).json(&if item == 13 { -1 } else { item }));
    }

    let listener = Listener::new("prices").concurrency(2).dead_letter("prices.dlq");
    let handler = batch(Json, insert_rows).max_records(16).max_wait(Duration::from_millis(20));
    let report = App::new("database", ()).listen(listener, handler).run(&kafka, kafka.caught_up("database")).await?;
    assert_eq!((report.handled, report.dead_lettered), (39, 1));
    assert_eq!(kafka.records("prices.dlq")[0].json::<i64>(), -1);

    let app = App::new("search", ()).listen(Listener::new("prices"), batch(Json, index_documents));
    let report = app.run(&kafka, kafka.caught_up("search")).await?;
    assert_eq!((report.handled, report.retried), (40, 4));
    Ok(())
}
