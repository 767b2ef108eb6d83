//! The admin API.

use keylane_broker::{Api, Broker, Fault};
use keylane_client::{GroupProtocol, NewTopic};

use crate::embedded::support::connect;
use crate::shared::scenarios;

#[tokio::test(start_paused = true)]
async fn topic_is_created_described_expanded_and_deleted() {
    scenarios::assert_topic_lifecycle(&connect(&Broker::builder().nodes(3).build(), &[]).await, "t").await;
}

#[tokio::test(start_paused = true)]
async fn group_is_listed_described_reset_and_deleted() {
    scenarios::assert_group_lifecycle(
        &connect(&Broker::builder().nodes(3).build(), &[]).await,
        "g",
        GroupProtocol::Classic,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_are_listed_by_position_and_timestamp() {
    scenarios::assert_offset_lookups(&connect(&Broker::builder().nodes(3).build(), &[]).await, "t").await;
}

#[tokio::test(start_paused = true)]
async fn admin_request_with_a_lost_response_succeeds() {
    let broker = Broker::new();
    for api in [Api::CreateTopics, Api::CreatePartitions, Api::DeleteTopics] {
        broker.fail_next(api, 1, Fault::LoseReply);
    }
    let admin = connect(&broker, &[]).await.admin();
    admin.create_topic(&NewTopic::new("t")).await.unwrap();
    admin.add_partitions("t", 4).await.unwrap();
    assert_eq!(broker.partitions("t"), Some(4));
    admin.delete_topic("t").await.unwrap();
    assert_eq!(broker.partitions("t"), None);
}
