//! Outages, stalled requests, truncation, retention and compaction.

use std::sync::Arc;
use std::time::Duration;

use keylane::testing::broker::{Api, Broker, Fault};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::*;

/// Runs until every record is finished except those of the key at offset 0, and stops.
async fn handle_all_except_first_key(kafka: &Cluster, journal: &Journal, handled_count: usize) {
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener(),
        make_failing_handler(|record| record.key() == Some(b"k0")),
    );
    journal.wait_for_handled_count(handled_count).await;
    app.stop_cleanly().await;
}

async fn handle_remaining_records(kafka: &Cluster, journal: &Journal) {
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
}

#[tokio::test(start_paused = true)]
async fn app_recovers_from_broker_outage() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(1000, 50).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_slow_handler(ms(100)));
    journal.wait_for_handled_count(300).await;
    broker.take_down(1);
    sleep(Duration::from_secs(20)).await;
    broker.bring_up(1);
    kafka.send_numbers(100, 50).await;
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[tokio::test(start_paused = true)]
async fn shutdown_with_stalled_brokers_meets_timeout_and_reports_uncommitted_partitions() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(1000, 50).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_slow_handler(ms(100)));
    journal.wait_for_handled_count(300).await;
    broker.intercept(|_| Some(Fault::Stall));
    let started_at = Instant::now();
    assert_eq!(app.stop().await.uncommitted, [kafka.get_partition(0)]);
    assert!(started_at.elapsed() <= Duration::from_secs(25));
}

#[tokio::test(start_paused = true)]
async fn member_starts_no_call_after_its_session_expires() {
    let (broker, journal, lost_partitions) = (Broker::new(), Journal::default(), Arc::new(Mutex::new(Vec::new())));
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(3000, 10).await;
    let hook_partitions = lost_partitions.clone();
    let app = kafka
        .make_app(journal.clone())
        .set("session.timeout.ms", "6000")
        .listen(kafka.make_listener(), make_slow_handler(ms(100)));
    let app = kafka.start_app(app.on_lost(move |_, partitions| {
        hook_partitions.lock().extend(partitions);
        async {}
    }));
    journal.wait_for_handled_count(100).await;
    broker.intercept(|request| {
        matches!(request.api, Api::Heartbeat | Api::OffsetCommit | Api::JoinGroup).then_some(Fault::Stall)
    });
    sleep(ms(6100)).await;
    let handled_count = journal.get_handled_count();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(
        (journal.get_handled_count(), journal.get_running_count(), lost_partitions.lock().clone()),
        (handled_count, 0, vec![kafka.get_partition(0)])
    );
    broker.clear_faults();
    sleep(Duration::from_secs(330)).await;
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_at_least_once(&kafka.list_produced());
}

#[tokio::test(start_paused = true)]
async fn low_offset_metadata_limit_causes_redelivery_but_no_loss() {
    let (broker, journal) =
        (Broker::builder().max_offset_metadata(64).build(), Journal::with_order(keylane::Order::None));
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(1000, 0).await;
    let listener = kafka.make_listener().order(keylane::Order::None).outage_breaker(false);
    let app = kafka.start_listener(
        journal.clone(),
        listener.clone(),
        make_failing_handler(|record| record.offset() > 9 && record.offset() % 2 == 0),
    );
    journal.wait_for_handled_count(505).await;
    app.stop_cleanly().await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(10));
    let app = kafka.start_listener(journal.clone(), listener, make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    let duplicates = journal.assert_handled_at_least_once(&kafka.list_produced());
    assert!(!duplicates.is_empty() && duplicates.iter().all(|id| id.1 > 20));
}

