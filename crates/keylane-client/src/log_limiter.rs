//! Limits how often a repeating warning is logged.

use std::time::Duration;

use tokio::time::Instant;

const DEFAULT_WINDOW: Duration = Duration::from_secs(30);

/// Allows a fixed number of log lines per time window, and counts the rest. The default is one line per 30 s.
#[derive(Debug)]
pub struct LogLimiter {
    max_line_count: u32,
    window: Duration,
    /// When the first line of the current window was logged.
    window_started_at: Option<Instant>,
    line_count: u32,
    suppressed_count: u64,
}

impl LogLimiter {
    /// Allows `max_line_count` lines per `window`. A window starts with its first line.
    pub fn new(max_line_count: u32, window: Duration) -> Self {
        Self { max_line_count, window, window_started_at: None, line_count: 0, suppressed_count: 0 }
    }

    /// If a line may be logged at `now`, returns the number of lines suppressed since the previous one.
    pub fn try_acquire(&mut self, now: impl Into<Instant>) -> Option<u64> {
        let now = now.into();
        if self.window_started_at.is_none_or(|started_at| now >= started_at + self.window) {
            self.window_started_at = Some(now);
            self.line_count = 0;
        }
        if self.line_count >= self.max_line_count {
            self.suppressed_count += 1;
            return None;
        }
        self.line_count += 1;
        Some(std::mem::take(&mut self.suppressed_count))
    }

    /// Returns to the initial state after a recovery. Returns whether a line was logged since the previous reset.
    pub fn reset(&mut self) -> bool {
        self.suppressed_count = 0;
        self.window_started_at.take().is_some()
    }
}

impl Default for LogLimiter {
    fn default() -> Self {
        Self::new(1, DEFAULT_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_over_the_limit_are_counted_in_the_next_window() {
        let start = Instant::now();
        let mut limiter = LogLimiter::new(2, Duration::from_secs(10));
        let results = [0, 1, 2, 9, 10, 11].map(|seconds| limiter.try_acquire(start + Duration::from_secs(seconds)));
        assert_eq!(results, [Some(0), Some(0), None, None, Some(2), Some(0)]);
    }

    #[test]
    fn reset_allows_the_next_line_immediately() {
        let now = Instant::now();
        let mut limiter = LogLimiter::default();
        assert!(!limiter.reset());
        assert_eq!([limiter.try_acquire(now), limiter.try_acquire(now)], [Some(0), None]);
        assert!(limiter.reset());
        assert_eq!(limiter.try_acquire(now), Some(0));
    }
}
