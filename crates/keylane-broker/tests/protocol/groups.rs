//! The classic group protocol. Every member has a 10 s session and a 60 s rebalance timeout.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DeleteGroupsRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest,
    OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;
use keylane_broker::{Api, Broker, Fault, GroupState};
use tokio::time::{Instant, sleep};

use crate::connection::{TOPIC, TestConnection, add_test_topic, to_protocol_string};

const GROUP: &str = "billing";

struct Member {
    connection: TestConnection,
    id: StrBytes,
    instance: Option<StrBytes>,
    generation: i32,
    protocols: &'static [&'static str],
}

impl Member {
    fn new(broker: &Broker) -> Self {
        let connection = TestConnection::connect_to_node(broker, broker.coordinator(GROUP) as usize).unwrap();
        Self { connection, id: to_protocol_string(""), instance: None, generation: -1, protocols: &["range"] }
    }

    fn with_instance(broker: &Broker, instance: &str) -> Self {
        Self { instance: Some(to_protocol_string(instance)), ..Self::new(broker) }
    }

    fn make_join_request(&self) -> JoinGroupRequest {
        JoinGroupRequest::default()
            .with_group_id(to_protocol_string(GROUP))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(10_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type(to_protocol_string("consumer"))
            .with_protocols(
                self.protocols
                    .iter()
                    .map(|name| JoinGroupRequestProtocol::default().with_name(to_protocol_string(name)))
                    .collect(),
            )
    }

    async fn begin_join(&mut self) {
        if self.id.is_empty() && self.instance.is_none() {
            let response = self.connection.call(9, self.make_join_request()).await;
            assert_eq!(response.error_code, MemberIdRequired.code());
            self.id = response.member_id;
        }
        self.connection.send(9, self.make_join_request()).await;
    }

    async fn end_join(&mut self) -> JoinGroupResponse {
        let response: JoinGroupResponse = self.connection.receive(9).await.unwrap();
        (self.id, self.generation) = (response.member_id.clone(), response.generation_id);
        response
    }

    async fn join(&mut self) -> JoinGroupResponse {
        self.begin_join().await;
        self.end_join().await
    }

    /// As leader, it assigns each member that member's own id.
    async fn sync(&mut self, joined: &JoinGroupResponse) -> (i16, bytes::Bytes) {
        let assignments = joined.members.iter().map(|member| {
            let id = member.member_id.clone();
            SyncGroupRequestAssignment::default().with_assignment(id.clone().into_bytes()).with_member_id(id)
        });
        let request = SyncGroupRequest::default()
            .with_group_id(to_protocol_string(GROUP))
            .with_assignments(assignments.collect());
        let response =
            self.connection.call(5, request.with_member_id(self.id.clone()).with_generation_id(self.generation)).await;
        (response.error_code, response.assignment)
    }

    async fn send_heartbeat(&mut self) -> i16 {
        let request =
            HeartbeatRequest::default().with_group_id(to_protocol_string(GROUP)).with_member_id(self.id.clone());
        let request = request.with_generation_id(self.generation).with_group_instance_id(self.instance.clone());
        self.connection.call(4, request).await.error_code
    }

    /// Commits one partition for each string.
    async fn commit(&mut self, metadata: &[&str]) -> Vec<i16> {
        let partitions = (0..).zip(metadata).map(|(index, metadata)| {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
            partition.with_committed_offset(5).with_committed_metadata(Some(to_protocol_string(metadata)))
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(to_protocol_string(TOPIC))
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default().with_group_id(to_protocol_string(GROUP)).with_topics(vec![topic]);
        let request = request.with_member_id(self.id.clone()).with_generation_id_or_member_epoch(self.generation);
        self.connection.call(8, request).await.topics[0]
            .partitions
            .iter()
            .map(|partition| partition.error_code)
            .collect()
    }
}

/// Joins and syncs `members` until the group is stable. The first one is the leader.
async fn form_stable_group<const COUNT: usize>(mut members: [Member; COUNT]) -> [Member; COUNT] {
    members[0].join().await;
    for member in members.iter_mut().rev() {
        member.begin_join().await;
    }
    for member in &mut members {
        let joined = member.end_join().await;
        assert_eq!(member.sync(&joined).await, (0, member.id.clone().into_bytes()));
    }
    members
}

fn count_members(broker: &Broker) -> usize {
    broker.group(GROUP).unwrap().members.len()
}

#[tokio::test(start_paused = true)]
async fn commit_is_validated_by_member_generation_and_group_state() {
    let broker = add_test_topic(Broker::new());
    let mut non_member = Member::new(&broker);
    assert_eq!(non_member.commit(&[""]).await, [0]);
    let [mut first] = form_stable_group([Member::new(&broker)]).await;
    assert_eq!(non_member.commit(&[""]).await, [UnknownMemberId.code()]);
    assert_eq!(first.commit(&[""]).await, [0]);

    let mut second = Member::new(&broker);
    second.begin_join().await;
    assert_eq!(first.send_heartbeat().await, RebalanceInProgress.code());
    assert_eq!(first.commit(&[""]).await, [0], "the generation has not been raised yet");
    let joined = first.join().await;
    assert_eq!(first.send_heartbeat().await, 0);
    assert_eq!(first.commit(&[""]).await, [RebalanceInProgress.code()]);
    first.sync(&joined).await;
    first.generation -= 1;
    assert_eq!(first.commit(&[""]).await, [IllegalGeneration.code()]);
}

#[tokio::test(start_paused = true)]
async fn metadata_limit_counts_characters_and_applies_per_partition() {
    let broker = add_test_topic(Broker::new());
    let mut member = Member::new(&broker);
    let codes = member.commit(&[&"x".repeat(4097), &"é".repeat(4096), ""]).await;
    assert_eq!(codes, [OffsetMetadataTooLarge.code(), 0, UnknownTopicOrPartition.code()]);
    let all = OffsetFetchRequest::default().with_group_id(to_protocol_string(GROUP)).with_topics(None);
    let stored = member.connection.call(7, all).await.topics.remove(0).partitions;
    assert_eq!(
        stored.iter().map(|partition| (partition.partition_index, partition.committed_offset)).collect::<Vec<_>>(),
        [(1, 5)]
    );
}

#[tokio::test(start_paused = true)]
async fn member_without_heartbeats_is_removed_at_session_timeout() {
    let broker = Broker::new();
    let [mut first, mut expired] = form_stable_group([Member::new(&broker), Member::new(&broker)]).await;
    let start = Instant::now();
    assert_eq!(first.join().await.members.len(), 1);
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    assert_eq!(expired.send_heartbeat().await, UnknownMemberId.code());
}

#[tokio::test(start_paused = true)]
async fn heartbeat_with_an_injected_rebalance_error_renews_the_session() {
    let broker = Broker::new();
    let [mut member] = form_stable_group([Member::new(&broker)]).await;
    sleep(Duration::from_secs(8)).await;
    broker.fail_next(Api::Heartbeat, 1, Fault::Error(RebalanceInProgress.code()));
    assert_eq!(member.send_heartbeat().await, RebalanceInProgress.code());
    sleep(Duration::from_secs(8)).await;
    assert_eq!(member.send_heartbeat().await, 0);
}

#[tokio::test(start_paused = true)]
async fn rebalance_timeout_removes_dynamic_members_but_not_static_ones() {
    let broker = Broker::new();
    let [mut first, mut dynamic, mut static_member] =
        form_stable_group([Member::new(&broker), Member::new(&broker), Member::with_instance(&broker, "one")]).await;
    first.begin_join().await;
    for _ in 0..7 {
        sleep(Duration::from_secs(8)).await;
        assert_eq!(
            [dynamic.send_heartbeat().await, static_member.send_heartbeat().await],
            [RebalanceInProgress.code(); 2]
        );
    }
    assert_eq!(first.end_join().await.members.len(), 2);
    assert_eq!(dynamic.send_heartbeat().await, UnknownMemberId.code());
    assert_eq!(static_member.send_heartbeat().await, IllegalGeneration.code());
}

#[tokio::test(start_paused = true)]
async fn member_that_never_syncs_is_removed_despite_heartbeats() {
    let broker = Broker::new();
    let mut member = Member::new(&broker);
    member.join().await;
    for expected in [0, 0, 0, 0, 0, 0, UnknownMemberId.code()] {
        sleep(Duration::from_secs(9)).await;
        assert_eq!(member.send_heartbeat().await, expected);
    }
    assert_eq!(broker.group(GROUP).unwrap().state, GroupState::Empty);
}

#[tokio::test(start_paused = true)]
async fn unchanged_rejoin_starts_a_rebalance_only_for_the_leader() {
    let broker = Broker::new();
    let [mut leader, mut follower] = form_stable_group([Member::new(&broker), Member::new(&broker)]).await;
    assert_eq!(follower.join().await.generation_id, leader.generation);
    assert_eq!(leader.send_heartbeat().await, 0);
    leader.begin_join().await;
    assert_eq!(follower.send_heartbeat().await, RebalanceInProgress.code());
}

#[tokio::test(start_paused = true)]
async fn majority_selects_a_common_protocol_and_incompatible_member_is_rejected() {
    let broker = Broker::new();
    let make_member = |protocols| Member { protocols, ..Member::new(&broker) };
    form_stable_group([
        make_member(&["sticky", "range"]),
        make_member(&["own", "range", "sticky"]),
        make_member(&["range", "sticky"]),
    ])
    .await;
    assert_eq!(broker.group(GROUP).unwrap().protocol, "range");
    let mut incompatible = make_member(&["own"]);
    assert_eq!(
        incompatible.connection.call(9, incompatible.make_join_request()).await.error_code,
        InconsistentGroupProtocol.code()
    );
}

#[tokio::test(start_paused = true)]
async fn restarted_static_leader_keeps_its_assignment_and_fences_the_old_member() {
    let broker = Broker::new();
    let [mut old, mut other] = form_stable_group([Member::with_instance(&broker, "one"), Member::new(&broker)]).await;
    let mut new = Member::with_instance(&broker, "one");
    let joined = new.join().await;
    assert!(joined.skip_assignment && joined.leader == new.id && new.generation == old.generation);
    assert_eq!(new.sync(&joined).await, (0, old.id.clone().into_bytes()));
    assert_eq!([old.send_heartbeat().await, other.send_heartbeat().await], [FencedInstanceId.code(), 0]);
}

#[tokio::test(start_paused = true)]
async fn only_an_empty_group_can_be_deleted_with_its_commits() {
    let broker = add_test_topic(Broker::new());
    let [mut member] = form_stable_group([Member::new(&broker)]).await;
    member.commit(&[""]).await;
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![to_protocol_string(GROUP)]);
    assert_eq!(member.connection.call(2, delete.clone()).await.results[0].error_code, NonEmptyGroup.code());
    let identity = MemberIdentity::default().with_member_id(member.id.clone());
    member
        .connection
        .call(5, LeaveGroupRequest::default().with_group_id(to_protocol_string(GROUP)).with_members(vec![identity]))
        .await;
    assert_eq!(member.connection.call(2, delete).await.results[0].error_code, 0);
    assert_eq!(broker.committed(GROUP, TOPIC, 0), None);
}

#[tokio::test(start_paused = true)]
async fn coordinator_move_fails_pending_joins_and_keeps_members() {
    let broker = Broker::builder().nodes(2).build();
    let [mut first, mut second] = form_stable_group([Member::new(&broker), Member::new(&broker)]).await;
    first.begin_join().await;
    broker.move_coordinator(GROUP, 3 - broker.coordinator(GROUP));
    assert_eq!([first.end_join().await.error_code, second.send_heartbeat().await], [NotCoordinator.code(); 2]);
    second.connection = Member::new(&broker).connection;
    assert_eq!(second.send_heartbeat().await, RebalanceInProgress.code());
}

#[tokio::test(start_paused = true)]
async fn session_timers_pause_during_an_outage_and_restart_after_it() {
    let broker = Broker::new();
    form_stable_group([Member::new(&broker)]).await;
    broker.take_down(1);
    sleep(Duration::from_secs(100)).await;
    broker.bring_up(1);
    sleep(Duration::from_secs(9)).await;
    assert_eq!(count_members(&broker), 1);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(count_members(&broker), 0);
}

#[tokio::test(start_paused = true)]
async fn initial_delay_puts_early_members_in_the_first_generation() {
    let broker = Broker::builder().initial_rebalance_delay(Duration::from_secs(3)).build();
    let (mut first, mut second) = (Member::new(&broker), Member::new(&broker));
    first.begin_join().await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(second.join().await.generation_id, 1);
    assert_eq!(first.end_join().await.members.len(), 2);
}
