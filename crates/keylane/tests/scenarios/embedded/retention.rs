//! A listener with no dead-letter topic dead-letters held records before retention deletes them or they stall their
//! partition.

use std::time::{Duration, SystemTime};

use keylane::testing::broker::{Api, Broker, Fault};
use keylane::{Failure, Handler};
use tokio::time::sleep;

use crate::support::*;

const HOUR_MS: i64 = 3_600_000;
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

/// Sends 1,000-byte records that are `age_hours` old, with keys that cycle through `key_count` values.
async fn send_aged_records(kafka: &Cluster, record_count: usize, key_count: usize, age_hours: i64) -> Vec<RecordId> {
    let timestamp_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - age_hours * HOUR_MS;
    let make_record = |index| {
        kafka.make_record().key(format!("k{}", index % key_count)).value([b'v'; 1000]).timestamp_ms(timestamp_ms)
    };
    kafka.send_records((0..record_count).map(make_record)).await
}

fn make_first_key_failing_handler() -> Handler<Journal> {
    make_failing_handler(|record| record.key() == Some(b"k0"))
}

/// The source offsets of the records in the default dead-letter topic.
async fn read_dead_letter_offsets(kafka: &Cluster, broker: &Broker) -> Vec<i64> {
    let topic = format!("{}.{}.dlq", kafka.topic, kafka.group);
    if broker.partitions(&topic).is_none() {
        return Vec::new();
    }
    let get_offset = |record: &keylane::client::consumer::Record| {
        i64::from_be_bytes(record.get_header(keylane::dead_letter::ORIGINAL_OFFSET).unwrap().try_into().unwrap())
    };
    kafka.read_topic(&topic).await.iter().map(get_offset).collect()
}

#[tokio::test(start_paused = true)]
async fn held_lane_is_dead_lettered_in_order_before_retention_ms_deletes_it() {
    // The small buffer parks the lane, so that its records have to be fetched again.
    for buffer_bytes in [64 << 20, 64 << 10] {
        let (broker, journal) = (Broker::new(), Journal::default());
        let kafka = Cluster::with_broker(&broker, 1).await;
        broker.set_topic_config(&kafka.topic, "retention.ms", &(100 * HOUR_MS).to_string());
        send_aged_records(&kafka, 1200, 2, 80).await;
        send_aged_records(&kafka, 10, 2, 1).await;
        let app = kafka
            .make_app(journal.clone())
            .buffer(buffer_bytes)
            .listen(kafka.make_listener(), make_first_key_failing_handler());
        let app = kafka.start_app(app);
        sleep(Duration::from_secs(60)).await;
        let report = app.stop_cleanly().await;
        assert_eq!(read_dead_letter_offsets(&kafka, &broker).await, Vec::from_iter((0..1200).step_by(2)));
        assert_eq!((report.dead_lettered, kafka.fetch_committed_offset(0).await), (600, Some(1200)));
        journal.assert_handled_once(&kafka.list_produced().into_iter().filter(|id| id.1 % 2 == 1).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn held_lane_is_dead_lettered_before_retention_bytes_deletes_it() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    broker.set_topic_config(&kafka.topic, "retention.bytes", "1000000");
    kafka.send_numbers(1, 1).await;
    // The size estimate must account for large records that follow many small ones.
    kafka.send_records((0..5000).map(|_| kafka.make_record().key("k1").value("v"))).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_first_key_failing_handler());
    for (large_record_count, expected) in [(400, &[][..]), (400, &[0])] {
        kafka.send_records((0..large_record_count).map(|_| kafka.make_record().key("k1").value([b'v'; 1000]))).await;
        sleep(ms(500)).await;
        kafka.send_records([kafka.make_record().key("k1").value("v")]).await;
        sleep(Duration::from_secs(10)).await;
        assert_eq!(read_dead_letter_offsets(&kafka, &broker).await, expected);
    }
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
}

#[tokio::test(start_paused = true)]
async fn held_record_stays_held_while_retention_cannot_delete_it() {
    for (cleanup_policy, age_hours) in [("delete", 60), ("compact", 200)] {
        let broker = Broker::new();
        let kafka = Cluster::with_broker(&broker, 1).await;
        broker.set_topic_config(&kafka.topic, "retention.ms", &(100 * HOUR_MS).to_string());
        broker.set_topic_config(&kafka.topic, "cleanup.policy", cleanup_policy);
        send_aged_records(&kafka, 4, 2, age_hours).await;
        let app = kafka.start_listener(Journal::default(), kafka.make_listener(), make_first_key_failing_handler());
        sleep(Duration::from_secs(120)).await;
        app.stop_cleanly().await;
        assert_eq!((broker.topics().len(), kafka.fetch_committed_offset(0).await), (1, Some(0)), "{cleanup_policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn default_retention_is_assumed_without_permission_to_describe_the_topic() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 1).await;
    broker
        .intercept(|request| (request.api == Api::DescribeConfigs).then_some(Fault::Error(TOPIC_AUTHORIZATION_FAILED)));
    send_aged_records(&kafka, 1, 1, 6 * 24).await;
    send_aged_records(&kafka, 1, 1, 24).await;
    let app = kafka.start_listener(Journal::default(), kafka.make_listener(), make_first_key_failing_handler());
    sleep(Duration::from_secs(30)).await;
    app.stop_cleanly().await;
    assert_eq!(read_dead_letter_offsets(&kafka, &broker).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn short_outage_dead_letters_no_old_record_but_a_long_one_does() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 1).await;
    broker.set_topic_config(&kafka.topic, "retention.ms", &HOUR_MS.to_string());
    send_aged_records(&kafka, 100, 10, 1).await;
    let handler = make_journaled_handler(async |_| Err(Failure::outage("the database is unavailable")));
    let app = kafka.start_listener(Journal::default(), kafka.make_listener(), handler);
    sleep(Duration::from_secs(300)).await;
    assert_eq!(read_dead_letter_offsets(&kafka, &broker).await.len(), 0);
    sleep(Duration::from_secs(200)).await;
    app.stop_cleanly().await;
    let mut offsets = read_dead_letter_offsets(&kafka, &broker).await;
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..100));
}

#[tokio::test(start_paused = true)]
async fn held_lanes_that_fill_progress_map_are_dead_lettered_and_other_keys_proceed() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    let make_record = |index: usize| kafka.make_record().key(format!("k{}", index % 800)).value([b'v'; 100]);
    let produced = kafka.send_records((0..16_000).map(make_record)).await;
    let handler =
        make_journaled_handler(
            async |record| if record.offset() % 2 == 0 { Err(Failure::permanent("invalid")) } else { Ok(()) },
        );
    let app = kafka.start_app(kafka.make_app(journal.clone()).buffer(1 << 20).listen(kafka.make_listener(), handler));
    sleep(Duration::from_secs(900)).await;
    let unfinished_count = app.control.status().listeners[0].partitions[0].unfinished as usize;
    app.stop_cleanly().await;
    journal.assert_handled_once(&produced.into_iter().filter(|id| id.1 % 2 == 1).collect::<Vec<_>>());
    assert_eq!(read_dead_letter_offsets(&kafka, &broker).await.len() + unfinished_count, 8000);
}

