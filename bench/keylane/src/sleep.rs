//! A handler that sleeps. Its own timings give the throughput as a fraction of the ideal.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bench_meter::Arguments;
use keylane::{Failure, Undecoded, each};

use crate::setup::{self, BytesRecord, count_record, parse_key_number};

#[derive(Default)]
struct LaneTimings {
    busy_ns: AtomicU64,
    next_offset: AtomicI64,
}

struct Timings {
    mean_sleep: Duration,
    is_random: bool,
    lanes: Vec<LaneTimings>,
    first_start: OnceLock<Instant>,
    last_end_ns: AtomicU64,
    out_of_order_count: AtomicU64,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let timings: &Timings = Box::leak(Box::new(Timings {
        mean_sleep: Duration::from_millis(arguments.get_number("wait_ms")? as u64),
        is_random: arguments.get_required("times")? == "random",
        lanes: (0..=arguments.get_number("key_count")?).map(|_| LaneTimings::default()).collect(),
        first_start: OnceLock::new(),
        last_end_ns: AtomicU64::new(0),
        out_of_order_count: AtomicU64::new(0),
    }));
    let app =
        setup::make_app(arguments, timings)?.listen(setup::make_listener(arguments)?, each(Undecoded, handle_record));
    setup::run_measured(arguments, app).await?;

    let out_of_order_count = timings.out_of_order_count.load(Relaxed);
    ensure!(out_of_order_count == 0, "{out_of_order_count} records ran out of order");
    let busy_ns = || timings.lanes.iter().map(|lane| lane.busy_ns.load(Relaxed));
    let busy_ns_per_slot = busy_ns().sum::<u64>() / arguments.get_number("concurrency")? as u64;
    let ideal_ns = busy_ns().fold(busy_ns_per_slot, u64::max);
    println!("of_ideal={}", ideal_ns as f64 / timings.last_end_ns.load(Relaxed) as f64);
    Ok(())
}

async fn handle_record(timings: &'static Timings, record: BytesRecord) -> Result<(), Failure> {
    let start = Instant::now();
    let first_start = *timings.first_start.get_or_init(|| start);
    let factor = if timings.is_random { 2.0 * fastrand::f64() } else { 1.0 };
    tokio::time::sleep(timings.mean_sleep.mul_f64(factor)).await;
    let end = Instant::now();

    let lane = &timings.lanes[parse_key_number(&record)];
    lane.busy_ns.fetch_add((end - start).as_nanos() as u64, Relaxed);
    if lane.next_offset.swap(record.offset() + 1, Relaxed) > record.offset() {
        timings.out_of_order_count.fetch_add(1, Relaxed);
    }
    timings.last_end_ns.fetch_max((end - first_start).as_nanos() as u64, Relaxed);
    count_record(&record);
    Ok(())
}
