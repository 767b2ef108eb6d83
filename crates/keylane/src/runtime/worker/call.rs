//! Polls one call, with its panic guard, its cooperative budget and its timeout.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::coop::poll_proceed;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::failure::Failure;

tokio::task_local! {
    /// Set wherever handlers, wrappers and decoders run.
    pub(crate) static CALL_SCOPE: ();
}

/// Polls the call in `slot`, and empties the slot when the call ends. A panic becomes a failure.
#[inline(always)]
pub(super) fn poll_call<F: Future>(
    mut slot: Pin<&mut Option<F>>,
    context: &mut Context<'_>,
) -> Poll<Result<F::Output, Failure>> {
    // Dropping this guard restores the task's cooperative budget, so that each call starts with a full one, as a new
    // task does. The worker yields by itself.
    let _budget_guard = poll_proceed(context);
    let result = catch_unwind(AssertUnwindSafe(|| {
        let poll = slot.as_mut().as_pin_mut().map_or(Poll::Pending, |call| call.poll(context));
        if poll.is_ready() {
            slot.set(None);
        }
        poll
    }));
    match result {
        Ok(poll) => poll.map(Ok),
        Err(payload) => {
            drop_call(slot);
            Poll::Ready(Err(Failure::from_panic(payload)))
        }
    }
}

pub(super) fn drop_call<F>(mut slot: Pin<&mut Option<F>>) {
    // The panic hook has reported a panicking destructor, and the call's outcome is already decided.
    catch_unwind(AssertUnwindSafe(|| slot.set(None))).ok();
}

/// The timeouts of one worker's consecutive calls.
///
/// Registering a timer costs more than a short call, so the timer stays registered for the deadline of an earlier call,
/// and moves only when it fires. Deadlines never decrease, so it cannot fire late.
#[derive(Default)]
pub(super) struct CallTimer(Option<Pin<Box<Sleep>>>);

impl CallTimer {
    /// Whether the timer has fired for `get_deadline()`. If not, the task is woken when it may have.
    ///
    /// It does not compare clocks. After a blocked thread, tokio fires this timer when it also drives the call's own
    /// timers and sockets, so a call that is ready completes instead of timing out.
    #[inline]
    pub(super) fn is_expired(&mut self, get_deadline: impl FnOnce() -> Instant, context: &mut Context<'_>) -> bool {
        if self.0.as_ref().is_some_and(|sleep| !sleep.is_elapsed()) {
            return false;
        }
        let deadline = get_deadline();
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(context).is_ready()
    }
}
