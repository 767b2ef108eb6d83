//! Admits pending records into lanes, within the memory limit and the capacity of the progress map, and parks lanes to
//! free memory.
//!
//! Records are admitted only when too few lanes are ready. That keeps the lane tables in the CPU cache and the progress
//! map short.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::ledger::{CatchUpBudget, LONG_LANE_RECORDS, LaneArena};
use super::partition::{PartitionSet, find_partition};
use super::types::{LaneId, PartitionHandle, Policy, ReadKind, Stall};
use crate::OrderMode;
use crate::progress::{DEFAULT_LIMIT_CHARS, size};

/// A lane that is making progress is parked only if memory stays short for this long, because it is then read twice.
const PARKING_DELAY: Duration = Duration::from_millis(50);
/// The delay before the next parking attempt, after one that did not free enough memory.
const PARKING_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How many records to admit for each probe.
const PROBE_LOOKAHEAD_RECORDS: usize = 1024;
/// Lanes are added and removed so often that a full hash table fills with tombstones. All partitions share this much
/// extra capacity.
const EXTRA_LANE_CAPACITY: usize = 16 << 10;
/// A parked lane keeps a failing first record up to this size, so that its retries need no read.
const MAX_KEPT_RECORD_BYTES: usize = 16 << 10;
/// A smaller map could not describe the running records, so below this limit the map is cut instead of admission.
const MIN_MAP_LIMIT_CHARS: usize = 512;

#[derive(Debug)]
pub(super) struct Admission {
    order: OrderMode,
    lane_bytes: usize,
    pub map_capacity_bits: u64,
    /// When memory became short. The shortage ends when lanes use half of `lane_bytes`.
    shortage_since: Option<Instant>,
    next_parking_at: Option<Instant>,
    /// The earliest end of a pause for a long lane.
    next_pause_end: Option<Instant>,
    /// Whether the last parking attempt failed because a progress map had no room for an entry.
    was_map_full: bool,
    /// The partitions with `is_awaiting_memory` set, and the total size at which they are queued again.
    waiting_partitions: Vec<PartitionHandle>,
    resume_at_bytes: usize,
}

/// The partition to admit records of, and the circumstances.
#[derive(Clone, Copy)]
pub(super) struct AdmissionRequest {
    pub now: Instant,
    pub index: usize,
    /// How many lanes should be ready afterwards.
    pub lane_count: usize,
    pub is_probing: bool,
}

impl Admission {
    pub(super) fn new(policy: &Policy) -> Self {
        Self {
            order: policy.order,
            lane_bytes: policy.lane_bytes,
            map_capacity_bits: size::capacity_bits(DEFAULT_LIMIT_CHARS),
            shortage_since: None,
            next_parking_at: None,
            next_pause_end: None,
            was_map_full: false,
            waiting_partitions: Vec::new(),
            resume_at_bytes: 0,
        }
    }

    pub(super) fn set_map_limit(&mut self, limit_chars: usize) {
        self.map_capacity_bits = size::capacity_bits(limit_chars.max(MIN_MAP_LIMIT_CHARS));
    }

    /// Makes lanes of one read ready. Returns the offset to read from, if more input is needed and memory allows it.
    pub(super) fn prepare_lanes<P>(
        &mut self,
        set: &mut PartitionSet<P>,
        kind: ReadKind,
        request: AdmissionRequest,
    ) -> Option<i64> {
        let (offset, has_memory) = match kind {
            ReadKind::Main => (self.admit_until_ready(set, request)?, self.has_room_for_segment(set)),
            ReadKind::CatchUp => {
                let (budget, ledger) = (self.get_catch_up_budget(set), &set.slab[request.index].ledger);
                if ledger.lanes.count_ready(kind) >= request.lane_count {
                    return None;
                }
                (ledger.parked.get_catch_up_offset(&set.arena, budget)?, budget.has_free_bytes(&set.arena))
            }
        };
        if set.slab[request.index].is_awaiting_input[kind] {
            return None;
        }
        if !has_memory {
            self.wait_for_memory(set, request.index);
        }
        has_memory.then_some(offset)
    }

