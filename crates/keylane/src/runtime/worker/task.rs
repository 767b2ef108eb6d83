//! The loop of one worker.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use keylane_core::scheduler::Dispatch;

use super::call::{CallTimer, drop_call, poll_call};
use super::claim_sizer::ClaimSizer;
use super::decode::decode_input;
use super::failures::{classify_failure, report_failures};
use crate::batch_call::{BatchOutcome, BatchRecord};
use crate::call_result::Completion;
use crate::failure::Failure;
use crate::hooks::Hooks;
use crate::record::RawRecord;
use crate::runtime::shared::{Shared, get_now};
use crate::runtime::state::{
    CallStyle, ClaimBuffers, ClaimTrace, RunResult, SPARE_CAPACITY, TIME_SLICE, Work, WorkRequest, WorkerProgress,
};

/// A worker yields once per time slice, and after this many requests, because a paused clock ends no slice.
const MAX_REQUESTS_WITHOUT_YIELD: u32 = 64;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    hooks: Arc<Hooks>,
    index: usize,
    progress: Arc<WorkerProgress>,
    sizer: ClaimSizer,
    timer: CallTimer,
    buffers: ClaimBuffers,
    claim_started_at: Instant,
    claim: ClaimTrace,
    poll_count: u64,
    /// The records of the current call, if the test kit observes calls.
    observed_records: Vec<RawRecord>,
    /// The number of requests since the task was last suspended, and the time of the first of them.
    request_count: u32,
    first_request_at: Instant,
}

impl Worker {
    pub(in crate::runtime) async fn register(shared: Arc<Shared>, hooks: Arc<Hooks>, index: usize) -> Self {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        Self {
            progress: shared.update(|state| state.dispatcher.workers.register_worker(index, waker)),
            shared,
            hooks,
            index,
            sizer: ClaimSizer::INITIAL,
            timer: CallTimer::default(),
            buffers: ClaimBuffers::default(),
            claim_started_at: get_now(),
            claim: ClaimTrace::default(),
            poll_count: 0,
            observed_records: Vec::new(),
            request_count: 0,
            first_request_at: get_now(),
        }
    }

    /// Calls `handler` with one record at a time, until the task is aborted. Creating its future must not panic.
    pub(crate) async fn run_each<F>(mut self, handler: impl Fn(RawRecord) -> F)
    where
        F: Future<Output = Result<Completion, Failure>>,
    {
        let mut slot = pin!(None);
        loop {
            self.claim_records().await;
            let Dispatch { runs, records, .. } = &mut self.buffers.dispatch;
            records.reverse();
            records.shrink_to(SPARE_CAPACITY + 2 * self.sizer.max_records);
            runs.clear();
            runs.shrink_to(SPARE_CAPACITY + 2 * self.sizer.max_records);
            let result = poll_fn(|context| self.poll_calls(slot.as_mut(), &handler, context)).await;
            self.buffers.dispatch.records.clear();
            self.buffers.results.push(result);
        }
    }

    /// Runs the claim's calls in order, until one does not succeed or the claim is closed. Returns the last result.
    #[inline]
    fn poll_calls<F>(
        &mut self,
        mut slot: Pin<&mut Option<F>>,
        handler: &impl Fn(RawRecord) -> F,
        context: &mut Context<'_>,
    ) -> Poll<RunResult>
    where
        F: Future<Output = Result<Completion, Failure>>,
    {
        loop {
            if slot.is_none() {
                let Some(record) = self.buffers.dispatch.records.pop().filter(|_| self.try_start_call()) else {
                    return Poll::Ready(RunResult { success_count: self.claim.call_count.min(1), failure: None });
                };
                if self.hooks.observer.is_some() {
                    self.observed_records = vec![record.clone()];
                }
                slot.set(Some(handler(record)));
            }
            match ready!(self.poll_until_deadline(slot.as_mut(), context)).map(Result::flatten) {
                Some(Ok(completion)) => self.count_success(0, completion),
                Some(Err(failure)) => {
                    let failure = Some(classify_failure(&self.shared, failure, 1));
                    return Poll::Ready(RunResult { success_count: 0, failure });
                }
                None => return Poll::Ready(RunResult::default()),
            }
        }
    }

