//! Deletion of the records of a paused partition or a stuck lane, which are not being fetched.

use std::time::{Duration, SystemTime};

use keylane::testing::broker::Broker;
use keylane_test_support::LogCapture;
use tokio::time::sleep;
use tracing::Level;

use crate::support::*;

const HOUR_MS: i64 = 3_600_000;

#[tokio::test(start_paused = true)]
async fn topic_recreated_while_paused_is_read_from_offset_zero_by_any_owner() {
    for (assignor, is_stopped) in [("cooperative-sticky", false), ("cooperative-sticky", true), ("range", false)] {
        let (broker, journal) = (Broker::new(), Journal::default());
        let kafka = Cluster::with_broker(&broker, 1).await;
        let warnings = LogCapture::start(Level::WARN);
        let listener = kafka.make_listener().set("partition.assignment.strategy", assignor);
        let start_instance = || kafka.start_listener(journal.clone(), listener.clone(), make_immediate_handler());
        kafka.send_numbers(10, 10).await;
        let mut app = start_instance();
        kafka.wait_for_zero_lag().await;
        app.control.pause();
        // A paused partition stops fetching only after it has buffered records.
        kafka.send_numbers(10, 10).await;
        sleep(ms(5000)).await;

        broker.delete_topic(&kafka.topic);
        broker.create_topic(&kafka.topic, 1);
        let producer = keylane::Producer::new(&kafka.client);
        producer
            .send_all((0..30).map(|number| kafka.make_record().key(format!("new{number}")).value("v")))
            .await
            .unwrap();
        sleep(ms(6000)).await;
        if is_stopped {
            app.stop_cleanly().await;
            app = start_instance();
        }
        app.control.resume();
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        let call_counts = Vec::from_iter((0..30).map(|offset| journal.get_call_count((0, offset))));
        assert_eq!(call_counts, [[2; 10], [1; 10], [1; 10]].concat(), "{assignor}, stopped: {is_stopped}");
        assert!(warnings.count_lines_with(&[&kafka.topic, "deleted and created again"]) > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn stuck_record_is_logged_at_half_of_retention_time_or_size() {
    let cases = [
        ("retention.ms", 20 * HOUR_MS, 1),
        ("retention.ms", 100 * HOUR_MS, 0),
        ("retention.bytes", 300_000, 1),
        ("retention.bytes", 3_000_000, 0),
    ];
    for (setting, limit, expected) in cases {
        let (broker, journal) = (Broker::new(), Journal::default());
        let kafka = Cluster::with_broker(&broker, 1).await;
        let warnings = LogCapture::start(Level::WARN);
        broker.set_topic_config(&kafka.topic, setting, &limit.to_string());
        let timestamp_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 15 * HOUR_MS;
        let make_record =
            |number| kafka.make_record().key(format!("k{}", number % 2)).value([b'v'; 1000]).timestamp_ms(timestamp_ms);
        kafka.send_records((0..200).map(make_record)).await;
        let handler = make_failing_handler(|record| record.offset() == 7);
        let app =
            kafka.start_app(kafka.make_app(journal.clone()).buffer(64 << 10).listen(kafka.make_listener(), handler));
        journal.wait_for_handled_count(103).await;
        sleep(Duration::from_secs(120)).await;
        app.stop_cleanly().await;
        assert_eq!(warnings.count_lines_with(&["half of its retention"]), expected, "{setting}={limit}");
        assert_eq!(
            warnings.count_lines_with(&["half of its retention", setting, &kafka.topic, "partition=0", "offset=7"]),
            expected
        );
    }
}
