//! Inline ranges: consecutive pending records that one worker runs in offset order, without lanes.
//!
//! Offset order satisfies every order mode, so a call that succeeds only has to move the frontier. A record enters a
//! lane only if that lane already exists, or if the range ends while the record's call is running.

use std::collections::VecDeque;

use super::input::PendingRecords;
use super::ledger::{LaneArena, Ledger};

/// The part of a range that has no outcome yet. It begins at the partition's first pending record, and nothing else
/// admits that partition's records while it exists.
pub(super) struct InlineRange {
    /// The number of records that are passed to the handler.
    pub in_flight_count: usize,
    /// The indexes of the other records, ascending. Their lanes have earlier records, so they are admitted instead.
    deferred_indexes: VecDeque<usize>,
}

/// The limits for a new range.
#[derive(Clone, Copy)]
pub(super) struct InlineLimits {
    pub max_records: usize,
    /// The memory that is free for deferred records.
    pub free_bytes: usize,
    pub map_capacity_bits: u64,
}

impl InlineRange {
    /// Begins a range and appends its in-flight records to `payloads`. Returns `None` if no record could run.
    pub(super) fn begin<P>(
        pending: &PendingRecords<P>,
        ledger: &mut Ledger,
        arena: &LaneArena<P>,
        limits: InlineLimits,
        payloads: &mut Vec<P>,
    ) -> Option<Self> {
        let records = &*pending.records;
        if records.is_detached() {
            return None;
        }
        let start_index = pending.indexes.start;
        let mut end_index = pending.indexes.end.min(start_index + limits.max_records);
        let (mut deferred_indexes, mut free_bytes) = (VecDeque::new(), limits.free_bytes);
        if !ledger.lanes.is_empty() {
            for index in start_index..end_index {
                let Some(id) = ledger.lanes.find(arena, records.get_lane(index)) else { continue };
                deferred_indexes.push_back(index);
                if arena.get_lane(id).parked.is_none() {
                    free_bytes = free_bytes.saturating_sub(records.get_record(index).size as usize);
                }
                if free_bytes == 0 {
                    end_index = index + 1;
                    break;
                }
            }
        }
        let in_flight_count = end_index - start_index - deferred_indexes.len();
        // The deferred records will enter lanes, and so may the record whose call is running when the range ends.
        let (admitted_count, last_offset) = (deferred_indexes.len() + 1, records.get_offset(end_index - 1));
        if in_flight_count == 0
            || !ledger.map.has_room(&ledger.position, admitted_count, last_offset, limits.map_capacity_bits)
        {
            return None;
        }
        ledger.map.set_reservation(admitted_count, last_offset + 1);
        let mut index = start_index;
        for &deferred_index in &deferred_indexes {
            records.append_payloads(index..deferred_index, payloads);
            index = deferred_index + 1;
        }
        records.append_payloads(index..end_index, payloads);
        Some(Self { in_flight_count, deferred_indexes })
    }

    /// Moves the frontier past the next `count` in-flight records, and admits the deferred records before the
    /// following one. Returns how many it admitted.
    pub(super) fn advance<P>(
        &mut self,
        pending: &mut PendingRecords<P>,
        ledger: &mut Ledger,
        arena: &mut LaneArena<P>,
        count: usize,
    ) -> usize {
        self.in_flight_count -= count;
        let start_index = pending.indexes.start;
        let mut end_index = start_index + count;
        while let Some(index) = self.deferred_indexes.pop_front_if(|index| *index <= end_index) {
            ledger.admit_record(arena, pending.records.get_record(index));
            end_index += 1;
        }
        if end_index > start_index {
            pending.indexes.start = end_index;
            ledger.position.advance_to(pending.records.get_offset(end_index - 1) + 1);
        }
        end_index - start_index - count
    }
}
