//! One call of `Scheduler::dispatch`: visits the round-robin queue until the request is filled or input is needed.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use super::admission::{Admission, AdmissionRequest};
use super::dispatch::{Dispatch, DispatchRequest, Run};
use super::eviction::take_evicted_records;
use super::inline::{InlineLimits, InlineRange};
use super::input::ReadRequest;
use super::partition::{PartitionSet, find_partition};
use super::retries::RetryTracker;
use super::throttle::Throttle;
use super::types::{LaneHandle, ReadKind};

/// Admission has a fixed cost, so it makes this many lanes ready, divided among the partitions, even if fewer are
/// requested.
const MIN_ADMITTED_LANES: usize = 256;

pub(super) struct DispatchRound<'a, P> {
    pub set: &'a mut PartitionSet<P>,
    pub admission: &'a mut Admission,
    pub retries: &'a mut RetryTracker,
    pub throttle: &'a mut Throttle,
    pub now: Instant,
    pub request: DispatchRequest,
    /// The number of records in the runs of `output`. Except for an inline run, the caller appends their payloads.
    pub record_count: usize,
    pub output: &'a mut Dispatch<P>,
}

impl<P: Clone> DispatchRound<'_, P> {
    /// Fills `output`, or leaves its runs empty and returns the input that is needed first.
    #[inline]
    pub(super) fn run(&mut self) -> Option<ReadRequest> {
        if let Some(lane) = self.request.preferred_lane
            && let Some(partition) = find_partition(&mut self.set.slab, lane.partition)
            && !partition.is_paused
            && let Some(kind) = partition.ledger.lanes.move_last_to_front(lane.id)
        {
            self.dispatch_ready_lanes(lane.partition.index as usize, kind);
        }
        while self.count_free_lanes() > 0 {
            let (index, kind) = self.set.queue.pop_front()?;
            let partition = &mut self.set.slab[index as usize];
            partition.is_queued[kind] = false;
            if !partition.is_paused
                && let Break(read) = self.visit_partition(index as usize, kind)
            {
                return read;
            }
        }
        None
    }

    /// How many more lanes the request allows.
    #[inline]
    fn count_free_lanes(&self) -> usize {
        (self.request.max_lanes - self.output.runs.len()).min(self.request.max_records - self.record_count)
    }

    /// Dispatches from one read of one partition. It breaks if nothing may be added to the result.
    #[inline]
    fn visit_partition(&mut self, index: usize, kind: ReadKind) -> ControlFlow<Option<ReadRequest>> {
        let free_count = self.count_free_lanes();
        let partition = &self.set.slab[index];
        let ready_count = partition.ledger.lanes.count_ready(kind);
        let is_probing = self.retries.breaker.is_open();
        let mut admission = AdmissionRequest { now: self.now, index, lane_count: free_count, is_probing };
        if kind == ReadKind::Main && self.request.allows_inline {
            // An inline range must be the only run. Admitting records instead would keep the lanes non-empty forever.
            if !self.output.runs.is_empty() || ready_count > 0 {
                self.dispatch_ready_lanes(index, kind);
                self.set.slab[index].enqueue(&mut self.set.queue, kind);
                return if self.output.runs.is_empty() { Continue(()) } else { Break(None) };
            }
            if self.begin_inline_range(admission).is_some() {
                return Break(None);
            }
        }
        let has_inline_range = kind == ReadKind::Main && self.set.slab[index].inline_range.is_some();
        let mut read_offset = None;
        if !has_inline_range && (ready_count < free_count || is_probing) {
            if kind == ReadKind::Main {
                admission.lane_count = free_count.max(MIN_ADMITTED_LANES / self.set.slab.len());
            }
            read_offset = self.admission.prepare_lanes(self.set, kind, admission);
            if is_probing && kind == ReadKind::Main {
                // Bad records are often consecutive, and a random choice gets past them.
                self.set.slab[index].ledger.lanes.prefer_untried(&self.set.arena, &mut self.retries.random);
            }
        }
        let eviction_count = self.output.evictions.len();
        if read_offset.is_none() || !self.throttle.take_probe_read(&self.retries.breaker) {
            self.dispatch_ready_lanes(index, kind);
        }
        let is_full = self.count_free_lanes() == 0;
        let partition = &mut self.set.slab[index];
        let can_admit =
            kind == ReadKind::Main && !has_inline_range && partition.pending.is_some() && partition.stall.is_none();
        if can_admit || is_full || read_offset.is_some() || self.output.evictions.len() > eviction_count {
            partition.enqueue(&mut self.set.queue, kind);
        }
        let Some(offset) = read_offset else { return Continue(()) };
        // The caller either reads or runs, so that neither waits for the other.
        if !self.output.runs.is_empty() {
            return Break(None);
        }
        partition.is_awaiting_input[kind] = true;
        Break(Some(ReadRequest { partition: partition.handle, kind, offset }))
    }

    fn begin_inline_range(&mut self, request: AdmissionRequest) -> Option<()> {
        let partition = &self.set.slab[request.index];
        let position = &partition.ledger.position;
        if partition.inline_range.is_some() || partition.pending.is_none() || position.is_inherited(position.offset) {
            return None;
        }
        let limits = InlineLimits {
            max_records: self.request.max_records,
            free_bytes: self.admission.make_room(self.set, request).ok()?,
            map_capacity_bits: self.admission.map_capacity_bits,
        };
        let (partition, records) = (&mut self.set.slab[request.index], &mut self.output.records);
        let range =
            InlineRange::begin(partition.pending.as_ref()?, &mut partition.ledger, &self.set.arena, limits, records)?;
        let (lane, record_count) = (LaneHandle::new_inline(partition.handle), range.in_flight_count);
        self.output.runs.push(Run { lane, record_count, attempt: 1, max_batch_size: None });
        partition.in_flight_count += record_count;
        partition.inline_range = Some(range);
        partition.stall = None;
        Some(())
    }

    #[inline]
    fn dispatch_ready_lanes(&mut self, index: usize, kind: ReadKind) {
        while self.count_free_lanes() > 0 {
            let (partition, arena, output) = (&mut self.set.slab[index], &mut self.set.arena, &mut *self.output);
            let Some(id) = partition.ledger.lanes.pop_ready(arena, kind) else { return };
            let lane = LaneHandle { partition: partition.handle, id };
            let mut run = Run { lane, record_count: 0, attempt: 1, max_batch_size: None };
            let mut max_length = self.request.max_run_length.min(self.request.max_records - self.record_count);
            if arena.get_lane(id).failure.is_some()
                && let Some(eviction) = take_evicted_records(arena, lane)
            {
                partition.in_flight_count += eviction.records.len();
                output.evictions.push(eviction);
                continue;
            }
            if let Some(failure) = &arena.get_lane(id).failure {
                run.attempt = failure.attempts.saturating_add(1);
                run.max_batch_size = failure.max_batch_size;
                max_length = max_length.min(failure.max_batch_size.unwrap_or(u32::MAX) as usize);
                // Later records are on their first attempt, so they cannot be in this run.
                let failed_records =
                    arena.iter_records(id).take(max_length).take_while(|node| node.offset <= failure.last_offset);
                max_length = failed_records.count().max(1);
            }
            run.record_count = max_length.min(arena.get_lane(id).len as usize);
            self.record_count += run.record_count;
            arena.get_lane_mut(id).in_flight_count = run.record_count as u32;
            partition.in_flight_count += run.record_count;
            output.runs.push(run);
        }
    }
}
