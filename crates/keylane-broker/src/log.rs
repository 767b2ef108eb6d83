//! One partition's log: its batches, leader epochs and producer state. It is independent of nodes and requests.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use keylane_wire::{Batch, WireError};

use crate::batch::{self, StoredBatch};
use crate::producers::Producers;

/// A record that ListOffsets found.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimestampOffset {
    pub(crate) offset: i64,
    pub(crate) timestamp_ms: i64,
}

#[derive(Debug, Clone)]
pub(crate) struct Log {
    batches: VecDeque<StoredBatch>,
    start_offset: i64,
    end_offset: i64,
    /// Each leader epoch with its first offset. Both ascend, and the last entry is the current epoch.
    epochs: Vec<(i32, i64)>,
    producers: Producers,
}

impl Default for Log {
    fn default() -> Self {
        let epochs = vec![(0, 0)];
        Self { batches: VecDeque::new(), start_offset: 0, end_offset: 0, epochs, producers: Producers::default() }
    }
}

impl Log {
    pub(crate) fn start_offset(&self) -> i64 {
        self.start_offset
    }

    pub(crate) fn end_offset(&self) -> i64 {
        self.end_offset
    }

    pub(crate) fn leader_epoch(&self) -> i32 {
        self.epochs.last().map_or(0, |&(epoch, _)| epoch)
    }

    /// Returns the bytes that the log counts against the memory limit.
    pub(crate) fn get_memory_bytes(&self) -> usize {
        self.batches.iter().map(|stored| batch::get_memory_bytes(&stored.bytes)).sum()
    }

    /// The base offset of this batch's earlier copy, if its producer has sent it before.
    pub(crate) fn find_duplicate(&self, batch: &Batch<'_>) -> Result<Option<i64>, ResponseError> {
        batch::get_sequence(batch).map_or(Ok(None), |sequence| self.producers.check_sequence(sequence))
    }

    /// Stores a copy at the end of the log, and returns its base offset.
    pub(crate) fn append(&mut self, batch: &Batch<'_>) -> i64 {
        let base_offset = self.end_offset;
        let stored = StoredBatch::new(batch, base_offset, self.leader_epoch());
        if let Some(sequence) = batch::get_sequence(batch) {
            self.producers.record_batch(sequence, base_offset);
        }
        self.end_offset = stored.next_offset;
        self.batches.push_back(stored);
        base_offset
    }

    /// Iterates from the batch that contains `offset`, or from the next batch if none does.
    pub(crate) fn iter_batches_from(&self, offset: i64) -> impl Iterator<Item = &Bytes> {
        self.batches.range(self.find_batch_index(offset)..).map(|stored| &stored.bytes)
    }

    fn find_batch_index(&self, offset: i64) -> usize {
        self.batches.partition_point(|stored| stored.next_offset <= offset)
    }

    /// The first record whose timestamp is at least `timestamp_ms`.
    pub(crate) fn find_timestamp(&self, timestamp_ms: i64) -> Result<Option<TimestampOffset>, WireError> {
        for stored in self.batches.iter().filter(|stored| stored.max_timestamp_ms >= timestamp_ms) {
            let (_, records) = stored.decode()?;
            let mut retained = records.iter().filter(|record| record.offset >= self.start_offset);
            if let Some(record) = retained.find(|record| record.timestamp_ms >= timestamp_ms) {
                return Ok(Some(TimestampOffset { offset: record.offset, timestamp_ms: record.timestamp_ms }));
            }
        }
        Ok(None)
    }

    pub(crate) fn max_timestamp_ms(&self) -> Option<i64> {
        self.batches.iter().map(|stored| stored.max_timestamp_ms).max()
    }

    /// Returns the leader epoch that wrote `offset`, or that will write it.
    pub(crate) fn find_epoch(&self, offset: i64) -> i32 {
        self.epochs.iter().rfind(|&&(_, first_offset)| first_offset <= offset).map_or(-1, |&(epoch, _)| epoch)
    }

    /// Returns the highest epoch that is not above `epoch`, and its end offset.
    pub(crate) fn find_epoch_end(&self, epoch: i32) -> Option<(i32, i64)> {
        if epoch == self.leader_epoch() {
            return Some((epoch, self.end_offset));
        }
        let next_index = self.epochs.iter().position(|&(known_epoch, _)| known_epoch > epoch).filter(|_| epoch >= 0)?;
        let floor_epoch = next_index.checked_sub(1).map_or(epoch, |index| self.epochs[index].0);
        Some((floor_epoch, self.epochs[next_index].1))
    }

    pub(crate) fn begin_epoch(&mut self) {
        let epoch = self.leader_epoch() + 1;
        self.epochs.retain(|&(_, first_offset)| first_offset < self.end_offset);
        self.epochs.push((epoch, self.end_offset));
    }

    /// Advances the start offset to `offset`, which must not exceed the end offset. Returns the bytes freed.
    pub(crate) fn delete_before(&mut self, offset: i64) -> usize {
        self.start_offset = self.start_offset.max(offset);
        let deleted_count = self.find_batch_index(self.start_offset);
        let freed_bytes =
            self.batches.drain(..deleted_count).map(|stored| batch::get_memory_bytes(&stored.bytes)).sum();
        let first_retained_offset = self.batches.front().map_or(self.end_offset, |stored| stored.base_offset);
        self.producers.retain(|base_offset| base_offset >= first_retained_offset);
        freed_bytes
    }

    /// Removes the batch that holds `offset` and all later ones, and begins a new epoch there.
    pub(crate) fn truncate(&mut self, offset: i64) {
        let removed = self.batches.split_off(self.find_batch_index(offset));
        let end_offset = removed.front().map_or(self.end_offset, |stored| stored.base_offset).min(offset).max(0);
        self.end_offset = end_offset;
        self.start_offset = self.start_offset.min(end_offset);
        self.producers.retain(|base_offset| base_offset < end_offset);
        self.begin_epoch();
    }

    /// Keeps only the newest record of each key. Records without a key, and tombstones, are kept.
    pub(crate) fn compact(&mut self) -> Result<(), WireError> {
        let mut latest_offsets = HashMap::new();
        for stored in &self.batches {
            let (buffer, records) = stored.decode()?;
            latest_offsets
                .extend(records.iter().filter_map(|record| Some((record.key(&buffer)?.to_vec(), record.offset))));
        }
        let mut compacted = VecDeque::new();
        for stored in &self.batches {
            compacted
                .extend(stored.retain(|key, offset| key.is_none_or(|key| latest_offsets.get(key) == Some(&offset)))?);
        }
        self.batches = compacted;
        Ok(())
    }
}
