//! Handlers that see only the records that a predicate accepts.

use std::sync::Arc;

use super::batch::{BatchCall, BatchHandler};
use super::single::{Handler, RecordHandler, State};
use crate::batch_call::{BatchOutcome, BatchRecord};
use crate::call_result::Completion;
use crate::failure::Failure;
use crate::record::RawRecord;

struct Filter<P, S> {
    keep: P,
    inner: Handler<S>,
}

impl<S: State, P: Fn(&RawRecord) -> bool + Send + Sync + 'static> RecordHandler<S> for Filter<P, S> {
    async fn call(&self, state: &S, record: RawRecord) -> Result<Completion, Failure> {
        if (self.keep)(&record) { self.inner.0.call_boxed(state, record).await } else { Ok(Completion::Filtered) }
    }
}

impl<S: State> Handler<S> {
    /// Handles only the records that `keep` accepts, before they are decoded. The others finish as filtered.
    pub fn filter(self, keep: impl Fn(&RawRecord) -> bool + Send + Sync + 'static) -> Self {
        Self::new(Filter { keep, inner: self })
    }
}

impl<S: State> BatchHandler<S> {
    /// Handles only the records that `keep` accepts, before they are decoded. The others finish as filtered.
    pub fn filter(self, keep: impl Fn(&RawRecord) -> bool + Send + Sync + 'static) -> Self {
        let (inner, keep) = (self.call, Arc::new(keep));
        let call: BatchCall<S> = Arc::new(move |state, records| {
            let (inner, keep) = (inner.clone(), keep.clone());
            Box::pin(async move {
                let (mut kept, mut was_kept) = (Vec::new(), Vec::new());
                let mut is_lane_in_batch = false;
                for BatchRecord { record, continues_lane } in records {
                    is_lane_in_batch &= continues_lane;
                    let is_kept = keep(&record);
                    was_kept.push(is_kept);
                    if is_kept {
                        kept.push(BatchRecord { record, continues_lane: is_lane_in_batch });
                        is_lane_in_batch = true;
                    }
                }
                let mut outcomes = inner(state, kept).await.into_iter();
                let get_outcome = |was_kept| match was_kept {
                    true => outcomes.next().unwrap_or(BatchOutcome::NotCalled),
                    false => BatchOutcome::Done(Completion::Filtered),
                };
                was_kept.into_iter().map(get_outcome).collect()
            })
        });
        Self { call, ..self }
    }
}
