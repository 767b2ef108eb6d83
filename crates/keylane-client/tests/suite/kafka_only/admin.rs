//! The admin API.

use keylane_client::GroupProtocol;
use keylane_test_support::make_unique_name;

use crate::kafka_only::support::connect;
use crate::shared::scenarios;

#[tokio::test]
async fn topic_is_created_described_expanded_and_deleted() {
    scenarios::assert_topic_lifecycle(&connect(&[]).await, &make_unique_name("admin")).await;
}

#[tokio::test]
async fn group_of_each_protocol_is_listed_described_reset_and_deleted() {
    let client = connect(&[]).await;
    scenarios::assert_group_lifecycle(&client, &make_unique_name("admin"), GroupProtocol::Classic).await;
    let configs = client.admin().describe_broker_configs(client.list_brokers().await.unwrap()[0].id).await.unwrap();
    // Brokers before 4.0 have only the classic protocol.
    if configs.contains_key("group.coordinator.rebalance.protocols") {
        scenarios::assert_group_lifecycle(&client, &make_unique_name("admin"), GroupProtocol::Consumer).await;
    }
}

#[tokio::test]
async fn offsets_are_listed_by_position_and_timestamp() {
    scenarios::assert_offset_lookups(&connect(&[]).await, &make_unique_name("offsets")).await;
}
