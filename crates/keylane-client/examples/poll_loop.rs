//! Prints a topic as a member of a group, and commits after each poll. Ctrl-C stops it cleanly.
//!
//! `cargo run -p keylane-client --example poll_loop -- localhost:9092 orders`

use std::time::Duration;

use keylane_client::{Client, Consumer, Settings, Subscription};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [servers, topic] = &arguments[..] else { return Err("usage: poll_loop HOST:PORT TOPIC".into()) };

    let mut settings = Settings::new(servers)?;
    settings.set("group.id", "poll-loop")?;
    settings.set("enable.auto.commit", "false")?;
    let client = Client::connect(settings).await?;
    let mut consumer = Consumer::subscribe(&client, Subscription::Topics(vec![topic.clone()]))?;

    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let records = tokio::select! {
            biased;
            _ = &mut interrupt => return Ok(consumer.close().await?),
            records = consumer.poll(Duration::from_secs(1)) => records?,
        };
        if let Some(change) = records.change() {
            eprintln!("{change:?}");
        }
        if records.is_empty() {
            continue;
        }
        for record in records {
            let value = String::from_utf8_lossy(record.value().unwrap_or_default());
            println!("{} {} {value}", record.partition(), record.offset());
        }
        consumer.commit_async();
    }
}
