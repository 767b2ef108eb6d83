//! The number of attempts for a failed record, and the backoff between them.

use std::time::Duration;

/// The retry schedule of a listener.
///
/// The default is 3 attempts with a backoff of 1 s that doubles up to 10 s, without jitter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub(crate) max_attempts: u32,
    first_backoff: Duration,
    multiplier: f64,
    max_backoff: Option<Duration>,
    jitter: f64,
}

/// The upper bound of every configurable delay, which keeps `Instant` arithmetic from overflowing.
pub const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(10);

impl Default for Retry {
    fn default() -> Self {
        Self { max_attempts: 3, first_backoff: Duration::from_secs(1), multiplier: 2.0, max_backoff: None, jitter: 0.0 }
    }
}

impl Retry {
    /// Returns the default schedule with `max_attempts` attempts, including the first.
    pub fn attempts(max_attempts: u32) -> Self {
        Self { max_attempts, ..Self::default() }
    }

    /// Sets the number of attempts, including the first.
    pub fn with_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Sets the backoff after the first failure.
    pub fn backoff(self, first_backoff: Duration) -> Self {
        Self { first_backoff, ..self }
    }

    /// Sets the factor by which the backoff grows after each failure.
    pub fn multiplier(self, multiplier: f64) -> Self {
        Self { multiplier, ..self }
    }

    /// Sets the maximum backoff. The default is 10 s or the first backoff, whichever is longer.
    pub fn backoff_max(self, max_backoff: Duration) -> Self {
        Self { max_backoff: Some(max_backoff), ..self }
    }

    /// Shortens each backoff by a random fraction of at most `jitter`, which is from 0 to 1.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// Returns the number of attempts, including the first.
    pub fn get_max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// Returns the backoff after the first failure, before the maximum and the jitter are applied.
    pub fn get_first_backoff(&self) -> Duration {
        self.first_backoff
    }

    /// Returns the factor by which the backoff grows after each failure.
    pub fn get_multiplier(&self) -> f64 {
        self.multiplier
    }

    /// Returns the maximum backoff: the value of [`backoff_max`](Self::backoff_max), or its default.
    pub fn get_backoff_max(&self) -> Duration {
        self.max_backoff.unwrap_or(DEFAULT_MAX_BACKOFF.max(self.first_backoff))
    }

    /// Returns the maximum fraction by which a backoff is shortened.
    pub fn get_jitter(&self) -> f64 {
        self.jitter
    }

    /// Returns an error message for the first value that is out of range.
    pub fn validate(&self) -> Result<(), String> {
        if self.max_attempts == 0 {
            Err("attempts must be at least 1, since the first call counts".into())
        } else if !(1.0..f64::INFINITY).contains(&self.multiplier) {
            Err(format!("the backoff multiplier must be at least 1, not {}", self.multiplier))
        } else if !(0.0..=1.0).contains(&self.jitter) {
            Err(format!("jitter must be from 0 to 1, not {}", self.jitter))
        } else {
            Ok(())
        }
    }

    /// Returns the backoff after `failure_count` failures. `random` is a uniform sample from 0 to 1.
    pub(crate) fn get_backoff(&self, failure_count: u32, random: f64) -> Duration {
        let max_backoff = self.get_backoff_max().min(MAX_WAIT);
        let growth = self.multiplier.powf(f64::from(failure_count.saturating_sub(1))).min(f64::MAX);
        let seconds = (self.first_backoff.as_secs_f64() * growth).min(max_backoff.as_secs_f64());
        Duration::from_secs_f64(seconds * (1.0 - self.jitter * random))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_backoff_doubles_from_one_second_to_ten() {
        let backoff_seconds =
            [1, 2, 3, 4, 5, u32::MAX].map(|failure_count| Retry::default().get_backoff(failure_count, 0.5).as_secs());
        assert_eq!(backoff_seconds, [1, 2, 4, 8, 10, 10]);
    }

    #[test]
    fn jitter_only_shortens_the_backoff() {
        let retry = Retry::default().backoff(Duration::from_secs(40)).jitter(0.5);
        assert_eq!([0.0, 1.0].map(|random| retry.get_backoff(1, random).as_secs()), [40, 20]);
    }
}
