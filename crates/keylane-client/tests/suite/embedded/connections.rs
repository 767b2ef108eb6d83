//! Connections on an unreliable network: idle drops, partitions, several IP addresses and wrong routes.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use keylane_broker::{Api, Broker, Fault};
use keylane_client::{
    Address, BoxFuture, Client, Consumer, ErrorKind, Message, OffsetSpec, Producer, Result, Settings, Stream,
    TopicPartition, Transport,
};
use keylane_test_support::LogCapture;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::time::{sleep, timeout};
use tracing::Level;

use crate::embedded::support::connect;

/// What happens to a connect.
enum Route {
    Open(io::Result<DuplexStream>),
    DropPackets,
}

/// The host `multi` has the addresses `first` and `second`, and `unknown` has none.
struct Network<F>(F);

impl<F: Fn(&str, u16) -> Route + Send + Sync + 'static> Transport for Network<F> {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        match self.0(host, port) {
            Route::Open(pipe) => std::future::ready(pipe.map(|pipe| Box::new(pipe) as Box<dyn Stream>)).boxed(),
            Route::DropPackets => std::future::pending().boxed(),
        }
    }

    fn resolve_host(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        let ips = match host {
            "multi" => Ok(vec!["first".to_owned(), "second".to_owned()]),
            "unknown" => Err(io::Error::other("name not known")),
            _ => Ok(vec![host.to_owned()]),
        };
        std::future::ready(ips).boxed()
    }
}

async fn connect_over(bootstrap: &str, route: impl Fn(&str, u16) -> Route + Send + Sync + 'static) -> Result<Client> {
    Client::connect_with(Settings::new(bootstrap)?, Arc::new(Network(route)), 1).await
}

fn create_broker(node_count: i32) -> Broker {
    let broker = Broker::builder().nodes(node_count).build();
    broker.create_topic("t", 1);
    broker.move_leader("t", 0, 1);
    broker
}

fn connect_to_node(broker: &Broker, node_index: usize) -> Route {
    let address = Address::parse_list(&broker.bootstrap()).unwrap().remove(node_index);
    Route::Open(broker.connect(&address.host, address.port))
}

async fn get_end_offset(client: &Client) -> Result<i64> {
    Ok(client.list_offsets(&[TopicPartition::new("t", 0)], OffsetSpec::Latest).require_all().await?[0])
}

async fn write_record(producer: &Producer) {
    producer.send(Message::new("t").value("v")).await.unwrap().await.unwrap();
}

async fn assert_completes_within<T>(seconds: u64, future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(seconds), future).await.expect("timed out")
}

#[tokio::test(start_paused = true)]
async fn dropped_idle_connections_are_replaced_without_loss_or_duplicates() {
    for acks in ["all", "1", "0"] {
        let broker = create_broker(1);
        let client = connect(&broker, &[("acks", acks)]).await;
        let producer = Producer::new(&client);
        write_record(&producer).await;
        sleep(Duration::from_secs(5)).await;
        broker.drop_connections_silently(1);
        assert_completes_within(3, write_record(&producer)).await;
        sleep(Duration::from_secs(5)).await;
        broker.drop_connections_silently(1);
        assert_eq!(assert_completes_within(3, get_end_offset(&client)).await, Ok(2), "acks={acks}");
    }
}

