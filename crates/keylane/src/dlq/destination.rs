//! A topic that a replay writes to, and the record that a dead letter becomes in it.

use std::time::SystemTime;

use keylane_client::{Client, Delivery, Error, ErrorKind, Message, Result, TopicMetadata};
use keylane_wire::partition_for_key;

use super::letter::DeadLetter;
use super::report::ReplayError;
use crate::dead_letter::writer::{MAX_UNCOMPRESSED_BYTES, RecordWriter, get_batch_size};
use crate::dead_letter::{ID, REPLAY_CHECK, REPLAY_GROUP};
use crate::replay_marker::{MarkedRecord, compute_check};
use crate::topic_config::TopicConfig;

pub(super) struct Destination {
    metadata: TopicMetadata,
    max_message_bytes: usize,
}

/// The state of the write of one record.
pub(super) enum Write {
    Pending(Delivery),
    Done(Result<()>),
}

impl Destination {
    /// Fails if `topic` is compacted, unless `allows_compaction`.
    pub(super) async fn load(client: &Client, topic: &str, allows_compaction: bool) -> Result<Self, ReplayError> {
        let metadata = client.describe_topic(topic).await?;
        let config = match TopicConfig::load(client, topic).await {
            config if allows_compaction => config.ok(),
            Ok(config) if config.is_compacted() => return Err(ReplayError::Compacted { topic: topic.to_owned() }),
            config => Some(config?),
        };
        Ok(Self { metadata, max_message_bytes: TopicConfig::get_max_message_bytes(config.as_ref()) as usize })
    }

    /// A record returns to its own partition, whichever partitioner chose it. Keyless records otherwise stay together.
    pub(super) fn select_partition(&self, letter: &DeadLetter) -> i32 {
        let partition_count = self.metadata.partitions.len().max(1) as i32;
        let is_origin = letter.origin.topic.as_deref() == Some(&self.metadata.name);
        match (letter.origin.partition, &letter.key) {
            (Some(partition), _) if is_origin && (0..partition_count).contains(&partition) => partition,
            (_, Some(key)) => partition_for_key(key, partition_count),
            (_, None) => letter.partition % partition_count,
        }
    }

    /// Fails if `partition` had no leader when the replay was planned.
    pub(super) fn check_leader(&self, partition: i32) -> Result<()> {
        if self.metadata.partitions.get(partition as usize).is_some_and(|partition| partition.leader.is_some()) {
            return Ok(());
        }
        let message = format!("cannot write to {}-{partition}: it has no leader", self.metadata.name);
        let partition = keylane_core::TopicPartition::new(self.metadata.name.clone(), partition);
        Err(Error::new(ErrorKind::NoLeader, message).with_partition(&partition))
    }

    /// Sends `letter`, marked for `group`, with a fresh timestamp so that retention does not delete it immediately.
    pub(super) async fn send(&self, writer: &RecordWriter, letter: &DeadLetter, group: Option<&str>) -> Write {
        let (topic, partition, timestamp_ms) = (&*self.metadata.name, self.select_partition(letter), get_time_ms());
        let (key, value) = (letter.key.as_deref(), letter.value.as_deref());
        let mut headers: Vec<_> = letter.iter_headers().collect();
        let check;
        // A marker with an empty group is for every group, and still carries the record's id.
        if group.is_some() || letter.id.is_some() {
            headers.push((REPLAY_GROUP.as_bytes(), Some(group.unwrap_or_default().as_bytes())));
            if let Some(id) = &letter.id {
                headers.push((ID.as_bytes(), Some(id.as_bytes())));
            }
            let record = MarkedRecord { topic, partition, create_time_ms: Some(timestamp_ms), key, value };
            check = compute_check(&record, timestamp_ms, &headers);
            headers.push((REPLAY_CHECK.as_bytes(), Some(check.as_bytes())));
        }
        let message = Message {
            topic,
            partition: Some(partition),
            key,
            value,
            headers: &headers,
            timestamp_ms: Some(timestamp_ms),
        };
        let batch_size = get_batch_size(&message);
        if batch_size <= self.max_message_bytes.min(MAX_UNCOMPRESSED_BYTES) {
            return writer.send(message).await.map_or_else(|error| Write::Done(Err(error)), Write::Pending);
        }
        // A compressed write must not overtake earlier records of its key.
        writer.flush().await;
        Write::Done(match writer.write(message).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => Err(error.with_hint(format_args!(
                "uncompressed and with its replay marker, the record needs a max.message.bytes of {batch_size}"
            ))),
            result => result.map(drop),
        })
    }
}

pub(super) fn get_time_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
