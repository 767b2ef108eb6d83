//! Which write errors are retried, and the warning about access that has been denied.

use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use crate::error::{Operation, Phase, RecoveryAction};
use crate::log_limiter::LogLimiter;
use crate::{Error, ErrorKind};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// How to recover from `error`. `authorization_phase` is `Running` once the ACL concerned has allowed a request.
///
/// Authentication succeeded when the client connected, so an authentication failure is always treated as an outage.
pub(super) fn get_recovery_action(error: &Error, authorization_phase: Phase) -> RecoveryAction {
    use ResponseError::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
    let phase = match error.code().and_then(ResponseError::try_from_code) {
        Some(TopicAuthorizationFailed | ClusterAuthorizationFailed) => authorization_phase,
        _ => Phase::Running,
    };
    error.get_action(Operation::Produce, phase)
}

pub(super) fn is_access_error(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Auth | ErrorKind::TokenUnavailable)
}

/// Logs retried authentication and authorization errors, at most once per [`WARNING_INTERVAL`].
pub(super) struct AccessWarning {
    limiter: LogLimiter,
}

impl Default for AccessWarning {
    fn default() -> Self {
        Self { limiter: LogLimiter::new(1, WARNING_INTERVAL) }
    }
}

impl AccessWarning {
    pub(super) fn log_if_due(&mut self, error: &Error, now: Instant) {
        if is_access_error(error) && self.limiter.try_acquire(now).is_some() {
            tracing::warn!("{error}; retrying the write until delivery.timeout.ms");
        }
    }
}
