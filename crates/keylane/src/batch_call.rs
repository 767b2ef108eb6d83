//! The input and the output of a batch call, as a worker and a batch handler exchange them.

use crate::call_result::Completion;
use crate::failure::Failure;
use crate::record::RawRecord;

/// A record of a batch.
pub(crate) struct BatchRecord {
    pub record: RawRecord,
    /// Whether it is in the same lane as the record before it.
    pub continues_lane: bool,
}

/// The result of a batch call for one record.
#[derive(Clone, Debug)]
pub(crate) enum BatchOutcome {
    Done(Completion),
    /// This record failed by itself.
    Failed(Failure),
    /// The call failed as a whole, for `record_count` records.
    BatchFailed {
        failure: Failure,
        record_count: usize,
    },
    /// It was not passed to the handler, because an earlier record of its lane could not be decoded.
    NotCalled,
}

impl BatchOutcome {
    pub(crate) fn is_handled(&self) -> bool {
        matches!(self, Self::Done(Completion::Handled))
    }
}
