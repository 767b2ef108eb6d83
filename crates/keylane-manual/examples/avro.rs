//! Avro with schemas from a registry, through `schema_registry_converter`.
//!
//! A registry that is down is an outage: records wait for it and consume no attempts. A bad record is dead-lettered.

use std::io;
use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Decoder, Failure, Field, Listener, Outgoing, Record, Retry, each};
use schema_registry_converter::async_impl::avro::AvroDecoder;
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

const SCHEMA: &str = r#"{"type": "record", "name": "Heartbeat", "fields": [{"name": "beat", "type": "long"}]}"#;
const FAILED_REQUESTS: u64 = 3;

struct Avro(AvroDecoder);

impl<T: DeserializeOwned> Decoder<T> for Avro {
    async fn decode(&self, field: Field<'_>) -> Result<T, Failure> {
        match self.0.decode(Some(field.required()?)).await {
            Ok(decoded) => Ok(apache_avro::from_value(&decoded.value)?),
            Err(error) if error.retriable => Err(Failure::outage(error)),
            Err(error) => Err(error.into()),
        }
    }
}

#[derive(Deserialize)]
struct Heartbeat {
    beat: i64,
}

async fn check_heartbeat(_: (), heartbeat: Record<Heartbeat>) -> Result<(), Failure> {
    println!("beat {} on attempt {}", heartbeat.value.beat, heartbeat.attempt());
    assert_eq!((heartbeat.value.beat, heartbeat.attempt()), (21, 1));
    Ok(())
}

/// A fake registry that fails `FAILED_REQUESTS` requests, and then serves one schema.
async fn serve_registry(listener: TcpListener) -> io::Result<()> {
    let body = serde_json::json!({ "schema": SCHEMA }).to_string();
    for request in 0.. {
        let (mut socket, _) = listener.accept().await?;
        let mut head = BufReader::new(&mut socket).lines();
        while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
        let (status, body) = if request < FAILED_REQUESTS { ("503 Unavailable", "") } else { ("200 OK", &*body) };
        let reply = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        socket.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let settings = SrSettings::new_builder(format!("http://{}", socket.local_addr()?)).no_proxy().build()?;
    tokio::spawn(serve_registry(socket));

    let kafka = TestBroker::new().topic("heartbeats", 1);
    // A zero, the schema's id in four bytes, and 21 as Avro writes it.
    kafka.send(Outgoing::to("heartbeats").value([0, 0, 0, 0, 1, 42]));
    kafka.send(Outgoing::to("heartbeats").value("not Avro"));

    let retry = Retry::attempts(2).backoff(Duration::from_millis(250));
    let listener = Listener::new("heartbeats").retry(retry).dead_letter("heartbeats.dlq");
    let report = App::new("monitor", ())
        .listen(listener, each(Avro(AvroDecoder::new(settings)), check_heartbeat))
        .on_failure(|_, failure, next_step| println!("{next_step:?}: {failure}"))
        .run(&kafka, kafka.caught_up("monitor"))
        .await?;

    assert_eq!((report.handled, report.retried, report.dead_lettered), (1, FAILED_REQUESTS, 1));
    Ok(())
}
