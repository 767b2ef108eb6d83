//! The parts of a listener's state, and the operations that change more than one of them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use keylane_core::scheduler::{BatchLimits, Batcher, OperatorAction, PartitionHandle};
use keylane_core::{LaneKey, TopicPartition};

use super::dispatcher::{ClaimBuffers, Dispatcher, Work, WorkRequest};
use super::outcomes::handle_eviction;
use super::partition::{Assignment, PartitionPhase, StallChange};
use super::partition_table::{PartitionTable, Pauses};
use super::statistics::{HEALTH_TICK, Statistics};
use crate::listener::CommitMode;
use crate::report::Counts;
use crate::runtime::effect::{AssignmentKey, ControlRequest, Effect};

pub(crate) struct ListenerState {
    pub partitions: PartitionTable,
    pub dispatcher: Dispatcher,
    pub statistics: Statistics,
    /// Set once the shutdown has begun.
    pub shutdown: Option<ShutdownState>,
    /// A commit is requested when this many records have finished.
    commit_threshold: u64,
}

#[derive(Default)]
pub(crate) struct ShutdownState {
    /// While `Drain::Fetched` starts records: when that began, and when all calls must have ended.
    pub fetched_window: Option<(Instant, Instant)>,
    /// The unfinished work of partitions that were lost or revoked before the shutdown had drained them.
    pub cancelled_count: u64,
    pub uncommitted: BTreeSet<TopicPartition>,
}

impl ListenerState {
    pub(crate) fn new(partitions: PartitionTable, batch_limits: Option<BatchLimits>, commit_mode: CommitMode) -> Self {
        let mut dispatcher = Dispatcher::default();
        dispatcher.batcher = batch_limits.map(Batcher::new);
        let commit_threshold = match commit_mode {
            CommitMode::Interval(_) => u64::MAX,
            CommitMode::Count(count) => count,
            CommitMode::EachRecord => 1,
        };
        Self { partitions, dispatcher, statistics: Statistics::default(), shutdown: None, commit_threshold }
    }

