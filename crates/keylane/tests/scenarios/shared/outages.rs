//! The circuit breaker.

use std::time::Duration;

use tokio::time::{Instant, interval};

use crate::support::*;

/// Produces 1,000 records a second through a 10 s outage of the handler, and returns how many were dead-lettered.
async fn count_outage_dead_letters(key_count: usize) -> usize {
    let (kafka, journal) = (Cluster::with_partitions(3).await, Journal::default());
    let outage = std::sync::Arc::new(std::sync::OnceLock::<std::ops::Range<Instant>>::new());
    let handler_outage = outage.clone();
    let handler = make_journaled_handler(move |_| {
        let is_down = handler_outage.get().is_some_and(|outage| outage.contains(&Instant::now()));
        async move {
            if is_down {
                return Err("connection refused".into());
            }
            tokio::time::sleep(ms(1)).await;
            Ok(())
        }
    });
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().dead_letter(kafka.make_name("dlq")), handler);
    app.wait_for_partitions(3).await;
    let outage_start = Instant::now() + Duration::from_secs(1);
    let outage_end = outage.get_or_init(|| outage_start..outage_start + Duration::from_secs(10)).end;
    let (mut ticks, mut sent_count) = (interval(ms(20)), 0);
    let mut handled_before_recovery = 0;
    while ticks.tick().await < outage_end + Duration::from_secs(3) {
        let make_keyless_record = |number: usize| kafka.make_record().value("v").partition(number as i32 % 3);
        let make_keyed_record = |number: usize| kafka.make_record().value("v").key(format!("k{}", number % key_count));
        kafka
            .send_records(
                (sent_count..sent_count + 20)
                    .map(|number| if key_count == 0 { make_keyless_record(number) } else { make_keyed_record(number) }),
            )
            .await;
        sent_count += 20;
        if Instant::now() < outage_end {
            handled_before_recovery = journal.get_handled_count();
        }
    }
    assert!(
        !app.control.status().listeners[0].is_probing && journal.get_handled_count() > handled_before_recovery,
        "the circuit breaker is still open 3 s after the outage"
    );
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    let dead_letter_count = kafka.read_topic(&kafka.make_name("dlq")).await.len();
    let handled: Vec<RecordId> = kafka.list_produced().into_iter().filter(|&id| journal.has_handled(id)).collect();
    journal.assert_handled_once(&handled);
    assert_eq!(handled.len() + dead_letter_count, sent_count);
    dead_letter_count
}

#[apply(scenario!)]
async fn outage_dead_letters_no_valid_record() {
    let counts =
        tokio::join!(count_outage_dead_letters(1000), count_outage_dead_letters(10), count_outage_dead_letters(0));
    assert!(matches!(counts, (0, 0, 0 | 1)), "{counts:?} with 1,000 keys, 10 keys and none");
}

#[apply(scenario!)]
async fn few_failing_records_are_dead_lettered_even_as_the_only_traffic() {
    for key_count in [0, 8] {
        let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
        kafka.send_numbers(8, key_count).await;
        let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(kafka.make_name("dlq"));
        let app = kafka.make_app(journal.clone()).listen(listener, make_failing_handler(|_| true));
        let app = kafka.start_app(app.on_failure(|_, _, next| assert_ne!(next, keylane::NextStep::WaitForOutage)));
        kafka.wait_for_zero_lag().await;
        let report = app.stop_cleanly().await;
        assert_eq!((report.retried, report.dead_lettered), (16, 8));
    }
}

#[apply(scenario!)]
async fn circuit_breaker_closes_after_many_consecutive_failing_records() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(900, 900).await;
    let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(kafka.make_name("dlq"));
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() < 300));
    journal.wait_for_handled_count(600).await;
    app.stop().await;
    journal.assert_handled_once(&kafka.list_produced()[300..]);
}
