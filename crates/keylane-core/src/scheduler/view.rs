//! Read-only views of one partition and of one lane.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::ledger::{LaneArena, Wait};
use super::partition::Partition;
use super::types::{LaneId, ReadKind, Stall};

/// The current state of one partition.
pub struct PartitionView<'a, P> {
    pub(super) partition: &'a Partition<P>,
    pub(super) arena: &'a LaneArena<P>,
}

/// The first unfinished record of a lane, and the lane's state.
#[derive(Clone, Debug)]
pub struct LaneHead<'a, P> {
    /// The record's offset.
    pub offset: i64,
    /// The record, unless it is parked.
    pub payload: Option<&'a P>,
    /// How many of its attempts have failed.
    pub attempts: u32,
    /// Its last error, if it has failed under this assignment.
    pub error: Option<&'a Arc<str>>,
    /// When its backoff ends.
    pub retry_at: Option<Instant>,
    /// Whether it is in flight, or a cancelled call of it still executes.
    pub is_running: bool,
    /// Whether it has no attempts left.
    pub is_held: bool,
    /// How many later records of the lane this assignment has seen.
    pub queued_count: u64,
}

impl<'a, P> LaneHead<'a, P> {
    pub(super) fn new(arena: &'a LaneArena<P>, id: LaneId) -> Option<Self> {
        let lane = arena.get_lane(id);
        let failure = lane.failure.as_deref();
        Some(Self {
            offset: arena.get_head_offset(id)?,
            payload: arena.iter_records(id).next().map(|node| &node.payload),
            attempts: lane.get_attempts(),
            error: failure.and_then(|failure| failure.error.as_ref()),
            retry_at: if let Wait::Until(due) = lane.get_wait() { Some(due) } else { None },
            is_running: lane.in_flight_count > 0 || lane.abandoned_call_count > 0,
            is_held: failure.is_some_and(|failure| failure.is_held),
            queued_count: lane.count_backlog().saturating_sub(1),
        })
    }
}

impl<'a, P> PartitionView<'a, P> {
    /// The offset below which every record has been admitted.
    pub fn get_frontier(&self) -> i64 {
        self.partition.ledger.position.get_frontier()
    }

    /// The leader epoch of the record before `offset`, if it is known.
    pub fn get_epoch_before(&self, offset: i64) -> Option<i32> {
        self.partition.ledger.position.get_epoch_before(offset)
    }

    /// Why no more records are admitted.
    pub fn get_stall(&self) -> Option<Stall> {
        self.partition.stall
    }

    /// Whether the partition is neither paused nor stalled.
    pub fn is_admitting(&self) -> bool {
        self.partition.is_admitting()
    }

    /// Whether a commit would differ from the last snapshot that was not reported as failed.
    pub fn has_progress(&self) -> bool {
        self.partition.has_progress
    }

    /// The number of dispatched records that have no outcome yet.
    pub fn count_in_flight(&self) -> usize {
        self.partition.in_flight_count
    }

    /// The number of records that were finished under this assignment.
    pub fn count_finished(&self) -> u64 {
        self.partition.finished_count
    }

    /// The number of lanes.
    pub fn count_lanes(&self) -> usize {
        self.partition.ledger.lanes.len()
    }

    /// The number of lanes that have records outside memory.
    pub fn count_parked_lanes(&self) -> usize {
        self.partition.ledger.parked.len()
    }

    /// The number of lanes with records in flight. It scans every lane.
    pub fn count_running_lanes(&self) -> usize {
        self.partition.ledger.lanes.iter().filter(|&id| self.arena.get_lane(id).in_flight_count > 0).count()
    }

    /// The number of unfinished records below the frontier. It scans every lane.
    pub fn count_unfinished(&self) -> u64 {
        self.partition.ledger.count_unfinished(self.arena)
    }

    /// The lowest unfinished offset, or the frontier if there is none. It scans every lane.
    pub fn find_lowest_unfinished(&self) -> i64 {
        self.partition.ledger.position.get_lowest_unfinished(self.iter_heads().min().map(|(offset, _)| offset))
    }

    /// Up to `max_count` lanes that block the commit, by offset: the oldest lane, and those that have failed.
    pub fn find_stuck_lanes(&self, max_count: usize) -> Vec<LaneHead<'a, P>> {
        let oldest = self.iter_heads().min();
        let is_stuck = |&head: &(i64, LaneId)| Some(head) == oldest || self.arena.get_lane(head.1).failure.is_some();
        let mut stuck: Vec<_> = self.iter_heads().filter(is_stuck).collect();
        stuck.sort_unstable();
        stuck.into_iter().take(max_count).filter_map(|(_, id)| LaneHead::new(self.arena, id)).collect()
    }

    /// Whether any lane is being evicted, or has had no success since it was. It scans every lane.
    pub fn has_evicted_lanes(&self) -> bool {
        let was_evicted = |id| self.arena.get_lane(id).failure.as_ref().is_some_and(|failure| failure.was_evicted);
        self.partition.ledger.lanes.iter().any(was_evicted)
    }

    /// Whether a record that was already read could start before `deadline`, if no throttle delays it.
    pub fn can_start_before(&self, deadline: Instant) -> bool {
        let partition = self.partition;
        let is_due = |id| {
            let lane = self.arena.get_lane(id);
            let is_wait_over = match lane.get_wait() {
                Wait::None => true,
                Wait::Until(due) => due < deadline,
                Wait::BreakerClose => false,
            };
            lane.len > 0 && lane.abandoned_call_count == 0 && is_wait_over
        };
        let may_have_input = partition.pending.is_some() || !partition.is_awaiting_input[ReadKind::Main];
        !partition.is_paused
            && (partition.stall.is_none() && may_have_input || partition.ledger.lanes.iter().any(is_due))
    }

    fn iter_heads(&self) -> impl Iterator<Item = (i64, LaneId)> {
        self.partition.ledger.lanes.iter().filter_map(|id| Some((self.arena.get_head_offset(id)?, id)))
    }
}

impl<P> fmt::Debug for PartitionView<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionView")
            .field("frontier", &self.get_frontier())
            .field("lane_count", &self.count_lanes())
            .field("stall", &self.get_stall())
            .finish_non_exhaustive()
    }
}
