//! Retries, dead letters, and the other outcomes of a failed record.

use std::num::ParseIntError;
use std::sync::Arc;
use std::time::SystemTime;

use keylane::client::NewTopic;
use keylane::{Error, Exhausted, Failure, Json, NextStep, Raw, Record, ResultExt, Retry, dead_letter, each};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::*;

fn decode_utf8(bytes: Option<&[u8]>) -> &str {
    str::from_utf8(bytes.unwrap()).unwrap()
}

#[apply(scenario!)]
async fn failing_record_is_dead_lettered_unchanged_after_max_attempts() {
    let (kafka, call_times) = (Cluster::with_partitions(12).await, Arc::new(Mutex::new(Vec::new())));
    let record = kafka.make_record().partition(11).key("k").value([0xff, 0]).raw_header("h", "1").raw_header("h", "2");
    // One hour old: distinct from a new timestamp, and within the topic's retention.
    let sent_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let timestamp_ms = sent_ms - 3_600_000;
    kafka.send_records([record.timestamp_ms(timestamp_ms)]).await;
    let handler = each(Raw, |call_times: Arc<Mutex<Vec<Instant>>>, _| async move {
        call_times.lock().push(Instant::now());
        Err(std::io::Error::other("no stock").into())
    });
    let retry = Retry::attempts(3).backoff(ms(300)).multiplier(1.0);
    let listener = kafka.make_listener().retry(retry).dead_letter(kafka.make_name("dlq")).dead_letter_partitions(1);
    let app = kafka.start_listener(call_times.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    let report = app.stop_cleanly().await;
    assert_eq!((report.handled, report.retried, report.dead_lettered), (0, 2, 1));
    let call_times = call_times.lock().clone();
    assert!(call_times.len() == 3 && call_times.windows(2).all(|pair| pair[1] - pair[0] >= ms(300)), "{call_times:?}");

    let [letter] = &kafka.read_topic(&kafka.make_name("dlq")).await[..] else {
        panic!("expected exactly one dead letter")
    };
    assert_eq!((letter.key(), letter.value()), (Some(&b"k"[..]), Some(&[0xff, 0][..])));
    assert_eq!(letter.headers().take(2).collect::<Vec<_>>(), [(&b"h"[..], Some(&b"1"[..])), (b"h", Some(b"2"))]);
    assert_eq!(letter.get_header(dead_letter::ORIGINAL_PARTITION), Some(&11i32.to_be_bytes()[..]));
    assert_eq!(letter.get_header(dead_letter::ORIGINAL_TIMESTAMP), Some(&timestamp_ms.to_be_bytes()[..]));
    assert_eq!(decode_utf8(letter.get_header(dead_letter::EXCEPTION_MESSAGE)), "no stock");
    assert_eq!(decode_utf8(letter.get_header(dead_letter::ATTEMPTS)), "3");
    assert!(letter.timestamp_ms() >= sent_ms);
}

#[apply(scenario!)]
async fn record_in_backoff_blocks_its_lane_but_occupies_no_worker() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(20, 2).await;
    let listener = kafka.make_listener().concurrency(1).retry(Retry::attempts(2).backoff(ms(600_000)));
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() == 0));
    journal.wait_for_handled_count(10).await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced().into_iter().filter(|id| id.1 % 2 == 1).collect::<Vec<_>>());
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(0));
}

#[apply(scenario!)]
async fn attempt_count_persists_across_restarts() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(6, 2).await;
    let listener = kafka.make_listener().retry(Retry::attempts(5).backoff(ms(600_000)));
    let start_instance = || {
        kafka.start_listener(
            journal.clone(),
            listener.clone(),
            make_failing_handler(|record| record.offset() == 0 && record.attempt() < 3),
        )
    };
    for call_count in 1..=2 {
        let app = start_instance();
        wait_until("offset 0 has failed", async || {
            journal.get_call_count((0, 0)) == call_count && journal.get_handled_count() == 3
        })
        .await;
        app.stop_cleanly().await;
    }
    let app = start_instance();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    assert_eq!(journal.get_call_count((0, 0)), 3);
}

