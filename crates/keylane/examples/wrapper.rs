//! Wrappers run around every call of an app: here one times it, and one sets a tenant's context.

use std::sync::mpsc::{self, Sender};

use keylane::testing::TestBroker;
use keylane::{App, Call, Failure, Listener, Outgoing, Record, ResultExt, Text, each};
use tokio::time::Instant;

tokio::task_local! {
    static TENANT: String;
}

async fn measure_call<S>(_: S, call: Call) -> Result<(), Failure> {
    let (offset, started_at) = (call.record().offset(), Instant::now());
    let result = call.run().await;
    println!("offset {offset} took {:?}: {result:?}", started_at.elapsed());
    result
}

async fn run_as_tenant<S>(_: S, call: Call) -> Result<(), Failure> {
    let tenant = call.record().header("tenant").ok_or("the record has no tenant").permanent()?;
    TENANT.scope(String::from_utf8_lossy(tenant).into_owned(), call.run()).await
}

async fn store_note(table: Sender<String>, note: Record<String>) -> Result<(), Failure> {
    Ok(table.send(format!("{}: {}", TENANT.get(), note.value))?)
}

#[tokio::main]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("notes", 1);
    kafka.send(Outgoing::to("notes").header("tenant", "acme").value("order more anvils"));
    kafka.send(Outgoing::to("notes").value("whose is this?"));

    let (table, rows) = mpsc::channel();
    let report = App::new("notes", table)
        .wrap(measure_call)
        .wrap(run_as_tenant)
        .listen(Listener::new("notes").dead_letter("notes.dlq"), each(Text, store_note))
        .run(&kafka, kafka.caught_up("notes"))
        .await?;

    assert_eq!(rows.try_iter().collect::<Vec<_>>(), ["acme: order more anvils"]);
    assert_eq!(report.dead_lettered, 1);
    Ok(())
}
