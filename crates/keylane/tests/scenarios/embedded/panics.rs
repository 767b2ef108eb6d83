//! A panic in user code fails one record, and a panic that escapes a task stops the app with an error.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keylane::{Failure, Raw, Record, Text, batch, each};

use crate::support::*;

#[derive(Debug)]
struct PanicsInDisplay;

impl fmt::Display for PanicsInDisplay {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("byte index 100 is not a char boundary")
    }
}

impl std::error::Error for PanicsInDisplay {}

#[tokio::test(start_paused = true)]
async fn error_that_panics_in_display_fails_only_its_record() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let produced = kafka.send_numbers(10, 5).await;
    let handler =
        make_journaled_handler(
            async |record| if record.offset() == 0 { Err(Failure::permanent(PanicsInDisplay)) } else { Ok(()) },
        );
    let listener = kafka.make_listener().dead_letter(kafka.make_name("dlq"));
    let app = kafka.start_listener(journal.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&produced[1..]);
    assert_eq!(journal.get_call_count((0, 0)), 1);
    let dead_letters = kafka.read_topic(&kafka.make_name("dlq")).await;
    let message = dead_letters[0].get_header(keylane::dead_letter::EXCEPTION_MESSAGE).unwrap();
    assert!(str::from_utf8(message).unwrap().contains("not a char boundary"));
}

/// State whose next clone panics once `is_armed` is set.
#[derive(Default)]
struct PanicsInClone {
    is_armed: Arc<AtomicBool>,
}

impl Clone for PanicsInClone {
    fn clone(&self) -> Self {
        assert!(!self.is_armed.swap(false, Ordering::Relaxed), "the state cannot be cloned");
        Self { is_armed: self.is_armed.clone() }
    }
}

#[tokio::test(start_paused = true)]
async fn state_that_panics_in_clone_fails_only_that_batch() {
    let (kafka, state) = (Cluster::with_partitions(1).await, PanicsInClone::default());
    let is_armed = state.is_armed.clone();
    let handler = batch(Text, async |_, _: Vec<Record<String>>| Ok::<(), Failure>(()));
    let app = kafka.start_listener(state, kafka.make_listener(), handler);
    app.wait_for_partitions(1).await;
    is_armed.store(true, Ordering::Relaxed);
    kafka.send_numbers(3, 3).await;
    kafka.wait_for_zero_lag().await;
    let report = app.stop_cleanly().await;
    assert_eq!((report.handled, report.retried), (3, 3));
}

#[derive(Debug, thiserror::Error)]
#[error("the call failed")]
struct PanicsInDrop;

impl Drop for PanicsInDrop {
    fn drop(&mut self) {
        panic!("the error cannot be dropped")
    }
}

#[tokio::test(start_paused = true)]
async fn panic_that_ends_a_worker_stops_the_app_with_an_error() {
    let kafka = Cluster::with_partitions(1).await;
    kafka.send_numbers(1, 1).await;
    let app = kafka.start_listener((), kafka.make_listener(), each(Raw, async |(), _| Err(PanicsInDrop.into())));
    let error = app.wait_for_exit().await.unwrap_err().to_string();
    assert!(error.contains("panicked: the error cannot be dropped"), "{error}");
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(0));
}
