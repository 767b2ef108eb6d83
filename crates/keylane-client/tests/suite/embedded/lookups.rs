//! Lookups for several partitions, of which one is unhealthy.

use std::time::Duration;

use futures_util::StreamExt;
use keylane_broker::{Api, Broker, Fault};
use keylane_client::{Consumer, ErrorKind, Message, OffsetReset, OffsetSpec, Offsets, Producer, TopicPartition};
use tokio::time::{Instant, sleep, timeout};

use crate::embedded::support::connect;

/// Two nodes, each of which leads one partition.
fn create_cluster() -> (Broker, [TopicPartition; 2]) {
    let broker = Broker::builder().nodes(2).build();
    broker.create_topic("orders", 2);
    (broker, [0, 1].map(|index| TopicPartition::new("orders", index)))
}

fn remove_leader(broker: &Broker) {
    broker.take_down(2);
    broker.move_leader("orders", 1, 2);
}

#[tokio::test(start_paused = true)]
async fn leaderless_partition_neither_fails_nor_delays_the_others() {
    let (broker, partitions) = create_cluster();
    remove_leader(&broker);
    let client = connect(&broker, &[]).await;
    for spec in [OffsetSpec::Earliest, OffsetSpec::Latest, OffsetSpec::Timestamp(5)] {
        let started_at = Instant::now();
        let results = client.list_offsets(&partitions, spec).await;
        assert!(started_at.elapsed() < Duration::from_secs(2));
        assert_eq!(results[0], (partitions[0].clone(), Ok(0)));
        let error = results[1].1.as_ref().unwrap_err();
        assert!(error.is_retriable() && error.to_string().contains("orders-1 has no leader"), "{error}");
    }
    let starts = Offsets::new(&client, "billing").find_start_positions(&partitions, OffsetReset::Earliest).await;
    assert_eq!(starts[0].1.as_ref().unwrap().position.offset, 0);
    assert_eq!(starts[1].1.as_ref().unwrap_err().partition(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn slow_broker_delays_other_partitions_by_at_most_three_seconds() {
    let (broker, partitions) = create_cluster();
    let client = connect(&broker, &[]).await;
    let delay = Fault::Delay(Duration::from_secs(10));
    broker.intercept(move |request| (request.api == Api::ListOffsets && request.node == 2).then_some(delay));
    let started_at = Instant::now();
    let results = client.list_offsets(&partitions, OffsetSpec::Latest).await;
    assert_eq!(started_at.elapsed().as_secs(), 3);
    assert_eq!(results[0].1, Ok(0));
    assert_eq!(results[1].1.as_ref().unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(client.list_offsets(&partitions[1..], OffsetSpec::Latest).await[0].1, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn require_all_waits_for_an_election() {
    let (broker, partitions) = create_cluster();
    remove_leader(&broker);
    let client = connect(&broker, &[]).await;
    let election = async {
        sleep(Duration::from_secs(20)).await;
        broker.bring_up(2);
    };
    let (offsets, ()) = tokio::join!(client.list_offsets(&partitions, OffsetSpec::Latest).require_all(), election);
    assert_eq!(offsets, Ok(vec![0, 0]));
}

#[tokio::test(start_paused = true)]
async fn wait_for_responses_waits_for_a_slow_broker_but_not_for_an_election() {
    for delay_ms in [3_500, 10_000, 25_000] {
        let (broker, partitions) = create_cluster();
        let client = connect(&broker, &[]).await;
        let delay = Fault::Delay(Duration::from_millis(delay_ms));
        broker.intercept(move |request| (request.api == Api::ListOffsets && request.node == 2).then_some(delay));
        let results = client.list_offsets(&partitions, OffsetSpec::Latest).wait_for_responses().await;
        assert_eq!((&results[0].1, &results[1].1), (&Ok(0), &Ok(0)), "delay_ms={delay_ms}");

        remove_leader(&broker);
        let started_at = Instant::now();
        let results = client.list_offsets(&partitions, OffsetSpec::Latest).wait_for_responses().await;
        assert!(started_at.elapsed() < Duration::from_secs(2));
        assert!(results[0].1.is_ok() && results[1].1.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn latest_skips_only_the_backlog_of_a_partition_that_starts_late() {
    let (broker, partitions) = create_cluster();
    let client = connect(&broker, &[("auto.offset.reset", "latest")]).await;
    let producer = Producer::new(&client);
    let message = Message::new("orders").partition(1).value("v");
    producer.send(message.timestamp_ms(1_000)).await.unwrap().await.unwrap();
    broker.remove_leader("orders", 1);
    let offsets = Offsets::new(&client, "billing");
    assert!(offsets.find_start_positions(&partitions, OffsetReset::Latest).await[1].1.is_err());
    let mut consumer = Consumer::assign(&client, &partitions).await.unwrap();

    let delivery = producer.send(message).await.unwrap();
    broker.move_leader("orders", 1, 2);
    assert_eq!(delivery.await.unwrap().offset, 1);
    let starts = offsets.find_start_positions(&partitions[1..], OffsetReset::Latest).require_all().await.unwrap();
    assert_eq!(starts[0].position.offset, 1);
    let record = timeout(Duration::from_secs(10), consumer.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(record.offset(), 1);
}