#[tokio::test(start_paused = true)]
async fn healthy_idle_connection_is_reused_until_max_idle() {
    for (max_idle_ms, expected_open_count) in [("20000", 0), ("-1", 1), ("0", 1)] {
        let properties = [("connections.max.idle.ms", max_idle_ms), ("metadata.max.age.ms", "600000")];
        let client = connect(&create_broker(1), &properties).await;
        for _ in 0..3 {
            sleep(Duration::from_secs(15)).await;
            get_end_offset(&client).await.unwrap();
        }
        assert_eq!(client.metrics().successful_connects, 1);
        sleep(Duration::from_secs(25)).await;
        assert_eq!(client.metrics().open_connections, expected_open_count, "max_idle_ms={max_idle_ms}");
        assert_eq!(get_end_offset(&client).await, Ok(0));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_response_does_not_close_the_connection() {
    let broker = create_broker(1);
    let client = connect(&broker, &[("connections.max.idle.ms", "1000"), ("enable.idempotence", "false")]).await;
    broker.fail_next(Api::Produce, 1, Fault::Delay(Duration::from_secs(20)));
    write_record(&Producer::new(&client)).await;
    assert_eq!(client.metrics().request_latency["Produce"].sum, Duration::from_secs(20));
}

#[tokio::test(start_paused = true)]
async fn connection_dropped_silently_while_in_use_is_replaced() {
    let broker = create_broker(1);
    let client = connect(&broker, &[]).await;
    let mut consumer = Consumer::assign_at(&client, [(TopicPartition::new("t", 0), 0)]);
    for offset in 0..4 {
        assert!(consumer.poll(Duration::from_secs(2)).await.unwrap().is_empty());
        broker.drop_connections_silently(1);
        write_record(&Producer::new(&connect(&broker, &[]).await)).await;
        assert_eq!(assert_completes_within(3, consumer.next()).await.unwrap().unwrap().offset(), offset);
    }
}

#[tokio::test(start_paused = true)]
async fn admin_request_is_repeated_early_once_another_connection_is_found_dropped() {
    let broker = create_broker(1);
    let client = connect(&broker, &[]).await;
    let mut consumer = Consumer::assign_at(&client, [(TopicPartition::new("t", 0), 0)]);
    assert!(consumer.poll(Duration::from_secs(2)).await.unwrap().is_empty());
    let admin = client.admin();
    admin.describe_topic_configs("t").await.unwrap();
    broker.drop_connections_silently(1);
    write_record(&Producer::new(&connect(&broker, &[]).await)).await;
    let requests = async { tokio::join!(admin.describe_topic_configs("t"), consumer.next()) };
    let (configs, record) = assert_completes_within(3, requests).await;
    assert!(!configs.unwrap().is_empty());
    assert_eq!(record.unwrap().unwrap().offset(), 0);
}

#[tokio::test(start_paused = true)]
async fn connection_dropped_silently_within_a_response_is_replaced() {
    const FORWARDED_BYTES: u64 = 50_000;
    let broker = create_broker(1);
    let producer = Producer::new(&connect(&broker, &[]).await);
    producer.send(Message::new("t").value(&vec![7; 100_000])).await.unwrap().await.unwrap();
    let (nodes, has_dropped) = (broker.clone(), Arc::new(AtomicBool::new(false)));
    let route = move |host: &str, port| {
        let (client_side, proxy_side) = tokio::io::duplex(1024);
        let (mut requests, mut to_client) = tokio::io::split(proxy_side);
        let (mut responses, mut to_broker) = tokio::io::split(nodes.connect(host, port).unwrap());
        tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_broker).await });
        let has_dropped = has_dropped.clone();
        tokio::spawn(async move {
            let byte_count = tokio::io::copy(&mut (&mut responses).take(FORWARDED_BYTES), &mut to_client).await?;
            if byte_count == FORWARDED_BYTES && !has_dropped.swap(true, Ordering::Relaxed) {
                return std::future::pending().await;
            }
            tokio::io::copy(&mut responses, &mut to_client).await
        });
        Route::Open(Ok(client_side))
    };
    let client = connect_over(&broker.bootstrap(), route).await.unwrap();
    assert_eq!(assert_completes_within(4, read_first_offset(&client)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn consistently_slow_request_completes() {
    let broker = create_broker(1);
    let client = connect(&broker, &[]).await;
    write_record(&Producer::new(&client)).await;
    broker.fail_next(Api::Fetch, usize::MAX, Fault::Delay(Duration::from_secs(7)));
    assert_eq!(assert_completes_within(15, read_first_offset(&client)).await, 0);
    assert_eq!(assert_completes_within(8, read_first_offset(&client)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn requests_resume_promptly_after_a_network_partition() {
    for partition_seconds in 5..25 {
        let broker = create_broker(1);
        let is_partitioned = Arc::new(AtomicBool::new(false));
        let (nodes, drops_packets) = (broker.clone(), is_partitioned.clone());
        let route = move |_: &str, _| match drops_packets.load(Ordering::Relaxed) {
            true => Route::DropPackets,
            false => connect_to_node(&nodes, 0),
        };
        let producer = Producer::new(&connect_over(&broker.bootstrap(), route).await.unwrap());
        write_record(&producer).await;
        is_partitioned.store(true, Ordering::Relaxed);
        broker.drop_connections_silently(1);
        let repair = async {
            sleep(Duration::from_secs(partition_seconds)).await;
            is_partitioned.store(false, Ordering::Relaxed);
        };
        assert_completes_within(partition_seconds + 3, async { tokio::join!(write_record(&producer), repair) }).await;
    }
}

#[tokio::test(start_paused = true)]
async fn next_ip_address_is_tried_if_one_drops_packets() {
    let broker = create_broker(1);
    let route = move |ip: &str, _| if ip == "first" { Route::DropPackets } else { connect_to_node(&broker, 0) };
    assert_completes_within(1, connect_over("multi:1", route)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn next_ip_address_is_tried_if_one_accepts_but_never_responds() {
    let (broker, silent_broker) = (create_broker(1), create_broker(1));
    silent_broker.intercept(|_| Some(Fault::Stall));
    let route = move |ip: &str, _| connect_to_node(if ip == "first" { &silent_broker } else { &broker }, 0);
    assert_completes_within(11, connect_over("multi:1", route)).await.unwrap();
}

/// A client for which node 1's address leads to node 2, until the returned flag is cleared.
async fn connect_with_wrong_route(broker: &Broker) -> (Client, Arc<AtomicBool>) {
    let is_misrouted = Arc::new(AtomicBool::new(true));
    let (nodes, flag) = (broker.clone(), is_misrouted.clone());
    let route = move |host: &str, port| match flag.load(Ordering::Relaxed) {
        true => connect_to_node(&nodes, 1),
        false => Route::Open(nodes.connect(host, port)),
    };
    (connect_over(&broker.bootstrap(), route).await.unwrap(), is_misrouted)
}

async fn assert_recovers_from_wrong_route<T>(is_misrouted: &AtomicBool, operation: impl Future<Output = T>) -> T {
    let mut operation = std::pin::pin!(operation);
    assert!(timeout(Duration::from_millis(500), &mut operation).await.is_err());
    is_misrouted.store(false, Ordering::Relaxed);
    assert_completes_within(5, operation).await
}

#[tokio::test(start_paused = true)]
async fn shared_connection_to_the_wrong_broker_is_replaced() {
    let (client, is_misrouted) = connect_with_wrong_route(&create_broker(2)).await;
    assert_eq!(assert_recovers_from_wrong_route(&is_misrouted, get_end_offset(&client)).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn produce_connection_to_the_wrong_broker_is_replaced() {
    let broker = create_broker(2);
    let (client, is_misrouted) = connect_with_wrong_route(&broker).await;
    assert_recovers_from_wrong_route(&is_misrouted, write_record(&Producer::new(&client))).await;
    assert_eq!(broker.end_offset("t", 0), 1);
}

#[tokio::test(start_paused = true)]
async fn fetch_connection_to_the_wrong_broker_is_replaced() {
    let broker = create_broker(2);
    write_record(&Producer::new(&connect(&broker, &[]).await)).await;
    let (client, is_misrouted) = connect_with_wrong_route(&broker).await;
    assert_eq!(assert_recovers_from_wrong_route(&is_misrouted, read_first_offset(&client)).await, 0);
}

async fn read_first_offset(client: &Client) -> i64 {
    let mut consumer = Consumer::assign_at(client, [(TopicPartition::new("t", 0), 0)]);
    consumer.next().await.unwrap().unwrap().offset()
}

#[tokio::test(start_paused = true)]
async fn occasional_leader_errors_keep_the_connection() {
    let broker = create_broker(1);
    let client = connect(&broker, &[]).await;
    for _ in 0..5 {
        broker.fail_next(Api::ListOffsets, 2, Fault::Error(ResponseError::NotLeaderOrFollower.code()));
        get_end_offset(&client).await.unwrap();
        sleep(Duration::from_secs(10)).await;
    }
    assert_eq!(client.metrics().successful_connects, 1);
}

#[tokio::test(start_paused = true)]
async fn broker_without_leader_epochs_or_fetch_sessions_works() {
    for (metadata_version, fetch_version) in [(4, 4), (5, 6)] {
        let broker = Broker::builder()
            .max_version(Api::Metadata, metadata_version)
            .max_version(Api::Fetch, fetch_version)
            .max_version(Api::ListOffsets, 2)
            .build();
        broker.create_topic("t", 1);
        let client = connect(&broker, &[("client.rack", "a")]).await;
        write_record(&Producer::new(&client)).await;
        assert_eq!(get_end_offset(&client).await, Ok(1));
        assert_eq!(assert_completes_within(5, read_first_offset(&client)).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn connect_error_has_the_address_and_the_source() {
    let refuse = |_: &str, _| Route::Open(Err(io::ErrorKind::ConnectionRefused.into()));
    let error = connect_over("a:1", refuse).await.unwrap_err();
    assert_eq!(error.broker_address().unwrap().to_string(), "a:1");
    let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::ConnectionRefused);

    let error = connect_over("unknown:1", refuse).await.unwrap_err();
    assert!(error.to_string().contains("unknown:1: DNS lookup of unknown failed: name not known"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn unreachable_advertised_address_is_logged_once_within_seconds() {
    let refuse: fn() -> Route = || Route::Open(Err(io::ErrorKind::ConnectionRefused.into()));
    for (fail, cause) in
        [(refuse, "connection refused"), (|| Route::DropPackets, "no response to the TCP connect within 3s")]
    {
        let logs = LogCapture::start(Level::WARN);
        let broker = create_broker(1);
        let advertised = broker.bootstrap();
        let route = move |host: &str, _| if host == "bootstrap" { connect_to_node(&broker, 0) } else { fail() };
        let client = connect_over("bootstrap:1", route).await.unwrap();
        let expected = format!("{advertised}: {cause}; if that broker is up, check its advertised.listeners");
        for seconds in [4, 20] {
            assert!(timeout(Duration::from_secs(seconds), get_end_offset(&client)).await.is_err());
            assert_eq!(logs.get_text().matches(&expected).count(), 1, "{}", logs.get_text());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_count_latency_bytes_and_connections() {
    let broker = create_broker(1);
    let client = connect(&broker, &[]).await;
    broker.fail_next(Api::Produce, 1, Fault::Delay(Duration::from_millis(200)));
    let producer = Producer::new(&client);
    producer.send(Message::new("t").value(&vec![7; 100_000])).await.unwrap().await.unwrap();
    read_first_offset(&client).await;
    let metrics = client.metrics();
    let latency = &metrics.request_latency["Produce"];
    assert_eq!((latency.counts.iter().sum::<u64>(), latency.sum), (1, Duration::from_millis(200)));
    assert!((100_000..102_000).contains(&metrics.sent_bytes), "{metrics:?}");
    assert!((100_000..104_000).contains(&metrics.received_bytes), "{metrics:?}");

    broker.take_down(1);
    sleep(Duration::from_secs(40)).await;
    let metrics = client.metrics();
    assert_eq!((metrics.open_connections, metrics.successful_connects), (0, 3));
    assert!(metrics.failed_connects > 0);
}

#[tokio::test(start_paused = true)]
async fn panic_in_a_background_task_is_reported() {
    let broker = create_broker(1);
    let bootstrap = broker.bootstrap();
    let connect_count = AtomicUsize::new(0);
    let route = move |_: &str, _| {
        assert!(connect_count.fetch_add(1, Ordering::Relaxed) == 0, "injected panic");
        connect_to_node(&broker, 0)
    };
    let client = connect_over(&bootstrap, route).await.unwrap();
    let producer = Producer::new(&client);
    let _delivery = producer.send(Message::new("t").value("v")).await.unwrap();
    let error = assert_completes_within(1, client.wait_for_panic()).await;
    assert_eq!(error.kind(), ErrorKind::Closed);
    assert!(error.to_string().contains("injected panic"), "{error}");
}
