//! Keeps a bound on the length of a partition's progress map, and chooses which lanes the map stores as entries.

use std::cmp::Reverse;

use super::arena::{Lane, LaneArena};
use super::lane_table::LaneTable;
use super::position::ReadPosition;
use crate::progress::size::Shape;
use crate::progress::{Entry, ProgressMap};
use crate::scheduler::types::LaneId;

/// Entries that only store attempts leave this much capacity free, so that the next owner can admit records.
const HEADROOM_BITS: u64 = 2000;

#[derive(Debug)]
pub(crate) struct MapPlanner {
    /// The number of records in lanes that are not entries.
    pub(super) listed_count: u64,
    pub(super) entry_count: u64,
    /// A lower bound on all unfinished offsets. It is exact only after a scan of the lanes.
    pub(super) min_offset: i64,
    /// A lower bound on the listed offsets. It is exact only after a scan of the lanes.
    min_listed_offset: i64,
    /// The capacity that an inline range may still need: a record count, and the frontier at the range's end.
    reserved_count: u64,
    reserved_frontier: i64,
}

/// A lane whose offsets are listed.
#[derive(Clone, Copy)]
struct ListedLane {
    id: LaneId,
    head_offset: i64,
    record_count: u64,
    is_storable: bool,
}

impl MapPlanner {
    pub(super) fn new(map: &ProgressMap) -> Self {
        Self {
            listed_count: 0,
            entry_count: 0,
            min_offset: map.committed,
            min_listed_offset: map.resume_offset(),
            reserved_count: 0,
            reserved_frontier: 0,
        }
    }

    /// How many offsets the map lists.
    pub(crate) fn count_listed(&self, position: &ReadPosition) -> u64 {
        self.listed_count + position.inherited_offsets.len() as u64
    }

    /// Whether the map fits in `capacity_bits` with `count` more records, the last of them at `last_offset`.
    pub(crate) fn has_room(
        &mut self,
        position: &ReadPosition,
        count: usize,
        last_offset: i64,
        capacity_bits: u64,
    ) -> bool {
        if self.count_listed(position) == 0 {
            self.min_listed_offset = position.offset;
        }
        // Inherited records are in the map already, and only finishing them makes it shorter.
        if position.is_inherited(last_offset) {
            return true;
        }
        let mut shape = self.get_shape(position, last_offset + 1);
        shape.listed += count as u64;
        shape.bits() <= capacity_bits
    }

    /// Keeps capacity for `record_count` records below `frontier` free, replacing any earlier reservation.
    pub(crate) fn set_reservation(&mut self, record_count: usize, frontier: i64) {
        self.reserved_count = record_count as u64;
        self.reserved_frontier = frontier;
    }

    /// Whether the map fits in `capacity_bits` with `lane` as an entry.
    pub(crate) fn has_room_for_entry(&self, position: &ReadPosition, lane: &Lane, capacity_bits: u64) -> bool {
        if lane.is_entry {
            return true;
        }
        let mut shape = self.get_shape(position, position.get_frontier());
        shape.entries += 1;
        shape.listed -= u64::from(lane.len);
        lane.key.is_storable() && shape.bits() <= capacity_bits
    }

    pub(super) fn convert_to_entry(&mut self, lane: &mut Lane) {
        if !lane.is_entry {
            lane.is_entry = true;
            self.entry_count += 1;
            self.listed_count -= u64::from(lane.len);
        }
    }

    /// Converts lanes to entries where that makes the map shorter. It scans every lane.
    pub(super) fn shorten<P>(&mut self, arena: &mut LaneArena<P>, lanes: &LaneTable, position: &ReadPosition) {
        // An old lane widens the list's range, so converting it raises the lowest listed offset.
        let by_age = self.scan_listed_lanes(arena, lanes, position);
        let storable_count = by_age.iter().take_while(|lane| lane.is_storable).count();
        self.convert_best_prefix(arena, position, &by_age[..storable_count], |converted_count| {
            position.get_lowest_unfinished(by_age.get(converted_count).map(|lane| lane.head_offset))
        });
        // A long lane adds many offsets to the list.
        let mut by_length = self.scan_listed_lanes(arena, lanes, position);
        by_length.retain(|lane| lane.is_storable);
        by_length.sort_by_key(|lane| Reverse(lane.record_count));
        let min_listed_offset = self.min_listed_offset;
        self.convert_best_prefix(arena, position, &by_length, |_| min_listed_offset);
    }

