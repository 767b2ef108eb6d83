//! The Kubernetes probes. A restart fixes neither an outage nor a bad record, so neither fails a probe.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;

use super::api_error::ApiError;
use super::settings::Ops;
use crate::status::Phase;

pub(super) async fn get_liveness(State(ops): State<Arc<Ops>>) -> Result<&'static str, ApiError> {
    let status = ops.control.status();
    let blocked =
        status.listeners.iter().find(|listener| u128::from(listener.blocked_ms) > ops.blocked_limit.as_millis());
    let blocked = blocked.map(|listener| format!("{} has been blocked for {} ms", listener.name, listener.blocked_ms));
    to_probe_response(blocked.or_else(|| (status.phase == Phase::Stopped).then(|| "stopped".to_owned())))
}

/// Waiting for the first join keeps a rolling update from terminating the old instance before the new one can take over.
pub(super) async fn get_readiness(State(ops): State<Arc<Ops>>) -> Result<&'static str, ApiError> {
    let status = ops.control.status();
    let joining = status.listeners.iter().find(|listener| listener.rebalances == 0);
    to_probe_response(match status.phase {
        Phase::Starting => Some("starting".to_owned()),
        Phase::Running => joining.map(|listener| format!("{} is joining its group", listener.name)),
        Phase::Stopping => Some("stopping".to_owned()),
        Phase::Stopped => Some("stopped".to_owned()),
    })
}

fn to_probe_response(problem: Option<String>) -> Result<&'static str, ApiError> {
    problem.map_or(Ok("ok\n"), |problem| Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, problem)))
}
