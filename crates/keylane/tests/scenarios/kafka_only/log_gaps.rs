//! Partitions with offset gaps from transactions, compaction and retention.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use keylane::client::{NewTopic, OffsetSpec};
use keylane::{CommitMode, Order, TopicPartition};
use keylane_test_support::get_kafka_bootstrap;
use tokio::time::sleep;

use crate::support::*;

fn run_kcat(kafka: &Cluster, arguments: &[&str], input: &[u8]) -> String {
    let mut command = Command::new("kcat");
    command.args(["-q", "-m", "120", "-b", &get_kafka_bootstrap(), "-t", &kafka.topic, "-p", "0"]).args(arguments);
    let mut kcat = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    kcat.stdin.take().unwrap().write_all(input).unwrap();
    let output = tokio::task::block_in_place(|| kcat.wait_with_output()).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the offsets that librdkafka reads from the partition.
fn list_remaining_offsets(kafka: &Cluster) -> Vec<i64> {
    run_kcat(kafka, &["-C", "-e", "-f", "%o\n"], b"").lines().map(|offset| offset.parse().unwrap()).collect()
}

async fn create_compacted_cluster() -> Cluster {
    Cluster::with_topic(|topic| {
        let topic = topic.partitions(1).config("cleanup.policy", "compact").config("segment.ms", "2000");
        topic.config("min.cleanable.dirty.ratio", "0").config("min.compaction.lag.ms", "0")
    })
    .await
}

/// The log cleaner skips the active segment, so this first rolls a new segment with a record of key `last`.
async fn compact_until(kafka: &Cluster, is_done: impl Fn(&[i64]) -> bool) -> Vec<i64> {
    sleep(ms(2100)).await;
    kafka.send_records([kafka.make_record().key("last").value("v")]).await;
    wait_until("the log is compacted", async || {
        sleep(ms(1000)).await;
        is_done(&list_remaining_offsets(kafka))
    })
    .await;
    list_remaining_offsets(kafka)
}

/// Acks the topic's four records in `order`, in a new group.
async fn assert_commits_for_ack_order(kafka: &Cluster, order: [usize; 4], end_offset: i64) {
    let (group, (handler, mut deliveries)) =
        (kafka.make_name(&order.map(|index| index.to_string()).concat()), make_ack_forwarding_handler());
    let listener = kafka.make_listener().group(&group).order(Order::None).commit(CommitMode::Interval(ms(10)));
    let app = kafka.start_listener((), listener, handler);
    let mut acks = Vec::new();
    while acks.len() < 4 {
        acks.push(deliveries.recv().await.map(|(record, ack)| (record.offset(), ack)));
    }
    acks.sort_by_key(|entry| entry.as_ref().map(|(offset, _)| *offset));
    let offsets = kafka.client.admin().offsets(&group);
    for index in order {
        acks[index].take().unwrap().1.done().unwrap();
        let oldest_unacked_offset = acks.iter().flatten().next().map_or(end_offset, |(offset, _)| *offset);
        wait_until("the commit reaches the oldest record with no ack", async || {
            let committed = offsets.list_committed().await.unwrap()[&kafka.get_partition(0)].position.offset;
            assert!(
                committed <= oldest_unacked_offset,
                "{committed} is past {oldest_unacked_offset} in the order {order:?}"
            );
            committed == oldest_unacked_offset
        })
        .await;
    }
    app.stop_cleanly().await;
}

async fn assert_commits_for_every_ack_order(kafka: &Cluster, end_offset: i64) {
    let tuples = (0..256).map(|bits: usize| [0, 2, 4, 6].map(|shift| bits >> shift & 3));
    let orders = Vec::from_iter(tuples.filter(|order| (0..4).all(|index| order.contains(&index))));
    for chunk in orders.chunks(8) {
        futures_util::future::join_all(
            chunk.iter().map(|&order| assert_commits_for_ack_order(kafka, order, end_offset)),
        )
        .await;
    }
}

#[apply(scenario!)]
async fn out_of_order_acks_commit_past_transaction_markers_but_no_unacked_record() {
    let kafka = Cluster::with_partitions(1).await;
    for _ in 0..4 {
        run_kcat(&kafka, &["-P", "-X", &format!("transactional.id={}", kafka.topic)], b"v\n");
    }
    assert_commits_for_every_ack_order(&kafka, 8).await;
}

#[apply(scenario!)]
async fn out_of_order_acks_commit_past_compacted_offsets_but_no_unacked_record() {
    let kafka = create_compacted_cluster().await;
    kafka.send_records(["a", "b", "b", "c", "c", "c"].map(|key| kafka.make_record().key(key).value("v"))).await;
    compact_until(&kafka, |offsets| offsets == [0, 2, 5, 6]).await;
    assert_commits_for_every_ack_order(&kafka, 7).await;
}

#[apply(scenario!)]
async fn unfinished_record_removed_by_compaction_is_skipped_without_duplicates() {
    let (kafka, journal) = (create_compacted_cluster().await, Journal::default());
    kafka.send_numbers(101, 101).await;
    let app = kafka.start_listener(
        journal.clone(),
        kafka.make_listener(),
        make_failing_handler(|record| record.offset() == 5),
    );
    journal.wait_for_handled_count(100).await;
    app.stop_cleanly().await;
    kafka.send_records([kafka.make_record().key("k5").value("v")]).await;
    let remaining_offsets = compact_until(&kafka, |offsets| !offsets.contains(&5)).await;

    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&Vec::from_iter(remaining_offsets.into_iter().map(|offset| (0, offset))));
}