    /// Calls `handler` with one batch at a time, until the task is aborted. Creating its future must not panic.
    pub(crate) async fn run_batches<F>(mut self, handler: impl Fn(Vec<BatchRecord>) -> F)
    where
        F: Future<Output = Vec<BatchOutcome>>,
    {
        let mut slot = pin!(None);
        loop {
            self.claim_records().await;
            if !self.try_start_call() {
                self.buffers.dispatch.records.clear();
                continue;
            }
            let Dispatch { runs, records, .. } = &mut self.buffers.dispatch;
            if self.hooks.observer.is_some() {
                self.observed_records.clone_from(records);
            }
            let record_count = records.len();
            let mut batch = Vec::with_capacity(record_count);
            let continuations = runs.iter().flat_map(|run| (0..run.record_count).map(|index| index > 0));
            for (record, continues_lane) in records.drain(..).zip(continuations) {
                batch.push(BatchRecord { record, continues_lane });
            }
            slot.set(Some(handler(batch)));
            if let Some(result) = poll_fn(|context| self.poll_until_deadline(slot.as_mut(), context)).await {
                let fail_all = |failure| vec![BatchOutcome::BatchFailed { failure, record_count }; record_count];
                self.add_batch_results(&result.unwrap_or_else(fail_all));
            }
        }
    }

    /// Converts one outcome per record to one result per run. A run ends at its first record that did not succeed.
    fn add_batch_results(&mut self, outcomes: &[BatchOutcome]) {
        let mut start_index = 0;
        for run in &self.buffers.dispatch.runs {
            let mut result = RunResult::default();
            for (index, outcome) in outcomes.iter().enumerate().skip(start_index).take(run.record_count) {
                result.failure = match outcome {
                    BatchOutcome::Done(completion) => {
                        self.count_success(index, *completion);
                        result.success_count += 1;
                        continue;
                    }
                    BatchOutcome::Failed(failure) => Some(classify_failure(&self.shared, failure.clone(), 1)),
                    BatchOutcome::BatchFailed { failure, record_count } => {
                        Some(classify_failure(&self.shared, failure.clone(), *record_count))
                    }
                    BatchOutcome::NotCalled => None,
                };
                break;
            }
            start_index += run.record_count;
            self.buffers.results.push(result);
        }
    }

    /// Reports the last claim, and does other work or waits until `buffers` has a new one.
    async fn claim_records(&mut self) {
        let mut now = get_now();
        let (mut busy_since, mut decoded) = (now, None);
        let mut claim_started_at = (self.claim.call_count > 0).then_some(self.claim_started_at);
        if let Some(started_at) = claim_started_at {
            self.sizer.add_claim(&self.claim, now - started_at);
        }
        if self.claim.has_awaited {
            self.request_count = 0;
        }
        self.observed_records.clear();
        loop {
            if self.request_count == 0 {
                self.first_request_at = now;
            }
            self.request_count += 1;
            let must_yield =
                now >= self.first_request_at + TIME_SLICE || self.request_count > MAX_REQUESTS_WITHOUT_YIELD;
            let work = self.shared.update_at(now, |state| {
                if let Some(started_at) = claim_started_at.take() {
                    if self.claim.call_count > 1 {
                        self.claim.call_started_at = state.dispatcher.workers.get_close_time(self.index);
                    }
                    state.statistics.add_claim(&self.claim, started_at, now);
                }
                if let Some((job, result)) = decoded.take() {
                    state.partitions.add_decoded(job, result);
                }
                let ClaimSizer { style, max_records } = self.sizer;
                let request = WorkRequest { worker_index: self.index, style, max_records, must_yield };
                state.poll_work(request, &mut self.buffers)
            });
            match work {
                Work::Call => return self.begin_claim(now, busy_since),
                Work::Decode(mut job) => {
                    let result = decode_input(&self.shared.listener, &mut job).await;
                    decoded = Some((*job, result));
                }
                Work::Report(events) => report_failures(&self.shared, &self.hooks, events),
                Work::Yield => {
                    tokio::task::yield_now().await;
                    self.request_count = 0;
                }
                Work::Idle => {
                    wait_for_wake().await;
                    self.request_count = 0;
                }
            }
            now = get_now();
            if decoded.is_none() {
                busy_since = now;
            }
        }
    }

