//! Sends JoinGroup and SyncGroup. Their responses wait for the slowest member, so a long rebalance is indistinguishable
//! from a silently dropped connection.
//!
//! An overdue request is therefore repeated, unchanged, on a new connection. For a known member with unchanged
//! metadata, the coordinator replaces the waiting request or returns the round's result again, and starts no rebalance.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use crate::Result;
use crate::connection::RequestOptions;
use crate::group::coordinator_connection::CoordinatorConnection;
use crate::log_limiter::LogLimiter;
use crate::protocol::Api;

/// Longer than an ordinary first rebalance, which takes up to twice `group.initial.rebalance.delay.ms` of 3 s.
const INITIAL_TIMEOUT: Duration = Duration::from_secs(7);
/// The timeout doubles up to this or `request.timeout.ms`, whichever is longer, so that a slow coordinator can respond.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum Repetition {
    /// The request is idempotent.
    Drained,
    /// For a static member's join without a member id. Each one replaces the member, so an abandoned attempt that is
    /// still in flight would fence the next.
    AfterMaxTimeout,
}

/// Sends `request` until it gets a response. Afterwards, `connection` is the one that received the response.
pub(super) async fn send_until_response<R: Api>(
    connection: &mut CoordinatorConnection,
    request: &R,
    repetition: Repetition,
) -> Result<R::Response> {
    let max_timeout = MAX_TIMEOUT.max(connection.client.settings().request_timeout);
    let mut attempt_timeout = match repetition {
        Repetition::Drained => INITIAL_TIMEOUT,
        Repetition::AfterMaxTimeout => max_timeout,
    };
    let started_at = Instant::now();
    let mut log_limiter = LogLimiter::default();
    loop {
        let address = connection.connect().await?;
        {
            let deadline = Instant::now() + attempt_timeout;
            let mut response = pin!(
                connection.send_with(request, RequestOptions { wait: attempt_timeout, ..RequestOptions::default() })
            );
            if let Ok(result) = timeout(INITIAL_TIMEOUT, &mut response).await {
                return result;
            }
            if log_limiter.try_acquire(Instant::now()).is_some() {
                tracing::warn!(
                    "{address} did not respond to {} within {:.0?}: group {} is waiting for a slow member, or the \
                     connection was dropped; the request is repeated until it gets a response",
                    R::get_name(),
                    started_at.elapsed(),
                    connection.group
                );
            }
            if let Ok(result) = timeout_at(deadline, response).await {
                return result;
            }
        }
        *connection = connection.create_sibling();
        attempt_timeout = max_timeout.min(attempt_timeout.saturating_mul(2));
    }
}
