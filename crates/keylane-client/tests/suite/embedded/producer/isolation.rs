//! One caller's, partition's or broker's failure must not affect other records.

use std::sync::Arc;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A topic that rejects [`make_oversize_value`].
async fn create_producer_for_small_topic() -> Producer {
    let broker = Broker::builder().max_message_bytes(1000).build();
    broker.create_topic("t", 1);
    Producer::new(&connect(&broker, &[]).await)
}

fn make_oversize_value() -> String {
    "x".repeat(2000)
}

#[tokio::test(start_paused = true)]
async fn flush_reports_only_the_failures_of_its_own_clone() {
    let failing = create_producer_for_small_topic().await;
    let succeeding = failing.clone();
    succeeding.send(Message::new("t").value("before")).await.unwrap();
    failing.send(Message::new("t").value(&make_oversize_value())).await.unwrap();
    succeeding.send(Message::new("t").value("after")).await.unwrap();
    assert_eq!(succeeding.flush().await, Ok(()));
    assert_eq!(failing.flush().await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(failing.flush().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn flush_reports_only_the_failures_of_its_own_task() {
    let producer = Arc::new(create_producer_for_small_topic().await);
    let spawn_sender = |value: String, flush_delay| {
        let producer = producer.clone();
        tokio::spawn(async move {
            producer.send(Message::new("t").value(&value)).await.unwrap();
            sleep(flush_delay).await;
            producer.flush().await.map_err(|error| error.kind())
        })
    };
    let tasks = [
        spawn_sender(make_oversize_value(), 2 * MINUTE),
        spawn_sender("small".into(), MINUTE),
        spawn_sender(make_oversize_value(), 3 * MINUTE),
    ];
    let results: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(results, [Err(ErrorKind::TooLarge), Ok(()), Err(ErrorKind::TooLarge)]);
}

#[tokio::test(start_paused = true)]
async fn leaderless_partition_leaves_buffer_memory_for_the_others() {
    let (broker, producer) = create_producer(2, &[("buffer.memory", "10000"), ("max.block.ms", "1000")]).await;
    broker.remove_leader("t", 0);
    let value = "x".repeat(500);
    while producer.send(Message::new("t").partition(0).value(&value)).await.is_ok() {}
    producer.send(Message::new("t").partition(1).value(&value)).await.unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn old_batch_survives_a_topic_that_is_briefly_unknown() {
    let (broker, producer) = create_producer(1, &[]).await;
    write_value(&producer, "first").await.unwrap();
    broker.fail_next(Api::Produce, usize::MAX, Fault::Error(ResponseError::NotLeaderOrFollower.code()));
    let delivery = producer.send(Message::new("t").value("waiting")).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    broker.fail_next(Api::Metadata, 1, Fault::Error(ResponseError::UnknownTopicOrPartition.code()));
    sleep(Duration::from_secs(10)).await;
    broker.clear_faults();
    assert_eq!(delivery.await.unwrap().offset, 1);
}

#[tokio::test(start_paused = true)]
async fn authorization_error_fails_only_the_first_write_to_a_topic() {
    let (broker, producer) = create_producer(1, &[]).await;
    let denied = Fault::Error(ResponseError::TopicAuthorizationFailed.code());
    broker.fail_next(Api::Produce, 1, denied);
    let error = write_value(&producer, "denied").await.unwrap_err();
    assert_eq!((error.kind(), error.topic(), error.partition()), (ErrorKind::Auth, Some("t"), Some(0)));
    assert!(error.broker_id().is_some());

    write_value(&producer, "first").await.unwrap();
    broker.fail_next(Api::Produce, 5, denied);
    broker.fail_next(Api::Metadata, 3, denied);
    let delivery = producer.send(Message::new("t").value("second")).await.unwrap();
    sleep(Duration::from_millis(300)).await;
    write_value(&producer, "third").await.unwrap();
    delivery.await.unwrap();
    assert_eq!(read_values(&broker, 0), ["first", "second", "third"]);
}

/// The new sequence numbers start at 0 again, which under the old producer id would be a duplicate of `first`.
#[tokio::test(start_paused = true)]
async fn idle_topic_is_dropped_and_its_next_record_is_written() {
    let (broker, producer) = create_producer(1, &[]).await;
    write_value(&producer, "first").await.unwrap();
    assert!(format!("{producer:?}").contains("topic_count: 1"));
    sleep(11 * MINUTE).await;
    assert!(format!("{producer:?}").contains("topic_count: 0"));
    write_value(&producer, "second").await.unwrap();
    assert_eq!(read_values(&broker, 0), ["first", "second"]);
}