    /// The segments of stalled and paused partitions count only towards a higher limit, so that they block no other.
    fn has_room_for_segment<P>(&self, set: &PartitionSet<P>) -> bool {
        let admitting = set.slab.iter().filter(|(_, partition)| partition.is_admitting());
        let admitting_bytes = admitting.filter_map(|(_, partition)| Some(partition.pending.as_ref()?.bytes));
        set.pending_bytes <= self.lane_bytes / 4
            || set.pending_bytes <= self.lane_bytes && admitting_bytes.sum::<usize>() <= self.lane_bytes / 4
    }

    /// Admits records until enough lanes are ready. Returns the main read's position if the pending records ran out.
    fn admit_until_ready<P>(&mut self, set: &mut PartitionSet<P>, request: AdmissionRequest) -> Option<i64> {
        let count_ready = |set: &PartitionSet<P>| set.slab[request.index].ledger.lanes.count_ready(ReadKind::Main);
        let target_count =
            if request.is_probing { count_ready(set) + PROBE_LOOKAHEAD_RECORDS } else { request.lane_count };
        // It doubles, because any number of records may belong to lanes that are not ready.
        let mut record_count = target_count.saturating_sub(count_ready(set));
        while count_ready(set) < target_count {
            let result = self
                .make_room(set, request)
                .and_then(|bytes| self.admit_records(set, request.index, record_count, bytes));
            let partition = &mut set.slab[request.index];
            partition.stall = result.err();
            if result.ok()? == 0 {
                return Some(partition.ledger.position.offset);
            }
            record_count = record_count.saturating_mul(2);
        }
        None
    }

    /// Admits up to `max_count` records or about `max_bytes`, and returns how many.
    fn admit_records<P>(
        &self,
        set: &mut PartitionSet<P>,
        index: usize,
        max_count: usize,
        max_bytes: usize,
    ) -> Result<usize, Stall> {
        let extra_capacity = EXTRA_LANE_CAPACITY / set.slab.len();
        let (partition, arena) = (&mut set.slab[index], &mut set.arena);
        let (ledger, Some(pending)) = (&mut partition.ledger, &mut partition.pending) else { return Ok(0) };
        let mean_size = (pending.bytes / pending.indexes.end).max(1);
        let mut count = max_count.min(pending.indexes.len()).min(max_bytes / mean_size + 1);
        let get_last_offset = |count: usize| pending.records.get_offset(pending.indexes.start + count - 1);
        while !ledger.map.has_room(&ledger.position, count, get_last_offset(count), self.map_capacity_bits) {
            // Shortening scans every lane, so it waits until the number of changes amortises that.
            if partition.change_count > ledger.map.count_listed(&ledger.position) / 16 {
                partition.change_count = 0;
                ledger.shorten_map(arena);
            } else if count > 1 {
                count /= 2;
            } else {
                return Err(Stall::MapFull);
            }
        }
        ledger.lanes.reserve(arena, extra_capacity.min(4 * count));
        let (byte_limit, mut admitted_count) = (arena.bytes[ReadKind::Main] + max_bytes, 0);
        pending.records.append_records(pending.indexes.start..pending.indexes.start + count, &mut set.admitted_records);
        for record in set.admitted_records.drain(..) {
            if arena.bytes[ReadKind::Main] >= byte_limit {
                break;
            }
            ledger.admit_record(arena, record);
            admitted_count += 1;
        }
        pending.indexes.start += admitted_count;
        partition.change_count += admitted_count as u64;
        partition.has_progress = true;
        set.pending_bytes -= partition.end_segment_if_empty();
        Ok(admitted_count)
    }

    /// Returns how many more bytes the partition may admit, after parking lanes if necessary.
    pub(super) fn make_room<P>(
        &mut self,
        set: &mut PartitionSet<P>,
        request: AdmissionRequest,
    ) -> Result<usize, Stall> {
        if self.is_paused_by_long_lane(set, request) {
            return Err(Stall::LongLane);
        }
        let partition = &set.slab[request.index];
        // While there is a record to probe with, parking would only read the whole backlog twice.
        let may_park = !request.is_probing || partition.ledger.lanes.count_ready(ReadKind::Main) == 0;
        if may_park && self.get_free_bytes(set, request) == 0 {
            self.park_largest_lanes(set, request.now);
        }
        match self.get_free_bytes(set, request) {
            0 => {
                self.wait_for_memory(set, request.index);
                Err(if self.was_map_full { Stall::MapFull } else { Stall::BufferFull })
            }
            bytes => Ok(bytes),
        }
    }

