//! Tracks a listener's workers. Each is a task that runs one call at a time, so the number of active workers is the
//! concurrency. Workers are spawned on demand and never exit.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use super::claim::{Claim, WorkerProgress};
use super::partition_table::PartitionTable;
use crate::runtime::effect::Effect;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum WorkerStatus {
    /// It waits to be woken, and does not count towards the concurrency.
    #[default]
    Idle,
    /// It was woken or has yielded, and waits for a thread.
    Scheduled,
    Decoding,
    Calling,
    /// It is logging failures and running the user's failure hooks.
    Reporting,
}

#[derive(Default)]
pub(super) struct WorkerEntry {
    pub status: WorkerStatus,
    pub claim: Claim,
    pub waker: Option<Waker>,
    /// Whether its claim continues the lane of its previous claim.
    pub is_staying_on_lane: bool,
    /// The time slice in which it last claimed several records, until that claim is too old to be open.
    pub preemptible_slice: Option<u64>,
    /// The number of consecutive health ticks that have found it occupying its thread with the same work.
    blocked_tick_count: u32,
    poll_at_last_tick: Option<u64>,
}

impl WorkerEntry {
    /// Closes the worker's claim from another thread. If that may leave it with records that it must drop, or with a
    /// call that it must time or cancel, wakes it.
    pub(super) fn interrupt(&mut self, table: &mut PartitionTable) {
        let is_preempted = self.claim.close(table) && self.preemptible_slice.is_some();
        let is_cancelled = self.claim.runs.iter().any(|run| table.is_cancelled(run.lane.partition));
        if is_cancelled {
            self.claim.progress.cursor.cancel();
        }
        if is_preempted || is_cancelled {
            table.effects.extend(self.waker.clone().map(Effect::WakeWorker));
        }
    }
}

/// An active worker that is about to request work, so that waking another would be useless.
struct ExpectedWorker {
    index: usize,
    /// Whether a time slice has ended since it was added. It is no longer expected after the second.
    is_overdue: bool,
}

#[derive(Default)]
pub(crate) struct WorkerPool {
    pub(super) concurrency: usize,
    pub(super) entries: Vec<WorkerEntry>,
    /// A stack, so that a light load uses few workers, whose memory is still cached.
    idle_indexes: Vec<usize>,
    expected: Vec<ExpectedWorker>,
}

impl WorkerPool {
    /// Stores the waker of a worker that has just been spawned.
    pub(crate) fn register_worker(&mut self, index: usize, waker: Waker) -> Arc<WorkerProgress> {
        self.entries[index].waker = Some(waker);
        self.entries[index].claim.progress.clone()
    }

    /// When the worker's claim was closed, which is the latest time at which its last call can have started.
    pub(crate) fn get_close_time(&self, index: usize) -> Option<Instant> {
        self.entries[index].claim.closed_at
    }

    pub(crate) fn is_reporting_failures(&self) -> bool {
        self.entries.iter().any(|entry| entry.status == WorkerStatus::Reporting)
    }

    #[inline]
    pub(super) fn count_active(&self) -> usize {
        self.entries.len() - self.idle_indexes.len()
    }

    #[inline]
    pub(super) fn can_activate(&self) -> bool {
        self.count_active() < self.concurrency
    }

    #[inline]
    pub(super) fn has_expected_worker(&self) -> bool {
        !self.expected.is_empty()
    }

    /// Whether an expected worker is waiting for a thread, so that one more worker would have to wait too.
    pub(super) fn has_scheduled_worker(&self) -> bool {
        self.expected.iter().any(|worker| self.entries[worker.index].status == WorkerStatus::Scheduled)
    }

    /// Wakes an idle worker, or spawns one.
    pub(super) fn activate_worker(&mut self, effects: &mut Vec<Effect>) {
        let index = self.idle_indexes.pop().unwrap_or(self.entries.len());
        match self.entries.get(index) {
            Some(entry) => effects.extend(entry.waker.clone().map(Effect::WakeWorker)),
            None => {
                self.entries.push(WorkerEntry::default());
                effects.push(Effect::SpawnWorker(index));
            }
        }
        self.set_status(index, WorkerStatus::Scheduled, true);
    }

    /// Sets the status of an active worker that is not expected now.
    #[inline]
    pub(super) fn set_status(&mut self, index: usize, status: WorkerStatus, is_expected: bool) {
        let entry = &mut self.entries[index];
        entry.status = status;
        entry.poll_at_last_tick = None;
        if status == WorkerStatus::Idle {
            self.idle_indexes.push(index);
        } else if is_expected {
            self.expected.push(ExpectedWorker { index, is_overdue: false });
        }
    }

    /// Stops expecting the worker, and returns whether it was expected.
    #[inline]
    pub(super) fn remove_expected(&mut self, index: usize) -> bool {
        let position = self.expected.iter().position(|worker| worker.index == index);
        position.map(|position| self.expected.swap_remove(position)).is_some()
    }

    /// Stops expecting the workers that have not requested work during a whole time slice: their threads are blocked.
    pub(super) fn end_time_slice(&mut self) {
        self.expected.retain(|worker| !worker.is_overdue);
        for worker in &mut self.expected {
            worker.is_overdue = true;
        }
    }

    /// Counts a health tick. Returns the most ticks for which any worker has occupied its thread with one piece of work.
    pub(super) fn tick(&mut self) -> u32 {
        let mut max_blocked_count = 0;
        for entry in self.entries.iter_mut().filter(|entry| entry.status != WorkerStatus::Idle) {
            let poll = entry.claim.progress.current_poll.load(Ordering::Relaxed);
            let is_on_thread =
                if entry.status == WorkerStatus::Calling { poll != 0 } else { entry.status != WorkerStatus::Scheduled };
            entry.blocked_tick_count =
                if entry.poll_at_last_tick == Some(poll) { entry.blocked_tick_count + 1 } else { 0 };
            entry.poll_at_last_tick = is_on_thread.then_some(poll);
            max_blocked_count = max_blocked_count.max(entry.blocked_tick_count);
        }
        max_blocked_count
    }
}
