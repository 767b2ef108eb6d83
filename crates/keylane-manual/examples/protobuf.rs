//! Protobuf through `prost`. The message is derived here; `prost-build` generates the same from a `.proto` file.

use keylane::testing::TestBroker;
use keylane::{App, Failure, Listener, Outgoing, Record, decode_with, each};
use prost::Message;

#[derive(Message)]
struct Reading {
    #[prost(string, tag = "1")]
    sensor: String,
    #[prost(sint32, tag = "2")]
    celsius: i32,
}

async fn print_reading(_: (), reading: Record<Reading>) -> Result<(), Failure> {
    println!("{}: {} °C", reading.value.sensor, reading.value.celsius);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("readings", 1);
    let encoded = Reading { sensor: "roof".into(), celsius: -4 }.encode_to_vec();
    let truncated = encoded[..3].to_vec();
    kafka.send(Outgoing::to("readings").value(encoded));
    kafka.send(Outgoing::to("readings").value(truncated.clone()));

    let protobuf = decode_with(|bytes| Reading::decode(bytes));
    let report = App::new("weather", ())
        .listen(Listener::new("readings").dead_letter("readings.dlq"), each(protobuf, print_reading))
        .on_failure(|_, failure, _| println!("{failure}"))
        .run(&kafka, kafka.caught_up("weather"))
        .await?;

    assert_eq!((report.handled, report.retried, report.dead_lettered), (1, 0, 1));
    assert_eq!(kafka.records("readings.dlq")[0].value, Some(truncated));
    Ok(())
}
