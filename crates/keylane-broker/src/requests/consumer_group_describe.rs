//! ConsumerGroupDescribe: the epochs, members and assignments of a KIP-848 group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use tokio::time::Instant;

use super::consumer_group_heartbeat::group_by_topic;
use super::context::{Context, to_protocol_string};
use super::describe_groups::CLIENT_HOST;
use crate::cluster::Cluster;
use crate::consumer_group::Partitions;

const CONSUMER_MEMBER_TYPE: i8 = 1;

pub(super) fn handle(context: &Context<'_>, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let groups = request.group_ids.into_iter().map(|id| match describe_group(context, &id) {
        Ok(described) => described.with_group_id(id),
        Err(error) => DescribedGroup::default().with_group_id(id).with_error_code(error.code()),
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn describe_group(context: &Context<'_>, group_id: &str) -> Result<DescribedGroup, ResponseError> {
    let mut cluster = context.broker.lock_cluster();
    let cluster = cluster.get_coordinator_state(context.request.node, group_id);
    context.check_coordinator(cluster, group_id)?;
    let group = cluster.get_group(group_id, Instant::now()).and_then(|group| group.consumer_group.clone());
    let group = group.ok_or(ResponseError::GroupIdNotFound)?;
    let members = group.members.iter().map(|(id, member)| {
        Member::default()
            .with_member_id(to_protocol_string(id))
            .with_instance_id(member.instance_id.as_deref().map(to_protocol_string))
            .with_member_epoch(member.epoch)
            .with_client_id(to_protocol_string(&member.client_id))
            .with_client_host(CLIENT_HOST.into())
            .with_subscribed_topic_names(member.topics.iter().map(|name| to_protocol_string(name)).collect())
            .with_assignment(describe_assignment(cluster, &member.assigned))
            .with_target_assignment(describe_assignment(cluster, &member.target))
            .with_member_type(CONSUMER_MEMBER_TYPE)
    });
    Ok(DescribedGroup::default()
        .with_group_state(group.get_state_name().into())
        .with_group_epoch(group.group_epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.get_assignor().name().into())
        .with_members(members.collect()))
}

/// Partitions of deleted topics are omitted.
fn describe_assignment(cluster: &Cluster, partitions: &Partitions) -> Assignment {
    let topics = group_by_topic(partitions).into_iter().filter_map(|(topic_id, indexes)| {
        let name = cluster.resolve_topic_name("", topic_id).ok()?;
        Some(
            TopicPartitions::default()
                .with_topic_id(topic_id)
                .with_topic_name(to_protocol_string(name))
                .with_partitions(indexes),
        )
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
