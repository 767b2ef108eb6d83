//! Gives workers their next work, decides when to wake another worker, and preempts claims.
//!
//! While a claim has several records, or work waits for a worker, time is divided into slices. A claim that is open for
//! a whole slice is closed, so no record waits behind a slow or blocked call of another lane for more than two.

use std::time::{Duration, Instant};

use keylane_core::scheduler::{Batcher, Dispatch, DispatchRequest, LaneHandle};

use super::claim::RunResult;
use super::outcomes::handle_eviction;
use super::partition_table::{DecodeJob, FailureEvent, PartitionTable};
use super::worker_pool::{WorkerPool, WorkerStatus};
use crate::record::RawRecord;
use crate::runtime::effect::Effect;

pub(crate) const TIME_SLICE: Duration = Duration::from_millis(4);
/// Enough to amortise the lock over short awaiting calls. More would leave too few lanes for the other workers.
const MAX_AWAITING_LANES: usize = 32;

/// How a worker's recent calls have behaved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallStyle {
    /// They awaited something, so other lanes need other workers.
    Awaiting,
    /// They completed in their first poll, so other lanes need other threads.
    Computing,
    /// As `Computing`, but they cost little more than decoding and dispatching their records. If the lock
    /// takes more than a third of the time, a second worker would mostly wait for it.
    Trivial { is_lock_bound: bool },
}

#[derive(Clone, Copy)]
pub(crate) struct WorkRequest {
    pub worker_index: usize,
    pub style: CallStyle,
    pub max_records: usize,
    /// Whether the worker has occupied its thread for long enough.
    pub must_yield: bool,
}

/// What a worker and the dispatcher exchange. The worker reuses it, so that a request does not allocate.
#[derive(Default)]
pub(crate) struct ClaimBuffers {
    /// The results of the last call of the worker's claim.
    pub results: Vec<RunResult>,
    /// Its next claim.
    pub dispatch: Dispatch<RawRecord>,
}

pub(crate) enum Work {
    /// Call the handler with the records in the `ClaimBuffers`.
    Call,
    Decode(Box<DecodeJob>),
    Report(Vec<FailureEvent>),
    Yield,
    /// Wait to be woken.
    Idle,
}

#[derive(Default)]
pub(crate) struct Dispatcher {
    pub workers: WorkerPool,
    pub(super) batcher: Option<Batcher<RawRecord>>,
    /// The number of slices that have ended.
    slice_count: u64,
    /// `None` while nothing can need preempting.
    slice_end: Option<Instant>,
    /// The workers whose `preemptible_slice` is set.
    preemptible_indexes: Vec<usize>,
    /// Whether a worker has run out of work or was bound by the lock in this slice.
    has_enough_workers: bool,
    /// The number of workers with `is_staying_on_lane` set.
    staying_count: usize,
    /// When the control thread calls [`handle_timer`](Self::handle_timer) next.
    pub timer_deadline: Option<Instant>,
}

impl Dispatcher {
    /// Ends the worker's claim with its results, if it has one, and returns its next work.
    #[inline]
    pub(super) fn poll_work(
        &mut self,
        table: &mut PartitionTable,
        request: WorkRequest,
        buffers: &mut ClaimBuffers,
    ) -> Work {
        let (index, mut last_lane) = (request.worker_index, None);
        let entry = &mut self.workers.entries[index];
        let status = entry.status;
        if status == WorkerStatus::Idle {
            // Its timeout timer or a stale waker has woken it.
            return Work::Idle;
        } else if status == WorkerStatus::Calling {
            self.staying_count -= usize::from(entry.is_staying_on_lane);
            last_lane = entry.claim.runs.back().map(|run| run.lane);
            entry.claim.end(table, &mut buffers.results);
        }
        let was_expected = self.workers.remove_expected(index);
        // A worker that had to wait for a thread for a whole slice adds nothing, if another one is waiting too.
        let is_surplus = self.workers.count_active() > self.workers.concurrency
            || status == WorkerStatus::Scheduled && !was_expected && self.workers.has_scheduled_worker();
        let work = if !table.failure_events.is_empty() {
            Work::Report(std::mem::take(&mut table.failure_events))
        } else if is_surplus || !table.leases.are_valid {
            Work::Idle
        } else if request.must_yield {
            Work::Yield
        } else {
            self.find_work(table, request, last_lane, &mut buffers.dispatch)
        };
        match work {
            Work::Call => self.workers.set_status(
                index,
                WorkerStatus::Calling,
                matches!(request.style, CallStyle::Trivial { .. }),
            ),
            // Only after decoding is it known whether another worker is needed.
            Work::Decode(_) => self.workers.set_status(index, WorkerStatus::Decoding, true),
            Work::Report(_) => self.workers.set_status(index, WorkerStatus::Reporting, false),
            Work::Yield => self.workers.set_status(index, WorkerStatus::Scheduled, true),
            Work::Idle => self.workers.set_status(index, WorkerStatus::Idle, false),
        }
        self.has_enough_workers |=
            matches!(work, Work::Idle) || request.style == CallStyle::Trivial { is_lock_bound: true };
        if self.schedule(table) {
            table.effects.push(Effect::ShareWokenWorker);
        }
        work
    }

