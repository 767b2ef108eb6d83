//! A batch's outcome, which its deliveries, its promise and a later flush share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;

use crate::Error;

/// The partition and offset at which a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordMetadata {
    /// Its partition.
    pub partition: i32,
    /// Its offset, or -1 if the broker reported none, as with `acks=0`.
    pub offset: i64,
}

pub(super) enum DeliveryOutcome {
    /// The metadata of the batch's first record.
    Written(RecordMetadata),
    Failed(Error),
    /// The batch was split in two, and the second half starts at `split_index`.
    Split {
        split_index: i32,
        halves: [Arc<Completion>; 2],
    },
}

#[derive(Default)]
pub(super) struct Completion {
    pub(super) outcome: OnceLock<DeliveryOutcome>,
    pub(super) wakers: Mutex<Vec<Waker>>,
    /// Whether a delivery or a flush has returned the batch's error.
    pub(super) is_error_reported: AtomicBool,
}

impl Completion {
    /// The batch's error, if it has failed, for returning to a caller.
    pub(super) fn report_error(&self) -> Option<Error> {
        let Some(DeliveryOutcome::Failed(error)) = self.outcome.get() else { return None };
        self.is_error_reported.store(true, Ordering::Relaxed);
        Some(error.clone())
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(DeliveryOutcome::Failed(error)) = self.outcome.get()
            && !*self.is_error_reported.get_mut()
        {
            tracing::warn!("a write failed, and no delivery or flush returned its error: {error}");
        }
    }
}
