//! The state of one partition, from its assignment to its release.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keylane_client::internal::Lease;
use keylane_core::TopicPartition;
use keylane_core::scheduler::{PartitionHandle, Stall};

use crate::record::PartitionContext;
use crate::runtime::effect::AssignmentKey;
use crate::runtime::source::PartitionSource;

const STALL_WARNING_AGE: Duration = Duration::from_secs(2);
const STALL_EVICTION_AGE: Duration = Duration::from_secs(30);
/// A stall that begins within this time of an eviction is not waited out again.
const STALL_RECURRENCE_WINDOW: Duration = Duration::from_secs(120);

/// The lifecycle of a partition. A shutdown, a revocation and a seek all pass through it in this order. A seek then
/// starts the partition again, under a new handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PartitionPhase {
    /// Its position is being looked up, or `on_assigned` is running. It has no handle yet.
    Starting,
    Running,
    /// Nothing more is fetched, and handlers see `is_draining`. Fetched records can still start.
    Draining,
    /// No record starts. Running calls continue.
    Closing,
    /// Running calls are dropped. The last commit follows.
    Cancelling,
}

/// A partition that the group has assigned to one of the listener's members.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assignment {
    pub key: AssignmentKey,
    pub phase: PartitionPhase,
    /// Set in every phase but `Starting`.
    pub handle: Option<PartitionHandle>,
    /// Whether the group has asked for it back, so that it must not start again.
    pub is_revoked: bool,
}

/// The leases of a listener's members. No record starts unless those of all members with partitions are valid.
pub(super) struct Leases {
    /// By member index.
    pub all: Vec<Lease>,
    pub owner_indexes: Vec<usize>,
    pub are_valid: bool,
}

impl Leases {
    pub(super) fn set_owners<'a>(&mut self, assignments: impl Iterator<Item = &'a Assignment>, now: Instant) {
        self.owner_indexes = BTreeSet::from_iter(assignments.map(|it| it.key.member_index)).into_iter().collect();
        self.check(now);
    }

    /// A lease can expire and be renewed without an event, so each request and each health tick checks.
    #[inline]
    pub(super) fn check(&mut self, now: Instant) {
        self.are_valid = self.owner_indexes.iter().all(|&index| self.all[index].is_valid(now.into()));
    }
}

/// What a partition has once it has started.
pub(crate) struct PartitionState {
    pub context: Arc<PartitionContext>,
    pub source: PartitionSource,
    /// The scheduler's position in the last stored commit.
    pub committed: i64,
    /// Whether a snapshot with progress has been taken and not stored.
    pub has_unconfirmed_progress: bool,
    pub health: PartitionHealth,
    pub skipped_replays: SkippedReplays,
}

impl PartitionState {
    pub(crate) fn name(&self) -> &TopicPartition {
        &self.context.partition
    }

    /// Whether the cached metadata shows that the topic was deleted and created again. A table's rows outlive a topic.
    pub(crate) fn is_topic_recreated(&self) -> bool {
        let get_topic_id = || self.context.listener.client.get_topic_identity(&self.name().topic);
        self.source.as_kafka().is_some_and(|source| source.is_topic_replaced(get_topic_id()))
    }
}

/// How long a partition has been stalled, and how long its commit has not moved.
#[derive(Default)]
pub(crate) struct PartitionHealth {
    stalled_since: Option<Instant>,
    is_stall_reported: bool,
    last_stall_eviction_at: Option<Instant>,
    /// The committed position while it is below the end, and since when it has had that value.
    held_commit: Option<(i64, Instant)>,
}

/// A stall that has lasted for `STALL_WARNING_AGE`, or with `stall` unset, the end of one.
pub(crate) struct StallChange {
    pub partition: TopicPartition,
    pub offset: i64,
    pub stall: Option<Stall>,
}

impl PartitionHealth {
    /// Returns whether a stall, or its end, is due to be reported.
    pub(super) fn update_stall(&mut self, is_stalled: bool, now: Instant) -> bool {
        self.stalled_since = is_stalled.then(|| self.stalled_since.unwrap_or(now));
        let was_reported = self.is_stall_reported;
        self.is_stall_reported = self.stalled_since.is_some_and(|since| since + STALL_WARNING_AGE <= now);
        self.is_stall_reported != was_reported
    }

    pub(super) fn update_commit(&mut self, committed: i64, end_position: Option<i64>, now: Instant) {
        let unchanged = self.held_commit.filter(|&(position, _)| position == committed);
        self.held_commit = (end_position > Some(committed)).then(|| unchanged.unwrap_or((committed, now)));
    }

    /// How long the committed position has stayed below the end without moving.
    pub(crate) fn get_held_commit_age(&self, now: Instant) -> Option<Duration> {
        self.held_commit.map(|(_, since)| now - since)
    }

    /// Returns whether the partition has been stalled for long enough to evict its held lanes.
    pub(super) fn try_start_stall_eviction(&mut self, now: Instant) -> bool {
        // A retry of the held lanes can interrupt the stall, so its age is that of the committed position.
        let is_long = self.get_held_commit_age(now) >= Some(STALL_EVICTION_AGE);
        let is_recurring = self.last_stall_eviction_at.is_some_and(|at| now < at + STALL_RECURRENCE_WINDOW);
        let is_due = self.stalled_since.is_some() && (is_long || is_recurring);
        if is_due {
            self.last_stall_eviction_at = Some(now);
        }
        is_due
    }
}

/// The records that were replayed for another group. They enter no lane, so no outcome counts them. A batch can be
/// decoded several times and be dropped before admission, so such a record counts when the frontier passes it.
pub(crate) struct SkippedReplays {
    uncounted_offsets: BTreeSet<i64>,
    /// The frontier at the last count. The previous owner has counted everything below the initial one.
    counted_below: i64,
}

impl SkippedReplays {
    pub(super) fn new(frontier: i64) -> Self {
        Self { uncounted_offsets: BTreeSet::new(), counted_below: frontier }
    }

    pub(super) fn add_offsets(&mut self, offsets: &[i64]) {
        self.uncounted_offsets.extend(offsets.iter().filter(|&&offset| offset >= self.counted_below));
    }

    /// Returns how many records below `frontier` have not been counted before.
    pub(super) fn count_passed(&mut self, frontier: i64) -> u64 {
        self.counted_below = frontier;
        self.uncounted_offsets.extract_if(..frontier, |_| true).count() as u64
    }
}
