//! A listener's partitions: their lifecycle, their input and the scheduler that holds their records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keylane_client::Position;
use keylane_client::internal::{BufferPool, FetchEvent, Lease};
use keylane_core::scheduler::{PartitionHandle, ReadKind, ReadRequest, RetryDecision, Scheduler, Segment, Stall};
use keylane_core::{LaneKey, TopicPartition};

use super::partition::{
    Assignment, Leases, PartitionHealth, PartitionPhase, PartitionState, SkippedReplays, StallChange,
};
use crate::error::Error;
use crate::failure::Failure;
use crate::record::{PartitionContext, RawRecord};
use crate::report::Counts;
use crate::runtime::effect::Effect;
use crate::runtime::limits::MemoryLimits;
use crate::runtime::source::{KafkaSource, OpenedPartition, SourceInput, TableSource};
use crate::table::Sequence;

/// A stall evicts only lanes that have failed within this time.
const MAX_EVICTION_FAILURE_AGE: Duration = Duration::from_secs(2);

/// What the user has paused. It outlasts rebalances.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pauses {
    pub all: bool,
    pub partitions: BTreeSet<TopicPartition>,
}

impl Pauses {
    pub(super) fn contains(&self, partition: &TopicPartition) -> bool {
        self.all || self.partitions.contains(partition)
    }
}

/// Input that a worker decodes outside the lock, and then passes to [`PartitionTable::add_decoded`].
pub(crate) struct DecodeJob {
    pub request: ReadRequest,
    pub input: SourceInput,
    pub partition: Arc<PartitionContext>,
    /// Whether to copy the records out of the fetch buffer.
    pub is_detached: bool,
    /// Filled by the worker with the offsets of records that were replayed for another group.
    pub skipped_offsets: Vec<i64>,
}

/// A recorded failure, for the worker to log and to pass to the user's hooks.
pub(crate) struct FailureEvent {
    pub record: RawRecord,
    pub failure: Failure,
    pub decision: RetryDecision,
}

/// Invariant: `started` and `scheduler` have exactly the handles in `assignments`.
pub(crate) struct PartitionTable {
    /// The time of the current change, which its caller sets. It never decreases.
    pub now: Instant,
    pub scheduler: Scheduler<RawRecord>,
    pub assignments: BTreeMap<TopicPartition, Assignment>,
    pub started: BTreeMap<PartitionHandle, PartitionState>,
    pub effects: Vec<Effect>,
    pub(super) pauses: Pauses,
    /// The lanes of cancelled `blocking` calls that still execute. They outlast a seek and a rebalance.
    abandoned_calls: Vec<(TopicPartition, LaneKey)>,
    pub(super) leases: Leases,
    /// Without the successful calls, which each worker counts in its `WorkerProgress`.
    pub counts: Counts,
    /// The number of finished records since a commit was last requested.
    pub finished_since_commit: u64,
    /// Only a worker records a failure, and it takes the events before it unlocks.
    pub(super) failure_events: Vec<FailureEvent>,
    /// Whether the outcome of each record is stored separately.
    pub(super) stores_rows: bool,
    pub(super) buffer_pool: BufferPool,
    pub limits: MemoryLimits,
    /// Whether any record in the scheduler may reference a fetch buffer.
    has_attached_records: bool,
}

impl PartitionTable {
    pub(crate) fn new(
        scheduler: Scheduler<RawRecord>,
        buffer_pool: BufferPool,
        limits: MemoryLimits,
        leases: Vec<Lease>,
        stores_rows: bool,
        now: Instant,
    ) -> Self {
        Self {
            now,
            scheduler,
            assignments: BTreeMap::new(),
            started: BTreeMap::new(),
            effects: Vec::new(),
            pauses: Pauses::default(),
            abandoned_calls: Vec::new(),
            leases: Leases { all: leases, owner_indexes: Vec::new(), are_valid: true },
            counts: Counts::default(),
            finished_since_commit: 0,
            failure_events: Vec::new(),
            stores_rows,
            buffer_pool,
            limits,
            has_attached_records: false,
        }
    }

    pub(crate) fn get_handle(&self, partition: &TopicPartition) -> Option<PartitionHandle> {
        self.assignments.get(partition)?.handle
    }

    pub(crate) fn get_assignment(&self, handle: PartitionHandle) -> Option<&Assignment> {
        self.assignments.get(self.started.get(&handle)?.name())
    }

    /// Whether the partition's calls must be dropped.
    pub(super) fn is_cancelled(&self, handle: PartitionHandle) -> bool {
        self.get_assignment(handle).is_none_or(|assignment| assignment.phase == PartitionPhase::Cancelling)
    }

    pub(crate) fn list_handles(&self) -> Vec<PartitionHandle> {
        self.started.keys().copied().collect()
    }

    pub(crate) fn get_kafka_source(&mut self, handle: PartitionHandle) -> Option<&mut KafkaSource> {
        self.started.get_mut(&handle)?.source.as_kafka_mut()
    }

    pub(crate) fn get_table_source(&mut self, handle: PartitionHandle) -> Option<&mut TableSource> {
        self.started.get_mut(&handle)?.source.as_table_mut()
    }

