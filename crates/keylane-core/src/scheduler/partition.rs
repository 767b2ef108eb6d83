//! The scheduler's partitions, and the round-robin queue in which they wait to be dispatched from.

use std::collections::VecDeque;
use std::time::Instant;

use slab::Slab;

use super::inline::InlineRange;
use super::input::{InputRecord, PendingRecords};
use super::ledger::{LaneArena, Ledger};
use super::types::{LaneHandle, LaneId, PartitionHandle, ReadKind, Stall};
use crate::progress::ProgressMap;

pub(super) struct Partition<P> {
    pub handle: PartitionHandle,
    pub ledger: Ledger,
    /// Never empty.
    pub pending: Option<PendingRecords<P>>,
    pub inline_range: Option<InlineRange>,
    pub is_paused: bool,
    pub in_flight_count: usize,
    pub finished_count: u64,
    /// By read: whether it is in the round-robin queue.
    pub is_queued: [bool; 2],
    /// By read: whether a `ReadRequest` was returned and no input has become available since.
    pub is_awaiting_input: [bool; 2],
    pub stall: Option<Stall>,
    /// When the pause of admission for the ledger's `long_lane` ends at the latest.
    pub pause_end: Option<Instant>,
    /// Whether it waits for memory that another partition may free.
    pub is_awaiting_memory: bool,
    /// Whether a commit would differ from the last snapshot.
    pub has_progress: bool,
    /// The number of records that were admitted or finished since the progress map was last shortened.
    pub change_count: u64,
    /// With a commit after each record: the lanes that wait for the next snapshot, and for the commit of the last one.
    pub lanes_before_snapshot: Vec<LaneId>,
    pub lanes_in_snapshot: Vec<LaneId>,
}

/// The reads that may have records to dispatch, by partition index. Each is served once and then queued again, which
/// shares the workers between partitions and between their two reads.
pub(super) type RoundRobin = VecDeque<(u32, ReadKind)>;

impl<P> Partition<P> {
    pub(super) fn is_admitting(&self) -> bool {
        !self.is_paused && self.stall.is_none()
    }

    #[inline]
    pub(super) fn enqueue(&mut self, queue: &mut RoundRobin, kind: ReadKind) {
        if !self.is_queued[kind] {
            self.is_queued[kind] = true;
            queue.push_back((self.handle.index, kind));
        }
    }

    /// Queues each read that a change to one of the partition's lanes may have unblocked.
    #[inline]
    pub(super) fn enqueue_if_runnable(&mut self, queue: &mut RoundRobin) {
        let may_resume_admission = self.stall.is_some() && self.ledger.long_lane.is_none();
        if self.ledger.lanes.count_ready(ReadKind::Main) > 0 || may_resume_admission {
            self.enqueue(queue, ReadKind::Main);
        }
        if self.ledger.is_catching_up() {
            self.enqueue(queue, ReadKind::CatchUp);
        }
    }

    /// Drops the pending records unless an inline range uses them, and returns the freed bytes.
    pub(super) fn drop_pending(&mut self) -> usize {
        self.pending.take_if(|_| self.inline_range.is_none()).map_or(0, |pending| pending.bytes)
    }

    /// If no record is pending, moves the position to the segment's end. Returns the freed bytes.
    pub(super) fn end_segment_if_empty(&mut self) -> usize {
        let Some(pending) = self.pending.take_if(|pending| pending.indexes.is_empty()) else { return 0 };
        self.ledger.position.advance_to(pending.end_offset);
        self.has_progress = true;
        pending.bytes
    }
}

/// The state that the scheduler's components share. The fields are public so that they can be borrowed separately.
pub(super) struct PartitionSet<P> {
    pub slab: Slab<Partition<P>>,
    pub arena: LaneArena<P>,
    pub queue: RoundRobin,
    /// The size of all partitions' pending segments.
    pub pending_bytes: usize,
    /// A reused buffer for the records that are being admitted.
    pub admitted_records: Vec<InputRecord<P>>,
    generation: u32,
}

/// Returns the partition, unless it has been removed.
#[inline]
pub(super) fn find_partition<P>(slab: &mut Slab<Partition<P>>, handle: PartitionHandle) -> Option<&mut Partition<P>> {
    slab.get_mut(handle.index as usize).filter(|partition| partition.handle == handle)
}

impl<P> PartitionSet<P> {
    pub(super) fn new() -> Self {
        Self {
            slab: Slab::new(),
            arena: LaneArena::new(),
            queue: VecDeque::new(),
            pending_bytes: 0,
            admitted_records: Vec::new(),
            generation: 0,
        }
    }

    #[inline]
    pub(super) fn get(&self, handle: PartitionHandle) -> Option<&Partition<P>> {
        self.slab.get(handle.index as usize).filter(|partition| partition.handle == handle)
    }