#[tokio::test(start_paused = true)]
async fn offsets_reused_after_truncation_reach_running_and_restarted_apps() {
    for is_running in [true, false] {
        let (broker, journal) = (Broker::new(), Journal::default());
        let kafka = Cluster::with_broker(&broker, 1).await;
        for _ in 0..2 {
            kafka.send_numbers(100, 10).await;
        }
        let start_instance = || {
            kafka.start_listener(
                journal.clone(),
                kafka.make_listener(),
                make_failing_handler(|record| record.key() == Some(b"k0")),
            )
        };
        let mut app = Some(start_instance());
        journal.wait_for_handled_count(180).await;
        if let Some(app) = app.take_if(|_| !is_running) {
            app.stop_cleanly().await;
        }
        assert_eq!(broker.truncate(&kafka.topic, 0, 100), 100);
        let new_records =
            kafka.send_records((0..300).map(|number| kafka.make_record().key(format!("new{number}")).value("v"))).await;
        let app = app.unwrap_or_else(start_instance);
        journal.wait_for_handled_count(390).await;
        app.stop_cleanly().await;
        let count_earlier_calls = |offset| u32::from(offset < 200 && offset % 10 != 0);
        assert!(
            new_records.iter().all(|&id| journal.get_call_count(id) == count_earlier_calls(id.1) + 1),
            "running: {is_running}"
        );
        // Records that finished below the truncation offset are not redelivered.
        assert!(
            (0..100).all(|offset| offset % 10 == 0 || journal.get_call_count((0, offset)) == 1),
            "running: {is_running}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn unfinished_records_deleted_by_retention_are_skipped_without_duplicates() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    for _ in 0..2 {
        kafka.send_numbers(100, 10).await;
    }
    handle_all_except_first_key(&kafka, &journal, 180).await;
    broker.delete_records(&kafka.topic, 0, 100);
    handle_remaining_records(&kafka, &journal).await;
    journal.assert_handled_once(
        &kafka.list_produced().into_iter().filter(|id| id.1 >= 100 || id.1 % 10 != 0).collect::<Vec<_>>(),
    );
}

#[tokio::test(start_paused = true)]
async fn parked_lane_on_compacted_topic_receives_every_remaining_record() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(100, 10).await;
    handle_all_except_first_key(&kafka, &journal, 90).await;
    broker.compact(&kafka.topic, 0);
    handle_remaining_records(&kafka, &journal).await;
    journal.assert_handled_once(
        &kafka.list_produced().into_iter().filter(|id| id.1 == 90 || id.1 % 10 != 0).collect::<Vec<_>>(),
    );
}

#[tokio::test(start_paused = true)]
async fn idle_offsets_are_committed_again_every_hour() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(3, 3).await;
    let listener = kafka.make_listener().set("heartbeat.interval.ms", "15000").set("fetch.max.wait.ms", "20000");
    let app = kafka.start_listener(Journal::default(), listener, make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    broker.commit(&kafka.group, &kafka.topic, 0, 0, "");
    sleep(Duration::from_secs(3500)).await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(0));
    sleep(Duration::from_secs(200)).await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(3));
    app.stop_cleanly().await;
}

#[tokio::test(start_paused = true)]
async fn shutdown_meets_timeout_and_reports_accurately_during_faults() {
    for (fault, step) in
        ["deletion", "join", "outage"].into_iter().flat_map(|fault| (0..100).map(move |step| (fault, step)))
    {
        let (broker, journal) = (Broker::new(), Journal::default());
        let kafka = Cluster::with_broker(&broker, 1).await;
        kafka.send_numbers(50, 0).await;
        let start_instance = |call_duration| {
            kafka.start_listener(journal.clone(), kafka.make_listener(), make_slow_handler(call_duration))
        };
        let app = start_instance(ms(130));
        journal.wait_for_handled_count(1).await;
        let new_member = (fault == "join").then(|| start_instance(Duration::from_secs(10)));
        match fault {
            "deletion" => broker.delete_topic(&kafka.topic),
            "outage" => broker.take_down(1),
            _ => {}
        }
        sleep(ms(step * step / 2)).await;
        let started_at = Instant::now();
        let report = app.stop().await;
        assert!(started_at.elapsed() <= Duration::from_secs(25), "{fault} {step}");
        if fault != "deletion" && report.uncommitted.is_empty() {
            let committed = broker.committed(&kafka.group, &kafka.topic, 0).unwrap().offset;
            assert_eq!(committed, journal.get_handled_count() as i64, "{fault} {step}");
        }
        if let Some(new_member) = new_member {
            assert!(report.is_clean());
            new_member.stop_cleanly().await;
        }
    }
}
