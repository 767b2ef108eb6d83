//! Decides whether a position is still in a partition's log, and where to continue if it is not.
//!
//! An error code or a stale broker never moves a position. It moves only on evidence from a leader whose epoch is the
//! highest that any broker knows, and only as far as that evidence requires. The caller sends the request that each
//! step specifies.

use std::ops::RangeInclusive;

use super::{BatchFingerprint, EpochEnd, MoveReason, Position, PositionCheck, ReadHistory};

/// What a [`PositionValidator`] needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValidationStep {
    /// The highest leader epoch that the brokers know for the partition, for `handle_highest_leader_epoch`.
    ReadHighestLeaderEpoch,
    /// Where this epoch ends in the leader's log, for `handle_epoch_end`.
    ReadEpochEnd(i32),
    /// The leader's first batch at this offset, for `handle_batch`.
    ReadBatch(i64),
    /// The leader's log start offset and high watermark, for `handle_log_range`.
    ReadLogRange,
    /// The metadata is stale. Validate again once it shows this leader epoch.
    WaitForMetadata(i32),
    /// The result.
    Finish(PositionCheck),
}

/// One validation of one position against one leader.
#[derive(Debug)]
pub struct PositionValidator {
    position: Position,
    leader_epoch: Option<i32>,
    history: ReadHistory,
    checks_range: bool,
    evidence: Evidence,
    step: ValidationStep,
}

/// What the responses so far have shown.
#[derive(Clone, Copy, Debug)]
enum Evidence {
    None,
    /// The leader's log has the position's epoch up to the position.
    EpochMatches,
    /// The logs diverge at or before this end of an epoch that was read.
    DivergesBy(EpochEnd),
    /// The logs diverge somewhere before the position, and the leader has later epochs from this offset on.
    DivergesUnbounded(i64),
    /// Reading must restart here, or at the log's start if that is higher.
    Restart(Position, MoveReason),
    /// The position is past this log end.
    PastEnd(i64),
}

impl PositionValidator {
    /// Validates `position` against the leader whose epoch in the metadata is `leader_epoch`.
    ///
    /// Without `checks_range` it only looks for divergence, for a caller whose next fetch checks the range.
    pub fn new(position: Position, leader_epoch: Option<i32>, history: ReadHistory, checks_range: bool) -> Self {
        let step = match (position.leader_epoch, leader_epoch) {
            (Some(epoch), Some(leader_epoch)) if epoch > leader_epoch => ValidationStep::ReadHighestLeaderEpoch,
            (Some(epoch), Some(_)) => ValidationStep::ReadEpochEnd(epoch),
            _ => get_range_step(checks_range),
        };
        Self { position, leader_epoch, history, checks_range, evidence: Evidence::None, step }
    }

    /// Returns the next request to send, or the result.
    pub fn next_step(&self) -> ValidationStep {
        self.step
    }

    /// Handles the response to [`ValidationStep::ReadHighestLeaderEpoch`].
    pub fn handle_highest_leader_epoch(&mut self, highest_epoch: i32) {
        if Some(highest_epoch) > self.leader_epoch {
            self.step = ValidationStep::WaitForMetadata(highest_epoch);
        } else if let Evidence::PastEnd(end_offset) = self.evidence {
            self.finish_invalid(Position::at(end_offset), MoveReason::Truncated);
        } else {
            // This partition has never had the position's epoch.
            self.restart_at(Position::at(0), MoveReason::Recreated);
        }
    }

    /// Handles the response to [`ValidationStep::ReadEpochEnd`]: `None` if the broker cannot tell.
    pub fn handle_epoch_end(&mut self, end: Option<EpochEnd>) {
        let ValidationStep::ReadEpochEnd(requested_epoch) = self.step else { return };
        let Some(end) = end else {
            match self.evidence {
                Evidence::None => self.step = get_range_step(self.checks_range),
                _ => self.restart_at(Position::at(0), MoveReason::Truncated),
            }
            return;
        };
        let has_epoch = end.epoch >= requested_epoch;
        match self.evidence {
            Evidence::None if has_epoch => self.compare_within_epoch(end),
            Evidence::DivergesBy(read_end) if has_epoch => {
                let offset = read_end.end_offset.min(end.end_offset);
                self.restart_at(Position::new(offset, end.epoch), MoveReason::Truncated);
            }
            _ => self.search_divergence(end),
        }
    }

