//! Writes dead letters, and replays them.

use keylane::client::consumer::Record as StoredRecord;
use keylane::client::{self, Commit, Compression, Header, Message, NewTopic, Position, ProducerSettings};
use keylane::dlq::{DeadLetters, Replay, ReplayError, ReplayOptions};
use keylane::{TopicPartition, dead_letter};

use super::cluster::Cluster;

pub(crate) async fn plan_replay(kafka: &Cluster, dlq: &str, options: ReplayOptions) -> Result<Replay, ReplayError> {
    Replay::plan(&DeadLetters::open(&kafka.client, dlq).await?, options, |_| ()).await
}

pub(crate) async fn run_replay(kafka: &Cluster, dlq: &str, options: ReplayOptions) -> Result<u64, ReplayError> {
    plan_replay(kafka, dlq, options).await?.run(std::future::pending(), |_| ()).await
}

pub(crate) async fn write_record(kafka: &Cluster, message: Message<'_>) {
    let settings = ProducerSettings::default().with_max_request_bytes(8 << 20).with_compression(Compression::Zstd);
    client::Producer::with_settings(&kafka.client, settings).send(message).await.unwrap().await.unwrap();
}

/// Creates a dead-letter topic with a dead letter of `kafka.topic` for each of `values`, keyed by its index.
pub(crate) async fn create_dlq(kafka: &Cluster, partition_count: i32, values: &[&[u8]]) -> String {
    let dlq = kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).partitions(partition_count)).await;
    for (index, value) in values.iter().enumerate() {
        let partition = index as i32 % partition_count;
        let origin_partition = (index as i32 % 2).to_be_bytes();
        let headers: [Header<'_>; 3] = [
            (dead_letter::ORIGINAL_TOPIC.as_bytes(), Some(kafka.topic.as_bytes())),
            (dead_letter::ORIGINAL_PARTITION.as_bytes(), Some(&origin_partition)),
            (dead_letter::ORIGINAL_GROUP.as_bytes(), Some(kafka.group.as_bytes())),
        ];
        let key = index.to_string();
        write_record(kafka, Message::new(&dlq).partition(partition).key(&key).value(value).headers(&headers)).await;
    }
    dlq
}

/// Returns the keys in `kafka.topic`, sorted.
pub(crate) async fn read_keys(kafka: &Cluster) -> Vec<usize> {
    let parse_key = |record: &StoredRecord| str::from_utf8(record.key().unwrap()).unwrap().parse().unwrap();
    let mut keys: Vec<_> = kafka.read_topic(&kafka.topic).await.iter().map(parse_key).collect();
    keys.sort();
    keys
}

pub(crate) async fn commit_offset(kafka: &Cluster, group: &str, topic: &str, offset: i64, metadata: &str) {
    let commit = Commit::new(TopicPartition::new(topic, 0), Position::at(offset), metadata.to_owned());
    kafka.client.admin().offsets(group).commit(vec![commit]).await.remove(0).unwrap();
}
