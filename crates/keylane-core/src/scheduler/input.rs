//! The records that the caller supplies. The scheduler reads nothing itself: it returns a [`ReadRequest`].

use std::fmt;
use std::ops::Range;

use super::types::{PartitionHandle, ReadKind};
use crate::LaneKey;

/// A request for the segment that begins at or shortly before `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    /// The partition to read.
    pub partition: PartitionHandle,
    /// Which of its reads needs the segment.
    pub kind: ReadKind,
    /// The first offset that is needed.
    pub offset: i64,
}

/// One record to add to a lane.
#[derive(Clone, Debug)]
pub struct InputRecord<P> {
    /// Its offset.
    pub offset: i64,
    /// Its lane.
    pub lane: LaneKey,
    /// Its memory use in bytes.
    pub size: u32,
    /// The caller's handle to it.
    pub payload: P,
}

/// Records in offset order. An implementation can compute lanes and payloads on demand.
pub trait RecordList<P>: Send {
    /// Returns the number of records.
    fn get_record_count(&self) -> usize;
    /// Returns the sum of the records' sizes.
    fn get_total_bytes(&self) -> usize;
    /// Returns the offset of the record at `index`.
    fn get_offset(&self, index: usize) -> i64;
    /// Returns the lane of the record at `index`.
    fn get_lane(&self, index: usize) -> LaneKey;
    /// Returns the record at `index`.
    fn get_record(&self, index: usize) -> InputRecord<P>;
    /// Appends the records in `indexes` to `records`.
    fn append_records(&self, indexes: Range<usize>, records: &mut Vec<InputRecord<P>>) {
        records.extend(indexes.map(|index| self.get_record(index)));
    }
    /// Appends the payloads of the records in `indexes` to `payloads`.
    fn append_payloads(&self, indexes: Range<usize>, payloads: &mut Vec<P>);
    /// Whether `detach` was called. A payload from `append_payloads` would then keep all the records alive.
    fn is_detached(&self) -> bool {
        false
    }
    /// Stops referencing any buffer that also holds other records.
    fn detach(&mut self) {}
}

impl<P: Clone + Send> RecordList<P> for Vec<InputRecord<P>> {
    fn get_record_count(&self) -> usize {
        self.len()
    }

    fn get_total_bytes(&self) -> usize {
        self.iter().map(|record| record.size as usize).sum()
    }

    fn get_offset(&self, index: usize) -> i64 {
        self[index].offset
    }

    fn get_lane(&self, index: usize) -> LaneKey {
        self[index].lane
    }

    fn get_record(&self, index: usize) -> InputRecord<P> {
        self[index].clone()
    }

    fn append_payloads(&self, indexes: Range<usize>, payloads: &mut Vec<P>) {
        payloads.extend(self[indexes].iter().map(|record| record.payload.clone()));
    }
}

/// Every record of a partition in an offset range.
pub struct Segment<P> {
    /// The range. Its first and last offsets need not have a record.
    pub offsets: Range<i64>,
    /// The records.
    pub records: Box<dyn RecordList<P>>,
    /// The epoch of the leader that wrote them.
    pub leader_epoch: Option<i32>,
}

impl<P> fmt::Debug for Segment<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment").field("offsets", &self.offsets).finish_non_exhaustive()
    }
}

/// The records of the main read's last segment that have not been admitted.
pub(super) struct PendingRecords<P> {
    pub records: Box<dyn RecordList<P>>,
    /// The indexes in `records` that are pending.
    pub indexes: Range<usize>,
    pub end_offset: i64,
    /// The size of the whole segment, because its records share one buffer.
    pub bytes: usize,
}

impl<P> PendingRecords<P> {
    /// The records of `segment` at or above `start_offset`.
    pub(super) fn new(Segment { records, offsets, .. }: Segment<P>, start_offset: i64) -> Self {
        let (count, bytes) = (records.get_record_count(), records.get_total_bytes());
        let first_index = (0..count).find(|&index| records.get_offset(index) >= start_offset).unwrap_or(count);
        Self { records, indexes: first_index..count, end_offset: offsets.end, bytes }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<InputRecord<P>> {
        self.indexes.next().map(|index| self.records.get_record(index))
    }
}
