//! Behaviour with delays of minutes, which needs simulated time.

use std::time::Duration;

use keylane::{Json, Record, each};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn held_record_is_retried_every_minute_and_its_lane_resumes_on_success() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(6, 2).await;
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener(),
        make_failing_handler(|record| record.offset() == 0 && record.attempt() < 6),
    );
    sleep(Duration::from_secs(150)).await;
    assert_eq!((journal.get_call_count((0, 0)), journal.get_handled_count()), (5, 3));
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[tokio::test(start_paused = true)]
async fn consecutive_failing_keyless_records_are_dead_lettered_one_per_minute() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(100, 0).await;
    let listener = kafka.make_listener().dead_letter(kafka.make_name("dlq"));
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() < 4));
    for expected in [1, 2, 3] {
        sleep(Duration::from_secs(55)).await;
        assert_eq!(kafka.read_topic(&kafka.make_name("dlq")).await.len(), expected);
    }
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced()[4..]);
}

#[tokio::test(start_paused = true)]
async fn wrong_decoder_does_not_dead_letter_the_whole_backlog() {
    let kafka = Cluster::with_partitions(1).await;
    kafka.send_numbers(10_000, 10_000).await;
    let handler = each(Json, |(), _: Record<Vec<u8>>| async { Ok(()) });
    let app = kafka.start_listener((), kafka.make_listener().dead_letter(kafka.make_name("dlq")), handler);
    sleep(Duration::from_secs(30)).await;
    assert!(app.control.status().listeners[0].is_flooded);
    let dead_letter_count = app.stop_cleanly().await.dead_lettered;
    assert!((1250..1400).contains(&dead_letter_count), "{dead_letter_count}");
}

#[tokio::test(start_paused = true)]
async fn backoff_or_call_longer_than_max_poll_interval_causes_no_rebalance() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(2, 2).await;
    let handler = make_journaled_handler(|record| async move {
        sleep(Duration::from_secs(20)).await;
        if record.attempt() < 3 { Err("transient".into()) } else { Ok(()) }
    });
    let listener =
        kafka.make_listener().retry(keylane::Retry::default().backoff(ms(30_000))).set("max.poll.interval.ms", "10000");
    let app = kafka.start_listener(journal.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.control.status().listeners[0].rebalances, 1);
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[tokio::test(start_paused = true)]
async fn work_resumes_after_outage_in_which_every_lane_was_held() {
    let (kafka, journal, recovered) = (Cluster::with_partitions(3).await, Journal::default(), Flag::default());
    kafka.send_records((0..300).map(|number| kafka.make_record().partition(number % 3).value("v"))).await;
    let handler_recovered = recovered.clone();
    let handler = make_failing_handler(move |_| !handler_recovered.is_set());
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), handler);
    sleep(Duration::from_secs(300)).await;
    let status = app.control.status().listeners.remove(0);
    assert!(status.is_probing && status.partitions.iter().all(|partition| partition.stuck[0].is_held));
    recovered.set();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}