    /// Makes a table's rows below `end_sequence` readable.
    pub(crate) fn extend_rows(&mut self, handle: PartitionHandle, end_sequence: Sequence) {
        if let Some(source) = self.started.get_mut(&handle).and_then(|partition| partition.source.as_table_mut()) {
            source.extend_rows(handle, end_sequence, &mut self.effects);
        }
    }

    /// The names of those `handles` that are still valid.
    pub(crate) fn get_names(&self, handles: impl IntoIterator<Item = PartitionHandle>) -> Vec<TopicPartition> {
        handles.into_iter().filter_map(|handle| Some(self.started.get(&handle)?.name().clone())).collect()
    }

    /// Moves an assigned partition from `Starting` to `Running`.
    pub(crate) fn start_partition(&mut self, partition: OpenedPartition) -> Option<PartitionHandle> {
        let OpenedPartition { context, mut source, map, commit_epoch } = partition;
        let assignment = self.assignments.get_mut(&context.partition)?;
        let handle = self.scheduler.add_partition(&map, commit_epoch);
        assignment.handle = Some(handle);
        assignment.phase = PartitionPhase::Running;
        self.scheduler.set_paused(handle, self.pauses.contains(&context.partition));
        for (_, lane) in self.abandoned_calls.iter().filter(|(partition, _)| *partition == context.partition) {
            self.scheduler.occupy_lane(handle, *lane);
        }
        source.start(self.get_position(handle, map.resume_offset()), &mut self.effects);
        let state = PartitionState {
            context: Arc::new(context),
            source,
            committed: map.committed,
            has_unconfirmed_progress: false,
            health: PartitionHealth::default(),
            skipped_replays: SkippedReplays::new(map.frontier),
        };
        self.started.insert(handle, state);
        Some(handle)
    }

    fn get_position(&self, handle: PartitionHandle, offset: i64) -> Position {
        Position {
            offset,
            leader_epoch: self.scheduler.get_partition(handle).and_then(|view| view.get_epoch_before(offset)),
        }
    }

    /// Moves a started partition forward to `phase`, through any phases in between.
    pub(super) fn advance_phase(&mut self, handle: PartitionHandle, phase: PartitionPhase) {
        let Some(partition) = self.started.get_mut(&handle) else { return };
        let Some(assignment) = self.assignments.get_mut(partition.name()) else { return };
        let is_entered = |entered| assignment.phase < entered && entered <= phase;
        if is_entered(PartitionPhase::Draining) {
            partition.source.stop(&mut self.effects);
            self.effects.push(Effect::SignalDraining(partition.context.clone()));
        }
        if is_entered(PartitionPhase::Closing) {
            self.scheduler.set_paused(handle, true);
            self.effects.push(Effect::SignalClosing(partition.context.clone()));
        }
        assignment.phase = assignment.phase.max(phase);
        // A shutdown reports its counts before the next tick.
        self.count_skipped_replays(handle);
    }

    /// Drops a partition's records, and moves it back to `Starting`.
    pub(super) fn stop_partition(&mut self, handle: PartitionHandle) {
        self.advance_phase(handle, PartitionPhase::Cancelling);
        self.scheduler.remove_partition(handle);
        if let Some(partition) = self.started.remove(&handle)
            && let Some(assignment) = self.assignments.get_mut(partition.name())
        {
            assignment.handle = None;
            assignment.phase = PartitionPhase::Starting;
        }
    }

    pub(super) fn set_pauses(&mut self, pauses: Pauses) {
        for (name, assignment) in &self.assignments {
            if let Some(handle) = assignment.handle {
                self.scheduler.set_paused(handle, assignment.phase >= PartitionPhase::Closing || pauses.contains(name));
            }
        }
        self.pauses = pauses;
    }

    pub(super) fn add_abandoned_call(&mut self, partition: TopicPartition, lane: LaneKey) {
        if let Some(handle) = self.get_handle(&partition) {
            self.scheduler.occupy_lane(handle, lane);
        }
        self.abandoned_calls.push((partition, lane));
    }

    pub(crate) fn remove_abandoned_call(&mut self, partition: TopicPartition, lane: LaneKey) {
        if let Some(handle) = self.get_handle(&partition) {
            self.scheduler.vacate_lane(handle, lane);
        }
        if let Some(index) = self.abandoned_calls.iter().position(|call| call.0 == partition && call.1 == lane) {
            self.abandoned_calls.swap_remove(index);
        }
    }

    pub(crate) fn count_in_flight(&self, handle: PartitionHandle) -> usize {
        self.scheduler.get_partition(handle).map_or(0, |view| view.count_in_flight())
    }

    /// How many of the partition's records are in flight, or in a cancelled call that still executes.
    pub(crate) fn count_executing(&self, handle: PartitionHandle) -> usize {
        let Some(partition) = self.started.get(&handle) else { return 0 };
        self.count_in_flight(handle) + self.abandoned_calls.iter().filter(|(name, _)| name == partition.name()).count()
    }

