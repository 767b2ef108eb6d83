//! OffsetForLeaderEpoch: where an epoch ends, which is how a client detects truncation.

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderEpochResponse, OffsetForLeaderTopicResult,
};

use super::context::{Context, get_error_code};

pub(super) fn handle(context: &Context<'_>, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let cluster = context.broker.lock_cluster();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|requested| {
            let log =
                context.get_leader_log(&cluster, &topic.topic, requested.partition, requested.current_leader_epoch);
            let (epoch, end_offset) =
                log.ok().and_then(|log| log.find_epoch_end(requested.leader_epoch)).unwrap_or((-1, -1));
            EpochEndOffset::default()
                .with_partition(requested.partition)
                .with_error_code(get_error_code(&log))
                .with_leader_epoch(epoch)
                .with_end_offset(end_offset)
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