    /// Completes a change: wakes a worker and requests a commit if necessary, and returns all effects.
    #[inline]
    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        self.dispatcher.schedule(&mut self.partitions);
        if self.partitions.finished_since_commit >= self.commit_threshold {
            self.partitions.finished_since_commit = 0;
            self.partitions.effects.push(Effect::CommitNow);
        }
        std::mem::take(&mut self.partitions.effects)
    }

    /// Ends the worker's claim with its results, if it has one, and returns its next work.
    #[inline]
    pub(crate) fn poll_work(&mut self, request: WorkRequest, buffers: &mut ClaimBuffers) -> Work {
        // The call that has just ended can have moved this deadline.
        if self.get_start_deadline().is_some_and(|deadline| deadline <= self.partitions.now) {
            self.shutdown.get_or_insert_default().fetched_window = None;
            self.advance_phase(&self.partitions.list_handles(), PartitionPhase::Closing);
        }
        self.partitions.leases.check(self.partitions.now);
        self.dispatcher.poll_work(&mut self.partitions, request, buffers)
    }

    /// Stops fetching, and lets the fetched records start for as long as their calls can end by `calls_deadline`.
    pub(crate) fn begin_fetched_drain(&mut self, handles: &[PartitionHandle], calls_deadline: Instant) {
        self.advance_phase(handles, PartitionPhase::Draining);
        self.shutdown.get_or_insert_default().fetched_window = Some((self.partitions.now, calls_deadline));
        if let Some(batcher) = &mut self.dispatcher.batcher {
            batcher.stop_waiting();
        }
    }

    /// When `Drain::Fetched` may start its last record. It reserves 1.5 times the longest recent call, and at least a
    /// quarter of its time.
    #[inline]
    pub(crate) fn get_start_deadline(&self) -> Option<Instant> {
        let (began_at, calls_deadline) = self.shutdown.as_ref()?.fetched_window?;
        let window = calls_deadline - began_at;
        Some(began_at + window.saturating_sub((self.statistics.longest_call * 3 / 2).max(window / 4)))
    }

    pub(crate) fn set_limits(&mut self, concurrency: usize, rate: Option<f64>, pauses: Pauses) {
        self.dispatcher.workers.concurrency = concurrency;
        self.partitions.scheduler.set_rate(rate, self.partitions.now);
        self.partitions.set_pauses(pauses);
        self.dispatcher.close_claims(&mut self.partitions);
    }

    /// Applies `action` to the failed record at `offset`. Returns false if no such record waits in an open partition.
    pub(crate) fn apply_action(&mut self, handle: PartitionHandle, offset: i64, action: OperatorAction) -> bool {
        let (table, mut evictions) = (&mut self.partitions, Vec::new());
        let is_applied = table.get_assignment(handle).is_some_and(|it| it.phase < PartitionPhase::Closing)
            && table.scheduler.apply_operator_action(handle, offset, action, &mut evictions);
        for eviction in evictions {
            handle_eviction(table, eviction);
        }
        is_applied
    }

    /// Keeps `lane` occupied. The claim of the abandoned call may have more records of that lane, so it is closed.
    pub(crate) fn add_abandoned_call(&mut self, partition: TopicPartition, lane: LaneKey) {
        self.dispatcher.close_claims(&mut self.partitions);
        self.partitions.add_abandoned_call(partition, lane);
    }

    pub(crate) fn assign_partitions(&mut self, key: AssignmentKey, names: &[TopicPartition]) {
        self.statistics.rebalance_count += 1;
        // Another of this listener's members may not have noticed yet that it has lost one of them.
        self.stop_partitions(names);
        let assignment = Assignment { key, phase: PartitionPhase::Starting, handle: None, is_revoked: false };
        self.partitions.assignments.extend(names.iter().map(|name| (name.clone(), assignment)));
        self.partitions.leases.set_owners(self.partitions.assignments.values(), self.partitions.now);
    }

    /// Stops and forgets those of `names` that are assigned to the member, and removes the others from `names`.
    pub(crate) fn release_partitions(&mut self, member_index: usize, names: &mut Vec<TopicPartition>) {
        let assignments = &self.partitions.assignments;
        names.retain(|name| assignments.get(name).is_some_and(|it| it.key.member_index == member_index));
        self.stop_partitions(names);
        for name in names {
            self.partitions.assignments.remove(name);
        }
        self.partitions.leases.set_owners(self.partitions.assignments.values(), self.partitions.now);
    }

    pub(crate) fn advance_phase(&mut self, handles: &[PartitionHandle], phase: PartitionPhase) {
        for &handle in handles {
            self.partitions.advance_phase(handle, phase);
        }
        self.dispatcher.close_claims(&mut self.partitions);
    }

    /// Cancels the calls of those of `names` that have started, drops their records, and moves them back to `Starting`.
    pub(crate) fn stop_partitions(&mut self, names: &[TopicPartition]) {
        self.dispatcher.close_claims(&mut self.partitions);
        for name in names {
            let Some(handle) = self.partitions.get_handle(name) else { continue };
            // A drain that has cancelled a partition's calls has also counted them.
            if let Some(shutdown) = self.shutdown.as_mut().filter(|_| !self.partitions.is_cancelled(handle)) {
                shutdown.cancelled_count += self.partitions.count_in_flight(handle) as u64;
            }
            if let Some(shutdown) = self.shutdown.as_mut().filter(|_| self.partitions.is_uncommitted(handle)) {
                shutdown.uncommitted.insert(name.clone());
            }
            self.partitions.stop_partition(handle);
        }
        self.dispatcher.close_claims(&mut self.partitions);
    }

    /// Returns the partition's name, unless it has stopped or must not start again.
    pub(crate) fn get_restartable_name(&self, handle: PartitionHandle) -> Option<TopicPartition> {
        let name = self.partitions.started.get(&handle)?.name();
        (self.shutdown.is_none() && !self.partitions.assignments[name].is_revoked).then(|| name.clone())
    }

    /// Stops a partition whose rows another instance has acquired. One that is being released is left to its drain,
    /// which must see that its progress was not stored.
    pub(crate) fn stop_fenced_partition(&mut self, handle: PartitionHandle) {
        if let Some(name) = self.get_restartable_name(handle) {
            self.stop_partitions(std::slice::from_ref(&name));
            let key = self.partitions.assignments[&name].key;
            self.partitions.effects.push(ControlRequest::RestartFenced(name, key).into());
        }
    }

    /// Runs the periodic checks. `runtime_delay` is how long a task has been waiting to run on the user's runtime.
    pub(crate) fn tick(&mut self, unix_time: Duration, runtime_delay: Duration) -> Vec<StallChange> {
        let blocked_tick_count = self.dispatcher.workers.tick();
        self.statistics.blocked_duration = runtime_delay.max(HEALTH_TICK * blocked_tick_count);
        self.statistics.last_tick = Some((self.partitions.now, unix_time));
        self.partitions.tick()
    }

    pub(crate) fn get_counts(&self) -> Counts {
        let mut counts = self.partitions.counts;
        for entry in &self.dispatcher.workers.entries {
            entry.claim.progress.add_completions_to(&mut counts);
        }
        counts
    }
}
