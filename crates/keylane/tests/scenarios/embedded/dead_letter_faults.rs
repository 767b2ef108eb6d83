//! Dead letters and replays on a cluster with faults.

use keylane::Retry;
use keylane::client::NewTopic;
use keylane::dlq::{ReplayError, ReplayOptions};
use keylane::testing::broker::{Api, Broker, Fault};

use crate::support::replay::{create_dlq, read_keys, run_replay};
use crate::support::{Cluster, Journal, make_failing_handler, wait_until};

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const GROUP_AUTHORIZATION_FAILED: i16 = 30;
const POLICY_VIOLATION: i16 = 44;

#[tokio::test(start_paused = true)]
async fn replay_that_cannot_commit_writes_nothing() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 2).await;
    let dlq = create_dlq(&kafka, 1, &[b"a", b"b"]).await;
    broker.fail_next(Api::OffsetCommit, 1, Fault::Error(GROUP_AUTHORIZATION_FAILED));
    let error = run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap_err();
    assert!(error.to_string().contains(&format!("keylane-replay:{dlq}")), "{error}");
    assert!(read_keys(&kafka).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn replay_that_fails_midway_reports_its_count_and_resumes_without_duplicates() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 2).await;
    let dlq = create_dlq(&kafka, 1, &[&b"a"[..]; 6]).await;
    let fault = Fault::PartitionError { partition: 1, code: TOPIC_AUTHORIZATION_FAILED };
    broker.intercept(move |request| (request.api == Api::Produce).then_some(fault));
    let result = run_replay(&kafka, &dlq, ReplayOptions::default()).await;
    assert!(matches!(&result, Err(ReplayError::Incomplete(report)) if report.sent_count == 3), "{result:?}");
    broker.clear_faults();
    assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 3);
    assert_eq!(read_keys(&kafka).await, Vec::from_iter(0..6));
}

#[tokio::test(start_paused = true)]
async fn replay_proceeds_on_healthy_partitions_and_names_the_others() {
    for is_target_unavailable in [false, true] {
        let broker = Broker::new();
        let kafka = Cluster::with_broker(&broker, 2).await;
        let dlq = create_dlq(&kafka, 3, &[&b"a"[..]; 6]).await;
        let (topic, expected_count) = if is_target_unavailable { (&kafka.topic, 3) } else { (&dlq, 4) };
        broker.remove_leader(topic, 0);
        let result = run_replay(&kafka, &dlq, ReplayOptions::default()).await;
        let Err(ReplayError::Incomplete(report)) = result else { panic!("{result:?}") };
        assert_eq!((report.sent_count, report.unavailable.len()), (expected_count, 1));
        assert!(report.to_string().contains(&format!("{topic}-0")), "{report}");
        broker.move_leader(topic, 0, 1);
        run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap();
        assert_eq!(read_keys(&kafka).await, Vec::from_iter(0..6));
    }
}

#[tokio::test(start_paused = true)]
async fn dead_letter_does_not_wait_for_those_of_an_unavailable_partition() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 2).await;
    let dlq = kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).partitions(2)).await;
    broker.remove_leader(&dlq, 0);
    let listener = kafka.make_listener().retry(Retry::attempts(1)).set("buffer.memory", "2000").dead_letter(&dlq);
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|_| true));
    let started_at = tokio::time::Instant::now();
    for partition in 0..2 {
        kafka.send_records([kafka.make_record().partition(partition).value("x".repeat(1500))]).await;
        wait_until("the record has failed", async || journal.get_call_count((partition, 0)) == 1).await;
    }
    wait_until("the healthy partition has its dead letter", async || broker.end_offset(&dlq, 1) == 1).await;
    assert!(started_at.elapsed().as_secs() < 30);
    app.crash().await;
}

#[tokio::test(start_paused = true)]
async fn created_topic_has_source_replication_on_cluster_that_caps_message_size() {
    let broker = Broker::builder().nodes(3).build();
    let kafka = Cluster::with_broker_and_topic(&broker, |topic| {
        topic.partitions(2).replication_factor(3).config("min.insync.replicas", "2")
    })
    .await;
    broker.fail_next(Api::CreateTopics, 1, Fault::Error(POLICY_VIOLATION));
    let dlq = kafka.make_name("dlq");
    let app = kafka.start_listener(
        Journal::default(),
        kafka.make_listener().dead_letter(&dlq),
        make_failing_handler(|_| true),
    );
    wait_until("the topic is created", async || broker.partitions(&dlq).is_some()).await;
    app.stop_cleanly().await;
    assert_eq!(kafka.client.describe_topic(&dlq).await.unwrap().partitions[0].replicas.len(), 3);
    let configs = kafka.client.admin().describe_topic_configs(&dlq).await.unwrap();
    assert_eq!(configs["min.insync.replicas"].value.as_deref(), Some("2"));
    assert_eq!(configs["max.message.bytes"].value.as_deref(), Some("1114124"));
}

#[tokio::test(start_paused = true)]
async fn drain_does_not_wait_for_an_unavailable_dead_letter_partition() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 2).await;
    let dlq = kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).partitions(1)).await;
    broker.remove_leader(&dlq, 0);
    let start_app = || {
        let listener = kafka.make_listener().retry(Retry::attempts(1)).dead_letter(&dlq);
        kafka.start_listener(journal.clone(), listener, make_failing_handler(|_| true))
    };
    let app = start_app();
    kafka.send_records([kafka.make_record().partition(0).value("x")]).await;
    wait_until("the record has failed", async || journal.get_call_count((0, 0)) == 1).await;
    let started_at = tokio::time::Instant::now();
    app.stop_cleanly().await;
    assert!(started_at.elapsed().as_secs() < 5, "{:?}", started_at.elapsed());

    broker.move_leader(&dlq, 0, 1);
    let app = start_app();
    wait_until("the record has its dead letter", async || broker.end_offset(&dlq, 0) == 1).await;
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    app.stop_cleanly().await;
    assert_eq!(broker.end_offset(&dlq, 0), 1);
}