    /// A long lane is the partition's bottleneck, so reading further ahead only fills memory and empties the CPU cache.
    /// But if the lane is also slow, it must not delay the other lanes, so their pause lasts at most `PARKING_DELAY`.
    fn is_paused_by_long_lane<P>(&mut self, set: &mut PartitionSet<P>, request: AdmissionRequest) -> bool {
        let partition = &mut set.slab[request.index];
        if self.order == OrderMode::Partition {
            // There is no other lane to delay, so this pause has no time limit.
            partition.ledger.long_lane = None;
            let resume_length = request.lane_count.max(LONG_LANE_RECORDS as usize / 2);
            let max_length = if partition.stall == Some(Stall::LongLane) { resume_length } else { 2 * resume_length };
            let mut lanes = partition.ledger.lanes.iter().map(|id| set.arena.get_lane(id));
            return lanes.any(|lane| lane.parked.is_some() || lane.len as usize >= max_length);
        }
        partition.ledger.long_lane.take_if(|_| partition.pause_end.is_some_and(|end| end <= request.now));
        if partition.ledger.long_lane.is_none() {
            partition.pause_end = None;
            return false;
        }
        let pause_end = *partition.pause_end.get_or_insert(request.now + PARKING_DELAY);
        self.next_pause_end = Some(self.next_pause_end.map_or(pause_end, |other| other.min(pause_end)));
        true
    }

    /// When admission may continue without any other event.
    #[inline]
    pub(super) fn get_next_deadline(&self) -> Option<Instant> {
        self.next_parking_at.into_iter().chain(self.next_pause_end).min()
    }

    /// Any partition may use three quarters of the limit. The rest is divided evenly, so that none can starve another.
    fn get_free_bytes<P>(&self, set: &PartitionSet<P>, request: AdmissionRequest) -> usize {
        let (limit, used_bytes) = (self.lane_bytes, set.arena.bytes[ReadKind::Main]);
        let is_parking_delayed = self.shortage_since.is_some_and(|since| request.now < since + PARKING_DELAY);
        let shared_bytes = if is_parking_delayed { 0 } else { (limit - limit / 4).saturating_sub(used_bytes) };
        let quota = (limit / 4 / set.slab.len()).max(1);
        let reserved_bytes = quota.saturating_sub(set.slab[request.index].ledger.bytes);
        shared_bytes.max(reserved_bytes.min(limit.saturating_sub(used_bytes)))
    }

    /// Parks lanes until the shortage ends, largest first: failing lanes at once, running lanes after `PARKING_DELAY`.
    fn park_largest_lanes<P>(&mut self, set: &mut PartitionSet<P>, now: Instant) {
        if self.next_parking_at.is_some() {
            return;
        }
        let delay_end = *self.shortage_since.get_or_insert(now) + PARKING_DELAY;
        let mut candidates = Vec::new();
        for (index, partition) in &set.slab {
            for id in partition.ledger.lanes.iter() {
                let lane = set.arena.get_lane(id);
                let is_slow = lane.in_flight_count > 0 && now >= delay_end;
                if (is_slow || lane.is_waiting() || lane.abandoned_call_count > 0)
                    && lane.parked.is_none()
                    && lane.key.is_storable()
                    && lane.len > self.count_kept_records(&set.arena, id)
                {
                    candidates.push((Reverse(lane.bytes), index, id));
                }
            }
        }
        candidates.sort_unstable();
        self.was_map_full = false;
        let mut shortened_index = None;
        for (_, index, id) in candidates {
            let kept_count = self.count_kept_records(&set.arena, id);
            let (partition, arena) = (&mut set.slab[index], &mut set.arena);
            let ledger = &mut partition.ledger;
            let mut has_room =
                ledger.map.has_room_for_entry(&ledger.position, arena.get_lane(id), self.map_capacity_bits);
            if !has_room && shortened_index != Some(index) {
                shortened_index = Some(index);
                ledger.shorten_map(arena);
                has_room = ledger.map.has_room_for_entry(&ledger.position, arena.get_lane(id), self.map_capacity_bits);
            }
            if has_room {
                ledger.park_lane(arena, id, kept_count);
                partition.enqueue_if_runnable(&mut set.queue);
            } else {
                self.was_map_full = true;
            }
            self.end_shortage_if_over(set);
            if self.shortage_since.is_none() {
                return;
            }
        }
        self.next_parking_at = Some(if now < delay_end { delay_end } else { now + PARKING_RETRY_INTERVAL });
    }

