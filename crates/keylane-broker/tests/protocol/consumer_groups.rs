//! KIP-848: reconciliation, epochs, timeouts and static members.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use keylane_broker::Broker;
use tokio::time::sleep;
use uuid::Uuid;

use crate::connection::{TOPIC, TestConnection, add_test_topic, to_protocol_string};

const GROUP: &str = "billing";

struct TestMember {
    connection: TestConnection,
    id: &'static str,
    instance_id: Option<&'static str>,
    epoch: i32,
    topic_id: Uuid,
}

impl TestMember {
    fn new(broker: &Broker, id: &'static str, instance_id: Option<&'static str>) -> Self {
        let connection = TestConnection::connect_to_node(broker, broker.coordinator(GROUP) as usize).unwrap();
        Self { connection, id, instance_id, epoch: 0, topic_id: Uuid::nil() }
    }

    /// Sends a full request that reports `owned`, and returns the assigned partitions.
    async fn send_heartbeat(&mut self, owned: &[i32]) -> Result<Vec<i32>, ResponseError> {
        let topic = TopicPartitions::default().with_topic_id(self.topic_id).with_partitions(owned.to_vec());
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(to_protocol_string(GROUP))
            .with_member_id(to_protocol_string(self.id))
            .with_instance_id(self.instance_id.map(to_protocol_string))
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(10_000)
            .with_subscribed_topic_names(Some(vec![to_protocol_string(TOPIC)]))
            .with_topic_partitions(Some(if owned.is_empty() { Vec::new() } else { vec![topic] }));
        let response = self.connection.call(1, request).await;
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Err(error);
        }
        self.epoch = response.member_epoch;
        let Some(topic) = response.assignment.unwrap_or_default().topic_partitions.pop() else { return Ok(Vec::new()) };
        self.topic_id = topic.topic_id;
        Ok(topic.partitions)
    }

    async fn send_commit(&mut self, version: i16, epoch: i32) -> Option<ResponseError> {
        let topic = OffsetCommitRequestTopic::default()
            .with_name(to_protocol_string(TOPIC))
            .with_partitions(vec![Default::default()]);
        let request = OffsetCommitRequest::default()
            .with_group_id(to_protocol_string(GROUP))
            .with_member_id(to_protocol_string(self.id))
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(vec![topic]);
        ResponseError::try_from_code(self.connection.call(version, request).await.topics[0].partitions[0].error_code)
    }

    async fn get_group_state(&mut self) -> String {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![to_protocol_string(GROUP)]);
        self.connection.call(1, request).await.groups[0].group_state.to_string()
    }
}

/// Returns a member that has both partitions and must revoke one, the one that it keeps, and a member that waits.
async fn start_rebalance(broker: &Broker) -> (TestMember, Vec<i32>, TestMember) {
    let mut first = TestMember::new(broker, "first", None);
    let mut second = TestMember::new(broker, "second", None);
    assert_eq!(first.send_heartbeat(&[]).await, Ok(vec![0, 1]));
    assert_eq!(second.send_heartbeat(&[]).await, Ok(vec![]));
    let kept = first.send_heartbeat(&[0, 1]).await.unwrap();
    assert_eq!((kept.len(), first.epoch, second.epoch), (1, 1, 2));
    (first, kept, second)
}

#[tokio::test(start_paused = true)]
async fn partition_is_assigned_only_after_its_owner_has_revoked_it() {
    let (mut first, kept, mut second) = start_rebalance(&add_test_topic(Broker::new())).await;
    assert_eq!(first.send_heartbeat(&[0, 1]).await, Ok(kept.clone()));
    assert_eq!(second.send_heartbeat(&[]).await, Ok(vec![]));
    assert_eq!(first.get_group_state().await, "Reconciling");

    assert_eq!(first.send_heartbeat(&kept).await, Ok(kept.clone()));
    assert_eq!(second.send_heartbeat(&[]).await, Ok(vec![1 - kept[0]]));
    assert_eq!((first.epoch, first.get_group_state().await.as_str()), (2, "Stable"));
}

