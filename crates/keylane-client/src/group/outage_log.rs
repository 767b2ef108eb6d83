//! The log lines of an operation that keeps failing and is retried.

use tokio::time::Instant;

use crate::Error;
use crate::log_limiter::LogLimiter;

#[derive(Default)]
pub(crate) struct OutageLog {
    limiter: LogLimiter,
}

impl OutageLog {
    /// Logs `error` as a warning, or at debug level while warnings are rate-limited.
    pub(crate) fn log_error(&mut self, error: &Error) {
        if self.limiter.try_acquire(Instant::now()).is_some() {
            tracing::warn!("{error}; trying again");
        } else {
            tracing::debug!("{error}; trying again");
        }
    }

    /// Logs `message` if an error was logged since the last call.
    pub(crate) fn log_recovery(&mut self, message: &str) {
        if self.limiter.reset() {
            tracing::info!("{message}");
        }
    }
}
