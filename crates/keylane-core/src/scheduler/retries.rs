//! Decides what follows a failed call, and tracks the lanes that wait for a backoff or for the circuit breaker.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::breaker::{Breaker, FailingLanes};
use super::ledger::{FailureState, Wait};
use super::partition::{PartitionSet, find_partition};
use super::types::{ExhaustedAction, Fault, FaultKind, LaneHandle, Policy, RetryDecision};
use crate::retry::MAX_WAIT;

const HOLD_INTERVAL: Duration = Duration::from_secs(60);
/// An outage uses no attempts, so without a minimum delay its retries could be a busy loop.
const MIN_OUTAGE_DELAY: Duration = Duration::from_millis(250);

/// `timers` and `suspended` can hold obsolete entries. One counts only if its lane still has the same `Wait`.
#[derive(Debug)]
pub(super) struct RetryTracker {
    policy: Policy,
    pub breaker: Breaker,
    timers: BinaryHeap<Reverse<(Instant, LaneHandle)>>,
    /// Lanes that wait for the breaker to close, least recently tried first.
    suspended: VecDeque<LaneHandle>,
    /// Whether the last probe had to use a record that had failed before.
    pub is_probing_failed_records: bool,
    pub random: fastrand::Rng,
}

impl RetryTracker {
    pub(super) fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            breaker: Breaker::default(),
            timers: BinaryHeap::new(),
            suspended: VecDeque::new(),
            is_probing_failed_records: false,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Updates the failure state of `lane`, whose first record has failed. Returns the decision, and the wait that
    /// applies unless the caller keeps the record in order to remove it.
    pub(super) fn record_failure<P>(
        &mut self,
        set: &mut PartitionSet<P>,
        now: Instant,
        lane: LaneHandle,
        fault: &Fault,
    ) -> Option<(RetryDecision, Option<Wait>)> {
        set.get(lane.partition)?;
        let failed_count = if fault.record_count > 1 { set.arena.get_lane(lane.id).in_flight_count } else { 1 };
        let last_offset = set.arena.iter_records(lane.id).take(failed_count as usize).last()?.offset;
        let failure = &mut set.arena.get_lane_mut(lane.id).failure;
        let is_first_failure = failure.is_none();
        let failure = failure.get_or_insert_default();
        // The records of a batch that is being split keep the size limit until the bad record is exhausted.
        failure.last_offset =
            if failure.max_batch_size.is_some() { last_offset.max(failure.last_offset) } else { last_offset };
        failure.error = Some(fault.message.clone());
        failure.first_failed_at.get_or_insert(now);
        failure.last_failed_at = Some(now);
        let (attempts, is_held) = (failure.attempts.saturating_add(1), failure.is_held);

        let decision = if is_held {
            self.decide_without_retry(fault)
        } else {
            self.decide_retry(set, now, fault, attempts, is_first_failure)
        };
        let failure = set.arena.get_lane_mut(lane.id).failure.get_or_insert_default();
        if !matches!(decision, RetryDecision::Suspend | RetryDecision::Split) && fault.kind != FaultKind::Outage {
            failure.attempts = attempts;
        }
        let wait = match decision {
            RetryDecision::Retry(delay) => Wait::Until(now + delay),
            RetryDecision::Suspend => match fault.retry_after {
                Some(delay) => Wait::Until(now + delay.min(MAX_WAIT)),
                None => Wait::BreakerClose,
            },
            RetryDecision::Split => {
                failure.max_batch_size = Some(fault.record_count.div_ceil(2));
                Wait::None
            }
            RetryDecision::Exhausted(action) => {
                failure.last_offset = last_offset;
                if matches!(action, ExhaustedAction::DeadLetter | ExhaustedAction::Skip) {
                    return Some((decision, None));
                }
                failure.is_held = true;
                failure.max_batch_size = Some(1);
                Wait::Until(now + HOLD_INTERVAL)
            }
        };
        Some((decision, Some(wait)))
    }

    /// The decision for records that get no retry. A batch is split first, to find its bad record.
    fn decide_without_retry(&self, fault: &Fault) -> RetryDecision {
        if fault.record_count > 1 { RetryDecision::Split } else { RetryDecision::Exhausted(self.policy.on_exhausted) }
    }

