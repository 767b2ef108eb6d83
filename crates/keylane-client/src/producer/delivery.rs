//! Reports each record's result to its sender. All records of a batch share one outcome.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use super::completion::{Completion, DeliveryOutcome, RecordMetadata};
use super::failures::{Caller, UnflushedFailures};
use crate::{Error, Result};

/// Resolves when a record is acknowledged or has failed permanently. Dropping it does not cancel the write.
pub struct Delivery {
    completion: Arc<Completion>,
    /// The record's index in its batch.
    index: i32,
    waker_slot: Option<usize>,
}

/// The obligation to complete one batch. Dropping it before that fails the batch.
#[derive(Default)]
pub(super) struct Promise {
    completion: Arc<Completion>,
    /// The index at which each run of records from one caller starts, ascending from 0.
    callers: Vec<(i32, Caller)>,
}

impl Promise {
    /// The delivery of the record at `index`, which the current task is appending.
    #[inline]
    pub(super) fn add_delivery(&mut self, index: i32, failures: &Arc<UnflushedFailures>) -> Delivery {
        if !self.callers.last().is_some_and(|(_, caller)| caller.is_current(failures)) {
            self.callers.push((index, Caller::get_current(failures)));
        }
        Delivery { completion: self.completion.clone(), index, waker_slot: None }
    }

    pub(super) fn complete(self, result: Result<RecordMetadata>) {
        self.publish(result.map_or_else(DeliveryOutcome::Failed, DeliveryOutcome::Written));
    }

    pub(super) fn split(self, split_index: i32) -> [Self; 2] {
        let mut halves = [Self::default(), Self::default()];
        for (run_index, (start, caller)) in self.callers.iter().enumerate() {
            let end = self.callers.get(run_index + 1).map_or(i32::MAX, |(next_start, _)| *next_start);
            if *start < split_index {
                halves[0].callers.push((*start, caller.clone()));
            }
            if end > split_index {
                halves[1].callers.push(((start - split_index).max(0), caller.clone()));
            }
        }
        self.publish(DeliveryOutcome::Split {
            split_index,
            halves: halves.each_ref().map(|half| half.completion.clone()),
        });
        halves
    }

    fn publish(&self, outcome: DeliveryOutcome) {
        if let DeliveryOutcome::Failed(_) = self.completion.outcome.get_or_init(|| outcome) {
            for (_, caller) in &self.callers {
                caller.record_failure(&self.completion);
            }
        }
        let wakers = std::mem::take(&mut *self.completion.wakers.lock());
        for waker in wakers {
            waker.wake();
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if self.completion.outcome.get().is_none() {
            self.publish(DeliveryOutcome::Failed(Error::closed()));
        }
    }
}

impl Future for Delivery {
    type Output = Result<RecordMetadata>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        loop {
            match this.completion.outcome.get() {
                Some(DeliveryOutcome::Written(first)) => {
                    let offset = if first.offset < 0 { -1 } else { first.offset.saturating_add(this.index.into()) };
                    return Poll::Ready(Ok(RecordMetadata { offset, ..*first }));
                }
                Some(DeliveryOutcome::Failed(error)) => {
                    this.completion.is_error_reported.store(true, Ordering::Relaxed);
                    return Poll::Ready(Err(error.clone()));
                }
                Some(DeliveryOutcome::Split { split_index, halves: [first, second] }) => {
                    let (half, index) = if this.index < *split_index {
                        (first, this.index)
                    } else {
                        (second, this.index - split_index)
                    };
                    *this = Self { completion: half.clone(), index, waker_slot: None };
                }
                None => {
                    if this.register_waker(context.waker()) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }
}

impl Delivery {
    /// Registers `waker` and returns true, unless the outcome has been set meanwhile.
    fn register_waker(&mut self, waker: &Waker) -> bool {
        let mut wakers = self.completion.wakers.lock();
        // The outcome is set before the wakers are taken, so under this lock it cannot be missed.
        if self.completion.outcome.get().is_some() {
            return false;
        }
        match self.waker_slot {
            Some(queue_id) => wakers[queue_id].clone_from(waker),
            None => {
                self.waker_slot = Some(wakers.len());
                wakers.push(waker.clone());
            }
        }
        true
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}
