//! The result that a wrapper receives for a batch, and the number of records per lane in a batch.

use std::sync::Arc;

use keylane::{BatchHandler, CommitMode, Failure, Json, Record, batch};
use parking_lot::Mutex;

use crate::support::*;

/// Sends four records, of which offset 1 cannot be decoded and offset 2 is to be filtered out.
async fn send_mixed_batch(kafka: &Cluster) {
    let values = ["0", "not a number", "2", "3"];
    kafka.send_records(values.map(|value| kafka.make_record().key(value).value(value))).await;
}

/// Fails the first attempt of every batch.
fn make_first_attempt_failing_handler() -> BatchHandler<()> {
    let handler =
        batch(
            Json,
            async |(), records: Vec<Record<u32>>| {
                if records[0].attempt() == 1 { Err(Failure::retry("the database is locked")) } else { Ok(()) }
            },
        );
    handler.filter(|record| record.offset() != 2)
}

#[tokio::test(start_paused = true)]
async fn wrapper_sees_the_error_of_a_batch_with_filtered_and_undecodable_records() {
    let (kafka, results) = (Cluster::with_partitions(1).await, Arc::new(Mutex::new(Vec::new())));
    send_mixed_batch(&kafka).await;
    let wrapper_results = results.clone();
    let app = kafka
        .make_app(())
        .listen(kafka.make_listener().dead_letter(kafka.make_name("dlq")), make_first_attempt_failing_handler());
    let app = kafka.start_app(app.wrap(move |(), call| {
        let results = wrapper_results.clone();
        async move {
            let result = call.run().await;
            results.lock().push(result.clone().map_err(|failure| failure.to_string()));
            result
        }
    }));
    kafka.wait_for_zero_lag().await;
    let report = app.stop_cleanly().await;
    assert_eq!(*results.lock(), [Err("the database is locked".to_owned()), Ok(())]);
    assert_eq!((report.retried, report.dead_lettered), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn wrapper_result_replaces_only_the_result_of_the_batch_handler() {
    for (is_error_ignored, expected_dead_letter_count) in [(true, 1), (false, 3)] {
        let kafka = Cluster::with_partitions(1).await;
        send_mixed_batch(&kafka).await;
        let app = kafka
            .make_app(())
            .listen(kafka.make_listener().dead_letter(kafka.make_name("dlq")), make_first_attempt_failing_handler());
        let app = kafka.start_app(app.wrap(move |(), call| async move {
            let result = call.run().await;
            if is_error_ignored { Ok(()) } else { result.map_err(Failure::permanent) }
        }));
        kafka.wait_for_zero_lag().await;
        let report = app.stop_cleanly().await;
        assert_eq!(report.dead_lettered, expected_dead_letter_count, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn batch_holds_one_record_per_lane_when_each_record_is_committed() {
    let (kafka, batch_sizes) = (Cluster::with_partitions(1).await, Arc::new(Mutex::new(Vec::new())));
    kafka.send_numbers(12, 3).await;
    let handler = batch(Json, async |sizes: Arc<Mutex<Vec<usize>>>, records: Vec<Record<u32>>| {
        sizes.lock().push(records.len());
        Ok::<(), Failure>(())
    });
    let listener = kafka.make_listener().commit(CommitMode::EachRecord);
    let app = kafka.start_listener(batch_sizes.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!(*batch_sizes.lock(), [3; 4]);
}

#[tokio::test(start_paused = true)]
async fn wrapper_sees_an_error_when_every_record_fails_individually() {
    let (kafka, saw_error) = (Cluster::with_partitions(1).await, Flag::default());
    send_mixed_batch(&kafka).await;
    let handler =
        batch(Json, async |_, records: Vec<Record<u32>>| vec![Err(Failure::permanent("invalid")); records.len()]);
    let listener = kafka.make_listener().dead_letter(kafka.make_name("dlq"));
    let app = kafka.make_app(saw_error.clone()).listen(listener, handler.filter(|record| record.offset() != 2));
    let app = kafka.start_app(app.wrap(async |saw_error: Flag, call| {
        let result = call.run().await;
        if result.is_err() {
            saw_error.set();
        }
        result
    }));
    kafka.wait_for_zero_lag().await;
    let report = app.stop_cleanly().await;
    assert_eq!((saw_error.is_set(), report.dead_lettered, report.filtered), (true, 3, 1));
}
