//! Evicts failing lanes: the caller dead-letters their records without further calls.
//!
//! Holding a lane is safe only while Kafka retains its records and its partition can admit others.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::admission::Admission;
use super::dispatch::Eviction;
use super::input::ReadRequest;
use super::ledger::{FailureState, Lane, LaneArena, PendingEviction, Wait};
use super::partition::PartitionSet;
use super::retries::RetryTracker;
use super::types::{EvictionReason, LaneHandle, LaneId, PartitionHandle, ReadKind};

/// Bounds the dead letters of one lane that are in flight.
const MAX_RECORDS_PER_EVICTION: usize = 500;

#[derive(Debug, Default)]
pub(super) struct Evictor {
    /// The lanes whose eviction was pending when they were last checked.
    lanes: BTreeSet<LaneHandle>,
}

/// What the eviction of a lane needs next. It calls no handler, so the throttle does not apply to it.
enum EvictionStep {
    TakeRecords,
    Read(ReadRequest),
}

impl Evictor {
    /// See `Scheduler::evict_expiring_lanes`.
    pub(super) fn evict_expiring_lanes<P>(
        &mut self,
        set: &mut PartitionSet<P>,
        retries: &mut RetryTracker,
        handle: PartitionHandle,
        end_offset: i64,
        (min_failure_duration, now): (Duration, Instant),
    ) {
        let Some(partition) = set.get(handle) else { return };
        let is_old = |since: Option<Instant>| since.is_some_and(|since| since + min_failure_duration <= now);
        let is_long_outage = is_old(retries.breaker.get_opened_at());
        let is_failing =
            |failure: &FailureState| failure.is_held || failure.was_evicted || is_old(failure.first_failed_at);
        let is_expiring = |&id: &LaneId| {
            (is_long_outage || set.arena.get_lane(id).failure.as_deref().is_some_and(is_failing))
                && set.arena.get_head_offset(id).is_some_and(|offset| offset < end_offset)
        };
        let ids = partition.ledger.lanes.iter().filter(is_expiring).collect();
        self.evict_lanes(set, retries, handle, ids, PendingEviction { reason: EvictionReason::Retention, end_offset });
    }

    /// See `Scheduler::evict_held_lanes`.
    pub(super) fn evict_held_lanes<P>(
        &mut self,
        set: &mut PartitionSet<P>,
        retries: &mut RetryTracker,
        handle: PartitionHandle,
        failed_since: Instant,
    ) {
        let Some(ledger) = set.get(handle).map(|partition| &partition.ledger) else { return };
        let get_failure = |id| set.arena.get_lane(id).failure.as_deref();
        if !ledger
            .lanes
            .iter()
            .all(|id| get_failure(id).is_some_and(|failure| failure.is_held && failure.eviction.is_none()))
        {
            return;
        }
        let has_recent_failure =
            |&id: &LaneId| get_failure(id).is_some_and(|failure| failure.last_failed_at >= Some(failed_since));
        let mut ids: Vec<LaneId> = ledger.lanes.iter().filter(has_recent_failure).collect();
        ids.sort_by_key(|&id| (set.arena.get_lane(id).count_backlog(), set.arena.get_head_offset(id)));
        ids.truncate(ledger.lanes.len().div_ceil(2));
        let eviction = PendingEviction { reason: EvictionReason::Stall, end_offset: ledger.position.get_frontier() };
        self.evict_lanes(set, retries, handle, ids, eviction);
    }

