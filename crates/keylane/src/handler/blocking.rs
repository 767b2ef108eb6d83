//! Handlers that run on a thread pool.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::single::{Handler, State, each};
use crate::decode::Decoder;
use crate::failure::Failure;
use crate::record::{RawRecord, Record};
use crate::runtime::CALL_SCOPE;
use crate::trace_context::TraceContext;

/// Calls a function that blocks or computes for long, on a pool of up to 512 threads.
///
/// A thread cannot be cancelled. After a timeout the call counts as failed and its result is ignored, but its lane
/// starts no other call until the function returns.
pub fn blocking<S, T, F>(decoder: impl Decoder<T>, handler: F) -> Handler<S>
where
    S: State,
    T: Send + 'static,
    F: Fn(S, Record<T>) -> Result<(), Failure> + Send + Sync + 'static,
{
    let handler = Arc::new(handler);
    each(decoder, move |state, record: Record<T>| {
        let (handler, span, trace) = (handler.clone(), tracing::Span::current(), TraceContext::current());
        let (raw_record, ended) = (record.raw.clone(), CancellationToken::new());
        let end_guard = ended.clone().drop_guard();
        // The pool of the user's runtime would keep the process alive for a call that never returns.
        let task = raw_record.context().io.spawn_blocking(move || {
            let _end_guard = end_guard;
            let call = || CALL_SCOPE.sync_scope((), || handler(state, record));
            span.in_scope(|| TraceContext::sync_scope(trace, call))
        });
        BlockingCall { task, record: raw_record, ended }.join()
    })
}

struct BlockingCall {
    task: JoinHandle<Result<(), Failure>>,
    record: RawRecord,
    /// Cancelled once the function has returned, or was dropped without having started.
    ended: CancellationToken,
}

impl BlockingCall {
    async fn join(mut self) -> Result<(), Failure> {
        match (&mut self.task).await {
            Ok(result) => result,
            Err(error) => Err(error.try_into_panic().map_or_else(Failure::retry, Failure::from_panic)),
        }
    }
}

/// The listener's timeout, a drain and a wrapper all cancel a call by dropping it.
impl Drop for BlockingCall {
    fn drop(&mut self) {
        if !self.ended.is_cancelled() {
            self.task.abort();
            (self.record.context().track_abandoned_call)(&self.record, self.ended.clone());
        }
    }
}