    /// Converts the prefix of `candidates` that gives the shortest map. `get_min_listed_offset(n)` is a lower bound on
    /// the listed offsets after the first `n` candidates are converted.
    fn convert_best_prefix<P>(
        &mut self,
        arena: &mut LaneArena<P>,
        position: &ReadPosition,
        candidates: &[ListedLane],
        get_min_listed_offset: impl Fn(usize) -> i64,
    ) {
        let frontier = position.get_frontier().max(self.reserved_frontier);
        let mut shape = self.get_shape(position, frontier);
        let (mut best_bits, mut best_count) = (shape.bits(), 0);
        for (index, lane) in candidates.iter().enumerate() {
            shape.entries += 1;
            shape.listed -= lane.record_count;
            shape.listed_span = (frontier - get_min_listed_offset(index + 1)) as u64;
            if shape.bits() < best_bits {
                best_bits = shape.bits();
                best_count = index + 1;
            }
        }
        self.min_listed_offset = get_min_listed_offset(best_count);
        for lane in &candidates[..best_count] {
            self.convert_to_entry(arena.get_lane_mut(lane.id));
        }
    }

    /// Returns the lanes that are not entries, oldest first, and makes both lower bounds exact.
    fn scan_listed_lanes<P>(
        &mut self,
        arena: &LaneArena<P>,
        lanes: &LaneTable,
        position: &ReadPosition,
    ) -> Vec<ListedLane> {
        let (mut listed, mut min_offset) = (Vec::new(), position.get_frontier());
        for id in lanes.iter() {
            let Some(head_offset) = arena.get_head_offset(id) else { continue };
            let lane = arena.get_lane(id);
            min_offset = min_offset.min(head_offset);
            if !lane.is_entry {
                listed.push(ListedLane {
                    id,
                    head_offset,
                    record_count: lane.len.into(),
                    is_storable: lane.key.is_storable(),
                });
            }
        }
        listed.sort_unstable_by_key(|lane| lane.head_offset);
        self.min_listed_offset = position.get_lowest_unfinished(listed.first().map(|lane| lane.head_offset));
        self.min_offset = min_offset.min(self.min_listed_offset);
        listed
    }

    fn get_shape(&self, position: &ReadPosition, frontier: i64) -> Shape {
        let frontier = frontier.max(self.reserved_frontier);
        Shape {
            span: (frontier - self.min_offset) as u64,
            entries: self.entry_count,
            listed: self.count_listed(position) + self.reserved_count,
            listed_span: (frontier - self.min_listed_offset) as u64,
        }
    }

    /// Returns the map's listed offsets and its entries, both ascending, and makes `min_offset` exact.
    pub(super) fn describe_unfinished<P>(
        &mut self,
        arena: &LaneArena<P>,
        lanes: &LaneTable,
        position: &ReadPosition,
        capacity_bits: u64,
    ) -> (Vec<i64>, Vec<Entry>) {
        let listed_lanes = self.scan_listed_lanes(arena, lanes, position);
        let build_entry = |id| {
            let lane = arena.get_lane(id);
            Some(Entry { lane: lane.key, offset: arena.get_head_offset(id)?, attempts: lane.get_attempts() })
        };
        let mut entries: Vec<Entry> =
            lanes.iter().filter(|&id| arena.get_lane(id).is_entry).filter_map(build_entry).collect();
        let mut listed: Vec<i64> = position.inherited_offsets.iter().copied().collect();

        // Only an entry stores attempts, so failed lanes are written as entries while capacity is left.
        let shape = self.get_shape(position, position.get_frontier());
        let mut free_entry_count = capacity_bits.saturating_sub(shape.bits() + HEADROOM_BITS) / shape.entry_bits();
        for lane in listed_lanes {
            if free_entry_count > 0 && lane.is_storable && arena.get_lane(lane.id).get_attempts() > 0 {
                free_entry_count -= 1;
                entries.extend(build_entry(lane.id));
            } else {
                listed.extend(arena.iter_records(lane.id).map(|node| node.offset));
            }
        }
        listed.sort_unstable();
        entries.sort_unstable_by_key(|entry| entry.offset);
        (listed, entries)
    }
}
