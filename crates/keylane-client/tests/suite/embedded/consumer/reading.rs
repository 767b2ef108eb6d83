//! Polling, seeking and pausing with a manual assignment.

use keylane_client::{MoveReason, OffsetSpec};
use keylane_wire::{Header, Marker};

use super::*;

async fn assign_all(broker: &Broker, settings: &[(&str, &str)]) -> Consumer {
    let client = connect(broker, settings).await;
    Consumer::assign(&client, &client.describe_topic("orders").await.unwrap().topic_partitions()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn poll_returns_max_poll_records_and_rotates_partitions() {
    let mut consumer = assign_all(&create_broker(2, 6), &[("max.poll.records", "4")]).await;
    sleep(SECOND).await;
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(1, 0..4));
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..4));
    assert_eq!((consumer.position(&orders(0)).unwrap().offset, consumer.lag(&orders(0)).unwrap()), (4, Some(2)));
    assert_eq!(poll_offsets(&mut consumer).await, [list_offsets(1, 4..6), list_offsets(0, 4..6)].concat());
    assert_eq!(poll_offsets(&mut consumer).await, []);
}

#[tokio::test(start_paused = true)]
async fn stream_distinguishes_null_from_empty_and_advances_per_record() {
    let broker = create_broker(1, 1);
    let headers: [Header<'_>; 2] = [(b"\xff", None), (b"\xff", Some(b""))];
    let mut builder = BatchBuilder::new();
    builder.append(77, Some(b""), None, &headers);
    for builder in [builder, BatchBuilder::marker(0, Marker::Commit)] {
        broker.append("orders", 0, builder.finish(ProducerInfo::NONE, Compression::None).unwrap());
    }
    let mut consumer = assign_all(&broker, &[]).await;
    let first = consumer.next().await.unwrap().unwrap();
    assert_eq!((first.key(), first.value_bytes().as_deref()), (None, Some(&b"value"[..])));
    assert_eq!(consumer.position(&orders(0)).unwrap().offset, 1);
    let second = consumer.next().await.unwrap().unwrap();
    assert_eq!((second.key(), second.value(), second.timestamp_ms()), (Some(&b""[..]), None, 77));
    assert!(second.headers().eq(headers));
    assert_eq!((second.next_position().offset, consumer.lag(&orders(0)).unwrap()), (3, Some(0)));
}

#[tokio::test(start_paused = true)]
async fn seek_by_offset_timestamp_or_end_discards_fetched_records() {
    let mut consumer = assign_all(&create_broker(1, 10), &[("max.poll.records", "2")]).await;
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..2));
    consumer.seek(&orders(0), 7).unwrap();
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 7..9));
    for (spec, expected) in
        [(OffsetSpec::Timestamp(35), 4..6), (OffsetSpec::Latest, 0..0), (OffsetSpec::Earliest, 0..2)]
    {
        consumer.seek_to(&[orders(0)], spec).await.unwrap();
        assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, expected));
    }
    assert_eq!(consumer.seek(&orders(1), 0).unwrap_err().kind(), ErrorKind::NotOwner);
    assert_eq!(consumer.seek(&orders(0), -1).unwrap_err().kind(), ErrorKind::Settings);
}

#[tokio::test(start_paused = true)]
async fn paused_partition_resumes_at_its_position() {
    let mut consumer = assign_all(&create_broker(1, 10), &[("max.poll.records", "3")]).await;
    for (first, pause) in [(0, Duration::ZERO), (3, SECOND / 10), (6, MINUTE)] {
        consumer.pause(&orders(0)).unwrap();
        assert_eq!((consumer.poll(pause).await.unwrap().len(), consumer.paused()), (0, vec![orders(0)]));
        consumer.resume(&orders(0)).unwrap();
        assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, first..first + 3));
    }
}

