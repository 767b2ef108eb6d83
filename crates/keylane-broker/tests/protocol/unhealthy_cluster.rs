//! The responses of nodes that are stale, isolated or starting, of leaderless partitions and of dropped connections.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::*;
use keylane_broker::{Api, Broker, Fault};
use tokio::time::{Instant, sleep, timeout};

use crate::connection::{
    TOPIC, TestConnection, add_test_topic, make_batch, make_fetch_partition, make_fetch_request, make_produce_request,
    to_protocol_string,
};

const GROUP: &str = "billing";
const HOUR: Duration = Duration::from_secs(3600);

fn create_cluster() -> Broker {
    let broker = add_test_topic(Broker::builder().nodes(3).seed(1).build());
    broker.move_coordinator(GROUP, 1);
    broker
}

async fn get_metadata(connection: &mut TestConnection) -> MetadataResponse {
    let topic = MetadataRequestTopic::default().with_name(Some(to_protocol_string(TOPIC)));
    connection.call(9, MetadataRequest::default().with_topics(Some(vec![topic]))).await
}

/// The leader id, leader epoch and error code of partition 0.
async fn get_leader(connection: &mut TestConnection) -> (i32, i32, i16) {
    let partition = get_metadata(connection).await.topics.remove(0).partitions.remove(0);
    (*partition.leader_id, partition.leader_epoch, partition.error_code)
}

async fn find_coordinator(connection: &mut TestConnection) -> (i32, i16) {
    let response = connection.call(3, FindCoordinatorRequest::default().with_key(to_protocol_string(GROUP))).await;
    (*response.node_id, response.error_code)
}

/// Joins as the only member, with a session timeout of 10 s, and returns that member's heartbeat request.
async fn join_group(connection: &mut TestConnection) -> HeartbeatRequest {
    let request = JoinGroupRequest::default()
        .with_group_id(to_protocol_string(GROUP))
        .with_session_timeout_ms(10_000)
        .with_rebalance_timeout_ms(10_000)
        .with_protocol_type(to_protocol_string("consumer"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(to_protocol_string("range"))]);
    let member_id = connection.call(3, request).await.member_id;
    let sync = SyncGroupRequest::default().with_group_id(to_protocol_string(GROUP)).with_generation_id(1);
    assert_eq!(connection.call(3, sync.with_member_id(member_id.clone())).await.error_code, 0);
    HeartbeatRequest::default().with_group_id(to_protocol_string(GROUP)).with_generation_id(1).with_member_id(member_id)
}

async fn commit_offset(connection: &mut TestConnection, member: &HeartbeatRequest) -> i16 {
    let partitions = vec![OffsetCommitRequestPartition::default()];
    let request = OffsetCommitRequest::default()
        .with_group_id(to_protocol_string(GROUP))
        .with_member_id(member.member_id.clone())
        .with_generation_id_or_member_epoch(member.generation_id)
        .with_topics(vec![
            OffsetCommitRequestTopic::default().with_name(to_protocol_string(TOPIC)).with_partitions(partitions),
        ]);
    connection.call(8, request).await.topics[0].partitions[0].error_code
}

#[tokio::test(start_paused = true)]
async fn frozen_leader_serves_its_old_log_after_an_election() {
    let broker = create_cluster();
    let (mut stale, mut current) = (TestConnection::new(&broker), TestConnection::connect_to_node(&broker, 2).unwrap());
    broker.freeze_metadata(1);
    assert_eq!(stale.produce(make_batch(&["a"])).await.error_code, 0);
    broker.move_leader(TOPIC, 0, 2);
    assert_eq!(current.produce(make_batch(&["b"])).await.base_offset, 1);

    assert_eq!((get_leader(&mut stale).await, get_leader(&mut current).await), ((1, 0, 0), (2, 1, 0)));
    let fetched = stale.fetch(make_fetch_partition(1).with_current_leader_epoch(0)).await;
    assert_eq!((fetched.error_code, fetched.high_watermark), (0, 1));
    assert_eq!(stale.fetch(make_fetch_partition(2)).await.error_code, OffsetOutOfRange.code());
    assert_eq!(
        stale.fetch(make_fetch_partition(1).with_current_leader_epoch(1)).await.error_code,
        UnknownLeaderEpoch.code()
    );
    let start = Instant::now();
    let response = stale.call(9, make_produce_request(make_batch(&["c"])).with_timeout_ms(7000)).await;
    assert_eq!(response.responses[0].partition_responses[0].error_code, RequestTimedOut.code());
    assert_eq!((start.elapsed().as_secs(), broker.end_offset(TOPIC, 0)), (7, 2));

    broker.restore_metadata(1);
    assert_eq!(get_leader(&mut stale).await, (2, 1, 0));
    assert_eq!(
        stale.fetch(make_fetch_partition(1).with_current_leader_epoch(0)).await.error_code,
        FencedLeaderEpoch.code()
    );
}

