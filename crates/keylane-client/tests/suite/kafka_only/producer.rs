//! The producer, checked by the broker and by librdkafka.

use std::collections::BTreeSet;
use std::process::Command;

use futures_util::future::join_all;
use keylane_client::{Message, NewTopic, Producer};
use keylane_test_support::{get_kafka_bootstrap, make_unique_name};

use crate::kafka_only::support::connect;
use crate::shared::scenarios;

#[tokio::test]
async fn librdkafka_reads_every_record_at_its_reported_offset() {
    let topic = make_unique_name("producer");
    connect(&[]).await.admin().create_topic(&NewTopic::new(&topic).partitions(3)).await.unwrap();
    let mut expected = BTreeSet::new();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let producer = Producer::new(&connect(&[("compression.type", codec)]).await);
        let records: Vec<_> = (0..3000).map(|index| (format!("{codec}-{index}"), format!("{index:0300}"))).collect();
        let mut deliveries = Vec::new();
        for (key, value) in &records {
            deliveries.push(producer.send(Message::new(&topic).key(key).value(value)).await.unwrap());
        }
        for (metadata, (key, value)) in join_all(deliveries).await.into_iter().map(Result::unwrap).zip(records) {
            expected.insert(format!("{} {} {key} {value}", metadata.partition, metadata.offset));
        }
    }
    let arguments =
        ["-C", "-e", "-q", "-b", &get_kafka_bootstrap(), "-t", &topic, "-X", "check.crcs=true", "-f", "%p %o %k %s\n"];
    let output = Command::new("kcat").args(arguments).output().expect("kcat must be installed");
    let found: BTreeSet<_> = String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect();
    assert_eq!(found.symmetric_difference(&expected).next(), None);
}

#[tokio::test]
async fn record_too_large_for_its_topic_fails_alone() {
    scenarios::assert_oversize_record_fails_alone(&connect(&[]).await, &make_unique_name("oversize")).await;
}

#[tokio::test]
async fn keyless_record_for_a_compacted_topic_fails_alone_with_the_reason() {
    let (client, topic) = (connect(&[]).await, make_unique_name("compacted"));
    client
        .admin()
        .create_topic(&NewTopic::new(&topic).partitions(1).config("cleanup.policy", "compact"))
        .await
        .unwrap();
    let producer = Producer::new(&client);
    let mut deliveries = Vec::new();
    for key in [Some(&b"a"[..]), Some(b"b"), None, Some(b"c")] {
        deliveries.push(producer.send(Message { key, ..Message::new(&topic).value("v") }).await.unwrap());
    }
    let results = join_all(deliveries).await;
    assert!(results[2].as_ref().unwrap_err().to_string().contains("without key"), "{results:?}");
    assert_eq!(results.iter().flatten().map(|metadata| metadata.offset).collect::<Vec<_>>(), [0, 1, 2]);
}