    /// How many of its records lane `id` keeps in memory when it is parked.
    pub(super) fn count_kept_records<P>(&self, arena: &LaneArena<P>, id: LaneId) -> u32 {
        let max_bytes = MAX_KEPT_RECORD_BYTES.min(self.lane_bytes / 4096);
        let has_small_head = arena.iter_records(id).next().is_some_and(|head| head.size as usize <= max_bytes);
        let has_memory = arena.bytes[ReadKind::CatchUp] < self.get_catch_up_bytes() / 2;
        arena.get_lane(id).in_flight_count.max(u32::from(has_small_head && has_memory))
    }

    fn get_catch_up_bytes(&self) -> usize {
        (self.lane_bytes / 3).max(1)
    }

    pub(super) fn get_catch_up_budget<P>(&self, set: &PartitionSet<P>) -> CatchUpBudget {
        let parked_count: usize = set.slab.iter().map(|(_, partition)| partition.ledger.parked.len()).sum();
        let total_bytes = self.get_catch_up_bytes();
        CatchUpBudget { lane_bytes: total_bytes / 2 / parked_count.max(1), total_bytes }
    }

    fn wait_for_memory<P>(&mut self, set: &mut PartitionSet<P>, index: usize) {
        self.resume_at_bytes = set.get_total_bytes().saturating_sub(self.lane_bytes / 16);
        let partition = &mut set.slab[index];
        if !partition.is_awaiting_memory {
            partition.is_awaiting_memory = true;
            self.waiting_partitions.push(partition.handle);
        }
    }

    /// Queues the partitions that wait for memory, if enough was freed or parking is due.
    #[inline]
    pub(super) fn resume_if_due<P>(&mut self, set: &mut PartitionSet<P>, now: Instant) {
        self.end_shortage_if_over(set);
        if self.next_pause_end.take_if(|end| *end <= now).is_some() {
            for (_, partition) in set.slab.iter_mut().filter(|(_, partition)| partition.pause_end.is_some()) {
                partition.enqueue(&mut set.queue, ReadKind::Main);
            }
        }
        let is_parking_due = self.next_parking_at.take_if(|due| *due <= now).is_some();
        if !self.waiting_partitions.is_empty() && (is_parking_due || set.get_total_bytes() <= self.resume_at_bytes) {
            self.resume_waiting_partitions(set);
        }
    }

    #[inline]
    fn end_shortage_if_over<P>(&mut self, set: &mut PartitionSet<P>) {
        if self.shortage_since.is_some() && set.arena.bytes[ReadKind::Main] <= self.lane_bytes / 2 {
            self.shortage_since = None;
            self.next_parking_at = None;
            self.was_map_full = false;
            self.resume_waiting_partitions(set);
        }
    }

    fn resume_waiting_partitions<P>(&mut self, set: &mut PartitionSet<P>) {
        for handle in self.waiting_partitions.drain(..) {
            if let Some(partition) = find_partition(&mut set.slab, handle) {
                partition.is_awaiting_memory = false;
                set.enqueue(handle);
            }
        }
    }

    /// Retries every waiting partition, and frees unused memory.
    pub(super) fn tick<P>(&mut self, set: &mut PartitionSet<P>) {
        self.resume_waiting_partitions(set);
        for (_, partition) in &mut set.slab {
            if set.pending_bytes > self.lane_bytes / 2 && !partition.is_admitting() {
                set.pending_bytes -= partition.drop_pending();
            }
            partition.ledger.lanes.shrink_if_empty();
            if partition.stall == Some(Stall::MapFull) && partition.change_count > 0 {
                // Counts as enough changes for `admit_records` to shorten the map.
                partition.change_count += partition.ledger.map.count_listed(&partition.ledger.position);
                partition.enqueue(&mut set.queue, ReadKind::Main);
            }
        }
    }
}
