//! Writes the dead letters of one lane, and retries until the broker has acknowledged each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::dead_letter::publisher::DeadLetterPublisher;
use crate::record::RawRecord;
use crate::runtime::effect::DeadLetterRequest;
use crate::runtime::shared::Shared;
use crate::runtime::state::{Outcome, record_outcome};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Finishes the records in order. Once their partition is closing, a failed write leaves the rest unfinished.
pub(super) async fn write_dead_letters(
    shared: Arc<Shared>,
    publisher: Arc<DeadLetterPublisher>,
    request: DeadLetterRequest,
) {
    let closing = &request.records[0].get_partition_context().closing;
    let apply_outcome = |outcome| shared.update(|state| record_outcome(&mut state.partitions, request.lane, outcome));
    let mut pending: VecDeque<_> = request.records.iter().map(|record| (record, false)).collect();
    // Writes are pipelined only after one has succeeded. They then wait for no lookup, and so keep their order.
    let mut window = 1;
    while !pending.is_empty() {
        let unwritten = pending.iter_mut().take(window).filter(|(_, is_written)| !is_written);
        let writes = unwritten.map(|(record, is_written)| async {
            *is_written = try_write(&shared, &publisher, &request, record).await;
        });
        // A write that yielded to tokio's cooperative budget would be overtaken by later ones.
        tokio::task::coop::unconstrained(join_all(writes.collect::<Vec<_>>())).await;
        let has_failed = pending.iter().take(window).any(|(_, is_written)| !is_written);
        while pending.pop_front_if(|(_, is_written)| *is_written).is_some() {
            apply_outcome(Outcome::DeadLettered);
        }
        window = if has_failed { 1 } else { pending.len() };
        if has_failed && closing.run_until_cancelled(sleep(RETRY_INTERVAL)).await.is_none() {
            return apply_outcome(Outcome::Released(pending.len()));
        }
    }
}

/// Makes one attempt, logs its result, and returns whether the broker acknowledged it.
async fn try_write(
    shared: &Arc<Shared>,
    publisher: &DeadLetterPublisher,
    request: &DeadLetterRequest,
    record: &RawRecord,
) -> bool {
    let (topic, partition, offset, attempts) = (record.topic(), record.partition(), record.offset(), record.attempt());
    let (dead_letter_topic, message) = (publisher.get_topic(topic), &request.message);
    match publisher.publish(&dead_letter_topic, record, request.cause, message).await {
        Ok(location) => {
            let error = keylane_core::to_single_line(message);
            tracing::warn!(topic, partition, offset, attempts, "dead-lettered to {location}: {error}");
            true
        }
        Err(error) => {
            let reason = format!("cannot write its dead letter to {dead_letter_topic}: {error}");
            if let Some(unlogged) = shared.try_acquire_log_line() {
                tracing::error!(topic, partition, offset, unlogged, "{reason}; its lane waits");
            }
            let error = format!("{reason}; it failed with: {message}");
            shared.update(|state| state.partitions.scheduler.set_error(request.lane, &error));
            false
        }
    }
}
