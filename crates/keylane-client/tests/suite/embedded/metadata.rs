//! What the client's metadata shows when a broker is stale, and which topics it keeps.

use std::time::Duration;

use keylane_broker::Broker;
use keylane_client::internal::{BufferPool, Fetcher};
use keylane_client::{ErrorKind, Position, TopicPartition};
use tokio::time::sleep;

use crate::embedded::support::connect;

#[tokio::test(start_paused = true)]
async fn topic_that_the_bootstrap_broker_does_not_know_yet_is_found() {
    let broker = Broker::builder().nodes(3).build();
    broker.freeze_metadata(1);
    broker.create_topic("orders", 1);
    let client = connect(&broker, &[]).await;
    for _ in 0..10 {
        assert_eq!(client.describe_topic("orders").await.unwrap().partitions.len(), 1);
        sleep(Duration::from_secs(3)).await;
    }
    assert_eq!(client.describe_topic("refunds").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test(start_paused = true)]
async fn deleted_topic_stays_deleted_although_a_stale_broker_lists_it() {
    let broker = Broker::builder().nodes(3).build();
    broker.create_topic("orders", 1);
    let client = connect(&broker, &[]).await;
    client.describe_topic("orders").await.unwrap();
    broker.freeze_metadata(2);
    broker.delete_topic("orders");
    for _ in 0..10 {
        assert_eq!(client.describe_topic("orders").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
        sleep(Duration::from_secs(3)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn unused_topics_are_dropped_and_fetched_topics_are_kept() {
    let broker = Broker::new();
    broker.create_topic("fetched", 1);
    broker.create_topic("unused", 1);
    let client = connect(&broker, &[]).await;
    client.describe_topic("unused").await.unwrap();
    let (fetcher, _events) = Fetcher::new(&client, BufferPool::new(1 << 20), 1 << 20);
    fetcher.start(&TopicPartition::new("fetched", 0), Position::at(0));
    sleep(Duration::from_secs(700)).await;
    assert_eq!(["fetched", "unused"].map(|name| client.get_topic_identity(name).is_some()), [true, false]);
    assert!(client.describe_topic("unused").await.is_ok());
}