    /// The leader's log has the position's epoch, which ends at `end`.
    fn compare_within_epoch(&mut self, end: EpochEnd) {
        let last_batch = self.history.last_batch.filter(|batch| batch.leader_epoch == end.epoch);
        let read_offset = last_batch.map_or(0, |batch| batch.next_offset).max(self.position.offset);
        if end.end_offset < read_offset && Some(end.epoch) == self.leader_epoch {
            // A leader never truncates its own epoch, so this is another log.
            return self.restart_at(Position::at(0), MoveReason::Recreated);
        }
        if end.end_offset < self.position.offset {
            return self.restart_at(Position::new(end.end_offset, end.epoch), MoveReason::Truncated);
        }
        self.evidence = Evidence::EpochMatches;
        self.step = match last_batch {
            Some(batch) if batch.next_offset <= end.end_offset => ValidationStep::ReadBatch(batch.base_offset),
            _ => get_range_step(self.checks_range),
        };
    }

    /// The leader's log lacks the position's epoch. `end` is the end of an earlier one that it has.
    fn search_divergence(&mut self, end: EpochEnd) {
        if let Some(read_end) = self.history.find_epoch_end(end.epoch) {
            self.evidence = Evidence::DivergesBy(read_end);
            self.step = ValidationStep::ReadEpochEnd(read_end.epoch);
            return;
        }
        let max_offset = match self.evidence {
            Evidence::DivergesBy(read_end) => read_end.end_offset,
            _ => self.position.offset - 1,
        };
        match self.evidence {
            // An epoch without records leaves no trace, and other clients commit such an epoch after a seek to the end.
            Evidence::None if end.end_offset == self.position.offset && !self.history.has_fetched => {
                self.evidence = Evidence::EpochMatches;
                self.step = get_range_step(self.checks_range);
            }
            _ if end.end_offset <= max_offset => {
                self.restart_at(Position::new(end.end_offset, end.epoch), MoveReason::Truncated);
            }
            // For every epoch before its first, a broker returns the start of its log.
            Evidence::DivergesUnbounded(offset) if end.end_offset >= offset => {
                self.restart_at(Position::at(0), MoveReason::Truncated);
            }
            _ if end.epoch == 0 => self.restart_at(Position::at(0), MoveReason::Truncated),
            // Any record of the leader's epoch `end.epoch` may be unread, so find where that epoch starts.
            _ => {
                self.evidence = Evidence::DivergesUnbounded(end.end_offset);
                self.step = ValidationStep::ReadEpochEnd(end.epoch - 1);
            }
        }
    }

    /// Handles the response to [`ValidationStep::ReadBatch`]: `None` if the log no longer has that offset.
    pub fn handle_batch(&mut self, found: Option<BatchFingerprint>) {
        match (self.history.last_batch, found) {
            (Some(last_batch), Some(found)) if last_batch.conflicts_with(&found) => {
                self.restart_at(Position::at(0), MoveReason::Recreated);
            }
            _ => self.step = get_range_step(self.checks_range),
        }
    }

    /// Handles the response to [`ValidationStep::ReadLogRange`].
    pub fn handle_log_range(&mut self, range: RangeInclusive<i64>) {
        let (log_start, end_offset) = (Position::at(*range.start()), *range.end());
        match self.evidence {
            Evidence::Restart(_, MoveReason::Recreated) => self.finish_invalid(log_start, MoveReason::Recreated),
            _ if self.position.offset < log_start.offset => self.finish_invalid(log_start, MoveReason::Retention),
            Evidence::Restart(to, why) if to.offset < log_start.offset => self.finish_invalid(log_start, why),
            Evidence::Restart(to, why) => self.finish_invalid(to, why),
            // The high watermark of a new leader can be behind its log's end.
            Evidence::EpochMatches => self.step = ValidationStep::Finish(PositionCheck::Valid),
            _ if self.position.offset <= end_offset => self.step = ValidationStep::Finish(PositionCheck::Valid),
            // Fetched records no longer exist, and no epoch shows where the logs diverge.
            _ if self.history.has_fetched => self.finish_invalid(log_start, MoveReason::Truncated),
            _ if self.leader_epoch.is_none() => self.finish_invalid(Position::at(end_offset), MoveReason::Truncated),
            // A replaced leader's log can also be too short.
            _ => {
                self.evidence = Evidence::PastEnd(end_offset);
                self.step = ValidationStep::ReadHighestLeaderEpoch;
            }
        }
    }

    fn restart_at(&mut self, to: Position, why: MoveReason) {
        self.evidence = Evidence::Restart(to, why);
        self.step = ValidationStep::ReadLogRange;
    }

    fn finish_invalid(&mut self, to: Position, why: MoveReason) {
        self.step = ValidationStep::Finish(PositionCheck::Invalid { to, why });
    }
}

/// The step after a search that found no divergence.
fn get_range_step(checks_range: bool) -> ValidationStep {
    if checks_range { ValidationStep::ReadLogRange } else { ValidationStep::Finish(PositionCheck::Valid) }
}
