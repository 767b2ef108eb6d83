//! Collects dispatched records into batches. A listener has one batcher, so that no two workers hold half a batch each.

use std::time::{Duration, Instant};

use super::dispatch::{Dispatch, DispatchRequest, Run};
use super::facade::Scheduler;
use super::input::ReadRequest;

/// When a batch is ready, and what it may hold.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    /// The size of a full batch.
    pub max_records: usize,
    /// How long a batch that is not full waits for more records.
    pub max_wait: Duration,
    /// Whether a batch may hold several records of one lane.
    pub allows_runs: bool,
}

/// The batch that is being collected. Its records are in flight.
#[derive(Debug)]
pub struct Batcher<P> {
    limits: BatchLimits,
    runs: Vec<Run>,
    records: Vec<P>,
    /// When the oldest record that is not in a dispatched batch was first collected.
    waiting_since: Option<Instant>,
    /// Whether the batch was released and collected again, to include records that arrived in its lanes meanwhile.
    is_recollected: bool,
}

impl<P: Clone> Batcher<P> {
    /// Creates an empty batcher.
    pub fn new(limits: BatchLimits) -> Self {
        Self { limits, runs: Vec::new(), records: Vec::new(), waiting_since: None, is_recollected: false }
    }

    /// As [`Scheduler::dispatch`], but `output` gets a whole batch or no runs.
    pub fn dispatch(
        &mut self,
        scheduler: &mut Scheduler<P>,
        now: Instant,
        output: &mut Dispatch<P>,
    ) -> Option<ReadRequest> {
        let BatchLimits { max_records, allows_runs, .. } = self.limits;
        loop {
            let request =
                DispatchRequest::new(max_records - self.records.len(), if allows_runs { max_records } else { 1 });
            if let Some(read) = scheduler.dispatch(now, request, output) {
                return Some(read);
            }
            let has_grown = !output.runs.is_empty();
            self.runs.append(&mut output.runs);
            self.records.append(&mut output.records);
            let is_full = self.records.len() == max_records;
            if has_grown && !is_full {
                continue;
            }
            if self.runs.is_empty() {
                return None;
            }
            self.waiting_since.get_or_insert(now);
            let count_queued = |run: &Run| scheduler.count_queued_records(run.lane);
            let queued_count = if is_full { 0 } else { self.runs.iter().map(count_queued).sum() };
            if self.records.len() + queued_count < max_records && !self.is_due(scheduler, now) {
                return None;
            }
            // Records that reached a lane after it was dispatched can join the batch only if it is dispatched again.
            if allows_runs && queued_count > 0 && !self.is_recollected {
                self.is_recollected = true;
                self.release_all(scheduler);
                continue;
            }
            self.truncate(scheduler, self.get_permitted_size());
            std::mem::swap(&mut self.runs, &mut output.runs);
            std::mem::swap(&mut self.records, &mut output.records);
            self.is_recollected = false;
            if queued_count == 0 {
                self.waiting_since = None;
            }
            return None;
        }
    }

    /// Whether a batch that is not full must be dispatched. Retries and probes do not wait.
    fn is_due(&self, scheduler: &Scheduler<P>, now: Instant) -> bool {
        self.is_recollected
            || self.get_deadline().is_some_and(|deadline| deadline <= now)
            || scheduler.is_breaker_open()
            || self.runs.iter().any(|run| run.attempt > 1 || run.max_batch_size.is_some())
    }

    /// The length of the longest prefix that satisfies the `max_batch_size` of each run in it.
    fn get_permitted_size(&self) -> usize {
        let (mut size, mut max_size) = (0, usize::MAX);
        for run in &self.runs {
            max_size = max_size.min(run.max_batch_size.unwrap_or(u32::MAX) as usize);
            if size + run.record_count > max_size {
                return size.max(max_size);
            }
            size += run.record_count;
        }
        size
    }

    /// When the collected records have waited for `max_wait`.
    pub fn get_deadline(&self) -> Option<Instant> {
        self.waiting_since.filter(|_| !self.runs.is_empty()).map(|since| since + self.limits.max_wait)
    }

    /// Makes every batch ready at once, because no more input will arrive.
    pub fn stop_waiting(&mut self) {
        self.limits.max_wait = Duration::ZERO;
    }

    /// Releases the collected records.
    pub fn release_all(&mut self, scheduler: &mut Scheduler<P>) {
        self.truncate(scheduler, 0);
    }

    /// Releases all but the first `size` records.
    fn truncate(&mut self, scheduler: &mut Scheduler<P>, size: usize) {
        while self.records.len() > size
            && let Some(run) = self.runs.last_mut()
        {
            let released_count = run.record_count.min(self.records.len() - size);
            scheduler.release(run.lane, released_count);
            self.records.truncate(self.records.len() - released_count);
            run.record_count -= released_count;
            self.runs.pop_if(|run| run.record_count == 0);
        }
    }
}
