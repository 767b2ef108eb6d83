//! One partition's unfinished records, in their lanes.
//!
//! Invariant: a record below the frontier is finished unless a lane has it, in memory or parked, or the inherited
//! progress map lists it. Gaps in the log therefore need no handling. The ledger only records changes; the scheduler
//! decides when to admit, park or retry.

mod arena;
#[cfg(test)]
mod invariants;
mod lane_table;
mod map_planner;
mod parked;
mod position;

pub(super) use self::arena::{FailureState, Lane, LaneArena, PendingEviction, Wait};
use self::lane_table::LaneTable;
use self::map_planner::MapPlanner;
pub(super) use self::parked::CatchUpBudget;
use self::parked::ParkedLanes;
use self::position::ReadPosition;
use super::input::{InputRecord, Segment};
use super::types::{LaneId, ReadKind};
use crate::progress::ProgressMap;
use crate::{LaneKey, OrderMode};

/// Admission pauses when a lane reaches this length, and resumes at half of it.
pub(super) const LONG_LANE_RECORDS: u32 = 2048;

#[derive(Debug)]
pub(super) struct Ledger {
    pub lanes: LaneTable,
    pub parked: ParkedLanes,
    pub position: ReadPosition,
    pub map: MapPlanner,
    /// The size of the records in lanes that are not parked.
    pub bytes: usize,
    /// The last lane to grow to `LONG_LANE_RECORDS` without having failed, until it has shrunk to half of that.
    pub long_lane: Option<LaneId>,
}

impl Ledger {
    /// Resumes from `map`. `commit_epoch` is the epoch of the record before the committed offset.
    pub(super) fn new<P>(arena: &mut LaneArena<P>, map: &ProgressMap, commit_epoch: Option<i32>, seed: u64) -> Self {
        let mut ledger = Self {
            lanes: LaneTable::new(seed),
            parked: ParkedLanes::default(),
            position: ReadPosition::new(map, commit_epoch),
            map: MapPlanner::new(map),
            bytes: 0,
            long_lane: None,
        };
        for entry in &map.entries {
            let id = ledger.lanes.find_or_insert(arena, entry.lane);
            ledger.parked.insert(arena, id, entry.offset);
            let lane = arena.get_lane_mut(id);
            ledger.map.convert_to_entry(lane);
            if entry.attempts > 0 {
                let failure =
                    FailureState { last_offset: entry.offset, attempts: entry.attempts, ..Default::default() };
                lane.failure = Some(Box::new(failure));
            }
        }
        if !ledger.parked.is_empty() {
            ledger.parked.record_count = map.unfinished.saturating_sub(map.listed.len() as u64);
        }
        ledger
    }

    /// Frees the partition's lanes and records in `arena`.
    pub(super) fn free_lanes<P>(self, arena: &mut LaneArena<P>) {
        for id in self.lanes.iter() {
            arena.truncate_lane(id, 0);
            arena.free_lane(id);
        }
    }

    /// Adds the main read's next record to its lane.
    #[inline(always)]
    pub(super) fn admit_record<P>(&mut self, arena: &mut LaneArena<P>, record: InputRecord<P>) {
        if !self.position.pass_record(record.offset) {
            return;
        }
        let id = self.lanes.find_or_insert(arena, record.lane);
        let lane = arena.get_lane_mut(id);
        if let Some(parked) = &mut lane.parked {
            parked.record_count += 1;
            self.parked.record_count += 1;
            return;
        }
        self.map.listed_count += u64::from(!lane.is_entry);
        self.bytes += record.size as usize;
        if lane.len + 1 == LONG_LANE_RECORDS && lane.failure.is_none() {
            self.long_lane = Some(id);
        }
        arena.push_record(id, record);
        self.update_lane(arena, id);
    }

    /// Adds the main read's next record, whose call has started, to a new lane.
    pub(super) fn admit_running_record<P>(&mut self, arena: &mut LaneArena<P>, record: InputRecord<P>) -> LaneId {
        debug_assert!(self.lanes.find(arena, record.lane).is_none());
        let id = self.lanes.find_or_insert(arena, record.lane);
        arena.get_lane_mut(id).in_flight_count = 1;
        self.admit_record(arena, record);
        id
    }

