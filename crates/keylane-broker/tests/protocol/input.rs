//! Every version of every request, corrupt requests, and the limits on frames and addresses.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request};
use keylane_broker::{Api, Broker, Fault};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connection::{
    TOPIC, TestConnection, add_test_topic, encode_request, make_batch, make_fetch_partition, make_fetch_request,
    make_produce_request, to_protocol_string,
};

/// Returns one encoded request of each type, in each version that the broker advertises.
async fn make_sample_requests() -> Vec<(Api, Vec<u8>)> {
    let api_versions = TestConnection::new(&Broker::new()).call(4, ApiVersionsRequest::default()).await.api_keys;
    let mut frames = Vec::new();
    // The closure's argument is the request version. A field is set only in the versions that have it.
    macro_rules! sample {
        ($api:ident, |$version:ident| $request:expr) => {
            let supported = api_versions.iter().find(|supported| supported.api_key == ApiKey::$api as i16).unwrap();
            let min_version = supported.min_version.max(ApiKey::$api.valid_versions().min);
            frames.extend(
                (min_version..=supported.max_version).map(|$version| (Api::$api, encode_request($version, &$request))),
            );
        };
    }
    fn make_list<T: Default>(fill: impl FnOnce(T) -> T) -> Vec<T> {
        vec![fill(T::default())]
    }
    let group = || to_protocol_string::<GroupId>("billing");
    sample!(ApiVersions, |version| ApiVersionsRequest::default());
    sample!(Produce, |version| make_produce_request(make_batch(&["a", "b"])));
    sample!(Fetch, |version| make_fetch_request(vec![make_fetch_partition(0)]));
    sample!(Metadata, |version| MetadataRequest::default().with_topics(Some(make_list(
        |topic: metadata_request::MetadataRequestTopic| topic.with_name(Some(to_protocol_string(TOPIC)))
    ))));
    sample!(ListOffsets, |version| ListOffsetsRequest::default().with_topics(make_list(
        |topic: list_offsets_request::ListOffsetsTopic| topic
            .with_name(to_protocol_string(TOPIC))
            .with_partitions(make_list(|any| any))
    )));
    sample!(OffsetForLeaderEpoch, |version| OffsetForLeaderEpochRequest::default().with_topics(make_list(
        |topic: offset_for_leader_epoch_request::OffsetForLeaderTopic| topic
            .with_topic(to_protocol_string(TOPIC))
            .with_partitions(make_list(|any| any))
    )));
    sample!(OffsetCommit, |version| OffsetCommitRequest::default().with_group_id(group()).with_topics(make_list(
        |topic: offset_commit_request::OffsetCommitRequestTopic| topic
            .with_name(to_protocol_string(TOPIC))
            .with_partitions(make_list(|any| any))
    )));
    sample!(OffsetFetch, |version| match version {
        ..8 => OffsetFetchRequest::default().with_group_id(group()).with_topics(None),
        _ => OffsetFetchRequest::default().with_groups(make_list(
            |requested: offset_fetch_request::OffsetFetchRequestGroup| {
                requested.with_group_id(group()).with_topics(None)
            }
        )),
    });
    sample!(FindCoordinator, |version| FindCoordinatorRequest::default().with_coordinator_keys(vec![
        to_protocol_string(
            "g"
        );
        (version / 4)
            as usize
    ]));
    sample!(JoinGroup, |version| JoinGroupRequest::default()
        .with_group_id(group())
        .with_session_timeout_ms(1000)
        .with_protocol_type(to_protocol_string("consumer"))
        .with_protocols(make_list(|any| any)));
    sample!(SyncGroup, |version| SyncGroupRequest::default()
        .with_group_id(group())
        .with_assignments(make_list(|any| any)));
    sample!(Heartbeat, |version| HeartbeatRequest::default().with_group_id(group()));
    sample!(LeaveGroup, |version| LeaveGroupRequest::default()
        .with_group_id(group())
        .with_members(vec![Default::default(); (version / 3) as usize]));
    sample!(DescribeGroups, |version| DescribeGroupsRequest::default().with_groups(vec![group()]));
    sample!(ConsumerGroupHeartbeat, |version| ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id(to_protocol_string("member"))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_names(Some(vec![to_protocol_string(TOPIC)]))
        .with_topic_partitions(Some(Vec::new())));
    sample!(ConsumerGroupDescribe, |version| ConsumerGroupDescribeRequest::default().with_group_ids(vec![group()]));
    sample!(ListGroups, |version| ListGroupsRequest::default());
    sample!(DeleteGroups, |version| DeleteGroupsRequest::default().with_groups_names(vec![group()]));
    sample!(InitProducerId, |version| InitProducerIdRequest::default().with_transactional_id(None));
    sample!(CreateTopics, |version| CreateTopicsRequest::default().with_topics(make_list(
        |topic: create_topics_request::CreatableTopic| {
            topic.with_name(to_protocol_string("new")).with_num_partitions(1).with_replication_factor(1)
        }
    )));
    sample!(CreatePartitions, |version| CreatePartitionsRequest::default().with_topics(make_list(
        |topic: create_partitions_request::CreatePartitionsTopic| topic
            .with_name(to_protocol_string(TOPIC))
            .with_count(3)
    )));
    sample!(DeleteTopics, |version| match version {
        ..6 => DeleteTopicsRequest::default().with_topic_names(vec![to_protocol_string(TOPIC)]),
        _ => DeleteTopicsRequest::default().with_topics(make_list(|any| any)),
    });
    sample!(DeleteRecords, |version| DeleteRecordsRequest::default().with_topics(make_list(
        |topic: delete_records_request::DeleteRecordsTopic| topic
            .with_name(to_protocol_string(TOPIC))
            .with_partitions(make_list(|any| any))
    )));
    sample!(DescribeConfigs, |version| DescribeConfigsRequest::default().with_resources(make_list(
        |resource: describe_configs_request::DescribeConfigsResource| resource.with_resource_type(4)
    )));
    assert!(Api::ALL.iter().all(|api| frames.iter().any(|(sampled, _)| sampled == api)));
    frames
}

