//! Classifies and reports failed calls. Both run user code: an error's `Display`, and the failure hooks.

use std::time::Duration;

use keylane_core::scheduler::{ExhaustedAction, RetryDecision};

use crate::call_result::NextStep;
use crate::failure::Failure;
use crate::hooks::Hooks;
use crate::runtime::shared::Shared;
use crate::runtime::state::{CallFailure, FailureEvent};

/// `record_count` is the number of records that share `failure`.
#[cold]
pub(super) fn classify_failure(shared: &Shared, mut failure: Failure, record_count: usize) -> Box<CallFailure> {
    Box::new(CallFailure { fault: failure.classify(&shared.listener.error_rules, record_count), failure })
}

/// Logs recorded failures, and passes them to the user's hooks.
pub(super) fn report_failures(shared: &Shared, hooks: &Hooks, events: Vec<FailureEvent>) {
    for event in events {
        report_failure(shared, hooks, event);
    }
}

fn report_failure(shared: &Shared, hooks: &Hooks, FailureEvent { record, failure, decision }: FailureEvent) {
    let next_step = match decision {
        RetryDecision::Retry(delay) => NextStep::Retry(delay),
        RetryDecision::Split => NextStep::Retry(Duration::ZERO),
        RetryDecision::Suspend => NextStep::WaitForOutage,
        RetryDecision::Exhausted(ExhaustedAction::DeadLetter) => NextStep::DeadLetter,
        RetryDecision::Exhausted(ExhaustedAction::Hold) => NextStep::Hold,
        RetryDecision::Exhausted(ExhaustedAction::Skip) => NextStep::Skip,
        RetryDecision::Exhausted(ExhaustedAction::Stop) => NextStep::Stop,
    };
    let (topic, partition, offset, attempt) = (record.topic(), record.partition(), record.offset(), record.attempt());
    // An error may quote a record's data, which must not start a log line of its own.
    let error = keylane_core::to_single_line(&failure);
    match next_step {
        NextStep::Hold => tracing::error!(
            topic,
            partition,
            offset,
            attempt,
            "holding this record's lane, to retry in a minute: {error}"
        ),
        NextStep::Skip => tracing::error!(topic, partition, offset, attempt, "skipping this record: {error}"),
        NextStep::Stop => tracing::error!(topic, partition, offset, attempt, "stopping at this record: {error}"),
        // It is logged when the dead letter has been written.
        NextStep::DeadLetter => {}
        NextStep::Retry(_) | NextStep::WaitForOutage => {
            if let Some(unlogged) = shared.try_acquire_log_line() {
                tracing::warn!(topic, partition, offset, attempt, unlogged, "failed, and will be retried: {error}");
            }
        }
    }
    hooks.notify_call_result(&record, Err((&failure, next_step)));
}
