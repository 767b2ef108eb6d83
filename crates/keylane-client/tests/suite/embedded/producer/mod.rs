//! The producer: partitioning, batching, retries and limits.

mod compression;
mod isolation;

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use keylane_broker::{Api, Broker, Fault};
use keylane_client::{Error, ErrorKind, Message, Producer, RecordMetadata};
use keylane_wire::{Compression, batches, partition_for_key};
use tokio::time::{Instant, sleep};

use crate::embedded::support::connect;
use crate::shared::scenarios;

async fn create_producer(partitions: i32, properties: &[(&str, &str)]) -> (Broker, Producer) {
    let broker = Broker::builder().nodes(3).build();
    broker.create_topic("t", partitions);
    let producer = Producer::new(&connect(&broker, properties).await);
    (broker, producer)
}

fn read_values(broker: &Broker, partition: i32) -> Vec<String> {
    let log = broker.read("t", partition).concat();
    let decoded = batches(&log).map(|batch| batch.unwrap().decode().unwrap());
    let text = |value: Option<&[u8]>| String::from_utf8(value.unwrap().to_vec()).unwrap();
    decoded.flat_map(|(buffer, records)| records.into_iter().map(move |record| text(record.value(&buffer)))).collect()
}

async fn write_value(producer: &Producer, value: &str) -> Result<RecordMetadata, Error> {
    producer.send(Message::new("t").value(value)).await?.await
}

#[tokio::test(start_paused = true)]
async fn records_arrive_intact_under_every_codec() {
    for compression in
        Compression::ALL.into_iter().filter(|codec| cfg!(feature = "zstd") || *codec != Compression::Zstd)
    {
        let (broker, producer) = create_producer(1, &[("compression.type", compression.name())]).await;
        let headers = [(&b"a"[..], Some(&b"1"[..])), (b"a", None)];
        producer.send(Message::new("t").key("").headers(&headers).timestamp_ms(5)).await.unwrap().await.unwrap();
        let log = broker.read("t", 0).concat();
        let batch = batches(&log).next().unwrap().unwrap();
        let (buffer, records) = batch.decode().unwrap();
        assert_eq!((batch.compression(), records[0].timestamp_ms), (compression, 5));
        assert_eq!((records[0].key(&buffer), records[0].value(&buffer)), (Some(&b""[..]), None));
        assert_eq!(records[0].headers(&buffer).collect::<Vec<_>>(), headers);
    }
}

