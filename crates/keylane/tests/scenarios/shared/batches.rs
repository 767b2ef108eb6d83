//! Batch handlers.

use std::sync::Arc;

use keylane::{BatchHandler, Failure, Json, Record, Text, batch};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::*;

/// Returns a handler that records each batch's size, and fails the whole batch if it contains `rejected_value`.
fn make_rejecting_handler(rejected_value: u64, batch_sizes: &Arc<Mutex<Vec<usize>>>) -> BatchHandler<Journal> {
    let batch_sizes = batch_sizes.clone();
    batch(Json, move |journal: Journal, records: Vec<Record<u64>>| {
        batch_sizes.lock().push(records.len());
        async move {
            if records.iter().any(|record| record.value == rejected_value) {
                return Err(Failure::from("constraint violated"));
            }
            for record in &records {
                journal.begin_call(record).succeed();
            }
            Ok(())
        }
    })
}

#[apply(scenario!)]
async fn batches_fill_to_max_records_and_the_remainder_runs_after_max_wait() {
    for key_count in [0, 3, 250] {
        let (kafka, journal, batch_sizes) = (Cluster::with_partitions(1).await, Journal::default(), Arc::default());
        kafka.send_numbers(250, key_count).await;
        let handler = make_rejecting_handler(u64::MAX, &batch_sizes).max_wait(ms(700));
        let app = kafka.start_app(
            kafka
                .make_app(journal.clone())
                .set("max.poll.records", "100")
                .listen(kafka.make_listener().concurrency(1), handler),
        );
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        journal.assert_handled_once(&kafka.list_produced());
        assert_eq!(*batch_sizes.lock(), [100, 100, 50], "with {key_count} keys");
    }
}

#[apply(scenario!)]
async fn records_that_arrive_separately_in_one_lane_share_a_batch() {
    let (kafka, journal, batch_sizes) = (Cluster::with_partitions(1).await, Journal::default(), Arc::default());
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener(),
        make_rejecting_handler(u64::MAX, &batch_sizes).max_records(5).max_wait(ms(600_000)),
    );
    app.wait_for_partitions(1).await;
    for _ in 0..5 {
        kafka.send_numbers(1, 0).await;
        sleep(ms(50)).await;
    }
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!(*batch_sizes.lock(), [5]);
}

#[apply(scenario!)]
async fn failing_batch_is_split_until_only_the_failing_record_is_dead_lettered() {
    for key_count in [0, 4, 100] {
        let (kafka, journal, batch_sizes) = (Cluster::with_partitions(1).await, Journal::default(), Arc::default());
        let mut expected = kafka.send_numbers(100, key_count).await;
        let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(kafka.make_name("dlq"));
        let app =
            kafka.start_listener(journal.clone(), listener, make_rejecting_handler(61, &batch_sizes).max_records(100));
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        expected.remove(61);
        journal.assert_handled_once(&expected);
        let dead_letters = kafka.read_topic(&kafka.make_name("dlq")).await;
        assert_eq!(dead_letters.iter().map(|letter| letter.value()).collect::<Vec<_>>(), [Some(&b"61"[..])]);
        assert!(batch_sizes.lock().len() < 50, "with {key_count} keys, the batch sizes were: {:?}", batch_sizes.lock());
    }
}

#[apply(scenario!)]
async fn per_record_results_retry_only_failed_records_and_preserve_order() {
    let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::default());
    kafka.send_numbers(400, 20).await;
    let handler = batch(Text, |journal: Journal, records: Vec<Record<String>>| async move {
        let calls: Vec<_> = records.iter().map(|record| journal.begin_call(record)).collect();
        sleep(ms(5)).await;
        let results = records.iter().zip(calls).map(|(record, call)| match (record.offset() % 10, record.attempt()) {
            (3, 1 | 2) => Err(Failure::from("transient")),
            _ => {
                call.succeed();
                Ok(())
            }
        });
        results.collect::<Vec<_>>()
    });
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener().retry(make_fast_retry()).outage_breaker(false),
        handler.max_records(8),
    );
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    assert!(
        kafka.list_produced().into_iter().all(|id| journal.get_call_count(id) == if id.1 % 10 == 3 { 3 } else { 1 })
    );
}

#[apply(scenario!)]
async fn batch_dead_letters_undecodable_records_in_order_and_drops_filtered_ones() {
    let (kafka, journal, batch_sizes) = (Cluster::with_partitions(1).await, Journal::default(), Arc::default());
    kafka
        .send_records(["1", "not JSON", "3", "filtered", "5"].map(|value| kafka.make_record().key("k").value(value)))
        .await;
    let handler =
        make_rejecting_handler(u64::MAX, &batch_sizes).filter(|record| record.raw_value() != Some(b"filtered"));
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().dead_letter(kafka.make_name("dlq")), handler);
    kafka.wait_for_zero_lag().await;
    let report = app.stop_cleanly().await;
    assert_eq!((report.retried, report.dead_lettered), (0, 1));
    journal.assert_handled_once(&[(0, 0), (0, 2), (0, 4)]);
}
