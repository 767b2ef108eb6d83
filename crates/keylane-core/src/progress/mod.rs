//! The progress map: which records above a committed offset are finished. It is stored in the commit's metadata.
//!
//! A record below the frontier is finished, unless it is in `listed` or its lane has an entry at or before it.

mod codec;
pub(crate) mod size;
#[cfg(test)]
mod tests;

pub use self::codec::MapError;
#[cfg(fuzzing)]
pub use self::codec::check_any_body;
use crate::{LaneKey, OrderMode, TopicPartition};

/// The default of the broker's `offset.metadata.max.bytes`, which counts characters.
pub const DEFAULT_LIMIT_CHARS: usize = 4096;

/// A snapshot of one partition's unfinished records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProgressMap {
    /// The lowest unfinished offset, or `frontier` if there is none.
    pub committed: i64,
    /// No record at or above this offset has started.
    pub frontier: i64,
    /// The leader epoch of the record before the frontier.
    pub leader_epoch: Option<i32>,
    /// The order mode that produced the lane keys in `entries`.
    pub order: OrderMode,
    /// The number of unfinished records below `frontier`. It is used only for reporting.
    pub unfinished: u64,
    /// Unfinished offsets, ascending.
    pub listed: Vec<i64>,
    /// Lanes that are unfinished from some offset on.
    pub entries: Vec<Entry>,
}

/// A lane whose records are all unfinished from `offset` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The lane.
    pub lane: LaneKey,
    /// Its first unfinished offset.
    pub offset: i64,
    /// The number of failed attempts of the record at `offset`.
    pub attempts: u32,
}

/// A hash that binds a map to one partition of one topic in one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// Computes the fingerprint of `partition` in the cluster `cluster_id`.
    ///
    /// The topic id is excluded: a broker upgrade assigns ids to existing topics, and deleting a topic deletes its
    /// commits anyway.
    pub fn new(cluster_id: &str, partition: &TopicPartition) -> Self {
        let name = format!("{cluster_id}/{}/{}", partition.topic, partition.partition);
        Self(xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
    }
}

impl ProgressMap {
    /// Returns the map of a partition in which no record at or above `offset` is finished.
    pub fn empty(offset: i64, order: OrderMode) -> Self {
        let (listed, entries) = (Vec::new(), Vec::new());
        Self { committed: offset, frontier: offset, leader_epoch: None, order, unfinished: 0, listed, entries }
    }

    /// Returns a copy in which every record at or above `frontier` is unfinished.
    pub fn truncate_at(&self, frontier: i64) -> Self {
        let frontier = frontier.min(self.frontier);
        let committed = self.committed.min(frontier);
        Self {
            committed,
            frontier,
            unfinished: self.unfinished.min((frontier - committed) as u64),
            listed: self.listed.iter().copied().filter(|&offset| offset < frontier).collect(),
            entries: self.entries.iter().copied().filter(|entry| entry.offset < frontier).collect(),
            ..*self
        }
    }

    /// Returns the number of unfinished records in a log that ends at `end_offset`. Consumer lag is higher than this
    /// when a held lane keeps the committed offset back.
    pub fn count_remaining_records(&self, end_offset: i64) -> u64 {
        self.unfinished + (end_offset - self.frontier).max(0) as u64
    }

    /// The offset at which the main read resumes. Catch-up reads fetch the lanes in `entries`.
    pub fn resume_offset(&self) -> i64 {
        self.listed.first().copied().unwrap_or(self.frontier)
    }

    /// Whether the record at `offset`, which belongs to `lane`, is finished.
    pub fn is_finished(&self, offset: i64, lane: LaneKey) -> bool {
        offset < self.frontier
            && self.listed.binary_search(&offset).is_err()
            && !self.entries.iter().any(|entry| entry.lane == lane && entry.offset <= offset)
    }
}
