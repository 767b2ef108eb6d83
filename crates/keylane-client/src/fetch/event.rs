//! The events that a fetcher sends to its consumer.

use keylane_core::TopicPartition;
use keylane_core::position::{MoveReason, Position};

use super::command::CursorId;
use super::completed_fetch::CompletedFetch;
use crate::Error;

/// An event of one cursor. A cursor's events arrive in order.
#[derive(Debug)]
pub struct FetchEvent {
    /// The partition that the cursor reads.
    pub partition: TopicPartition,
    /// The cursor.
    pub cursor: CursorId,
    /// What happened.
    pub kind: FetchEventKind,
}

/// What happened to a cursor.
#[derive(Debug)]
pub enum FetchEventKind {
    /// Complete batches that follow the cursor's previous data.
    Data(CompletedFetch),
    /// The log's offset range, when it is first known or has changed in a response without data.
    LogRange {
        /// The last stable offset or the high watermark, by isolation level.
        end_offset: i64,
        /// The log start offset.
        log_start_offset: i64,
    },
    /// The position is no longer in the log, and the cursor was reset. The fetcher has logged a warning.
    Moved {
        /// The offset before the reset.
        from: i64,
        /// The position at which the cursor continues.
        to: Position,
        /// What happened to the log.
        reason: MoveReason,
    },
    /// The cursor has failed permanently, and was removed.
    Failed(Error),
}
