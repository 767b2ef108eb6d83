//! How a handler call ended for a record.

use std::sync::Arc;
use std::time::Duration;

use keylane_wire::RecordView;

use crate::failure::Failure;

/// How a successful call finished its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Completion {
    Handled,
    /// A filter rejected it.
    Filtered,
    /// No route matched it, and the fallback is `Unmatched::Skip`.
    Unmatched,
    /// The inbox already had its identity.
    Deduplicated,
}

/// A user's handler returns `Ok(())`.
impl From<()> for Completion {
    #[inline]
    fn from((): ()) -> Self {
        Self::Handled
    }
}

/// The retry decision for a record after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NextStep {
    /// The record is retried after this backoff.
    Retry(Duration),
    /// The circuit breaker is open. The record waits, and the failure did not consume an attempt.
    WaitForOutage,
    /// The record is written to the dead-letter topic.
    DeadLetter,
    /// The record blocks its lane, and is retried once a minute.
    Hold,
    /// The record is skipped.
    Skip,
    /// The app stops.
    Stop,
}

/// The result of a call for one record: its completion, or its failure and the retry decision.
pub(crate) type CallResult<'a> = Result<Completion, (&'a Failure, NextStep)>;

/// One ended call, as the test kit logs it.
#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) struct ObservedCall<'a> {
    pub listener: &'a str,
    pub partition: i32,
    /// The location of the record in `buffer`.
    pub view: &'a RecordView,
    pub buffer: &'a [u8],
    pub attempt: u32,
    pub result: CallResult<'a>,
}

pub(crate) type CallObserver = Arc<dyn Fn(ObservedCall<'_>) + Send + Sync>;
