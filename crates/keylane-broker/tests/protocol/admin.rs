//! Creating, describing and deleting topics.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, MetadataRequest};
use keylane_broker::Broker;

use crate::connection::{TOPIC, TestConnection, make_fetch_partition, make_fetch_request, to_protocol_string};

fn make_metadata_request(auto_create: bool) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(to_protocol_string(TOPIC)));
    MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(auto_create)
}

#[tokio::test(start_paused = true)]
async fn topic_is_auto_created_only_if_client_and_broker_allow_it() {
    for (client_allows, broker_allows, expected) in [(true, true, Some(1)), (false, true, None), (true, false, None)] {
        let broker = Broker::builder().auto_create_topics(broker_allows).build();
        TestConnection::new(&broker).call(12, make_metadata_request(client_allows)).await;
        assert_eq!(broker.partitions(TOPIC), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn recreated_topic_has_a_new_id_and_no_commits() {
    let broker = Broker::new();
    let mut connection = TestConnection::new(&broker);
    let old_id = connection.call(12, make_metadata_request(true)).await.topics[0].topic_id;
    broker.commit("billing", TOPIC, 0, 5, "");
    connection.call(5, DeleteTopicsRequest::default().with_topic_names(vec![to_protocol_string(TOPIC)])).await;
    assert_ne!(connection.call(12, make_metadata_request(true)).await.topics[0].topic_id, old_id);
    assert_eq!(broker.committed("billing", TOPIC, 0), None);

    let mut by_id = make_fetch_request(vec![make_fetch_partition(0)]);
    by_id.topics[0].topic_id = old_id;
    assert_eq!(connection.call(16, by_id).await.responses[0].partitions[0].error_code, UnknownTopicId.code());
}

#[tokio::test(start_paused = true)]
async fn create_topics_rejects_invalid_topics_and_stores_configs() {
    let mut connection = TestConnection::new(&Broker::new());
    let config = CreatableTopicConfig::default()
        .with_name(to_protocol_string("cleanup.policy"))
        .with_value(Some(to_protocol_string("compact")));
    for (name, partitions, replicas, expected_code) in [
        ("no spaces", 1, 1, InvalidTopicException.code()),
        (TOPIC, 0, 1, InvalidPartitions.code()),
        (TOPIC, i32::MAX, 1, InvalidPartitions.code()),
        (TOPIC, 1, 2, InvalidReplicationFactor.code()),
        (TOPIC, -1, -1, 0),
        (TOPIC, 1, 1, TopicAlreadyExists.code()),
    ] {
        let topic = CreatableTopic::default().with_name(to_protocol_string(name)).with_configs(vec![config.clone()]);
        let topic = topic.with_num_partitions(partitions).with_replication_factor(replicas);
        assert_eq!(
            connection.call(7, CreateTopicsRequest::default().with_topics(vec![topic])).await.topics[0].error_code,
            expected_code
        );
    }
    let resource =
        DescribeConfigsResource::default().with_resource_type(2).with_resource_name(to_protocol_string(TOPIC));
    let resource = resource.with_configuration_keys(Some(vec![config.name]));
    let response = connection.call(4, DescribeConfigsRequest::default().with_resources(vec![resource])).await;
    assert_eq!(response.results[0].configs.iter().map(|entry| &entry.value).collect::<Vec<_>>(), [&config.value]);
}
