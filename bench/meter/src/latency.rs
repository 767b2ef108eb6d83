//! Measures the time from the send timestamp in a value to the handler call.

use std::{sync::Mutex, time::UNIX_EPOCH};

static LATENCIES_US: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Returns the wall-clock time, which all processes of a run share.
pub fn get_time_us() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// Records the latency of `value`, whose first eight bytes are its send time.
pub fn record_sample(value: &[u8]) {
    let sent_us = u64::from_be_bytes(*value.first_chunk().expect("every value starts with a timestamp"));
    let latency_us = get_time_us().saturating_sub(sent_us);
    LATENCIES_US.lock().expect("nothing panics under this lock").push(latency_us);
}

/// Prints percentiles of the recorded latencies, if any. The first fifth is excluded as warm-up.
pub fn print_percentiles() {
    let mut latencies = LATENCIES_US.lock().expect("nothing panics under this lock");
    let warm_up_count = latencies.len() / 5;
    let measured = &mut latencies[warm_up_count..];
    measured.sort_unstable();
    if !measured.is_empty() {
        println!("p50_us={}\np99_us={}", measured[measured.len() / 2], measured[measured.len() * 99 / 100]);
    }
}