    #[inline]
    fn begin_claim(&mut self, requested_at: Instant, busy_since: Instant) {
        let Dispatch { runs, records, .. } = &mut self.buffers.dispatch;
        let mut start_index = 0;
        for run in runs {
            if run.attempt > 1 {
                for record in &mut records[start_index..][..run.record_count] {
                    record.raise_attempt(run.attempt);
                }
            }
            start_index += run.record_count;
        }
        // The time under the lock matters only in comparison with calls that do not await.
        self.claim_started_at = if self.sizer.style == CallStyle::Awaiting { requested_at } else { get_now() };
        self.claim = ClaimTrace {
            first_timestamp_ms: records[0].timestamp_ms(),
            decode_duration: requested_at - busy_since,
            lock_duration: self.claim_started_at - requested_at,
            ..ClaimTrace::default()
        };
    }

    #[inline(always)]
    fn try_start_call(&mut self) -> bool {
        let is_started = self.progress.cursor.try_start_next();
        if is_started {
            self.claim.call_count += 1;
            self.claim.call_started_at = None;
        }
        is_started
    }

    #[inline(always)]
    fn count_success(&self, index: usize, completion: Completion) {
        self.progress.count_completion(completion);
        if let Some(record) = self.observed_records.get(index) {
            self.hooks.notify_call_result(record, Ok(completion));
        }
    }

    /// Polls the call in `slot`. A panic or a timeout is an error, and a cancellation is `None`.
    #[inline(always)]
    fn poll_until_deadline<F: Future>(
        &mut self,
        mut slot: Pin<&mut Option<F>>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<F::Output, Failure>>> {
        self.poll_count += 1;
        self.progress.current_poll.store(self.poll_count, Ordering::Relaxed);
        // The call is polled first, so that one that has just finished counts even if it is cancelled or late.
        if let Poll::Ready(result) = poll_call(slot.as_mut(), context) {
            return Poll::Ready(Some(result));
        }
        let failure = ready!(self.poll_interruption(context));
        drop_call(slot);
        Poll::Ready(failure.map(Err))
    }

    /// Handles a call that has returned `Pending`. Ready with a failure if it has timed out, and without if it is
    /// cancelled.
    fn poll_interruption(&mut self, context: &mut Context<'_>) -> Poll<Option<Failure>> {
        if self.progress.cursor.is_cancelled() {
            return Poll::Ready(None);
        }
        let is_closed = self.progress.cursor.is_closed();
        if self.claim.call_started_at.is_none() && (is_closed || self.sizer.style != CallStyle::Awaiting) {
            // A later call of a claim reads no clock. It started at most two time slices before its claim was closed.
            self.claim.call_started_at =
                self.shared.update(|state| state.dispatcher.suspend_claim(&mut state.partitions, self.index));
        }
        if self.claim.call_count == 1 {
            self.claim.call_started_at = Some(self.claim_started_at);
        }
        if self.progress.cursor.is_closed() {
            // The call may be long. The other records have been released, and would keep their fetch buffers alive.
            self.buffers.dispatch.records = Vec::new();
            self.buffers.dispatch.runs.shrink_to_fit();
        }
        self.claim.has_awaited = true;
        let timeout = self.shared.listener.timeout;
        if self.claim.call_started_at.is_some_and(|at| self.timer.is_expired(|| (at + timeout).into(), context)) {
            return Poll::Ready(Some(Failure::from_timeout(timeout)));
        }
        self.progress.current_poll.store(0, Ordering::Relaxed);
        Poll::Pending
    }
}

/// Suspends the task until anything wakes it. A wake that came since the last poll began counts.
async fn wait_for_wake() {
    let mut poll = Poll::Pending;
    poll_fn(|_| std::mem::replace(&mut poll, Poll::Ready(()))).await;
}
