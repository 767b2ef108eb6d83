//! Code that runs around every call of an app's handlers.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::batch::{BatchCall, BatchHandler, apply_batch_failure};
use super::single::{Handler, RecordHandler, State};
use crate::batch_call::BatchOutcome;
use crate::call_result::Completion;
use crate::failure::Failure;
use crate::record::RawRecord;

/// A call that has not started, as [`App::wrap`](crate::App::wrap) gives it to a wrapper.
#[must_use = "the handler runs only when the call is run"]
pub struct Call {
    records: Vec<RawRecord>,
    handler: BoxFuture<'static, Result<(), Failure>>,
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("records", &self.records).finish_non_exhaustive()
    }
}

impl Call {
    /// The call's record, or the first of its batch.
    pub fn record(&self) -> &RawRecord {
        &self.records[0]
    }

    /// All of the call's records.
    pub fn records(&self) -> &[RawRecord] {
        &self.records
    }

    /// Decodes the records and runs the handler. A batch gives an error if it fails as a whole, or if records fail
    /// and none is handled.
    pub fn run(self) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        self.handler
    }
}

type WrapperFn<S> = dyn Fn(S, Call) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Wrapper<S>(pub Arc<WrapperFn<S>>);

impl<S: State> Wrapper<S> {
    pub(super) fn wrap_handler(&self, handler: Handler<S>) -> Handler<S> {
        Handler::new((self.clone(), handler))
    }

    pub(super) fn wrap_batch_handler(&self, handler: BatchHandler<S>) -> BatchHandler<S> {
        let (wrapper, inner) = (self.0.clone(), handler.call);
        let call: BatchCall<S> = Arc::new(move |state, batch| {
            let (wrapper, inner) = (wrapper.clone(), inner.clone());
            Box::pin(async move {
                let records: Vec<RawRecord> = batch.iter().map(|element| element.record.clone()).collect();
                let record_count = records.len();
                let (sender, mut receiver) = oneshot::channel();
                let inner_state = state.clone();
                let handler = Box::pin(async move {
                    let outcomes = inner(inner_state, batch).await;
                    let result = find_batch_failure(&outcomes).cloned().map_or(Ok(()), Err);
                    sender.send(outcomes).ok();
                    result
                });
                let result = wrapper(state, Call { records, handler }).await;
                let get_default_outcomes = |_| vec![BatchOutcome::Done(Completion::Handled); record_count];
                let mut outcomes = receiver.try_recv().unwrap_or_else(get_default_outcomes);
                apply_wrapper_result(&mut outcomes, result);
                outcomes
            })
        });
        BatchHandler { call, ..handler }
    }
}

/// The failure of the call as a whole, or else the first failure of a batch in which no record was handled.
///
/// A partial success is `Ok`: a wrapper that rolled it back would undo records that count as finished.
fn find_batch_failure(outcomes: &[BatchOutcome]) -> Option<&Failure> {
    let mut first_failure = None;
    for outcome in outcomes {
        match outcome {
            BatchOutcome::BatchFailed { failure, .. } => return Some(failure),
            BatchOutcome::Failed(failure) => first_failure = first_failure.or(Some(failure)),
            _ => {}
        }
    }
    first_failure.filter(|_| !outcomes.iter().any(BatchOutcome::is_handled))
}

/// Replaces the result that the wrapper was given with the one that it returned. A record that failed by itself keeps
/// its failure.
fn apply_wrapper_result(outcomes: &mut [BatchOutcome], result: Result<(), Failure>) {
    let is_only_record = outcomes.len() == 1;
    for outcome in outcomes.iter_mut() {
        match outcome {
            BatchOutcome::BatchFailed { .. } => *outcome = BatchOutcome::Done(Completion::Handled),
            BatchOutcome::Failed(_) if is_only_record => *outcome = BatchOutcome::Done(Completion::Handled),
            _ => {}
        }
    }
    let Err(failure) = result else { return };
    if outcomes.iter().any(BatchOutcome::is_handled) {
        apply_batch_failure(outcomes, BatchOutcome::is_handled, &failure);
    } else if !outcomes.iter().any(|outcome| matches!(outcome, BatchOutcome::Failed(_))) {
        apply_batch_failure(outcomes, |outcome| matches!(outcome, BatchOutcome::Done(_)), &failure);
    }
}

impl<S: State> RecordHandler<S> for (Wrapper<S>, Handler<S>) {
    async fn call(&self, state: &S, record: RawRecord) -> Result<Completion, Failure> {
        let (Wrapper(wrapper), inner) = self;
        let (inner, inner_state, records) = (inner.clone(), state.clone(), vec![record.clone()]);
        let (sender, mut receiver) = oneshot::channel();
        let handler = Box::pin(async move {
            sender.send(inner.0.call_boxed(&inner_state, record).await?).ok();
            Ok(())
        });
        wrapper(state.clone(), Call { records, handler }).await?;
        Ok(receiver.try_recv().unwrap_or(Completion::Handled))
    }
}
