//! The circuit breaker. It distinguishes an outage from bad records by the failures since the last success.
//!
//! It only holds the state. The scheduler does the pausing and probing.

use std::time::{Duration, Instant};

/// The breaker stays closed while fewer records than this have failed or wait behind a failure.
const MIN_AFFECTED_RECORDS: usize = 16;
/// This many lanes are unlikely to fail together by chance.
const MIN_FAILED_LANES: usize = 5;
/// While the breaker is open, at most one record per interval counts as exhausted.
const EXHAUSTION_INTERVAL: Duration = Duration::from_secs(60);
const PERMANENT_FAILURE_LIMIT: u32 = 1000;

/// The lanes that are failing at one instant. Held lanes are not counted.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FailingLanes {
    pub lane_count: usize,
    /// The number of records that wait behind their first records.
    pub queued_record_count: usize,
}

#[derive(Debug, Default)]
pub(super) struct Breaker {
    /// The number of records that have failed since the last success, without permanent failures.
    failed_record_count: usize,
    permanent_failure_count: u32,
    /// Set once a record was exhausted or the breaker opened since the last success.
    next_exhaustion_at: Option<Instant>,
    opened_at: Option<Instant>,
}

impl Breaker {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.opened_at.is_some()
    }

    pub(super) fn get_opened_at(&self) -> Option<Instant> {
        self.opened_at
    }

    /// Whether so many consecutive records failed permanently that the decoder or the handler is probably wrong.
    #[inline]
    pub(super) fn is_flooded(&self) -> bool {
        self.permanent_failure_count >= PERMANENT_FAILURE_LIMIT
    }

    /// Whether any call has failed since the last success.
    #[inline]
    pub(super) fn has_recent_failures(&self) -> bool {
        self.failed_record_count > 0 || self.permanent_failure_count > 0
    }

    pub(super) fn record_success(&mut self) {
        *self = Self::default();
    }

    pub(super) fn record_permanent_failure(&mut self) {
        self.permanent_failure_count = self.permanent_failure_count.saturating_add(1);
    }

    /// Counts the first failure of a record. `count_failing` scans every lane, so it is called only when needed.
    pub(super) fn record_first_failure(&mut self, now: Instant, count_failing: impl FnOnce() -> FailingLanes) {
        self.failed_record_count += 1;
        if !self.is_open() && self.failed_record_count >= MIN_FAILED_LANES && self.affects_many(count_failing()) {
            self.open(now);
        }
    }

    /// Returns whether a record that failed its last attempt counts as exhausted. If not, the breaker opens.
    pub(super) fn try_exhaust_record(&mut self, now: Instant, count_failing: impl FnOnce() -> FailingLanes) -> bool {
        if self.failed_record_count == 0 {
            return true;
        }
        let failing = count_failing();
        // A slow success from before an outage can reset the counts after most lanes have failed, so lanes count too.
        if self.affects_many(failing) && (failing.lane_count >= MIN_FAILED_LANES || self.next_exhaustion_at.is_some()) {
            self.open(now);
            return false;
        }
        self.next_exhaustion_at = Some(now + EXHAUSTION_INTERVAL);
        true
    }

    /// Returns whether a failed probe counts as exhausted, when there is no untried record to probe with.
    pub(super) fn try_exhaust_probe(&mut self, now: Instant) -> bool {
        let is_due = self.next_exhaustion_at.is_some_and(|due| due <= now);
        if is_due {
            self.next_exhaustion_at = Some(now + EXHAUSTION_INTERVAL);
        }
        is_due
    }

    fn affects_many(&self, failing: FailingLanes) -> bool {
        self.failed_record_count + failing.queued_record_count >= MIN_AFFECTED_RECORDS
    }

    fn open(&mut self, now: Instant) {
        self.opened_at.get_or_insert(now);
        self.next_exhaustion_at.get_or_insert(now + EXHAUSTION_INTERVAL);
    }
}
