//! Counts the process's records, and times them after a warm-up of the first fifth.
//!
//! Each thread has its own counters, which a sampling thread sums: a shared counter would cost a parallel contestant
//! more than its empty handler does.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use cpu_time::ProcessTime;

const SAMPLING_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Default)]
#[repr(align(128))]
struct ThreadCounters {
    timed_count: AtomicU64,
    untimed_count: AtomicU64,
    digest: AtomicU64,
}

static ALL_COUNTERS: Mutex<Vec<&'static ThreadCounters>> = Mutex::new(Vec::new());

thread_local! {
    static COUNTERS: &'static ThreadCounters = {
        let counters = Box::leak(Box::default());
        ALL_COUNTERS.lock().expect("nothing panics under this lock").push(counters);
        counters
    };
}

/// Counts one record, and adds its partition, offset and size to the digest that the runner verifies.
#[inline]
pub fn count_record(partition: i32, offset: i64, size: usize) {
    COUNTERS.with(|counters| {
        add_to_counter(&counters.digest, compute_fingerprint(partition, offset, size));
        add_to_counter(&counters.timed_count, 1);
    });
}

/// Adds a record to the totals, but not to the timed count.
pub fn count_untimed(partition: i32, offset: i64, size: usize) {
    COUNTERS.with(|counters| {
        add_to_counter(&counters.digest, compute_fingerprint(partition, offset, size));
        add_to_counter(&counters.untimed_count, 1);
    });
}

#[inline]
fn compute_fingerprint(partition: i32, offset: i64, size: usize) -> u64 {
    let position = partition as u64 * 1_000_000_007 + offset as u64 + 1;
    position.wrapping_mul(position).wrapping_add(size as u64)
}

/// Only the owning thread writes to `counter`, so this needs no atomic read-modify-write.
#[inline]
fn add_to_counter(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Release);
}

fn sum_counters(field: fn(&ThreadCounters) -> &AtomicU64) -> u64 {
    let all_counters = ALL_COUNTERS.lock().expect("nothing panics under this lock");
    all_counters.iter().map(|counters| field(counters).load(Ordering::Acquire)).fold(0, u64::wrapping_add)
}

#[derive(Clone, Copy)]
struct Sample {
    timed_count: u64,
    wall: Instant,
    cpu: ProcessTime,
}

impl Sample {
    fn now() -> Self {
        Self {
            timed_count: sum_counters(|counters| &counters.timed_count),
            wall: Instant::now(),
            cpu: ProcessTime::now(),
        }
    }
}

fn wait_for_count(record_count: usize) {
    while sum_counters(|counters| &counters.timed_count) < record_count as u64 {
        thread::sleep(SAMPLING_INTERVAL);
    }
}

/// Blocks until `record_count` records have been counted, and prints their timing.
pub fn measure_records(record_count: usize) {
    let mut start = Sample::now();
    wait_for_count(1);
    println!("started=1");
    wait_for_count(record_count / 5);
    // A run that ends between two samples is timed from its start.
    let after_warm_up = Sample::now();
    if after_warm_up.timed_count < record_count as u64 {
        start = after_warm_up;
    }
    wait_for_count(record_count);
    let end = Sample::now();
    println!("timed_records={}", end.timed_count - start.timed_count);
    println!("cpu_ns={}", end.cpu.duration_since(start.cpu).as_nanos());
    println!("wall_ns={}", (end.wall - start.wall).as_nanos());
}

/// Prints the record count and the digest. Call it last, so that late duplicates are included.
pub fn print_totals() {
    println!(
        "records={}",
        sum_counters(|counters| &counters.timed_count) + sum_counters(|counters| &counters.untimed_count)
    );
    println!("digest={}", sum_counters(|counters| &counters.digest));
}
