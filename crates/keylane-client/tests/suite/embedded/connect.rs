//! Bootstrapping, version negotiation, and finding the cluster again after a failure.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use keylane_broker::{Api, Broker, Fault};
use keylane_client::{BoxFuture, Client, Error, ErrorKind, OffsetSpec, Settings, Stream, TopicPartition, Transport};
use keylane_test_support::LogCapture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy};
use tokio::time::{Instant, sleep};
use tracing::Level;

use crate::embedded::support::connect;

/// A transport whose connections a function supplies.
struct Network<F>(F);

impl<F: Fn(&str, u16) -> io::Result<DuplexStream> + Send + Sync + 'static> Transport for Network<F> {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        Box::pin(std::future::ready(self.0(host, port).map(|pipe| Box::new(pipe) as Box<dyn Stream>)))
    }
}

async fn connect_over(
    bootstrap: &str,
    network: impl Fn(&str, u16) -> io::Result<DuplexStream> + Send + Sync + 'static,
) -> Result<Client, Error> {
    Client::connect_with(Settings::new(bootstrap)?, Arc::new(Network(network)), 1).await
}

/// A peer that responds to the first request with `bytes`, and then sends nothing.
fn spawn_peer(bytes: &'static [u8]) -> io::Result<DuplexStream> {
    let (near, mut far) = tokio::io::duplex(1024);
    tokio::spawn(async move {
        far.read_u8().await?;
        far.write_all(bytes).await?;
        tokio::io::copy(&mut far, &mut tokio::io::sink()).await
    });
    Ok(near)
}

