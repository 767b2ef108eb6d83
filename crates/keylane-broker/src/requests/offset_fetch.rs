//! OffsetFetch: a group's commits for the partitions named, or for all that it has.
//!
//! Version 8 moved the same fields into a list of groups. Older requests are translated to that format and back.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use tokio::time::Instant;

use super::context::{Context, get_error_code, to_protocol_string};
use crate::cluster::Cluster;

pub(super) fn handle(context: &Context<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let response = OffsetFetchResponse::default();
    if context.version() >= 8 {
        return response
            .with_groups(request.groups.into_iter().map(|group| fetch_group_offsets(context, group)).collect());
    }
    let topics = request.topics.map(|topics| {
        let make_topic = OffsetFetchRequestTopics::default;
        topics
            .into_iter()
            .map(|legacy| make_topic().with_name(legacy.name).with_partition_indexes(legacy.partition_indexes))
            .collect()
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_member_id(None);
    let group = fetch_group_offsets(context, group.with_topics(topics));
    response.with_error_code(group.error_code).with_topics(group.topics.into_iter().map(to_legacy_topic).collect())
}

fn fetch_group_offsets(context: &Context<'_>, requested: OffsetFetchRequestGroup) -> OffsetFetchResponseGroup {
    let mut cluster = context.broker.lock_cluster();
    let cluster = cluster.get_coordinator_state(context.request.node, &requested.group_id);
    let validation =
        context.check_coordinator(cluster, &requested.group_id).and_then(|()| validate_member(cluster, &requested));
    let topics = match requested.topics {
        // Only version 1 lacks a code for the whole group, and repeats the error for each partition.
        _ if validation.is_err() && context.version() > 1 => Vec::new(),
        Some(topics) => topics,
        None => list_committed_partitions(cluster, &requested.group_id),
    };
    let topics = topics.into_iter().map(|topic| {
        let name = validation.and_then(|()| cluster.resolve_topic_name(&topic.name, topic.topic_id));
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let response = OffsetFetchResponsePartitions::default().with_partition_index(index);
            match name.ok().and_then(|name| cluster.offsets.get(&requested.group_id, name, index)) {
                Some(committed) => response
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(to_protocol_string(&committed.metadata))),
                None => response.with_committed_offset(-1).with_error_code(get_error_code(&name)),
            }
        });
        let response = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
        response.with_name(topic.name).with_topic_id(topic.topic_id)
    });
    let response = OffsetFetchResponseGroup::default().with_topics(topics.collect());
    response.with_group_id(requested.group_id).with_error_code(get_error_code(&validation))
}

/// A request without a member id and epoch comes from outside the group, and is always served.
fn validate_member(cluster: &mut Cluster, request: &OffsetFetchRequestGroup) -> Result<(), ResponseError> {
    let group = cluster.get_group(&request.group_id, Instant::now()).and_then(|group| group.consumer_group.as_ref());
    match group {
        Some(group) if request.member_id.is_some() || request.member_epoch >= 0 => {
            group.validate_member_epoch(request.member_id.as_deref().unwrap_or_default(), request.member_epoch)
        }
        _ => Ok(()),
    }
}

fn list_committed_partitions(cluster: &Cluster, group: &str) -> Vec<OffsetFetchRequestTopics> {
    let topics = cluster.offsets.get_group_commits(group).into_iter().flatten().map(|(name, partitions)| {
        OffsetFetchRequestTopics::default()
            .with_name(to_protocol_string(name))
            .with_topic_id(cluster.get_topic(name).map(|topic| topic.id).unwrap_or_default())
            .with_partition_indexes(partitions.keys().copied().collect())
    });
    topics.collect()
}

fn to_legacy_topic(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
