//! DeleteRecords: advances a log's start offset, and frees the batches before it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsResponse, DeleteRecordsTopicResult,
};

use super::context::{Context, get_error_code, to_duration};

const HIGH_WATERMARK: i64 = -1;

pub(super) fn handle(context: &Context<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|requested| {
            let start_offset = context.broker.update(|cluster| {
                let end_offset =
                    context.get_leader_log(cluster, &topic.name, requested.partition_index, -1)?.end_offset();
                if !cluster.has_current_epoch(context.request.node, &topic.name, requested.partition_index) {
                    *context.replication_timeout.lock() = Some(to_duration(request.timeout_ms));
                    return Err(ResponseError::RequestTimedOut);
                }
                let offset = if requested.offset == HIGH_WATERMARK { end_offset } else { requested.offset };
                cluster.delete_records(&topic.name, requested.partition_index, offset)
            });
            DeleteRecordsPartitionResult::default()
                .with_partition_index(requested.partition_index)
                .with_error_code(get_error_code(&start_offset))
                .with_low_watermark(start_offset.unwrap_or(-1))
        });
        DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
