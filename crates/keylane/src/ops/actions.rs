//! The operator actions of `POST /api/actions`. Every request is logged.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use keylane_core::TopicPartition;
use serde::{Deserialize, Serialize};

use super::api_error::ApiError;
use super::dead_letters;
use super::selector::ListenerSelector;
use super::settings::Ops;
use crate::dlq::Filter;

#[derive(Debug, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Action {
    Pause {},
    Resume {},
    PausePartition { topic: String, partition: i32 },
    ResumePartition { topic: String, partition: i32 },
    RetryNow { topic: String, partition: i32, offset: i64 },
    DeadLetter { topic: String, partition: i32, offset: i64 },
    Skip { topic: String, partition: i32, offset: i64 },
    Replay { filter: Filter, allow_duplicates: Option<bool> },
}

#[derive(Deserialize)]
pub(super) struct ActionRequest {
    #[serde(flatten)]
    selector: ListenerSelector,
    #[serde(flatten)]
    action: Action,
}

#[derive(Serialize)]
pub(super) struct ActionResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed: Option<u64>,
}

pub(super) async fn post_action(
    State(ops): State<Arc<Ops>>,
    peer: Option<Extension<ConnectInfo<SocketAddr>>>,
    Json(ActionRequest { selector, action }): Json<ActionRequest>,
) -> Result<Json<ActionResponse>, ApiError> {
    let peer = peer.map(|Extension(ConnectInfo(peer))| tracing::field::display(peer));
    tracing::warn!(listener = selector.listener, peer, "an operator requested {action:?}");
    let result = run_action(&ops, &selector, action).await;
    if let Err(error) = &result {
        tracing::warn!("the action failed: {}", error.message.escape_debug());
    }
    result.map(Json)
}

async fn run_action(ops: &Ops, selector: &ListenerSelector, action: Action) -> Result<ActionResponse, ApiError> {
    let (listener, status) = selector.find_listener(&ops.control)?;
    let require_assigned = |topic: String, partition| {
        let is_assigned =
            status.partitions.iter().any(|assigned| assigned.topic == topic && assigned.partition == partition);
        let name = TopicPartition::new(topic, partition);
        if is_assigned {
            Ok(name)
        } else {
            Err(ApiError::new(StatusCode::CONFLICT, format!("this instance does not have {name}")))
        }
    };
    match action {
        Action::Pause {} => listener.pause(),
        Action::Resume {} => listener.resume(),
        Action::PausePartition { topic, partition } => listener.pause_partition(require_assigned(topic, partition)?),
        Action::ResumePartition { topic, partition } => listener.resume_partition(&require_assigned(topic, partition)?),
        Action::RetryNow { topic, partition, offset } => {
            listener.retry_now(&require_assigned(topic, partition)?, offset)?
        }
        Action::DeadLetter { topic, partition, offset } => {
            listener.dead_letter(&require_assigned(topic, partition)?, offset)?
        }
        Action::Skip { topic, partition, offset } => listener.skip(&require_assigned(topic, partition)?, offset)?,
        Action::Replay { filter, allow_duplicates } => {
            let replay =
                dead_letters::replay_dead_letters(ops, &listener, &status, filter, allow_duplicates == Some(true));
            return Ok(ActionResponse { replayed: Some(replay.await?) });
        }
    }
    Ok(ActionResponse { replayed: None })
}
