//! Calls that complete on their first poll, for which a worker claims several records at a time.

use std::sync::mpsc;

use futures_util::FutureExt;
use keylane::{Record, Undecoded, each};
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::support::*;

/// Calls that wait alternate between tasks, so only immediate calls produce a streak of this length.
const MIN_STREAK_LENGTH: usize = 50;

#[apply(scenario!)]
async fn mixed_immediate_yielding_and_sleeping_calls_preserve_order_and_concurrency() {
    let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::default());
    kafka.send_numbers(40_000, 300).await;
    let streak = TaskStreak::default();
    let handler_streak = streak.clone();
    let handler = make_journaled_handler(move |record| {
        handler_streak.record_call();
        async move {
            match record.offset() % 10_000 {
                0..4000 => {}
                4000..9800 if record.offset() % 500 > 0 => yield_now().await,
                _ if record.attempt() == 1 && record.offset() % 7 == 0 => return Err("transient".into()),
                _ => sleep(ms(2)).await,
            }
            Ok(())
        }
    });
    let listener = kafka.make_listener().concurrency(40).retry(make_fast_retry());
    let app = kafka.start_listener(journal.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    let max_running_count = journal.get_max_running_count();
    assert!((20..=40).contains(&max_running_count), "{max_running_count} calls ran concurrently");
    assert!(streak.get_max_length() >= MIN_STREAK_LENGTH, "the longest streak had {} calls", streak.get_max_length());
}

#[apply(scenario!)]
async fn records_retained_by_another_thread_stay_valid_and_free_buffers_on_drop() {
    let kafka = Cluster::with_partitions(1).await;
    kafka.send_numbers(20_000, 500).await;
    let (sender, receiver) = mpsc::channel::<Record<()>>();
    let retaining_thread = std::thread::spawn(move || {
        Vec::from_iter(receiver.iter().take(20_000).filter(|record| record.offset() % 100 == 0))
    });
    let streak = TaskStreak::default();
    let handler = each(Undecoded, |(sender, streak): (mpsc::Sender<Record<()>>, TaskStreak), record| async move {
        streak.record_call();
        if record.offset() >= 10_000 {
            yield_now().await;
        }
        Ok(sender.send(record.clone())?)
    });
    let app = kafka.start_listener((sender, streak.clone()), kafka.make_listener(), handler);
    kafka.wait_for_zero_lag().await;
    let retained = retaining_thread.join().unwrap();
    assert_eq!(retained.len(), 200);
    assert!(streak.get_max_length() >= MIN_STREAK_LENGTH, "the longest streak had {} calls", streak.get_max_length());
    assert!(retained.iter().all(|record| record.raw_value() == Some(record.offset().to_string().as_bytes())));
    let get_buffer_bytes = || app.control.status().listeners[0].buffer_bytes;
    assert!(get_buffer_bytes() > 100_000);
    drop(retained);
    wait_until("the buffers are free", async || get_buffer_bytes() == 0).await;
    app.stop_cleanly().await;
}

#[apply(scenario!)]
async fn thousands_of_calls_that_complete_simultaneously_are_all_counted() {
    let (kafka, journal, release) = (Cluster::with_partitions(1).await, Journal::default(), Flag::default());
    kafka.send_numbers(6000, 3000).await;
    let handler_release = release.clone();
    let handler = make_journaled_handler(move |_| handler_release.wait_until_set().map(Ok));
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().concurrency(3000), handler);
    wait_until("all keys are running", async || journal.get_running_count() == 3000).await;
    release.set();
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.handled, 6000);
    journal.assert_handled_once(&kafka.list_produced());
}
