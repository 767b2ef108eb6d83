//! Positions in a partition's log, and their validation against the leader's log.

mod history;
#[cfg(test)]
mod tests;
mod validator;

use std::fmt;

pub use self::history::{BatchFingerprint, ReadHistory};
pub use self::validator::{PositionValidator, ValidationStep};

/// A position in a partition's log: the next offset to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the record before `offset`. It shows whether the log was truncated since.
    pub leader_epoch: Option<i32>,
}

impl Position {
    /// A position with no known leader epoch.
    pub fn at(offset: i64) -> Self {
        Position { offset, leader_epoch: None }
    }

    /// A position as Kafka writes it, where a negative epoch is an unknown one.
    pub fn new(offset: i64, leader_epoch: i32) -> Self {
        Position { offset, leader_epoch: (leader_epoch >= 0).then_some(leader_epoch) }
    }
}

/// Where a leader epoch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    /// The highest epoch in the leader's log that is not above the requested one.
    pub epoch: i32,
    /// The offset after that epoch's last record.
    pub end_offset: i64,
}

/// Whether a position is still in the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PositionCheck {
    /// The leader's responses are consistent with the position.
    Valid,
    /// The position is not in the log, and must be reset.
    Invalid {
        /// Where reading continues.
        to: Position,
        /// What happened to the log.
        why: MoveReason,
    },
}

/// Why a position is no longer in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MoveReason {
    /// The records there were deleted before they were read.
    Retention,
    /// The log was truncated or ends before the position, so offsets from the new position on may hold different
    /// records.
    Truncated,
    /// The topic was deleted and created again, so every offset holds a different record.
    Recreated,
}

impl fmt::Display for MoveReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            MoveReason::Retention => "its records were deleted before they were read",
            MoveReason::Truncated => "the log was truncated or ends before it",
            MoveReason::Recreated => "the topic was deleted and created again",
        })
    }
}
