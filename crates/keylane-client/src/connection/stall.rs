//! Detects a connection that was dropped silently while in use, as when a NAT gateway loses its table: its response is
//! overdue although the broker completes a handshake on a new connection.

use std::convert::Infallible;
use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::idle::wait_for_drop_since;
use super::request::InFlightRequest;
use super::state::ConnectionState;
use crate::{Error, ErrorKind};

/// How long a response is overdue before that is logged.
const WARNING_DELAY: Duration = Duration::from_secs(5);

/// Completes when the connection should be replaced. The caller cancels it at the response's next bytes, which the
/// broker may delay by `wait` on purpose.
pub(super) async fn wait_until_stalled(state: &ConnectionState, request: &InFlightRequest, wait: Duration) -> Error {
    let ConnectionState { context, address, .. } = state;
    let Some(policy) = request.stall_policy else { return std::future::pending().await };
    let api_name = request.api_name;
    let stall_count = context.stall_counts.get_count(address, api_name);
    let stall_timeout = policy.initial_timeout.saturating_mul(2_u32.saturating_pow(stall_count));
    sleep(wait).await;
    // Only a first attempt is abandoned early, so that a request that is merely slow still completes.
    let mut timeout_after_drop = policy.timeout_after_drop.filter(|_| stall_count == 0);
    let stall_timeout = loop {
        let wait_for_drop = async {
            let Some(timeout) = timeout_after_drop.take() else { return std::future::pending().await };
            sleep(timeout).await;
            wait_for_drop_since(state, request.sent_at).await;
            timeout
        };
        let elapsed_timeout = tokio::select! {
            biased;
            () = sleep(stall_timeout) => stall_timeout,
            timeout = wait_for_drop => timeout,
        };
        if !was_throttled_within(state, stall_timeout) && (state.check_handshake)(context, address).await {
            break elapsed_timeout;
        }
    };
    context.stall_counts.set_count(address, api_name, stall_count + 1);
    context.drop_detected_at.send_replace(Some(Instant::now()));
    let message =
        format!("{address} did not respond to {api_name} within {stall_timeout:?}, but accepts new connections");
    context.log.report_overdue_response(address, format_args!("{message}; reconnecting"));
    Error::new(ErrorKind::TimedOut, message).with_source(Stall)
}

/// The source of the error of an abandoned request.
#[derive(Debug)]
struct Stall;

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response is overdue")
    }
}

impl std::error::Error for Stall {}

/// Whether the request was abandoned before `request.timeout.ms`, at a broker that is up and may merely be slow.
pub(crate) fn is_stall(error: &Error) -> bool {
    error.source().is_some_and(|source| source.is::<Stall>())
}

/// Logs periodically that the response to `request` is overdue. The caller cancels it when the response is complete.
pub(super) async fn warn_while_overdue(state: &ConnectionState, request: &InFlightRequest) -> Infallible {
    let ConnectionState { context, address, .. } = state;
    let api_name = request.api_name;
    sleep(request.wait).await;
    loop {
        sleep(WARNING_DELAY).await;
        // A slow first handshake step and a throttle have their own warnings.
        if state.versions.get().is_some() && !was_throttled_within(state, WARNING_DELAY) {
            let elapsed = request.sent_at.elapsed();
            let message = format_args!("still waiting for {address} to respond to {api_name} after {elapsed:.0?}");
            context.log.report_overdue_response(address, message);
        }
    }
}

/// A throttling broker reads nothing from the connection until the throttle ends.
fn was_throttled_within(state: &ConnectionState, period: Duration) -> bool {
    state.throttled_until.lock().is_some_and(|end| end.elapsed() < period)
}
