//! A pool of buffers for responses and decompressed batches, which counts the bytes in use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

/// For smaller buffers, the allocator is as fast as the pool.
const MIN_POOLED_BYTES: usize = 4 << 10;
/// Bounds the linear search for a buffer of suitable capacity.
const MAX_IDLE_COUNT: usize = 256;

/// A pool of buffers for responses and decompressed batches. Clones share the buffers and the byte count.
#[derive(Clone, Debug)]
pub struct BufferPool(Arc<PoolState>);

#[derive(Debug)]
struct PoolState {
    max_idle_bytes: usize,
    live_bytes: AtomicUsize,
    idle: Mutex<IdleBuffers>,
}

#[derive(Debug, Default)]
struct IdleBuffers {
    /// The most recently used buffer, which is the most likely to be in the CPU cache, is last.
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl BufferPool {
    /// A pool that keeps at most `max_idle_bytes` for reuse.
    pub fn new(max_idle_bytes: usize) -> Self {
        BufferPool(Arc::new(PoolState { max_idle_bytes, live_bytes: AtomicUsize::new(0), idle: Mutex::default() }))
    }

    /// The capacity of all buffers that are still referenced.
    pub fn live_bytes(&self) -> usize {
        self.0.live_bytes.load(Ordering::Relaxed)
    }

    /// Returns a buffer with a capacity of 1 to 1.5 times `bytes`. It keeps its old contents, so that a codec can
    /// overwrite them without zeroing them first.
    pub(super) fn allocate(&self, bytes: usize) -> Vec<u8> {
        if bytes < MIN_POOLED_BYTES {
            return Vec::with_capacity(bytes);
        }
        let acceptable_capacities = bytes..=bytes + bytes / 2;
        let mut idle = self.0.idle.lock();
        let found = idle.buffers.iter().rposition(|buffer| acceptable_capacities.contains(&buffer.capacity()));
        if let Some(buffer) = found.and_then(|index| idle.buffers.remove(index)) {
            idle.bytes -= buffer.capacity();
            return buffer;
        }
        drop(idle);
        // Four size classes per power of two, so that similar sizes share buffers.
        Vec::with_capacity(bytes.next_multiple_of(1 << (bytes.ilog2() - 2)))
    }

    /// Converts `buffer` to `Bytes`. It returns to the pool when its last reference is dropped.
    pub(super) fn freeze(&self, buffer: Vec<u8>) -> Bytes {
        self.0.live_bytes.fetch_add(buffer.capacity(), Ordering::Relaxed);
        Bytes::from_owner(PooledBuffer { buffer, pool: self.clone() })
    }

    pub(super) fn copy(&self, bytes: &[u8]) -> Bytes {
        let mut buffer = self.allocate(bytes.len());
        buffer.clear();
        buffer.extend_from_slice(bytes);
        self.freeze(buffer)
    }

    /// Adds `buffer`, which is not counted as live, to the idle buffers.
    pub(super) fn recycle(&self, buffer: Vec<u8>) {
        if !(MIN_POOLED_BYTES..=self.0.max_idle_bytes).contains(&buffer.capacity()) {
            return;
        }
        let mut idle = self.0.idle.lock();
        idle.bytes += buffer.capacity();
        idle.buffers.push_back(buffer);
        while idle.bytes > self.0.max_idle_bytes || idle.buffers.len() > MAX_IDLE_COUNT {
            idle.bytes -= idle.buffers.pop_front().map_or(0, |oldest| oldest.capacity());
        }
    }
}

struct PooledBuffer {
    buffer: Vec<u8>,
    pool: BufferPool,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        self.pool.0.live_bytes.fetch_sub(self.buffer.capacity(), Ordering::Relaxed);
        self.pool.recycle(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffer_is_reused_after_its_last_slice_is_dropped() {
        let pool = BufferPool::new(1 << 20);
        let whole = pool.copy(&[7; 10_000]);
        let (address, slice) = (whole.as_ptr(), whole.slice(5..6));
        drop(whole);
        assert_eq!(pool.live_bytes(), 10_240);
        drop(slice);
        assert_eq!(pool.live_bytes(), 0);
        let reused = pool.allocate(9_000);
        assert_eq!((reused.as_ptr(), reused.len()), (address, 10_000));
    }

    #[test]
    fn idle_buffers_stay_within_the_limit() {
        let pool = BufferPool::new(20_000);
        drop(Vec::from_iter((0..5).map(|_| pool.copy(&[0; 8192]))));
        assert_eq!(pool.0.idle.lock().bytes, 2 * 8192);
    }
}