    /// Removes the lane's first `count` records, which are in flight.
    #[inline]
    pub(super) fn finish_records<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId, count: usize) {
        for _ in 0..count {
            let (offset, size) = arena.pop_record(id);
            let lane = arena.get_lane_mut(id);
            lane.in_flight_count -= 1;
            lane.failure.take_if(|failure| failure.last_offset <= offset);
            self.map.listed_count -= u64::from(!lane.is_entry);
            if lane.parked.is_none() {
                self.bytes -= size;
            }
        }
        self.long_lane.take_if(|long_lane| *long_lane == id && arena.get_lane(id).len < LONG_LANE_RECORDS / 2);
        self.update_lane(arena, id);
    }

    /// Makes the lane's last `count` in-flight records wait again. If the lane becomes ready, it is the next to run.
    pub(super) fn release_records<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId, count: usize) {
        arena.get_lane_mut(id).in_flight_count -= count as u32;
        self.update_lane(arena, id);
        self.lanes.move_last_to_front(id);
    }

    pub(super) fn occupy_lane<P>(&mut self, arena: &mut LaneArena<P>, key: LaneKey) {
        let id = self.lanes.find_or_insert(arena, key);
        arena.get_lane_mut(id).abandoned_call_count += 1;
        self.lanes.dequeue(arena, id);
    }

    pub(super) fn vacate_lane<P>(&mut self, arena: &mut LaneArena<P>, key: LaneKey) {
        if let Some(id) = self.lanes.find(arena, key) {
            arena.get_lane_mut(id).abandoned_call_count -= 1;
            self.update_lane(arena, id);
        }
    }

    /// Queues the lane if it can run, or removes it if it is empty. Every change to a lane ends with this call.
    #[inline(always)]
    pub(super) fn update_lane<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId) {
        let lane = arena.get_lane_mut(id);
        if lane.is_ready || lane.is_occupied() {
            return;
        }
        if lane.len > 0 {
            if !lane.is_waiting() {
                lane.is_ready = true;
                self.lanes.ready[lane.get_read_kind()].push_back(id);
            }
        } else if lane.parked.is_none() {
            self.map.entry_count -= u64::from(lane.is_entry);
            self.lanes.remove(arena, id);
        }
    }

    /// Drops the lane's records after the first `kept_count`. The caller has checked that the map has room for its entry.
    pub(super) fn park_lane<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId, kept_count: u32) {
        let Some(start_offset) = arena.iter_records(id).nth(kept_count as usize).map(|node| node.offset) else {
            return;
        };
        let lane = arena.get_lane_mut(id);
        debug_assert!(kept_count >= lane.in_flight_count && !lane.is_ready);
        let dropped_count = u64::from(lane.len - kept_count);
        self.map.convert_to_entry(lane);
        self.bytes -= self.parked.insert(arena, id, start_offset);
        arena.truncate_lane(id, kept_count);
        if let Some(parked) = &mut arena.get_lane_mut(id).parked {
            parked.record_count += dropped_count;
        }
        self.parked.record_count += dropped_count;
    }

    /// Refills parked lanes from a segment of the catch-up read, and unparks those that reach the frontier.
    pub(super) fn refill_parked_lanes<P>(
        &mut self,
        arena: &mut LaneArena<P>,
        segment: &Segment<P>,
        budget: CatchUpBudget,
        detach: impl Fn(&mut P),
    ) {
        for (id, start_offset) in self.parked.refill(arena, &self.lanes, &mut self.position, segment, budget, detach) {
            if let Some(parked) = &mut arena.get_lane_mut(id).parked {
                parked.start_offset = start_offset;
            }
            // If the failed record has left the log, its attempts must not count against the next record.
            let head_offset = arena.get_head_offset(id);
            let is_obsolete =
                |failure: &mut Box<FailureState>| failure.eviction.is_none() && head_offset > Some(failure.last_offset);
            arena.get_lane_mut(id).failure.take_if(is_obsolete);
            if start_offset >= self.position.get_frontier() {
                self.bytes += self.parked.remove(arena, id);
            }
            self.update_lane(arena, id);
        }
    }

    /// Converts lanes to entries where that makes the progress map shorter. It scans every lane.
    pub(super) fn shorten_map<P>(&mut self, arena: &mut LaneArena<P>) {
        self.map.shorten(arena, &self.lanes, &self.position);
    }

    /// Whether the catch-up read has lanes to refill or to run.
    #[inline]
    pub(super) fn is_catching_up(&self) -> bool {
        !self.parked.is_empty() || self.lanes.count_ready(ReadKind::CatchUp) > 0
    }

    /// How many records below the frontier are unfinished.
    pub(super) fn count_unfinished<P>(&self, arena: &LaneArena<P>) -> u64 {
        let in_memory_count: u64 = self.lanes.iter().map(|id| u64::from(arena.get_lane(id).len)).sum();
        in_memory_count + self.position.inherited_offsets.len() as u64 + self.parked.record_count
    }

    pub(super) fn build_progress_map<P>(
        &mut self,
        arena: &LaneArena<P>,
        order: OrderMode,
        capacity_bits: u64,
    ) -> ProgressMap {
        let (listed, entries) = self.map.describe_unfinished(arena, &self.lanes, &self.position, capacity_bits);
        let (committed, frontier) = (self.map.min_offset, self.position.get_frontier());
        self.position.drop_epochs_below(committed);
        let leader_epoch = self.position.get_epoch_before(frontier);
        ProgressMap {
            committed,
            frontier,
            leader_epoch,
            order,
            unfinished: self.count_unfinished(arena),
            listed,
            entries,
        }
    }
}