#[tokio::test(start_paused = true)]
async fn previous_epoch_is_accepted_only_with_a_subset_of_the_assignment() {
    let (mut first, kept, _second) = start_rebalance(&add_test_topic(Broker::new())).await;
    first.send_heartbeat(&kept).await.unwrap();
    first.epoch = 1;
    assert_eq!(first.send_heartbeat(&[0, 1]).await, Err(FencedMemberEpoch));
    assert_eq!(first.send_heartbeat(&kept).await, Ok(kept.clone()));
    first.epoch = 3;
    assert_eq!(first.send_heartbeat(&kept).await, Err(FencedMemberEpoch));
}

#[tokio::test(start_paused = true)]
async fn members_are_removed_after_the_rebalance_timeout_and_the_session_timeout() {
    let (mut first, _, mut second) = start_rebalance(&add_test_topic(Broker::new())).await;
    sleep(Duration::from_secs(9)).await;
    assert!(first.send_heartbeat(&[0, 1]).await.is_ok());
    sleep(Duration::from_secs(1)).await;
    assert_eq!(first.send_heartbeat(&[0, 1]).await, Err(UnknownMemberId));
    assert_eq!(second.send_heartbeat(&[]).await, Ok(vec![0, 1]));

    sleep(Duration::from_secs(44)).await;
    assert_eq!(second.send_commit(9, second.epoch).await, None);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(second.send_heartbeat(&[0, 1]).await, Err(UnknownMemberId));
}

#[tokio::test(start_paused = true)]
async fn offset_requests_need_the_current_member_epoch() {
    let broker = add_test_topic(Broker::new());
    let (mut first, _, _second) = start_rebalance(&broker).await;
    assert_eq!(first.send_commit(9, 1).await, None);
    assert_eq!(first.send_commit(9, 2).await, Some(StaleMemberEpoch));
    assert_eq!(first.send_commit(8, 1).await, Some(UnsupportedVersion));
    assert_eq!(TestMember::new(&broker, "", None).send_commit(9, -1).await, Some(UnknownMemberId));

    for (member_id, epoch, expected) in
        [(None, -1, None), (Some("first"), 1, None), (Some("first"), 2, Some(StaleMemberEpoch))]
    {
        let group = OffsetFetchRequestGroup::default().with_group_id(to_protocol_string(GROUP));
        let group = group.with_member_id(member_id.map(to_protocol_string)).with_member_epoch(epoch);
        let response = first.connection.call(9, OffsetFetchRequest::default().with_groups(vec![group])).await;
        assert_eq!(ResponseError::try_from_code(response.groups[0].error_code), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn static_member_is_replaced_only_after_a_temporary_leave() {
    let broker = add_test_topic(Broker::new());
    let mut old = TestMember::new(&broker, "old", Some("instance"));
    let mut new = TestMember::new(&broker, "new", Some("instance"));
    old.send_heartbeat(&[]).await.unwrap();
    assert_eq!(new.send_heartbeat(&[]).await, Err(UnreleasedInstanceId));

    old.epoch = -2;
    old.send_heartbeat(&[]).await.unwrap();
    assert_eq!((new.send_heartbeat(&[]).await, new.epoch), (Ok(vec![0, 1]), 1));
    old.epoch = 1;
    assert_eq!(old.send_heartbeat(&[0, 1]).await, Err(FencedInstanceId));
}

#[tokio::test(start_paused = true)]
async fn isolated_coordinator_accepts_only_heartbeats_that_change_nothing() {
    let broker = add_test_topic(Broker::builder().nodes(3).build());
    let (mut first, kept, _second) = start_rebalance(&broker).await;
    broker.isolate(broker.coordinator(GROUP));
    assert_eq!(first.send_heartbeat(&[0, 1]).await, Ok(kept.clone()));
    assert_eq!(first.send_heartbeat(&kept).await, Err(CoordinatorNotAvailable));
}
