//! Records what happened to in-flight records, and starts what follows a failure.

use keylane_core::scheduler::{Eviction, EvictionReason, ExhaustedAction, Fault, LaneHandle, RetryDecision};

use super::partition_table::{FailureEvent, PartitionTable};
use crate::error::Error;
use crate::failure::Failure;
use crate::record::RawRecord;
use crate::runtime::effect::{ControlRequest, DeadLetterRequest, Effect};
use crate::runtime::source::RowResult;
use crate::table::Sequence;

/// What happened to in-flight records of one lane.
pub(crate) enum Outcome {
    /// The calls of this many records at the front succeeded.
    Succeeded(usize),
    /// The call of the first record failed.
    Failed(Box<CallFailure>),
    /// The first record is finished without a successful call.
    Skipped,
    DeadLettered,
    /// This many records at the back did not start, or were cancelled.
    Released(usize),
}

/// A failure with its classification, which the worker computes because that runs user code.
pub(crate) struct CallFailure {
    pub failure: Failure,
    pub fault: Fault,
}

/// Every outcome of every record passes through this function. It has no effect on a partition that has stopped.
#[inline]
pub(crate) fn record_outcome(table: &mut PartitionTable, lane: LaneHandle, outcome: Outcome) {
    match outcome {
        Outcome::Succeeded(count) => {
            table.finished_since_commit += count as u64;
            if !table.stores_rows {
                return table.scheduler.finish(lane, count);
            }
            for _ in 0..count {
                record_row_result(table, lane, RowResult::Handled);
                table.scheduler.finish(lane, 1);
            }
        }
        Outcome::Failed(failure) => handle_failure(table, lane, *failure),
        Outcome::Skipped | Outcome::DeadLettered => {
            record_row_result(table, lane, RowResult::Removed);
            table.scheduler.remove(lane);
            table.finished_since_commit += 1;
            table.counts.skipped += u64::from(matches!(outcome, Outcome::Skipped));
            table.counts.dead_lettered += u64::from(matches!(outcome, Outcome::DeadLettered));
        }
        Outcome::Released(count) => table.scheduler.release(lane, count),
    }
}

#[cold]
fn handle_failure(table: &mut PartitionTable, lane: LaneHandle, failure: CallFailure) {
    let CallFailure { failure, fault } = failure;
    let Some(head) = table.scheduler.get_lane_head(lane) else { return };
    let Some(mut record) = head.payload.cloned() else { return };
    record.raise_attempt(head.attempts.saturating_add(1));
    // A row of the inbox carries the attempts of earlier owners.
    table.scheduler.raise_attempts(lane, record.attempt() - 1);
    let Some(decision) = table.scheduler.fail(table.now, lane, &fault) else { return };
    let (message, is_exhausted) = (fault.message, matches!(decision, RetryDecision::Exhausted(_)));
    record_row_result(table, lane, RowResult::Failed { error: message.clone(), is_exhausted });
    match decision {
        RetryDecision::Exhausted(ExhaustedAction::DeadLetter) => {
            let request = DeadLetterRequest { lane, records: vec![record.clone()], cause: failure.cause(), message };
            table.effects.push(ControlRequest::WriteDeadLetters(request).into());
        }
        RetryDecision::Exhausted(ExhaustedAction::Skip) => record_outcome(table, lane, Outcome::Skipped),
        RetryDecision::Exhausted(ExhaustedAction::Stop) => {
            let (partition, message) = (record.topic_partition().clone(), keylane_core::to_single_line(&message));
            table.effects.push(Effect::Halt(Error::Exhausted { partition, offset: record.offset(), message }));
        }
        _ => table.counts.retried += 1,
    }
    table.failure_events.push(FailureEvent { record, failure, decision });
}

/// Skips or dead-letters records that the scheduler has evicted.
pub(super) fn handle_eviction(table: &mut PartitionTable, eviction: Eviction<RawRecord>) {
    let Eviction { lane, reason, mut records, attempts, error } = eviction;
    let last_error = error.as_deref().unwrap_or("the circuit breaker was open");
    let explain = |reason: &str| format!("{reason}; its lane failed with: {last_error}").into();
    let (cause, message) = match reason {
        EvictionReason::OperatorSkip => return record_outcome(table, lane, Outcome::Skipped),
        EvictionReason::OperatorDeadLetter => ("keylane::Operator", error.unwrap_or("an operator's request".into())),
        EvictionReason::Retention => ("keylane::Retention", explain("the topic's retention was about to delete it")),
        EvictionReason::Stall => ("keylane::Stall", explain("held lanes had stalled its partition")),
    };
    records[0].raise_attempt(attempts);
    table.effects.push(ControlRequest::WriteDeadLetters(DeadLetterRequest { lane, records, cause, message }).into());
}

/// If the partition is read from the inbox, queues an update of the row at the front of `lane`.
fn record_row_result(table: &mut PartitionTable, lane: LaneHandle, result: RowResult) {
    if let Some(source) = table.started.get_mut(&lane.partition).and_then(|it| it.source.as_table_mut())
        && let Some(head) = table.scheduler.get_lane_head(lane)
    {
        let inherited_attempts = head.payload.map_or(0, |record| record.attempt() - 1);
        source.record_result(Sequence(head.offset), head.attempts.max(inherited_attempts), result);
    }
}
