//! Produce: validates one batch per partition as Kafka does, and appends it unless it is a duplicate.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, ProduceRequest, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, ProduceResponse, TopicProduceResponse};

use super::context::{Context, to_duration};
use crate::batch;
use crate::error::{ConnectionError, RequestError};

const ALL_REPLICAS: i16 = -1;

/// With `acks=0` there is no response, and a closed connection is the only way to report a failure.
pub(super) fn handle(
    context: &Context<'_>,
    request: ProduceRequest,
) -> Result<Option<ProduceResponse>, ConnectionError> {
    let mut last_error = None;
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|partition| {
            let response = append_batch(context, &request, topic, partition).unwrap_or_else(|error| {
                let error = last_error.insert(error);
                let response = PartitionProduceResponse::default().with_base_offset(-1);
                response.with_error_code(error.code()).with_error_message(error.message())
            });
            response.with_index(partition.index)
        });
        let response = TopicProduceResponse::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        response.with_partition_responses(partitions.collect())
    });
    let response = ProduceResponse::default().with_responses(topics.collect());
    match (request.acks, last_error) {
        (0, Some(error)) => Err(ConnectionError::UnacknowledgedWrite(error.to_string())),
        (0, None) => Ok(None),
        _ => Ok(Some(response)),
    }
}

fn append_batch(
    context: &Context<'_>,
    request: &ProduceRequest,
    topic: &TopicProduceData,
    partition: &PartitionProduceData,
) -> Result<PartitionProduceResponse, RequestError> {
    context.check_injected_error()?;
    if !(-1..=1).contains(&request.acks) {
        return Err(ResponseError::InvalidRequiredAcks.into());
    }
    // Decompression is slow, so it happens before the lock is taken, though Kafka reports its errors last.
    let records = partition.records.as_deref().unwrap_or_default();
    let validated = batch::validate_produced(records);
    context.broker.update(|cluster| {
        let view = cluster.get_view(context.request.node);
        let name = view.resolve_topic_name(&topic.name, topic.topic_id)?.to_owned();
        let log = context.get_leader_log(cluster, &name, partition.index, -1)?;
        let limit = view.get_topic(&name)?.get_max_message_bytes(&context.broker.settings);
        if records.len() > limit {
            let message =
                format!("a batch of {} bytes is over the topic's max.message.bytes of {limit}", records.len());
            return Err(RequestError::new(ResponseError::MessageTooLarge, message));
        }
        let batch = validated?;
        let response = PartitionProduceResponse::default().with_log_start_offset(log.start_offset());
        if !cluster.has_current_epoch(context.request.node, &name, partition.index) {
            // No follower fetches from a replaced leader. Without `acks=all`, the write is acknowledged and lost.
            if request.acks != ALL_REPLICAS {
                return Ok(response.with_base_offset(log.end_offset()));
            }
            *context.replication_timeout.lock() = Some(to_duration(request.timeout_ms));
            return Err(ResponseError::RequestTimedOut.into());
        }
        let base_offset = match log.find_duplicate(&batch)? {
            Some(stored_offset) => stored_offset,
            None => cluster.append(&name, partition.index, &batch)?,
        };
        Ok(response.with_base_offset(base_offset))
    })
}
