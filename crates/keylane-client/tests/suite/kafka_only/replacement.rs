//! A topic that is replaced while its reader sends no request. Kafka 2.7 has no topic id to show that.

use std::time::Duration;

use keylane_client::internal::FetchEventKind;
use keylane_client::{Client, Message, MoveReason, NewTopic, Position, Producer, TopicPartition};
use keylane_test_support::make_unique_name;

use crate::kafka_only::support::connect;
use crate::shared::fetch_fixture::FetchFixture;

async fn create_with_records(client: &Client, topic: &str, record_count: usize) {
    // The name stays taken until the deletion has finished.
    while let Err(error) = client.admin().create_topic(&NewTopic::new(topic).partitions(1)).await {
        assert!(error.to_string().contains("already exists"), "{error}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let producer = Producer::new(client);
    for _ in 0..record_count {
        producer.send(Message::new(topic).value(b"value")).await.unwrap().await.unwrap();
    }
}

#[tokio::test]
async fn resume_continues_in_the_same_topic_and_restarts_in_a_longer_replacement() {
    let (client, admin_client, topic) = (connect(&[]).await, connect(&[]).await, make_unique_name("replaced"));
    let partition = TopicPartition::new(topic.as_str(), 0);
    create_with_records(&admin_client, &topic, 5).await;
    let mut fixture = FetchFixture::new(&client, 1 << 20);
    fixture.read_to_end(&partition, 0).await;
    let topic_id = client.get_topic_identity(&topic);
    for is_replaced in [false, true] {
        fixture.fetcher.stop(&partition);
        if is_replaced {
            // The last long poll must end, or it would report the deletion.
            tokio::time::sleep(Duration::from_secs(2)).await;
            admin_client.admin().delete_topic(&topic).await.unwrap();
            create_with_records(&admin_client, &topic, 10).await;
        }
        let cursor = fixture.fetcher.start_in_topic(&partition, Position::new(3, 0), topic_id);
        let kind = loop {
            let event = fixture.receive_event().await;
            if event.cursor == cursor && !matches!(event.kind, FetchEventKind::LogRange { .. }) {
                break event.kind;
            }
        };
        match kind {
            FetchEventKind::Data(_) if !is_replaced => {}
            FetchEventKind::Moved { to, reason: MoveReason::Recreated, .. } if is_replaced => assert_eq!(to.offset, 0),
            other => panic!("unexpected {other:?} with is_replaced={is_replaced}"),
        }
    }
}
