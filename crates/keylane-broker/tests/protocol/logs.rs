//! Writing and reading logs.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{FetchResponse, ListOffsetsRequest, OffsetForLeaderEpochRequest};
use keylane_broker::Broker;
use keylane_wire::ProducerInfo;
use tokio::time::{Instant, sleep};

use crate::connection::{
    TOPIC, TestConnection, add_test_topic, make_batch, make_fetch_partition, make_fetch_request, make_produce_request,
    make_producer_batch, to_protocol_string,
};

fn list_offsets(records: &[u8]) -> Vec<i64> {
    keylane_wire::batches(records)
        .flat_map(|batch| batch.unwrap().decode().unwrap().1)
        .map(|record| record.offset)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn produce_deduplicates_retries_and_rejects_sequence_gaps_and_old_epochs() {
    let broker = add_test_topic(Broker::new());
    let mut connection = TestConnection::new(&broker);
    let mut send = async |epoch, sequence| {
        let response =
            connection.produce(make_producer_batch(&["a", "b"], ProducerInfo { id: 7, epoch, sequence })).await;
        (response.error_code, response.base_offset)
    };
    assert_eq!(send(0, i32::MAX - 1).await, (0, 0));
    assert_eq!(send(0, 0).await, (0, 2), "sequences wrap");
    assert_eq!(send(0, i32::MAX - 1).await, (0, 0));
    assert_eq!(send(0, 3).await, (OutOfOrderSequenceNumber.code(), -1));
    assert_eq!(send(1, 2).await, (OutOfOrderSequenceNumber.code(), -1));
    assert_eq!(send(1, 0).await, (0, 4));
    assert_eq!(send(0, 2).await, (InvalidProducerEpoch.code(), -1));
    assert_eq!(broker.end_offset(TOPIC, 0), 6);
}

#[tokio::test(start_paused = true)]
async fn produce_rejects_corrupt_multiple_and_oversized_batches() {
    let broker = add_test_topic(Broker::new());
    broker.set_topic_config(TOPIC, "max.message.bytes", "200");
    let mut connection = TestConnection::new(&broker);
    let mut corrupt = make_batch(&["a"]);
    *corrupt.last_mut().unwrap() ^= 1;
    assert_eq!(connection.produce(corrupt).await.error_code, CorruptMessage.code());
    assert_eq!(connection.produce(make_batch(&["a"]).repeat(2)).await.error_code, InvalidRecord.code());
    assert_eq!(connection.produce(make_batch(&["a"; 20])).await.error_code, MessageTooLarge.code());
    assert_eq!(broker.end_offset(TOPIC, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn memory_limit_rejects_writes_until_records_are_deleted() {
    let broker = add_test_topic(Broker::builder().memory_limit(1000).build());
    let mut connection = TestConnection::new(&broker);
    for _ in 0..3 {
        assert_eq!(connection.produce(make_batch(&["a"])).await.error_code, 0);
    }
    let rejected = connection.produce(make_batch(&["a"])).await;
    assert!(rejected.error_message.unwrap().contains("full: its limit is 1000 bytes"));
    assert_eq!(list_offsets(&connection.fetch(make_fetch_partition(0)).await.records.unwrap()), [0, 1, 2]);

    broker.delete_records(TOPIC, 0, 1);
    assert_eq!(connection.produce(make_batch(&["a"])).await.base_offset, 3);
    assert_eq!(connection.fetch(make_fetch_partition(0)).await.error_code, OffsetOutOfRange.code());
    broker.delete_topic(TOPIC);
    assert_eq!(broker.memory_used(), 0);
}

#[tokio::test(start_paused = true)]
async fn acks_0_gets_no_response_and_a_failure_closes_the_connection() {
    let broker = add_test_topic(Broker::new());
    let mut connection = TestConnection::new(&broker);
    connection.send(9, make_produce_request(make_batch(&["a"])).with_acks(0)).await;
    assert_eq!(connection.fetch(make_fetch_partition(0)).await.high_watermark, 1);
    connection.send(9, make_produce_request(Vec::new()).with_acks(0)).await;
    assert!(connection.read_frame().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn fetch_returns_at_the_first_write_or_after_max_wait() {
    let broker = add_test_topic(Broker::new());
    let (mut connection, start) = (TestConnection::new(&broker), Instant::now());
    assert_eq!(connection.fetch(make_fetch_partition(0)).await.records.unwrap().len(), 0);
    assert_eq!(start.elapsed(), Duration::from_secs(5));

    let (response, _) = tokio::join!(connection.fetch(make_fetch_partition(0)), async {
        sleep(Duration::from_secs(2)).await;
        broker.append(TOPIC, 0, make_batch(&["a"]))
    });
    assert_eq!(list_offsets(&response.records.unwrap()), [0]);
    assert_eq!(start.elapsed(), Duration::from_secs(7));
}

#[tokio::test(start_paused = true)]
async fn pending_fetch_blocks_later_requests_on_its_connection() {
    let broker = add_test_topic(Broker::new());
    let mut connection = TestConnection::new(&broker);
    connection.send(12, make_fetch_request(vec![make_fetch_partition(0)])).await;
    connection.send(9, make_produce_request(make_batch(&["a"]))).await;
    assert_eq!(broker.end_offset(TOPIC, 0), 0);
    assert_eq!(connection.receive::<FetchResponse>(12).await.unwrap().responses[0].partitions[0].high_watermark, 0);
}

#[tokio::test(start_paused = true)]
async fn fetch_truncates_the_last_batch_and_only_the_first_may_exceed_limits() {
    let broker = add_test_topic(Broker::new());
    let size = make_batch(&["a"]).len();
    for partition in 0..2 {
        broker.append(TOPIC, partition, make_batch(&["a"]).repeat(3));
    }
    let mut connection = TestConnection::new(&broker);
    let mut fetch_sizes = async |partition_max_bytes: usize, max_bytes: usize| {
        let partitions = (0..2).map(|index| {
            make_fetch_partition(0).with_partition(index).with_partition_max_bytes(partition_max_bytes as i32)
        });
        let response =
            connection.call(12, make_fetch_request(partitions.collect()).with_max_bytes(max_bytes as i32)).await;
        response.responses[0].partitions.iter().map(|data| data.records.as_ref().unwrap().len()).collect::<Vec<_>>()
    };
    assert_eq!(fetch_sizes(size + 9, 10_000).await, [size + 9, size + 9]);
    assert_eq!(fetch_sizes(9, 10_000).await, [size, 0]);
    assert_eq!(fetch_sizes(10_000, size * 4 + 9).await, [size * 3, size + 9]);
}

#[tokio::test(start_paused = true)]
async fn list_offsets_searches_within_batches_from_the_start_offset() {
    let broker = add_test_topic(Broker::new());
    broker.append(TOPIC, 0, make_batch(&["a", "b", "c", "d"]));
    broker.delete_records(TOPIC, 0, 1);
    let mut connection = TestConnection::new(&broker);
    for (timestamp, offset) in [(-2, 1), (-1, 4), (-3, 3), (0, 1), (2001, 2), (3000, 2), (4001, -1)] {
        let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(to_protocol_string(TOPIC)).with_partitions(vec![partition]);
        let response = connection.call(7, ListOffsetsRequest::default().with_topics(vec![topic])).await;
        assert_eq!(response.topics[0].partitions[0].offset, offset, "at {timestamp}");
    }
}

#[tokio::test(start_paused = true)]
async fn truncation_is_reported_as_the_end_of_the_old_epoch() {
    let broker = add_test_topic(Broker::new());
    broker.append(TOPIC, 0, make_batch(&["a", "b"]).repeat(3));
    assert_eq!(broker.truncate(TOPIC, 0, 3), 2);
    broker.append(TOPIC, 0, make_batch(&["c"; 9]));
    let mut connection = TestConnection::new(&broker);
    for (epoch, expected_end) in [(0, (0, 2)), (1, (1, 11)), (2, (-1, -1))] {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let topic =
            OffsetForLeaderTopic::default().with_topic(to_protocol_string(TOPIC)).with_partitions(vec![partition]);
        let response = connection.call(4, OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).await;
        let epoch_end = &response.topics[0].partitions[0];
        assert_eq!((epoch_end.leader_epoch, epoch_end.end_offset), expected_end);
    }
    assert_eq!(
        connection.fetch(make_fetch_partition(0).with_current_leader_epoch(0)).await.error_code,
        FencedLeaderEpoch.code()
    );
    assert_eq!(
        connection.fetch(make_fetch_partition(0).with_current_leader_epoch(2)).await.error_code,
        UnknownLeaderEpoch.code()
    );
}

#[tokio::test(start_paused = true)]
async fn compaction_keeps_the_newest_record_per_key_and_batch_offset_ranges() {
    let broker = add_test_topic(Broker::new());
    for keys in [&["a", "b", "c"][..], &["a"], &["c", "a"]] {
        broker.append(TOPIC, 0, make_batch(keys));
    }
    broker.compact(TOPIC, 0);
    let records = TestConnection::new(&broker).fetch(make_fetch_partition(0)).await.records.unwrap();
    assert_eq!(list_offsets(&records), [1, 4, 5]);
    assert_eq!(keylane_wire::batches(&records).map(|batch| batch.unwrap().next_offset()).collect::<Vec<_>>(), [3, 6]);
}
