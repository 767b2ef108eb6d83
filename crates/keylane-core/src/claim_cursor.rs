//! The lock-free protocol between a worker and the threads that may take back its claim.
//!
//! A claim is a list of records that one worker runs in order, stopping at the first failure. One atomic counter
//! therefore carries both the permission to start a record and the outcomes: if `n` records have started, the first
//! `n - 1` have succeeded and the last one has no outcome yet.

#[cfg(not(test))]
use std::sync::atomic::{AtomicUsize, Ordering};

#[cfg(test)]
use loom::sync::atomic::{AtomicUsize, Ordering};

/// Set when no more records may start.
const CLOSED: usize = 1 << (usize::BITS - 1);
/// Set, together with `CLOSED`, when the running call must be dropped.
const CANCELLED: usize = 1 << (usize::BITS - 2);

/// Counts the started records of one worker's claim.
///
/// Only the worker calls [`try_start_next`](Self::try_start_next). The other modifying methods are serialised by the
/// lock that guards the claim.
#[derive(Debug, Default)]
pub struct ClaimCursor(AtomicUsize);

impl ClaimCursor {
    /// Opens the cursor for a new claim. The worker calls it, so it cannot race with `try_start_next`.
    #[inline]
    pub fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Reports that the previous record succeeded, and returns whether the next may start. If it may not, the previous
    /// record still counts as running, and the worker reports its outcome under the lock.
    #[inline]
    pub fn try_start_next(&self) -> bool {
        // `Release` orders the previous call's writes before a `close` that counts it, and so before the lane's next call.
        self.0.fetch_add(1, Ordering::Release) & CLOSED == 0
    }

    /// Stops the worker from starting records. Returns how many have started, unless the cursor was closed already.
    pub fn close(&self) -> Option<usize> {
        let previous = self.0.fetch_or(CLOSED, Ordering::Acquire);
        (previous & CLOSED == 0).then_some(previous)
    }

    /// Tells the worker to drop its running call. The cursor must be closed, and the caller must wake the worker.
    pub fn cancel(&self) {
        self.0.fetch_or(CANCELLED, Ordering::Relaxed);
    }

    /// Whether no more records may start.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.0.load(Ordering::Relaxed) & CLOSED != 0
    }

    /// Whether the running call must be dropped.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed) & CANCELLED != 0
    }
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    const RECORD_COUNT: usize = 3;

    /// Runs a claim as a worker does, and returns how many records started. Each call writes its own cell.
    fn run_claim(cursor: &ClaimCursor, cells: &[UnsafeCell<()>]) -> usize {
        cells.iter().take_while(|_| cursor.try_start_next()).map(|cell| cell.with_mut(|_| ())).count()
    }

    #[test]
    fn close_agrees_with_the_worker_and_sees_the_writes_of_finished_calls() {
        loom::model(|| {
            let cursor = Arc::new(ClaimCursor::default());
            let cells = Arc::new([(); RECORD_COUNT].map(UnsafeCell::new));
            let worker = thread::spawn({
                let (cursor, cells) = (cursor.clone(), cells.clone());
                move || run_claim(&cursor, &*cells)
            });
            let started_count = cursor.close().unwrap();
            // Another worker may now use everything but the running record. Loom fails on an unordered access.
            for (index, cell) in cells.iter().enumerate() {
                if index + 1 != started_count {
                    cell.with_mut(|_| ());
                }
            }
            assert_eq!(cursor.close(), None);
            assert_eq!(worker.join().unwrap(), started_count);
        });
    }

    #[test]
    fn rejected_starts_do_not_clear_a_cancellation() {
        loom::model(|| {
            let cursor = Arc::new(ClaimCursor::default());
            let worker = thread::spawn({
                let cursor = cursor.clone();
                move || (0..RECORD_COUNT).filter(|_| cursor.try_start_next()).count()
            });
            let started_count = cursor.close().unwrap();
            cursor.cancel();
            assert_eq!(worker.join().unwrap(), started_count);
            assert!(cursor.is_closed() && cursor.is_cancelled());
            cursor.reset();
            assert!(!cursor.is_cancelled() && cursor.try_start_next());
        });
    }
}
