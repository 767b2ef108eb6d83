//! Helpers for both protocols' loops: a slot for one request in flight, and the heartbeat timeout.

use std::time::Duration;

use futures_util::future::BoxFuture;
use keylane_core::membership::Session;
use tokio::time::{Instant, sleep_until};

use super::coordinator_connection::CoordinatorConnection;
use crate::{Error, ErrorKind, Result};

/// The default of `offsets.commit.timeout.ms`, for which a coordinator may delay a response.
const COORDINATOR_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// At most one request in flight. Replacing or cancelling it drops the request.
pub(super) struct InFlight<T>(Option<BoxFuture<'static, T>>);

impl<T> InFlight<T> {
    pub(super) fn idle() -> Self {
        Self(None)
    }

    pub(super) fn start(&mut self, request: impl Future<Output = T> + Send + 'static) {
        self.0 = Some(Box::pin(request));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    /// Drops the request, and returns whether there was one.
    pub(super) fn cancel(&mut self) -> bool {
        self.0.take().is_some()
    }

    /// Waits for the request's result, or forever if there is no request. Cancel-safe.
    pub(super) async fn wait_for_result(&mut self) -> T {
        let Some(request) = &mut self.0 else { return std::future::pending().await };
        let result = request.await;
        self.0 = None;
        result
    }
}

/// How long a heartbeat may take. It leaves time to try a new connection before the partitions are lost, and keeps a
/// silent connection from prolonging a pause.
pub(super) fn get_heartbeat_timeout(session: &Session) -> Duration {
    (session.get_lease_duration() / 2).min(session.get_pause_timeout() + COORDINATOR_WRITE_TIMEOUT)
}

pub(super) async fn run_heartbeat<T>(
    connection: &CoordinatorConnection,
    timeout: Duration,
    heartbeat: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(timeout, heartbeat).await.unwrap_or_else(|_| {
        connection.disconnect();
        let message =
            format!("the coordinator of group {} did not respond to a heartbeat within {timeout:?}", connection.group);
        Err(Error::new(ErrorKind::TimedOut, message))
    })
}

/// Sleeps until `deadline`, or forever if it is `None`.
pub(super) async fn sleep_until_optional(deadline: Option<impl Into<Instant>>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