#[tokio::test(start_paused = true)]
async fn unreachable_broker_fails_immediately_with_a_hint() {
    let started = Instant::now();
    let error = connect_over("a:1, b:2", |_, _| Err(io::ErrorKind::ConnectionRefused.into())).await.unwrap_err();
    assert_eq!((error.kind(), started.elapsed()), (ErrorKind::Unreachable, Duration::ZERO));
    assert!(error.to_string().contains("connection refused; check that Kafka runs there"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn non_kafka_peer_error_states_the_cause() {
    for (bytes, cause) in [
        (&b"HTTP/1.1 400 Bad Request"[..], "it speaks HTTP"),
        (b"\x15\x03\x03\x00\x02\x02\x50", "expects TLS"),
        (b"\xff\xff\xff\xff", "a response of 4294967295 bytes, over the limit of"),
        (b"\0\0\0\x04\0\0\0\x09", "matches no request in flight"),
        (b"\0\0\0\x05\0\0\0\0\0", "malformed response"),
        (b"\0\0\0\x40\0\0", "no response to the Kafka handshake within 10s"),
    ] {
        let error = connect_over("a:1", move |_, _| spawn_peer(bytes)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn unresponsive_bootstrap_server_delays_the_next_by_under_a_second() {
    let (broker, started) = (Broker::new(), Instant::now());
    let bootstrap = format!("silent:1, {}", broker.bootstrap());
    connect_over(
        &bootstrap,
        move |host, port| if host == "silent" { spawn_peer(b"") } else { broker.connect(host, port) },
    )
    .await
    .unwrap();
    assert!(started.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn older_api_versions_are_negotiated_and_unsupported_ones_fail() {
    let broker = Broker::builder()
        .max_version(Api::ApiVersions, 2)
        .max_version(Api::Metadata, 9)
        .max_version(Api::ListOffsets, 1)
        .build();
    broker.create_topic("t", 1);
    let client = connect(&broker, &[]).await;
    assert_eq!(client.describe_topic("t").await.unwrap().id, None);
    let error =
        client.list_offsets(&[TopicPartition::new("t", 0)], OffsetSpec::Latest).require_all().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn half_open_connection_is_replaced_after_the_request_timeout() {
    let broker = Broker::new();
    broker.create_topic("t", 1);
    let client = connect(&broker, &[("request.timeout.ms", "3000")]).await;
    broker.fail_next(Api::ListOffsets, 1, Fault::StallReply);
    let started = Instant::now();
    assert_eq!(
        client.list_offsets(&[TopicPartition::new("t", 0)], OffsetSpec::Latest).require_all().await.unwrap(),
        [0]
    );
    assert_eq!(started.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn request_to_a_frozen_broker_fails_once_the_metadata_omits_it() {
    let broker = Broker::builder().nodes(3).build();
    broker.create_topic("t", 1);
    broker.move_leader("t", 0, 1);
    let nodes = broker.clone();
    // No close ever reaches the client.
    let network = move |host: &str, port| {
        let ((near, far), node) = (tokio::io::duplex(1024), nodes.connect(host, port));
        tokio::spawn(async move {
            let (mut requests, mut responses) = tokio::io::split(far);
            if let Ok((mut from_node, mut to_node)) = node.map(tokio::io::split) {
                let _ = tokio::join!(copy(&mut requests, &mut to_node), copy(&mut from_node, &mut responses));
            }
            std::future::pending::<()>().await;
        });
        Ok(near)
    };
    let (client, partitions) =
        (connect_over(&broker.bootstrap(), network).await.unwrap(), [TopicPartition::new("t", 0)]);
    client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await.unwrap();

    broker.intercept(|request| (request.node == 1).then_some(Fault::Stall));
    let fencing = async {
        sleep(Duration::from_secs(9)).await;
        broker.move_leader("t", 0, 2);
        broker.take_down(1);
        Instant::now()
    };
    let (ends, fenced) = tokio::join!(client.list_offsets(&partitions, OffsetSpec::Latest).require_all(), fencing);
    assert_eq!(ends, Ok(vec![0]));
    assert!(fenced.elapsed() < Duration::from_secs(2), "{:?}", fenced.elapsed());
}

#[tokio::test(start_paused = true)]
async fn call_retries_through_a_short_outage_and_fails_in_a_long_one() {
    let broker = Broker::new();
    broker.create_topic("t", 1);
    let client = connect(&broker, &[]).await;
    broker.take_down(1);
    let error = client.describe_topic("t").await.unwrap_err();
    assert!(error.is_retriable() && error.to_string().contains("gave up after 60s"), "{error}");
    let repair = async {
        sleep(Duration::from_secs(30)).await;
        broker.bring_up(1);
    };
    assert!(tokio::join!(client.describe_topic("t"), repair).0.is_ok());
}

#[tokio::test(start_paused = true)]
async fn moved_cluster_is_rediscovered_and_another_cluster_id_is_rejected() {
    let cluster = |id: &str, topic| {
        let broker = Broker::builder().cluster_id(id).build();
        broker.create_topic(topic, 1);
        broker
    };
    let current_cluster = Arc::new(Mutex::new(cluster("ours", "before")));
    let shared = current_cluster.clone();
    let node = Settings::new(&shared.lock().bootstrap()).unwrap().bootstrap_servers.remove(0);
    let network = move |host: &str, _| match host {
        "bootstrap" => shared.lock().connect(&node.host, node.port),
        _ => Err(io::ErrorKind::HostUnreachable.into()),
    };
    let client = connect_over("bootstrap:1", network).await.unwrap();
    let replace = |broker| std::mem::replace(&mut *current_cluster.lock(), broker).take_down(1);

    replace(cluster("ours", "after"));
    assert!(client.describe_topic("after").await.is_ok());
    replace(cluster("theirs", "after"));
    assert_eq!(client.describe_topic("after").await.unwrap_err().kind(), ErrorKind::WrongCluster);
}

#[tokio::test(start_paused = true)]
async fn stale_metadata_is_refreshed_from_another_broker() {
    let broker = Broker::builder().nodes(3).build();
    broker.create_topic("t", 1);
    let client = connect(&broker, &[]).await;
    let partitions = [TopicPartition::new("t", 0)];
    client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await.unwrap();
    let queried_nodes = Arc::new(Mutex::new(BTreeSet::new()));
    let nodes = queried_nodes.clone();
    broker.intercept(move |request| {
        if request.api == Api::Metadata {
            nodes.lock().insert(request.node);
        }
        let is_stale = request.api == Api::ListOffsets && nodes.lock().len() < 2;
        is_stale.then_some(Fault::Error(ResponseError::NotLeaderOrFollower.code()))
    });
    assert_eq!(client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await, Ok(vec![0]));
    assert_eq!(queried_nodes.lock().len(), 2);
}

/// Relays requests and responses, and sets a throttle time of 40 s in each ListOffsets response.
async fn relay_with_throttle(mut client: DuplexStream, mut broker: DuplexStream) -> io::Result<()> {
    async fn read_frame(from: &mut DuplexStream) -> io::Result<Vec<u8>> {
        let size = from.read_u32().await?;
        let mut frame = [&size.to_be_bytes()[..], &vec![0; size as usize]].concat();
        from.read_exact(&mut frame[4..]).await.map(|_| frame)
    }
    loop {
        let request = read_frame(&mut client).await?;
        broker.write_all(&request).await?;
        let mut response = read_frame(&mut broker).await?;
        if request[4..6] == (ApiKey::ListOffsets as i16).to_be_bytes() {
            // It follows the size, the correlation id and the header's empty tags.
            response[9..13].copy_from_slice(&40_000_i32.to_be_bytes());
        }
        client.write_all(&response).await?;
    }
}

#[tokio::test(start_paused = true)]
async fn throttle_delays_the_next_request_without_a_timeout() {
    let broker = Broker::new();
    broker.create_topic("t", 1);
    let bootstrap = broker.bootstrap();
    let network = move |host: &str, port| {
        let (near, far) = tokio::io::duplex(1024);
        tokio::spawn(relay_with_throttle(far, broker.connect(host, port)?));
        Ok(near)
    };
    let (client, started) = (connect_over(&bootstrap, network).await.unwrap(), Instant::now());
    let logs = LogCapture::start(Level::WARN);
    for seconds in [0, 40] {
        client.list_offsets(&[TopicPartition::new("t", 0)], OffsetSpec::Latest).require_all().await.unwrap();
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
    assert_eq!(client.metrics().throttle_time, Duration::from_secs(80));
    assert!(logs.get_text().contains("throttled ListOffsets for 40s"), "{}", logs.get_text());
}
