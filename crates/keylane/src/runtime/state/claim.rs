//! A claim: the records that one worker has taken, to pass to one batch call or to consecutive single calls.
//!
//! The worker starts each call by advancing a `ClaimCursor`, without the lock. Any thread that holds the lock can close
//! the cursor, record the calls that have succeeded, and release the records that have not started. That keeps a slow
//! or blocked call from delaying the rest of its claim.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use keylane_core::ClaimCursor;
use keylane_core::scheduler::Run;

use super::outcomes::{CallFailure, Outcome, record_outcome};
use super::partition_table::PartitionTable;
use crate::call_result::Completion;
use crate::report::Counts;

/// A claim's buffers keep this much capacity beyond twice their use. There can be thousands of workers.
pub(crate) const SPARE_CAPACITY: usize = 64;

/// What a worker publishes without the lock. The alignment keeps two workers from sharing a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct WorkerProgress {
    pub cursor: ClaimCursor,
    /// Identifies the poll of a call that occupies the thread, or is 0 if the call has returned `Pending`.
    pub current_poll: AtomicU64,
    /// The successful calls, by `Completion`. Only the worker writes them.
    completion_counts: [AtomicU64; 4],
}

impl WorkerProgress {
    #[inline]
    pub(crate) fn count_completion(&self, completion: Completion) {
        let count = &self.completion_counts[completion as usize];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    pub(super) fn add_completions_to(&self, counts: &mut Counts) {
        let load = |completion: Completion| self.completion_counts[completion as usize].load(Ordering::Relaxed);
        counts.handled += load(Completion::Handled);
        counts.filtered += load(Completion::Filtered);
        counts.unmatched += load(Completion::Unmatched);
        counts.deduplicated += load(Completion::Deduplicated);
    }
}

/// The result of a call for one run. Records that it does not cover are released.
#[derive(Default)]
pub(crate) struct RunResult {
    pub success_count: usize,
    /// The failure of the record after the successful ones.
    pub failure: Option<Box<CallFailure>>,
}

#[derive(Default)]
pub(super) struct Claim {
    pub progress: Arc<WorkerProgress>,
    /// The records without a recorded outcome. After `close`, these are the records of the running call.
    pub runs: VecDeque<Run>,
    is_batch: bool,
    /// When `close` closed it. No call of the claim has started later.
    pub closed_at: Option<Instant>,
}

impl Claim {
    #[inline]
    pub(super) fn open(&mut self, runs: &[Run], is_batch: bool) {
        self.runs.extend(runs);
        self.runs.shrink_to(SPARE_CAPACITY + 2 * runs.len());
        self.is_batch = is_batch;
        self.closed_at = None;
        self.progress.cursor.reset();
    }

    /// Lets the worker start no more calls, records those that have succeeded, and releases all that have not started.
    /// Returns false, and has no effect, if the claim is closed or has ended.
    pub(super) fn close(&mut self, table: &mut PartitionTable) -> bool {
        let Some(started_count) = self.progress.cursor.close() else { return false };
        self.closed_at = Some(table.now);
        if started_count == 0 {
            self.release_runs(table, 0);
        } else if !self.is_batch {
            self.record_successes(table, started_count - 1);
            self.release_runs(table, 1);
            if let Some(run) = self.runs.front_mut() {
                *run = table.scheduler.truncate_run(*run);
            }
            self.runs.shrink_to_fit();
        }
        true
    }

    /// Ends the claim with the `results` of its last call: one for a single call, and one per run for a batch.
    #[inline]
    pub(super) fn end(&mut self, table: &mut PartitionTable, results: &mut Vec<RunResult>) {
        table.scheduler.prefetch_runs(self.runs.iter());
        // This is `close` for the common case, without moving the last record of an inline range to a lane.
        if let [RunResult { success_count: 1, failure: None }] = results[..]
            && !self.is_batch
            && let Some(started_count) = self.progress.cursor.close()
        {
            results.clear();
            self.record_successes(table, started_count);
            return self.release_runs(table, 0);
        }
        self.close(table);
        let mut results = results.drain(..);
        while let Some(Run { lane, record_count, .. }) = self.runs.pop_front() {
            let RunResult { success_count, failure } = results.next().unwrap_or_default();
            let released_count = record_count - success_count - usize::from(failure.is_some());
            if success_count > 0 {
                record_outcome(table, lane, Outcome::Succeeded(success_count));
            }
            if let Some(failure) = failure {
                record_outcome(table, lane, Outcome::Failed(failure));
            }
            record_outcome(table, lane, Outcome::Released(released_count));
        }
    }

    /// Records the success of the first `count` records.
    #[inline]
    fn record_successes(&mut self, table: &mut PartitionTable, mut count: usize) {
        while count > 0
            && let Some(run) = self.runs.front_mut()
        {
            let success_count = count.min(run.record_count);
            record_outcome(table, run.lane, Outcome::Succeeded(success_count));
            run.record_count -= success_count;
            count -= success_count;
            self.runs.pop_front_if(|run| run.record_count == 0);
        }
    }

    /// Releases all runs but the first `kept_count`, last first, so that they keep their order in the ready queues.
    #[inline]
    fn release_runs(&mut self, table: &mut PartitionTable, kept_count: usize) {
        while self.runs.len() > kept_count
            && let Some(run) = self.runs.pop_back()
        {
            record_outcome(table, run.lane, Outcome::Released(run.record_count));
        }
    }
}
