//! Sends the requests that core's `PositionValidator` requires. The validator makes all decisions.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use keylane_core::position::{
    BatchFingerprint, MoveReason, Position, PositionCheck, PositionValidator, ReadHistory, ValidationStep,
};
use keylane_wire::{Batch, batches};

use crate::cluster::Leader;
use crate::connection::RequestOptions;
use crate::offsets::{
    EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, find_leader, make_missing_entry_error, request_epoch_end, request_offset,
};
use crate::protocol::{LAST_FETCH_VERSION_WITH_TOPIC_NAMES, to_topic_name};
use crate::{Client, Error, ErrorKind, Result, TopicPartition};

impl Client {
    /// Checks whether the leader's log is still the one that was read up to `position`.
    ///
    /// It makes one attempt. While the partition has no leader, or the metadata is older than the position, the error
    /// is retriable.
    #[doc(hidden)]
    pub async fn validate_position(&self, partition: &TopicPartition, position: Position) -> Result<PositionCheck> {
        let leader = find_leader(self, partition).await?;
        let validator = PositionValidator::new(position, leader.known_epoch(), ReadHistory::default(), true);
        let result = run_validator(self, partition, leader, validator).await;
        if result.is_err() {
            self.request_refresh();
        }
        result
    }
}

pub(crate) fn get_fingerprint(batch: &Batch<'_>) -> BatchFingerprint {
    BatchFingerprint {
        base_offset: batch.base_offset(),
        next_offset: batch.next_offset(),
        leader_epoch: batch.leader_epoch(),
        max_timestamp_ms: batch.max_timestamp(),
        record_count: batch.record_count(),
        checksum: (!batch.is_transactional()).then(|| batch.crc()),
    }
}

/// Every request carries the epoch of `leader`, so a change of leader fails the validation instead of mixing logs.
pub(crate) async fn run_validator(
    client: &Client,
    partition: &TopicPartition,
    leader: Leader,
    mut validator: PositionValidator,
) -> Result<PositionCheck> {
    loop {
        match validator.next_step() {
            ValidationStep::ReadHighestLeaderEpoch => {
                validator.handle_highest_leader_epoch(client.metadata().read_highest_leader_epoch(partition).await?);
            }
            ValidationStep::ReadEpochEnd(epoch) => match request_epoch_end(client, partition, leader, epoch).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => validator.handle_epoch_end(None),
                end => validator.handle_epoch_end(end?),
            },
            ValidationStep::ReadBatch(offset) => {
                validator.handle_batch(request_batch(client, partition, leader, offset).await?);
            }
            ValidationStep::ReadLogRange => {
                validator.handle_log_range(request_log_range(client, partition, leader).await?);
            }
            ValidationStep::WaitForMetadata(epoch) => {
                let known = leader.epoch;
                let message = format!("the metadata of {partition} is stale: leader epoch {known} precedes {epoch}");
                return Err(Error::new(ErrorKind::NotReady, message).with_partition(partition));
            }
            ValidationStep::Finish(check) => {
                if let PositionCheck::Invalid { why: MoveReason::Recreated, .. } = check {
                    // If a later snapshot were the first to show the recreation, the position would move twice.
                    client.refresh_metadata().await?;
                }
                return Ok(check);
            }
        }
    }
}

async fn request_log_range(client: &Client, partition: &TopicPartition, leader: Leader) -> Result<RangeInclusive<i64>> {
    let request = |timestamp| request_offset(client, partition, leader, timestamp);
    let (start_offset, end_offset) = tokio::join!(biased; request(EARLIEST_TIMESTAMP), request(LATEST_TIMESTAMP));
    Ok(start_offset?..=end_offset?)
}

async fn request_batch(
    client: &Client,
    partition: &TopicPartition,
    leader: Leader,
    offset: i64,
) -> Result<Option<BatchFingerprint>> {
    // A broker returns the first batch whatever the size limit.
    let entry = FetchPartition::default()
        .with_partition(partition.partition)
        .with_current_leader_epoch(leader.epoch)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1);
    let topic = FetchTopic::default().with_topic(to_topic_name(&partition.topic)).with_partitions(vec![entry]);
    let request = FetchRequest::default().with_max_bytes(1).with_topics(vec![topic]);
    let connection = client.get_connection(leader.node).await?;
    let version = connection.get_version::<FetchRequest>()?.min(LAST_FETCH_VERSION_WITH_TOPIC_NAMES);
    let response =
        connection.send_with(&request, RequestOptions { version: Some(version), ..RequestOptions::default() }).await?;
    let data = response.responses.first().and_then(|topic| topic.partitions.first());
    let data = data.ok_or_else(|| make_missing_entry_error(leader.node, partition))?;
    if data.error_code == ResponseError::OffsetOutOfRange.code() {
        return Ok(None);
    }
    Error::check_code(data.error_code, || format!("cannot check the log of {partition}"))
        .map_err(|error| error.with_partition(partition).with_broker_id(leader.node))?;
    let first_batch = batches(data.records.as_deref().unwrap_or_default()).next();
    Ok(first_batch.and_then(Result::ok).map(|batch| get_fingerprint(&batch)))
}