    #[inline]
    fn find_work(
        &mut self,
        table: &mut PartitionTable,
        request: WorkRequest,
        last_lane: Option<LaneHandle>,
        output: &mut Dispatch<RawRecord>,
    ) -> Work {
        let (WorkRequest { worker_index, style, max_records, .. }, now) = (request, table.now);
        // A hot lane sets the total time, so it runs back to back. Half of the workers are kept for all other lanes.
        let may_stay = style == CallStyle::Awaiting && self.staying_count < self.workers.concurrency / 2;
        let request = DispatchRequest {
            max_lanes: if style == CallStyle::Awaiting { MAX_AWAITING_LANES } else { max_records },
            // An inline range keeps other workers from its partition, which is right only if they could not help.
            allows_inline: matches!(style, CallStyle::Trivial { .. }) && !table.stores_rows,
            preferred_lane: last_lane.filter(|_| may_stay),
            ..DispatchRequest::new(max_records, max_records)
        };
        output.runs.clear();
        while output.runs.is_empty() {
            let read = match &mut self.batcher {
                Some(batcher) => batcher.dispatch(&mut table.scheduler, now, output),
                None => table.scheduler.dispatch(now, request, output),
            };
            while let Some(eviction) = output.evictions.pop() {
                handle_eviction(table, eviction);
            }
            if let Some(job) = read.and_then(|read| table.take_input(read)) {
                return Work::Decode(Box::new(job));
            } else if read.is_none() && output.runs.is_empty() {
                return Work::Idle;
            }
        }
        let (entry, first_lane) = (&mut self.workers.entries[worker_index], output.runs[0].lane);
        entry.claim.open(&output.runs, self.batcher.is_some());
        entry.is_staying_on_lane = request.preferred_lane == Some(first_lane);
        self.staying_count += usize::from(entry.is_staying_on_lane);
        // Even an inline range of one record keeps its partition from admitting others.
        if self.batcher.is_none() && (output.records.len() > 1 || first_lane.is_inline()) {
            if entry.preemptible_slice.replace(self.slice_count).is_none() {
                self.preemptible_indexes.push(worker_index);
            }
            self.slice_end.get_or_insert(now + TIME_SLICE);
        }
        Work::Call
    }

    /// Closes the claim of a worker whose call awaits, if it is open. Returns when it was closed.
    pub(crate) fn suspend_claim(&mut self, table: &mut PartitionTable, worker_index: usize) -> Option<Instant> {
        self.workers.remove_expected(worker_index);
        self.workers.entries[worker_index].claim.close(table);
        self.workers.get_close_time(worker_index)
    }

    /// Releases every record that has not started, and cancels the calls of cancelling or stopped partitions.
    pub(super) fn close_claims(&mut self, table: &mut PartitionTable) {
        if let Some(batcher) = &mut self.batcher {
            batcher.release_all(&mut table.scheduler);
        }
        for entry in &mut self.workers.entries {
            entry.interrupt(table);
        }
    }

    /// Closes the claims of several records that were opened before slice `end_slice`, and so records their outcomes.
    pub(crate) fn preempt_claims(&mut self, table: &mut PartitionTable, end_slice: u64) {
        self.preemptible_indexes.retain(|&index| {
            let entry = &mut self.workers.entries[index];
            // If that claim has ended, this closes a later one of one record, which has no effect once it has started.
            if entry.preemptible_slice < Some(end_slice) {
                entry.interrupt(table);
                entry.preemptible_slice = None;
            }
            entry.preemptible_slice.is_some()
        });
    }

    /// Ends the time slice if it is due. [`schedule`](Self::schedule) then acts on any other deadline.
    pub(crate) fn handle_timer(&mut self, table: &mut PartitionTable) {
        let now = table.now;
        self.timer_deadline.take_if(|deadline| *deadline <= now);
        if self.slice_end.take_if(|end| *end <= now).is_none() {
            return;
        }
        self.preempt_claims(table, self.slice_count);
        self.slice_count += 1;
        self.slice_end = (!self.preemptible_indexes.is_empty()).then(|| now + TIME_SLICE);
        self.workers.end_time_slice();
        // Workers with trivial calls wake no other. If they were busy for a whole slice, another thread can help.
        let is_saturated = !self.has_enough_workers && !self.workers.has_scheduled_worker();
        if is_saturated && table.leases.are_valid && self.workers.can_activate() && table.scheduler.has_work() {
            self.workers.activate_worker(&mut table.effects);
        }
        self.has_enough_workers = false;
    }

    /// Wakes a worker if there is work that no active worker is about to request, and moves the timer forward if
    /// necessary. Returns whether it woke one. Every change to the state ends with this call.
    #[inline]
    pub(super) fn schedule(&mut self, table: &mut PartitionTable) -> bool {
        let (now, mut work_deadline, mut is_woken) = (table.now, None, false);
        // Otherwise an active worker finds the work when its call ends, or the health tick when the lease is renewed.
        if table.leases.are_valid && self.workers.can_activate() {
            let batch_deadline = self.batcher.as_ref().and_then(Batcher::get_deadline);
            work_deadline = table.scheduler.get_next_deadline().into_iter().chain(batch_deadline).min();
            if work_deadline.take_if(|deadline| *deadline <= now).is_some() || table.scheduler.has_work() {
                is_woken = !self.workers.has_expected_worker();
                if is_woken {
                    self.workers.activate_worker(&mut table.effects);
                }
                // The expected worker's thread may be blocked.
                self.slice_end.get_or_insert_with(|| now + TIME_SLICE);
            }
        }
        let deadline = self.timer_deadline.into_iter().chain(self.slice_end).chain(work_deadline).min();
        if deadline != self.timer_deadline {
            self.timer_deadline = deadline;
            table.effects.push(Effect::ResetTimer);
        }
        is_woken
    }
}
