//! One broker with the settings in scripts/kafka.d/tight.properties: a low commit metadata limit and a short offset
//! retention.

use keylane::client::{Client, Consumer};
use keylane::{Order, Settings};
use keylane_test_support::get_kafka_bootstrap;
use tokio::time::Instant;

use crate::logs;
use crate::process::{MIB, assert_peak_memory_under};
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn progress_map_over_broker_limit_still_commits_and_causes_only_redelivery() {
    logs::start_capture();
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::with_order(Order::None));
    for _ in 0..20 {
        kafka.send_numbers(10_000, 0).await;
    }
    let listener = kafka.make_listener().order(Order::None).outage_breaker(false).retry(make_fast_retry());
    let is_held = |offset: i64| offset == 10 || offset > 10 && fastrand::Rng::with_seed(offset as u64).bool();
    let app = kafka.make_app(journal.clone()).buffer(16 * MIB);
    let app =
        kafka.start_app(app.listen(listener.clone(), make_failing_handler(move |record| is_held(record.offset()))));
    app.wait_for_partitions(1).await;
    let get_stall_reason = || app.control.status().listeners.remove(0).partitions.remove(0).stall;
    wait_until("the status reports a full progress map", async || {
        get_stall_reason().is_some_and(|stall| stall.contains("progress map"))
    })
    .await;
    wait_until("the oldest record has run again", async || journal.get_call_count((0, 10)) == 3).await;
    app.stop_cleanly().await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(10));
    logs::assert_logged(&["WARN", "offset.metadata.max.bytes"]);
    assert_peak_memory_under(48 * MIB);

    let app = kafka.start_listener(journal.clone(), listener, make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert!(journal.assert_handled_at_least_once(&kafka.list_produced()).iter().all(|id| id.1 > 10));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_app_retains_its_commit_and_expiry_after_shutdown_is_logged() {
    logs::start_capture();
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(4, 4).await;
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener(),
        make_failing_handler(|record| record.offset() == 0),
    );
    journal.wait_for_handled_count(3).await;
    tokio::time::sleep(ms(90_000)).await;
    assert!(kafka.fetch_commits().await[&kafka.get_partition(0)].metadata.starts_with("kl1:"));
    app.stop_cleanly().await;
    logs::assert_logged(&["starts at offset 0"]);

    wait_until("the offsets have expired", async || kafka.fetch_commits().await.is_empty()).await;
    let journal = Journal::default();
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    logs::assert_logged(&[&kafka.topic, "starts at offset 0", "auto.offset.reset=earliest", "expired"]);
}

/// The group has no members, so only periodic commits prevent these offsets from expiring.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_consumer_with_assigned_partitions_retains_its_offset() {
    let kafka = Cluster::with_partitions(1).await;
    kafka.send_numbers(4, 4).await;
    let mut settings = Settings::default();
    settings.set("bootstrap.servers", &get_kafka_bootstrap()).unwrap();
    settings.set("group.id", &kafka.group).unwrap();
    let client = Client::connect(settings).await.unwrap();
    let mut consumer = Consumer::assign(&client, &[kafka.get_partition(0)]).await.unwrap();
    let (idle_until, mut record_count) = (Instant::now() + ms(90_000), 0);
    while Instant::now() < idle_until {
        record_count += consumer.poll(ms(1000)).await.unwrap().count();
    }
    assert_eq!((record_count, kafka.fetch_committed_offset(0).await), (4, Some(4)));
}
