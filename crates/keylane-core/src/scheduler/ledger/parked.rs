//! A partition's parked lanes: lanes whose waiting records were dropped from memory and are read again.

use super::arena::{Lane, LaneArena, ParkedRange};
use super::lane_table::LaneTable;
use super::position::ReadPosition;
use crate::scheduler::input::Segment;
use crate::scheduler::types::{LaneId, ReadKind};

/// The memory limits of parked lanes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CatchUpBudget {
    pub lane_bytes: usize,
    pub total_bytes: usize,
}

impl CatchUpBudget {
    pub(crate) fn has_free_bytes<P>(self, arena: &LaneArena<P>) -> bool {
        arena.bytes[ReadKind::CatchUp] < self.total_bytes
    }

    fn needs_refill(self, lane: &Lane) -> bool {
        lane.bytes <= self.lane_bytes / 2
    }
}

#[derive(Debug, Default)]
pub(crate) struct ParkedLanes {
    pub(super) ids: Vec<LaneId>,
    /// The number of unfinished records that are not in memory. It is too high if compaction has removed some.
    pub(super) record_count: u64,
}

impl ParkedLanes {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Marks lane `id` as parked from `start_offset`. Returns the bytes that move from the main read's account.
    pub(super) fn insert<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId, start_offset: i64) -> usize {
        let lane = &mut arena.lanes[id as usize];
        if let Some(parked) = &mut lane.parked {
            parked.start_offset = parked.start_offset.min(start_offset);
            return 0;
        }
        lane.parked = Some(Box::new(ParkedRange { start_offset, record_count: 0 }));
        self.ids.push(id);
        arena.bytes[ReadKind::Main] -= lane.bytes;
        arena.bytes[ReadKind::CatchUp] += lane.bytes;
        lane.bytes
    }

    /// Unparks lane `id`. Returns the bytes that move to the main read's account.
    pub(super) fn remove<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId) -> usize {
        let lane = &mut arena.lanes[id as usize];
        lane.parked = None;
        self.ids.retain(|&other| other != id);
        if self.ids.is_empty() {
            self.record_count = 0;
        }
        arena.bytes[ReadKind::CatchUp] -= lane.bytes;
        arena.bytes[ReadKind::Main] += lane.bytes;
        lane.bytes
    }

    /// The lowest offset that a parked lane needs now.
    pub(crate) fn get_catch_up_offset<P>(&self, arena: &LaneArena<P>, budget: CatchUpBudget) -> Option<i64> {
        let lanes = self.ids.iter().map(|&id| arena.get_lane(id));
        let refillable = lanes.filter(|lane| accepts_records(lane) && budget.needs_refill(lane));
        refillable.filter_map(|lane| Some(lane.parked.as_ref()?.start_offset)).min()
    }

    /// Adds the records of `segment` to every parked lane whose parked range starts inside it. Returns those lanes,
    /// each with the new start of its parked range.
    pub(super) fn refill<P>(
        &mut self,
        arena: &mut LaneArena<P>,
        lanes: &LaneTable,
        position: &mut ReadPosition,
        segment: &Segment<P>,
        budget: CatchUpBudget,
        detach: impl Fn(&mut P),
    ) -> Vec<(LaneId, i64)> {
        // The main read admits the records at and above the frontier.
        let offsets = segment.offsets.start..segment.offsets.end.min(position.get_frontier());
        let is_refilled = |&&id: &&LaneId| {
            let lane = arena.get_lane(id);
            accepts_records(lane) && lane.parked.as_ref().is_some_and(|parked| offsets.contains(&parked.start_offset))
        };
        let mut refilled: Vec<_> = self.ids.iter().filter(is_refilled).map(|&id| (id, offsets.end)).collect();
        refilled.sort_unstable();
        let records = &*segment.records;
        for index in (0..records.get_record_count()).take_while(|&index| records.get_offset(index) < offsets.end) {
            let Some(id) = lanes.find(arena, records.get_lane(index)) else { continue };
            let Ok(refilled_index) = refilled.binary_search_by_key(&id, |&(id, _)| id) else { continue };
            let (lane, end_offset) = (arena.get_lane(id), &mut refilled[refilled_index].1);
            let mut record = records.get_record(index);
            if record.offset >= *end_offset
                || lane.parked.as_ref().is_some_and(|parked| record.offset < parked.start_offset)
            {
                continue;
            }
            // A lane that needs a refill accepts a record of any size, or it would request the same read forever.
            let fits = budget.needs_refill(lane) || lane.bytes + record.size as usize <= budget.lane_bytes;
            if !fits || !budget.has_free_bytes(arena) {
                *end_offset = record.offset;
                continue;
            }
            // An inherited offset is not counted as parked, and the main read must not admit it a second time.
            if !position.inherited_offsets.remove(&record.offset) {
                self.record_count = self.record_count.saturating_sub(1);
                if let Some(parked) = &mut arena.get_lane_mut(id).parked {
                    parked.record_count = parked.record_count.saturating_sub(1);
                }
            }
            detach(&mut record.payload);
            arena.push_record(id, record);
        }
        refilled
    }
}

/// A lane that has failed needs only its first record, and only after its backoff.
fn accepts_records(lane: &Lane) -> bool {
    if lane.len == 0 { !lane.is_waiting() } else { lane.failure.is_none() }
}