    /// Whether the partition has progress that no commit has stored.
    pub(crate) fn is_uncommitted(&self, handle: PartitionHandle) -> bool {
        self.scheduler.get_partition(handle).is_some_and(|view| view.has_progress())
            || self.started.get(&handle).is_some_and(|partition| partition.has_unconfirmed_progress)
    }

    pub(crate) fn receive_fetch(&mut self, kind: ReadKind, event: FetchEvent) {
        if let Some(handle) = self.get_handle(&event.partition)
            && let Some(partition) = self.started.get_mut(&handle)
            && partition.source.receive_fetch(handle, kind, event, self.now, &mut self.effects)
        {
            self.scheduler.notify_input_available(handle, kind);
        }
    }

    /// Returns the input for `request` if it has arrived. Otherwise the scheduler repeats the request when it does.
    pub(super) fn take_input(&mut self, request: ReadRequest) -> Option<DecodeJob> {
        let leader_epoch = self.get_position(request.partition, request.offset).leader_epoch;
        let partition = self.started.get_mut(&request.partition)?;
        let input = partition.source.take_input(request, leader_epoch, &mut self.effects)?;
        let partition = partition.context.clone();
        // The scheduler detaches the few records that it keeps from a catch-up read.
        let is_detached = self.detach_records_if_needed() && request.kind == ReadKind::Main;
        Some(DecodeJob { request, input, partition, is_detached, skipped_offsets: Vec::new() })
    }

    pub(crate) fn add_decoded(&mut self, job: DecodeJob, result: Result<Segment<RawRecord>, Error>) {
        let ReadRequest { partition: handle, kind, .. } = job.request;
        let Some(partition) = self.started.get_mut(&handle) else { return };
        match result {
            Ok(segment) => {
                partition.source.return_input(kind, job.input);
                if kind == ReadKind::Main {
                    self.has_attached_records |= !job.is_detached;
                    partition.skipped_replays.add_offsets(&job.skipped_offsets);
                }
                self.scheduler.add_input(handle, kind, segment, RawRecord::detach);
            }
            // The input is not returned, so the read stays at the corrupt batch until the app has stopped.
            Err(error) => self.effects.push(Effect::Halt(error)),
        }
    }

    /// A few records can keep a whole fetch buffer alive. If the buffers exceed their limit, this copies all records
    /// out of them and returns true.
    fn detach_records_if_needed(&mut self) -> bool {
        let is_over_limit = self.buffer_pool.live_bytes() > self.limits.buffer_bytes;
        if is_over_limit && self.has_attached_records {
            self.has_attached_records = false;
            self.scheduler.detach_records(RawRecord::detach);
        }
        is_over_limit
    }

    fn count_skipped_replays(&mut self, handle: PartitionHandle) {
        if let Some((partition, view)) = self.started.get_mut(&handle).zip(self.scheduler.get_partition(handle)) {
            self.counts.filtered += partition.skipped_replays.count_passed(view.get_frontier());
        }
    }

    /// Frees unused memory and checks each partition for a stall. Returns the stalls to log.
    pub(super) fn tick(&mut self) -> Vec<StallChange> {
        self.leases.check(self.now);
        self.scheduler.tick();
        self.detach_records_if_needed();
        self.list_handles().into_iter().filter_map(|handle| self.tick_partition(handle, self.now)).collect()
    }

    fn tick_partition(&mut self, handle: PartitionHandle, now: Instant) -> Option<StallChange> {
        self.count_skipped_replays(handle);
        let (partition, view) = (self.started.get_mut(&handle)?, self.scheduler.get_partition(handle)?);
        let stall = view.get_stall().filter(|&stall| stall != Stall::LongLane);
        let is_needed = [view.is_admitting(), view.count_parked_lanes() > 0];
        let position =
            Position { offset: partition.committed, leader_epoch: view.get_epoch_before(partition.committed) };
        for kind in ReadKind::ALL {
            if partition.source.discard_unused_input(kind, is_needed[kind], now, &mut self.effects) {
                if kind == ReadKind::Main {
                    self.scheduler.drop_input(handle);
                }
                self.scheduler.notify_input_available(handle, kind);
            }
        }
        // Only a running fetch reports that its topic was recreated, so a stopped one is restarted for that.
        let is_idle = partition.source.as_kafka().is_some_and(|source| !source.is_stopped && !source.is_fetching());
        if is_idle && !partition.source.is_decoding(ReadKind::Main) && partition.is_topic_recreated() {
            partition.source.start(position, &mut self.effects);
        }
        if let Some(source) = partition.source.as_kafka_mut() {
            source.log_size.drop_samples_below(partition.committed);
        }
        let is_reported = partition.health.update_stall(stall.is_some(), now);
        // The rows of a table are safe where they are, so they are never evicted.
        if partition.source.as_kafka().is_some() && partition.health.try_start_stall_eviction(now) {
            self.scheduler.evict_held_lanes(handle, now - MAX_EVICTION_FAILURE_AGE);
        }
        partition.health.update_commit(partition.committed, partition.source.get_end_position(), now);
        is_reported.then(|| StallChange { partition: partition.name().clone(), offset: partition.committed, stall })
    }
}
