//! The result of a seek.

use std::sync::{Arc, OnceLock};

use keylane::testing::broker::{Api, Broker, Fault};
use keylane::{ListenerControl, SeekTo};
use tokio::time::Instant;

use crate::support::*;

const INVALID_COMMIT_OFFSET_SIZE: i16 = 28;

#[tokio::test(start_paused = true)]
async fn seek_fails_when_its_commit_fails() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 1).await;
    kafka.send_numbers(5, 5).await;
    let app = kafka.start_listener(Journal::default(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.control.pause();
    broker.intercept(|request| (request.api == Api::OffsetCommit).then_some(Fault::Error(INVALID_COMMIT_OFFSET_SIZE)));
    let error =
        app.control.listeners()[0].seek(kafka.get_partition(0), SeekTo::Offset(2)).await.unwrap_err().to_string();
    assert!(error.contains("offset 2") && error.contains("INVALID_COMMIT_OFFSET_SIZE"), "{error}");
    broker.clear_faults();
    app.stop_cleanly().await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn handler_can_await_a_seek_of_its_own_partition() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let produced = kafka.send_numbers(5, 1).await;
    let control = Arc::new(OnceLock::<ListenerControl>::new());
    let handler_control = control.clone();
    let handler = make_journaled_handler(move |record| {
        let control = handler_control.get().unwrap().clone();
        async move {
            if record.offset() == 1 {
                assert_eq!(control.seek(record.topic_partition().clone(), SeekTo::Offset(4)).await?, 4);
            }
            Ok(())
        }
    });
    let app = kafka.make_app(journal.clone()).listen(kafka.make_listener(), handler);
    control.get_or_init(|| app.control().listeners().remove(0));
    let (app, started_at) = (kafka.start_app(app), Instant::now());
    kafka.wait_for_zero_lag().await;
    assert!(started_at.elapsed() < ms(5000));
    app.stop_cleanly().await;
    journal.assert_handled_once(&[produced[0], produced[1], produced[4]]);
}