#[apply(scenario!)]
async fn undecodable_records_are_dead_lettered_without_retry_and_error_names_the_field() {
    #[derive(serde::Deserialize)]
    struct Item {
        count: u32,
    }
    let (kafka, counts) = (Cluster::with_partitions(1).await, Arc::new(Mutex::new(Vec::new())));
    let values = [Some(r#"{"count":1}"#), Some(r#"{"count":"x"}"#), None, Some(""), Some(r#"{"count":2}"#)];
    kafka
        .send_records(values.map(|value| match value {
            Some(value) => kafka.make_record().key("k").value(value),
            None => kafka.make_record().key("k"),
        }))
        .await;
    let handler = each(Json, |counts: Arc<Mutex<Vec<u32>>>, item: Record<Item>| async move {
        counts.lock().push(item.value.count);
        Ok(())
    });
    let app = kafka.start_listener(counts.clone(), kafka.make_listener().dead_letter(kafka.make_name("dlq")), handler);
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.retried, 0);
    assert_eq!(*counts.lock(), [1, 2]);
    let dead_letters = kafka.read_topic(&kafka.make_name("dlq")).await;
    let stored: Vec<_> = dead_letters.iter().map(|letter| letter.value()).collect();
    assert_eq!(stored, values[1..4].iter().map(|value| value.map(str::as_bytes)).collect::<Vec<_>>());
    assert!(decode_utf8(dead_letters[0].get_header(dead_letter::EXCEPTION_MESSAGE)).contains("count: invalid type"));
}

#[apply(scenario!)]
async fn panic_and_timeout_are_failures() {
    let (kafka, journal, failures) =
        (Cluster::with_partitions(1).await, Journal::default(), Arc::new(Mutex::new(Vec::new())));
    kafka.send_numbers(4, 2).await;
    let handler = make_journaled_handler(|record| async move {
        match (record.offset(), record.attempt()) {
            (0, 1) => panic!("injected panic"),
            (1, 1) => std::future::pending().await,
            _ => Ok(()),
        }
    });
    let hook_failures = failures.clone();
    let app = kafka.make_app(journal.clone()).on_failure(move |record, failure, next_step| {
        hook_failures.lock().push((record.offset(), failure.cause(), next_step))
    });
    let app = kafka.start_app(app.listen(kafka.make_listener().retry(make_fast_retry()).timeout(ms(700)), handler));
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    failures.lock().sort_by_key(|&(offset, ..)| offset);
    assert_eq!(
        *failures.lock(),
        [(0, "keylane::Panic", NextStep::Retry(ms(20))), (1, "keylane::Timeout", NextStep::Retry(ms(20)))]
    );
}

#[apply(scenario!)]
async fn explicit_failure_kind_takes_precedence_over_error_type_rules() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(5, 5).await;
    let handler = make_journaled_handler(|record| async move {
        let parsed = "x".parse::<u8>().map(drop);
        match record.offset() {
            0 => Ok(parsed?),
            1 => parsed.map_err(Failure::retry),
            2 => Err(std::fmt::Error.into()),
            3 => Err(std::fmt::Error).permanent(),
            _ if record.attempt() == 1 => Err(Failure::from("busy").retry_after(ms(1))),
            _ => Ok(()),
        }
    });
    let listener =
        kafka.make_listener().retry(make_fast_retry()).permanent_on::<ParseIntError>().on_exhausted(Exhausted::Skip);
    let app = kafka.start_listener(journal.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.skipped, 4);
    assert_eq!([0, 1, 2, 3, 4].map(|offset| journal.get_call_count((0, offset))), [1, 3, 3, 1, 2]);
}

#[apply(scenario!)]
async fn exhausted_stop_reports_the_record_and_leaves_it_unfinished() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(5, 0).await;
    let listener = kafka.make_listener().retry(make_fast_retry()).on_exhausted(Exhausted::Stop);
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() == 2));
    let error = app.wait_for_exit().await.unwrap_err();
    assert!(matches!(error, Error::Exhausted { offset: 2, .. }), "{error}");
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(2));
    journal.assert_handled_once(&[(0, 0), (0, 1)]);
}

#[apply(scenario!)]
async fn failed_dead_letter_write_leaves_its_record_unfinished() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let make_small_topic =
        |suffix| NewTopic::new(kafka.make_name(suffix)).partitions(1).config("max.message.bytes", "100");
    let dlq = kafka.create_topic(make_small_topic("dlq")).await;
    kafka.create_topic(make_small_topic("dlq.overflow")).await;
    kafka.send_numbers(4, 2).await;
    let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(&dlq);
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() == 0));
    wait_until("the status reports the dead-letter error", async || {
        let status = app.control.status();
        let mut stuck =
            status.listeners.iter().flat_map(|listener| &listener.partitions).flat_map(|partition| &partition.stuck);
        stuck.any(|record| record.error.as_ref().is_some_and(|error| error.contains(&dlq)))
    })
    .await;
    sleep(ms(500)).await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(0));
    journal.assert_handled_once(&[(0, 1), (0, 3)]);

    kafka.client.admin().delete_topic(&dlq).await.unwrap();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&[(0, 1), (0, 2), (0, 3)]);
    assert_eq!((journal.get_call_count((0, 0)), kafka.read_topic(&dlq).await.len()), (3, 1));
}

#[apply(scenario!)]
async fn dead_letter_can_be_as_large_as_the_source_topic_allows() {
    let kafka = Cluster::with_topic(|topic| topic.partitions(1).config("max.message.bytes", "3000000")).await;
    let settings = keylane::client::ProducerSettings::default().with_max_request_bytes(4_000_000);
    let producer = keylane::Producer::with_settings(&kafka.client, settings);
    producer.send(kafka.make_record().value(vec![b'x'; 2_999_800])).await.unwrap();
    let listener = kafka.make_listener().retry(Retry::attempts(1)).dead_letter(kafka.make_name("dlq"));
    let app = kafka
        .start_app(kafka.make_app(Journal::default()).buffer(1 << 20).listen(listener, make_failing_handler(|_| true)));
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!(kafka.read_topic(&kafka.make_name("dlq")).await[0].value().unwrap().len(), 2_999_800);
}

#[apply(scenario!)]
async fn non_utf8_header_name_reaches_handler_and_dead_letter_unchanged() {
    const HEADER: keylane::client::Header<'_> = (b"\xff\xfe", Some(b"v"));
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let producer = keylane::client::Producer::new(&kafka.client);
    for headers in [&[][..], &[HEADER], &[]] {
        let message = keylane::client::Message::new(&kafka.topic).value("v").headers(headers);
        producer.send(message).await.unwrap().await.unwrap();
    }
    let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(kafka.make_name("dlq"));
    let handler = make_failing_handler(|record| record.headers().any(|header| header == HEADER));
    let app = kafka.start_listener(journal.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&[(0, 0), (0, 2)]);
    assert!(kafka.read_topic(&kafka.make_name("dlq")).await[0].headers().any(|header| header == HEADER));
}
