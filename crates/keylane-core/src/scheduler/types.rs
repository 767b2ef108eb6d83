//! The scheduler's settings, handles and failure types.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use crate::{OrderMode, Retry};

/// The settings of one listener's scheduler.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How records are grouped into lanes.
    pub order: OrderMode,
    /// The retry schedule.
    pub retry: Retry,
    /// What happens to a record that has no attempts left.
    pub on_exhausted: ExhaustedAction,
    /// Whether the circuit breaker is enabled.
    pub uses_breaker: bool,
    /// Whether a lane waits for a commit after each record.
    pub commits_each_record: bool,
    /// The memory limit for records in lanes. Parked lanes get an additional third of it.
    pub lane_bytes: usize,
}

/// What happens to a record that has no attempts left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExhaustedAction {
    /// The caller writes a dead letter and then removes the record.
    DeadLetter,
    /// The lane waits, and the record is retried once a minute.
    Hold,
    /// The caller removes the record.
    Skip,
    /// The lane is held, and the caller stops the app.
    Stop,
}

/// The two reads of a partition. It indexes arrays that have one element per read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadKind {
    /// The read that sees every record first.
    Main,
    /// The read that refills parked lanes.
    CatchUp,
}

impl ReadKind {
    /// Both reads, in index order.
    pub const ALL: [Self; 2] = [Self::Main, Self::CatchUp];
}

impl<T> Index<ReadKind> for [T; 2] {
    type Output = T;

    #[inline]
    fn index(&self, kind: ReadKind) -> &T {
        &self.as_slice()[kind as usize]
    }
}

impl<T> IndexMut<ReadKind> for [T; 2] {
    #[inline]
    fn index_mut(&mut self, kind: ReadKind) -> &mut T {
        &mut self.as_mut_slice()[kind as usize]
    }
}

/// Identifies one assignment of one partition. After the partition is removed, calls with its handle have no effect,
/// even if the same partition is added again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartitionHandle {
    pub(super) index: u32,
    pub(super) generation: u32,
}

/// The index of a lane in the arena. It is reused after the lane becomes empty.
pub(super) type LaneId = u32;

/// Identifies the lane of in-flight records. It is valid until all of them are finished, removed or released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LaneHandle {
    /// The lane's partition.
    pub partition: PartitionHandle,
    pub(super) id: LaneId,
}

impl LaneHandle {
    const INLINE_ID: LaneId = LaneId::MAX;

    /// The handle for records that run in offset order without entering lanes.
    pub(super) fn new_inline(partition: PartitionHandle) -> Self {
        Self { partition, id: Self::INLINE_ID }
    }

    /// Whether the records run in offset order without entering lanes.
    #[inline]
    pub fn is_inline(self) -> bool {
        self.id == Self::INLINE_ID
    }
}

/// Describes a failed call.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Whether a retry can succeed.
    pub kind: FaultKind,
    /// A delay that replaces the backoff.
    pub retry_after: Option<Duration>,
    /// How many records the failure applies to: 1, or the size of a batch that failed as a whole.
    pub record_count: u32,
    /// The error text, for the status and for dead letters.
    pub message: Arc<str>,
}

/// Whether a retry can succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Another attempt may succeed.
    Transient,
    /// No attempt will succeed.
    Permanent,
    /// The downstream is unavailable, so the call does not count as an attempt.
    Outage,
}

/// What happens to a record after a failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryDecision {
    /// It is retried after this delay.
    Retry(Duration),
    /// It waits until the circuit breaker closes, or until it is used as a probe.
    Suspend,
    /// It is retried in a smaller batch.
    Split,
    /// It has no attempts left.
    Exhausted(ExhaustedAction),
}

/// What an operator requests for a failed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorAction {
    /// End its backoff.
    Retry,
    /// Write it to the dead-letter topic.
    DeadLetter,
    /// Count it as finished.
    Skip,
}

/// Why records leave a lane without a successful call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionReason {
    /// An operator requested [`OperatorAction::Skip`].
    OperatorSkip,
    /// An operator requested [`OperatorAction::DeadLetter`].
    OperatorDeadLetter,
    /// The topic's retention is about to delete them.
    Retention,
    /// Held lanes leave their partition no room to admit records.
    Stall,
}

/// Why a partition admits no more records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// A lane has so many records queued that reading ahead would gain nothing.
    LongLane,
    /// Its share of the buffer is full of records that cannot be parked.
    BufferFull,
    /// The progress map cannot describe more unfinished records.
    MapFull,
}
