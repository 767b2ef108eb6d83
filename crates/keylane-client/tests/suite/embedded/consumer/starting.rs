//! A partition that cannot start delays no other.

use super::*;

const GROUP: (&str, &str) = ("group.id", "readers");
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

async fn assert_starts_independently(broker: &Broker, consumer: &mut Consumer) {
    let records = consumer.poll(5 * SECOND).await.unwrap();
    assert_eq!(
        Vec::from_iter(records.map(|record| (record.partition().partition, record.offset()))),
        list_offsets(0, 0..3)
    );
    for _ in 0..3 {
        assert_eq!(poll_offsets(consumer).await, []);
    }
    assert_eq!((consumer.assignment(), consumer.get_starting_partitions()), (vec![orders(0)], vec![orders(1)]));
    broker.move_leader("orders", 1, 1);
    assert_eq!(poll_change(consumer).await, Change::Assigned(vec![orders(1)]));
    assert_eq!(poll_offsets(consumer).await, list_offsets(1, 0..3));
}

fn make_broker_with_leaderless_partition() -> Broker {
    let broker = create_broker(2, 3);
    broker.remove_leader("orders", 1);
    broker
}

#[tokio::test(start_paused = true)]
async fn leaderless_partition_delays_no_other_of_a_subscription() {
    let broker = make_broker_with_leaderless_partition();
    let client = connect(&broker, &[GROUP]).await;
    let mut consumer = Consumer::subscribe(&client, Subscription::Topics(vec!["orders".into()])).unwrap();
    assert!(!consumer.has_joined());
    assert_eq!(consumer.poll(5 * SECOND).await.unwrap().change(), Some(&Change::Assigned(vec![orders(0)])));
    assert!(consumer.has_joined());
    assert_starts_independently(&broker, &mut consumer).await;
}

#[tokio::test(start_paused = true)]
async fn leaderless_partition_delays_no_other_of_a_manual_assignment() {
    for settings in [&[GROUP][..], &[]] {
        let broker = make_broker_with_leaderless_partition();
        let client = connect(&broker, settings).await;
        let assigned = tokio::time::timeout(5 * SECOND, Consumer::assign(&client, &[orders(0), orders(1)])).await;
        assert_starts_independently(&broker, &mut assigned.unwrap().unwrap()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn seek_and_pause_apply_to_a_partition_that_has_not_started() {
    let broker = make_broker_with_leaderless_partition();
    let client = connect(&broker, &[]).await;
    let mut sought = Consumer::assign(&client, &[orders(1)]).await.unwrap();
    sought.seek(&orders(1), 2).unwrap();
    let mut paused = Consumer::assign(&client, &[orders(1)]).await.unwrap();
    paused.pause(&orders(1)).unwrap();
    broker.move_leader("orders", 1, 1);
    assert_eq!(poll_offsets(&mut sought).await, list_offsets(1, 2..3));
    assert_eq!(poll_change(&mut paused).await, Change::Assigned(vec![orders(1)]));
    assert_eq!((poll_offsets(&mut paused).await, paused.paused()), (vec![], vec![orders(1)]));
}

#[tokio::test(start_paused = true)]
async fn assigning_a_partition_that_does_not_exist_is_an_error() {
    let client = connect(&create_broker(1, 3), &[GROUP]).await;
    for partition in [orders(1), TopicPartition::new("missing", 0)] {
        let error = Consumer::assign(&client, &[orders(0), partition]).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    }
}

#[tokio::test(start_paused = true)]
async fn denied_start_is_an_error_at_startup_and_is_retried_once_running() {
    let broker = create_broker(1, 3);
    let client = connect(&broker, &[GROUP]).await;
    let mut consumer = Consumer::subscribe(&client, Subscription::Topics(vec!["orders".into()])).unwrap();
    broker.fail_next(Api::ListOffsets, 1, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(consumer.poll(MINUTE).await.unwrap_err().kind(), ErrorKind::Auth);
    assert_eq!(poll_change(&mut consumer).await, Change::Assigned(vec![orders(0)]));
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..3));

    broker.fail_next(Api::ListOffsets, 3, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
    broker.create_partitions("orders", 2);
    assert_eq!(poll_change(&mut consumer).await, Change::Assigned(vec![orders(1)]));
}
