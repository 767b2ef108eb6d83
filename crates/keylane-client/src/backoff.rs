//! Exponential backoff with jitter.

use std::time::Duration;

/// Doubles the delay up to `max_delay`. Each delay has up to 20% jitter, so that clients do not retry simultaneously.
#[derive(Debug)]
pub(crate) struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
    current_delay: Duration,
    random: fastrand::Rng,
}

impl Backoff {
    pub(crate) fn new(initial_delay: Duration, max_delay: Duration, seed: u64) -> Self {
        // A delay of zero would busy-loop during an outage.
        let initial_delay = initial_delay.max(Duration::from_millis(1));
        Self {
            initial_delay,
            max_delay: max_delay.max(initial_delay),
            current_delay: initial_delay,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        let delay = self.current_delay;
        self.current_delay = delay.saturating_mul(2).min(self.max_delay);
        delay.mul_f64(0.8 + 0.4 * self.random.f64())
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Returns to `initial_delay`, after a success.
    pub(crate) fn reset(&mut self) {
        self.current_delay = self.initial_delay;
    }
}
