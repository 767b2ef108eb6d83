//! The endpoints that group a listener's dead letters by cause, and replay them.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use tokio_util::sync::CancellationToken;

use super::api_error::ApiError;
use super::selector::ListenerSelector;
use super::settings::Ops;
use crate::control::ListenerControl;
use crate::dlq::{Cause, DeadLetters, Filter, Replay, ReplayError, ReplayOptions};
use crate::replay_marker::get_stable_group;
use crate::status::ListenerStatus;

/// Reads all of the listener's dead-letter topics.
pub(super) async fn get_causes(
    State(ops): State<Arc<Ops>>,
    Query(selector): Query<ListenerSelector>,
) -> Result<Json<Vec<Cause>>, ApiError> {
    let (listener, status) = selector.find_listener(&ops.control)?;
    let filter = restrict_to_own_group(Filter::default(), &status);
    let mut causes = Vec::new();
    for letters in open_topics(&listener).await? {
        for cause in letters.causes(filter.clone(), |_| ()).await? {
            add_cause(&mut causes, cause);
        }
        // The response has no field for a partial result, and too low a count would look complete.
        if let Some(error) = letters.list_unavailable_partitions(&filter).pop() {
            return Err(error.into());
        }
    }
    causes.sort_by_key(|cause| Reverse(cause.count));
    Ok(Json(causes))
}

/// One replay action covers a cause in a topic and in its overflow topic, so the two share a row.
fn add_cause(causes: &mut Vec<Cause>, new: Cause) {
    let Some(existing) = causes.iter_mut().find(|existing| existing.cause == new.cause && existing.topic == new.topic)
    else {
        return causes.push(new);
    };
    existing.count += new.count;
    existing.replayed += new.replayed;
    existing.oldest = existing.oldest.min(new.oldest);
    if new.newest > existing.newest {
        existing.newest = new.newest;
        existing.message = new.message;
    }
}

pub(super) async fn replay_dead_letters(
    ops: &Ops,
    listener: &ListenerControl,
    status: &ListenerStatus,
    filter: Filter,
    allow_duplicates: bool,
) -> Result<u64, ApiError> {
    let to_conflict = |_| ApiError::new(StatusCode::CONFLICT, "another replay is in progress; wait for it to finish");
    let guard = ops.replay_lock.clone().try_lock_owned().map_err(to_conflict)?;
    let filter = restrict_to_own_group(filter, status);
    let options = ReplayOptions { filter, allow_duplicates, ..ReplayOptions::default() };
    let replays = plan_replays(listener, options).await;
    let replays = replays.map_err(|error| ApiError::new(error.status, format!("replayed 0; {}", error.message)))?;
    let stop = ops.control.shutdown.graceful.clone();
    // On a task of its own, it still stores its progress when the browser has disconnected.
    let task = tokio::spawn(async move {
        let _guard = guard;
        run_replays(replays, stop).await
    });
    task.await.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// Plans and checks the replay of every topic before any of them writes.
async fn plan_replays(listener: &ListenerControl, options: ReplayOptions) -> Result<Vec<Replay>, ApiError> {
    let mut replays = Vec::new();
    for letters in open_topics(listener).await? {
        let mut replay = Replay::plan(&letters, options.clone(), |_| ()).await?;
        replay.check().await?;
        replays.push(replay);
    }
    Ok(replays)
}

async fn run_replays(replays: Vec<Replay>, stop: CancellationToken) -> Result<u64, ApiError> {
    let planned_count: u64 = replays.iter().map(Replay::count).sum();
    let (mut sent_count, mut errors) = (0, Vec::new());
    for replay in replays {
        let topic = replay.get_topic().to_owned();
        match replay.run(stop.cancelled(), |_| ()).await {
            Ok(count) => sent_count += count,
            Err(error) => {
                if let ReplayError::Incomplete(report) = &error {
                    sent_count += report.sent_count;
                }
                errors.push(format!("from {topic}: {error}"));
            }
        }
    }
    tracing::warn!(count = sent_count, "replayed dead letters on request");
    if stop.is_cancelled() && sent_count < planned_count {
        errors.push("the app is stopping".to_owned());
    }
    if errors.is_empty() {
        return Ok(sent_count);
    }
    let message = format!("replayed {sent_count} of {planned_count} in total; {}", errors.join("; "));
    Err(ApiError::new(StatusCode::BAD_GATEWAY, message))
}

/// Apps may share a dead-letter topic, and one app's operator must not replay another's records.
fn restrict_to_own_group(filter: Filter, status: &ListenerStatus) -> Filter {
    Filter { group: Some(get_stable_group(&status.group).to_owned()), ..filter }
}

async fn open_topics(listener: &ListenerControl) -> Result<Vec<DeadLetters>, ApiError> {
    let running = listener.get_running_listener()?;
    let mut topics = Vec::new();
    for topic in running.dead_letters().list_existing_topics().await? {
        topics.push(DeadLetters::open(running.client(), &topic).await?);
    }
    Ok(topics)
}
