//! OffsetCommit: the group validates the whole request, then each partition succeeds or fails independently.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use tokio::time::Instant;

use super::context::{Context, get_error_code};
use crate::Committed;
use crate::cluster::Cluster;
use crate::group::MemberIdentity;

/// A commit is one append to Kafka's offsets topic, so it has that topic's size limit.
const MAX_COMMIT_BYTES: usize = 1 << 20;

pub(super) fn handle(context: &Context<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    context.broker.update(|cluster| {
        let validation = validate_request(context, cluster, &request);
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                let result =
                    validation.and_then(|()| store_commit(context, cluster, &request.group_id, topic, partition));
                let response = OffsetCommitResponsePartition::default().with_partition_index(partition.partition_index);
                response.with_error_code(get_error_code(&result))
            });
            let response = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
            response.with_topic_id(topic.topic_id).with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    })
}

fn validate_request(
    context: &Context<'_>,
    cluster: &mut Cluster,
    request: &OffsetCommitRequest,
) -> Result<(), ResponseError> {
    context.check_coordinator(cluster, &request.group_id)?;
    let (now, generation) = (Instant::now(), request.generation_id_or_member_epoch);
    if generation >= 0 && cluster.get_group(&request.group_id, now).is_none() {
        return Err(if context.version() >= 9 {
            ResponseError::GroupIdNotFound
        } else {
            ResponseError::IllegalGeneration
        });
    }
    let identity =
        MemberIdentity { member_id: &request.member_id, instance_id: request.group_instance_id.as_deref(), generation };
    let group = cluster.get_or_create_group(&request.group_id, now)?;
    match &group.consumer_group {
        Some(group) => group.validate_commit(&request.member_id, generation, context.version())?,
        None => group.validate_commit(identity, now)?,
    }

    let partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    let stored_bytes: usize =
        partitions.flat_map(|partition| validate_metadata(context, partition)).map(str::len).sum();
    if stored_bytes > MAX_COMMIT_BYTES { Err(ResponseError::InvalidCommitOffsetSize) } else { Ok(()) }
}

fn validate_metadata<'a>(
    context: &Context<'_>,
    partition: &'a OffsetCommitRequestPartition,
) -> Result<&'a str, ResponseError> {
    let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
    let fits = metadata.encode_utf16().count() <= context.broker.settings.max_offset_metadata;
    if fits { Ok(metadata) } else { Err(ResponseError::OffsetMetadataTooLarge) }
}

fn store_commit(
    context: &Context<'_>,
    cluster: &mut Cluster,
    group: &str,
    topic: &OffsetCommitRequestTopic,
    partition: &OffsetCommitRequestPartition,
) -> Result<(), ResponseError> {
    context.check_injected_partition_error(partition.partition_index)?;
    let name = cluster.resolve_topic_name(&topic.name, topic.topic_id)?.to_owned();
    cluster.get_partition(&name, partition.partition_index)?;
    let committed = Committed {
        offset: partition.committed_offset,
        leader_epoch: partition.committed_leader_epoch,
        metadata: validate_metadata(context, partition)?.to_owned(),
    };
    cluster.offsets.store(group, &name, partition.partition_index, committed)
}
