//! The scheduler's interface. Each method passes one event to the components that it concerns.

use std::fmt;
use std::time::{Duration, Instant};

use super::admission::Admission;
use super::dispatch::{Dispatch, DispatchRequest, Eviction, Run};
use super::eviction::{Evictor, evict_ready_lane};
use super::input::{PendingRecords, ReadRequest, Segment};
use super::ledger::Wait;
use super::partition::{PartitionSet, find_partition};
use super::retries::RetryTracker;
use super::round::DispatchRound;
use super::throttle::Throttle;
use super::types::{
    EvictionReason, Fault, LaneHandle, OperatorAction, PartitionHandle, Policy, ReadKind, RetryDecision,
};
use super::view::{LaneHead, PartitionView};
use crate::LaneKey;
use crate::progress::ProgressMap;

/// The lanes, ledgers and retries of one listener. `P` is the caller's handle to a record.
pub struct Scheduler<P> {
    policy: Policy,
    pub(super) partitions: PartitionSet<P>,
    admission: Admission,
    retries: RetryTracker,
    throttle: Throttle,
    evictor: Evictor,
}

impl<P: Clone> Scheduler<P> {
    /// Creates a scheduler without partitions. `seed` determines the backoff jitter and the hashing of lanes.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            partitions: PartitionSet::new(),
            admission: Admission::new(&policy),
            retries: RetryTracker::new(policy, seed),
            throttle: Throttle::default(),
            evictor: Evictor::default(),
        }
    }

    /// Limits the starts per second, or removes the limit.
    pub fn set_rate(&mut self, per_second: Option<f64>, now: Instant) {
        self.throttle.set_rate(per_second, now);
    }

    /// Sets the maximum length of a progress map, in characters of commit metadata.
    pub fn set_map_limit(&mut self, limit_chars: usize) {
        self.admission.set_map_limit(limit_chars);
    }

    /// Adds a partition that resumes from `map`. `commit_epoch` is the epoch of the record before the committed offset.
    pub fn add_partition(&mut self, map: &ProgressMap, commit_epoch: Option<i32>) -> PartitionHandle {
        self.partitions.insert(map, commit_epoch, self.retries.random.u64(..))
    }

    /// Removes a partition with all its records, also those in flight.
    pub fn remove_partition(&mut self, handle: PartitionHandle) {
        self.partitions.remove(handle);
    }

    /// Stops or resumes dispatching the partition's records.
    pub fn set_paused(&mut self, handle: PartitionHandle, is_paused: bool) {
        if let Some(partition) = find_partition(&mut self.partitions.slab, handle) {
            partition.is_paused = is_paused;
            self.partitions.enqueue(handle);
        }
    }

    /// Reports that a [`ReadRequest`] that the caller could not serve should be repeated.
    pub fn notify_input_available(&mut self, handle: PartitionHandle, kind: ReadKind) {
        if let Some(partition) = find_partition(&mut self.partitions.slab, handle) {
            partition.is_awaiting_input[kind] = false;
            partition.enqueue(&mut self.partitions.queue, kind);
        }
    }

    /// Serves a [`ReadRequest`]. `detach` copies a record out of its buffer, as a catch-up read keeps only a few.
    pub fn add_input(&mut self, handle: PartitionHandle, kind: ReadKind, segment: Segment<P>, detach: impl Fn(&mut P)) {
        let budget = (kind == ReadKind::CatchUp).then(|| self.admission.get_catch_up_budget(&self.partitions));
        let set = &mut self.partitions;
        let Some(partition) = find_partition(&mut set.slab, handle) else { return };
        if let Some(budget) = budget {
            partition.ledger.refill_parked_lanes(&mut set.arena, &segment, budget, detach);
            partition.has_progress = true;
            partition.enqueue_if_runnable(&mut set.queue);
        } else {
            let position = &mut partition.ledger.position;
            debug_assert!(partition.pending.is_none() && segment.offsets.start <= position.offset);
            position.set_epoch_from(position.offset, segment.leader_epoch);
            set.pending_bytes += partition.pending.insert(PendingRecords::new(segment, position.offset)).bytes;
            set.pending_bytes -= partition.end_segment_if_empty();
        }
        self.notify_input_available(handle, kind);
    }

    /// Drops the partition's input that has not been admitted. It is requested again when it is needed.
    pub fn drop_input(&mut self, handle: PartitionHandle) {
        if let Some(partition) = find_partition(&mut self.partitions.slab, handle) {
            self.partitions.pending_bytes -= partition.drop_pending();
        }
    }

    /// Applies `detach` to every record in memory, so that none references a shared buffer.
    pub fn detach_records(&mut self, detach: impl Fn(&mut P)) {
        for (_, node) in &mut self.partitions.arena.nodes {
            detach(&mut node.payload);
        }
        for pending in self.partitions.slab.iter_mut().filter_map(|(_, partition)| partition.pending.as_mut()) {
            pending.records.detach();
        }
    }

    /// Fills `output`, whose runs must be empty, with records to start. If it needs input first, it returns a request.
    ///
    /// The records are in flight until they are passed to [`finish`](Self::finish), [`fail`](Self::fail),
    /// [`remove`](Self::remove) or [`release`](Self::release).
    pub fn dispatch(
        &mut self,
        now: Instant,
        mut request: DispatchRequest,
        output: &mut Dispatch<P>,
    ) -> Option<ReadRequest> {
        let Self { policy, partitions: set, admission, retries, throttle, evictor } = self;
        set.arena.finished_payloads.clear();
        retries.fire_timers(set, now);
        admission.resume_if_due(set, now);
        if policy.commits_each_record {
            request.max_run_length = 1;
            request.allows_inline = false;
        }
        let is_throttled = throttle.is_limiting(&retries.breaker);
        if is_throttled {
            request.max_records = throttle.count_permitted(&retries.breaker, now, request.max_records);
            request.allows_inline = false;
            request.preferred_lane = None;
        }
        let mut round = DispatchRound { set, admission, retries, throttle, now, request, record_count: 0, output };
        let mut read = round.run();
        if round.retries.breaker.is_open() && request.max_records > 0 && read.is_none() {
            if round.output.runs.is_empty() {
                round.throttle.delay_next_probe(now);
                round.retries.resume_lane_for_probe(round.set);
                read = round.run();
            } else if round.output.runs.iter().any(|run| round.set.arena.get_lane(run.lane.id).failure.is_none()) {
                round.retries.is_probing_failed_records = false;
            }
        }
        for run in output.runs.iter().filter(|run| !run.lane.is_inline()) {
            output
                .records
                .extend(set.arena.iter_records(run.lane.id).take(run.record_count).map(|node| node.payload.clone()));
        }
        if is_throttled {
            throttle.record_starts(&retries.breaker, now, output.records.len());
        }
        if !evictor.is_empty() {
            let may_read = read.is_none() && output.runs.is_empty();
            read = evictor.advance(set, admission, may_read, &mut output.evictions).or(read);
        }
        read
    }

    /// Whether [`dispatch`](Self::dispatch) might return something, without regard to deadlines.
    #[inline]
    pub fn has_work(&self) -> bool {
        let can_start =
            !self.partitions.queue.is_empty() && self.throttle.get_next_start(&self.retries.breaker).is_none();
        can_start || !self.evictor.is_empty() && self.evictor.has_work(&self.partitions, &self.admission)
    }

    /// When [`dispatch`](Self::dispatch) may next return something, if no other event occurs first.
    #[inline]
    pub fn get_next_deadline(&self) -> Option<Instant> {
        let is_throttled = !self.partitions.queue.is_empty() || self.is_breaker_open();
        let next_start = self.throttle.get_next_start(&self.retries.breaker).filter(|_| is_throttled);
        [self.retries.get_next_timer(), next_start, self.admission.get_next_deadline()].into_iter().flatten().min()
    }

    /// Loads the first records of `runs` into the CPU cache, before they are finished one by one. Another core has
    /// usually written them last, and in this loop the cache misses overlap.
    #[inline]
    pub fn prefetch_runs<'a>(&self, runs: impl Iterator<Item = &'a Run>) {
        for run in runs.filter(|run| !run.lane.is_inline()) {
            std::hint::black_box(self.partitions.arena.iter_records(run.lane.id).next().map(|node| node.size));
        }
    }

    /// Reports that the calls of the first `count` in-flight records of `lane` succeeded.
    #[inline]
    pub fn finish(&mut self, lane: LaneHandle, count: usize) {
        if self.retries.breaker.has_recent_failures() && self.partitions.get(lane.partition).is_some() {
            self.retries.record_success(&mut self.partitions);
            self.throttle.end_probing();
        }
        self.partitions.finish_records(lane, count, self.policy.commits_each_record);
    }

    /// Finishes the first in-flight record of `lane` without a successful call: it was dead-lettered or skipped.
    pub fn remove(&mut self, lane: LaneHandle) {
        self.partitions.finish_records(lane, 1, self.policy.commits_each_record);
    }

    /// Reports that the last `count` in-flight records of `lane` did not start, or were cancelled.
    ///
    /// A released lane is the next to run, so releasing several runs in reverse order keeps their order.
    pub fn release(&mut self, lane: LaneHandle, count: usize) {
        if count > 0 && self.partitions.get(lane.partition).is_some() {
            self.partitions.release_records(lane, count);
            self.throttle.refund_starts(count);
        }
    }

    /// Releases all records of `run` but the first, whose call has started. Returns the run of that record.
    pub fn truncate_run(&mut self, run: Run) -> Run {
        let mut lane = run.lane;
        if lane.is_inline() {
            lane = self.partitions.move_running_record_to_lane(lane.partition).unwrap_or(lane);
        } else {
            self.release(lane, run.record_count - 1);
        }
        Run { lane, record_count: 1, ..run }
    }

    /// Reports that the first in-flight record of `lane` failed. The run of a single call must have been
    /// [truncated](Self::truncate_run). For a batch, release the lane's other records afterwards.
    ///
    /// If the decision is to dead-letter or skip the record, it stays in flight until it is removed or released.
    pub fn fail(&mut self, now: Instant, lane: LaneHandle, fault: &Fault) -> Option<RetryDecision> {
        let set = &mut self.partitions;
        let (decision, wait) = self.retries.record_failure(set, now, lane, fault)?;
        let Some(wait) = wait else { return Some(decision) };
        self.retries.set_wait(set, lane, wait);
        set.release_records(lane, 1);
        let partition = &mut set.slab[lane.partition.index as usize];
        partition.has_progress = true;
        // A refilled lane that has to wait must not keep the memory of the catch-up read.
        if set.arena.get_lane(lane.id).parked.is_some() && wait != Wait::None {
            let kept_count = self.admission.count_kept_records(&set.arena, lane.id);
            partition.ledger.park_lane(&mut set.arena, lane.id, kept_count);
        }
        Some(decision)
    }

    /// Raises the number of failed attempts of the first in-flight record of `lane` to `attempts`.
    pub fn raise_attempts(&mut self, lane: LaneHandle, attempts: u32) {
        if let Some(offset) = self.get_lane_head(lane).filter(|head| head.attempts < attempts).map(|head| head.offset) {
            let failure = self.partitions.arena.get_lane_mut(lane.id).failure.get_or_insert_default();
            failure.attempts = attempts;
            failure.last_offset = failure.last_offset.max(offset);
        }
    }

    /// Replaces the error of the failed record of `lane` that is in flight.
    pub fn set_error(&mut self, lane: LaneHandle, message: &str) {
        if self.partitions.get(lane.partition).is_some()
            && let Some(failure) = &mut self.partitions.arena.get_lane_mut(lane.id).failure
        {
            failure.error = Some(message.into());
        }
    }

    /// Keeps a lane from starting records, because one of its calls was cancelled and still executes.
    pub fn occupy_lane(&mut self, handle: PartitionHandle, key: LaneKey) {
        if let Some(partition) = find_partition(&mut self.partitions.slab, handle) {
            partition.ledger.occupy_lane(&mut self.partitions.arena, key);
        }
    }

    /// Undoes one [`occupy_lane`](Self::occupy_lane).
    pub fn vacate_lane(&mut self, handle: PartitionHandle, key: LaneKey) {
        if let Some(partition) = find_partition(&mut self.partitions.slab, handle) {
            partition.ledger.vacate_lane(&mut self.partitions.arena, key);
            partition.enqueue_if_runnable(&mut self.partitions.queue);
        }
    }

    /// Ends the wait of the failed record at `offset`, and applies `action`. Returns false if no such record waits.
    ///
    /// A record that is skipped or dead-lettered is added to `evictions` at once, even if its partition is paused. If
    /// it is not in memory, a later dispatch returns it.
    pub fn apply_operator_action(
        &mut self,
        handle: PartitionHandle,
        offset: i64,
        action: OperatorAction,
        evictions: &mut Vec<Eviction<P>>,
    ) -> bool {
        let set = &mut self.partitions;
        let is_target = |&id: &_| set.arena.get_lane(id).is_waiting() && set.arena.get_head_offset(id) == Some(offset);
        let Some(id) = set.get(handle).and_then(|partition| partition.ledger.lanes.iter().find(is_target)) else {
            return false;
        };
        let failure = set.arena.get_lane_mut(id).failure.get_or_insert_default();
        failure.head_eviction = match action {
            OperatorAction::Retry => None,
            OperatorAction::DeadLetter => Some(EvictionReason::OperatorDeadLetter),
            OperatorAction::Skip => Some(EvictionReason::OperatorSkip),
        };
        if action != OperatorAction::Retry {
            failure.last_offset = offset;
        }
        let lane = LaneHandle { partition: handle, id };
        self.retries.set_wait(set, lane, Wait::None);
        if set.arena.get_lane(id).is_ready {
            evictions.extend(evict_ready_lane(set, lane));
        }
        true
    }

    /// Evicts the records below `end_offset` of each lane that is held, has failed for `min_failure_duration`, or has
    /// had no success since its last eviction. Once the circuit breaker has been open that long, every lane qualifies.
    pub fn evict_expiring_lanes(
        &mut self,
        handle: PartitionHandle,
        end_offset: i64,
        min_failure_duration: Duration,
        now: Instant,
    ) {
        let Self { partitions, retries, evictor, .. } = self;
        evictor.evict_expiring_lanes(partitions, retries, handle, end_offset, (min_failure_duration, now));
    }

    /// If all lanes of the partition are held, none will free room. Evicts up to half of them, shortest backlog
    /// first. Only lanes that have failed since `failed_since` qualify: the cause of an older failure may have ended.
    pub fn evict_held_lanes(&mut self, handle: PartitionHandle, failed_since: Instant) {
        self.evictor.evict_held_lanes(&mut self.partitions, &mut self.retries, handle, failed_since);
    }

    /// Returns the partition's progress map, and the epoch of the record before its committed offset.
    pub fn take_snapshot(&mut self, handle: PartitionHandle) -> Option<(ProgressMap, Option<i32>)> {
        let partition = find_partition(&mut self.partitions.slab, handle)?;
        partition.has_progress = false;
        partition.lanes_in_snapshot.append(&mut partition.lanes_before_snapshot);
        let ledger = &mut partition.ledger;
        let map =
            ledger.build_progress_map(&self.partitions.arena, self.policy.order, self.admission.map_capacity_bits);
        let commit_epoch = ledger.position.get_epoch_before(map.committed);
        Some((map, commit_epoch))
    }

    /// Reports whether the partition's last snapshot was stored.
    pub fn end_commit(&mut self, handle: PartitionHandle, is_stored: bool) {
        let set = &mut self.partitions;
        let Some(partition) = find_partition(&mut set.slab, handle) else { return };
        if !is_stored {
            partition.has_progress = true;
            return;
        }
        for id in partition.lanes_in_snapshot.drain(..) {
            set.arena.get_lane_mut(id).is_awaiting_commit = false;
            partition.ledger.update_lane(&mut set.arena, id);
        }
        partition.enqueue_if_runnable(&mut set.queue);
    }

    /// Retries partitions that wait for memory, and frees unused memory. Call it a few times a second.
    pub fn tick(&mut self) {
        self.partitions.arena.finished_payloads.clear();
        self.admission.tick(&mut self.partitions);
    }

    /// Returns the partition, unless it has been removed.
    pub fn get_partition(&self, handle: PartitionHandle) -> Option<PartitionView<'_, P>> {
        Some(PartitionView { partition: self.partitions.get(handle)?, arena: &self.partitions.arena })
    }

    /// Returns the first record of a lane that has records in flight.
    pub fn get_lane_head(&self, lane: LaneHandle) -> Option<LaneHead<'_, P>> {
        self.partitions.get(lane.partition).filter(|_| !lane.is_inline())?;
        LaneHead::new(&self.partitions.arena, lane.id)
    }

    /// How many records in memory wait behind the in-flight records of `lane`.
    pub(super) fn count_queued_records(&self, lane: LaneHandle) -> usize {
        let lane = self.partitions.get(lane.partition).map(|_| self.partitions.arena.get_lane(lane.id));
        lane.map_or(0, |lane| (lane.len - lane.in_flight_count) as usize)
    }

    /// The size of all records in memory.
    pub fn get_buffered_bytes(&self) -> usize {
        self.partitions.get_total_bytes()
    }

    /// Whether the circuit breaker is open, so that only probes are dispatched.
    #[inline]
    pub fn is_breaker_open(&self) -> bool {
        self.retries.breaker.is_open()
    }

    /// Whether many consecutive permanent failures have lowered the rate.
    pub fn is_flooded(&self) -> bool {
        self.retries.breaker.is_flooded()
    }
}

impl<P> fmt::Debug for Scheduler<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("policy", &self.policy).finish_non_exhaustive()
    }
}
