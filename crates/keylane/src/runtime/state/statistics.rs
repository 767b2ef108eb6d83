//! The durations and totals that the status reports, and that a shutdown plans with.

use std::time::{Duration, Instant};

use crate::status::Histogram;

/// The interval at which the control thread calls `ListenerState::tick`.
pub(crate) const HEALTH_TICK: Duration = Duration::from_millis(250);
/// A slow call stops counting as the longest after this time.
const MAX_LONGEST_CALL_AGE: Duration = Duration::from_secs(600);

/// What a worker has observed of its claim.
#[derive(Clone, Copy, Default)]
pub(crate) struct ClaimTrace {
    pub first_timestamp_ms: i64,
    /// The time that the worker spent on decoding since its previous claim, and on the request for this one.
    pub decode_duration: Duration,
    pub lock_duration: Duration,
    pub call_count: usize,
    pub has_awaited: bool,
    /// When the last call started, if that was measured. A slow call is always the last, because its claim is closed.
    pub call_started_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Statistics {
    pub commit_count: u64,
    pub failed_commit_count: u64,
    /// The error of the latest commit, if it failed.
    pub commit_error: Option<String>,
    pub rebalance_count: u64,
    /// Whether any partition has started, which proves that the credentials and ACLs once worked.
    pub has_started_partition: bool,
    pub(super) handler_time: Histogram,
    pub(super) record_age: Histogram,
    pub(super) longest_call: Duration,
    longest_call_expires_at: Option<Instant>,
    /// The time of the last health tick, and the same time as a Unix timestamp.
    pub(super) last_tick: Option<(Instant, Duration)>,
    /// How long a worker or the user's runtime had been blocked at that tick.
    pub(super) blocked_duration: Duration,
}

impl Statistics {
    /// Adds the calls of a claim that ran from `started_at` until `now`.
    #[inline]
    pub(crate) fn add_claim(&mut self, trace: &ClaimTrace, started_at: Instant, now: Instant) {
        if let Some((tick_at, tick_time)) = self.last_tick
            && let Ok(timestamp) = u64::try_from(trace.first_timestamp_ms).map(Duration::from_millis)
        {
            let age = (tick_time + (now - tick_at)).saturating_sub(timestamp + (now - started_at));
            self.record_age.add_samples(age, trace.call_count);
        }
        // Only the last call is timed separately, because a clock read costs more than a trivial call.
        let last_started_at = trace.call_started_at.unwrap_or(now);
        let last_count = usize::from(trace.call_started_at.is_some());
        self.add_calls(now - last_started_at, last_count, now);
        self.add_calls(last_started_at - started_at, trace.call_count - last_count, now);
    }

    #[inline]
    fn add_calls(&mut self, total_duration: Duration, count: usize, now: Instant) {
        let Some(duration) = total_duration.checked_div(count as u32) else { return };
        self.handler_time.add_samples(duration, count);
        if duration >= self.longest_call || self.longest_call_expires_at < Some(now) {
            self.longest_call = duration;
            self.longest_call_expires_at = Some(now + MAX_LONGEST_CALL_AGE);
        }
    }

    /// How long a worker, the user's runtime or the control thread has been blocked.
    pub(crate) fn get_blocked_duration(&self, now: Instant) -> Duration {
        let tick_delay = self.last_tick.map_or(Duration::ZERO, |(tick_at, _)| now - (tick_at + HEALTH_TICK));
        self.blocked_duration.max(tick_delay)
    }
}
