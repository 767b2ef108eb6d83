//! Lanes, and the arena that stores the lanes and records of all of a listener's partitions.

use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use crate::LaneKey;
use crate::scheduler::input::InputRecord;
use crate::scheduler::types::{EvictionReason, LaneId, ReadKind};

/// A record in memory: one node of its lane's linked list.
#[derive(Debug)]
#[repr(align(32))]
pub(crate) struct RecordNode<P> {
    pub offset: i64,
    pub size: u32,
    next_index: u32,
    pub payload: P,
}

/// Records that run one after another. A lane exists only while it has unfinished records or is occupied.
/// It fills exactly one cache line.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Lane {
    pub key: LaneKey,
    head_index: u32,
    tail_index: u32,
    /// The number of records in memory.
    pub len: u32,
    /// How many of the first records have been dispatched and have no outcome yet.
    pub in_flight_count: u32,
    pub bytes: usize,
    /// Whether the progress map has an entry for this lane, instead of listing its offsets.
    pub is_entry: bool,
    /// Whether it is in a ready queue.
    pub is_ready: bool,
    /// Whether its next record waits for a commit of the previous one.
    pub is_awaiting_commit: bool,
    /// Calls that were cancelled and still execute. The lane starts no record until they end.
    pub abandoned_call_count: u32,
    pub parked: Option<Box<ParkedRange>>,
    pub failure: Option<Box<FailureState>>,
}

/// The records of a lane that were dropped from memory.
#[derive(Debug)]
pub(crate) struct ParkedRange {
    /// The lane's records at or above this offset must be read again.
    pub start_offset: i64,
    /// How many of them this assignment has seen.
    pub record_count: u64,
}

/// The retry state of a lane whose first record has failed.
#[derive(Debug, Default)]
pub(crate) struct FailureState {
    /// The state is cleared when this offset is finished. It is above the lane's head only if a whole batch failed or
    /// the lane is being evicted.
    pub last_offset: i64,
    pub attempts: u32,
    pub wait: Wait,
    pub is_held: bool,
    /// The largest batch that these records may join, while a failing batch is being split.
    pub max_batch_size: Option<u32>,
    pub error: Option<Arc<str>>,
    /// Set by an operator's action, which applies to the first record only.
    pub head_eviction: Option<EvictionReason>,
    /// When the record first and last failed under this assignment.
    pub first_failed_at: Option<Instant>,
    pub last_failed_at: Option<Instant>,
    pub eviction: Option<PendingEviction>,
    /// Whether the lane has been evicted, and has had no success since.
    pub was_evicted: bool,
}

/// A request to dead-letter a lane's records below `end_offset`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PendingEviction {
    pub reason: EvictionReason,
    pub end_offset: i64,
}

/// What a failed lane waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    #[default]
    None,
    Until(Instant),
    BreakerClose,
}

impl Lane {
    fn new(key: LaneKey) -> Self {
        Self {
            key,
            head_index: 0,
            tail_index: 0,
            len: 0,
            in_flight_count: 0,
            bytes: 0,
            is_entry: false,
            is_ready: false,
            is_awaiting_commit: false,
            abandoned_call_count: 0,
            parked: None,
            failure: None,
        }
    }

    /// The read that supplies the lane's records.
    #[inline]
    pub(crate) fn get_read_kind(&self) -> ReadKind {
        if self.parked.is_some() { ReadKind::CatchUp } else { ReadKind::Main }
    }

    /// Whether the lane must neither start a record nor be removed.
    #[inline]
    pub(crate) fn is_occupied(&self) -> bool {
        self.in_flight_count > 0 || self.is_awaiting_commit || self.abandoned_call_count > 0
    }

    #[inline]
    pub(crate) fn get_wait(&self) -> Wait {
        self.failure.as_ref().map_or(Wait::None, |failure| failure.wait)
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.get_wait() != Wait::None
    }

    pub(crate) fn get_attempts(&self) -> u32 {
        self.failure.as_ref().map_or(0, |failure| failure.attempts)
    }

    /// The number of unfinished records that this assignment has seen, in memory or parked.
    pub(crate) fn count_backlog(&self) -> u64 {
        u64::from(self.len) + self.parked.as_ref().map_or(0, |parked| parked.record_count)
    }
}

