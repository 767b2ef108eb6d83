//! The resource usage of this process, from Linux's `/proc`.

use std::fs;
use std::time::Duration;

pub(crate) const MIB: usize = 1 << 20;

fn read_status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

pub(crate) fn get_resident_bytes() -> usize {
    read_status_bytes("VmRSS:")
}

#[track_caller]
pub(crate) fn assert_peak_memory_under(limit_bytes: usize) {
    let peak_bytes = read_status_bytes("VmHWM:");
    println!("peak memory: {} MiB, of {} allowed", peak_bytes / MIB, limit_bytes / MIB);
    assert!(peak_bytes < limit_bytes);
}

/// Returns the number of open file descriptors plus the number of threads.
pub(crate) fn count_handles() -> usize {
    ["/proc/self/fd", "/proc/self/task"].iter().map(|directory| fs::read_dir(directory).unwrap().count()).sum()
}

/// Returns user time plus system time.
pub(crate) fn get_cpu_time() -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    TICK * after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}
