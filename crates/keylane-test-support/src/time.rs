//! Polling with a timeout. It uses tokio's clock, so it also works in simulated time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The timeout of every wait in a test. It is far longer than a passing test needs, and turns a hang into a failure.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

const POLL_INTERVAL: Duration = ms(20);

/// Short for [`Duration::from_millis`].
pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Polls `condition` until it returns true. Panics with `description` after [`WAIT_TIMEOUT`].
pub async fn wait_until(description: &str, condition: impl AsyncFnMut() -> bool) {
    wait_until_with_timeout(description, WAIT_TIMEOUT, condition).await;
}

/// Polls `condition` until it returns true. Panics with `description` after `timeout`.
pub async fn wait_until_with_timeout(description: &str, timeout: Duration, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + timeout;
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out after {timeout:?} waiting until {description}");
        sleep(POLL_INTERVAL).await;
    }
}
