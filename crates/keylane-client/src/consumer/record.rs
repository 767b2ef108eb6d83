//! The results of a poll. Records share the buffer of their batch, so returning one allocates nothing.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use keylane_core::TopicPartition;
use keylane_wire::{Headers, RecordView};
use parking_lot::Mutex;

use crate::fetch::DecodedBatch;
use crate::{MoveReason, Position};

/// Records that were decoded together.
#[derive(Debug)]
pub(super) struct RecordBlock {
    pub(super) partition: TopicPartition,
    pub(super) decoded: DecodedBatch,
    pub(super) views: Vec<RecordView>,
    /// The partition's generation when this was decoded. A seek or a new assignment starts a new generation.
    pub(super) generation: u64,
    /// The position before the first record.
    start: Position,
    /// The program references no record below this index.
    first_referenced_index: AtomicUsize,
}

/// Consecutive records of one block. The range is never empty.
#[derive(Debug)]
pub(super) struct RecordSlice {
    pub(super) block: Arc<RecordBlock>,
    pub(super) range: Range<usize>,
}

impl RecordSlice {
    pub(super) fn get_start_position(&self) -> Position {
        self.block.get_position_before(self.range.start)
    }
}

/// The slices that remained in a dropped [`Records`], until the consumer restores them.
pub(super) type ReturnedSlices = Arc<Mutex<Vec<RecordSlice>>>;

impl RecordBlock {
    pub(super) fn new(
        partition: TopicPartition,
        generation: u64,
        start: Position,
        decoded: DecodedBatch,
        views: Vec<RecordView>,
    ) -> Self {
        Self { partition, decoded, views, generation, start, first_referenced_index: AtomicUsize::new(0) }
    }

    /// A block with a copy of the record at `index`, which shares no buffer with this one.
    pub(super) fn copy_record(&self, index: usize) -> Self {
        let (bytes, view) = self.views[index].copy_out(&self.decoded.buffer);
        let next_offset = self.get_position_after(index + 1).offset;
        let decoded = DecodedBatch { buffer: bytes.into(), next_offset, create_times: Vec::new(), ..self.decoded };
        Self::new(self.partition.clone(), self.generation, self.get_position_before(index), decoded, vec![view])
    }

    #[inline]
    pub(super) fn set_first_referenced_index(&self, index: usize) {
        self.first_referenced_index.store(index, Ordering::Relaxed);
    }

    pub(super) fn get_first_referenced_position(&self) -> Position {
        self.get_position_before(self.first_referenced_index.load(Ordering::Relaxed))
    }

    fn get_position_before(&self, index: usize) -> Position {
        if index == 0 { self.start } else { self.get_position_after(index) }
    }

    /// The position after the first `count` records. After the last record, it also skips control records and gaps.
    #[inline]
    pub(super) fn get_position_after(&self, count: usize) -> Position {
        let offset = if count < self.views.len() { self.views[count - 1].offset + 1 } else { self.decoded.next_offset };
        Position::new(offset, self.decoded.leader_epoch)
    }
}

/// One record. Automatic commits count it as finished once it and all its clones are dropped.
#[derive(Clone)]
pub struct Record {
    pub(super) block: Arc<RecordBlock>,
    pub(super) index: usize,
}

impl Record {
    #[inline]
    fn get_view(&self) -> &RecordView {
        &self.block.views[self.index]
    }

    /// Its topic and partition.
    #[inline]
    pub fn partition(&self) -> &TopicPartition {
        &self.block.partition
    }

    /// Its offset in the partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.get_view().offset
    }

    /// Milliseconds since the Unix epoch, or -1 for none.
    #[inline]
    pub fn timestamp_ms(&self) -> i64 {
        self.get_view().timestamp_ms
    }

    /// Whether the timestamp is the broker's rather than the producer's.
    pub fn is_log_append_time(&self) -> bool {
        self.block.decoded.log_append_time
    }

    /// The key; `None` is a null key, which differs from an empty one.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.get_view().key(&self.block.decoded.buffer)
    }

    /// The value; `None` is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.get_view().value(&self.block.decoded.buffer)
    }

    /// The value as shared bytes, with no copy.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.get_view().value_range().map(|range| self.block.decoded.buffer.slice(range))
    }

    /// The headers in their order. Names may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'_> {
        self.get_view().headers(&self.block.decoded.buffer)
    }

    /// The position to commit once this record and all before it are finished. It has this record's leader epoch.
    pub fn next_position(&self) -> Position {
        self.block.get_position_after(self.index + 1)
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Record({} at offset {})", self.partition(), self.offset())
    }
}

/// An event that a poll reports instead of records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// These partitions were assigned. None of their records has been returned yet, so the caller can seek now.
    Assigned(Vec<TopicPartition>),
    /// The next poll revokes these partitions, so they must be committed before it.
    Revoking(Vec<TopicPartition>),
    /// These partitions are no longer owned, and cannot be committed.
    Lost(Vec<TopicPartition>),
    /// A position was no longer in the log, and was reset.
    Moved {
        /// The partition.
        partition: TopicPartition,
        /// The offset before the reset.
        from: i64,
        /// The offset at which reading continues.
        to: i64,
        /// What happened to the log.
        reason: MoveReason,
    },
}

/// The result of one poll: records, a change, or nothing. Each partition's records are in offset order.
///
/// Records that are still in it when it is dropped are returned again by a later poll.
#[derive(Debug, Default)]
pub struct Records {
    /// In reverse order, so that iterating pops from the end.
    slices: Vec<RecordSlice>,
    returned: Option<ReturnedSlices>,
    change: Option<Change>,
}

impl Records {
    pub(super) fn new(mut slices: Vec<RecordSlice>, returned: ReturnedSlices) -> Self {
        slices.reverse();
        Records { slices, returned: Some(returned), change: None }
    }

    /// The change that this poll reports instead of records.
    pub fn change(&self) -> Option<&Change> {
        self.change.as_ref()
    }

    /// Whether no record is left.
    pub fn is_empty(&self) -> bool {
        self.slices.is_empty()
    }
}

impl From<Change> for Records {
    fn from(change: Change) -> Self {
        Records { slices: Vec::new(), returned: None, change: Some(change) }
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        if let Some(returned) = &self.returned
            && !self.slices.is_empty()
        {
            returned.lock().append(&mut self.slices);
        }
    }
}

impl Iterator for Records {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        let RecordSlice { block, range } = self.slices.last_mut()?;
        let index = range.next()?;
        let block = if range.start < range.end { block.clone() } else { self.slices.pop()?.block };
        Some(Record { block, index })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.slices.iter().map(|slice| slice.range.len()).sum();
        (count, Some(count))
    }
}

impl ExactSizeIterator for Records {}
