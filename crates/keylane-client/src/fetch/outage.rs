//! Summarizes all partitions that cannot be fetched in one warning.

use std::time::Duration;

use tokio::time::Instant;

use super::cursor::Cursor;
use crate::log_limiter::LogLimiter;

/// A leader change or the reconnect of an idle connection takes less than this, and is not logged.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct FetchOutageLog {
    limiter: LogLimiter,
}

impl FetchOutageLog {
    /// Logs the warning or the recovery, if either is due. Returns when it must be called again.
    pub(super) fn log_if_due<'a>(
        &mut self,
        cursors: impl Iterator<Item = &'a Cursor>,
        now: Instant,
    ) -> Option<Instant> {
        let failing = Vec::from_iter(cursors.filter_map(|cursor| Some((cursor, cursor.retry_state.as_ref()?))));
        let Some((cursor, state)) = failing.iter().min_by_key(|(_, state)| state.since) else {
            if self.limiter.reset() {
                tracing::info!("fetching has recovered for all partitions");
            }
            return None;
        };
        let duration = now - state.since;
        if duration >= GRACE_PERIOD && self.limiter.try_acquire(now).is_some() {
            let others = match failing.len() - 1 {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            tracing::warn!(
                "cannot fetch {} at offset {}{others} for {} s, still trying: {}",
                cursor.partition(),
                cursor.position.offset,
                duration.as_secs(),
                state.error
            );
        }
        Some(now + GRACE_PERIOD / 2)
    }
}
