//! The model of one partition: its log, and which of its records are finished.

use std::collections::{BTreeMap, BTreeSet};

use crate::progress::{Fingerprint, ProgressMap};
use crate::scheduler::{InputRecord, ReadRequest, Segment};
use crate::{LaneKey, OrderMode, TopicPartition};

pub(super) const RECORD_BYTES: u32 = 100;

pub(super) struct PartitionModel {
    order: OrderMode,
    /// Offset to key. Offsets have gaps.
    pub log: BTreeMap<i64, u64>,
    pub end_offset: i64,
    /// The offsets that must not run again, now and as of the last commit.
    pub finished: BTreeSet<i64>,
    finished_at_commit: BTreeSet<i64>,
    commit: (i64, String),
    /// Lanes with an abandoned call.
    pub occupied_lanes: Vec<LaneKey>,
}

fn get_fingerprint() -> Fingerprint {
    Fingerprint::new("cluster", &TopicPartition::new("orders", 0))
}

impl PartitionModel {
    pub(super) fn new(random: &mut fastrand::Rng, order: OrderMode, key_count: u64, max_end_offset: i64) -> Self {
        let end_offset = random.i64(1..max_end_offset);
        let mut log = BTreeMap::new();
        for offset in 0..end_offset {
            if random.u8(..10) > 0 {
                log.insert(offset, if random.u8(..4) == 0 { 0 } else { random.u64(..key_count) });
            }
        }
        let (finished, finished_at_commit, commit, occupied_lanes) = Default::default();
        Self { order, log, end_offset, finished, finished_at_commit, commit, occupied_lanes }
    }

    pub(super) fn get_lane(&self, offset: i64, key: u64) -> LaneKey {
        match self.order {
            OrderMode::Key if key == 1 => LaneKey::NullKey,
            OrderMode::Key => LaneKey::Key(key),
            OrderMode::Partition => LaneKey::Partition,
            OrderMode::None => LaneKey::Transient(offset as u64),
            OrderMode::Custom => LaneKey::Transient(key),
        }
    }

    pub(super) fn read_segment(&self, read: ReadRequest, random: &mut fastrand::Rng) -> Segment<i64> {
        let start_offset = (read.offset - random.i64(0..5)).max(0);
        let end_offset = (read.offset + random.i64(1..200)).min(self.end_offset);
        let to_record = |(&offset, &key)| InputRecord {
            offset,
            lane: self.get_lane(offset, key),
            size: RECORD_BYTES,
            payload: offset,
        };
        let records: Vec<_> = self.log.range(start_offset..end_offset).map(to_record).collect();
        Segment { offsets: start_offset..end_offset, records: Box::new(records), leader_epoch: Some(1) }
    }

    /// Asserts that the record at `offset` may run or be dead-lettered now.
    pub(super) fn assert_is_next(&self, offset: i64) {
        assert!(!self.finished.contains(&offset), "offset {offset} ran again");
        // Compaction may have removed it from the log after it was read.
        let Some(&key) = self.log.get(&offset) else { return };
        let lane = self.get_lane(offset, key);
        let mut earlier = self.log.range(..offset).filter(|&(&at, &other)| self.get_lane(at, other) == lane);
        assert!(earlier.all(|(at, _)| self.finished.contains(at)), "offset {offset} overtook its lane");
    }

    /// Asserts that `map` describes exactly the finished records, and stores it.
    pub(super) fn commit(&mut self, map: &ProgressMap, limit_chars: usize) {
        let text = map.encode(get_fingerprint(), usize::MAX);
        assert!(text.len() <= limit_chars, "a map of {} characters does not fit", text.len());
        for (&offset, &key) in &self.log {
            let lane = self.get_lane(offset, key);
            let is_in_entry = map.entries.iter().any(|entry| entry.lane == lane && entry.offset <= offset);
            let is_finished = offset < map.frontier && !is_in_entry && map.listed.binary_search(&offset).is_err();
            assert_eq!(is_finished, self.finished.contains(&offset), "the map is wrong about offset {offset}");
            assert!(is_finished || offset >= map.committed);
        }
        self.commit = (map.committed, text);
        self.finished_at_commit = self.finished.clone();
    }

    /// Forgets what was not committed, and returns the committed map.
    pub(super) fn restore_commit(&mut self) -> ProgressMap {
        self.finished = self.finished_at_commit.clone();
        let map = ProgressMap::decode(&self.commit.1, self.commit.0, get_fingerprint()).unwrap();
        map.unwrap_or(ProgressMap::empty(self.commit.0, self.order))
    }
}
