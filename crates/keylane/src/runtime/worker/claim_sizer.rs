//! Adapts a worker's requests to how its last claim went.

use std::time::Duration;

use crate::runtime::state::{CallStyle, ClaimTrace, TIME_SLICE};

/// This many trivial calls amortise the lock, and their records still fit in the CPU cache.
const MAX_CLAIM_RECORDS: usize = 1024;
/// Calls are trivial if they take at most this many times as long as decoding and dispatching their records. Sharing
/// such records between threads costs more than it gains.
const TRIVIAL_CALL_RATIO: u32 = 10;

#[derive(Clone, Copy)]
pub(super) struct ClaimSizer {
    pub max_records: usize,
    pub style: CallStyle,
}

impl ClaimSizer {
    pub(super) const INITIAL: Self = Self { max_records: 1, style: CallStyle::Computing };

    /// A claim is sized to last a quarter of a time slice, and at most doubles from one to the next.
    #[inline]
    pub(super) fn add_claim(&mut self, trace: &ClaimTrace, duration: Duration) {
        let nanos_per_call = duration.as_nanos() as u64 / trace.call_count as u64;
        let affordable_count = (TIME_SLICE / 4).as_nanos() as u64 / nanos_per_call.max(1);
        let max_count = self.max_records.max(2 * trace.call_count).min(MAX_CLAIM_RECORDS);
        self.max_records = (affordable_count as usize).clamp(1, max_count);
        self.style = if trace.has_awaited {
            CallStyle::Awaiting
        } else if duration <= (trace.decode_duration + trace.lock_duration) * TRIVIAL_CALL_RATIO {
            CallStyle::Trivial { is_lock_bound: duration + trace.decode_duration < 2 * trace.lock_duration }
        } else {
            CallStyle::Computing
        };
    }
}
