//! Idle connections. A NAT gateway or load balancer may drop one without notifying either side, and the next request
//! would then wait for all of `request.timeout.ms`. So one is probed before reuse, and closed after a long idle time.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::handshake::{Session, make_api_versions_request};
use super::state::ConnectionState;
use super::writer::Writer;
use crate::{Error, ErrorKind, Result};

/// The timeout of a probe, on top of `PROBE_ROUND_TRIPS` round trips.
const PROBE_BASE_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_ROUND_TRIPS: u32 = 4;
const SIBLING_DROPPED: &str = "another connection was dropped";

/// Checks with an ApiVersions request that the broker still responds. The request that waits behind the probe has not
/// been written, so retrying it on a new connection duplicates nothing.
pub(super) async fn probe_connection(writer: &mut Writer<'_>, session: &Session) -> Result<()> {
    let version = session.api_versions_version;
    let state = writer.state;
    let request = make_api_versions_request();
    limit_probe_time(state, session, writer.exchange_frames(&request, version)).await.map(drop)
}

/// Awaits `probe`, the first exchange after an idle period, with a timeout much shorter than `request.timeout.ms`.
pub(super) async fn limit_probe_time<T>(
    state: &ConnectionState,
    session: &Session,
    probe: impl Future<Output = Result<T>>,
) -> Result<T> {
    let idle_since = Instant::now() - state.activity.get_idle_time();
    let probe_timeout = PROBE_BASE_TIMEOUT + session.round_trip_time * PROBE_ROUND_TRIPS;
    tokio::select! {
        biased;
        result = timeout(probe_timeout, probe) => result.unwrap_or_else(|_| {
            state.context.drop_detected_at.send_replace(Some(Instant::now()));
            let message = format!("the idle connection to {} did not respond within {probe_timeout:.1?}", state.address);
            Err(Error::new(ErrorKind::TimedOut, message))
        }),
        () = wait_for_drop_since(state, idle_since) => Err(make_close_error(state, SIBLING_DROPPED)),
    }
}

/// Completes once any connection has been found dropped after `since`. What dropped one connection has probably
/// dropped them all, and probing each in turn would add up.
pub(super) async fn wait_for_drop_since(state: &ConnectionState, since: Instant) {
    let mut detections = state.context.drop_detected_at.subscribe();
    // `state` keeps the sender alive.
    let _ = detections.wait_for(|detected_at| detected_at.is_some_and(|detected_at| detected_at > since)).await;
}

fn make_close_error(state: &ConnectionState, reason: &str) -> Error {
    Error::new(ErrorKind::Disconnected, format!("closed the idle connection to {}: {reason}", state.address))
}

/// Completes, with the reason, when the connection should be closed for being idle.
pub(super) async fn wait_for_idle_close(state: &ConnectionState) -> Error {
    let expiry = async {
        let Some(max_idle) = state.context.settings.connection_max_idle.0 else { return std::future::pending().await };
        while state.activity.get_idle_time() < max_idle {
            sleep(max_idle.saturating_sub(state.activity.get_idle_time())).await;
        }
    };
    let sibling_dropped = async {
        loop {
            wait_for_drop_since(state, Instant::now()).await;
            if state.activity.needs_probe() {
                break;
            }
        }
    };
    let reason = tokio::select! {
        biased;
        () = expiry => "connections.max.idle.ms has passed",
        () = sibling_dropped => SIBLING_DROPPED,
    };
    make_close_error(state, reason)
}
