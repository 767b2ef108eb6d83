//! Automatic commits never pass a record that the program has not finished with, and kept records pin no buffers.

use super::*;

const FIVE_PER_POLL: (&str, &str) = ("max.poll.records", "5");

async fn assign_all(broker: &Broker) -> Consumer {
    let client = connect(broker, &[("group.id", "readers"), FIVE_PER_POLL]).await;
    Consumer::assign(&client, &client.describe_topic("orders").await.unwrap().topic_partitions()).await.unwrap()
}

fn get_committed(broker: &Broker) -> i64 {
    broker.committed("readers", "orders", 0).unwrap().offset
}

/// Polls until the partitions have no more records, and then for long enough to commit.
async fn poll_until_empty(consumer: &mut Consumer) -> Vec<(i32, i64)> {
    let mut seen = Vec::new();
    loop {
        match poll_offsets(consumer).await {
            records if records.is_empty() => return seen,
            records => seen.extend(records),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn record_held_by_a_task_blocks_the_automatic_commit() {
    let broker = create_broker(1, 20);
    let mut consumer = assign_all(&broker).await;
    for _ in 0..7 {
        consumer.next().await.unwrap().unwrap();
    }
    let record = consumer.next().await.unwrap().unwrap().clone();
    let task = tokio::spawn(async move {
        sleep(10 * MINUTE).await;
        record.offset()
    });
    poll_until_empty(&mut consumer).await;
    assert_eq!(get_committed(&broker), 7);
    assert_eq!(task.await.unwrap(), 7);
    poll_until_empty(&mut consumer).await;
    assert_eq!(get_committed(&broker), 20);
}

#[tokio::test(start_paused = true)]
async fn close_commits_no_record_that_is_still_referenced() {
    let broker = create_broker(1, 20);
    let mut consumer = assign_all(&broker).await;
    poll_offsets(&mut consumer).await;
    let unfinished = consumer.poll(MINUTE).await.unwrap();
    poll_offsets(&mut consumer).await;
    consumer.close().await.unwrap();
    assert_eq!((get_committed(&broker), unfinished.len()), (5, 5));
}

#[tokio::test(start_paused = true)]
async fn unconsumed_records_are_not_committed() {
    let broker = create_broker(1, 20);
    let mut consumer = assign_all(&broker).await;
    assert_eq!(consumer.poll(MINUTE).await.unwrap().take(2).count(), 2);
    assert_eq!(consumer.position(&orders(0)).unwrap().offset, 2);
    consumer.commit().await.unwrap();
    assert_eq!(get_committed(&broker), 2);
    assert_eq!(consumer.poll(MINUTE).await.unwrap().next().unwrap().offset(), 2);
    consumer.close().await.unwrap();
    assert_eq!(get_committed(&broker), 3);
}

#[tokio::test(start_paused = true)]
async fn unconsumed_records_are_returned_once_unless_a_seek_replaces_them() {
    let broker = create_broker(2, 3);
    let mut consumer = assign_all(&broker).await;
    sleep(SECOND).await;
    let mut records = consumer.poll(MINUTE).await.unwrap();
    assert_eq!((records.next().unwrap().partition(), records.len()), (&orders(1), 4));
    consumer.seek(&orders(1), 2).unwrap();
    drop(records);
    let mut seen = poll_until_empty(&mut consumer).await;
    seen.sort_by_key(|(partition, _)| *partition);
    assert_eq!(seen, [list_offsets(0, 0..3), list_offsets(1, 2..3)].concat());
}

#[tokio::test(start_paused = true)]
async fn explicit_commit_covers_referenced_records() {
    let broker = create_broker(1, 5);
    let mut consumer = assign_all(&broker).await;
    let kept = Vec::from_iter(consumer.poll(MINUTE).await.unwrap());
    consumer.commit().await.unwrap();
    poll_until_empty(&mut consumer).await;
    assert_eq!(get_committed(&broker), 5);
    broker.append("orders", 0, encode_batch(5..8));
    poll_until_empty(&mut consumer).await;
    assert_eq!((get_committed(&broker), kept.len()), (8, 5));
}

#[tokio::test(start_paused = true)]
async fn kept_records_pin_a_bounded_amount_of_fetch_buffers() {
    const BATCH_COUNT: i64 = 100;
    let broker = Broker::new();
    broker.create_topic("orders", 1);
    let mut builder = BatchBuilder::new();
    builder.append(0, Some(b"key"), Some(b"small"), &[(b"name", Some(b"header"))]);
    builder.append(0, None, Some(&vec![0; 1_000_000]), &[]);
    let batch = builder.finish(ProducerInfo::NONE, Compression::None).unwrap();
    for _ in 0..BATCH_COUNT {
        broker.append("orders", 0, &batch);
    }

    let client = connect(&broker, &[("group.id", "readers"), ("check.crcs", "false")]).await;
    let mut consumer = Consumer::assign_at(&client, [(orders(0), 0)]);
    let mut kept = Vec::new();
    while consumer.position(&orders(0)).unwrap().offset < 2 * BATCH_COUNT {
        kept.extend(consumer.poll(MINUTE).await.unwrap().filter(|record| record.key().is_some()));
    }
    assert!(consumer.get_buffer_bytes() < 48 << 20, "{} bytes", consumer.get_buffer_bytes());
    for (record, offset) in kept.iter().zip((0..).step_by(2)) {
        assert_eq!((record.offset(), record.next_position().offset), (offset, offset + 1));
        assert_eq!((record.value(), record.headers().last_value("name")), (Some(&b"small"[..]), Some(&b"header"[..])));
    }

    let last = kept.pop().unwrap();
    drop(kept);
    consumer.close().await.unwrap();
    assert_eq!((get_committed(&broker), last.offset()), (2 * BATCH_COUNT - 2, 2 * BATCH_COUNT - 2));
}