#[tokio::test(start_paused = true)]
async fn long_outage_on_many_keys_dead_letters_every_expiring_record() {
    for (key_count, buffer_bytes) in [(2000, 64 << 20), (20, 256 << 10)] {
        let broker = Broker::new();
        let kafka = Cluster::with_broker(&broker, 1).await;
        broker.set_topic_config(&kafka.topic, "retention.ms", "60000");
        send_aged_records(&kafka, 2000, key_count, 1).await;
        let app = kafka
            .make_app(Journal::default())
            .buffer(buffer_bytes)
            .listen(kafka.make_listener(), make_failing_handler(|_| true));
        let app = kafka.start_app(app);
        sleep(Duration::from_secs(25)).await;
        app.stop().await;
        assert_eq!(read_dead_letter_offsets(&kafka, &broker).await.len(), 2000, "{key_count} keys");
    }
}

#[tokio::test(start_paused = true)]
async fn evicted_lane_is_evicted_again_as_its_later_records_expire() {
    let broker = Broker::new();
    let kafka = Cluster::with_broker(&broker, 1).await;
    broker.set_topic_config(&kafka.topic, "retention.bytes", "400000");
    let handler = make_journaled_handler(async |_| Err(Failure::outage("the database is unavailable")));
    send_aged_records(&kafka, 1, 1, 0).await;
    let app = kafka.start_listener(Journal::default(), kafka.make_listener(), handler);
    sleep(Duration::from_secs(61)).await;
    for round in 1..=20 {
        send_aged_records(&kafka, 50, 1, 0).await;
        sleep(Duration::from_secs(3)).await;
        let retained_from = round * 50 - 390;
        assert!(kafka.fetch_committed_offset(0).await >= Some(retained_from), "round {round}");
    }
    app.stop_cleanly().await;
}

#[tokio::test(start_paused = true)]
async fn retention_bytes_counts_the_records_that_an_earlier_owner_read() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    let start_instance = || {
        kafka.start_app(
            kafka
                .make_app(journal.clone())
                .buffer(256 << 10)
                .listen(kafka.make_listener(), make_first_key_failing_handler()),
        )
    };
    kafka.send_numbers(1500, 1).await;
    kafka.send_records((0..80).map(|_| kafka.make_record().key("k1").value([b'v'; 100_000]))).await;
    let app = start_instance();
    journal.wait_for_handled_count(80).await;
    app.stop_cleanly().await;
    broker.set_topic_config(&kafka.topic, "retention.bytes", "10000000");
    let app = start_instance();
    sleep(Duration::from_secs(15)).await;
    app.stop_cleanly().await;
    assert_eq!(read_dead_letter_offsets(&kafka, &broker).await.len(), 1500);
}
