//! Many partitions, many keys, large records and an idle app. kcat produces the input, so only the app uses this
//! process's memory.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use keylane::client::NewTopic;
use keylane::{Raw, each};
use keylane_test_support::get_kafka_bootstrap;
use tokio::time::{Instant, sleep};

use crate::brokers::run_command;
use crate::delivery_bitmap::{DeliveryBitmap, make_value};
use crate::process::{MIB, assert_peak_memory_under, get_cpu_time};
use crate::support::*;

const BUFFER_BYTES: usize = 16 * MIB;
const OVERHEAD_BYTES: usize = 32 * MIB;

async fn create_unreplicated_cluster(configure_topic: impl FnOnce(NewTopic) -> NewTopic) -> Cluster {
    Cluster::with_topic(|topic| configure_topic(topic.replication_factor(1).config("min.insync.replicas", "1"))).await
}

fn make_kcat_command(kafka: &Cluster) -> Command {
    let mut kcat = Command::new("kcat");
    // With -E, kcat retries while the broker is busy creating thousands of partitions.
    kcat.args(["-P", "-E", "-b", &get_kafka_bootstrap(), "-t", &kafka.topic]);
    kcat
}

/// Writes `record_count` records whose keys cycle through `key_count` values, each padded by `padding_bytes`.
fn produce_with_kcat(kafka: &Cluster, record_count: usize, key_count: usize, padding_bytes: usize, flags: &[&str]) {
    let mut kcat = make_kcat_command(kafka);
    let mut kcat =
        kcat.args(["-K:", "-X", "enable.idempotence=true"]).args(flags).stdin(Stdio::piped()).spawn().unwrap();
    let (mut lines, padding) = (BufWriter::new(kcat.stdin.take().unwrap()), "x".repeat(padding_bytes));
    for number in 0..record_count {
        writeln!(lines, "{}:{} {padding}", number % key_count, make_value(number, number.checked_sub(key_count)))
            .unwrap();
    }
    drop(lines);
    assert!(kcat.wait().unwrap().success());
}

/// Starts an app whose calls wait for `release`.
fn start_gated_app(kafka: &Cluster, bitmap: &DeliveryBitmap, release: &Flag) -> Instance {
    let handler = each(Raw, |(bitmap, release): (DeliveryBitmap, Flag), record| async move {
        if !release.is_set() {
            release.wait_until_set().await;
        }
        bitmap.record_delivery(&record);
        Ok(())
    });
    kafka.start_app(
        kafka.make_app((bitmap.clone(), release.clone())).buffer(BUFFER_BYTES).listen(kafka.make_listener(), handler),
    )
}

/// Fills the buffer while the handlers wait, and then handles every record, with one restart at half.
async fn fill_buffer_then_consume(kafka: &Cluster, partition_count: usize, record_count: usize) {
    let (bitmap, release) = (DeliveryBitmap::new(record_count), Flag::default());
    let app = start_gated_app(kafka, &bitmap, &release);
    app.wait_for_partitions(partition_count).await;
    sleep(Duration::from_secs(10)).await;
    release.set();
    bitmap.wait_for_handled_count(record_count / 2).await;
    app.stop_cleanly().await;
    let app = start_gated_app(kafka, &bitmap, &release);
    bitmap.wait_for_handled_count(record_count).await;
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!(bitmap.assert_complete(record_count), 0);
    kafka.client.admin().delete_topic(&kafka.topic).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_thousand_partitions_stay_within_the_budget() {
    let kafka = create_unreplicated_cluster(|topic| topic.partitions(2000)).await;
    produce_with_kcat(&kafka, 200_000, 50_000, 1000, &["-z", "zstd", "-X", "linger.ms=1000"]);
    fill_buffer_then_consume(&kafka, 2000, 200_000).await;
    assert_peak_memory_under(BUFFER_BYTES + OVERHEAD_BYTES);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_million_distinct_keys_stay_within_the_budget() {
    let kafka = create_unreplicated_cluster(|topic| topic.partitions(4)).await;
    produce_with_kcat(&kafka, 10_000_000, 10_000_000, 0, &[]);
    fill_buffer_then_consume(&kafka, 4, 10_000_000).await;
    assert_peak_memory_under(BUFFER_BYTES + OVERHEAD_BYTES);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_megabyte_records_exceed_the_budget_by_at_most_one_record_per_partition() {
    const RECORD_BYTES: usize = 10_000_000;
    let kafka = create_unreplicated_cluster(|topic| topic.partitions(4).config("max.message.bytes", "11000000")).await;
    // kcat is very slow to split lines this long, but sends a file as one record.
    for number in 0..40_usize {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "{} ", make_value(number, number.checked_sub(20))).unwrap();
        file.as_file().set_len(RECORD_BYTES as u64).unwrap();
        run_command(
            make_kcat_command(&kafka)
                .args(["-X", "message.max.bytes=11000000", "-k", &(number % 20).to_string()])
                .arg(file.path()),
        );
    }
    fill_buffer_then_consume(&kafka, 4, 40).await;
    assert_peak_memory_under(BUFFER_BYTES + OVERHEAD_BYTES + 4 * RECORD_BYTES);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_app_uses_under_one_percent_of_a_core() {
    let kafka = Cluster::with_partitions(12).await;
    let app = start_gated_app(&kafka, &DeliveryBitmap::new(0), &Flag::default());
    app.wait_for_partitions(12).await;
    sleep(Duration::from_secs(3)).await;
    let (started_at, cpu_before) = (Instant::now(), get_cpu_time());
    sleep(Duration::from_secs(30)).await;
    let percent = 100.0 * (get_cpu_time() - cpu_before).div_duration_f64(started_at.elapsed());
    println!("idle: {percent:.2}% of a core");
    app.stop_cleanly().await;
    assert!(percent < 1.0);
}