fn create_populated_broker() -> Broker {
    let broker = add_test_topic(Broker::new());
    broker.append(TOPIC, 0, make_batch(&["a", "b"]));
    broker.commit("billing", TOPIC, 0, 1, "note");
    broker
}

#[tokio::test(start_paused = true)]
async fn every_advertised_version_responds_with_and_without_an_injected_error() {
    for (api, frame) in make_sample_requests().await {
        let broker = create_populated_broker();
        broker.fail_next(api, 1, Fault::Error(7));
        let mut connection = TestConnection::new(&broker);
        let mut responses = Vec::new();
        for _ in 0..2 {
            connection.write_frame(&frame).await.unwrap();
            responses.push(
                connection.read_frame().await.unwrap_or_else(|_| panic!("{api:?} v{} got no response", frame[3])),
            );
        }
        assert_ne!(responses[0], responses[1], "{api:?} v{} ignored the fault", frame[3]);
    }
}

#[tokio::test(start_paused = true)]
async fn mutated_requests_never_panic_the_broker() {
    // To a client, a panic in a connection's task looks like a closed connection, so a panic hook detects it.
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let (report, this_thread) = (std::panic::take_hook(), std::thread::current().id());
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.fetch_or(std::thread::current().id() == this_thread, Ordering::Relaxed);
        report(panic);
    }));
    let mut random = fastrand::Rng::with_seed(1);
    for (api, frame) in make_sample_requests().await {
        let broker = create_populated_broker();
        for _ in 0..100 {
            let mut mutated = frame.clone();
            for _ in 0..random.usize(1..4) {
                let values = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)];
                mutated[random.usize(..frame.len())] = values[random.usize(..values.len())];
            }
            mutated.truncate(random.usize(..frame.len() * 8));
            let mut connection = TestConnection::new(&broker);
            let exchange = async { connection.write_frame(&mutated).await.and(connection.read_frame().await) };
            drop(timeout(Duration::from_secs(60), exchange).await);
            assert!(!PANICKED.load(Ordering::Relaxed), "{api:?}: {mutated:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn oversized_frame_closes_the_connection_before_its_body_arrives() {
    for (size, key) in [((100 << 20) + 1, ProduceRequest::KEY), ((8 << 20) + 1, MetadataRequest::KEY), (u32::MAX, 0)] {
        let mut connection = TestConnection::new(&Broker::new());
        connection.0.write_all(&[&size.to_be_bytes()[..], &key.to_be_bytes(), &[0, 9]].concat()).await.unwrap();
        assert!(timeout(Duration::from_secs(1), connection.read_frame()).await.unwrap().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn unsupported_api_versions_request_gets_a_version_0_response() {
    let mut connection = TestConnection::new(&Broker::builder().max_version(Api::Fetch, 12).build());
    let mut frame = Vec::new();
    let header = RequestHeader::default().with_request_api_key(ApiVersionsRequest::KEY).with_request_api_version(99);
    header.encode(&mut frame, 2).unwrap();
    connection.write_frame(&frame).await.unwrap();
    let response: ApiVersionsResponse = connection.receive(0).await.unwrap();
    assert_eq!(response.error_code, UnsupportedVersion.code());
    assert_eq!(
        response.api_keys.iter().find(|supported| supported.api_key == FetchRequest::KEY).unwrap().max_version,
        12
    );
    assert!(connection.try_call(13, FetchRequest::default()).await.is_err());
}

#[tokio::test]
async fn server_binds_only_loopback_and_closes_on_drop() {
    let broker = Broker::new();
    let error = broker.listen(([0, 0, 0, 0], 0).into()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    let server = broker.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    let frame = encode_request(0, &ApiVersionsRequest::default());
    stream.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).await.unwrap();
    let size = stream.read_u32().await.unwrap();
    drop(server);
    assert_eq!(stream.read_to_end(&mut Vec::new()).await.unwrap(), size as usize);
}