#[tokio::test(start_paused = true)]
async fn isolated_coordinator_confirms_heartbeats_of_an_evicted_member() {
    let broker = create_cluster();
    let (mut stale, mut current) = (TestConnection::new(&broker), TestConnection::connect_to_node(&broker, 2).unwrap());
    let heartbeat = join_group(&mut stale).await;
    broker.isolate(1);
    assert_eq!((find_coordinator(&mut stale).await, find_coordinator(&mut current).await), ((1, 0), (2, 0)));
    assert_eq!(get_metadata(&mut current).await.brokers.len(), 2);
    assert_eq!(get_metadata(&mut TestConnection::new(&broker)).await.brokers.len(), 3);

    let start = Instant::now();
    for _ in 0..3 {
        assert_eq!(commit_offset(&mut stale, &heartbeat).await, CoordinatorNotAvailable.code());
        assert_eq!(stale.call(4, heartbeat.clone()).await.error_code, 0);
    }
    assert_eq!((start.elapsed().as_secs(), broker.committed(GROUP, TOPIC, 0)), (15, None));
    assert_eq!(commit_offset(&mut current, &heartbeat).await, UnknownMemberId.code());

    broker.restore_metadata(1);
    assert_eq!(stale.call(4, heartbeat).await.error_code, NotCoordinator.code());
    assert_eq!(get_metadata(&mut current).await.brokers.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn restarted_node_fails_requests_until_metadata_arrives_and_keeps_state() {
    let broker = add_test_topic(Broker::builder().emulate_kafka_2_7().build());
    let mut before_restart = TestConnection::new(&broker);
    let heartbeat = join_group(&mut before_restart).await;
    broker.restart_without_metadata(1);
    assert!(before_restart.read_frame().await.is_err());

    let mut connection = TestConnection::new(&broker);
    let metadata = get_metadata(&mut connection).await;
    assert_eq!((metadata.brokers.len(), *metadata.controller_id), (0, -1));
    assert_eq!(metadata.topics[0].error_code, UnknownTopicOrPartition.code());
    assert_eq!(connection.fetch(make_fetch_partition(0)).await.error_code, UnknownTopicOrPartition.code());
    assert_eq!(find_coordinator(&mut connection).await, (-1, CoordinatorNotAvailable.code()));
    assert_eq!(connection.call(4, heartbeat.clone()).await.error_code, NotCoordinator.code());

    sleep(HOUR).await;
    assert_eq!(broker.group(GROUP).unwrap().members.len(), 1);
    broker.restore_metadata(1);
    assert_eq!(get_leader(&mut connection).await, (1, 0, 0));
    assert_eq!(connection.call(4, heartbeat).await.error_code, 0);
    assert!(connection.try_call(10, MetadataRequest::default()).await.is_err(), "Metadata v10 has topic ids");
}

#[tokio::test(start_paused = true)]
async fn leaderless_partition_stays_offline_through_a_restart_until_an_election() {
    let broker = create_cluster();
    broker.remove_leader(TOPIC, 0);
    broker.take_down(1);
    broker.bring_up(1);
    let mut connection = TestConnection::new(&broker);
    assert_eq!(get_leader(&mut connection).await, (-1, 1, LeaderNotAvailable.code()));
    assert_eq!(connection.fetch(make_fetch_partition(0)).await.error_code, NotLeaderOrFollower.code());
    broker.move_leader(TOPIC, 0, 1);
    assert_eq!(get_leader(&mut connection).await, (1, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn dropped_connection_neither_responds_nor_closes() {
    let broker = add_test_topic(Broker::builder().idle_drop_timeout(Duration::from_secs(60)).build());
    let mut dropped = TestConnection::new(&broker);
    broker.drop_connections_silently(1);
    let mut idle = TestConnection::new(&broker);
    for _ in 0..2 {
        sleep(Duration::from_secs(59)).await;
        assert_eq!(get_leader(&mut idle).await, (1, 0, 0));
    }
    sleep(Duration::from_secs(60)).await;
    assert!(timeout(HOUR, idle.produce(make_batch(&["a"]))).await.is_err());
    assert!(timeout(HOUR, dropped.produce(make_batch(&["a"]))).await.is_err());
    assert_eq!(broker.end_offset(TOPIC, 0), 0);
    broker.take_down(1);
    assert!(timeout(HOUR, dropped.read_frame()).await.is_err() && timeout(HOUR, idle.read_frame()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn injected_error_applies_to_one_partition_or_to_the_fetch_session() {
    let broker = add_test_topic(Broker::new());
    let request = make_fetch_request(vec![make_fetch_partition(0), make_fetch_partition(0).with_partition(1)]);
    let mut connection = TestConnection::new(&broker);
    broker.fail_next(Api::Fetch, 1, Fault::PartitionError { partition: 1, code: OffsetOutOfRange.code() });
    let partitions = connection.call(12, request.clone()).await.responses.remove(0).partitions;
    assert_eq!((partitions[0].error_code, partitions[1].error_code), (0, OffsetOutOfRange.code()));

    broker.fail_next(Api::Fetch, 1, Fault::Error(InvalidFetchSessionEpoch.code()));
    let response = connection.call(12, request).await;
    assert_eq!((response.error_code, response.responses.len()), (InvalidFetchSessionEpoch.code(), 0));
}

#[tokio::test(start_paused = true)]
async fn controller_id_varies_with_kraft_and_is_constant_with_zookeeper() {
    for (builder, expected_count) in [(Broker::builder(), 3), (Broker::builder().emulate_kafka_2_7(), 1)] {
        let mut controller_ids = BTreeSet::new();
        let broker = builder.nodes(3).seed(1).build();
        for _ in 0..50 {
            controller_ids.insert(get_metadata(&mut TestConnection::new(&broker)).await.controller_id);
        }
        assert_eq!(controller_ids.len(), expected_count);
    }
}
