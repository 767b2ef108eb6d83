//! Handlers that acknowledge a record separately from returning.

use tokio::sync::oneshot;

use super::single::{Handler, State, each};
use crate::decode::Decoder;
use crate::failure::Failure;
use crate::record::Record;

/// The right to finish one record. It can move to any task or thread.
///
/// The record keeps its lane and its share of the concurrency until then. Dropping the ack, or keeping it past the
/// listener's timeout, is a failure.
#[derive(Debug)]
#[must_use = "dropping an ack fails its record"]
pub struct Ack(oneshot::Sender<Result<(), Failure>>);

/// An ack came too late: its call timed out or failed, or its partition has moved. The record runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ack is stale: its call has timed out, failed or lost its partition")]
pub struct StaleAck;

impl Ack {
    /// Finishes the record.
    pub fn done(self) -> Result<(), StaleAck> {
        self.0.send(Ok(())).map_err(|_| StaleAck)
    }

    /// Fails the record, which is then retried or exhausted like after any other failure.
    pub fn fail(self, failure: impl Into<Failure>) -> Result<(), StaleAck> {
        self.0.send(Err(failure.into())).map_err(|_| StaleAck)
    }

    /// Whether the ack would be rejected, so that the work can be dropped.
    pub fn is_stale(&self) -> bool {
        self.0.is_closed()
    }
}

/// Calls `handler` with an [`Ack`]. The record is finished once the call has returned `Ok` and the ack is done.
pub fn manual<S, T, F, Fut>(decoder: impl Decoder<T>, handler: F) -> Handler<S>
where
    S: State,
    T: Send + 'static,
    F: Fn(S, Record<T>, Ack) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send + 'static,
{
    each(decoder, move |state, record| {
        let (ack, receiver) = oneshot::channel();
        let call = handler(state, record, Ack(ack));
        async {
            call.await?;
            let on_dropped = |_| Err(Failure::retry("its ack was dropped").with_cause("keylane::AckDropped"));
            receiver.await.unwrap_or_else(on_dropped)
        }
    })
}