    fn evict_lanes<P>(
        &mut self,
        set: &mut PartitionSet<P>,
        retries: &mut RetryTracker,
        partition: PartitionHandle,
        ids: Vec<LaneId>,
        eviction: PendingEviction,
    ) {
        for id in ids {
            let last_offset = set.arena.get_head_offset(id).unwrap_or_default();
            let create_state = || Box::new(FailureState { last_offset, ..FailureState::default() });
            let failure = set.arena.get_lane_mut(id).failure.get_or_insert_with(create_state);
            if failure.eviction.is_none_or(|earlier| earlier.end_offset < eviction.end_offset) {
                failure.eviction = Some(eviction);
            }
            self.lanes.insert(LaneHandle { partition, id });
            retries.set_wait(set, LaneHandle { partition, id }, Wait::None);
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub(super) fn has_work<P>(&self, set: &PartitionSet<P>, admission: &Admission) -> bool {
        self.lanes.iter().any(|&lane| get_next_step(set, admission, lane).is_some())
    }

    /// Takes the records of every evicted lane that is ready. If `may_read`, returns a read that another lane needs.
    pub(super) fn advance<P: Clone>(
        &mut self,
        set: &mut PartitionSet<P>,
        admission: &Admission,
        may_read: bool,
        evictions: &mut Vec<Eviction<P>>,
    ) -> Option<ReadRequest> {
        let mut read = None;
        self.lanes.retain(|&lane| {
            match get_next_step(set, admission, lane) {
                Some(EvictionStep::TakeRecords) => evictions.extend(evict_ready_lane(set, lane)),
                Some(EvictionStep::Read(request)) if may_read && read.is_none() => {
                    set.slab[lane.partition.index as usize].is_awaiting_input[ReadKind::CatchUp] = true;
                    read = Some(request);
                }
                _ => {}
            }
            get_evicting_lane(set, lane).is_some()
        });
        read
    }
}

/// The lane, if its eviction is still pending.
fn get_evicting_lane<P>(set: &PartitionSet<P>, handle: LaneHandle) -> Option<&Lane> {
    let lane = set.arena.get_lane(handle.id);
    (lane.failure.as_ref()?.eviction.is_some() && set.contains_lane(handle)).then_some(lane)
}

fn get_next_step<P>(set: &PartitionSet<P>, admission: &Admission, handle: LaneHandle) -> Option<EvictionStep> {
    let lane = get_evicting_lane(set, handle)?;
    let partition = set.get(handle.partition).filter(|partition| !partition.is_paused)?;
    if lane.is_ready {
        return Some(EvictionStep::TakeRecords);
    }
    let budget = admission.get_catch_up_budget(set);
    if lane.len > 0
        || lane.is_waiting()
        || partition.is_awaiting_input[ReadKind::CatchUp]
        || !budget.has_free_bytes(&set.arena)
    {
        return None;
    }
    let offset = partition.ledger.parked.get_catch_up_offset(&set.arena, budget)?;
    Some(EvictionStep::Read(ReadRequest { partition: handle.partition, kind: ReadKind::CatchUp, offset }))
}

/// As [`take_evicted_records`], for a lane that is still in its ready queue.
pub(super) fn evict_ready_lane<P: Clone>(set: &mut PartitionSet<P>, lane: LaneHandle) -> Option<Eviction<P>> {
    let eviction = take_evicted_records(&mut set.arena, lane)?;
    let partition = &mut set.slab[lane.partition.index as usize];
    partition.ledger.lanes.dequeue(&mut set.arena, lane.id);
    partition.in_flight_count += eviction.records.len();
    Some(eviction)
}

/// Puts the evicted records of a ready lane in flight. If a pending eviction has no records left, it ends.
pub(super) fn take_evicted_records<P: Clone>(arena: &mut LaneArena<P>, handle: LaneHandle) -> Option<Eviction<P>> {
    let head_offset = arena.get_head_offset(handle.id)?;
    let failure = arena.get_lane_mut(handle.id).failure.as_mut()?;
    let (attempts, error) = (failure.attempts, failure.error.clone());
    let (reason, end_offset) = match failure.eviction {
        Some(PendingEviction { reason, end_offset }) if head_offset < end_offset => {
            // No evicted record reaches `end_offset`, so removing them keeps the failure state.
            failure.last_offset = end_offset;
            failure.was_evicted = true;
            failure.attempts = 0;
            (reason, end_offset)
        }
        Some(_) => {
            // The next record gets its own attempts.
            **failure = FailureState { last_offset: head_offset, was_evicted: true, error, ..FailureState::default() };
            return None;
        }
        None => (failure.head_eviction.take()?, head_offset + 1),
    };
    let nodes = arena.iter_records(handle.id).take_while(|node| node.offset < end_offset);
    let records: Vec<P> = nodes.take(MAX_RECORDS_PER_EVICTION).map(|node| node.payload.clone()).collect();
    arena.get_lane_mut(handle.id).in_flight_count = records.len() as u32;
    Some(Eviction { lane: handle, reason, records, attempts, error })
}
