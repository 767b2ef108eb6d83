//! Start offsets and commits.

use keylane::client::{Commit, NewTopic, Position};
use keylane::{CommitMode, Order};
use tokio::time::sleep;

use crate::support::*;

/// Returns a cluster with 20 records, and a commit at offset 0 whose progress map marks every odd offset as finished.
async fn create_half_finished_cluster() -> Cluster {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(20, 2).await;
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener(),
        make_failing_handler(|record| record.offset() == 0),
    );
    journal.wait_for_handled_count(10).await;
    app.stop_cleanly().await;
    kafka
}

async fn handle_remaining_records(kafka: &Cluster, order: Order) -> Journal {
    let journal = Journal::with_order(order);
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().order(order), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal
}

#[apply(scenario!)]
async fn latest_offset_is_committed_at_start_and_added_partition_starts_at_zero() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(5, 0).await;
    let listener = kafka.make_listener().set("auto.offset.reset", "latest");
    let start_instance = || kafka.start_listener(journal.clone(), listener.clone(), make_immediate_handler());
    let app = start_instance();
    app.wait_for_partitions(1).await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(5));
    app.stop_cleanly().await;

    kafka.client.admin().add_partitions(&kafka.topic, 2).await.unwrap();
    wait_until("the topic has 2 partitions", async || {
        kafka.client.describe_topic(&kafka.topic).await.unwrap().partitions.len() == 2
    })
    .await;
    let new_records =
        kafka.send_records([0, 1, 1].map(|partition| kafka.make_record().value("v").partition(partition))).await;
    let app = start_instance();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&new_records);
}

#[apply(scenario!)]
async fn auto_offset_reset_none_fails_for_a_group_without_commits() {
    let kafka = Cluster::with_partitions(1).await;
    let listener = kafka.make_listener().set("auto.offset.reset", "none");
    let error =
        kafka.start_listener(Journal::default(), listener, make_immediate_handler()).wait_for_exit().await.unwrap_err();
    assert!(error.to_string().contains("auto.offset.reset"), "{error}");
}

#[apply(scenario!)]
async fn progress_map_copied_to_another_offset_is_ignored() {
    let kafka = create_half_finished_cluster().await;
    let metadata = kafka.fetch_commits().await[&kafka.get_partition(0)].metadata.clone();
    assert!(metadata.starts_with("kl1:"));
    let commit = Commit::new(kafka.get_partition(0), Position::at(1), metadata);
    kafka.client.admin().offsets(&kafka.group).commit(vec![commit]).await.remove(0).unwrap();
    handle_remaining_records(&kafka, Order::Key).await.assert_handled_once(&kafka.list_produced()[1..]);
}

#[apply(scenario!)]
async fn changing_the_order_mode_across_a_restart_loses_nothing() {
    for order in [Order::Partition, Order::None] {
        let kafka = create_half_finished_cluster().await;
        handle_remaining_records(&kafka, order).await.assert_handled_once(&kafka.list_produced());
    }
}

#[apply(scenario!)]
async fn recreated_topic_is_read_from_offset_zero() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(10, 10).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    kafka.client.admin().delete_topic(&kafka.topic).await.unwrap();
    sleep(ms(2000)).await;
    kafka.create_topic(NewTopic::new(&kafka.topic).partitions(1)).await;
    let producer = keylane::Producer::new(&kafka.client);
    producer.send_all((0..30).map(|number| kafka.make_record().key(format!("new{number}")).value("v"))).await.unwrap();
    journal.wait_for_handled_count(30).await;
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!(
        (0..30).map(|offset| journal.get_call_count((0, offset))).collect::<Vec<_>>(),
        [[2; 10], [1; 10], [1; 10]].concat()
    );
}

#[apply(scenario!)]
async fn each_record_commit_mode_starts_the_next_record_only_after_the_commit() {
    let (kafka, journal) = (std::sync::Arc::new(Cluster::with_partitions(1).await), Journal::default());
    kafka.send_numbers(20, 0).await;
    let cluster = kafka.clone();
    let handler = make_journaled_handler(move |record| {
        let cluster = cluster.clone();
        async move {
            assert_eq!(cluster.fetch_committed_offset(0).await, Some(record.offset()));
            Ok(())
        }
    });
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().commit(CommitMode::EachRecord), handler);
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.retried, 0);
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn commit_mode_determines_commits_and_auto_commit_settings_are_ignored() {
    for (mode, expected) in [(CommitMode::Count(5), 5), (CommitMode::Interval(ms(3_600_000)), 0)] {
        let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
        kafka.send_numbers(10, 0).await;
        let listener =
            kafka.make_listener().commit(mode).set("enable.auto.commit", "true").set("auto.commit.interval.ms", "1");
        let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() == 5));
        journal.wait_for_handled_count(5).await;
        sleep(ms(500)).await;
        wait_until("the commit is as expected", async || kafka.fetch_committed_offset(0).await == Some(expected)).await;
        app.stop_cleanly().await;
        assert_eq!(kafka.fetch_committed_offset(0).await, Some(5));
    }
}
