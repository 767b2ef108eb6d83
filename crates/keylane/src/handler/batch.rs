//! Handlers that take many records at once.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::single::State;
use crate::batch_call::{BatchOutcome, BatchRecord};
use crate::call_result::Completion;
use crate::decode::{Decoder, get_value_field, to_decode_failure};
use crate::failure::Failure;
use crate::record::Record;

/// Handles records in batches, for an app whose state is `S`. The listener's concurrency counts batches.
pub struct BatchHandler<S> {
    pub(super) call: BatchCall<S>,
    pub(crate) max_records: Option<usize>,
    pub(crate) max_wait: Duration,
    /// Whether a batch may hold several records of one lane.
    pub(crate) allows_runs: bool,
}

pub(super) type BatchCall<S> = Arc<dyn Fn(S, Vec<BatchRecord>) -> BoxFuture<'static, Vec<BatchOutcome>> + Send + Sync>;

impl<S> fmt::Debug for BatchHandler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHandler")
            .field("max_records", &self.max_records)
            .field("max_wait", &self.max_wait)
            .finish_non_exhaustive()
    }
}

/// What a batch handler returns. The type decides what a batch may hold, so that no record overtakes a failed one.
///
/// - `Result<(), Failure>` is all or nothing. A batch may hold several records of a lane, in order.
/// - `Vec<Result<(), Failure>>` has a result for each record, in the batch's order. A batch holds one record per lane.
/// - `Result<Vec<Result<(), Failure>>, Failure>` is the same, and can also fail as a whole.
#[diagnostic::on_unimplemented(
    message = "a batch handler cannot return `{Self}`",
    note = "return `Result<(), Failure>` for the whole batch, or `Vec<Result<(), Failure>>` with a result per record"
)]
pub trait BatchResult: Send + 'static {
    #[doc(hidden)]
    const IS_ALL_OR_NOTHING: bool = false;

    #[doc(hidden)]
    fn into_results(self, count: usize) -> Result<Vec<Result<(), Failure>>, Failure>;
}

impl BatchResult for Result<(), Failure> {
    const IS_ALL_OR_NOTHING: bool = true;

    fn into_results(self, count: usize) -> Result<Vec<Result<(), Failure>>, Failure> {
        self.map(|()| vec![Ok(()); count])
    }
}

impl BatchResult for Vec<Result<(), Failure>> {
    fn into_results(self, count: usize) -> Result<Self, Failure> {
        if self.len() == count {
            return Ok(self);
        }
        let message = format!("the handler returned {} results for {count} records", self.len());
        Err(Failure::retry(message).with_cause("keylane::BatchResults"))
    }
}

impl BatchResult for Result<Vec<Result<(), Failure>>, Failure> {
    fn into_results(self, count: usize) -> Self {
        self?.into_results(count)
    }
}

/// Calls `handler` with up to [`max_records`](BatchHandler::max_records) records. See [`BatchResult`].
///
/// A batch that keeps failing as a whole is split until the bad record is isolated, and only that record is exhausted.
pub fn batch<S, T, F, Fut>(decoder: impl Decoder<T>, handler: F) -> BatchHandler<S>
where
    S: State,
    T: Send + 'static,
    F: Fn(S, Vec<Record<T>>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output: BatchResult> + Send + 'static,
{
    batch_with_completions(decoder, Fut::Output::IS_ALL_OR_NOTHING, move |state, records| {
        let record_count = records.len();
        handler(state, records).map(move |result| result.into_results(record_count))
    })
}

/// As [`batch`], for a handler that returns a `Completion` or a failure for each record.
pub(crate) fn batch_with_completions<S, T, C, F, Fut>(
    decoder: impl Decoder<T>,
    allows_runs: bool,
    handler: F,
) -> BatchHandler<S>
where
    S: State,
    T: Send + 'static,
    C: Into<Completion>,
    F: Fn(S, Vec<Record<T>>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Vec<Result<C, Failure>>, Failure>> + Send + 'static,
{
    let parts = Arc::new((decoder, handler));
    let call: BatchCall<S> = Arc::new(move |state, records| {
        let parts = parts.clone();
        Box::pin(async move {
            let (decoder, handler) = &*parts;
            let (decoded, mut outcomes) = decode_all(decoder, records).await;
            if decoded.is_empty() {
                return outcomes;
            }
            match handler(state, decoded).await {
                Ok(results) => {
                    for (outcome, result) in outcomes.iter_mut().filter(|outcome| outcome.is_handled()).zip(results) {
                        *outcome = match result {
                            Ok(completion) => BatchOutcome::Done(completion.into()),
                            Err(failure) => BatchOutcome::Failed(failure),
                        };
                    }
                }
                Err(failure) => apply_batch_failure(&mut outcomes, BatchOutcome::is_handled, &failure),
            }
            outcomes
        })
    });
    BatchHandler { call, max_records: None, max_wait: Duration::from_millis(50), allows_runs }
}

/// Fails the records that `is_affected` selects with one shared failure.
pub(super) fn apply_batch_failure(
    outcomes: &mut [BatchOutcome],
    is_affected: fn(&BatchOutcome) -> bool,
    failure: &Failure,
) {
    let record_count = outcomes.iter().filter(|outcome| is_affected(outcome)).count();
    for outcome in outcomes.iter_mut().filter(|outcome| is_affected(outcome)) {
        *outcome = BatchOutcome::BatchFailed { failure: failure.clone(), record_count };
    }
}

/// The records that could be decoded, and an outcome for every record, in which those count as handled.
async fn decode_all<T>(decoder: &impl Decoder<T>, records: Vec<BatchRecord>) -> (Vec<Record<T>>, Vec<BatchOutcome>) {
    let (mut decoded, mut outcomes) = (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
    let mut is_lane_stopped = false;
    for BatchRecord { record, continues_lane } in records {
        is_lane_stopped &= continues_lane;
        outcomes.push(if is_lane_stopped {
            BatchOutcome::NotCalled
        } else {
            let value = decoder.decode(get_value_field(&record)).await;
            match value.map_err(to_decode_failure) {
                Ok(value) => {
                    decoded.push(Record { value, raw: record });
                    BatchOutcome::Done(Completion::Handled)
                }
                Err(failure) => {
                    is_lane_stopped = true;
                    BatchOutcome::Failed(failure)
                }
            }
        });
    }
    (decoded, outcomes)
}

impl<S: State> BatchHandler<S> {
    /// Sets the size of a full batch. Unless set, it is `max.poll.records`, which is 500.
    pub fn max_records(self, max_records: usize) -> Self {
        Self { max_records: Some(max_records), ..self }
    }

    /// Sets how long a batch that is not full waits for more records. Unless set, it is 50 ms.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }
}
