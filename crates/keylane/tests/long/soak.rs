//! One app runs for twenty minutes with new keys and failures, while other members join, stop and crash.

use std::time::Duration;

use keylane::{Failure, Raw, each};
use tokio::time::{Instant, sleep};

use crate::delivery_bitmap::{DeliveryBitmap, make_value};
use crate::process::{MIB, count_handles, get_resident_bytes};
use crate::support::*;

const TEST_DURATION: Duration = Duration::from_secs(20 * 60);
const RECORDS_PER_SECOND: usize = 100;
const KEYS_PER_SECOND: usize = 25;
const SECOND_MEMBER_LIFETIME_SECONDS: usize = 6;

fn start_instance(kafka: &Cluster, bitmap: &DeliveryBitmap) -> Instance {
    let handler = each(Raw, |bitmap: DeliveryBitmap, record| async move {
        sleep(ms(fastrand::u64(0..20))).await;
        if record.offset() % 50 == 7 && record.attempt() == 1 {
            return Err("transient".into());
        }
        bitmap.record_delivery(&record);
        if record.offset() % 500 == 9 { Err(Failure::permanent("bad")) } else { Ok(()) }
    });
    let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(kafka.make_name("dlq"));
    kafka.start_app(kafka.make_app(bitmap.clone()).set("session.timeout.ms", "10000").listen(listener, handler))
}

/// Returns the median of the second quarter of `samples`, which excludes the warm-up, and of the last quarter.
fn get_early_and_late_medians(mut samples: Vec<usize>) -> [usize; 2] {
    let quarter = samples.len() / 4;
    [1, 3].map(|index| *samples[index * quarter..].split_at_mut(quarter).0.select_nth_unstable(quarter / 2).1)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn memory_is_constant_during_twenty_minutes_of_rebalances() {
    let kafka = Cluster::with_partitions(12).await;
    let (bitmap, producer) = (
        DeliveryBitmap::new(2 * TEST_DURATION.as_secs() as usize * RECORDS_PER_SECOND),
        keylane::Producer::new(&kafka.client),
    );
    let (first_member, started_at) = (start_instance(&kafka, &bitmap), Instant::now());
    let (mut sent_count, mut memory_samples, mut handle_counts) = (0, Vec::new(), Vec::new());
    while started_at.elapsed() < TEST_DURATION {
        let second_member = start_instance(&kafka, &bitmap);
        for _ in 0..SECOND_MEMBER_LIFETIME_SECONDS {
            let record = |index: usize| {
                let previous = index.checked_sub(KEYS_PER_SECOND).map(|previous| sent_count + previous);
                let key = (sent_count + index % KEYS_PER_SECOND).to_string();
                kafka.make_record().key(key).value(format!("{} {:500}", make_value(sent_count + index, previous), ""))
            };
            producer.send_all((0..RECORDS_PER_SECOND).map(record)).await.unwrap();
            sent_count += RECORDS_PER_SECOND;
            sleep(ms(1000)).await;
        }
        if memory_samples.len() % 5 == 4 {
            second_member.crash().await;
        } else {
            second_member.stop_cleanly().await;
        }
        memory_samples.push(get_resident_bytes());
        handle_counts.push(count_handles());
        println!(
            "{:4} s: {} KiB, {} handles",
            started_at.elapsed().as_secs(),
            get_resident_bytes() >> 10,
            count_handles()
        );
    }
    kafka.wait_for_zero_lag().await;
    first_member.stop_cleanly().await;
    println!(
        "{sent_count} records, {} temporary members, {} duplicates after crashes",
        memory_samples.len(),
        bitmap.assert_complete(sent_count)
    );
    let ([early_bytes, late_bytes], [early_handles, late_handles]) =
        (get_early_and_late_medians(memory_samples), get_early_and_late_medians(handle_counts));
    println!("median memory: {} KiB, then {} KiB", early_bytes >> 10, late_bytes >> 10);
    assert!(late_bytes < early_bytes + 2 * MIB && late_handles <= early_handles + 2);
}