#[apply(scenario!)]
async fn lane_parked_during_compaction_receives_every_remaining_record() {
    const RECORD_COUNT: usize = 10_000;
    let (kafka, journal, release) = (create_compacted_cluster().await, Journal::default(), Flag::default());
    let is_bad = |offset: usize| offset.is_multiple_of(4);
    let key = |number| if is_bad(number) { format!("bad{}", number / 4 % 3) } else { format!("k{number}") };
    let start_instance = || {
        let release = release.clone();
        let handler =
            make_failing_handler(move |record| record.key().unwrap().starts_with(b"bad") && !release.is_set());
        let listener = kafka.make_listener().retry(keylane::Retry::attempts(u32::MAX).backoff(ms(300)).multiplier(1.0));
        kafka.start_app(kafka.make_app(journal.clone()).buffer(512 << 10).listen(listener, handler))
    };
    let app = start_instance();
    app.wait_for_partitions(1).await;
    // Equal timestamps keep the records in the active segment, which the log cleaner skips until the app has read them.
    let record = kafka.make_record().value([b'v'; 500]).timestamp_ms(get_unix_time_ms());
    kafka.send_records((0..RECORD_COUNT).map(|number| record.clone().key(key(number)))).await;
    journal.wait_for_handled_count(RECORD_COUNT * 3 / 4).await;
    assert!(app.control.status().listeners[0].partitions[0].parked_lanes > 0);
    let remaining_offsets = compact_until(&kafka, |offsets| offsets.len() == RECORD_COUNT * 3 / 4 + 4).await;
    app.stop_cleanly().await;

    let app = start_instance();
    app.wait_for_partitions(1).await;
    release.set();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&Vec::from_iter(remaining_offsets.into_iter().map(|offset| (0, offset))));
}

fn get_unix_time_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[apply(scenario!)]
async fn dead_letter_of_old_record_is_not_deleted_by_retention() {
    let kafka = Cluster::with_topic(|topic| topic.partitions(1).config("retention.ms", "-1")).await;
    let make_hourly_topic =
        |suffix| NewTopic::new(kafka.make_name(suffix)).partitions(1).config("retention.ms", "3600000");
    let (dlq, control_topic) =
        (kafka.create_topic(make_hourly_topic("dlq")).await, kafka.create_topic(make_hourly_topic("control")).await);
    let (start_time_ms, old_ms) = (get_unix_time_ms(), get_unix_time_ms() - 30 * 86_400_000);
    kafka.send_records([kafka.make_record().value("v").timestamp_ms(old_ms)]).await;
    let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(&dlq);
    let app = kafka.start_listener(Journal::default(), listener, make_failing_handler(|_| true));
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;

    kafka.send_records([keylane::Outgoing::to(&control_topic).value("v").timestamp_ms(old_ms)]).await;
    let partitions = [control_topic, dlq.clone()].map(|topic| TopicPartition::new(topic, 0));
    let fetch_start_offsets =
        async || kafka.client.list_offsets(&partitions, OffsetSpec::Earliest).require_all().await.unwrap();
    wait_until("retention has run", async || fetch_start_offsets().await[0] == 1).await;
    assert_eq!(fetch_start_offsets().await[1], 0);
    let letter = kafka.read_topic(&dlq).await.remove(0);
    assert!(letter.timestamp_ms() >= start_time_ms);
    assert_eq!(letter.get_header(keylane::dead_letter::ORIGINAL_TIMESTAMP), Some(&old_ms.to_be_bytes()[..]));
}