    fn decide_retry<P>(
        &mut self,
        set: &PartitionSet<P>,
        now: Instant,
        fault: &Fault,
        attempts: u32,
        is_first_failure: bool,
    ) -> RetryDecision {
        let without_retry = self.decide_without_retry(fault);
        let count_failing = || count_failing_lanes(set);
        let counts_for_breaker = self.policy.uses_breaker && is_first_failure;
        if fault.kind == FaultKind::Permanent {
            if counts_for_breaker {
                self.breaker.record_permanent_failure();
            }
            return without_retry;
        }
        if counts_for_breaker {
            self.breaker.record_first_failure(now, count_failing);
        }
        let is_outage = fault.kind == FaultKind::Outage;
        if self.breaker.is_open() {
            let is_only_evidence = self.is_probing_failed_records && !is_first_failure && !is_outage;
            let is_exhausted = is_only_evidence && self.breaker.try_exhaust_probe(now);
            return if is_exhausted { without_retry } else { RetryDecision::Suspend };
        }
        if is_outage || attempts < self.policy.retry.max_attempts {
            let delay = fault.retry_after.unwrap_or_else(|| self.policy.retry.get_backoff(attempts, self.random.f64()));
            let min_delay = if is_outage { MIN_OUTAGE_DELAY } else { Duration::ZERO };
            return RetryDecision::Retry(delay.clamp(min_delay, MAX_WAIT));
        }
        if without_retry == RetryDecision::Split || self.breaker.try_exhaust_record(now, count_failing) {
            without_retry
        } else {
            RetryDecision::Suspend
        }
    }

    /// Sets the wait of a lane that has a failure state.
    pub(super) fn set_wait<P>(&mut self, set: &mut PartitionSet<P>, lane: LaneHandle, wait: Wait) {
        let Some(partition) = find_partition(&mut set.slab, lane.partition) else { return };
        let Some(failure) = &mut set.arena.get_lane_mut(lane.id).failure else { return };
        failure.wait = wait;
        match wait {
            Wait::Until(due) => self.timers.push(Reverse((due, lane))),
            Wait::BreakerClose => self.suspended.push_back(lane),
            Wait::None => {
                partition.ledger.update_lane(&mut set.arena, lane.id);
                partition.enqueue_if_runnable(&mut set.queue);
            }
        }
    }

    #[inline]
    pub(super) fn get_next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|&Reverse((due, _))| due)
    }

    /// Ends the backoffs that are due at `now`.
    #[inline]
    pub(super) fn fire_timers<P>(&mut self, set: &mut PartitionSet<P>, now: Instant) {
        while let Some(&Reverse((due, lane))) = self.timers.peek()
            && due <= now
        {
            self.timers.pop();
            if get_waiting_failure(set, lane, Wait::Until(due)).is_some() {
                // A held lane is used as a probe too, because it may be the only lane.
                self.set_wait(set, lane, if self.breaker.is_open() { Wait::BreakerClose } else { Wait::None });
            }
        }
    }

    /// Makes the least recently tried suspended lane ready, as a probe.
    pub(super) fn resume_lane_for_probe<P>(&mut self, set: &mut PartitionSet<P>) {
        while let Some(lane) = self.suspended.pop_front() {
            if get_waiting_failure(set, lane, Wait::BreakerClose).is_some() {
                self.is_probing_failed_records = true;
                return self.set_wait(set, lane, Wait::None);
            }
        }
    }

    /// Resets the breaker. If it was open, all suspended and held lanes become ready.
    pub(super) fn record_success<P>(&mut self, set: &mut PartitionSet<P>) {
        let was_open = self.breaker.is_open();
        self.breaker.record_success();
        if !was_open {
            return;
        }
        let mut resumed: Vec<_> = self.suspended.drain(..).map(|lane| (lane, Wait::BreakerClose)).collect();
        for &Reverse((due, lane)) in &self.timers {
            if get_waiting_failure(set, lane, Wait::Until(due)).is_some_and(|failure| failure.is_held) {
                resumed.push((lane, Wait::Until(due)));
            }
        }
        for (lane, wait) in resumed {
            if get_waiting_failure(set, lane, wait).is_some() {
                self.set_wait(set, lane, Wait::None);
            }
        }
    }
}

/// The failure state of `lane`, if the lane still exists and still has this `wait`.
fn get_waiting_failure<P>(set: &PartitionSet<P>, lane: LaneHandle, wait: Wait) -> Option<&FailureState> {
    let failure = set.arena.get_lane(lane.id).failure.as_deref()?;
    (failure.wait == wait && set.contains_lane(lane)).then_some(failure)
}

fn count_failing_lanes<P>(set: &PartitionSet<P>) -> FailingLanes {
    let mut failing = FailingLanes::default();
    for id in set.slab.iter().flat_map(|(_, partition)| partition.ledger.lanes.iter()) {
        let lane = set.arena.get_lane(id);
        if lane.failure.as_ref().is_some_and(|failure| !failure.is_held) {
            failing.lane_count += 1;
            failing.queued_record_count += lane.count_backlog().saturating_sub(1) as usize;
        }
    }
    failing
}
