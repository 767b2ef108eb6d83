//! Detects a connection that reached another broker than intended, as when two pods swap IP addresses.
//!
//! No response says which broker sent it. The symptom is that the broker keeps denying a role that fresh metadata gives
//! it. After a real change of leader the errors stop within a refresh, and a false positive costs one reconnect.

use std::time::Duration;

use tokio::time::Instant;

const MIN_ERROR_COUNT: u32 = 3;
const MIN_ERROR_DURATION: Duration = Duration::from_secs(1);
const MIN_RESET_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct MisroutingDetector {
    /// Errors that are further apart than this have separate causes.
    reset_interval: Duration,
    streak: Option<ErrorStreak>,
}

struct ErrorStreak {
    first_at: Instant,
    last_at: Instant,
    count: u32,
}

impl MisroutingDetector {
    pub(super) fn new(max_retry_backoff: Duration) -> Self {
        Self { reset_interval: MIN_RESET_INTERVAL.max(max_retry_backoff * 2), streak: None }
    }

    /// Records a response with a routing error. Returns whether the connection should be replaced.
    pub(super) fn record_error(&mut self, now: Instant) -> bool {
        self.streak.take_if(|streak| now > streak.last_at + self.reset_interval);
        let streak = self.streak.get_or_insert(ErrorStreak { first_at: now, last_at: now, count: 0 });
        streak.last_at = now;
        streak.count += 1;
        streak.count >= MIN_ERROR_COUNT && now >= streak.first_at + MIN_ERROR_DURATION
    }
}
