//! The control handle.

use keylane::{Retry, SeekTo};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[apply(scenario!)]
async fn paused_listener_or_partition_starts_no_call_and_resumes_at_its_position() {
    let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::default());
    let ids = kafka.send_numbers(200, 20).await;
    let app = kafka.make_app(journal.clone()).listen(kafka.make_listener().name("orders"), make_immediate_handler());
    app.control().pause();
    let app = kafka.start_app(app);
    app.wait_for_partitions(2).await;
    // Long enough for the paused listener to discard its fetched records.
    sleep(ms(1600)).await;
    assert_eq!(journal.get_handled_count(), 0);

    let listener = app.control.listener("orders").unwrap();
    listener.resume();
    kafka.wait_for_zero_lag().await;
    listener.pause_partition(kafka.get_partition(1));
    let later_ids = kafka.send_numbers(200, 20).await;
    let expected: Vec<RecordId> = ids.into_iter().chain(later_ids.into_iter().filter(|id| id.0 == 0)).collect();
    journal.wait_for_handled_count(expected.len()).await;
    sleep(ms(300)).await;
    journal.assert_handled_once(&expected);
    listener.resume_partition(&kafka.get_partition(1));
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn seek_redelivers_every_record_from_its_offset() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(10, 3).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    let listener = &app.control.listeners()[0];
    assert!(listener.seek(kafka.get_partition(0), SeekTo::Offset(11)).await.is_err());
    assert!(listener.seek(kafka.get_partition(1), SeekTo::Beginning).await.is_err());
    assert_eq!(listener.seek(kafka.get_partition(0), SeekTo::Offset(6)).await.unwrap(), 6);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    let duplicates = journal.assert_handled_at_least_once(&kafka.list_produced());
    assert_eq!(duplicates, kafka.list_produced()[6..]);
}

#[apply(scenario!)]
async fn concurrency_and_rate_can_change_while_running() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(400, 400).await;
    let started_at = Instant::now();
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener().concurrency(3).rate(20),
        make_slow_handler(ms(100)),
    );
    journal.wait_for_handled_count(20).await;
    assert!(started_at.elapsed() >= ms(950) && journal.get_max_running_count() <= 3);
    let listener = &app.control.listeners()[0];
    assert!(listener.set_concurrency(0).is_err() && listener.set_rate(Some(0.0)).is_err());
    listener.set_concurrency(50).unwrap();
    listener.set_rate(None).unwrap();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    assert_eq!(journal.get_max_running_count(), 50);
}

#[apply(scenario!)]
async fn status_lists_stuck_records_which_can_be_retried_skipped_or_dead_lettered() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(12, 4).await;
    let listener =
        kafka.make_listener().retry(Retry::attempts(9).backoff(ms(600_000))).dead_letter(kafka.make_name("dlq"));
    let app = kafka.start_listener(
        journal.clone(),
        listener,
        make_failing_handler(|record| record.offset() < 3 && record.attempt() == 1),
    );
    journal.wait_for_handled_count(3).await;
    let get_status = || app.control.status().listeners.remove(0).partitions.remove(0);
    wait_until("three lanes are stuck", async || get_status().unfinished == 9 && get_status().running_lanes == 0).await;
    let stuck_record = get_status().stuck.remove(0);
    assert_eq!((stuck_record.key.as_deref(), stuck_record.error.as_deref()), (Some("k0"), Some("injected failure")));
    assert_eq!(
        (get_status().lag, stuck_record.offset, stuck_record.attempts, stuck_record.waiting_behind),
        (12, 0, 1, 2)
    );

    let (listener, partition) = (&app.control.listeners()[0], kafka.get_partition(0));
    assert!(listener.skip(&partition, 4).is_err(), "only a failed record can be skipped");
    listener.retry_now(&partition, 0).unwrap();
    listener.skip(&partition, 1).unwrap();
    listener.dead_letter(&partition, 2).unwrap();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(
        &kafka.list_produced().into_iter().filter(|id| ![1, 2].contains(&id.1)).collect::<Vec<_>>(),
    );
    assert_eq!(kafka.read_topic(&kafka.make_name("dlq")).await[0].value(), Some(&b"2"[..]));
}
