//! Divides a listener's share of the buffer.

use keylane_client::internal::READ_AHEAD_BYTES;

/// The memory that a record uses beyond its bytes, once it has its own allocation, list node and lane.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 320;

#[derive(Clone, Copy, Debug)]
pub(super) struct MemoryLimits {
    /// Fetch buffers and decompressed batches. Above this, records are copied out of them.
    pub buffer_bytes: usize,
    /// The part of `buffer_bytes` that the main read may fetch ahead. The catch-up read gets a quarter as much.
    pub fetch_bytes: usize,
    /// Records in lanes. Parked lanes get an additional third.
    pub lane_bytes: usize,
}

impl MemoryLimits {
    pub(super) fn new(total_bytes: usize) -> Self {
        let fetch_bytes = (total_bytes / 4).min(READ_AHEAD_BYTES);
        Self { buffer_bytes: total_bytes / 2, fetch_bytes, lane_bytes: total_bytes / 8 * 3 }
    }
}
