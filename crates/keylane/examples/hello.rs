//! The smallest app. On real Kafka, the last call is `app.run("localhost:9092", keylane::signal())`.

use keylane::testing::TestBroker;
use keylane::{App, Failure, Listener, Outgoing, Record, Text, each};

async fn greet(_: (), name: Record<String>) -> Result<(), Failure> {
    println!("hello, {}", name.value);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("names", 1);
    kafka.send(Outgoing::to("names").value("world"));

    let app = App::new("greeter", ()).listen(Listener::new("names"), each(Text, greet));
    let report = app.run(&kafka, kafka.caught_up("greeter")).await?;
    assert_eq!(report.handled, 1);
    Ok(())
}
