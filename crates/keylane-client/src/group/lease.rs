//! The lease: the time until which a member may process records. Any thread can check it without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use keylane_core::membership::LeaseDeadlines;
use tokio::time::Instant;

/// Determines whether the member may start work on its partitions.
///
/// It expires by the clock, so it is correct even if the process was suspended and the member's task has not run since.
/// An invalid lease is followed by [`GroupEvent::Lost`](super::GroupEvent::Lost), or becomes valid again without an
/// event if a heartbeat proves that the member never lost its partitions. Check it again periodically.
#[derive(Clone, Debug)]
pub struct Lease {
    origin: Instant,
    deadlines: Arc<Deadlines>,
}

/// [`LeaseDeadlines`] as microseconds since the lease's origin. Only the member's task writes them, and each reader
/// checks just one, so they need not change together.
#[derive(Debug, Default)]
struct Deadlines {
    work_micros: AtomicU64,
    ownership_micros: AtomicU64,
}

impl Lease {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), deadlines: Arc::default() }
    }

    /// Whether no other member can be working on this member's partitions at `now`.
    pub fn is_valid(&self, now: Instant) -> bool {
        self.to_micros(now) < self.deadlines.work_micros.load(Ordering::Acquire)
    }

    /// Whether the partitions do not count as lost at `now`, so that commits are still sent.
    pub(super) fn has_ownership(&self, now: Instant) -> bool {
        self.to_micros(now) < self.deadlines.ownership_micros.load(Ordering::Acquire)
    }

    pub(super) fn set_deadlines(&self, deadlines: Option<LeaseDeadlines>) {
        let (work, ownership) = match deadlines {
            Some(deadlines) => (self.to_micros(deadlines.work.into()), self.to_micros(deadlines.ownership.into())),
            None => (0, 0),
        };
        self.deadlines.work_micros.store(work, Ordering::Release);
        self.deadlines.ownership_micros.store(ownership, Ordering::Release);
    }

    fn to_micros(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_micros() as u64
    }
}