/// The lanes and records of all partitions.
///
/// Cloning or dropping a payload is an atomic operation, which waits for all earlier cache misses. The loops that change
/// lanes miss the cache often, so payloads are created and dropped in separate loops.
///
/// It is shared by all partitions, so that its size follows the records in memory and not the partition count.
#[derive(Debug)]
pub(crate) struct LaneArena<P> {
    pub lanes: Vec<Lane>,
    /// Reusing a lane in place is measurably faster than moving a new one into a slab.
    pub free_lanes: Vec<LaneId>,
    pub nodes: Slab<RecordNode<P>>,
    /// The payloads of finished records, which the scheduler drops together.
    pub finished_payloads: Vec<P>,
    /// The sizes of the records in memory, by their lane's read.
    pub bytes: [usize; 2],
}

impl<P> LaneArena<P> {
    pub(crate) fn new() -> Self {
        Self {
            lanes: Vec::new(),
            free_lanes: Vec::new(),
            nodes: Slab::new(),
            finished_payloads: Vec::new(),
            bytes: [0; 2],
        }
    }

    #[inline(always)]
    pub(super) fn allocate_lane(&mut self, key: LaneKey) -> LaneId {
        if let Some(id) = self.free_lanes.pop() {
            self.get_lane_mut(id).key = key;
            return id;
        }
        self.lanes.push(Lane::new(key));
        self.lanes.len() as LaneId - 1
    }

    /// Frees a lane that has no records in memory.
    #[inline(always)]
    pub(super) fn free_lane(&mut self, id: LaneId) {
        *self.get_lane_mut(id) = Lane::new(LaneKey::NullKey);
        self.free_lanes.push(id);
    }

    #[inline]
    pub(crate) fn get_lane(&self, id: LaneId) -> &Lane {
        &self.lanes[id as usize]
    }

    #[inline]
    pub(crate) fn get_lane_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id as usize]
    }

    /// The lane's records in memory, in offset order.
    #[inline]
    pub(crate) fn iter_records(&self, id: LaneId) -> impl Iterator<Item = &RecordNode<P>> {
        let lane = self.get_lane(id);
        let mut index = lane.head_index;
        (0..lane.len).map(move |_| {
            let node = &self.nodes[index as usize];
            index = node.next_index;
            node
        })
    }

    /// The lane's first unfinished offset, in memory or parked.
    pub(crate) fn get_head_offset(&self, id: LaneId) -> Option<i64> {
        match self.iter_records(id).next() {
            Some(node) => Some(node.offset),
            None => self.get_lane(id).parked.as_ref().map(|parked| parked.start_offset),
        }
    }

    #[inline(always)]
    pub(super) fn push_record(&mut self, id: LaneId, record: InputRecord<P>) {
        let InputRecord { offset, size, payload, .. } = record;
        let index = self.nodes.insert(RecordNode { offset, size, next_index: 0, payload }) as u32;
        let lane = &mut self.lanes[id as usize];
        if lane.len == 0 {
            lane.head_index = index;
        } else {
            self.nodes[lane.tail_index as usize].next_index = index;
        }
        lane.tail_index = index;
        lane.len += 1;
        lane.bytes += size as usize;
        self.bytes[lane.get_read_kind()] += size as usize;
    }

    /// Removes the lane's first record, and returns its offset and size.
    #[inline(always)]
    pub(super) fn pop_record(&mut self, id: LaneId) -> (i64, usize) {
        let lane = &mut self.lanes[id as usize];
        let node = self.nodes.remove(lane.head_index as usize);
        lane.head_index = node.next_index;
        lane.len -= 1;
        lane.bytes -= node.size as usize;
        self.bytes[lane.get_read_kind()] -= node.size as usize;
        self.finished_payloads.push(node.payload);
        (node.offset, node.size as usize)
    }

    /// Drops all but the lane's first `len` records.
    pub(super) fn truncate_lane(&mut self, id: LaneId, len: u32) {
        let lane = &mut self.lanes[id as usize];
        let mut index = lane.head_index;
        for _ in 0..len.min(lane.len) {
            lane.tail_index = index;
            index = self.nodes[index as usize].next_index;
        }
        while lane.len > len {
            let node = self.nodes.remove(index as usize);
            index = node.next_index;
            lane.len -= 1;
            lane.bytes -= node.size as usize;
            self.bytes[lane.get_read_kind()] -= node.size as usize;
        }
    }
}
