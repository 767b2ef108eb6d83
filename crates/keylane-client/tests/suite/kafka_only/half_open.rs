//! Connections that stay open but stop delivering responses, during a fetch and during a handshake.

use std::io;
use std::sync::Arc;

use futures_util::future::try_join_all;
use keylane_client::{
    BoxFuture, Client, Message, NewTopic, Producer, Settings, Stream, Tcp, TopicPartition, Transport,
};
use keylane_test_support::{get_kafka_bootstrap, make_unique_name};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, copy, duplex, split};

use crate::kafka_only::support::connect;
use crate::shared::fetch_fixture::FetchFixture;

/// Only a connection that fetches is sent this much.
const MID_FETCH_BYTES: u64 = 300_000;
const MID_HANDSHAKE_BYTES: u64 = 20;

/// TCP whose first long connection stalls, and the next new one too. It lists after how many bytes each did.
#[derive(Default)]
struct StallingTcp(Arc<Mutex<Vec<u64>>>);

impl Transport for StallingTcp {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (socket, stalls) = (Tcp.connect(host, port), self.0.clone());
        let allowed = [MID_FETCH_BYTES, MID_HANDSHAKE_BYTES].get(stalls.lock().len()).copied().unwrap_or(u64::MAX);
        Box::pin(async move {
            let (near, far) = duplex(1 << 16);
            let ((responses, mut to_broker), (mut requests, mut to_client)) = (split(socket.await?), split(far));
            let responding = async move {
                if copy(&mut responses.take(allowed), &mut to_client).await.is_ok_and(|bytes| bytes == allowed) {
                    stalls.lock().push(allowed);
                    std::future::pending::<()>().await;
                }
            };
            tokio::spawn(async move {
                tokio::select! {
                    _ = copy(&mut requests, &mut to_broker) => {}
                    () = responding => {}
                }
            });
            Ok(Box::new(near) as Box<dyn Stream>)
        })
    }
}

#[tokio::test]
async fn stalls_during_a_fetch_and_a_handshake_cause_no_loss_or_duplicates() {
    let (writer, topic) =
        (connect(&[("batch.size", "16384"), ("compression.type", "none")]).await, make_unique_name("stall"));
    writer.admin().create_topic(&NewTopic::new(&topic).partitions(1)).await.unwrap();
    let records = Vec::from_iter((0..600).map(|offset: i64| (offset, format!("{offset:01000}").into_bytes())));
    let (producer, mut deliveries) = (Producer::new(&writer), Vec::new());
    for (_, value) in &records {
        deliveries.push(producer.send(Message::new(&topic).value(value)).await.unwrap());
    }
    try_join_all(deliveries).await.unwrap();

    let mut settings = Settings::new(&get_kafka_bootstrap()).unwrap();
    settings.set("request.timeout.ms", "8000").unwrap();
    settings.set("max.partition.fetch.bytes", "50000").unwrap();
    let network = Arc::new(StallingTcp::default());
    let client = Client::connect_with(settings, network.clone(), 1).await.unwrap();
    assert!(FetchFixture::new(&client, 1 << 20).read_to_end(&TopicPartition::new(topic, 0), 0).await.0 == records);
    assert!(network.0.lock().starts_with(&[MID_FETCH_BYTES, MID_HANDSHAKE_BYTES]));
}
