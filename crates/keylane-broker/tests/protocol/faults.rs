//! Fault injection: each fault's effect, hooks, and stopped nodes.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::MetadataRequest;
use keylane_broker::{Api, Broker, Fault};
use tokio::time::{Instant, timeout};

use crate::connection::{
    TOPIC, TestConnection, add_test_topic, make_batch, make_fetch_partition, make_produce_request,
};

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_documented_effect_exactly_once() {
    let second = Duration::from_secs(1);
    for (fault, expected_written_count, expected_outcome) in [
        (Fault::Error(6), 0, "code 6 after 0 s"),
        (Fault::Delay(second), 1, "code 0 after 1 s"),
        (Fault::DelayReply(second), 1, "code 0 after 1 s"),
        (Fault::Disconnect, 0, "closed"),
        (Fault::LoseReply, 1, "closed"),
        (Fault::Stall, 0, "silent"),
        (Fault::StallReply, 1, "silent"),
    ] {
        let broker = add_test_topic(Broker::new());
        broker.fail_next(Api::Produce, 1, fault);
        let mut connection = TestConnection::new(&broker);
        connection.call(12, MetadataRequest::default()).await;
        let start = Instant::now();
        let outcome =
            match timeout(second * 3600, connection.try_call(9, make_produce_request(make_batch(&["a"])))).await {
                Ok(Ok(response)) => {
                    let code = response.responses[0].partition_responses[0].error_code;
                    format!("code {code} after {} s", start.elapsed().as_secs())
                }
                Ok(Err(_)) => "closed".to_owned(),
                Err(_) => "silent".to_owned(),
            };
        assert_eq!(outcome, expected_outcome, "{fault:?}");
        assert_eq!(
            TestConnection::new(&broker).produce(make_batch(&["a"])).await.base_offset,
            expected_written_count,
            "{fault:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn hook_receives_request_info_and_may_call_the_broker() {
    let broker = add_test_topic(Broker::builder().nodes(2).build());
    let handle = broker.clone();
    broker.intercept(move |request| {
        assert_eq!((request.api, request.client_id, request.node), (Api::Fetch, "test-client", 1));
        handle.move_leader(TOPIC, 0, 2);
        handle.clear_faults();
        None
    });
    assert_eq!(
        TestConnection::new(&broker).fetch(make_fetch_partition(0)).await.error_code,
        NotLeaderOrFollower.code()
    );
}

#[tokio::test(start_paused = true)]
async fn stopped_node_loses_its_connections_and_partitions() {
    let broker = add_test_topic(Broker::builder().nodes(3).build());
    let mut old_connection = TestConnection::new(&broker);
    broker.take_down(1);
    assert!(old_connection.read_frame().await.is_err() && TestConnection::connect_to_node(&broker, 1).is_err());

    let mut other_node = TestConnection::connect_to_node(&broker, 2).unwrap();
    let metadata = other_node.call(12, MetadataRequest::default().with_topics(None)).await;
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!((metadata.brokers.len(), *partition.leader_id, partition.leader_epoch), (2, 2, 1));
    broker.bring_up(1);
    assert_eq!(TestConnection::new(&broker).produce(make_batch(&["a"])).await.error_code, NotLeaderOrFollower.code());
    assert_eq!(other_node.produce(make_batch(&["a"])).await.error_code, 0);
}
