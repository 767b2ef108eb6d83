//! ConsumerGroupHeartbeat: joins, renews a session, reconciles an assignment and leaves, under KIP-848.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use tokio::time::Instant;
use uuid::Uuid;

use super::context::{Context, to_duration};
use crate::cluster::Cluster;
use crate::consumer_group::{
    Heartbeat, HeartbeatResult, JOIN_EPOCH, LEAVE_EPOCH, Partitions, STATIC_LEAVE_EPOCH, ServerAssignor, TopicsByName,
};
use crate::error::RequestError;

pub(super) fn handle(context: &Context<'_>, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let response = ConsumerGroupHeartbeatResponse::default();
    let result = parse_request(context, &request).and_then(|heartbeat| {
        Ok(context.broker.update(|cluster| apply_heartbeat(context, cluster, &request.group_id, &heartbeat))?)
    });
    match result {
        Ok(HeartbeatResult { member_epoch, assignment }) => response
            .with_member_id(Some(request.member_id))
            .with_member_epoch(member_epoch)
            .with_heartbeat_interval_ms(context.broker.settings.consumer_heartbeat_interval.as_millis() as i32)
            .with_assignment(assignment.as_ref().map(encode_assignment)),
        Err(error) => response.with_error_code(error.code()).with_error_message(error.message()),
    }
}

fn parse_request<'a>(
    context: &'a Context<'_>,
    request: &'a ConsumerGroupHeartbeatRequest,
) -> Result<Heartbeat<'a>, RequestError> {
    context.check_injected_error()?;
    validate_request(request).map_err(|message| RequestError::new(ResponseError::InvalidRequest, message))?;
    let assignor = match request.server_assignor.as_deref() {
        Some(name) => Some(ServerAssignor::from_name(name).ok_or(ResponseError::UnsupportedAssignor)?),
        None => None,
    };
    let owned = request.topic_partitions.as_ref().map(|topics| {
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
    });
    Ok(Heartbeat {
        member_id: &request.member_id,
        member_epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        client_id: context.request.client_id,
        rebalance_timeout: (request.rebalance_timeout_ms >= 0).then(|| to_duration(request.rebalance_timeout_ms)),
        topics: request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|n| n.to_string()).collect()),
        assignor,
        owned,
    })
}

fn validate_request(request: &ConsumerGroupHeartbeatRequest) -> Result<(), &'static str> {
    if request.group_id.is_empty() || request.member_id.is_empty() || request.instance_id.as_deref() == Some("") {
        return Err("GroupId, MemberId and InstanceId must not be empty");
    }
    if request.subscribed_topic_regex.as_deref().is_some_and(|regex| !regex.is_empty()) {
        return Err("the embedded broker does not support SubscribedTopicRegex; subscribe to topic names");
    }
    match request.member_epoch {
        JOIN_EPOCH if request.rebalance_timeout_ms < 0 || request.subscribed_topic_names.is_none() => {
            Err("a request with MemberEpoch 0 needs RebalanceTimeoutMs and SubscribedTopicNames")
        }
        JOIN_EPOCH if request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            Err("a request with MemberEpoch 0 needs an empty list of TopicPartitions")
        }
        STATIC_LEAVE_EPOCH if request.instance_id.is_none() => Err("a request with MemberEpoch -2 needs an InstanceId"),
        STATIC_LEAVE_EPOCH | LEAVE_EPOCH.. => Ok(()),
        _ => Err("MemberEpoch must be at least -2"),
    }
}

fn apply_heartbeat(
    context: &Context<'_>,
    cluster: &mut Cluster,
    group_id: &str,
    heartbeat: &Heartbeat<'_>,
) -> Result<HeartbeatResult, ResponseError> {
    let now = Instant::now();
    let node = context.request.node;
    let topics = list_topics(cluster.get_view(node));
    let is_replaced = cluster.acts_as_coordinator(node, group_id) && cluster.get_coordinator(group_id) != node;
    if is_replaced {
        // A replaced coordinator accepts only the heartbeats that need no write to the offsets topic.
        let snapshot = cluster.get_coordinator_state(node, group_id);
        if let Some(group) = snapshot.get_group(group_id, now).and_then(|group| group.consumer_group.as_mut()) {
            let mut updated = group.clone();
            let result = updated.handle_heartbeat(heartbeat, &topics, now);
            if !updated.has_other_records_than(group) {
                *group = updated;
                return result;
            }
        }
    }
    context.check_coordinator(cluster, group_id)?;
    let group = if heartbeat.member_epoch == JOIN_EPOCH {
        let session_timeout = context.broker.settings.consumer_session_timeout;
        cluster.get_or_create_group(group_id, now)?.convert_to_consumer_group(session_timeout)
    } else {
        cluster.get_group(group_id, now).and_then(|group| group.consumer_group.as_mut())
    };
    group.ok_or(ResponseError::GroupIdNotFound)?.handle_heartbeat(heartbeat, &topics, now)
}

fn list_topics(cluster: &Cluster) -> TopicsByName {
    cluster.topics.iter().map(|(name, topic)| (name.clone(), (topic.id, topic.partitions.len() as i32))).collect()
}

pub(super) fn group_by_topic(partitions: &Partitions) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for &(topic_id, index) in partitions {
        topics.entry(topic_id).or_default().push(index);
    }
    topics
}

fn encode_assignment(partitions: &Partitions) -> Assignment {
    let topics = group_by_topic(partitions)
        .into_iter()
        .map(|(topic_id, indexes)| TopicPartitions::default().with_topic_id(topic_id).with_partitions(indexes));
    Assignment::default().with_topic_partitions(topics.collect())
}
