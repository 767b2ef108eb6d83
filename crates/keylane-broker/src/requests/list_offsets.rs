//! ListOffsets: a partition's first offset, its end, or the first record at or after a time.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsRequest};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsResponse, ListOffsetsTopicResponse,
};

use super::context::Context;
use crate::log::TimestampOffset;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

pub(super) fn handle(context: &Context<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|requested| {
            look_up_offset(context, &topic.name, requested)
                .unwrap_or_else(|error| ListOffsetsPartitionResponse::default().with_error_code(error.code()))
                .with_partition_index(requested.partition_index)
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn look_up_offset(
    context: &Context<'_>,
    topic: &str,
    requested: &ListOffsetsPartition,
) -> Result<ListOffsetsPartitionResponse, ResponseError> {
    let cluster = context.broker.lock_cluster();
    let log = context.get_leader_log(&cluster, topic, requested.partition_index, requested.current_leader_epoch)?;
    let found = match requested.timestamp {
        LATEST => Ok(Some(TimestampOffset { offset: log.end_offset(), timestamp_ms: -1 })),
        EARLIEST => Ok(Some(TimestampOffset { offset: log.start_offset(), timestamp_ms: -1 })),
        MAX_TIMESTAMP => log.max_timestamp_ms().map_or(Ok(None), |timestamp_ms| log.find_timestamp(timestamp_ms)),
        ..MAX_TIMESTAMP => return Err(ResponseError::UnsupportedVersion),
        timestamp_ms => log.find_timestamp(timestamp_ms),
    };
    let response = ListOffsetsPartitionResponse::default();
    let Some(found) = found.map_err(|_| ResponseError::CorruptMessage)? else { return Ok(response) };
    let leader_epoch = if context.version() >= 4 { log.find_epoch(found.offset) } else { -1 };
    Ok(response.with_offset(found.offset).with_timestamp(found.timestamp_ms).with_leader_epoch(leader_epoch))
}