    /// Whether the lane of a handle that was stored while its records were not in flight still exists.
    pub(super) fn contains_lane(&self, lane: LaneHandle) -> bool {
        self.get(lane.partition).is_some_and(|partition| partition.ledger.lanes.contains(&self.arena, lane.id))
    }

    /// The size of all records in memory.
    pub(super) fn get_total_bytes(&self) -> usize {
        self.arena.bytes.iter().sum::<usize>() + self.pending_bytes
    }

    pub(super) fn insert(&mut self, map: &ProgressMap, commit_epoch: Option<i32>, seed: u64) -> PartitionHandle {
        self.generation = self.generation.wrapping_add(1);
        let handle = PartitionHandle { index: self.slab.vacant_key() as u32, generation: self.generation };
        self.slab.insert(Partition {
            handle,
            ledger: Ledger::new(&mut self.arena, map, commit_epoch, seed),
            pending: None,
            inline_range: None,
            is_paused: false,
            in_flight_count: 0,
            finished_count: 0,
            is_queued: [false; 2],
            is_awaiting_input: [false; 2],
            stall: None,
            pause_end: None,
            is_awaiting_memory: false,
            has_progress: false,
            change_count: 0,
            lanes_before_snapshot: Vec::new(),
            lanes_in_snapshot: Vec::new(),
        });
        self.enqueue(handle);
        handle
    }

    pub(super) fn remove(&mut self, handle: PartitionHandle) {
        if self.get(handle).is_some() {
            let partition = self.slab.remove(handle.index as usize);
            self.pending_bytes -= partition.pending.map_or(0, |pending| pending.bytes);
            partition.ledger.free_lanes(&mut self.arena);
            self.queue.retain(|&(index, _)| index != handle.index);
        }
    }

    /// Queues the partition's main read, and its catch-up read if it has one.
    pub(super) fn enqueue(&mut self, handle: PartitionHandle) {
        if let Some(partition) = find_partition(&mut self.slab, handle) {
            partition.enqueue(&mut self.queue, ReadKind::Main);
            partition.enqueue_if_runnable(&mut self.queue);
        }
    }

    /// Finishes the first `count` in-flight records of `lane`.
    #[inline]
    pub(super) fn finish_records(&mut self, lane: LaneHandle, count: usize, awaits_commit: bool) {
        let Some(partition) = find_partition(&mut self.slab, lane.partition) else { return };
        partition.in_flight_count -= count;
        partition.finished_count += count as u64;
        partition.has_progress = true;
        if lane.is_inline() {
            return self.advance_inline_range(lane.partition, count);
        }
        if awaits_commit && !self.arena.get_lane(lane.id).is_awaiting_commit {
            self.arena.get_lane_mut(lane.id).is_awaiting_commit = true;
            partition.lanes_before_snapshot.push(lane.id);
        }
        partition.change_count += count as u64;
        partition.ledger.finish_records(&mut self.arena, lane.id, count);
        partition.enqueue_if_runnable(&mut self.queue);
    }

    /// Makes the last `count` in-flight records of `lane` wait again. For an inline range, that must be all of them.
    pub(super) fn release_records(&mut self, lane: LaneHandle, count: usize) {
        let Some(partition) = find_partition(&mut self.slab, lane.partition) else { return };
        partition.in_flight_count -= count;
        if lane.is_inline() {
            return self.end_inline_range(lane.partition);
        }
        partition.ledger.release_records(&mut self.arena, lane.id, count);
        partition.enqueue_if_runnable(&mut self.queue);
    }

    /// Ends an inline range whose first in-flight record is running. Returns the handle of that record's new lane.
    pub(super) fn move_running_record_to_lane(&mut self, handle: PartitionHandle) -> Option<LaneHandle> {
        self.advance_inline_range(handle, 0);
        let partition = find_partition(&mut self.slab, handle)?;
        partition.in_flight_count -= partition.inline_range.as_ref()?.in_flight_count - 1;
        let record = partition.pending.as_mut()?.pop()?;
        let id = partition.ledger.admit_running_record(&mut self.arena, record);
        partition.has_progress = true;
        self.end_inline_range(handle);
        Some(LaneHandle { partition: handle, id })
    }

    fn advance_inline_range(&mut self, handle: PartitionHandle, count: usize) {
        let Some(partition) = find_partition(&mut self.slab, handle) else { return };
        let (Some(range), Some(pending)) = (&mut partition.inline_range, &mut partition.pending) else { return };
        partition.change_count += range.advance(pending, &mut partition.ledger, &mut self.arena, count) as u64;
        if range.in_flight_count == 0 {
            self.end_inline_range(handle);
        } else {
            partition.enqueue_if_runnable(&mut self.queue);
        }
    }

    fn end_inline_range(&mut self, handle: PartitionHandle) {
        let Some(partition) = find_partition(&mut self.slab, handle) else { return };
        partition.inline_range = None;
        partition.ledger.map.set_reservation(0, 0);
        self.pending_bytes -= partition.end_segment_if_empty();
        self.enqueue(handle);
    }
}
