//! Measures the records of every key except one hot key. With `is_stuck=1`, that key fails until the others are finished.

use std::{
    sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use bench_meter::{Arguments, meter};
use keylane::{Failure, Retry, Undecoded, each};

use crate::setup::{self, BytesRecord, count_record};

const HOT_KEY: &[u8] = b"key-00000000";

#[derive(Default)]
struct HotKey {
    is_stuck: AtomicBool,
    handled_count: AtomicUsize,
    next_offset: AtomicI64,
    out_of_order_count: AtomicUsize,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let hot: &HotKey = Box::leak(Box::default());
    hot.is_stuck.store(arguments.get_number("stuck")? == 1, Relaxed);
    let (record_count, hot_record_count) = (arguments.get_number("records")?, arguments.get_number("hot_records")?);
    // With exhausted retries, the lane would stay held for a minute after `is_stuck` is cleared.
    let retry = Retry::attempts(10_000).backoff(Duration::from_millis(200)).multiplier(1.0);
    let app = setup::make_app(arguments, hot)?
        .listen(setup::make_listener(arguments)?.retry(retry), each(Undecoded, handle_record));
    setup::run_until(arguments, app, move || {
        meter::measure_records(record_count - hot_record_count);
        hot.is_stuck.store(false, Relaxed);
        while hot.handled_count.load(Relaxed) < hot_record_count {
            thread::sleep(Duration::from_millis(10));
        }
    })
    .await?;
    let out_of_order_count = hot.out_of_order_count.load(Relaxed);
    ensure!(out_of_order_count == 0, "{out_of_order_count} records of the hot key ran out of order");
    Ok(())
}

async fn handle_record(hot: &'static HotKey, record: BytesRecord) -> Result<(), Failure> {
    if record.key() != Some(HOT_KEY) {
        count_record(&record);
        return Ok(());
    }
    if hot.is_stuck.load(Relaxed) {
        return Err(Failure::retry("this key is stuck"));
    }
    if hot.next_offset.swap(record.offset() + 1, Relaxed) > record.offset() {
        hot.out_of_order_count.fetch_add(1, Relaxed);
    }
    meter::count_untimed(record.partition(), record.offset(), record.raw_value().map_or(0, <[u8]>::len));
    hot.handled_count.fetch_add(1, Relaxed);
    Ok(())
}
