//! The low-level consumer.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt};
use keylane_client::consumer::Change;
use keylane_client::{
    Client, Consumer, Message, MoveReason, NewTopic, OffsetSpec, Producer, Subscription, TopicPartition,
};
use keylane_test_support::{WAIT_TIMEOUT, make_unique_name};

use crate::kafka_only::support::connect;

/// Creates the topic with records whose timestamps are `first_ms` plus their offsets.
async fn create_topic_with_records(client: &Client, topic: &str, partitions: i32, records: i64, first_ms: i64) {
    client.admin().create_topic(&NewTopic::new(topic).partitions(partitions)).await.unwrap();
    let producer = Producer::new(client);
    for (partition, offset) in (0..partitions).flat_map(|partition| (0..records).map(move |offset| (partition, offset)))
    {
        let message = Message::new(topic).partition(partition).value("value").timestamp_ms(first_ms + offset);
        drop(producer.send(message).await.unwrap());
    }
    producer.flush().await.unwrap();
}

fn get_timestamp_a_minute_ago_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 - 60_000
}

async fn assert_reads(consumer: &mut Consumer, offsets: Range<i64>) {
    let read = consumer.take(offsets.clone().count()).map_ok(|record| record.offset()).try_collect::<Vec<_>>();
    assert_eq!(tokio::time::timeout(WAIT_TIMEOUT, read).await.unwrap().unwrap(), Vec::from_iter(offsets));
}

#[tokio::test]
async fn successor_resumes_after_the_last_streamed_record_and_seeks_by_time() {
    let (topic, first_ms) = (make_unique_name("consumer"), get_timestamp_a_minute_ago_ms());
    let (client, partition) = (connect(&[("group.id", &topic)]).await, TopicPartition::new(&*topic, 0));
    create_topic_with_records(&client, &topic, 1, 1000, first_ms).await;

    let mut first = Consumer::subscribe(&client, Subscription::Topics(vec![topic.clone()])).unwrap();
    assert_reads(&mut first, 0..333).await;
    first.close().await.unwrap();

    let partitions = [partition.clone()];
    let mut second = Consumer::assign(&client, &partitions).await.unwrap();
    assert_reads(&mut second, 333..1000).await;
    second.seek_to(&partitions, OffsetSpec::Timestamp(first_ms + 700)).await.unwrap();
    assert_reads(&mut second, 700..710).await;
    assert_eq!(second.lag(&partition), Ok(Some(290)));
    second.commit().await.unwrap();
    assert_reads(&mut Consumer::assign(&client, &partitions).await.unwrap(), 710..720).await;
}

#[tokio::test]
async fn second_member_takes_over_partitions_without_loss_or_duplicates() {
    let topic = make_unique_name("consumer");
    let client = connect(&[("group.id", &topic), ("max.poll.records", "1")]).await;
    create_topic_with_records(&client, &topic, 4, 2000, get_timestamp_a_minute_ago_ms()).await;
    let join = || Consumer::subscribe(&client, Subscription::Topics(vec![topic.clone()])).unwrap();

    let (mut members, mut seen, deadline) = (vec![join()], Vec::new(), Instant::now() + WAIT_TIMEOUT);
    while seen.len() < 8000 {
        assert!(Instant::now() < deadline, "only {} records came", seen.len());
        for member in &mut members {
            let records = member.poll(Duration::ZERO).await.unwrap();
            seen.extend(records.map(|record| (record.partition().partition, record.offset())));
        }
        if members.len() == 1 && !seen.is_empty() {
            members.push(join());
        }
        // Records must remain for the new member.
        if members.iter().any(|member| member.assignment().is_empty()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq((0..4).flat_map(|partition| (0..2000).map(move |offset| (partition, offset)))));
    assert!(members.iter().all(|member| member.assignment().len() == 2));
}

#[tokio::test]
async fn recreated_topic_is_reported_and_read_from_its_start() {
    let topic = make_unique_name("consumer");
    let (client, partition) = (connect(&[]).await, TopicPartition::new(&*topic, 0));
    create_topic_with_records(&client, &topic, 1, 10, get_timestamp_a_minute_ago_ms()).await;
    let mut consumer = Consumer::assign_at(&client, [(partition.clone(), 0)]);
    assert_reads(&mut consumer, 0..10).await;

    client.admin().delete_topic(&topic).await.unwrap();
    assert!(consumer.poll(Duration::from_secs(3)).await.unwrap().is_empty());
    create_topic_with_records(&client, &topic, 1, 25, get_timestamp_a_minute_ago_ms()).await;
    let moved = Change::Moved { partition, from: 10, to: 0, reason: MoveReason::Recreated };
    assert_eq!(consumer.poll(WAIT_TIMEOUT).await.unwrap().change(), Some(&moved));
    assert_reads(&mut consumer, 0..25).await;
}