#[tokio::test(start_paused = true)]
async fn paused_partitions_with_large_batches_do_not_starve_others() {
    let broker = Broker::new();
    broker.create_topic("orders", 5);
    let mut builder = BatchBuilder::new();
    builder.append(0, None, Some(&vec![0; 3 << 20]), &[]);
    let large = builder.finish(ProducerInfo::NONE, Compression::None).unwrap();
    for partition in 0..4 {
        broker.append("orders", partition, &large);
    }
    let mut consumer = assign_all(&broker, &[]).await;
    for partition in 0..4 {
        consumer.pause(&orders(partition)).unwrap();
    }
    sleep(SECOND / 2).await;
    broker.append("orders", 4, encode_batch(0..1));
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(4, 0..1));
}

#[tokio::test(start_paused = true)]
async fn corrupt_batch_pauses_its_partition_and_a_seek_skips_it() {
    let broker = create_broker(1, 2);
    let mut corrupt = encode_batch(2..4);
    *corrupt.last_mut().unwrap() ^= 1;
    broker.append("orders", 0, [corrupt, encode_batch(4..6)].concat());
    let mut consumer = assign_all(&broker, &[]).await;
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..2));
    for _ in 0..2 {
        assert_eq!(consumer.poll(MINUTE).await.unwrap_err().kind(), ErrorKind::Corrupt);
        assert_eq!((consumer.paused(), consumer.position(&orders(0)).unwrap().offset), (vec![orders(0)], 2));
        consumer.resume(&orders(0)).unwrap();
    }
    consumer.seek(&orders(0), 4).unwrap();
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 4..6));
}

#[tokio::test(start_paused = true)]
async fn retention_reset_is_reported_before_the_following_records() {
    let broker = create_broker(1, 10);
    broker.delete_records("orders", 0, 8);
    let mut consumer = Consumer::assign_at(&connect(&broker, &[]).await, [(orders(0), 3)]);
    assert_eq!(
        poll_change(&mut consumer).await,
        Change::Moved { partition: orders(0), from: 3, to: 8, reason: MoveReason::Retention }
    );
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 8..10));
}

#[tokio::test(start_paused = true)]
async fn consumer_without_a_group_uses_the_reset_policy_and_cannot_commit() {
    let broker = create_broker(1, 10);
    let mut consumer = assign_all(&broker, &[("auto.offset.reset", "latest")]).await;
    assert_eq!(consumer.position(&orders(0)).unwrap().offset, 10);
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::Settings);
    consumer.close().await.unwrap();

    let client = connect(&broker, &[("auto.offset.reset", "none")]).await;
    assert_eq!(Consumer::assign(&client, &[orders(0)]).await.err().unwrap().kind(), ErrorKind::NoOffset);
    let error = Consumer::subscribe(&client, Subscription::Topics(vec!["orders".into()])).err().unwrap();
    assert!(error.to_string().contains("group.id"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn topic_recreated_during_a_pause_is_reported_once_and_read_from_the_start() {
    let broker = create_broker(1, 10);
    let settings = [("max.poll.records", "3"), ("metadata.max.age.ms", "5000")];
    let mut consumer = Consumer::assign_at(&connect(&broker, &settings).await, [(orders(0), 0)]);
    let pause = async |consumer: &mut Consumer| {
        consumer.pause(&orders(0)).unwrap();
        for _ in 0..2 {
            assert_eq!(consumer.poll(MINUTE).await.unwrap().len(), 0);
        }
    };
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..3));
    pause(&mut consumer).await;
    broker.delete_topic("orders");
    broker.create_topic("orders", 1);
    broker.append("orders", 0, encode_batch(0..20));
    sleep(MINUTE).await;
    consumer.resume(&orders(0)).unwrap();
    let moved = Change::Moved { partition: orders(0), from: 3, to: 0, reason: MoveReason::Recreated };
    assert_eq!(poll_change(&mut consumer).await, moved);
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..3));
    pause(&mut consumer).await;
    consumer.resume(&orders(0)).unwrap();
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 3..6));
}
