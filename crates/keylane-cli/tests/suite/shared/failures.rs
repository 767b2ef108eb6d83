//! How `keylane run` handles a record that always fails.

use std::time::Duration;

use keylane_client::Header;

use crate::support::{Call, CommandOutput, Endpoint, Reply, Service, TopicFixture};

const SAMPLE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../keylane/tests/samples/spring-cloud-stream.yml");

fn assert_three_attempts_a_second_apart(calls: &[Call]) {
    assert_eq!(calls.iter().map(|call| call.get_header("kafka-attempt").unwrap()).collect::<Vec<_>>(), ["1", "2", "3"]);
    for pair in calls.windows(2) {
        // With the default multiplier, the second wait would be 2 s.
        let backoff = pair[1].started_at - pair[0].started_at;
        assert!((Duration::from_secs(1)..Duration::from_secs(2)).contains(&backoff), "{backoff:?}");
    }
}

/// Fails one record three times. Returns its fixture, and the dead-letter topic that now holds the record.
pub(crate) async fn dead_letter_one_record() -> (TopicFixture, String) {
    let fixture = TopicFixture::new(3).await;
    let headers: [Header; 1] = [(b"type", Some(b"OrderPlaced"))];
    fixture.send([fixture.make_message().partition(2).key("k").value("poison").headers(&headers)]).await;
    let endpoint = Endpoint::start(|_| Reply::with_status(500)).await;
    let topic = fixture.kafka.make_name("dead");
    let mut command = fixture.make_run_command(
        &endpoint,
        &format!("--max-attempts 3 --backoff 1s --backoff-multiplier 1 --dead-letter {topic}"),
    );
    let mut service = Service::start(command.env("KEYLANE_DEAD_LETTER_PARTITIONS", "1"));
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_three_attempts_a_second_apart(&endpoint.lock_calls());
    assert_eq!(fixture.client.describe_topic(&topic).await.unwrap().partitions.len(), 1);
    (fixture, topic)
}

#[tokio::test]
async fn record_is_dead_lettered_with_key_value_and_headers_after_max_attempts() {
    let (fixture, topic) = dead_letter_one_record().await;
    let reader = Endpoint::start(|_| Reply::with_status(200)).await;
    let _service = Service::start(
        &mut fixture.kafka.make_command(&format!("run --topic {topic} --group {topic} --http {}", reader.url)),
    );
    reader.wait_for_call_count(1).await;
    let letter = &reader.lock_calls()[0];
    assert_eq!(
        (letter.get_body_text(), letter.get_header("kafka-key"), letter.get_header("kafka-header-type")),
        ("poison", Some("k"), Some("OrderPlaced"))
    );
    assert_eq!(letter.get_header("kafka-header-kafka_dlt-original-topic"), Some(fixture.name.as_str()));
    assert!(letter.get_header("kafka-header-kafka_dlt-exception-message").unwrap().contains("HTTP%20500"));
}

#[tokio::test]
async fn unmodified_spring_file_retries_and_dead_letters_and_replay_redelivers() {
    let fixture = TopicFixture::new(3).await;
    fixture.send([fixture.make_message().key("k").value("order")]).await;
    let dead_letter_topic = fixture.kafka.make_name("dlq-orders");
    let start_service = |endpoint: &Endpoint| {
        // The cluster is shared, so Spring's environment variables override the file's topic and group names.
        let mut command = fixture.kafka.make_command(&format!("run --http {}", endpoint.url));
        command.args(["--config", SAMPLE_PATH]).envs([
            ("SPRING_CLOUD_STREAM_BINDINGS_EVENTIN_DESTINATION", &fixture.name),
            ("SPRING_CLOUD_STREAM_BINDINGS_EVENTIN_GROUP", &fixture.name),
            ("SPRING_CLOUD_STREAM_KAFKA_BINDINGS_EVENTIN_CONSUMER_DLQNAME", &dead_letter_topic),
        ]);
        Service::start(&mut command)
    };
    let failing_endpoint = Endpoint::start(|_| Reply::with_status(500)).await;
    let mut service = start_service(&failing_endpoint);
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_three_attempts_a_second_apart(&failing_endpoint.lock_calls());
    assert_eq!(fixture.client.describe_topic(&dead_letter_topic).await.unwrap().partitions.len(), 1);

    CommandOutput::capture(&mut fixture.kafka.make_command(&format!("dlq replay --topic {dead_letter_topic}")))
        .await
        .expect_success();
    let healthy_endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut service = start_service(&healthy_endpoint);
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_eq!(healthy_endpoint.list_handled_bodies(), ["order"]);
    assert_eq!(
        healthy_endpoint.lock_calls()[0].get_header("idempotency-key"),
        failing_endpoint.lock_calls()[0].get_header("idempotency-key")
    );
}

/// Records 0 and 2 share a key, and the handler rejects record 0.
async fn create_topic_with_rejected_record() -> (TopicFixture, Endpoint) {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..4, 2).await;
    (fixture, Endpoint::start(|call| Reply::with_status(if call.get_body_text() == "0" { 422 } else { 200 })).await)
}

#[tokio::test]
async fn rejected_record_blocks_only_its_key_without_a_dead_letter_topic() {
    let (fixture, endpoint) = create_topic_with_rejected_record().await;
    let mut service = fixture.start_service(&endpoint, "");
    endpoint.wait_for_success_count(2).await;
    service.wait_for_log("ERROR").await;
    service.stop().await;
    assert_eq!(
        (endpoint.list_handled_bodies(), fixture.fetch_committed_offsets().await),
        (vec!["1".into(), "3".into()], vec![0])
    );
}

#[tokio::test]
async fn on_exhausted_skip_skips_the_rejected_record() {
    let (fixture, endpoint) = create_topic_with_rejected_record().await;
    let mut service = fixture.start_service(&endpoint, "--on-exhausted skip --order partition");
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_eq!(endpoint.list_handled_bodies(), ["1", "2", "3"]);
}

#[tokio::test]
async fn on_exhausted_stop_exits_at_the_rejected_record() {
    let (fixture, endpoint) = create_topic_with_rejected_record().await;
    let mut service = fixture.start_service(&endpoint, "--on-exhausted stop");
    assert_eq!((service.wait_for_exit().await, fixture.fetch_committed_offsets().await), (Some(1), vec![0]));
    assert!(service.read_log().lines().last().unwrap().contains("422"));
}
