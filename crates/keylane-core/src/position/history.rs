//! The leader epochs and the last batch that a consumer has read, for comparison with the leader's current log.

use super::EpochEnd;

/// A log diverges by a few leader elections at most.
const MAX_EPOCH_ENDS: usize = 16;

/// The read history of one partition.
#[derive(Clone, Debug, Default)]
pub struct ReadHistory {
    /// Whether the position came from fetched records, rather than from a commit or a seek.
    pub has_fetched: bool,
    /// The last batch read. It is needed only where no topic id identifies the log.
    pub last_batch: Option<BatchFingerprint>,
    epoch_ends: Vec<EpochEnd>,
}

impl ReadHistory {
    /// Records that a later epoch followed `end`.
    pub fn record_epoch_end(&mut self, end: EpochEnd) {
        if self.epoch_ends.len() == MAX_EPOCH_ENDS {
            self.epoch_ends.remove(0);
        }
        self.epoch_ends.push(end);
    }

    /// The end of the highest completely read epoch that is not above `epoch`.
    pub(super) fn find_epoch_end(&self, epoch: i32) -> Option<EpochEnd> {
        self.epoch_ends.iter().rfind(|end| end.epoch <= epoch).copied()
    }
}

/// The header fields that identify a record batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchFingerprint {
    /// The first offset that it covers.
    pub base_offset: i64,
    /// The offset after the last one that it covers.
    pub next_offset: i64,
    /// The epoch of the leader that wrote it.
    pub leader_epoch: i32,
    /// The highest timestamp of its records.
    pub max_timestamp_ms: i64,
    /// How many records it holds.
    pub record_count: i32,
    /// Its CRC. `None` for a transactional batch, whose header a log cleaner may rewrite without removing a record.
    pub checksum: Option<u32>,
}

impl BatchFingerprint {
    /// Whether `found`, the first batch that a fetch at `base_offset` returns now, belongs to another log.
    ///
    /// Compaction removes whole batches, or some records of a batch. It keeps a batch's offset range and epoch.
    pub(super) fn conflicts_with(&self, found: &Self) -> bool {
        if found.base_offset >= self.next_offset {
            return false;
        }
        let has_other_content = match (found.checksum, self.checksum) {
            (Some(found_checksum), Some(checksum)) => found_checksum != checksum,
            _ => false,
        };
        found.base_offset != self.base_offset
            || found.next_offset != self.next_offset
            || found.leader_epoch != self.leader_epoch
            || found.max_timestamp_ms > self.max_timestamp_ms
            || (found.record_count >= self.record_count && has_other_content)
    }
}
