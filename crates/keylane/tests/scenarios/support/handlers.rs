//! Handlers that several scenarios use.

use std::future::ready;
use std::time::Duration;

use keylane::{Ack, Failure, Handler, Record, Retry, Text, each, manual};
use keylane_test_support::ms;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

use super::journal::Journal;

/// Returns a handler that runs `handle`, and records each call in the app's journal.
pub(crate) fn make_journaled_handler<Fut>(
    handle: impl Fn(Record<String>) -> Fut + Send + Sync + 'static,
) -> Handler<Journal>
where
    Fut: Future<Output = Result<(), Failure>> + Send + 'static,
{
    each(Text, move |journal: Journal, record| {
        let call = journal.begin_call(&record);
        let future = handle(record);
        async {
            future.await?;
            call.succeed();
            Ok(())
        }
    })
}

/// Returns a handler that succeeds on its first poll.
pub(crate) fn make_immediate_handler() -> Handler<Journal> {
    make_journaled_handler(|_| ready(Ok(())))
}

/// Returns a handler that sleeps for `duration`, and then succeeds.
pub(crate) fn make_slow_handler(duration: Duration) -> Handler<Journal> {
    make_journaled_handler(move |_| async move {
        sleep(duration).await;
        Ok(())
    })
}

/// Returns a handler that completes on its first poll, with a retryable error if `should_fail` returns true.
pub(crate) fn make_failing_handler(
    should_fail: impl Fn(&Record<String>) -> bool + Send + Sync + 'static,
) -> Handler<Journal> {
    make_journaled_handler(move |record| {
        ready(if should_fail(&record) { Err("injected failure".into()) } else { Ok(()) })
    })
}

/// Returns a `manual` handler, and the channel to which it sends each record with its ack.
pub(crate) fn make_ack_forwarding_handler() -> (Handler<()>, UnboundedReceiver<(Record<String>, Ack)>) {
    let (sender, receiver) = unbounded_channel();
    let handler = manual(Text, move |(), record, ack| ready(sender.send((record, ack)).map_err(Into::into)));
    (handler, receiver)
}

/// Returns a policy of 3 attempts with an initial backoff of 20 ms.
pub(crate) fn make_fast_retry() -> Retry {
    Retry::attempts(3).backoff(ms(20))
}
