//! Requests that may be slow on a healthy broker, on a connection that is dropped silently while they are in flight.

use std::time::Duration;

use keylane_broker::{Api, Broker, Fault};
use keylane_client::{Message, NewTopic, OffsetSpec, Producer, TopicPartition};
use keylane_test_support::LogCapture;
use tokio::time::{Instant, sleep};
use tracing::Level;

use crate::embedded::support::connect;

fn create_broker() -> Broker {
    let broker = Broker::new();
    broker.create_topic("t", 1);
    broker
}

async fn write_record(producer: &Producer) {
    producer.send(Message::new("t").value("v")).await.unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn dropped_request_is_logged_and_repeated_without_duplicates() {
    for api in [Api::CreateTopics, Api::CreatePartitions, Api::InitProducerId, Api::Produce, Api::ListOffsets] {
        for fault in [Fault::Stall, Fault::StallReply] {
            let logs = LogCapture::start(Level::WARN);
            let broker = Broker::new();
            let client = connect(&broker, &[]).await;
            broker.fail_next(api, 1, fault);
            let started_at = Instant::now();
            client.admin().create_topic(&NewTopic::new("t").partitions(1)).await.unwrap();
            write_record(&Producer::new(&client)).await;
            client.admin().add_partitions("t", 2).await.unwrap();
            let partitions = [TopicPartition::new("t", 0)];
            let end_offsets = client.list_offsets(&partitions, OffsetSpec::Latest).require_all();
            assert_eq!(end_offsets.await.unwrap(), [1]);
            assert!(started_at.elapsed() < Duration::from_secs(5), "{api:?} {fault:?}: {:?}", started_at.elapsed());
            let expected = format!("{} did not respond to {api:?}", broker.bootstrap());
            assert!(logs.get_text().contains(&expected), "{}", logs.get_text());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn slow_write_without_idempotence_is_logged_and_not_repeated() {
    for property in [("enable.idempotence", "false"), ("acks", "1")] {
        let logs = LogCapture::start(Level::WARN);
        let broker = create_broker();
        let producer = Producer::new(&connect(&broker, &[property]).await);
        broker.fail_next(Api::Produce, 1, Fault::DelayReply(Duration::from_secs(20)));
        write_record(&producer).await;
        assert_eq!(broker.end_offset("t", 0), 1);
        let expected = format!("still waiting for {} to respond to Produce", broker.bootstrap());
        assert!(logs.get_text().contains(&expected), "{}", logs.get_text());
    }
}

#[tokio::test(start_paused = true)]
async fn slow_idempotent_writes_are_stored_once() {
    for fault in [Fault::Delay, Fault::DelayReply] {
        let broker = create_broker();
        let producer = Producer::new(&connect(&broker, &[]).await);
        broker.fail_next(Api::Produce, usize::MAX, fault(Duration::from_secs(25)));
        write_record(&producer).await;
        let started_at = Instant::now();
        write_record(&producer).await;
        assert!(started_at.elapsed() < Duration::from_secs(26), "{:?}", started_at.elapsed());
        sleep(Duration::from_secs(60)).await;
        assert_eq!(broker.end_offset("t", 0), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn fast_writes_do_not_keep_a_slow_write_from_completing() {
    let broker = create_broker();
    let client = connect(&broker, &[]).await;
    let (fast_producer, slow_producer) = (Producer::new(&client), Producer::new(&client));
    let mut fast_connection = None;
    broker.intercept(move |request| {
        let is_slow =
            request.api == Api::Produce && *fast_connection.get_or_insert(request.connection) != request.connection;
        is_slow.then_some(Fault::DelayReply(Duration::from_secs(10)))
    });
    write_record(&fast_producer).await;
    tokio::spawn(async move {
        loop {
            write_record(&fast_producer).await;
            sleep(Duration::from_millis(10)).await;
        }
    });
    let started_at = Instant::now();
    write_record(&slow_producer).await;
    assert!(started_at.elapsed() < Duration::from_secs(25), "{:?}", started_at.elapsed());
}

#[tokio::test(start_paused = true)]
async fn write_to_a_leaderless_partition_is_logged_once_within_seconds() {
    let logs = LogCapture::start(Level::WARN);
    let broker = create_broker();
    broker.remove_leader("t", 0);
    let producer = Producer::new(&connect(&broker, &[]).await);
    let delivery = producer.send(Message::new("t").value("v")).await.unwrap();
    for seconds in [3, 20] {
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(logs.get_text().matches("cannot write to t-0 yet").count(), 1, "{}", logs.get_text());
    }
    broker.move_leader("t", 0, 1);
    delivery.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn unavailable_timeout_fails_only_a_record_that_was_never_sent() {
    let broker = create_broker();
    let client = connect(&broker, &[]).await;
    let mut settings = client.settings().producer.clone();
    settings.unavailable_timeout = Some(Duration::from_secs(3));
    let producer = Producer::with_settings(&client, settings);
    broker.fail_next(Api::Produce, 1, Fault::StallReply);
    let sent = producer.send(Message::new("t").value("sent")).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    broker.remove_leader("t", 0);
    sleep(Duration::from_secs(20)).await;
    broker.move_leader("t", 0, 1);
    sent.await.unwrap();

    broker.take_down(1);
    sleep(Duration::from_secs(1)).await;
    let started_at = Instant::now();
    assert!(producer.send(Message::new("t").value("unsent")).await.unwrap().await.unwrap_err().is_retriable());
    assert!(started_at.elapsed() < Duration::from_secs(5));
    broker.bring_up(1);
    sleep(Duration::from_secs(1)).await;
    write_record(&producer).await;
    assert_eq!(broker.end_offset("t", 0), 2);
}