#[tokio::test(start_paused = true)]
async fn each_partitioner_chooses_the_expected_partitions() {
    let get_partitions = async |partitioner, key: Option<&str>| {
        let (_broker, producer) = create_producer(3, &[("partitioner.class", partitioner)]).await;
        let mut deliveries = Vec::new();
        for _ in 0..6 {
            deliveries.push(producer.send(Message { key: key.map(str::as_bytes), ..Message::new("t") }).await.unwrap());
        }
        let mut partitions: Vec<_> =
            join_all(deliveries).await.into_iter().map(|metadata| metadata.unwrap().partition).collect();
        partitions.sort();
        partitions
    };
    for partitioner in ["sticky", "round-robin-keyless"] {
        assert_eq!(get_partitions(partitioner, Some("k")).await, [partition_for_key(b"k", 3); 6]);
    }
    assert!(get_partitions("sticky", None).await.is_sorted_by(|a, b| a == b));
    assert_eq!(get_partitions("round-robin-keyless", None).await, [0, 0, 1, 1, 2, 2]);
    assert_eq!(get_partitions("round-robin", Some("k")).await, [0, 0, 1, 1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn keyless_batches_rotate_over_partitions_including_added_ones() {
    let (broker, producer) = create_producer(1, &[("metadata.max.age.ms", "1000")]).await;
    write_value(&producer, "first").await.unwrap();
    broker.create_partitions("t", 3);
    sleep(Duration::from_secs(2)).await;
    for _ in 0..3 {
        write_value(&producer, "later").await.unwrap();
    }
    assert_eq!([0, 1, 2].map(|partition| broker.end_offset("t", partition)), [2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn batch_lingers_until_linger_ms_a_flush_or_the_producers_drop() {
    let (broker, producer) = create_producer(1, &[("linger.ms", "10000")]).await;
    let started = Instant::now();
    write_value(&producer, "timed").await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 10);
    producer.send(Message::new("t").value("flushed")).await.unwrap();
    producer.flush().await.unwrap();
    let last = producer.send(Message::new("t").value("left")).await.unwrap();
    drop(producer);
    last.await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 10);
    assert_eq!(read_values(&broker, 0), ["timed", "flushed", "left"]);
}

#[tokio::test(start_paused = true)]
async fn random_faults_never_lose_repeat_or_reorder_a_record() {
    let faults = [
        Fault::LoseReply,
        Fault::Disconnect,
        Fault::Stall,
        Fault::StallReply,
        Fault::DelayReply(Duration::from_millis(20)),
        Fault::Error(ResponseError::NotEnoughReplicas.code()),
        Fault::Error(ResponseError::NotLeaderOrFollower.code()),
    ];
    for seed in 0..40 {
        let properties = [
            ("batch.size", "100"),
            ("request.timeout.ms", "200"),
            ("buffer.memory", "4000"),
            ("max.request.size", "300"),
        ];
        let (broker, producer) = create_producer(2, &properties).await;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fault_random = random.fork();
        broker.intercept(move |request| {
            fault_random.choice(faults).filter(|_| request.api == Api::Produce && fault_random.u8(..6) == 0)
        });
        let mut deliveries = Vec::new();
        for index in 0..400 {
            deliveries.push(
                producer.send(Message::new("t").partition(index % 2).value(&(index / 2).to_string())).await.unwrap(),
            );
            if random.u8(..50) == 0 {
                broker.move_leader("t", random.i32(0..2), random.i32(1..=3));
            }
        }
        for (metadata, index) in join_all(deliveries).await.into_iter().zip(0..) {
            assert_eq!(
                metadata.map(|metadata| (metadata.partition, metadata.offset)),
                Ok((index % 2, (index / 2).into())),
                "seed {seed}"
            );
        }
        let expected: Vec<_> = (0..200).map(|index| index.to_string()).collect();
        assert_eq!([read_values(&broker, 0), read_values(&broker, 1)], [expected.clone(), expected], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn record_too_large_for_its_topic_fails_alone() {
    scenarios::assert_oversize_record_fails_alone(&connect(&Broker::new(), &[]).await, "t").await;
}

#[tokio::test(start_paused = true)]
async fn producer_settings_can_override_the_request_limit() {
    let broker = Broker::builder().max_message_bytes(4 << 20).build();
    broker.create_topic("t", 1);
    let client = connect(&broker, &[("buffer.memory", "1000")]).await;
    let value = "x".repeat(2 << 20);
    assert!(write_value(&Producer::new(&client), &value).await.unwrap_err().to_string().contains("max.request.size"));
    let unlimited = client.settings().producer.clone().with_max_request_bytes(usize::MAX);
    assert_eq!(write_value(&Producer::with_settings(&client, unlimited), &value).await.unwrap().offset, 0);
}

#[tokio::test(start_paused = true)]
async fn delivery_timeout_names_the_cause_and_later_writes_succeed() {
    for (fault, expected) in
        [(Fault::Stall, &["first", "later"][..]), (Fault::StallReply, &["first", "unsure", "later"])]
    {
        let (broker, producer) =
            create_producer(1, &[("delivery.timeout.ms", "3000"), ("request.timeout.ms", "1000")]).await;
        write_value(&producer, "first").await.unwrap();
        broker.fail_next(Api::Produce, usize::MAX, fault);
        let error = write_value(&producer, "unsure").await.unwrap_err();
        assert!(
            error.to_string().contains("delivery.timeout.ms") && error.to_string().contains("did not respond to"),
            "{error}"
        );
        broker.clear_faults();
        write_value(&producer, "later").await.unwrap();
        assert_eq!(read_values(&broker, 0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn producer_recovers_from_unknown_id_sequence_and_epoch_errors() {
    use ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber, UnknownProducerId};
    for error in [UnknownProducerId, OutOfOrderSequenceNumber, InvalidProducerEpoch] {
        let (broker, producer) = create_producer(1, &[]).await;
        write_value(&producer, "before").await.unwrap();
        broker.fail_next(Api::Produce, 1, Fault::Error(error.code()));
        write_value(&producer, "after").await.unwrap();
        assert_eq!(read_values(&broker, 0), ["before", "after"]);
    }
}

#[tokio::test(start_paused = true)]
async fn full_buffer_blocks_send_for_max_block() {
    let (broker, producer) = create_producer(1, &[("buffer.memory", "1000"), ("max.block.ms", "2000")]).await;
    broker.fail_next(Api::Produce, 1, Fault::Delay(Duration::from_secs(3)));
    let value = "x".repeat(600);
    producer.send(Message::new("t").value(&value)).await.unwrap();
    assert!(write_value(&producer, &value).await.unwrap_err().to_string().contains("buffer.memory"));
    assert_eq!(write_value(&producer, &value).await.unwrap().offset, 1);
}

#[tokio::test(start_paused = true)]
async fn missing_topic_is_an_error_and_is_created_only_on_request() {
    let broker = Broker::builder().auto_create_topics(true).build();
    let producer = Producer::new(&connect(&broker, &[]).await);
    assert_eq!(write_value(&producer, "v").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    let creating = Producer::new(&connect(&broker, &[("allow.auto.create.topics", "true")]).await);
    write_value(&creating, "v").await.unwrap();
    write_value(&producer, "v").await.unwrap();

    broker.delete_topic("t");
    assert_eq!(write_value(&producer, "lost").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    broker.create_topic("t", 1);
    assert_eq!(write_value(&producer, "again").await.unwrap().offset, 0);
}

#[tokio::test(start_paused = true)]
async fn denied_producer_id_fails_the_write_and_is_requested_again() {
    let (broker, producer) = create_producer(1, &[]).await;
    broker.fail_next(Api::InitProducerId, 1, Fault::Error(ResponseError::ClusterAuthorizationFailed.code()));
    assert_eq!(write_value(&producer, "refused").await.unwrap_err().kind(), ErrorKind::Auth);
    assert_eq!(write_value(&producer, "granted").await.unwrap().offset, 0);
}

#[tokio::test(start_paused = true)]
async fn acks_0_and_1_write_records() {
    for (acks, offset) in [("0", -1), ("1", 1)] {
        let (broker, producer) = create_producer(1, &[("acks", acks)]).await;
        write_value(&producer, "a").await.unwrap();
        assert_eq!(write_value(&producer, "b").await.unwrap().offset, offset);
        broker.until(|broker| broker.end_offset("t", 0) == 2).await;
    }
}

#[test]
fn delivery_fails_when_the_runtime_ends() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (producer, delivery) = runtime().block_on(async {
        let (_, producer) = create_producer(1, &[]).await;
        let delivery = producer.send(Message::new("t")).await.unwrap();
        (producer, delivery)
    });
    let results = runtime().block_on(async {
        [delivery.await.map(drop), producer.flush().await, write_value(&producer, "v").await.map(drop)]
    });
    assert_eq!(results.map(|result| result.unwrap_err().kind()), [ErrorKind::Closed; 3]);
}
